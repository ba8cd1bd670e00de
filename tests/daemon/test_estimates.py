"""What jobs will cost. These check the work and the arithmetic; `make bench` compares estimates with the clock."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import LONG, checkpoint, random_picture
from harness.checkpoints import text_model

SPEEDS = Path("home/.cache/latentd/speeds.json")
PICTURE = {"task": "imagine", "prompt": "a fox", "width": 256, "height": 256, "steps": 16}


def estimate(daemon, model, job, **members):
    return daemon.client.ask("submit", model=str(model), job=job, dry_run=True, **members).get("estimate")


def slow_down(daemon, model, task, factor):
    """As if such a job had taken so many times its first guess."""
    work = daemon.client.ask("describe", model=str(model))["description"]["tasks"][task]["work"]
    kernels = daemon.client.ask("describe", model=str(model))["kernels"][0]
    SPEEDS.parent.mkdir(parents=True, exist_ok=True)
    SPEEDS.write_text(json.dumps({f"{work['shape']} {task} bf16 {kernels}": {"guessed": 1, "measured": factor}}))
    daemon.restart()


@pytest.mark.shared_daemon
def test_every_family_has_an_estimate_that_grows_with_its_work(daemon, tiny):
    growths = [
        (tiny, PICTURE, [{"steps": 32}, {"width": 512}, {"diffusion_steps": 200}]),
        (tiny, PICTURE | {"cfg": 1, "order": "staged", "step_annealing": True}, [{"cfg": 2}, {"order": "random"}]),
        (checkpoint("tiny", "llamagen"), {"class": 3, "width": 32, "cfg": 1}, [{"width": 64}, {"cfg": 2}]),
        (checkpoint("tiny", "chameleon"), {"task": "imagine", "prompt": "x", "cfg": 1}, [{"cfg": 2}]),
        (
            checkpoint("tiny", "bagel"),
            {"task": "imagine", "prompt": "x", "taylorseer": True},
            [{"taylorseer": False}, {"cfg_interval": [0, 1]}, {"cfg_image": 2}],
        ),
        (checkpoint("tiny", "breeze"), {"task": "speak", "prompt": "Hello."}, [{"prompt": "Hello there, old friend."}]),
        *(
            (model, {"task": "ask", "prompt": "Why?", "max_tokens": 9}, [{"max_tokens": 99}, {"prompt": "Why? " * 99}])
            for model in (text_model(tiny, "qwen"), checkpoint("tiny", "smolvlm"))
        ),
    ]
    for model, job, changes in growths:
        seconds = estimate(daemon, model, job)["seconds"]
        for change in changes:
            assert estimate(daemon, model, job | change)["seconds"] > seconds > 0, (model, change)


@pytest.mark.shared_daemon
@pytest.mark.parametrize("options", [[], ["--preset=fast", "--precision=bf16"], ["--cfg=1", "--diffusion-steps=20"]])
def test_harmons_formulas_follow_the_flops_that_its_job_counts(options, programs, tiny):
    programs.run(
        "imagine", "x", "-m", tiny, *LONG[:4], "--steps=16", *options, "-o", "a.png", "--report", "report.json"
    )
    report = json.loads(Path("report.json").read_text())
    counted = sum(
        stage["flops"] for role, stages in report["stages"].items() if role != "vae" for stage in stages.values()
    )
    described = json.loads(subprocess.check_output([programs.bin / "latent-worker", "outline", tiny]))
    work, job = described["tasks"]["imagine"]["work"], report["record"]["job"]
    names = job | {"diffusion_timesteps": 0, "either": lambda a, b: a or b, "staged": job["order"] == "staged"}
    terms = [work["flops"], work["float_flops"].rsplit(" + ", 1)[0]]  # the last term is the VAE's
    formula = " + ".join(terms).replace("or(", "either(").replace("order.staged", "staged")
    assert eval(formula, names) == pytest.approx(counted, rel=0.3)


def test_a_dry_run_queues_nothing_and_a_long_job_is_told_of_its_preset(daemon, tiny):
    guess = estimate(daemon, tiny, PICTURE)
    assert (guess["is_measured"], "preset" in guess) == (False, False)
    slow_down(daemon, tiny, "imagine", 3600 / guess["seconds"])
    job = ["a fox", "-m", tiny, "--width=256", "--height=256", "--steps=16"]
    assert re.fullmatch(
        rb"500 jobs would take about 21 days \(60 min for one alone\); with --preset fast one takes about \d\d min\n",
        daemon("submit", *job, "--count", 500, "--dry-run"),
    )
    assert daemon("imagine", *job, "--dry-run").startswith(b"1 job would take about 60 min; with")
    assert "width" in daemon.refusal("submit", "a fox", "-m", tiny, "--width=7", "--dry-run")
    random_picture(32, 32).save("in.png")
    assert b"1 job would take very" in daemon("edit", "x", "--image=in.png", "--strength=0.5", "-m", tiny, "--dry-run")
    assert b"cannot be told" in daemon("reconstruct", "in.png", "-m", tiny, "--dry-run")
    assert daemon.jobs() == []
    daemon("pause")
    Path("rows.csv").write_text("prompt,steps\na,16\nb,16\n")
    told = daemon.programs.run("submit", "--batch=rows.csv", *job[1:], "--count=2", "--state", daemon.state).stderr
    assert b"this will take about 4.0 h (60 min for one alone)" in told
    with daemon.programs.start("imagine", *job, "-o", "a.png", "--state", daemon.state) as client:
        assert client.stderr.readline().startswith("this will take about 60 min")


def test_a_finished_job_corrects_the_estimate_for_every_daemon_of_the_user(start_daemon, tiny):
    SPEEDS.parent.mkdir(parents=True)
    SPEEDS.write_text("{damaged")
    daemon = start_daemon()
    with daemon.stopped(
        "vae", once=lambda: daemon.submit("x", "-m", tiny, *LONG) and daemon.until(1, lambda job: job["progress"] > 0)
    ):
        daemon.until(1, lambda job: job["seconds"] > 1)
    daemon("wait", 1)
    job, other = daemon.jobs(1, full=True)[0], start_daemon(name="other")
    for each in daemon, other:
        again = estimate(each, tiny, job["record"]["job"])
        assert (again["is_measured"], again["seconds"]) == (True, pytest.approx(job["seconds"], rel=0.1))
    assert not estimate(daemon, tiny, PICTURE, precision="int8")["is_measured"]


@pytest.mark.slow
def test_more_machines_shorten_a_batch_and_not_a_job(coordinator, join, tiny):
    assert estimate(coordinator, tiny, PICTURE) is None
    join(coordinator, "one", "--threads", 1)
    first = estimate(coordinator, tiny, PICTURE, count=10)
    join(coordinator, "two", "--threads", 1)
    second = estimate(coordinator, tiny, PICTURE, count=10)
    assert (second["seconds"], second["job_seconds"]) == pytest.approx((first["seconds"] / 2, first["job_seconds"]))
    coordinator("drain", "--node", "two")
    assert estimate(coordinator, tiny, PICTURE, count=10) == first
