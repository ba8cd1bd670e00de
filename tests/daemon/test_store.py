"""The job store on the disk: its version, a full or slow disk, retention, and lost files."""

import os
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from harness import BUILD, SMALL, TIMEOUT, Client, on_store, random_picture, wait_until
from harness.sounds import without_eos


def failure_to_start(daemon):
    result = subprocess.run(daemon.command, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1
    return result.stderr


def test_a_store_of_a_later_release_or_a_damaged_one_is_left_alone(daemon):
    daemon.stop()
    file = daemon.state / "jobs.sqlite"
    assert on_store(daemon, "PRAGMA user_version") == [(3,)]
    assert file.stat().st_mode & 0o077 == 0
    on_store(daemon, "PRAGMA user_version = 4")
    before = file.read_bytes()
    assert "version 4, from a later release" in failure_to_start(daemon)
    assert file.read_bytes() == before
    file.write_bytes(b"notes" * 1000)
    assert "cannot use the job store" in (failure := failure_to_start(daemon))
    assert "restore a backup" in failure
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


def test_a_result_makes_room_for_its_own_removal_when_the_reserve_is_not_enough(start_daemon, tiny, tmp_path):
    shim = ["env", f"LD_PRELOAD={BUILD.resolve()}/small_disk.so", f"SMALL_DISK={tmp_path.resolve()}/state"]
    daemon = start_daemon(wrapper=shim)
    daemon("wait", job := daemon.submit("x", "-m", tiny, *SMALL))
    (result,) = daemon.state.glob("results/*")
    os.truncate(result, 10**7)
    Path("state.size").write_bytes(bytes(10**6))
    daemon("remove", job)
    assert (daemon.jobs(), result.exists()) == ([], False)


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


def test_retention_by_size_spares_new_results_when_uncollected_ones_leave_no_room(daemon, tiny):
    daemon("wait", *[daemon.submit("x", "-m", tiny, *SMALL, "--seed", 1) for _ in range(4)])
    (size,) = {len(daemon("get", number)) for number in (3, 4)}
    on_store(daemon, "UPDATE submissions SET touched_at = touched_at - 4000 WHERE id = 3")
    daemon.reload(f"keep_size = {size} B")
    wait_until(lambda: "removed" in daemon.log.read_text())
    assert [job["id"] for job in daemon.jobs()] == [1, 2, 4]


def test_only_temporary_files_and_uploads_that_no_job_took_are_swept_up(daemon, tiny):
    random_picture(32, 32).save("in.png")
    daemon("wait", daemon.submit("x", "--task", "ask", "--image", "in.png", "-m", tiny, "--max-tokens", 1))
    (used,) = os.listdir(daemon.state / "inputs")
    old, new = (daemon.client.ask("upload", ("data", data))["file"] for data in (b"old", b"new"))
    daemon.stop()
    on_store(daemon, f"UPDATE uploads SET uploaded_at = 0 WHERE file != '{new}'")
    for name in "results/7-0.png", "results/.latent-1-2", "results/notes.txt", "inputs/" + "a" * 64:
        (daemon.state / name).touch()
        os.utime(daemon.state / name, (0, 0))
    daemon.start()
    wait_until(lambda: not (daemon.state / "inputs" / old).exists())
    assert sorted(os.listdir(daemon.state / "results")) == ["1-0.txt", "7-0.png", "notes.txt"]
    assert set(os.listdir(daemon.state / "inputs")) == {used, new, "a" * 64}


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_lost_store_costs_no_file_and_can_be_put_back(is_emptied, daemon, tiny):
    daemon("wait", daemon.submit("x", "-m", tiny, *SMALL, "--count", 2))
    pictures = [daemon("get", number) for number in (1, 2)]
    daemon.stop(signal.SIGKILL)
    store = daemon.state / "jobs.sqlite"
    store.rename("aside")
    if is_emptied:
        store.touch()
    daemon.start()
    assert "holds 2 files of jobs that jobs.sqlite does not know" in daemon.log.read_text()
    daemon("wait", new := daemon.submit("y", "-m", tiny, *SMALL))
    daemon("get", new)
    daemon.reload("remove_after = 0 s")
    wait_until(lambda: not daemon.jobs())
    assert new == "3"
    daemon.stop()
    (log,) = daemon.state.glob("jobs.sqlite-wal.*")
    log.rename(f"{store}-wal")
    Path("aside").replace(store)
    daemon.start()
    assert [daemon("get", number) for number in (1, 2)] == pictures


def test_a_store_that_was_copied_without_its_log_opens(daemon, tiny):
    hashes = daemon.hashes(daemon.submit("x", "-m", tiny, *SMALL))
    daemon.stop()
    on_store(daemon, "PRAGMA journal_mode = DELETE")
    daemon.start()
    assert daemon.hashes(1) == hashes


def test_lost_and_damaged_results_are_made_again(daemon, tiny):
    hashes = daemon.hashes(batch := daemon.submit("x", "-m", tiny, *SMALL, "--count", 4))
    daemon("get", batch, "-o", "first/")
    results = daemon.state / "results"
    (results / "1-0.png").unlink()
    (results / "3-0.png").write_bytes(bytes((results / "3-0.png").stat().st_size))
    assert "`latent retry 3` makes it again" in daemon.refusal("get", 3, status=1)
    assert daemon.client.ask("retry", ids=[batch])["changed"] == 2
    assert daemon.hashes(batch) == hashes
    assert [job["attempts"] for job in daemon.jobs()] == [2, 1, 2, 1]
    daemon("get", batch, "-o", "second/")
    assert on_store(daemon, "SELECT sum(bytes) FROM tallies WHERE submission = 0") == [
        (sum(path.stat().st_size for path in results.iterdir()),)
    ]


def test_jobs_go_on_when_the_folders_have_gone(start_daemon, tiny):
    daemon = start_daemon()
    random_picture(32, 32).save("in.png")
    for job in ["ask", "x", "--image", "in.png", "-m", tiny], ["speak", "Hello.", *without_eos(), "--max-tokens", 3]:
        for folder in "results", "inputs":
            shutil.rmtree(daemon.state / folder)
        daemon(*job)
    (daemon.state / "results/2-0.wav").unlink()
    assert "`latent retry 2`" in daemon.refusal("get", 2, status=1)
    daemon("retry", 2)
    daemon("wait", 2)
    daemon("get", 2)


def test_a_job_whose_input_has_changed_on_the_disk_fails(daemon, tiny):
    daemon("pause")
    random_picture(32, 32).save("in.png")
    job = ["x", "--task", "ask", "--image", "in.png", "-m", tiny, "--max-tokens", 1]
    first = daemon.submit(*job)
    random_picture(32, 32, seed=1).save(next((daemon.state / "inputs").iterdir()), "png")
    daemon("resume")
    assert "an input of the job is lost" in daemon.until(first, lambda job: job["state"] == "failed")["error"]
    daemon("wait", daemon.submit(*job))


def test_nothing_is_acknowledged_before_its_sync_and_the_daemon_does_not_wait_for_that(start_daemon, tiny):
    gate = Path("gate").absolute()
    daemon = start_daemon(wrapper=["env", f"LD_PRELOAD={BUILD.resolve()}/slow_disk.so", f"SYNC_GATE={gate}"])
    request = {"model": str(tiny), "job": {"task": "ask", "prompt": "x", "max_tokens": 1}}
    daemon("wait", daemon.client.ask("submit", **request)["id"])
    with closing(Client(daemon.state)) as submitter:
        gate.touch()
        try:
            for _ in range(3):
                submitter.send("submit", **request)
            wait_until(lambda: len(daemon.jobs()) == 4)
            assert submitter.ask("status")["counts"]["queued"] == 3
        finally:
            gate.unlink()
        assert sorted(submitter.receive()["id"] for _ in range(3)) == [2, 3, 4]
