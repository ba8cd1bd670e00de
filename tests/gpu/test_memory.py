"""Jobs are admitted by a GPU's memory. The emulated cards are large, so `gpu_memory` makes them small."""

import json
import subprocess

import pytest

from gpu.test_emulated import EMULATED, calls  # noqa: F401
from harness import ENDLESS, SMALL, checkpoint, record_of

CONTEXT = 500_000_000  # the allowance for each worker
ASK = ["Why?", "--task", "ask", "--max-tokens", 2]


def card(room, device="cuda:0", workers=4):
    """Settings that leave that many bytes for jobs."""
    return f"device = {device}\ngpu_memory = {workers * CONTEXT + room:.0f} B\n"


def imagining(model):
    outline = subprocess.run([EMULATED.bin / "latent-worker", "outline", model], capture_output=True, check=True)
    return json.loads(outline.stdout)["tasks"]["imagine"]


def has_started(job):
    return job.get("stage") not in (None, "loading", "hashing", "converting", "waiting for memory")


def failure(daemon, which):
    return daemon.until(which, lambda job: job["state"] == "failed")["error"]


def test_a_card_leaves_a_tenth_and_the_contexts(start_daemon):
    daemon = start_daemon("device = cuda:0, head=cuda:1, vae=cpu", using=EMULATED)
    limits = {worker["role"]: worker.get("gpu_memory") for worker in daemon.workers()}
    whole = int(0.9 * (24 << 30))
    assert limits == {"vision": whole - 2 * CONTEXT, "text": whole - 2 * CONTEXT, "head": whole - CONTEXT, "vae": None}


def test_the_precision_is_chosen_or_named_to_fit_the_card(start_daemon, tiny):
    def chosen(*options):
        return daemon.job(daemon.submit("x", "-m", tiny, *SMALL, *options))["precision"]

    def leave(room):
        daemon.reload(card(room, "text=cuda:0", workers=1))

    sizes = imagining(tiny)["role_bytes"]["text"]
    daemon = start_daemon("device = text=cuda:0", using=EMULATED)
    daemon("pause")
    assert chosen() == "bf16"
    leave(1.1 * sizes["bf16"])  # it would leave too little to work in
    assert [chosen(), chosen("--precision", "bf16"), chosen("--kernels", "portable")] == ["int8", "bf16", "bf16"]
    leave(1.1 * sizes["int4"])
    assert chosen() == "int4"
    leave(1.1 * sizes["int8"])
    said = daemon.refusal("submit", "x", "-m", tiny, "--precision", "bf16")
    assert "imagine needs 1 MB of cuda:0 for this model's weights at bf16" in said
    assert "--precision int8 needs 909 kB and would fit" in said
    leave(0.9 * sizes["int4"])
    assert "no precision would fit" in daemon.refusal("submit", "x", "-m", tiny)


@pytest.mark.slow
def test_a_lowered_precision_is_announced_and_recorded(start_daemon, tiny):
    room = 1.2 * imagining(tiny)["role_bytes"]["text"]["bf16"]
    daemon = start_daemon(card(room, "text=cuda:0", workers=1), using=EMULATED)
    said = EMULATED.run("imagine", "x", "-m", tiny, *SMALL, "-o", "out.png", "--state", daemon.state).stderr
    assert b"using --precision int8, to fit the GPU's memory" in said
    assert record_of("out.png")["precision"] == "int8"


def test_private_copies_are_each_counted(start_daemon, monkeypatch):
    bagel = checkpoint("tiny", "bagel")
    job = ["submit", "x", "-m", bagel, "--precision", "bf16", "--dry-run"]
    task = imagining(bagel)
    room = task["weight_bytes"]["bf16"] + task["role_bytes"]["text"]["bf16"] / 2
    daemon = start_daemon(card(room), using=EMULATED)
    daemon(*job)
    monkeypatch.setenv("EMULATED_GPU_REFUSES", "cuMemCreate")
    daemon.restart()
    said = daemon.refusal(*job)
    assert "needs 15 MB of cuda:0 for this model's weights at bf16 (a copy for each role)" in said
    assert "--precision int8 needs 14 MB" in said


def test_the_host_is_not_charged_for_what_is_on_the_card(start_daemon, tiny):
    daemon = start_daemon("device = cuda:0\nmemory = 1 kB", using=EMULATED)
    assert daemon.hashes(daemon.submit(*ASK, "-m", tiny))
    assert "the limit is 1 kB" in daemon.refusal("submit", *ASK, "-m", tiny, "--kernels", "portable")


@pytest.mark.slow
def test_jobs_wait_for_the_card_and_one_that_can_never_fit_fails(start_daemon, tiny):
    daemon = start_daemon("device = cuda:0", using=EMULATED)
    job = ["x", "-m", tiny, *ENDLESS, "--precision", "bf16"]
    sizes = imagining(tiny)["weight_bytes"]
    working = daemon.until(daemon.submit(*job), has_started)["memory"]
    daemon("cancel", 1)
    daemon.reload(card(sizes["bf16"] + 1.5 * working))
    # Both are prepared before the first begins a step, which on the emulation is long.
    batch = daemon.submit(*job, "--count", 2)
    daemon.until(2, has_started)
    daemon.until(3, lambda job: job.get("stage") == "waiting for memory")
    daemon.reload(card(sizes["bf16"] + 2 * working + 1))  # the two share their weights
    daemon.until(3, lambda job: job.get("stage") != "waiting for memory")
    daemon("cancel", batch)
    daemon.reload(card(sizes["int8"] + working + 1))
    said = failure(daemon, daemon.submit(*job))
    assert "at bf16 and to work in" in said
    assert "--precision int8 needs" in said
    daemon.reload(card(2 * sizes["bf16"]))
    assert "make the job smaller" in failure(daemon, daemon.submit(*job))


@pytest.mark.slow
def test_idle_weights_leave_the_card_only_when_it_is_full(start_daemon, calls, tiny):  # noqa: F811
    def alternate():
        """All are prepared at once, so each model stays loaded while the other runs."""
        daemon("pause")
        jobs = [daemon.submit(*ASK, "-m", model, "--precision", "bf16", "--seed", 1) for model in [tiny, other] * 2]
        daemon("resume")
        results = [daemon.hashes(job) for job in jobs]
        assert [daemon.job(job)["attempts"] for job in jobs] == [1] * 4
        return results, sum(size for _, size in calls()["unmap"])

    other, weights = checkpoint("tiny-unit"), imagining(tiny)["role_bytes"]["text"]["bf16"]
    daemon = start_daemon("device = text=cuda:0", using=EMULATED)
    expected, unmapped = alternate()
    assert unmapped < weights / 2
    daemon.reload(card(1.8 * weights, "text=cuda:0", workers=1))
    daemon.restart()
    calls()
    results, unmapped = alternate()
    assert results == expected
    assert unmapped > 2 * weights


@pytest.mark.slow
def test_a_job_goes_to_a_node_whose_card_holds_it(start_coordinator, join, tiny):
    coordinator = start_coordinator(using=EMULATED)
    join(coordinator, "crumb", config=card(1000))
    coordinator.submit("x", "-m", tiny, *ENDLESS, "--precision", "bf16")
    coordinator.waiting_for(1, "worker whose GPU has")
    join(coordinator, "small", config=card(20e6))
    assert "and to work in, and it has 20 MB for jobs" in failure(coordinator, 1)
    join(coordinator, "large", "--threads", 1, "--device", "cuda:1")
    coordinator("retry", 1)
    route = coordinator.until(1, has_started)["route"]
    assert "large" in route.values()
    assert "crumb" not in route.values()
