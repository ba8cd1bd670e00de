"""Which turn an answer follows, and how its tokens are drawn."""

import json
from pathlib import Path

import numpy as np
import pytest

from conformance.conform import read_tensors
from harness import checkpoint, wait_until
from harness.checkpoints import text_model
from harness.logprobs import kept

pytestmark = pytest.mark.shared_daemon

FAMILIES = ["llama", "harmon", "bagel", "chameleon", "smolvlm"]
QUESTION = {"role": "user", "content": "Why?"}


def model_of(family):
    return text_model(checkpoint("tiny"), "qwen") if family == "llama" else checkpoint("tiny", family)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_assistants_last_turn_is_continued(family, sanitized):
    flags = ["-m", model_of(family), "--answer-ends", "false"]

    def logprobs(start, answer):
        messages = json.dumps([QUESTION, {"role": "assistant", "content": start}])
        sanitized.run("score", "--messages", messages, "--answer", answer, *flags, "-o", "scored.safetensors")
        return read_tensors(Path("scored.safetensors"))["logprobs"]

    whole, rest = logprobs(None, "The red lake"), logprobs("The red", " lake")
    assert 0 < len(rest) < len(whole)
    assert np.array_equal(rest, whole[-len(rest) :])


def test_a_system_turn_may_be_the_last_or_the_only_one(sanitized):
    flags = ["-m", model_of("llama"), "--max-tokens", 1]
    system = {"role": "system", "content": "Rhyme."}

    def prompt_ids(*turns):
        return list(sanitized.trace("ask", "--messages", json.dumps(turns), *flags)["prompt_ids"])

    alone, trailing = prompt_ids(system), prompt_ids(system, QUESTION, system)
    assert trailing[-len(alone) :] == alone


def test_a_conversation_samples_as_the_model_says_unless_it_gives_a_temperature(daemon):
    model = model_of("llama")

    def sampling(*arguments):
        daemon("ask", "Why?", "-m", model, "--max-tokens", 1, "--report", "report.json", *arguments)
        with open("report.json") as report:
            job = json.load(report)["record"]["job"]
        return job["temperature"], job["top_k"], job["top_p"]

    chat = "--messages", "[]"
    assert (sampling(), sampling(*chat)) == ((0, 0, 1), (0.7, 0, 1))
    config = {"do_sample": True, "temperature": 0.5, "top_k": 20, "top_p": 0.8, "min_p": None}
    (model / "generation_config.json").write_text(json.dumps(config))
    assert (sampling(), sampling(*chat, "--top-p", 0.9)) == ((0, 0, 1), (0.5, 20, 0.9))
    assert sampling(*chat, "--temperature", 0) == (0, 0, 1)
    (model / "latent.json").write_text(json.dumps({"defaults": {"ask": {"temperature": 0.25}}}))
    assert sampling(*chat) == (0.25, 20, 0.8)


@pytest.mark.parametrize("family", ["harmon", "bagel", "chameleon"])
def test_min_p_and_the_penalties_are_honoured(family, sanitized):
    def tokens(*flags):
        job = ["ask", "Why?", "-m", model_of(family), "--max-tokens", 16, "--seed", 1]
        return list(kept(sanitized, *job, *flags)["tokens"])

    greedy = tokens("--temperature", 0)
    assert tokens("--temperature", 2, "--min-p", 1) == greedy
    repetitive = tokens("--temperature", 0, "--frequency-penalty=-2", "--presence-penalty=-2")
    assert (repetitive[0], len(set(repetitive)) < len(set(greedy))) == (greedy[0], True)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "chameleon"])
def test_the_penalties_outlast_a_worker(family, start_daemon):
    daemon = start_daemon()
    job = ["Why?", "--task=ask", "-m", model_of(family), "--max-tokens", 800, "--seed", 1, "--temperature", 0.5]
    job += ["--min-p", 0.05, "--presence-penalty", 0.1, "--frequency-penalty=-0.01"]
    daemon("wait", first := daemon.submit(*job))

    def is_killed_in_time():
        number = daemon.submit(*job)
        daemon.until(number, lambda listed: listed["progress"] > 0)
        daemon.kill_worker("text")
        assert daemon.hashes(number) == daemon.hashes(first)
        return daemon.job(number)["attempts"] == 2

    wait_until(is_killed_in_time)
