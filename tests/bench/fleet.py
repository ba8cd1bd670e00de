"""What more machines bring, and how many the coordinator can keep busy."""

import os
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from bench.measuring import PROMPT, proportional_bytes, seconds_of, verdict
from bench.queueing import cpu_seconds, submit_rows
from harness import BUILD, Programs, checkpoint
from harness.cluster import ROLES, Coordinator, Node, SimulatedNode, simulate

PICTURE = ["--width", 256, "--height", 256, "--steps", 8, "--seed", 1]
PICTURES, REPEATS, SPLIT_ROUNDS = 4, 3, 8
SIMULATED_WORKERS, SIMULATED_JOBS = 200, 10_000


@contextmanager
def new_fleet(*arguments, **options):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        yield (
            running.enter_context(Coordinator(Programs(BUILD), Path(scratch, "state"), *arguments, **options)),
            running,
        )


def join_on(core, coordinator, name, *arguments):
    return Node(coordinator, coordinator.invite("node"), name, *arguments, wrapper=["taskset", "-c", str(core)])


def draw(coordinator, model, count):
    return seconds_of(coordinator, "wait", coordinator.submit(PROMPT, "-m", model, *PICTURE, "--count", count))


def time_loss(coordinator, model, nodes):
    """From the kill of a job's node until the job is at work on the other."""
    number = coordinator.submit(PROMPT, "-m", model, *PICTURE)
    victim = nodes[coordinator.under_way(number)["route"]["head"]]
    start = time.monotonic()
    victim.end(signal.SIGKILL)
    coordinator.until(number, lambda job: job["attempts"] == 2 and "step" in job)
    return time.monotonic() - start


def measure_nodes():
    cores, model = sorted(os.sched_getaffinity(0)), checkpoint("0.5b")
    print()
    if len(cores) < 2:
        print("two nodes: not measured, as there is one core")
        return
    with new_fleet() as (coordinator, running):
        nodes = {"first": running.enter_context(join_on(cores[0], coordinator, "first"))}
        number = coordinator.submit(PROMPT, "-m", model, *PICTURE)
        seconds = seconds_of(coordinator.until, number, lambda job: job["state"] == "running")
        size = sum(file.stat().st_size for file in nodes["first"].fetched()[0].rglob("*"))
        print(f"a node fetches {size / 1e9:.1f} GB in {seconds:.1f} s, {size / seconds / 1e6:.0f} MB/s")
        nodes["second"] = running.enter_context(join_on(cores[-1], coordinator, "second"))
        draw(coordinator, model, PICTURES)
        ones, twos = [], []
        for _ in range(REPEATS):  # in turns, as the machine drifts
            coordinator("drain", "--node", "second")
            ones.append(draw(coordinator, model, PICTURES))
            coordinator("resume", "--node", "second")
            twos.append(draw(coordinator, model, PICTURES))
        one, two = statistics.median(ones), statistics.median(twos)
        print(
            f"{PICTURES} pictures: {one:.1f} s on a one-core node, {two:.1f} s on two, {one / two:.2f}x "
            f"(1.8x: {verdict(one / two >= 1.8)})"
        )
        print(f"a killed node's job is at work on the other after {time_loss(coordinator, model, nodes):.2f} s")


def loopback_bytes():
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def measure_split():
    """One job at a time, so the nodes take turns on all the cores."""
    model = checkpoint("0.5b")
    job = [PROMPT, "-m", model.name, "--steps", SPLIT_ROUNDS, "--seed", 1]
    with new_fleet("--models", model.parent, roles="all") as (coordinator, running):

        def one_picture(drained):
            for name in drained:
                coordinator("drain", "--node", name)
            before, seconds = loopback_bytes(), seconds_of(coordinator, "imagine", *job)
            for name in drained:
                coordinator("resume", "--node", name)
            return seconds, loopback_bytes() - before

        url = coordinator.invite("node")
        nodes = [
            running.enter_context(Node(coordinator, url, role, "--roles", role, "--models", model.parent))
            for role in ROLES
        ]
        one_picture(["local"])
        sizes = ", ".join(f"{node.name} {proportional_bytes(node.process.pid) / 1e9:.2f}" for node in nodes)
        one_picture(ROLES)
        pairs = [(one_picture(ROLES)[0], *one_picture(["local"])) for _ in range(REPEATS)]
        whole, split, sent = (statistics.median(column) for column in zip(*pairs, strict=True))
        print(
            f"a picture of {SPLIT_ROUNDS} rounds: {whole:.1f} s on one node, {split:.1f} s with a node for each role, "
            f"which send {sent / SPLIT_ROUNDS / 1e6:.1f} MB a round; their GB of memory (PSS): {sizes}"
        )


def measure_dispatch():
    with new_fleet() as (coordinator, running):
        url = coordinator.invite("node")
        coordinator("pause")
        submit_rows(coordinator, SIMULATED_JOBS)
        names = range(SIMULATED_WORKERS // len(ROLES))
        nodes = [running.enter_context(closing(SimulatedNode(url, f"n{name}"))) for name in names]
        before, start = cpu_seconds([coordinator.process.pid]), time.monotonic()
        coordinator.client.ask("resume")
        simulate(nodes, lambda: coordinator.client.ask("status")["counts"]["done"] == SIMULATED_JOBS)
        seconds, cpu = time.monotonic() - start, cpu_seconds([coordinator.process.pid]) - before
        print(
            f"{SIMULATED_WORKERS} simulated workers, {len(nodes)} nodes: {SIMULATED_JOBS / seconds:.0f} jobs a second, "
            f"{1e3 * cpu / SIMULATED_JOBS:.2f} ms of the coordinator's CPU for each"
        )
