"""Runs tests/unit/runtime/test_families.c, under the sanitizers, on a job of each way through each family."""

import json
import subprocess

import pytest
from PIL import Image

from harness import BUILD, checkpoint, random_picture
from harness.checkpoints import text_model
from harness.sounds import chirp, write_wav

PICTURE = {"images": ["a.png"]}
MASK = {"mask": ["mask.png"]}
ASK = {"task": "ask", "prompt": "What is it?", "max_tokens": 4, "temperature": 1}
MAR = {"task": "imagine", "prompt": "a fox", "width": 32, "height": 32, "steps": 2, "diffusion_steps": 2}
FLOW = {"task": "imagine", "prompt": "a fox", "width": 32, "height": 16, "steps": 3, "negative_prompt": "snow"}
BAGEL_PICTURE = PICTURE | {"vae_max_size": 32, "vae_min_size": 16, "vit_max_size": 28, "vit_min_size": 14}
THINK = {"think": True, "max_tokens": 3, "temperature": 1}
SPEAK = {"task": "speak", "prompt": "Hello there.", "max_tokens": 2}
VOICE = {"reference_audio": "a.wav", "reference_text": "Hi.", "instruction": "Calm.", "cfg": 2}
BOOK = "".join(f"It was day {day} in the valley, and the lake lay still.\n\n" for day in range(5))

JOBS = {
    "harmon-imagine": ("tiny", MAR),
    "harmon-edit": (
        "tiny",
        {"task": "edit", "prompt": "a fox", "image_size": 32, "steps": 2, "diffusion_steps": 2} | PICTURE | MASK,
    ),
    "harmon-ask": ("tiny", ASK | PICTURE | {"image_size": 16}),
    "harmon-reconstruct": ("tiny", {"task": "reconstruct"} | PICTURE),
    "llamagen-class": ("tiny", {"task": "imagine", "class": 3, "width": 12, "window": 4}),
    "llamagen-caption": ("tiny-t2i-grpo", {"task": "imagine", "prompt": "a fox", "width": 8}),
    "chameleon-edit": ("tiny", {"task": "edit", "prompt": "at night", "window": 3} | PICTURE),
    "chameleon-interleave": ("tiny", {"task": "interleave", "prompt": "Show me a red fox", "max_tokens": 4}),
    "bagel-imagine": ("tiny", FLOW),
    "bagel-taylorseer": ("tiny", FLOW | {"width": 16, "steps": 29, "taylorseer": True, "cfg_interval": [0.2, 0.99]}),
    "bagel-edit": ("tiny", {"task": "edit", "prompt": "at night", "steps": 2} | BAGEL_PICTURE | THINK),
    "bagel-mask": (
        "tiny",
        {"task": "edit", "prompt": "a fox", "steps": 3, "strength": 0.5} | BAGEL_PICTURE | MASK | {"vae_min_size": 32},
    ),
    "bagel-ask": ("tiny", ASK | BAGEL_PICTURE),
    "breeze-voice": ("tiny", SPEAK | VOICE),
    "breeze-book": ("tiny", SPEAK | {"prompt": BOOK, "prose": True, "max_tokens": 1, "pause": 0.01}),
    "breeze-reconstruct": ("tiny", {"task": "reconstruct", "audio": "a.wav"}),
    "smolvlm-ask": ("tiny", ASK | PICTURE | {"image_size": 17}),
    "llama-ask": (None, ASK),
    "vae-reconstruct": ("tiny", {"task": "reconstruct"} | PICTURE),
}
SLOW = ["breeze-voice", "breeze-reconstruct"]  # the codec's encoder takes as long as all the other jobs together


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.slow) if n in SLOW else n for n in JOBS])
@pytest.mark.slow
def test_drops_bad_parcels_restarts_and_company(name, tiny, monkeypatch):
    recipe, job = JOBS[name]
    random_picture(16, 16).save("a.png")
    Image.new("L", (16, 4), 255).crop((0, 0, 16, 16)).save("mask.png")
    write_wav("a.wav", chirp(0.1))
    model = checkpoint(recipe, name.split("-")[0]) if recipe else text_model(tiny, "qwen")
    monkeypatch.setenv("LATENT_TEST_MODEL", str(model))
    monkeypatch.setenv("LATENT_TEST_JOB", json.dumps(job))
    if job["task"] != "reconstruct":
        monkeypatch.setenv("LATENT_TEST_CHECKPOINTS", "1")
    result = subprocess.run([BUILD / "sanitized/tests/test_families"], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[  PASSED  ] 4 test(s)" in result.stderr
