"""Queueing a data set: a job for each of many small pictures."""

import os

from bench.load import watching
from bench.measuring import new_daemon, seconds_of, verdict
from harness import checkpoint, random_picture

FILES, SIDE = 10_000, 64
MAX_SECONDS = 5


def measure_each():
    print()
    with new_daemon() as daemon:
        daemon("pause")
        folder = daemon.state.with_name("photos")
        folder.mkdir()
        for number in range(FILES):
            random_picture(SIDE, SIDE, seed=number).save(folder / f"{number:05}.jpg")
        os.sync()  # or else the daemon's sync would also write these
        command = ["submit", "Write a caption.", "--task", "ask", "-m", checkpoint("tiny"), "--each", folder / "*.jpg"]
        for batch, case in enumerate(["new to the store", "already there"], 1):
            with watching(daemon) as answers:
                seconds = seconds_of(daemon, *command)
            assert daemon.client.ask("status", id=f"b{batch}")["counts"]["queued"] == FILES
            assert len(os.listdir(daemon.state / "inputs")) == FILES
            silence = max(wait for wait, _ in answers)
            print(
                f"{FILES:,} JPEGs of {SIDE} x {SIDE}, {case:16} queued in {seconds:.2f} s, with a longest silence of "
                f"{1000 * silence:.0f} ms (within {MAX_SECONDS} s: {verdict(seconds < MAX_SECONDS)})"
            )
