"""SmolVLM's configs, limits, batching and resumption."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import checkpoint, edit_json, random_picture

pytestmark = pytest.mark.shared_daemon

TILE_TOKENS = 4


@pytest.fixture
def smolvlm():
    random_picture(50, 30).save("in.png")
    return checkpoint("tiny", "smolvlm")


@pytest.fixture
def copy(smolvlm):
    return shutil.copytree(smolvlm, Path("model").absolute())


def tiles_of(programs, model, *flags):
    ids = programs.trace("ask", "Why?", "--image", "in.png", "-m", model, "--max-tokens", 1, *flags)["prompt_ids"]
    return np.count_nonzero(ids < 0) // TILE_TOKENS


def test_the_processor_s_longest_edge_is_the_default_and_presets_lower_it(sanitized, smolvlm):
    presets = [[], ["--preset", "balanced"], ["--preset", "fast"], ["--preset", "fast", "--image-size", 61]]
    assert [tiles_of(sanitized, smolvlm, *preset) for preset in presets] == [3 * 2 + 1, 2 * 2 + 1, 1, 4 * 3 + 1]


def test_the_processor_is_read_as_transformers_5_saves_it(sanitized, copy):
    settings = json.loads((copy / "preprocessor_config.json").read_text())
    (copy / "preprocessor_config.json").unlink()
    assert b"preprocessor_config.json is missing" in sanitized.run("inspect", copy, status=2).stderr
    edit_json(copy / "processor_config.json", lambda config: config.update(image_processor=settings))
    assert tiles_of(sanitized, copy) == 7
    edit_json(copy / "processor_config.json", lambda config: config["image_processor"].update(do_image_splitting=False))
    assert tiles_of(sanitized, copy) == 1


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"model_type": "idefics2"}, "model_type must be idefics3 or smolvlm"),
        ("config.json", {"scale_factor": 4}, "scale_factor must divide the 6 patches"),
        ("config.json", {"vision_config": {"hidden_act": "gelu"}}, "vision_config.hidden_act must be"),
        ("config.json", {"vision_config": {}}, "num_attention_heads (16) must divide the width (40)"),
        ("processor_config.json", {"image_seq_len": 9}, "image_seq_len must be 4"),
        ("preprocessor_config.json", {"resample": 3}, "resample must be 1"),
        ("preprocessor_config.json", {"do_normalize": False}, "do_normalize must be true"),
        ("preprocessor_config.json", {"size": {"longest_edge": 5000}}, "must be from 16 to 4096"),
    ],
)
def test_a_config_that_is_not_understood_is_refused(file, change, cause, sanitized, copy):
    edit_json(copy / file, lambda config: config.update(change))
    assert cause in sanitized.run("inspect", copy, status=2).stderr.decode()


def test_pictures_past_the_context_are_refused_before_they_are_encoded(sanitized, smolvlm):
    job = ["ask", "Why?", "--image", "in.png", "-m", smolvlm]
    assert "past the model's context of 4096; lower image_size" in sanitized.refusal(*job, "--image-size", 1000)


def test_a_picture_of_any_shape_is_read(sanitized, smolvlm):
    for size, tiles in ((1, 1), 3 * 3 + 1), ((3000, 1), 3 + 1), ((1, 3000), 3 + 1):
        random_picture(*size).save("in.png")
        assert tiles_of(sanitized, smolvlm) == tiles


@pytest.mark.slow
def test_answers_are_the_same_alone_together_or_resumed(start_daemon, copy):
    edit_json(copy / "generation_config.json", lambda config: config.update(eos_token_id=[]))
    daemon, flags = start_daemon(), ["-m", copy, "--max-tokens", 1500, "--repetition-penalty", 1.01]
    jobs = [["Why?"], ["Why?", "--image", "in.png"], ["How?", "--image", "in.png", "--image-size", 100]]
    alone = [daemon.hashes(daemon.submit(*job, *flags)) for job in jobs]
    assert len({str(hashes) for hashes in alone}) == len(jobs)
    daemon.restart()
    daemon("pause")
    together = [daemon.submit(*job, *flags) for job in jobs]
    daemon("resume")
    daemon.until(together[1], lambda job: job["progress"] > 0)
    daemon.kill_worker("text")
    assert [daemon.hashes(job) for job in together] == alone
    assert daemon.job(together[1])["attempts"] == 2


def test_a_node_fetches_all_that_it_needs(coordinator, join, sanitized, smolvlm):
    join(coordinator, "far")
    job = ["ask", "Why?", "--image", "in.png", "-m", smolvlm, "--max-tokens", 8]
    assert coordinator(*job) == sanitized.run(*job).stdout
