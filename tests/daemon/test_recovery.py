"""Workers and daemons that die or hang, and runs that are interrupted."""

import json
import os
import random
import re
import signal
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness import ENDLESS, LONG, SMALL, TIMEOUT, children, is_alive, read_until, record_of, wait_until

ROLES = ["vision", "text", "head", "vae"]
ONE_LONG_ROUND = ["--width", 2048, "--height", 2048, "--steps", 1, "--diffusion-steps", 200]
STORY = ["Why?", "--task", "ask", "--temperature", 1, "--max-tokens", 1500, "--seed", 2]


def test_a_job_goes_on_from_its_last_round_whichever_worker_dies(start_daemon, programs, tiny):
    daemon = start_daemon()
    job = ["x", "-m", tiny, *LONG, "--seed", 1]
    with programs.start("imagine", *job, "-o", "out.png", "--state", daemon.state) as client:
        lines = []
        for number, role in enumerate(ROLES):
            lines += read_until(client.stderr, f"round {4 + 12 * number}/")
            daemon.kill_worker(role)
        lines += client.stderr.readlines()
        assert client.wait(TIMEOUT) == 0
    rounds = [int(found[1]) for line in lines if (found := re.match(r"round (\d+)/", line))]
    assert rounds == sorted(rounds)
    assert daemon.job(1)["attempts"] > 1
    assert Path("out.png").read_bytes() == programs.run("imagine", *job).stdout


def test_streamed_text_has_no_gap_and_no_repeat_across_deaths(start_daemon, programs, tiny):
    undisturbed = programs.run("run", *STORY, "-m", tiny).stdout
    daemon = start_daemon()
    with programs.start("run", *STORY, "-m", tiny, "--state", daemon.state) as client:
        text = client.stdout.buffer.read(100)
        daemon.kill_worker("text")
        text += client.stdout.buffer.read(100)
        daemon.restart(signal.SIGKILL)
        text += client.stdout.buffer.read()
        assert client.wait(TIMEOUT) == 0
    assert text == undisturbed
    assert daemon.job(1)["attempts"] > 1


@pytest.mark.slow
def test_a_hung_worker_is_replaced_and_those_that_wait_for_it_are_not(start_daemon, tiny):
    daemon = start_daemon("lease = 2 s")
    daemon.submit("x", "-m", tiny, *ENDLESS, "--count", 3)
    daemon.until(1, lambda job: job["progress"] > 0)
    daemon.kill_worker("head", signal.SIGSTOP)
    assert "the head worker made no progress for 2 s" in daemon.log.read_text()
    daemon.until(1, lambda job: job["attempts"] == 2 and "step" in job)
    assert [worker["restarts"] for worker in daemon.workers()] == [0, 0, 1, 0]


@pytest.mark.slow
def test_a_sleep_expires_no_lease(start_daemon, tiny):
    daemon = start_daemon("lease = 2 s")
    clock = start_daemon("lease = 3 s", name="clock")  # its lease running out shows that the other's would have
    number = daemon.submit("x", "-m", tiny, *ENDLESS)
    before = daemon.until(number, lambda job: job["progress"] > 0)
    everyone = [daemon.process.pid, *children(daemon.process.pid)]
    for pid in everyone:
        os.kill(pid, signal.SIGSTOP)
    stopped = clock.worker("vae")
    os.kill(stopped, signal.SIGSTOP)
    clock.submit("x", "-m", tiny, *SMALL)
    wait_until(lambda: not is_alive(stopped))
    os.kill(daemon.process.pid, signal.SIGCONT)
    daemon.job(number)
    for pid in everyone:
        os.kill(pid, signal.SIGCONT)
    assert daemon.until(number, lambda job: job["step"] > before["step"] + 2)["attempts"] == 1


def test_three_deaths_alone_fail_a_job_and_those_it_shared_count_against_none(start_daemon, sanitized, tiny):
    daemon = start_daemon(using=sanitized)
    os.kill(daemon.worker("text"), signal.SIGSTOP)  # so that both are in flight, and get no further
    daemon.submit("x", "-m", tiny, *ONE_LONG_ROUND)
    daemon.submit("x", "-m", tiny, *SMALL)
    daemon.kill_worker("text")
    for death in range(3):
        daemon.until(1, lambda job, attempt=death + 2: job["attempts"] == attempt and "step" in job)
        assert daemon.job(2)["state"] == "queued"
        daemon.kill_worker("head")
    reason = daemon.refusal("wait", 1, status=1)
    assert "the head worker was killed by signal 9" in reason
    assert "3 worker deaths" in reason
    daemon("wait", 2)


def test_restarts_count_against_no_job_and_keep_the_count_that_it_has(start_daemon, tiny):
    daemon = start_daemon()
    daemon.submit("x", "-m", tiny, *ONE_LONG_ROUND)
    upsets = [lambda: daemon.kill_worker("vae"), lambda: daemon.kill_worker("vae", signal.SIGTERM), daemon.restart]
    upsets += [lambda: daemon.restart(signal.SIGKILL)] * 3 + upsets[:1] * 2
    for attempt, upset in enumerate(upsets, 1):
        daemon.until(1, lambda job, attempt=attempt: job["attempts"] == attempt and "step" in job)
        upset()
    assert daemon.until(1, lambda job: job["state"] == "failed")["attempts"] == len(upsets)


def test_sigterm_saves_the_latest_checkpoint(start_daemon, tiny):
    daemon = start_daemon()
    number = daemon.submit("x", "-m", tiny, "--width", 512, "--height", 512, "--steps", 1024, "--diffusion-steps", 2)
    seen = daemon.until(number, lambda job: job.get("step", 0) > 3)["step"]
    daemon.restart()
    assert daemon.until(number, lambda job: "step" in job)["step"] >= seen


@pytest.mark.parametrize(
    ("shared", "how"), [(False, signal.SIGINT), (False, signal.SIGKILL), (True, signal.SIGINT), (True, signal.SIGKILL)]
)
@pytest.mark.slow
def test_repeating_an_interrupted_run_goes_on_with_its_seed(shared, how, start_daemon, programs, tiny, tmp_path):
    size = ["--width", 256, "--height", 256, "--steps", 36, "--diffusion-steps", 4]
    command = ["imagine", "x", "-m", tiny, *size, "-o", "out.png", "--state", tmp_path / "state"]
    if shared:
        start_daemon()
    with programs.start(*command) as client:
        read_until(client.stderr, "round 9/")
        started = [pid for daemon in children(client.pid) for pid in (daemon, *children(daemon))]
        os.killpg(client.pid, how)
        client.wait(TIMEOUT)
    wait_until(lambda: not any(map(is_alive, started)))
    said = programs.run(*command).stderr.decode()
    assert "going on where this command was interrupted" in said
    killed_outright = not shared and how == signal.SIGKILL  # the last second's checkpoints were only in memory
    assert int(re.search(r"round (\d+)/", said)[1]) >= (2 if killed_outright else 9)
    resumed, seed = Path("out.png").read_bytes(), record_of("out.png")["job"]["seed"]
    assert list((tmp_path / "state").glob("private/*")) == []
    assert programs.run(*command, "--seed", seed).stderr.startswith(b"round 1/")
    assert Path("out.png").read_bytes() == resumed


def test_a_run_starts_anew_if_it_is_fresh_or_its_twin_is_alive(start_daemon, programs, tiny):
    daemon = start_daemon()
    with programs.start_endless(tiny, "--state", daemon.state), programs.start_endless(tiny, "--state", daemon.state):
        assert [job["state"] for job in daemon.jobs()] == ["running", "running"]
    with programs.start_endless(tiny, "--state", daemon.state, "--fresh") as client:
        daemon("cancel", 3)
        assert (client.wait(TIMEOUT), client.stderr.readlines()[-1]) == (1, "latent: the job was cancelled\n")


@pytest.mark.slow
def test_a_hundred_kills_during_two_hundred_jobs_lose_and_change_nothing(start_daemon, tiny):
    """Each kill waits until every running job has got further, so that none is rightly failed as the cause."""
    chance = random.Random(4)
    picture = {"task": "imagine", "width": 64, "height": 48, "steps": 12, "diffusion_steps": 4}
    answer = {"task": "ask", "temperature": 1, "max_tokens": 120}
    rows = [{"prompt": f"number {i}", "seed": i} | (picture if i % 3 else answer) for i in range(200)]

    def submit(daemon, some):
        lines = "\n".join(json.dumps({"job": row}) for row in some).encode()
        daemon.client.ask("submit", ("rows", lines), model=str(tiny))

    def results(daemon):
        wait_until(lambda: not any(daemon.client.ask("status")["counts"][state] for state in ("queued", "running")))
        assert [job["state"] for job in daemon.jobs()] == ["done"] * 200
        return [daemon.client.ask("get", id=job["id"])["bytes"] for job in daemon.jobs()]

    def is_worth_a_kill():
        running = daemon.jobs(state="running")
        if not running and not daemon.jobs(state="queued"):
            return True
        starts = [began.setdefault((job["id"], job["attempts"]), job["progress"]) for job in running]
        return running and all(job["progress"] > start for job, start in zip(running, starts, strict=True))

    baseline = start_daemon(name="baseline")
    submit(baseline, rows)
    undisturbed = results(baseline)

    daemon = start_daemon("lease = 1 s\n[workers]\nhead = 2")
    began = {}
    for kill in range(100):
        submit(daemon, rows[2 * kill : 2 * kill + 2])
        wait_until(is_worth_a_kill)
        victim, how = chance.choices(
            [("worker", signal.SIGKILL), ("worker", signal.SIGSTOP), (None, signal.SIGKILL), (None, signal.SIGTERM)],
            weights=[60, 10, 20, 10],
        )[0]
        if victim:
            pid = chance.choice(wait_until(lambda: [w["pid"] for w in daemon.workers() if w["pid"]]))
            with suppress(ProcessLookupError):
                os.kill(pid, how)
        else:
            daemon.restart(how)
    assert results(daemon) == undisturbed
    assert sum(job["attempts"] for job in daemon.jobs()) > 250
    assert max(Counter(re.findall(r"job (\d+) done", daemon.log.read_text())).values()) == 1
    daemon.stop()
    with closing(sqlite3.connect(daemon.state / "jobs.sqlite")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert store.execute("SELECT count(*), max(number) FROM endings").fetchone() == (200, 200)
        assert store.execute("SELECT count(*) FROM checkpoints").fetchone() == (0,)


@pytest.mark.slow
def test_memory_and_descriptors_are_level_after_a_thousand_cancels(start_daemon, tiny):
    def after_cancels(count):
        for _ in range(count):
            daemon.client.ask("retry", ids=[number], fresh=True)
            wait_until(lambda: "step" in daemon.job(number), every=0.002)
            daemon.client.ask("cancel", ids=[number])
        wait_until(lambda: daemon.client.ask("status")["in_flight"] == 0)
        everyone = [daemon.process.pid, *children(daemon.process.pid)]
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in everyone]
        kilobytes = [int(re.search(r"RssAnon:\s+(\d+)", status)[1]) for status in statuses]
        return kilobytes, [len(os.listdir(f"/proc/{pid}/fd")) for pid in everyone]

    daemon = start_daemon()
    number = daemon.submit("x", "-m", tiny, *LONG)
    (memory, descriptors), (later_memory, later_descriptors) = after_cancels(100), after_cancels(1000)
    assert all(later < first + 1000 for first, later in zip(memory, later_memory, strict=True)), (memory, later_memory)
    # Links between workers close in the background, so a count may be caught a few too high.
    assert all(later < first + 10 for first, later in zip(descriptors, later_descriptors, strict=True))
