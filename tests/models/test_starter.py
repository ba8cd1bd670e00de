"""The starter model: trained weights, so that these tests are of quality too."""

import io
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np
import pytest
from PIL import Image

from conformance.conform import read_tensors
from evaluate import TARGET, evaluate, evaluate_edits, mean_and_error
from harness import BUILD, HARMON, relative_error, wait_until
from scenes import COLOURS, SIDE, Scene, Thing, draw, random_scene
from scorer import distance, read_scene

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


def test_the_distance_grows_with_a_shape_s_faults():
    scene = Scene((Thing("red", "square", 3), Thing("red", "circle", 5)), "grey")
    clean = draw(scene, Random(1))

    def broken(pixels):
        return np.vstack([clean[: SIDE // 2], np.roll(clean[SIDE // 2 :], pixels, 1)])

    blank = np.broadcast_to(clean[0, 0], clean.shape)
    distances = [distance(picture, scene) for picture in (clean, broken(1), broken(2), broken(4), blank)]
    assert distances[0] < 0.05
    assert all(worse > 1.5 * better for better, worse in pairwise(distances))


def distances_by_rounds(programs, start_daemon, scenes):
    options = ["--model", "starter", "--state", str(start_daemon().state), "--steps"]
    return [
        np.array(evaluate(programs.bin / "latent", scenes, [*options, str(rounds)], Path(), describe=False).distances)
        for rounds in (1, 4, 8, 32)
    ]


@pytest.mark.slow
def test_more_rounds_draw_truer_outlines(programs, start_daemon):
    means = [distances.mean() for distances in distances_by_rounds(programs, start_daemon, 3)]
    assert all(fewer > 1.2 * more for fewer, more in pairwise(means)), means


@pytest.mark.slow
def test_the_distance_separates_the_rounds_by_three_standard_errors(programs, start_daemon):
    for fewer, more in pairwise(distances_by_rounds(programs, start_daemon, 100)):
        gain, error = mean_and_error(list(fewer - more))
        assert gain > 3 * error


@pytest.mark.parametrize("task", ["imagine", "ask"])
def test_it_computes_what_its_training_code_does(task, sanitized):
    case = HARMON.parent / "starter" / task
    noise = ["--noise", case / "noise.safetensors"] if task == "imagine" else []
    traced = sanitized.trace("run", "--job", case / "job.json", *noise, "--precision", "f32")
    for name, want in read_tensors(case / "expect.safetensors").items():
        assert relative_error(traced[name], want) <= (1e-4 if want.dtype.kind == "f" else 0), name


@pytest.mark.slow
def test_it_draws_and_describes_unseen_scenes(programs):
    score = evaluate(programs.bin / "latent", SCENES, [], Path())
    assert min(score.drawn, score.described) >= TARGET * SCENES, score.mistakes


@pytest.mark.slow
def test_a_masked_shape_becomes_the_one_asked_for(programs):
    mistakes = evaluate_edits(programs.bin / "latent", SCENES, [], Path())
    assert SCENES - len(mistakes) >= TARGET * SCENES, mistakes


def test_it_is_small_and_says_what_it_can_do(programs):
    assert sum(file.stat().st_size for file in (BUILD / "share/latentd/starter").iterdir()) <= 12e6
    said = programs.run("imagine", "a dog", "--steps", 2, "-o", "out.png").stderr
    assert b"a circle, square or triangle" in said
    assert b"latent pull harmon-0.5b" in said


@pytest.mark.slow
def test_a_preview_has_the_colours_of_its_picture(start_daemon):
    daemon = start_daemon()
    rounds = ",".join(map(str, range(950)))  # slow enough to be seen
    daemon.submit("a red square in the centre on white", "-m", "starter", "--seed", 1, "--diffusion-timesteps", rounds)

    statuses = []
    wait_until(
        lambda: statuses.append(daemon.client.ask("status", id=1, preview=True)) or statuses[-1]["counts"]["done"]
    )
    last = [status for status in statuses if "preview_of" in status][-1]
    preview = np.frombuffer(last["bytes"][: 8 * 8 * 3], np.uint8).reshape(8, 8, 3)
    picture = np.asarray(Image.open(io.BytesIO(daemon("get", 1, "-o", "-"))).reduce(16), float)
    assert np.median(np.abs(preview - picture)) < 20
    assert preview[..., 0].astype(int).flat[np.argmin(preview[..., 1])] > preview[..., 1].min() + 100  # red, not green
