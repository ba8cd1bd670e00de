"""BAGEL's hand-over, thoughts, recovery and layouts."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import (
    CONFORMANCE,
    checkpoint,
    edit_json,
    random_picture,
    read_stored,
    relative_error,
    wait_until,
    weight_mappings,
    write_stored,
)

pytestmark = pytest.mark.shared_daemon

THINKING = CONFORMANCE / "bagel/cases/imagine-think"
PLAN = (
    "You should first think about the planning process in the mind and then generate the image. \nThe planning "
    "process is enclosed within <think> </think> tags, i.e. <think> planning process here </think> image here"
)
QUICK = ["--steps", 3, "--seed", 1]
SMALL_INPUT = ["--image", "in.png", "--vae-max-size", 32, "--vit-max-size", 28]


@pytest.fixture
def bagel():
    random_picture(40, 30).save("in.png")
    return checkpoint("tiny", "bagel")


def changed(model, change, name="model"):
    copy = shutil.copytree(model, Path(name).absolute())
    tensors = read_stored(copy / "ema.safetensors")
    change(tensors)
    write_stored(copy / "ema.safetensors", tensors)
    return copy


def flow_work(daemon, job):
    """In its last attempt."""
    return daemon.jobs(job, full=True)[0]["stages"]["head"].get("flow", {"flops": 0})["flops"]


@pytest.mark.parametrize(("role", "task"), [("head", "imagine"), ("head", "edit"), ("text", "edit")])
def test_a_killed_worker_costs_no_byte(role, task, start_daemon, bagel):
    size = SMALL_INPUT if task == "edit" else ["--width", 32, "--height", 32]
    job = ["x", "--task", task, "-m", bagel, *size, "--think", "--temperature", 1, "--max-tokens", 8, "--steps", 300]
    daemon = start_daemon()
    expected = daemon.hashes(undisturbed := daemon.submit(*job, "--seed", 1))
    assert len(expected[0]) == 2
    killed = daemon.submit(*job, "--seed", 1)
    with daemon.stopped("vae", once=lambda: daemon.job(killed)["progress"] > 0.3):
        daemon.kill_worker(role)
    assert (daemon.hashes(killed), daemon.job(killed)["attempts"]) == (expected, 2)
    assert flow_work(daemon, killed) < 0.8 * flow_work(daemon, undisturbed)


@pytest.mark.own_daemon
def test_a_flow_is_previewed_and_both_roles_share_the_weights(daemon, bagel):
    job = daemon.submit("x", "-m", bagel, "--height", 48, "--steps", 1000)
    status = wait_until(lambda: "preview_of" in (now := daemon.client.ask("status", id=job, preview=True)) and now)
    assert [blob["shape"] for blob in status["blobs"] if blob["name"] == "rgb"] == [[6, 12, 3]]
    assert [weight_mappings(daemon.worker(role), "ema.safetensors") for role in ("text", "head")] == [[{"r--s"}]] * 2


def test_a_cancel_does_not_wait_for_the_pass(start_daemon, bagel):
    """Its pass is 9 TFLOP on one thread of the slowest kernels, which is longer than a test waits."""

    def enlarge(tensors):
        dtype, (_, width), _ = tensors["latent_pos_embed.pos_embed"]
        tensors["latent_pos_embed.pos_embed"] = (dtype, [128 * 128, width], bytes(2 * 128 * 128 * width))
        for name in [name for name in tensors if name.startswith("language_model.model.layers.0.")]:
            tensors |= {name.replace(".0.", f".{layer}."): tensors[name] for layer in range(3, 90)}

    model = changed(bagel, enlarge)
    edit_json(model / "llm_config.json", lambda config: config.update(num_hidden_layers=90))
    daemon = start_daemon("threads = 1")
    job = daemon.submit("x", "-m", model, "--kernels", "portable")
    daemon.until(job, lambda now: now.get("stage") == "flow")
    daemon("cancel", job)
    daemon("imagine", "x", "-m", bagel, *QUICK)
    assert [worker["restarts"] for worker in daemon.workers()] == [0] * 4


def test_a_thought_is_shown_and_kept_beside_its_picture(daemon, bagel):
    thought = (THINKING / "expect.txt").read_bytes()
    job = ["--job", THINKING / "job.json", "-m", bagel, "--precision", "f32", "--seed", 1]
    assert daemon("run", *job, "-o", "out.png") == thought
    piped = daemon.programs.run("run", *job, "--state", daemon.state)
    assert (piped.stdout, thought in piped.stderr) == (Path("out.png").read_bytes(), True)
    batch = daemon.submit(*job, "--count", 1)
    daemon("wait", batch)
    daemon("get", batch, "-o", "all/", "--name", "{sample}.{ext}")
    assert (Path("all/0.txt").read_bytes(), Image.open("all/0.png").size) == (thought, (48, 32))


def test_a_switch_needs_no_value(programs, bagel):
    def rows(*arguments):
        return programs.trace("ask", *arguments, "-m", bagel, "--max-tokens", 1)["context_size"][0]

    assert rows("--think", "why") == rows("why", "--think") == rows("why", "--think", "yes") > rows("why")
    assert rows("why", "--think=false") == rows("why")


def test_each_turn_is_a_block(programs, bagel):
    turns = json.dumps([{"role": "user", "content": "A bird?"}, {"role": "assistant", "content": "Yes."}])
    job = ["-m", bagel, *SMALL_INPUT, "--max-tokens", 2, "--temperature", 0]
    spelt_out = programs.trace(
        "ask", "A bird?<|im_end|><|im_start|>Yes.<|im_end|><|im_start|>Why?", *job, "--control-tokens", "true"
    )
    assert np.array_equal(programs.trace("ask", "Why?", "--messages", turns, *job)["logits"], spelt_out["logits"])


def test_a_cache_of_several_frames_arrives_whole(programs, bagel):
    """The same context twice, cut at other rows: the system text has a frame of its own only when thinking."""
    words = "1" * 10500 + "23" * 500  # a frame holds 10,922 of this model's rows
    job = ["imagine", "-m", bagel, "--precision", "f32", "--width", 32, "--height", 32, "--steps", 2, "--seed", 1]
    spelt_out = programs.trace(*job, f"{PLAN}<|im_end|><|im_start|>{words}", "--control-tokens", "true")
    thinking = programs.trace(*job, "x", "--negative-prompt", words, "--think", "--max-tokens", 1)
    assert spelt_out["context_size"][0] > 11000
    assert relative_error(thinking["v_no_text"], spelt_out["v_full"]) < 1e-5


def test_a_patch_embedding_may_be_a_convolution_s_kernel(sanitized, bagel):
    def by_channel(tensors):
        name = "vit_model.vision_model.embeddings.patch_embedding.weight"
        dtype, (width, _), data = tensors[name]
        kernel = np.frombuffer(data, np.uint16).reshape(width, 14, 14, 3).transpose(0, 3, 1, 2)
        tensors[name] = (dtype, kernel.shape, kernel.tobytes())

    seen = [
        sanitized.trace("ask", "x", *SMALL_INPUT, "--max-tokens", 1, "-m", model)["vit_out.0"]
        for model in (bagel, changed(bagel, by_channel))
    ]
    assert np.array_equal(*seen)


def test_a_grey_picture_goes_on_white_as_any_other_does(programs, bagel):
    def pixels(picture, *flags):
        picture.save("in.png")
        return programs.trace("ask", "x", *SMALL_INPUT, "--max-tokens", 1, "-m", bagel, *flags)["vit_pixels.0"]

    grey = random_picture(40, 30, "LA")
    assert np.array_equal(pixels(grey), pixels(grey.convert("RGBA")))
    assert np.array_equal(pixels(grey, "--alpha", "drop"), pixels(grey.convert("L")))


def test_a_model_that_cannot_fit_is_refused_with_a_precision_that_would(start_daemon, bagel):
    def widen(tensors):
        for name, (_, shape, data) in tensors.items():
            tensors[name] = ("F32", shape, (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).tobytes())

    daemon = start_daemon()
    model = changed(bagel, widen)
    sizes = daemon.client.ask("describe", model=str(model))["description"]["tasks"]["ask"]["weight_bytes"]
    assert sizes["bf16"] < sizes["f32"]
    daemon.reload(f"memory = {sizes['bf16']} B")
    refusal = daemon.refusal("ask", "x", "-m", model, "--precision", "f32")
    assert re.search(r"ask needs [\d.]+ MB .* at f32.*--precision bf16 needs [\d.]+ MB and would fit", refusal)
    daemon.reload(f"memory = {sizes['int4']} B")
    assert "no precision would fit" in daemon.refusal("imagine", "x", "-m", model)
    assert (daemon.jobs(), [worker["models"] for worker in daemon.workers()]) == ([], [[]] * 4)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["imagine", "x", "--width", 112], "96"),
        (["imagine", "x", "--steps", 1], "steps"),
        (["imagine", "x", "--cfg-interval", "0.9,0.2"], "cfg_interval"),
        (["imagine", "x", "--cfg-interval", "0.5"], "cfg_interval"),
        (["imagine", "x", "--cfg-renorm-type", "token"], "text_channel"),
        (["edit", "x", "--image", "in.png", "--width", 32], "width"),
        (["edit", "x", "--image", "in.png", "--vit-max-size", 30], "multiple of 14"),
        (["edit", "x"], "needs the field images"),
    ],
)
def test_a_mistake_is_named(arguments, expected, programs, bagel):
    assert expected in programs.refusal(*arguments, "-m", bagel, "-q")


def test_a_field_without_effect_gets_a_notice(programs, bagel):
    idle = ["--cfg", 1, "--cfg-image", 2, "--negative-prompt", "y", "--temperature", 1, "--width", 40]
    said = programs.run("imagine", "x", "-m", bagel, *QUICK, *idle).stderr.decode()
    for notice in ("negative_prompt has no effect", "cfg_image has no effect", "without think", "is 32 x 96"):
        assert notice in said
