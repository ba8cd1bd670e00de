"""int8 and int4 through the real processes: the converted files, and what stays as it is at bf16."""

import fcntl
import json
import os
from pathlib import Path

import pytest

from harness import LONG, SMALL, read_until, record_of

CACHE = Path("home/.cache/latentd/converted")


def converted():
    return {path.name: path.stat().st_ino for path in CACHE.iterdir()}


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_weights_are_converted_once_and_a_picture_can_be_made_again(precision, sanitized, tiny):
    job = ["imagine", "x", "-m", tiny, *SMALL, "--seed", 1]
    assert b"converting" in sanitized.run(*job, "--precision", precision.upper(), "-o", "first.png").stderr
    files = converted()
    assert {Path(name).suffix for name in files} == {f".{precision}"}
    assert record_of("first.png")["precision"] == precision
    again = sanitized.run("run", "--from", "first.png", "-m", tiny, "--threads", 1)
    assert (again.stdout, converted()) == (Path("first.png").read_bytes(), files)
    assert b"converting" not in again.stderr


def test_converted_files_serve_every_kernel_set(programs, tiny):
    def contents(kernels):
        programs.run("ask", "x", "-m", tiny, "--max-tokens", 1, "--precision", "int4", "--kernels", kernels)
        found = {path.name: path.read_bytes() for path in CACHE.iterdir()}
        for name in found:
            (CACHE / name).unlink()
        return found

    assert contents("auto") == contents("portable") != {}


@pytest.mark.slow
def test_a_quantised_job_is_the_same_in_a_batch_and_after_its_workers_die(start_daemon, tiny):
    daemon = start_daemon()
    job = ["x", "-m", tiny, *LONG, "--seed", 1, "--precision", "int8"]
    expected = daemon.hashes(daemon.submit(*job, "--count", 2))[:1]
    killed = daemon.submit(*job)
    with daemon.stopped("vae", once=lambda: daemon.job(killed)["progress"] > 0.3):
        daemon.kill_worker("text")
    assert (daemon.hashes(killed), daemon.job(killed)["attempts"]) == (expected, 2)


def test_a_job_that_waits_for_another_s_conversion_can_be_cancelled(daemon, tiny):
    CACHE.mkdir(parents=True)
    job = ["x", "--task", "ask", "-m", tiny, "--max-tokens", 2]
    lock = os.open(CACHE, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = daemon.submit(*job, "--precision", "int8")
        daemon.until(waiting, lambda each: each["state"] == "running")
        daemon("cancel", waiting)
        daemon("wait", daemon.submit(*job))
    finally:
        os.close(lock)
    assert (daemon.job(waiting)["state"], converted()) == ("cancelled", {})
    daemon("retry", waiting)
    daemon("wait", waiting)


def test_the_sizes_that_admission_counts_fall_with_the_bits(daemon, tiny):
    sizes = daemon.client.ask("describe", model=str(tiny))["description"]["tasks"]["imagine"]["weight_bytes"]
    assert sizes["f32"] >= sizes["bf16"] > sizes["int8"] > sizes["int4"]
    daemon.reload(f"memory = {sizes['int8']} B")
    assert "--precision int8 needs" in daemon.refusal("imagine", "x", "-m", tiny)
    daemon("imagine", "x", "-m", tiny, *SMALL, "--precision", "int8")


@pytest.mark.slow
def test_bench_measures_every_precision(programs):
    figures = json.loads(programs.run("bench", "--json", "--threads", 2).stdout)
    assert (figures["threads"], list(figures["precisions"])) == (2, ["bf16", "int8", "int4"])
    for name, bits in {"bf16": 16, "int8": 8, "int4": 4.5}.items():
        rates = figures["precisions"][name]
        assert rates["gflops"] > 0
        assert 8 * rates["gigabytes_a_second"] / rates["tokens_a_second"] == pytest.approx(bits, rel=0.01)
    with programs.start("bench") as client:
        assert "GB/s from memory" in read_until(client.stdout, "int4")[1]
    assert "kernels must be auto or a set that this machine can run" in programs.refusal("bench", "--kernels", "mmx")
    assert "--threads must be" in programs.refusal("bench", "--threads", 0)
