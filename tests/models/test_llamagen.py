"""LlamaGen's classes, captions and layouts."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import checkpoint, random_picture, read_stored, record_of, write_stored

pytestmark = pytest.mark.shared_daemon

QUICK = ["--width", 16, "--seed", 1]


@pytest.fixture
def classes():
    return checkpoint("tiny", "llamagen")


@pytest.fixture
def originals(tmp_path):
    return shutil.copytree(checkpoint("tiny-pt", "llamagen"), tmp_path / "originals")


def codes(programs, *arguments):
    return programs.trace("imagine", *arguments)["image_ids.0"].tolist()


@pytest.mark.parametrize("typed", ["207", "golden retriever", " A Golden_Retriever "])
def test_a_class_goes_by_number_or_name(typed, sanitized, classes):
    sanitized.run("imagine", typed, "-m", classes, *QUICK, "-o", "out.png")
    assert record_of("out.png")["job"].items() >= {"class": 207, "cfg": 2, "top_k": 0}.items()
    assert Image.open("out.png").size == (16, 16)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["golden retreiver"], "near it: 207 (golden retriever)"),
        (["a goldfish in a pond"], "near it: 1 (goldfish)"),
        (["crane"], "could be 134 (crane), 517 (crane); give its number"),
        (["qqqqqqq"], "`latent inspect --names`"),
        (["1000"], "a number from 0 to 999, or a name"),
        (["all"], "latent submit"),
        (["--prompt", "a fox"], 'no field "prompt"'),
        (["1", "--width", 18], "a multiple of 4"),
        (["1", "--width", 16, "--height", 32], "pictures are square"),
    ],
)
def test_a_mistake_is_named(arguments, expected, sanitized, classes):
    assert expected in sanitized.refusal("imagine", *arguments, "-m", classes, "-q")


def test_the_classes_can_be_listed(programs, classes):
    assert b" 207  golden retriever\n" in programs.run("inspect", classes, "--names").stdout


def test_all_classes_are_one_batch(start_daemon, originals):
    daemon = start_daemon()
    batch = daemon.submit("--class", "all", "--count", 3, "-m", originals, "--width", 32, "--output-size", 20)
    daemon("wait", batch)
    daemon("get", batch, "-o", "out/", "--name", "{row}-{sample}.png")
    pictures = sorted(Path("out").glob("*.png"))
    assert [record_of(path)["job"]["class"] for path in pictures] == [number // 3 for number in range(30)]
    assert {Image.open(path).size for path in pictures} == {(20, 20)}


def bicubic_matrix(outputs, samples):
    """PyTorch's, with a = -0.75 and no antialiasing."""
    matrix = np.zeros((outputs, samples))
    for output, place in enumerate((np.arange(outputs) + 0.5) * samples / outputs - 0.5):
        for at in np.floor(place).astype(int) + np.arange(-1, 3):
            x = abs(place - at)
            weight = 1.25 * x**3 - 2.25 * x**2 + 1 if x <= 1 else -0.75 * (x**3 - 5 * x**2 + 8 * x - 4)
            matrix[output, np.clip(at, 0, samples - 1)] += weight
    return matrix


@pytest.mark.parametrize("size", [1, 21, 50])
def test_output_size_resizes_before_rounding(size, sanitized, classes):
    floats = sanitized.trace("imagine", 1, "-m", classes, "--width", 32, "--output-size", size)["image.0"]
    resized = np.einsum("ay,bx,yxc->abc", *[bicubic_matrix(size, 32)] * 2, floats)
    error = (127.5 * resized + 128).clip(0, 255) - Image.open(next(Path("results").iterdir()))
    assert -1e-3 < error.min() <= error.max() < 1.001


def test_a_fine_tune_s_starting_point_is_never_read(programs, classes):
    model = shutil.copytree(classes, Path("model").absolute())
    tensors = read_stored(model / "model.safetensors")
    spoilt = {name: (*t[:2], b"\xff" * len(t[2])) for name, t in tensors.items() if name.startswith("ref_model.")}
    write_stored(model / "model.safetensors", tensors | spoilt)
    assert codes(programs, 5, "-m", model, *QUICK) == codes(programs, 5, "-m", classes, *QUICK)
    summary = json.loads(programs.run("inspect", model, "--json").stdout)
    assert (summary["unexpected"], summary["weight_bytes"]["text"] < summary["bytes"] / 2) == ([], True)


def test_one_of_several_originals_is_named_and_finds_its_autoencoder(sanitized, originals):
    expected = codes(sanitized, 7, "-m", originals, "--width", 32, "--seed", 1)
    shutil.copy(originals / "c2i_tiny_80.pt", originals / "c2i_other_32.pt")
    assert "give one file as the model" in sanitized.refusal("imagine", 7, "-m", originals)
    assert codes(sanitized, 7, "-m", originals / "c2i_other_32.pt", "--seed", 1) == expected
    (originals / "c2i_other_32.pt").unlink()
    (originals / "vq_ds16_c2i.pt").rename(originals / "vq_ds16_t2i.pt")
    assert "is for the other kind" in sanitized.refusal("imagine", 7, "-m", originals)
    assert "put vq_ds16_c2i.pt there" in sanitized.refusal("imagine", 7, "-m", originals / "c2i_tiny_80.pt")


def test_an_autoencoder_alone_reconstructs_any_shape(sanitized, originals):
    random_picture(1, 3000).save("in.png")
    sanitized.run("reconstruct", "in.png", "-m", originals / "vq_ds16_c2i.pt", "--height", 32, "-o", "out.png")
    assert Image.open("out.png").size == (32, 32)
    assert "autoencoder alone" in sanitized.refusal("imagine", 1, "-m", originals / "vq_ds16_c2i.pt")


@pytest.mark.parametrize("recipe", ["tiny-t2i", "tiny-t2i-grpo"])
def test_a_caption_that_would_be_lost_is_refused(recipe, sanitized):
    model = shutil.copytree(checkpoint(recipe, "llamagen"), Path("model").absolute())
    assert "context of 119; shorten it, or set truncate" in sanitized.refusal(
        "imagine", "a fox " * 200, "-m", model, "-q"
    )
    assert sanitized.trace("imagine", "a fox " * 200, "-m", model, "--truncate")["prompt_ids"].size == 120
    assert "nothing is left" in sanitized.refusal("imagine", "猫", "-m", model, "-q")
    Path("prompts.txt").write_text("a fox\n" + "a fox " * 200)
    assert "line 2: prompt takes" in sanitized.refusal("submit", "--batch", "prompts.txt", "-m", model)
    assert "at most 8 KB" in sanitized.refusal("imagine", "a" * 9000, "-m", model)
    shutil.rmtree(model / "t5-ckpt")
    assert "needs google/flan-t5-xl" in sanitized.refusal("imagine", "a fox", "-m", model)


@pytest.mark.own_daemon
@pytest.mark.slow
def test_f32_weights_are_converted_once_or_else_in_memory(sanitized, classes, monkeypatch):
    model, cache = shutil.copytree(classes, Path("model").absolute()), Path("home/.cache/latentd/converted")
    codes(sanitized, 5, "-m", model, *QUICK, "--precision", "f32")
    assert not cache.exists()
    expected = codes(sanitized, 5, "-m", model, *QUICK)
    (first,) = cache.iterdir()
    made = first.stat().st_ino
    assert (codes(sanitized, 5, "-m", model, *QUICK), first.stat().st_ino) == (expected, made)
    first.write_bytes(b"cut short")
    assert codes(sanitized, 5, "-m", model, *QUICK) == expected
    (model / "model.safetensors").touch()
    codes(sanitized, 5, "-m", model, *QUICK)
    assert [path.name == first.name for path in cache.iterdir()] == [False]
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert codes(sanitized, 5, "-m", model, *QUICK) == expected
