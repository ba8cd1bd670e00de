"""The starter model: trained weights, so that these tests are of quality too."""

from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest

from conformance.conform import read_tensors
from evaluate import TARGET, evaluate
from harness import BUILD, HARMON, relative_error
from scenes import COLOURS, SIDE, Scene, Thing, draw, random_scene
from scorer import read_scene

SCENES = 10  # `make check-starter` scores 200


def test_the_scorer_reads_clean_and_noisy_scenes():
    chance, noise = Random(1), np.random.default_rng(1)
    for _ in range(60):
        scene = random_scene(chance)
        picture = draw(scene, chance)
        assert read_scene(picture) == scene
        assert read_scene((picture + noise.normal(0, 6, picture.shape)).clip(0, 255).astype(np.uint8)) == scene


def test_the_scorer_refuses_what_is_not_a_clean_shape():
    scene = Scene((Thing("red", "circle", 4),), "white")
    circle, square = (
        draw(replace(scene, things=(Thing(*look, 4),)), Random(1)) for look in [("red", "circle"), ("blue", "square")]
    )
    halved, two_tone, smudged, shifted = circle.copy(), circle.copy(), circle.copy(), np.roll(circle, 16, 1)
    halved[SIDE // 2 :] = circle[0, 0]
    two_tone[SIDE // 2 :] = square[SIDE // 2 :]
    smudged[:10] = np.mean([COLOURS["red"], COLOURS["blue"]], 0)
    assert read_scene(circle) == scene
    assert [read_scene(picture) for picture in (halved, two_tone, smudged, shifted)] == [None] * 4


@pytest.mark.parametrize("task", ["imagine", "ask"])
def test_it_computes_what_its_training_code_does(task, sanitized):
    case = HARMON.parent / "starter" / task
    noise = ["--noise", case / "noise.safetensors"] if task == "imagine" else []
    traced = sanitized.trace("run", "--job", case / "job.json", *noise, "--precision", "f32")
    for name, want in read_tensors(case / "expect.safetensors").items():
        assert relative_error(traced[name], want) <= (1e-4 if want.dtype.kind == "f" else 0), name


def test_it_draws_and_describes_unseen_scenes(programs):
    score = evaluate(programs.bin / "latent", SCENES, [], Path())
    assert min(score.drawn, score.described) >= TARGET * SCENES, score.mistakes


def test_it_is_small_and_says_what_it_can_do(programs):
    assert sum(file.stat().st_size for file in (BUILD / "share/latentd/starter").iterdir()) <= 12e6
    said = programs.run("imagine", "a dog", "--steps", 2, "-o", "out.png").stderr
    assert b"a circle, square or triangle" in said
    assert b"latent pull harmon-0.5b" in said
