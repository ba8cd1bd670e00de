"""What a decoded token costs on the emulated GPU, and that speculation works there."""

import subprocess
from pathlib import Path

import pytest
from PIL import Image

from harness import BUILD, Programs, checkpoint

EMULATED = Programs(BUILD / "emulated")


def test_a_token_takes_seven_launches_a_layer_and_one_wait(monkeypatch):
    monkeypatch.setenv("LATENT_TEST_DEVICE", "cuda:0")
    result = subprocess.run([BUILD / "sanitized/tests/test_launches"], capture_output=True, text=True, timeout=400)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    assert "[  PASSED  ]" in result.stderr


def waits_of(monkeypatch, *job):
    """Of the one worker that decodes. Several on a GPU would race to upload the weights that they share."""
    log = Path("calls").absolute()
    log.unlink(missing_ok=True)
    monkeypatch.setenv("EMULATED_GPU_LOG", str(log))
    EMULATED.run(*job, "--device=text=cuda:0", "--seed=1")
    return log.read_text().count(" wait ")


def test_a_worker_waits_once_for_each_token_of_an_answer(tiny, monkeypatch):
    short, long = (waits_of(monkeypatch, "ask", "Why?", "-m", tiny, "--max-tokens", count) for count in (4, 14))
    assert long - short == 10


@pytest.mark.slow
def test_so_it_does_for_each_guided_code_of_a_picture(monkeypatch):
    job = ["imagine", "-m", checkpoint("tiny", "llamagen"), "--class=3", "--window=1", "-o", "-"]
    small, large = (waits_of(monkeypatch, *job, "--width", side) for side in (16, 24))
    assert large - small == 6 * 6 - 4 * 4  # a code is 4 pixels wide


@pytest.mark.slow
def test_speculation_gives_the_same_picture_in_fewer_passes(monkeypatch):
    """In f32, since a GPU's bf16 rounds by the size of the batch."""
    job = ["imagine", "-m", checkpoint("tiny", "llamagen"), "--class=3", "--width=24", "--temperature=2"]
    waits = {
        window: waits_of(monkeypatch, *job, "--precision=f32", "--window", window, "-o", f"{window}.png")
        for window in (1, 3, 16)
    }
    assert len({Image.open(f"{window}.png").tobytes() for window in waits}) == 1
    assert max(waits[3], waits[16]) < waits[1]
