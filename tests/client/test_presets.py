"""What a preset sets, and what overrides it."""

import json
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from harness import BUILD, edit_json, on_store, record_of

pytestmark = pytest.mark.shared_daemon

TINY_PICTURE = ["--width", 32, "--height", 32, "--seed", 1]


def settings(programs, *arguments):
    programs.run("imagine", *arguments, "-o", "out.png")
    record = record_of("out.png")
    return record["precision"], record["job"]["steps"], record["job"]["diffusion_steps"]


def test_a_preset_scales_the_model_s_defaults_and_yields_to_what_is_given(sanitized, model_copy):
    (model_copy / "latent.json").write_text('{"defaults": {"imagine": {"steps": 10, "diffusion_steps": 6}}}')
    job = ["x", "-m", model_copy, *TINY_PICTURE]
    assert settings(sanitized, *job) == settings(sanitized, *job, "--preset", "best") == ("bf16", 10, 6)
    assert settings(sanitized, *job, "--preset", "Balanced") == ("int8", 5, 2)
    assert settings(sanitized, *job, "--preset", "fast", "--steps", 4, "--precision", "f32") == ("f32", 4, 2)
    assert settings(sanitized, *job, "--preset", "fast") == ("int8", 3, 2)
    assert settings(sanitized, "--from", "out.png", "-m", model_copy, "--preset", "best") == ("bf16", 10, 6)
    Path("job.json").write_text('{"Preset": "fast", "diffusion_steps": 5}')
    assert settings(sanitized, *job, "--job", "job.json") == ("int8", 3, 5)
    assert "preset must be one of fast, balanced, best" in sanitized.refusal("imagine", *job, "--preset", "quick")
    assert "balanced: int8, steps 5," in " ".join(sanitized.run("imagine", *job, "--help").stdout.decode().split())
    edit_json(model_copy / "latent.json", lambda file: file["defaults"]["imagine"].update(preset="balanced"))
    assert settings(sanitized, *job) == ("int8", 5, 2)


def test_what_an_earlier_release_stored_under_a_preset_keeps_its_fields(start_daemon, tiny):
    def picture(number):
        daemon("wait", number)
        daemon("get", number, "-o", f"{number}.png")
        return Image.open(f"{number}.png").tobytes()

    daemon = start_daemon()
    job = ["x", "-m", tiny, *TINY_PICTURE, "--steps", 3, "--diffusion-steps", 6, "--precision", "int8"]
    expected = picture(daemon.submit(*job))
    assert picture(daemon.submit(*job, "--preset", "fast")) != expected
    daemon("pause")
    stored = daemon.submit(*job, "--preset", "fast")
    on_store(daemon, "UPDATE rows SET job = json_remove(job, '$.step_annealing', '$.order')")
    daemon("resume")
    assert picture(stored) == expected
    assert "order" not in record_of(f"{stored}.png")["job"]
    daemon("run", "--from", f"{stored}.png", "-m", tiny, "-o", "again.png")
    assert Image.open("again.png").tobytes() == expected


def test_each_row_runs_at_its_preset_s_precision(daemon, tiny):
    def precisions(batch):
        daemon("wait", batch)
        return [job["record"]["precision"] for job in daemon.jobs(batch, full=True)]

    job = ["--batch", "rows.csv", "-m", tiny, *TINY_PICTURE, "--steps", 2, "--diffusion-steps", 2]
    Path("rows.csv").write_text("prompt,preset\na,fast\nb,balanced\n")
    assert precisions(daemon.submit(*job)) == ["int8", "int8"]
    Path("rows.csv").write_text("prompt,preset\na,fast\nb,\n")
    assert precisions(daemon.submit(*job)) == ["int8", "bf16"]
    assert precisions(daemon.submit(*job, "--precision", "int4")) == ["int4", "int4"]


def test_every_task_that_generates_has_presets_and_best_is_its_defaults():
    families = json.loads(subprocess.check_output([BUILD / "bin/latent-worker", "families"]))
    for family in families.values():
        for name, task in family["tasks"].items():
            assert ("preset" in task["fields"]) == (name not in ("reconstruct", "encode", "decode"))
            if "preset" in task["fields"]:
                best = task["fields"]["preset"]["presets"]["best"]
                defaults = {field: task["fields"][field]["default"] for field in best["fields"]}
                assert best == {"fields": defaults, "precision": "bf16"}
