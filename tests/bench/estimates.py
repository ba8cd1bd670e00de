"""Estimates against the clock: before any job of a kind, and for other jobs after one."""

import os
import tempfile
import time

from bench.measuring import new_daemon, verdict
from harness import checkpoint

LINE = "The tide is in, and the boats are coming home to the harbour. "
# A family's recipe, its first job, and then others with their counts.
JOBS = {
    "harmon": (
        "0.5b",
        {"task": "imagine", "prompt": "a fox", "width": 192, "height": 192, "steps": 8, "diffusion_steps": 25},
        [({"width": 384, "height": 256}, 1), ({"steps": 4, "diffusion_steps": 100, "cfg": 1}, 2)],
    ),
    "llamagen": ("xl", {"task": "imagine", "class": 207, "width": 192}, [({"width": 256}, 1), ({"width": 128}, 8)]),
    "breeze": (
        "3b-mxfp4",
        {"task": "speak", "prompt": LINE, "max_tokens": 40},
        [({"prompt": LINE * 2, "max_tokens": 80}, 1), ({"max_tokens": 20}, 4)],
    ),
}


def compare(daemon, model, job, count, most, what):
    request = {"model": str(model), "job": job, "count": count}
    daemon.client.send("submit", **request, dry_run=True)
    estimated = daemon.client.until("ok")[-1]["estimate"]["seconds"]
    start = time.monotonic()
    daemon("wait", daemon.client.ask("submit", **request)["id"])
    seconds = time.monotonic() - start
    is_near = 1 / most < estimated / seconds < most
    print(f"  {what}: {estimated:.1f} s for {seconds:.1f} s, {estimated / seconds:.2f}x ({verdict(is_near)})")


def measure_estimates():
    usual_cache = os.environ["XDG_CACHE_HOME"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        with new_daemon() as daemon:
            for family, (recipe, job, others) in JOBS.items():
                print(f"\n{family} {recipe}")
                model = checkpoint(recipe, family)
                compare(daemon, model, job, 1, 2, "before any job")
                for changes, count in others:
                    compare(daemon, model, job | changes, count, 1.3, f"{count} with another {', '.join(changes)}")
    os.environ["XDG_CACHE_HOME"] = usual_cache
