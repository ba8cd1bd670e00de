"""Plain Llama and Qwen2 models."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conformance.conform import read_tensors
from harness import BUILD, HARMON, checkpoint, edit_json, read_stored, relative_error, write_stored
from harness.checkpoints import CHATML, text_model

pytestmark = pytest.mark.shared_daemon

CHATML_WITH_SET = """\
{% set system = 'Be ' ~ 'brief.' %}
{% if messages[0].role == 'system' %}
    {% set system = messages[0].content %}
    {% set messages = messages[1:] %}
{% endif %}
{% for message in [{'role': 'system', 'content': system}] + messages %}
<|im_start|>{{ message.role }}
{{ message.content + eos_token }}
{% endfor %}
<|im_start|>assistant{{ '\\n' }}
"""


@pytest.fixture
def qwen(tiny):
    return text_model(tiny, "qwen")


def test_a_qwen2_computes_what_upstream_does_inside_harmon(sanitized):
    case = HARMON / "cases/ask-text"
    model = text_model(checkpoint("tiny-unit"), "qwen")
    traced = sanitized.trace("run", "--job", case / "job.json", "-m", model, "--system=", "--precision", "f32")
    for name, want in read_tensors(case / "expect.safetensors").items():
        assert relative_error(traced[name], want) <= (1e-4 if want.dtype.kind == "f" else 0), name


def test_a_llama_is_a_qwen2_without_biases(sanitized, qwen):
    tensors = read_stored(qwen / "model.safetensors")
    zeroed = {name: (t[0], t[1], bytes(len(t[2]))) for name, t in tensors.items() if name.endswith(".bias")}
    write_stored(qwen / "model.safetensors", tensors | zeroed)
    expected = sanitized.trace("ask", "a fox", "-m", qwen, "--max-tokens", 5)["logits"]
    write_stored(qwen / "model.safetensors", {name: t for name, t in tensors.items() if name not in zeroed})
    assert "q_proj.bias" in sanitized.refusal("ask", "a fox", "-m", qwen)
    edit_json(qwen / "config.json", lambda config: config.update(model_type="llama"))
    assert np.array_equal(sanitized.trace("ask", "a fox", "-m", qwen, "--max-tokens", 5)["logits"], expected)


def test_the_system_message_is_the_template_s_unless_given(programs, qwen, tiny):
    def ids(model, prompt, *arguments):
        return programs.trace("ask", prompt, "-m", model, "--max-tokens", 1, *arguments)["prompt_ids"].tolist()

    assert ids(qwen, "Why?") == ids(qwen, "Why?", "--system", "Be brief.")
    assert ids(qwen, "Why?", "--system=") == ids(tiny, "Why?")
    spelt_out = ids(tiny, "<|im_start|>system\nRhyme.<|im_end|>\n<|im_start|>user\nWhy?", "--control-tokens", "true")
    given = ids(qwen, "Why?", "--system", "Rhyme.")
    assert spelt_out[-len(given) :] == given


def prompt_ids(programs, model, **fields):
    Path("job.json").write_text(json.dumps({"task": "ask", "prompt": "Why?", "max_tokens": 1} | fields))
    return programs.trace("run", "--job", "job.json", "-m", model)["prompt_ids"].tolist()


@pytest.mark.own_daemon
def test_a_system_message_may_come_through_set(programs, qwen):
    jobs = [{}, {"system": ""}, {"system": "Rhyme."}, {"messages": [{"role": "system", "content": "Rhyme."}]}]
    expected = [prompt_ids(programs, qwen, **job) for job in jobs]
    assert expected[2] == expected[3]
    (qwen / "chat_template.jinja").write_text(CHATML_WITH_SET)
    edit_json(qwen / "tokenizer_config.json", lambda config: config.update(eos_token={"content": "<|im_end|>"}))
    assert [prompt_ids(programs, qwen, **job) for job in jobs] == expected


def test_the_template_s_file_is_the_one_that_transformers_reads(qwen):
    def own_system():
        result = subprocess.run([BUILD / "bin/latent-worker", "describe", qwen], capture_output=True, check=True)
        return json.loads(result.stdout)["tasks"]["ask"]["fields"]["system"]["default"]

    (qwen / "chat_template.json").write_text(json.dumps({"chat_template": CHATML.replace("SYSTEM", "json")}))
    assert own_system() == "Be brief."
    (qwen / "chat_template.jinja").write_text(CHATML.replace("SYSTEM", "jinja"))
    assert own_system() == "jinja"
    (qwen / "processor_config.json").write_text("{}")
    assert own_system() == "json"


def test_a_template_need_not_be_chatml(programs, qwen):
    turns = "{% for m in messages %}{{ m.role|capitalize }}: {{ m.content }}\n{% endfor %}Assistant:"
    in_chatml = prompt_ids(programs, qwen, prompt="<|im_end|>System: Hi.\nUser: Why?\nAssistant:<|im_end|>")
    (qwen / "chat_template.jinja").write_text("{{ 'System: Hi.\n' if messages[0].role != 'system' }}" + turns)
    edit_json(qwen / "config.json", lambda config: config.update(eos_token_id=None))
    edit_json(qwen / "tokenizer_config.json", lambda config: config.update(eos_token=None))
    assert "add eos_token_id" in programs.refusal("ask", "x", "-m", qwen)

    (qwen / "generation_config.json").write_text(json.dumps({"eos_token_id": 0}))
    assert ",".join(map(str, prompt_ids(programs, qwen))) in ",".join(map(str, in_chatml))
    assert "system cannot be empty" in programs.refusal("ask", "x", "--system=", "-m", qwen)
    first = programs.trace("ask", "x", "-m", qwen, "--max-tokens", 1)["text_ids"].tolist()
    (qwen / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, *first]}))
    assert programs.trace("ask", "x", "-m", qwen, "--max-tokens", 5)["text_ids"].tolist() == first


def test_a_special_token_that_no_file_names_is_not_guessed(programs, qwen):
    expected = prompt_ids(programs, qwen)
    template = "{{ bos_token }}" + CHATML.replace("SYSTEM", "Be brief.")
    (qwen / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    assert "it uses bos_token" in programs.refusal("ask", "x", "-m", qwen)
    (qwen / "special_tokens_map.json").write_text(json.dumps({"bos_token": "<|im_start|>"}))
    assert prompt_ids(programs, qwen) == [expected[0], *expected]


def test_a_message_that_the_template_leaves_out_fails_the_job(sanitized, qwen):
    (qwen / "chat_template.jinja").write_text(CHATML.replace("in messages", "in messages if message.role != 'system'"))
    assert "leaves out message 1, whose role is system" in sanitized.refusal("ask", "x", "--system", "y", "-m", qwen)


def test_a_prompt_read_in_pieces_gives_the_same_answer(programs, qwen, tiny):
    job = ["ask", "the red lake 12 " * 300, "--max-tokens", 4]
    pieces, whole = programs.trace(*job, "-m", qwen, "--system="), programs.trace(*job, "-m", tiny)
    assert len(pieces["prompt_ids"]) > 1024
    assert np.array_equal(pieces["logits"], whole["logits"])


def test_answers_are_the_same_alone_together_and_resumed(start_daemon, qwen):
    daemon = start_daemon("jobs_at_once = 8")
    job = ["-m", qwen, "--max-tokens", 1500, "--temperature", 0.3, "--seed", 5]
    prompts = ["a fox", "the lake " * 400, "Why?"]
    alone = [daemon("ask", prompt, *job) for prompt in prompts]
    daemon("pause")
    ids = [daemon.submit(prompt, *job) for prompt in prompts]
    daemon("resume")
    daemon.until(ids[0], lambda job: job["progress"] > 0)
    daemon.kill_worker("text", signal.SIGKILL)
    daemon("wait", *ids)
    assert [daemon("get", each) for each in ids] == alone


def test_only_ask_and_score_run(sanitized, qwen):
    summary = json.loads(sanitized.run("inspect", qwen, "--json").stdout)
    assert [summary[key] for key in ("family", "tasks", "roles", "unexpected")] == [
        "llama",
        ["ask", "score"],
        ["text"],
        [],
    ]
    assert "this model can run: ask" in sanitized.refusal("imagine", "x", "-m", qwen)
    assert 'no field "image"' in sanitized.refusal("ask", "x", "--image", "a.png", "-m", qwen)


@pytest.mark.parametrize(
    ("file", "change", "expected"),
    [
        ("config.json", {"model_type": "gemma"}, "model_type is gemma"),
        ("config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("tokenizer_config.json", {"chat_template": None}, "no chat template"),
        ("tokenizer_config.json", {"chat_template": "<|start_header_id|>"}, "leaves out message 1"),
        ("tokenizer_config.json", {"chat_template": CHATML + "\n{% include 'x' %}"}, "line 2: the tag include"),
        ("tokenizer_config.json", {"chat_template": "{{ messages }}"}, "printing a list is not supported"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "pre_tokenizer, Metaspace"),
        ("tokenizer.json", {"normalizer": {"type": "Prepend"}}, "normalizer, Prepend"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(file, change, expected, sanitized, qwen):
    edit_json(qwen / file, lambda content: content.update(change))
    assert expected in sanitized.refusal("ask", "x", "-m", qwen)
