"""A worker checks a batch's files and prompts before anything is queued."""

import json
import os
import re
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

from harness import checkpoint, children, command_line, edit_json, random_picture, wait_until
from harness.batch_files import INPUTS, refusal_of_batch, saved


@pytest.fixture
def refusal(paused, tiny):
    return partial(refusal_of_batch, paused, model=tiny)


def test_a_picture_or_sound_that_cannot_be_read_is_named_by_its_line(refusal):
    random_picture(64, 64).save("p3.jpg")
    random_picture(64, 64).save("cut.png")
    saved("cut.png", Path("cut.png").read_bytes()[:2000])
    assert re.search("bad-row.csv, line 3: .*cut.png", refusal(shutil.copy(INPUTS / "bad-row.csv", ".")))
    assert re.search("line 1: .*p3.jpg", refusal(saved("list.txt", "p3.jpg"), "--task", "decode"))
    saved("list.jsonl", '{"prompt": "a"}\n\n{"prompt": "b", "reference_audio": "cut.png", "reference_text": "c"}')
    assert re.search("line 3: reference_audio: cut.png", refusal("list.jsonl", model=checkpoint("tiny", "breeze")))


@pytest.mark.parametrize(
    ("family", "repeats", "options"),
    [
        ("harmon", 33_000, []),
        ("harmon", 33_000, ["--task", "ask"]),
        ("chameleon", 80, []),
        ("smolvlm", 4000, ["--image", "in.png", "--image-size", 256]),
        ("breeze", 3000, ["--prose", "false"]),
    ],
)
def test_a_prompt_that_cannot_fit_is_named_by_its_line(refusal, family, repeats, options):
    random_picture(32, 32).save("in.png")
    saved("list.txt", "a fox\n\na hen\na cow\n" + "1 " * repeats + "\na pig\n")
    assert re.search("line 5: .*context", refusal("list.txt", *options, model=checkpoint("tiny", family)))


def test_exactly_the_prompts_that_fit_pass(paused, refusal, model_copy):
    edit_json(model_copy / "config.json", lambda config: config["llm"].update(max_position_embeddings=80))
    rows = ["1" * length for length in range(1, 100)]
    line = refusal(saved("list.txt", "\n".join(rows)), "--task", "ask", model=model_copy)
    number, positions = map(int, re.search(r"line (\d+): prompt takes (\d+)", line).groups())
    assert positions == 80
    paused.submit("--batch", saved("list.txt", "\n".join(rows[: number - 1])), "--task", "ask", "-m", model_copy)


def test_a_remote_client_s_rows_are_checked_where_the_model_is(coordinator):
    saved("list.txt", "a red circle\n" + "a red circle " * 2000)
    server = coordinator.invite("client")
    line = coordinator.programs.refusal("submit", "--batch", "list.txt", "-m", "starter", "--server", server, "-q")
    assert re.search("line 2: .*context", line)


def test_a_check_that_hangs_or_dies_harms_only_its_batch(paused, tiny):
    def held_check():
        blobs = [{"name": "rows", "dtype": "U8", "shape": [len(rows)]}]
        paused.client.send("submit", rows, model=str(tiny), blobs=blobs)
        pids = wait_until(lambda: [pid for pid in children(paused.process.pid) if "preflight" in command_line(pid)])
        return pids[0]

    upload = paused.client.ask("upload", ("data", b"x"))["file"]
    (paused.state / "inputs" / upload).unlink()
    os.mkfifo(paused.state / "inputs" / upload)
    row = {"job": {"task": "ask", "prompt": "x", "images": ["a.png"]}, "files": {"images.0": upload}}
    rows = (json.dumps(row) + "\n").encode() * 10_000  # more than a pipe holds
    paused.client.ask("describe", model=str(tiny))
    os.kill(held_check(), signal.SIGKILL)
    assert "was killed" in paused.client.receive()["error"]
    held_check()
    assert paused.submit("x", "-m", tiny) == "1"
    paused.stop()
