"""The job store on the disk: its version, a full disk, and retention."""

import os
import signal
import subprocess
from pathlib import Path

from harness import BUILD, PATIENCE, SMALL, on_store, wait_until


def failure_to_start(daemon):
    result = subprocess.run(daemon.command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    return result.stderr


def test_a_store_of_a_later_release_or_a_damaged_one_is_left_alone(daemon):
    daemon.stop()
    file = daemon.state / "jobs.sqlite"
    assert on_store(daemon, "PRAGMA user_version") == [(2,)]
    assert file.stat().st_mode & 0o077 == 0
    on_store(daemon, "PRAGMA user_version = 3")
    before = file.read_bytes()
    assert "version 3, from a later release" in failure_to_start(daemon)
    assert file.read_bytes() == before
    file.write_bytes(b"notes" * 1000)
    assert "cannot use the job store" in failure_to_start(daemon)
    assert file.read_bytes() == b"notes" * 1000


def test_a_damaged_checkpoint_or_missing_kernels_cost_only_time(start_daemon, tiny):
    daemon = start_daemon()
    daemon.submit("x", "-m", tiny, "--steps", 1024)
    kernels = daemon.until(1, lambda job: job["progress"] > 0)["kernels"]
    daemon.stop()
    on_store(daemon, "UPDATE checkpoints SET tensors = x'00'", "UPDATE jobs SET kernels = 'another machine''s'")
    daemon.start()
    assert daemon.until(1, lambda job: "step" in job)["kernels"] == kernels
    assert "its checkpoint is damaged" in daemon.log.read_text()


def test_a_result_that_has_changed_on_the_disk_is_not_handed_out(daemon, tiny):
    daemon("wait", daemon.submit("x", "-m", tiny, *SMALL))
    (daemon.state / "results/1-0.png").write_bytes(b"rot")
    assert "the result of job 1 is lost" in daemon.refusal("get", 1, status=1)


def test_a_full_disk_refuses_new_jobs_and_damages_nothing(start_daemon, programs, tiny, tmp_path):
    def leave_free(size):
        Path("state.size").touch()
        os.truncate("state.size", sum(path.stat().st_size for path in daemon.state.rglob("*") if path.is_file()) + size)

    shim = ["env", f"LD_PRELOAD={BUILD.resolve()}/small_disk.so", f"SMALL_DISK={tmp_path.resolve()}/state"]
    daemon = start_daemon(wrapper=shim)
    job = ["x", "-m", tiny, *SMALL, "--seed", 1]
    daemon("wait", earlier := daemon.submit(*job))
    daemon("pause", queued := daemon.submit(*job, "--count", 1000))
    wait_until(lambda: all(worker["state"] == "idle" for worker in daemon.workers()))  # the paused jobs have left
    os.kill(text := daemon.worker("text"), signal.SIGSTOP)
    daemon.until(running := daemon.submit(*job), lambda job: job["state"] == "running")

    leave_free(0)
    os.kill(text, signal.SIGCONT)
    daemon.until(running, lambda job: job.get("stage") == "waiting for the disk")
    assert "No space left" in daemon.client.ask("status")["trouble"]
    assert "is full" in daemon.refusal("submit", *job, "--count", 100_000, status=1)
    expected = programs.run("imagine", *job).stdout
    assert daemon("get", earlier) == expected

    daemon("remove", queued)
    leave_free(10**7)
    daemon("wait", running, daemon.submit(*job))
    assert daemon("get", running) == expected
    assert daemon.job(running)["attempts"] == 1

    daemon.stop()
    leave_free(0)
    daemon.start()
    assert [job["state"] for job in daemon.jobs()] == ["done"] * 3
    assert "is full" in daemon.refusal("submit", *job, status=1)
    assert on_store(daemon, "PRAGMA integrity_check") == [("ok",)]


def test_retention_by_age_spares_what_was_never_collected(daemon, tiny):
    job = ["x", "-m", tiny, *SMALL]
    collected, uncollected, half, cancelled = [daemon.submit(*job, *more) for more in ([], [], ["--count", 2], [])]
    daemon("cancel", cancelled)
    daemon("wait", collected, uncollected, half)
    daemon("pause")
    queued = daemon.submit(*job)
    for number in (collected, 3, *([cancelled] if daemon.job(cancelled)["state"] == "done" else [])):
        daemon("get", number)
    daemon.reload("remove_after = 0")
    wait_until(lambda: [job["id"] for job in daemon.jobs()] == [int(uncollected), 3, 4, int(queued)])
    assert sorted(os.listdir(daemon.state / "results")) == ["2-0.png", "3-0.png", "4-0.png"]


def test_retention_by_size_removes_the_longest_untouched_and_no_more(daemon, tiny):
    numbers = [daemon.submit("x", "-m", tiny, *SMALL, "--seed", 1) for _ in range(4)]
    daemon("wait", *numbers)
    (size,) = {len(daemon("get", number)) for number in (3, 2, 4)}
    daemon.reload(f"keep_size = {3 * size} B")
    wait_until(lambda: [job["id"] for job in daemon.jobs()] == [1, 2, 4])


def test_a_start_sweeps_up_what_a_crash_left(daemon, tiny):
    daemon("wait", daemon.submit("x", "-m", tiny, *SMALL))
    daemon.stop()
    strays = [
        daemon.state / name
        for name in ("results/7-0.png", "results/7-1.txt", "results/.latent-1-2", "inputs/" + "a" * 64)
    ]
    for path in [*strays, daemon.state / "results/notes.txt"]:
        path.touch()
        os.utime(path, (0, 0))
    daemon.start()
    wait_until(lambda: not any(path.exists() for path in strays))
    assert sorted(os.listdir(daemon.state / "results")) == ["1-0.png", "notes.txt"]
