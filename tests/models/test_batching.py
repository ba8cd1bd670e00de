"""Continuous batching, shared prefixes and resumption change no byte, in any family."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import checkpoint, edit_json, random_picture, wait_until
from harness.checkpoints import text_model

pytestmark = pytest.mark.shared_daemon


def large_chameleon():
    """Long enough to be interrupted, even on a busy machine."""
    model = shutil.copytree(checkpoint("tiny", "chameleon"), Path("model").absolute())
    edit_json(model / "config.json", lambda c: c.update(max_position_embeddings=2400, vq_config={"resolution": 192}))
    (model / "preprocessor_config.json").unlink()
    return model


JOBS = {
    "class": lambda: [
        "imagine",
        "-m",
        checkpoint("tiny", "llamagen"),
        "--class",
        3,
        "--width",
        160,
        "--cfg-interval",
        900,
    ],
    "caption": lambda: ["imagine", "-m", checkpoint("tiny-t2i-grpo", "llamagen"), "--prompt", "a fox", "--width", 80],
    "edit": lambda: ["edit", "-m", large_chameleon(), "--prompt", "a fox", "--image", "in.png"],
    "interleave": lambda: ["interleave", "-m", large_chameleon(), "--prompt", "Show me a red fox", "--temperature", 1],
}


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "edit")) for kind in JOBS])
def test_a_sampled_job_is_the_same_alone_among_eight_and_after_its_worker_dies(kind, start_daemon):
    random_picture(40, 30).save("in.png")
    daemon = start_daemon()
    job = ["--task", *JOBS[kind](), "--seed", 2]
    batch = daemon.submit(*job, "--count", 8)
    wait_until(lambda: [each["state"] for each in daemon.jobs(batch)] == ["running"] * 8)
    together = daemon.hashes(batch)
    assert len({str(results) for results in together}) == 8
    # The longest, which for a page is the one with the most pictures.
    sample = max(daemon.jobs(batch), key=lambda each: len(each["results"]))
    expected, job[-1] = [together[sample["sample"]]], sample["seed"]
    assert kind != "interleave" or len(expected[0]) > 2
    daemon.restart()
    assert daemon.hashes(daemon.submit(*job)) == expected
    killed = daemon.submit(*job)
    with daemon.stopped("vae", once=lambda: daemon.job(killed)["progress"] > 0.3):
        daemon.kill_worker("text")
    assert (daemon.hashes(killed), daemon.job(killed)["attempts"]) == (expected, 2)


@pytest.mark.parametrize("kind", ["class", "edit"])
@pytest.mark.own_daemon
def test_a_picture_is_previewed_as_its_rows_form(kind, daemon):
    random_picture(40, 30).save("in.png")
    job = daemon.submit("--task", *JOBS[kind]())
    wait_until(lambda: daemon.job(job)["progress"] > 0)
    status = wait_until(lambda: "preview_of" in (now := daemon.client.ask("status", id=job, preview=True)) and now)
    side = {"class": 40, "edit": 24}[kind]
    assert [blob["shape"] for blob in status["blobs"] if blob["name"] == "rgb"] == [[side, side, 3]]


def prompt_work(daemon, *arguments):
    answer = daemon("ask", *arguments, "--max-tokens", 6, "--temperature", 1, "--seed", 1, "--report", "report.json")
    return answer, json.loads(Path("report.json").read_text())["stages"]["text"]["prompt"]["flops"]


@pytest.mark.parametrize("family", ["harmon", "llama", "chameleon"])
@pytest.mark.own_daemon
def test_the_next_turn_of_a_conversation_reads_only_what_is_new(family, daemon, tiny):
    model = {"harmon": lambda: tiny, "llama": lambda: text_model(tiny, "qwen"), "chameleon": large_chameleon}[family]()
    first = "the red lake 12 " * 100
    turns = json.dumps([{"role": "user", "content": first}, {"Role": "Assistant", "content": "Yes."}])
    alone, whole = prompt_work(daemon, "And why?", "--messages", turns, "-m", model)
    daemon.restart()
    prompt_work(daemon, first, "-m", model)
    again, rest = prompt_work(daemon, "And why?", "--messages", turns, "-m", model)
    assert (again, rest < whole / 10) == (alone, True)


@pytest.mark.parametrize(("memory", "are_kept"), [("1 GB", True), ("4 MB", False)])
def test_many_conversations_stay_cached_as_far_as_memory_is_spare(memory, are_kept, start_daemon, tiny):
    daemon, model = start_daemon(f"memory = {memory}\n"), text_model(tiny, "qwen")
    Path("prompts.txt").write_text("".join(f"{number} {'the red lake 12 ' * 40}\n" for number in range(40)))

    def prefill_flops():
        daemon("wait", batch := daemon.submit("--batch", "prompts.txt", "-m", model, "--max-tokens", 1))
        return sum(job["stages"]["text"]["prompt"]["flops"] for job in daemon.jobs(batch, full=True))

    first, again = prefill_flops(), prefill_flops()
    assert again < first / 10 if are_kept else again > first / 2


def test_samples_of_one_prompt_read_it_once(start_daemon, tiny):
    daemon = start_daemon()
    model = text_model(tiny, "qwen")
    _, whole = prompt_work(daemon, "the red lake 12 " * 300, "-m", model)
    daemon.restart()
    batch = daemon.submit("the red lake 12 " * 300, "-m", model, "--max-tokens", 2, "--count", 8)
    daemon("wait", batch)
    stages = [job["stages"]["text"] for job in daemon.jobs(batch, full=True)]
    assert sum(stage["flops"] for job in stages for stage in job.values()) < 1.5 * whole


def test_messages_are_spelt_as_chatml_with_pictures_in_the_first_turn(sanitized, tiny):
    def ids(*arguments):
        return sanitized.trace(
            "ask", *arguments, "--image", "in.png", "--image-size", 16, "-m", tiny, "--max-tokens", 1
        )["prompt_ids"]

    random_picture(16, 16).save("in.png")
    turns = [{"role": role, "content": text} for role, text in [("user", "A?"), ("assistant", "B."), ("user", "C?")]]
    expected = ids(
        "A?<|im_end|>\n<|im_start|>assistant\nB.<|im_end|>\n<|im_start|>user\nC?", "--control-tokens", "true"
    )
    assert np.array_equal(ids("--messages", json.dumps(turns)), expected)
    assert np.array_equal(ids("C?", "--messages", json.dumps(turns[:2])), expected)
    for bad, said in [([], "nothing to answer; add a prompt"), ([turns[0] | {"name": "x"}], "a JSON list of")]:
        assert said in sanitized.refusal("ask", "--messages", json.dumps(bad), "-m", tiny)


def test_top_k_and_top_p_narrow_an_answer_s_draws(programs, tiny):
    job = ["ask", "a fox", "-m", tiny, "--max-tokens", 20, "--seed", 1]
    greedy, free, *narrowed = (
        programs.run(*job, "--temperature", *flags).stdout
        for flags in ([0], [5], [5, "--top-k", 1], [5, "--top-p", 0.001])
    )
    assert narrowed == [greedy, greedy] != [free, free]
