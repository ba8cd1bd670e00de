"""What a LoRA adapter of rank 16 on every projection costs, and what changing adapters does."""

import random
import statistics
import tempfile
import time
from itertools import count, cycle
from pathlib import Path

from bench.conversations import WORDS
from bench.measuring import new_daemon, verdict
from harness import checkpoint
from harness.adapters import Adapter, is_projection
from harness.checkpoints import text_model

RANK, ADAPTERS, ROUNDS, MOST_COST, MOST_SECONDS = 16, 8, 5, 0.1, 0.2
SEEDS = count()  # a repeated job would be answered with the earlier one's result


def run(daemon, model, precision, jobs):
    """The seconds that the jobs take together."""
    start = time.monotonic()
    for job in jobs:
        daemon.client.send("run", model=str(model), job=job | {"seed": next(SEEDS)}, precision=precision, keep=False)
    events = [event for _ in jobs for event in daemon.client.until("over", "refused")]
    seconds = time.monotonic() - start
    assert not [event["error"] for event in events if "error" in event]
    tokens = [event["answer_tokens"] for event in events if event["type"] == "usage"]
    assert tokens == [job["max_tokens"] for job in jobs if job["task"] == "ask"]
    return seconds


def cost(daemon, model, precision, make_jobs, adapters):
    """Runs with and without adapters take turns, so that a change in the machine's speed reaches both."""
    ratios = []
    for _ in range(ROUNDS + 1):
        plain = run(daemon, model, precision, make_jobs())
        jobs = [job | {"lora": [str(adapter)]} for job, adapter in zip(make_jobs(), cycle(adapters))]
        ratios.append(run(daemon, model, precision, jobs) / plain)
    return statistics.median(ratios[1:]) - 1


def measure_language_model(daemon, model, folder):
    chance = random.Random(0)

    def prefill(words):
        """Its words are new, so that no prefix is cached."""
        return {"task": "ask", "prompt": f"Repeat this: {' '.join(chance.choices(WORDS, k=words))}", "max_tokens": 1}

    def decode(tokens):
        return {"task": "ask", "prompt": "Write a long story about a fox.", "max_tokens": tokens}

    adapters = [
        Adapter(model, is_projection, rank=RANK, size=0.01, seed=seed).save(folder / str(seed))
        for seed in range(ADAPTERS)
    ]
    kinds = {
        "prefill": (lambda: [prefill(200)], adapters),
        "decode": (lambda: [decode(32)], adapters),
        f"{ADAPTERS} jobs with one adapter": (lambda: [decode(16)] * ADAPTERS, adapters[:1]),
        f"{ADAPTERS} jobs, each with its own": (lambda: [decode(16)] * ADAPTERS, adapters),
    }
    run(daemon, model, "bf16", [prefill(1)])
    plain = statistics.median(run(daemon, model, "bf16", [prefill(1)]) for _ in adapters)
    first = statistics.median(run(daemon, model, "bf16", [prefill(1) | {"lora": [str(each)]}]) for each in adapters)
    added = first - plain
    print(f"\nan adapter's first use adds {added:.3f} s ({MOST_SECONDS}: {verdict(added < MOST_SECONDS)})")
    for precision in "bf16", "int8", "int4":
        for kind, (make_jobs, used) in kinds.items():
            report(f"{precision}, {kind}", cost(daemon, model, precision, make_jobs, used))


def report(what, share):
    print(f"{what}: an adapter adds {100 * share:.1f}% ({100 * MOST_COST:.0f}%: {verdict(share < MOST_COST)})")


def measure_harmon(daemon, folder):
    model = checkpoint("0.5b")
    adapter = Adapter(
        model, lambda name, weight: weight.ndim == 2 and ("layers." in name or "blocks." in name), rank=RANK, size=0.01
    )
    job = {"task": "imagine", "prompt": "a fox", "width": 128, "height": 128, "steps": 4, "diffusion_steps": 25}
    for precision in "bf16", "int8":
        report(
            f"Harmon at {precision}", cost(daemon, model, precision, lambda: [job], [adapter.save(folder / "harmon")])
        )


def measure_adapters(language_model):
    """Without a language model, it takes Harmon 0.5B's Qwen2, and then Harmon's picture too."""
    with new_daemon() as daemon, tempfile.TemporaryDirectory() as folder:
        model = language_model or text_model(checkpoint("0.5b"), Path(folder, "qwen"))
        measure_language_model(daemon, model.absolute(), Path(folder))
        if not language_model:
            measure_harmon(daemon, Path(folder))
