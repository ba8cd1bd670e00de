"""The daemon's own costs, and what a cancel or a kill costs a job of published size."""

import os
import random
import signal
import statistics
import time
from pathlib import Path

from bench.measuring import PROMPT, bytes_in, family_of, new_daemon, proportional_bytes, seconds_of, verdict
from harness import checkpoint, wait_until

IDLE_SECONDS = 10
DEPTHS = (1_000, 100_000)
DISPATCHED, REPEATS = 100, 7
LEVEL = 1.25  # a ratio of times that is within the noise of a shared machine


def cpu_seconds(pids):
    files = [file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def print_idle(daemon, when):
    everyone = family_of(daemon.process.pid)
    before = cpu_seconds(everyone)
    time.sleep(IDLE_SECONDS)
    load = (cpu_seconds(everyone) - before) / IDLE_SECONDS
    resident = bytes_in(f"/proc/{everyone[0]}/status", "VmRSS") / 1e6
    print(
        f"idle, {when:19} {resident:.1f} MB resident, {proportional_bytes(everyone[0]) / 1e6:.1f} MB PSS with its "
        f"workers, {load:.3%} CPU (under 20 MB and 0.1%: {verdict(resident < 20 and load < 0.001)})"
    )


def submit_rows(daemon, count):
    """Jobs of one token on the tiny model, so that nearly all their time is the daemon's."""
    file = daemon.state.with_name("batch.csv")
    file.write_text("prompt,max_tokens\n" + "".join(f"question number {row},1\n" for row in range(count)))
    return seconds_of(daemon, "submit", "--batch", file, "--task", "ask", "--model", checkpoint("tiny"))


def dispatch_some(daemon):
    def done():
        return daemon.client.ask("status")["counts"]["done"]

    first, start = done(), time.monotonic()
    daemon.client.ask("resume")
    wait_until(lambda: done() >= first + DISPATCHED)
    daemon.client.ask("pause")
    return (time.monotonic() - start) / (done() - first)


def measure_queue():
    print()
    with new_daemon() as daemon:
        print_idle(daemon, "just started")
        daemon("pause")
        seconds = submit_rows(daemon, 10_000)
        print(f"10,000 jobs as one batch  acknowledged in {seconds:.2f} s (within 2 s: {verdict(seconds < 2)})")
    timers = {
        "latent jobs": lambda daemon: seconds_of(daemon, "jobs"),
        "latent jobs --status done": lambda daemon: seconds_of(daemon, "jobs", "--status", "done"),
        "latent top": lambda daemon: seconds_of(daemon, "top"),
        "a page of 1,000 jobs": lambda daemon: seconds_of(daemon.jobs),
        "a job, start to end": dispatch_some,
    }
    with new_daemon() as short, new_daemon() as long:
        for daemon, depth in zip((short, long), DEPTHS, strict=True):
            daemon("pause")
            submit_rows(daemon, depth + DISPATCHED)
            dispatch_some(daemon)
        print(f"{'milliseconds, with queued':26}{DEPTHS[0]:>8,}{DEPTHS[1]:>9,}")
        for name, timer in timers.items():
            pairs = [(timer(short), timer(long)) for _ in range(REPEATS)]  # in turns, as the machine drifts
            few, many = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
            print(f"{name:26}{few:8.1f}{many:9.1f}  (level: {verdict(many < LEVEL * few)})")
        print_idle(long, "100,000 paused")


def time_cancel(daemon, delay, *job):
    number = daemon.submit(*job)
    daemon.until(number, lambda job: job["state"] == "running")
    time.sleep(delay)
    start = time.monotonic()
    daemon.client.ask("cancel", ids=[number])
    wait_until(lambda: daemon.client.ask("status")["in_flight"] == 0)
    return time.monotonic() - start


def time_upset(daemon, number, upset):
    """Strikes in the middle of a round. Returns the finished rounds lost, a round's time, and the pause."""
    first = daemon.until(number, lambda job: "step" in job)["step"]
    daemon.until(number, lambda job: job.get("step", 0) > first)
    round_seconds = seconds_of(daemon.until, number, lambda job: job.get("step", 0) > first + 1)
    time.sleep(round_seconds / 2)
    before, start = daemon.job(number), time.monotonic()
    upset()
    after = daemon.until(number, lambda job: job["attempts"] > before["attempts"] and "step" in job)
    return before["step"] - after["step"], round_seconds, time.monotonic() - start


def measure_recovery():
    chance = random.Random(1)
    job = [PROMPT, "--model", checkpoint("0.5b"), "--seed", 1]
    print()
    with new_daemon() as daemon:
        delays = [chance.uniform(0, 3) for _ in range(12)]
        slowest = max(time_cancel(daemon, delay, *job, "--steps", chance.choice([1, 64])) for delay in delays)
        print(f"cancel          frees the workers in {slowest:.2f} s, the slowest of 12 (1 s: {verdict(slowest < 1)})")
        number = daemon.submit(*job)
        upsets = {
            "head killed": lambda: os.kill(daemon.worker("head"), signal.SIGKILL),
            "text killed": lambda: os.kill(daemon.worker("text"), signal.SIGKILL),
            "daemon killed": lambda: daemon.restart(signal.SIGKILL),
        }
        for name, upset in upsets.items():
            rounds, round_seconds, pause = time_upset(daemon, number, upset)
            met = rounds == 0 or (rounds + 1) * round_seconds <= 5
            print(
                f"{name:15} goes on after {pause:.2f} s, redoing that round of {round_seconds:.1f} s and "
                f"{rounds} before it (a step or 5 s: {verdict(met)})"
            )
