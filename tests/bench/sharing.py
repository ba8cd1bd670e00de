"""What a second node gains for a single job: BAGEL's guidance branches, and the segments of a book."""

import os
import statistics
import time
from contextlib import closing, contextmanager
from itertools import pairwise

from bench.fleet import join_on, new_fleet
from bench.measuring import PROMPT, output_of
from bench.table.speech import book_of
from harness import Client, checkpoint, wait_until

SIDE, GUIDED_STEPS = 512, 3
SEGMENTS, FRAMES = 65, 25


@contextmanager
def two_one_core_nodes():
    cores = sorted(os.sched_getaffinity(0))
    assert len(cores) > 1, "two nodes need two cores"
    with new_fleet() as (coordinator, running):
        for name, core in ("first", cores[0]), ("second", cores[-1]):
            running.enter_context(join_on(core, coordinator, name))
        yield coordinator


def time_guided_step(coordinator, kernel_set, has_extra):
    """The median, from one step's start to the next. A worker's first pass loads the weights, and is left out."""
    job = {"task": "imagine", "prompt": PROMPT, "width": SIDE, "height": SIDE, "seed": 1}
    job |= {"steps": 1000, "cfg_interval": [0, 1]}
    starts = {}
    with closing(Client(coordinator.state)) as client:
        client.send("run", model=str(checkpoint("7b-2layer", "bagel")), job=job, kernels=kernel_set)
        while len(starts) < GUIDED_STEPS + 3:
            event = client.receive()
            assert event["type"] not in ("failed", "refused"), event["error"]
            if event.get("unit") == "step" and ("extra_workers" in coordinator.job(event["id"])) == has_extra:
                starts.setdefault(event["step"], time.monotonic())
    return statistics.median(end - start for start, end in pairwise(list(starts.values())[2:]))


def time_split_picture(kernel_set):
    with two_one_core_nodes() as coordinator:
        coordinator("drain", "--node", "second")
        one = time_guided_step(coordinator, kernel_set, has_extra=False)
        wait_until(lambda: coordinator.client.ask("status")["in_flight"] == 0)
        coordinator("resume", "--node", "second")
        two = time_guided_step(coordinator, kernel_set, has_extra=True)
    print(f"a guided step of BAGEL at {SIDE} x {SIDE}: {one:.1f} s on one node, {two:.1f} s on two, {one / two:.2f}x")


def time_shared_book(kernel_set):
    flags = ["-m", checkpoint("3b-mxfp4", "breeze"), "--kernels", kernel_set, "--precision", "int4", "--seed", 1]

    def seconds_of_book(segments, frames):
        job = coordinator.submit(book_of(segments), *flags, "--prose", "yes", "--max-tokens", frames, "--fresh")
        output_of(*coordinator.programs.command("wait", job, "-q", "--state", coordinator.state))
        return coordinator.job(job)["seconds"]

    with two_one_core_nodes() as coordinator:
        seconds_of_book(SEGMENTS // 2, frames=1)  # converts the weights, and loads them on both nodes
        two = seconds_of_book(SEGMENTS, FRAMES)
        coordinator("drain", "--node", "second")
        one = seconds_of_book(SEGMENTS, FRAMES)
    print(f"a book of {SEGMENTS} segments: {one:.0f} s on one node, {two:.0f} s on two, {one / two:.2f}x")
