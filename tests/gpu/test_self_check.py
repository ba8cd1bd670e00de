"""A worker compares its GPU with the CPU before it computes anything there."""

from pathlib import Path

import pytest

from harness import BUILD, SMALL, Programs

EMULATED = Programs(BUILD / "emulated")


@pytest.mark.parametrize(
    ("defect", "operation"),
    [
        ("mma", "a bf16 GEMV"),
        ("skips:gemm_wide", "a bf16 GEMM for a batch of tokens"),
        ("skips:quantise", "an int8 GEMV"),
        ("cublas", "a bf16 GEMM"),
        ("skips:attention_bf16", "prefill attention"),
        ("skips:decode_attention", "decode attention"),
        ("skips:sample_token", "token sampling"),
    ],
)
@pytest.mark.slow
def test_a_wrong_operation_is_named(defect, operation, tiny, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_DEFECT", defect)
    said = EMULATED.run("imagine", "x", "-m", tiny, *SMALL, "--device", "cuda:0", "-o", "out.png", status=1).stderr
    assert f"because {operation} gives other results there than on the CPU" in said.decode()
    assert not Path("out.png").exists()


def test_a_wrong_gpu_stays_refused_and_the_cpu_still_works(start_daemon, tiny, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_DEFECT", "mma")
    daemon = start_daemon("device = cuda:0", using=EMULATED)
    job = ["Why?", "--task", "ask", "--max-tokens", 2, "-m", tiny]
    for _ in range(2):
        failed = daemon.until(daemon.submit(*job), lambda job: job["state"] in ("done", "failed"))
        assert "use --device cpu" in failed["error"]
    assert daemon.hashes(daemon.submit(*job, "--kernels", "portable"))
