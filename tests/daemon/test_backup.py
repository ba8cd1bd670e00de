"""`latent backup`, and restoring what it saves."""

import os
import signal
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

from harness import ENDLESS, LONG, SMALL, TIMEOUT, on_store, random_picture, wait_until
from harness.sounds import without_eos


@pytest.fixture
def restore(start_daemon):
    """With the command that docs/operations.md gives."""

    def start(archive, **options):
        Path("restored").mkdir(exist_ok=True)
        subprocess.run(["tar", "-xf", archive, "-C", "restored"], check=True)
        return start_daemon(name="restored", **options)

    return start


def names_in(archive):
    with tarfile.open(archive) as contents:
        return contents.getnames()


@pytest.mark.slow
def test_a_backup_of_running_jobs_restores_every_state_and_goes_on_to_the_same_bytes(
    start_daemon, restore, sanitized, tiny
):
    daemon = start_daemon()
    random_picture(40, 30).save("in.png")
    Path("in.txt").write_text("not a picture")
    small, asking = ["x", "-m", tiny, *SMALL], ["Why?", "-m", tiny, "--task", "ask", "--max-tokens", 3]
    done, collected = daemon.submit(*small, "--count", 2), daemon.submit(*small)
    daemon("wait", done, collected)
    daemon("get", collected, "-o", "collected.png")
    failed = daemon.submit(*asking, "--image", "in.txt")
    daemon("wait", failed, status=1)
    daemon("pause")
    cancelled, paused = daemon.submit(*small), daemon.submit(*asking, "--image", "in.png")
    daemon("cancel", cancelled)
    daemon("pause", paused)
    book = "\n\n".join(f"The fox ran {miles} miles." for miles in range(40))
    daemon("resume")
    running = []
    for job in ([book, *without_eos(), "--max-tokens", 5], ["x", "-m", tiny, *LONG]):
        running.append(daemon.submit(*job))
        daemon.until(running[-1], lambda job: job["progress"] > 0.05)
        daemon("pause", running[-1])  # which commits its checkpoint
    with daemon.stopped("vae", once=lambda: True):
        daemon("resume", *running)
        queued = daemon.submit(*small, "--count", 8, "--priority", -1)
        before = daemon.jobs()
        (daemon.state / "results/99-0.png").touch()
        assert b"saved 16 jobs" in sanitized.run("backup", "saved.tar.gz", "--state", daemon.state).stderr
    assert {job["state"] for job in before} == {"done", "failed", "cancelled", "queued", "running"}
    assert Path("saved.tar.gz").stat().st_mode & 0o777 == 0o600
    assert Path("saved.tar.gz").read_bytes().startswith(b"\x1f\x8b")
    assert f"results/{running[0]}-0.wav" in names_in("saved.tar.gz")
    assert "results/99-0.png" not in names_in("saved.tar.gz")
    assert not list(Path().glob(".latent-*"))

    restored = restore("saved.tar.gz")
    assert restored.jobs()[:6] == before[:6]
    assert all(restored.job(job)["progress"] > 0.05 for job in running)
    for each in (daemon, restored):
        each("retry", cancelled)
        each("resume", paused)
    for which in (done, collected, cancelled, paused, *running, queued):
        assert restored.hashes(which) == daemon.hashes(which)
    assert restored("get", collected) == Path("collected.png").read_bytes()
    assert "from the beginning" not in restored.log.read_text()


def test_jobs_that_are_removed_meanwhile_are_left_out_and_the_daemon_is_not_held_up(daemon, restore, sanitized, tiny):
    daemon("pause")
    for name, seed in (("a.png", 1), ("b.png", 2)):
        random_picture(400, 400, seed=seed).save(name)  # each is more than a pipe holds
    asking = [daemon.submit("Why?", "-m", tiny, "--task", "ask", "--image", name) for name in ("a.png", "b.png")]
    daemon("pause", *asking)
    daemon("resume")
    daemon(
        "wait",
        batch := daemon.submit("x", "-m", tiny, *SMALL, "--count", 2),
        lone := daemon.submit("x", "-m", tiny, *SMALL),
    )
    with sanitized.start("backup", "-", "--state", daemon.state) as backup:
        start = os.read(backup.stdout.fileno(), 1)
        daemon("remove", *asking, 3, lone)
        daemon.submit("x", "-m", tiny, *ENDLESS)
        Path("saved.tar").write_bytes(start + backup.stdout.buffer.read())
        assert backup.wait(TIMEOUT) == 0, backup.stderr.read()
    assert [name.partition("/")[0] for name in names_in("saved.tar") if "/" in name] == ["inputs", "results"]
    restored = restore("saved.tar")
    kept, last = restored.jobs()  # the first job's input was being saved as it went
    assert (str(kept["id"]) in asking, last["id"], restored.hashes(batch)) == (True, 4, daemon.hashes(batch))
    assert sum(restored.client.ask("status")["counts"][state] for state in ("queued", "done")) == 2
    assert on_store(restored, "SELECT count(*) FROM submissions") == [(2,)]


def test_lost_and_damaged_results_are_named_and_the_rest_is_saved(start_daemon, restore, sanitized, tiny):
    daemon = start_daemon()
    daemon("wait", daemon.submit("x", "-m", tiny, *SMALL, "--count", 3))
    daemon.stop(signal.SIGKILL)  # so that its commits are still in the log
    (daemon.state / "results/1-0.png").unlink()
    (daemon.state / "results/2-0.png").write_bytes(b"other")
    said = sanitized.run("backup", "saved.tar", "--state", daemon.state, status=1).stderr.decode()
    for words in ("1-0.png is lost", "2-0.png is damaged", "saved 3 jobs", "2 lost or damaged files"):
        assert words in said
    assert restore("saved.tar")("get", 3) == (daemon.state / "results/3-0.png").read_bytes()


@pytest.mark.slow
def test_a_removal_that_has_deleted_its_files_but_not_committed_is_no_loss(start_daemon, restore, sanitized, tiny):
    daemon = start_daemon()
    daemon("wait", daemon.submit("x", "-m", tiny, *SMALL, "--count", 2))
    (daemon.state / "results/1-0.png").unlink()
    with sanitized.start("backup", "saved.tar", "--state", daemon.state) as backup:
        wait_until(lambda: "nanosleep" in Path(f"/proc/{backup.pid}/wchan").read_text())
        backup.send_signal(signal.SIGSTOP)
        daemon("remove", 1)
        backup.send_signal(signal.SIGCONT)
        assert backup.wait(TIMEOUT) == 0, backup.stderr.read()
    assert [job["id"] for job in restore("saved.tar").jobs()] == [2]


def test_the_log_of_an_earlier_store_is_not_replayed_into_a_restored_one(start_daemon, restore):
    daemon = start_daemon(name="restored")
    daemon("pause")
    daemon.submit("a red circle")
    daemon("backup", "saved.tar")
    daemon.submit("a blue square")
    daemon.stop(signal.SIGKILL)
    assert len(restore("saved.tar").jobs()) == 1


def test_a_backup_that_fails_leaves_the_last_one_and_nothing_else(start_daemon, sanitized, monkeypatch):
    assert "there is no job store" in sanitized.refusal("backup", "saved.tar")
    daemon = start_daemon()
    daemon("pause")
    Path("noise.bin").write_bytes(np.random.default_rng(0).bytes(1 << 20))
    daemon.submit("Why?", "--task", "ask", "--image", "noise.bin")
    daemon("backup", "out/saved.tar")
    good = Path("out/saved.tar").read_bytes()
    for path, cause in {
        "out": "is a folder",
        "state/jobs.sqlite": "in the state folder",
        "": "needs a file name",
    }.items():
        assert cause in daemon.refusal("backup", path)
    assert "No space left" in daemon.refusal("backup", "/dev/full", status=1)
    limited = ["prlimit", f"--fsize={1 << 20}", *sanitized.command("backup", "out/saved.tar", "--state", daemon.state)]
    assert b"File too large" in subprocess.run(limited, capture_output=True, timeout=TIMEOUT).stderr

    monkeypatch.setenv("TMPDIR", "out")
    with sanitized.start("backup", "-", "--state", daemon.state) as backup:
        wait_until(lambda: list(Path("out").glob(".latent-*")))
        backup.send_signal(signal.SIGINT)
        backup.stdout.buffer.read()
        assert backup.wait(TIMEOUT) == 130

    daemon.stop()
    on_store(daemon, "PRAGMA user_version = 99")
    assert "from a later release" in daemon.refusal("backup", "out/saved.tar", status=1)
    store = daemon.state / "jobs.sqlite"
    for damaged in (store.read_bytes()[:8192].ljust(store.stat().st_size, b"\xff"), b"", b"text" * 1000):
        store.write_bytes(damaged)
        assert "is damaged or empty" in daemon.refusal("backup", "out/saved.tar", status=1)
    assert [file.read_bytes() for file in Path("out").iterdir()] == [good]
    monkeypatch.setenv("LATENT_SERVER", "invitation")
    assert "on the daemon's own machine" in sanitized.refusal("backup", "saved.tar")
