"""Chameleon's prompts and pages."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

from harness import CONFORMANCE, checkpoint, edit_json, random_picture, read_stored, write_stored

pytestmark = pytest.mark.shared_daemon

STORY = CONFORMANCE / "chameleon/cases/interleave"


@pytest.fixture
def anole():
    return checkpoint("tiny", "chameleon")


def assert_is_the_story(page):
    """Its text, and two pictures where the text has their markers."""
    parts = re.split(r"\n\n!\[picture \d\]\(([^)]*)\)\n\n", page.read_bytes().decode().removesuffix("\n"))
    assert not any(re.search(r"[<\[*]", re.sub(r"\\.", "", text)) for text in parts[::2])
    assert (
        "<image>".join(re.sub(r"\\(.)", r"\1", text) for text in parts[::2])
        == (STORY / "expect.txt").read_bytes().decode()
    )
    assert [Image.open(page.parent / unquote(link)).size for link in parts[1::2]] == [(48, 48)] * 2


def test_a_page_streams_its_text_and_is_saved_with_its_pictures(sanitized, anole):
    job = ["run", "--job", STORY / "job.json", "-m", anole, "--precision", "f32"]
    assert sanitized.run(*job, "-o", "out/my (1) story.md").stdout == (STORY / "expect.txt").read_bytes()
    assert_is_the_story(Path("out/my (1) story.md"))
    Path("interleave-4.1.png").write_text("of a page that was renamed")
    assert sanitized.run(*job, "--seed", 4).stdout == (STORY / "expect.txt").read_bytes()
    assert_is_the_story(Path("interleave-4-2.md"))
    assert Path("interleave-4.1.png").read_text() == "of a page that was renamed"
    assert "give -o FILE.md" in sanitized.refusal(*job, "-o", "-")


def test_pages_are_fetched_alone_or_as_a_batch(daemon, anole):
    batch = daemon.submit("--job", STORY / "job.json", "-m", anole, "--precision", "f32", "--count", 2)
    daemon("wait", batch)
    daemon("get", daemon.jobs(batch)[0]["id"], "-o", "one.md")
    daemon("get", batch, "-o", "all/", "--name", "{sample}.{ext}")
    Path("all/1.2.png").unlink()
    daemon("get", batch, "-o", "all/", "--name", "{sample}.{ext}")
    for page in ("one.md", "all/0.md", "all/1.md"):
        assert_is_the_story(Path(page))


def test_turns_are_joined_by_the_end_of_turn(sanitized, anole):
    turns = [{"role": "user", "content": "A bird?"}, {"role": "assistant", "content": "Yes."}]
    job = ["-m", anole, "--max-tokens", 1]
    spelt_out = sanitized.trace(
        "ask", "A bird?<reserved08706>Yes.<reserved08706>Why?", *job, "--control-tokens", "true"
    )
    given = sanitized.trace("ask", "Why?", "--messages", json.dumps(turns), *job)
    assert np.array_equal(given["prompt_ids"], spelt_out["prompt_ids"])
    assert np.array_equal(
        sanitized.trace("ask", "Why?", *job, "--end-turn", "NO")["prompt_ids"],
        sanitized.trace("ask", "Why?", *job)["prompt_ids"][:-1],
    )


def test_a_branch_without_weight_is_left_out_and_changes_nothing(programs, anole):
    random_picture(50, 60).save("in.png")
    for guidance in (["--cfg-image", 1], ["--cfg-image", 3], ["--cfg", 1, "--cfg-image", 1]):
        job = ["edit", "a fox", "--image", "in.png", "-m", anole, "--seed", 1, *guidance]
        assert programs.run(*job, "--trace", "all-branches").stdout == programs.run(*job).stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["imagine", "a <image>", "--control-tokens", "true"], "<image> 1 time, but the job has 0 pictures"),
        (["imagine", "1" * 160], "past the model's context of 192"),
        (["ask", "1" * 190], "fill the model's context of 192"),
        (["imagine", "x", "--width", 96], "width must be 48"),
        (["imagine", "x", "--end-turn", "perhaps"], "true or false"),
        (["edit", "x"], "needs the field images"),
        (["ask", "x", "--messages", '[{"role": "system", "content": "x"}]'], "takes no system message"),
    ],
)
def test_a_mistake_is_named(arguments, expected, sanitized, anole):
    assert expected in sanitized.refusal(*arguments, "-m", anole, "-q")


def test_other_layouts_are_refused_by_name(sanitized, anole):
    assert "no picture decoder" in sanitized.refusal("imagine", "x", "-m", checkpoint("tiny-swin", "chameleon"))
    model = shutil.copytree(checkpoint("tiny-swin", "chameleon"), Path("model").absolute())
    tensors, norm = read_stored(model / "model.safetensors"), "model.layers.0.self_attn.q_norm.weight"
    for changed, expected in [
        ({name: t for name, t in tensors.items() if "vqmodel" not in name}, "Lumina-mGPT's layout"),
        (tensors | {norm: ("BF16", [16], bytes(32))}, "Meta's order"),
        (tensors | {norm: ("BF16", [3, 16], bytes(96))}, "q_norm"),
    ]:
        write_stored(model / "model.safetensors", changed)
        assert expected in sanitized.refusal("ask", "x", "-m", model)
    write_stored(model / "model.safetensors", tensors)
    edit_json(model / "preprocessor_config.json", lambda config: config.update(resample=3))
    assert "resample must be 1" in sanitized.refusal("ask", "x", "-m", model)
