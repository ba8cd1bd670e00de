"""What each release stored and answered. These recordings never change: every later release must pass them."""

import hashlib
import json
from pathlib import Path

import pytest

from compatibility.replay import Player, differences, restore, start_coordinator

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/jobs.sql"))


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def build():
    return "sanitized"


@pytest.fixture
def upgraded(release, build, programs_in, tmp_path):
    restore(release, tmp_path)
    with start_coordinator(programs_in(build), tmp_path) as daemon:
        yield daemon


def flops_of(daemon, number):
    (job,) = daemon.jobs(number, full=True)
    return sum(spent["flops"] for stages in job["stages"].values() for spent in stages.values())


def test_this_release_has_been_recorded(programs):
    assert programs.run("--version").stdout.split()[-1].decode() in [release.name for release in RELEASES]


def test_its_programs_get_the_answers_that_they_got(release, upgraded):
    with Player(upgraded) as player:
        for step in map(json.loads, (release / "exchanges.jsonl").read_text().splitlines()):
            assert list(differences(step["answers"], player.play(step), step.get("exact"))) == [], step["send"]


# The jobs were recorded with the portable kernels, which the sanitizers slow down tenfold.
@pytest.mark.parametrize("build", [".", pytest.param("sanitized", marks=pytest.mark.slow)])
def test_its_results_are_whole_and_its_jobs_go_on_from_their_checkpoints(upgraded):
    jobs = upgraded.jobs(full=True)
    for job in upgraded.jobs(state="done"):
        for number, result in enumerate(job["results"]):
            stored = upgraded.client.ask("get", id=job["id"], result=number)["bytes"]
            assert hashlib.sha256(stored).hexdigest() == result["sha256"]
        if job["results"][0]["kind"] != "sound":  # to which `get` adds tags
            assert hashlib.sha256(upgraded("get", job["id"])).hexdigest() == job["results"][0]["sha256"]
    waiting = [job["id"] for job in jobs if job["state"] in ("queued", "cancelled")]
    upgraded("retry", *waiting)
    upgraded("resume", *waiting)
    upgraded("resume")
    upgraded("wait", *waiting)
    interrupted = [job for job in jobs if job.get("paused")]
    assert len(interrupted) >= 6
    for job in interrupted:
        twin = {"job": job["record"]["job"], **{name: job[name] for name in ("model", "precision", "kernels")}}
        upgraded("wait", fresh := upgraded.client.ask("submit", **twin, fresh=True)["id"])
        assert flops_of(upgraded, job["id"]) < flops_of(upgraded, fresh), job["model"]


def test_its_pictures_are_known_to_come_from_the_same_weights(upgraded):
    upgraded("get", 1, "-o", "old.png")
    upgraded("resume")
    again = upgraded.programs.run("run", "--from", "old.png", "-o", "new.png", "--state", upgraded.state)
    assert b"other weights" not in again.stderr


def test_a_node_runs_the_jobs_that_it_queued(release, programs, tmp_path, join):
    restore(release, tmp_path)
    with start_coordinator(programs, tmp_path, "--roles", "none") as coordinator:
        (number,) = [job["id"] for job in coordinator.jobs(state="queued") if not job.get("paused")]
        join(coordinator, "far")
        coordinator("resume")
        coordinator("wait", number)


def test_a_lost_or_changed_member_is_noticed():
    recorded = {"type": "ok", "jobs": [{"id": 1, "prompt": "x"}]}
    assert list(differences(recorded, {"type": "ok", "jobs": [{"id": 2.5, "prompt": "y", "new": 1}]}, False)) == []
    assert len(list(differences(recorded, {"type": "fine", "jobs": [{"id": "1"}]}, False))) == 3
    assert len(list(differences(recorded, {"type": "ok", "jobs": [{"id": 2, "prompt": "x"}, {}]}, True))) == 2
