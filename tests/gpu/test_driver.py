"""Drivers that refuse what the backend asks, and cards that take one process, on the emulation."""

import subprocess
from pathlib import Path

import pytest

from gpu.test_emulated import ASK, EMULATED, calls  # noqa: F401
from harness import TIMEOUT, checkpoint, wait_until

SHARING = ["cuMemGetAllocationGranularity", "cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"]
SHARING += ["cuMemExportToShareableHandle", "cuMemImportFromShareableHandle"]
POOLS = ["cudaDeviceGetDefaultMemPool", "cudaMallocAsync", "cudaMallocAsync:50"]
# The probe maps memory twice, and makes each other call once.
AFTER_THE_PROBE = [f"{call}:{2 if call in SHARING[2:5] else 1}" for call in SHARING[1:]]
VIRTUAL_GPU = "cuMemCreate cudaDeviceGetDefaultMemPool"


def draw(daemon):
    """BAGEL's text and head roles read the same weights, and one lends the other its KV cache."""
    job = ["a fox " * 10, "-m", checkpoint("tiny", "bagel"), "--width", 32, "--height", 32, "--steps", 2, "--seed", 1]
    return daemon.hashes(daemon.submit(*job))


@pytest.mark.parametrize(
    "refusals",
    [
        [VIRTUAL_GPU],
        *(pytest.param(each, marks=pytest.mark.slow) for each in (SHARING, AFTER_THE_PROBE, POOLS)),
    ],
    ids=["virtual", "sharing", "late", "pools"],
)
def test_a_refusal_changes_no_byte_and_ends_no_worker(refusals, start_daemon, monkeypatch):
    daemon = start_daemon("device = cuda:0", using=EMULATED)
    expected = draw(daemon)
    assert "cannot share" not in daemon.log.read_text()
    for refused in refusals:
        monkeypatch.setenv("EMULATED_GPU_REFUSES", refused)
        daemon.log.write_text("")
        daemon.restart()
        assert draw(daemon) == expected, refused
        assert [worker["restarts"] for worker in daemon.workers()] == [0] * 4
        call = refused.split()[0].split(":")[0]
        notice = f"workers cannot share the memory of cuda:0 ({call}: operation not supported)"
        assert daemon.log.read_text().count(notice) == (call in SHARING)


@pytest.mark.slow
def test_steps_are_replayed_as_graphs_without_a_pool(calls, tiny, monkeypatch):  # noqa: F811
    monkeypatch.setenv("EMULATED_GPU_REFUSES", VIRTUAL_GPU)
    EMULATED.run("run", *ASK, "-m", tiny, "--device", "cuda:0")
    made = calls()
    assert len(made["replay"]) >= 10 > 3 * len(made["record"])


def start_up_error(device):
    command = [EMULATED.bin / "latentd", "--state", "state", "--device", device]
    daemon = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert daemon.returncode == 2
    return daemon.stderr


@pytest.mark.parametrize(
    ("mode", "refused", "words"),
    [
        ("exclusive", "", "exclusive-process mode, and each worker is a process; run NVIDIA's MPS"),
        ("exclusive", "cuDeviceGetAttribute", "run NVIDIA's MPS"),
        ("prohibited", "", "its compute mode is prohibited"),
        ("", "cudaGetDeviceCount", "too old for CUDA 13, which latentd was built with; install 580 or later"),
        ("", "cudaSetDevice", "cuda:0 gives no context"),
    ],
)
def test_a_card_that_cannot_run_jobs_stops_the_start(mode, refused, words, monkeypatch):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(Path.cwd()))
    monkeypatch.setenv("EMULATED_GPU_MODE", mode)
    monkeypatch.setenv("EMULATED_GPU_REFUSES", refused)
    assert words in start_up_error("cuda:0")


@pytest.mark.parametrize(
    ("mode", "refused", "device"),
    [("mps", "", "cuda:0"), ("mps", "cuDeviceGetAttribute", "cuda:0"), ("exclusive", "", "text=cuda:0,head=cuda:1")],
    ids=["mps", "mps with an old driver", "a worker for each card"],
)
@pytest.mark.slow
def test_exclusive_mode_works_where_it_can(mode, refused, device, tiny, monkeypatch):
    Path("control").touch()
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(Path.cwd()))
    monkeypatch.setenv("EMULATED_GPU_MODE", mode)
    monkeypatch.setenv("EMULATED_GPU_REFUSES", refused)
    assert EMULATED.run("run", *ASK[:3], "--max-tokens", 2, "-m", tiny, "--device", device).stdout


def test_a_worker_without_a_model_holds_no_context(start_daemon, calls, tiny):  # noqa: F811
    def count(call):
        return Path("calls").read_text().count(f" {call} ")

    daemon = start_daemon("device = cuda:0", using=EMULATED)
    assert count("context") == count("reset") == 4  # each has probed the card
    job = [*ASK[:3], "--max-tokens", 2, "-m", tiny, "--seed", 1]
    expected = daemon.hashes(daemon.submit(*job))
    assert count("context") > count("reset") == 4
    daemon.reload("device = cuda:0\nunload_after = 0.01 s")
    wait_until(lambda: count("context") == count("reset"))
    assert daemon.hashes(daemon.submit(*job)) == expected
