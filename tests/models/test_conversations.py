"""Pictures in a conversation, in every family that reads them: their places, and follow-up questions."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest

from harness import checkpoint, random_picture

pytestmark = pytest.mark.shared_daemon

SIZES = {
    "harmon": {"image_size": 32},
    "bagel": {"vae_max_size": 48, "vae_min_size": 16, "vit_max_size": 28, "vit_min_size": 14},
    "chameleon": {},
    "smolvlm": {"image_size": 40},
}
IMAGE = {"type": "image"}
BOTH = ["--image", "a.png", "--image", "b.png"]


def text(words):
    return {"type": "text", "text": words}


def conversation(first, last):
    return [
        {"role": "user", "content": first},
        {"role": "assistant", "content": "Yes."},
        {"role": "user", "content": last},
    ]


def flags_of(family):
    sizes = [f"--{name}={value}" for name, value in SIZES[family].items()]
    return ["-m", checkpoint("tiny", family), "--temperature", 0, "--max-tokens", 6, *sizes]


@pytest.fixture(autouse=True)
def pictures(isolated):
    random_picture(40, 30, seed=1).save("a.png")
    random_picture(30, 40, seed=2).save("b.png")


@pytest.mark.parametrize("family", SIZES)
def test_each_picture_stays_in_its_turn_and_place(family, daemon, sanitized):
    def logits(first, last):
        messages = json.dumps(conversation(first, last))
        traced = sanitized.trace("ask", "--messages", messages, *BOTH, *flags_of(family), "--state", daemon.state)
        return traced["logits"].tobytes()

    at_the_start = logits([IMAGE, IMAGE, text("Look.")], "And?")
    in_their_turns = logits([IMAGE, text("Look.")], [IMAGE, text("And?")])
    after_the_text = logits([IMAGE, text("Look.")], [text("And?"), IMAGE])
    assert len({at_the_start, in_their_turns, after_the_text}) == 3
    assert logits("Look.", "And?") == at_the_start
    line_end = "\n" if family == "harmon" else ""  # which it puts after any picture that no tag has placed
    assert logits(f"<image>{line_end}Look.", f"And?<image>{line_end}") == after_the_text


def test_harmon_s_pictures_are_where_the_messages_have_them(sanitized):
    def runs(first, last):
        messages = json.dumps(conversation(first, last))
        ids = sanitized.trace("ask", "--messages", messages, *BOTH, *flags_of("harmon"))["prompt_ids"]
        return np.flatnonzero(np.diff(ids < 0))[::2], len(ids)

    (first, second), length = runs([IMAGE, text("Look.")], [IMAGE, text("And?")])
    (same, later), _ = runs([IMAGE, text("Look.")], [text("And?"), IMAGE])
    assert first == same < length // 2 < second < later


@pytest.mark.parametrize("family", SIZES)
@pytest.mark.own_daemon
def test_a_follow_up_encodes_only_its_new_picture(family, daemon):
    def ask(last, *flags):
        messages = json.dumps(conversation([IMAGE, text("Look.")], last))
        answer = daemon("ask", "--messages", messages, *flags_of(family), *flags, "--report", "report.json")
        stages = json.loads(Path("report.json").read_text())["stages"]
        return answer, *(sum(stage["flops"] for stage in stages[role].values()) for role in ("vision", "text"))

    answer, encoding, prefill = ask("Why?", "--image", "a.png")
    assert encoding > 0
    again = ask("Why?", "--image", "a.png")
    assert again[:2] == (answer, 0)
    assert family == "bagel" or again[2] < prefill / 2  # BAGEL prefills a picture's block anew
    with_another, more_encoding, _ = ask([IMAGE, text("And?")], *BOTH)
    assert more_encoding == encoding
    assert ask("Why?", "--image", "a.png", "--alpha", "drop")[1] == encoding
    daemon.restart()
    assert ask([IMAGE, text("And?")], *BOTH)[:2] == (with_another, 2 * encoding)


@pytest.mark.parametrize("family", SIZES)
def test_places_that_do_not_match_the_pictures_are_refused(family, daemon):
    messages = json.dumps(conversation([IMAGE, text("Look.")], "And?"))
    job = ["ask", *flags_of(family), *BOTH, "-q"]
    assert "1 image part, but the job has 2 pictures" in daemon.refusal(*job, "--messages", messages)
    assert "<image> 1 time, but the job has 2 pictures" in daemon.refusal(*job, "Is <image> red?")
    unknown = json.dumps(conversation([{"type": "image", "url": "a.png"}], "And?"))
    assert "messages must be" in daemon.refusal(*job, "--messages", unknown)


def test_a_chat_over_http_keeps_its_pictures_in_place(start_web):
    def part(path):
        url = "data:image/png;base64," + base64.b64encode(Path(path).read_bytes()).decode()
        return {"type": "image_url", "image_url": {"url": url}}

    web = start_web(models={"smolvlm": checkpoint("tiny", "smolvlm")})
    question = text("Is an <image> tag in this?")
    chat = {
        "model": "smolvlm",
        "temperature": 0,
        "messages": conversation([part("a.png"), text("Look.")], [question, part("b.png")]),
    }
    response = web.post("/v1/chat/completions", chat | {"max_tokens": 6} | SIZES["smolvlm"])
    placed = conversation([IMAGE, text("Look.")], [question, IMAGE])
    (job,) = web.jobs(full=True)
    assert (job["record"]["job"]["messages"], job["prompt"]) == (placed, question["text"])
    expected = web("ask", "--messages", json.dumps(placed), *BOTH, *flags_of("smolvlm")).decode()
    assert response.json["choices"][0]["message"]["content"] == expected.replace("\0", "")
