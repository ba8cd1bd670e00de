"""The CUDA backend's own kernels and host logic, on the CPU. None of this shows what a GPU does."""

import json
import os
import shutil
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from conformance.conform import faults_of
from conformance.test_cases import BACKBONE_OUTPUTS, TINY, about, folder_of, run_case
from harness import BUILD, SMALL, Programs, checkpoint, record_of, relative_error

EMULATED = Programs(BUILD / "emulated")
ASK = ["Why?", "--task", "ask", "--max-tokens", 12]


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """{call: [(process, size)]} of the emulation's log."""
    monkeypatch.setenv("EMULATED_GPU_LOG", str(tmp_path / "calls"))

    def read():
        found = defaultdict(list)
        for process, call, size in map(str.split, (tmp_path / "calls").read_text().splitlines()):
            found[call].append((process, int(size)))
        (tmp_path / "calls").unlink()
        return found

    return read


@pytest.mark.parametrize(
    "name",
    ["gpu", "adapters", "attention", "conv1d", "elementwise", "fused", "gemm", "mlx_quant", "quant_blocks", "sampling"],
)
@pytest.mark.slow
def test_operations(name, monkeypatch):
    monkeypatch.setenv("LATENT_TEST_DEVICE", "cuda:0")
    result = subprocess.run([BUILD / f"sanitized/tests/test_{name}"], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    assert "[  PASSED  ]" in result.stderr


SLOWEST = ("llamagen/class-24", "llamagen/class-16-interval", "harmon/imagine-doubled")


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.full if case in SLOWEST else pytest.mark.slow) for case in TINY]
)
def test_f32_matches_upstream(case, calls, monkeypatch):
    monkeypatch.setenv("LATENT_DEVICE", "cuda:0")
    assert faults_of(folder_of(case), about(case), EMULATED.bin / "latent") == []
    assert calls()["download"]


@pytest.mark.parametrize("case", ["harmon/ask-wide", "breeze/mxfp4"])
@pytest.mark.slow
def test_integers_drift_as_they_may_on_the_cpu(case, programs, sanitized):
    name, rows = BACKBONE_OUTPUTS[case]
    exact = run_case(programs, case, "--precision", "f32")[name][:rows]
    bf16 = relative_error(run_case(EMULATED, case, "--precision", "bf16")[name][:rows], exact)
    int8, int4 = (
        relative_error(run_case(sanitized, case, "--precision", precision, "--device", "cuda")[name][:rows], exact)
        for precision in ("int8", "int4")
    )
    assert bf16 < int8 < 10 * bf16
    assert 1.5 * int8 < int4 < 0.3


def test_auto_is_the_cpu(tiny):
    for device, uses_gpu in ("auto", False), ("CPU", False), ("Cuda:1", True):
        EMULATED.run("imagine", "x", "-m", tiny, *SMALL, "--device", device, "-o", "out.png")
        assert (record_of("out.png")["kernels"] == "cuda") == uses_gpu


def test_a_missing_gpu_is_an_error(tiny, programs):
    job = ["imagine", "x", "-m", tiny, *SMALL, "-o", "out.png", "--device"]
    assert b"cannot use cuda:2: this machine has 2 GPUs" in EMULATED.run(*job, "vae=cuda:2", status=2).stderr
    assert b"cannot use cuda:200: " in programs.run(*job, "cuda:200", status=2).stderr
    shutil.copytree(programs.bin, "bare/bin")
    assert b"built without CUDA" in Programs(Path("bare")).run(*job, "cuda", status=2).stderr
    daemon = subprocess.run([programs.bin / "latentd", "--device", "cuda:200"], capture_output=True, timeout=120)
    assert daemon.returncode == 2
    assert b"--device cpu" in daemon.stderr
    assert not Path("out.png").exists()


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("gpu", "must be auto, cpu or cuda:N"),
        ("cuda:-1", "must be auto, cpu or cuda:N"),
        ("", "needs a value"),
        ("text=", "must be auto, cpu or cuda:N"),
        ("cuda:0,cuda:1", "ROLE=DEVICE"),
        ("text=cpu,text=cuda:0", "two devices"),
        ("unet=cuda:0", "the roles are"),
    ],
)
def test_a_bad_device_is_explained(device, words, sanitized, tiny):
    assert words in sanitized.refusal("imagine", "x", "-m", tiny, "--device", device)


def test_each_role_has_its_device_until_a_restart(start_daemon, sanitized, tiny):
    daemon = start_daemon("device = vae=cpu, head=cuda:1, cuda:0", using=sanitized)
    devices = {worker["role"]: worker["device"] for worker in json.loads(daemon("workers", "--json"))}
    assert devices == {"vision": "cuda:0", "text": "cuda:0", "head": "cuda:1", "vae": "cpu"}
    assert daemon.hashes(daemon.submit("x", "-m", tiny, *SMALL))
    assert "needs a restart" in daemon.reload("device = cpu")
    assert "give that latentd the option" in daemon.refusal("imagine", "x", "-m", tiny, "--device", "cuda:0")


def test_a_job_that_asked_for_a_gpu_never_runs_without(start_daemon, tiny):
    daemon = start_daemon("device = cuda:0", using=EMULATED)
    daemon("pause")
    asked, any_will_do = (daemon.submit(*ASK, "-m", tiny, "--kernels", kernels) for kernels in ("cuda", "auto"))
    daemon.config.write_text("")
    daemon.restart()
    daemon("resume")
    assert daemon.hashes(any_will_do)
    assert "--device cuda:0" in daemon.until(asked, lambda job: job["state"] == "failed")["error"]


def test_a_route_uses_a_gpu_on_any_of_its_machines(start_coordinator, join, calls, tiny):
    coordinator = start_coordinator(roles="vision,text,vae")
    join(coordinator, "card", "--roles", "head", "--device", "cuda:0")
    assert coordinator.hashes(which := coordinator.submit("x", "-m", tiny, *SMALL))
    assert coordinator.job(which)["kernels"] == "cuda"
    assert len({process for process, _ in calls()["download"]}) == 1


@pytest.mark.slow
def test_roles_on_one_gpu_share_weights_and_keep_large_tensors_there(calls):
    def run(device):
        job = ["imagine", "a fox " * 80, "-m", checkpoint("tiny", "bagel"), "--width", 64, "--height", 64]
        picture = EMULATED.run(*job, "--steps", 3, "--seed", 1, "--device", device, "-o", "-").stdout
        return picture, {call: sum(size for _, size in made) for call, made in calls().items()}

    (picture, together), (same, apart) = run("cuda:0"), run("cuda:0,head=cuda:1")
    assert picture == same
    lent = apart["download"] - together["download"]
    assert lent > together["download"] / 2
    assert together["import"] - apart.get("import", 0) > 2 * lent


def test_steps_are_replayed_as_graphs(calls, tiny):
    EMULATED.run("run", *ASK, "-m", tiny, "--device", "cuda:0")
    made = Counter({call: len(each) for call, each in calls().items()})
    assert made["replay"] >= 10 > 3 * made["record"]
    EMULATED.run("imagine", "x", "-m", tiny, *SMALL[:6], "--diffusion-steps", 20, "--device", "cuda:0", "-o", "a.png")
    made = Counter({call: len(each) for call, each in calls().items()})
    assert made["replay"] >= 3 * 17 > 5 * made["record"]


@pytest.mark.slow
def test_a_lack_of_memory_fails_that_job_alone(start_daemon, sanitized, tiny, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_BYTES", "1000000")
    daemon = start_daemon("device = cuda:0", using=sanitized)
    workers = {worker["pid"] for worker in daemon.workers()}
    small = ["x", "-m", tiny, *SMALL, "--seed", 1]
    expected = daemon.hashes(daemon.submit(*small))
    daemon("pause")
    before, large, after = (
        daemon.submit(*job) for job in (small, ["x", "-m", tiny, "--width", 1024, "--height", 1024], small)
    )
    daemon("resume")
    assert daemon.hashes(before) == daemon.hashes(after) == expected
    failed = daemon.until(large, lambda job: job["state"] == "failed")
    assert "cuda:0 has run out of memory" in failed["error"]
    assert failed["attempts"] == 2  # the second had the machine to itself
    assert {worker["pid"] for worker in daemon.workers()} == workers


def test_a_worker_whose_gpu_fails_is_replaced(start_daemon, tiny, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_FAULT", os.path.abspath("fault"))
    daemon = start_daemon("device = cuda:0", using=EMULATED)
    expected = daemon.hashes(daemon.submit("x", "-m", tiny, *SMALL, "--seed", 1))
    Path("fault").touch()
    assert daemon.hashes(which := daemon.submit("x", "-m", tiny, *SMALL, "--seed", 1)) == expected
    assert daemon.job(which)["attempts"] == 2
    assert "illegal memory access" in daemon.log.read_text()
