"""Breeze at its published size, against the memory ceiling and real time."""

import os
import subprocess
import time

from bench.arithmetic import print_gain, verdict
from bench.fleet import join_on, new_fleet
from bench.queueing import new_daemon
from bench.tokens import memory_ceiling, watch
from harness import checkpoint
from harness.sounds import FRAME, HEADER, RATE

TEXT, TOGETHER = "Hello river.", 4
TARGET_GAIN, MOST_GB, FIRST_SOUND_SECONDS = 2, 3.5, 1
NODES_SEGMENTS, TWO_NODE_GAIN = 64, 1.7

SENTENCE = (
    "On day {} the fox ran along the river, past the mill and the old stone bridge, and on into the great dark wood."
)
BOOK = "\n\n".join(SENTENCE.format(day) for day in range(9))
# With the multiples of real time that are wanted on AVX2 and on AVX-512.
BOOKS = [("3b", "int4", (0.8, 1.1)), ("3b-mxfp4", "bf16", (0.7, 1.0)), ("3b-mxfp4", "int4", (0.7, 1.0))]

# What one frame reads: the backbone once, and the depth decoder for each of 15 codes. Its heads are never quantised.
BACKBONE_VALUES = 28 * (2 * 2048**2 + 2 * 2048 * 1024 + 3 * 2048 * 6144) + 2052 * 2048
DEPTH_VALUES = 15 * (12 * (2 * 1024**2 + 2 * 1024 * 256 + 3 * 1024 * 8192) + 1024 * 2048)
HEAD_BYTES = 15 * 2 * 1024 * 2051


def frames_of(daemon, which):
    return sum(job["results"][0]["size"] // (2 * FRAME) for job in daemon.jobs(which))


def first_sound(daemon, job):
    """From starting the command until its first sample can be read."""
    start = time.monotonic()
    command = daemon.programs.command("speak", *job, "--max-tokens", 2, "-o", "-", "-q", "--state", daemon.state)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as client:
        assert len(client.stdout.read(HEADER + 2)) == HEADER + 2, "no sound came"
        seconds = time.monotonic() - start
        client.stdout.read()
    return seconds


def time_line(daemon, kernels, job, frames, is_packed):
    """Returns the seconds of a frame."""
    first_sound(daemon, job)  # reads the weights in
    latency = min(first_sound(daemon, job) for _ in range(3))
    seconds, ceiling, peak = watch(daemon, one := daemon.submit(*job, "--max-tokens", frames), memory_ceiling(kernels))
    each, kernel_set = seconds / frames_of(daemon, one), daemon.job(one)["kernels"]
    rate = ((BACKBONE_VALUES + DEPTH_VALUES) * (17 / 32 if is_packed else 2) + HEAD_BYTES) / each / 1e9
    target = 0.8 if not is_packed else 0.65 if kernel_set == "avx2" else 0.7
    print(f"  one line: {each:.3f} s a frame, weights at {rate:.1f} GB/s of a ceiling of {ceiling:.1f}")
    print(f"  {rate / ceiling:.1%} of the memory ceiling (target {target:.0%}): {verdict(rate / ceiling >= target)}")
    print(f"  first sound after {latency:.2f} s; {peak / 1e9:.2f} GB")
    if is_packed:
        print(f"  first sound within {FIRST_SOUND_SECONDS} s: {verdict(latency <= FIRST_SOUND_SECONDS)}")
        print(f"  within {MOST_GB} GB: {verdict(peak <= MOST_GB * 1e9)}")
    return each


def time_together(daemon, kernels, job, frames, alone):
    several = daemon.submit(*job, "--max-tokens", frames, "--count", TOGETHER)
    seconds, _, peak = watch(daemon, several, memory_ceiling(kernels))
    print(f"  {TOGETHER} at once: {seconds:.1f} s, {peak / 1e9:.2f} GB")
    print_gain("frames a second, against one", frames_of(daemon, several) / seconds * alone, TARGET_GAIN)


def time_recipe(kernels, kernel_set, recipe, frames):
    print(f"Breeze {recipe}")
    job = [TEXT, "-m", checkpoint(recipe, "breeze"), "--kernels", kernel_set, "--seed", 1]
    with new_daemon() as daemon:
        each = time_line(daemon, kernels, job, frames, "mxfp4" in recipe)
        if "mxfp4" not in recipe:
            time_together(daemon, kernels, job, frames, each)


def time_books(kernels, kernel_set, frames):
    """The first segment is spoken alone, since it is the others' voice."""
    for recipe, precision, targets in BOOKS:
        flags = ["-m", checkpoint(recipe, "breeze"), "--kernels", kernel_set, "--precision", precision, "--seed", 1]
        with new_daemon() as daemon:
            first_sound(daemon, [TEXT, *flags])  # converts the weights, and reads them in
            book = daemon.submit(BOOK, *flags, "--prose", "yes", "--pause", 0, "--max-tokens", frames)
            seconds, ceiling, peak = watch(daemon, book, memory_ceiling(kernels))
            spoken = frames_of(daemon, book) * FRAME / RATE
            print(f"A book from Breeze {recipe} at {precision}: {spoken:.0f} s of speech in {seconds:.1f} s")
            print(f"  {peak / 1e9:.2f} GB; the memory ceiling was {ceiling:.1f} GB/s")
            print_gain("of real time", spoken / seconds, targets[daemon.job(book)["kernels"] != "avx2"])


def time_two_nodes(kernel_set, frames):
    """The voice segment is generated before any other, so it is timed apart: a book has thousands after it."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        print("A book on two nodes: not measured, as there is one core")
        return
    flags = ["-m", checkpoint("3b-mxfp4", "breeze"), "--kernels", kernel_set, "--precision", "int4", "--seed", 1]

    def seconds_of(segments, frames=frames):
        text = "\n\n".join(SENTENCE.format(day) for day in range(segments))
        job = coordinator.submit(text, *flags, "--prose", "yes", "--max-tokens", frames, "--fresh")
        subprocess.run(coordinator.programs.command("wait", job, "-q", "--state", coordinator.state), check=True)
        return coordinator.job(job)["seconds"]

    with new_fleet() as (coordinator, running):
        for name, core in ("first", cores[0]), ("second", cores[-1]):
            running.enter_context(join_on(core, coordinator, name))
        seconds_of(33, frames=1)  # converts the weights, and reads them in
        two = seconds_of(1 + NODES_SEGMENTS)
        coordinator("drain", "--node", "second")
        voice, one = seconds_of(1), seconds_of(1 + NODES_SEGMENTS)
    print(
        f"A book of {1 + NODES_SEGMENTS} segments: {one:.0f} s on a one-core node, {two:.0f} s on two, {one / two:.2f}x"
    )
    print_gain(f"after its voice segment's {voice:.0f} s", (one - voice) / (two - voice), TWO_NODE_GAIN)
