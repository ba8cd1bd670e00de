"""The daemon under heavy use: half a million jobs, a slow disk, and many installed models."""

import json
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from bench.measuring import new_daemon, seconds_of, verdict
from bench.queueing import LEVEL
from harness import BUILD, Client, Programs, checkpoint
from harness.web import Web

JOBS, FRAME_BYTES = 500_000, 1 << 18
CHAT_CLIENTS, CHAT_SECONDS, SYNC_MS = 32, 10, 20
MODEL_COUNTS, REPEATS = (2, 200), 41


@contextmanager
def watching(daemon):
    """Asks for the status again and again. Gives a list of how long each answer took, and its counts."""
    answers, is_over = [], threading.Event()

    def watch():
        with closing(Client(daemon.state)) as client:
            while not is_over.wait(0.005):
                start = time.monotonic()
                counts = client.ask("status")["counts"]
                answers.append((time.monotonic() - start, counts))

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield answers
        finally:
            is_over.set()
        watcher.result()


def measure_silence():
    print(f"\n{f'on {JOBS:,} jobs':28}{'takes':>8}{'longest silence':>18}")
    with new_daemon() as daemon:
        rows, bad = daemon.state.with_name("rows.txt"), b'{"job": {"prompt": "x"}}\n' * (JOBS - 1) + b"{}"
        rows.write_text("".join(f"question number {row}\n" for row in range(JOBS)))
        model = str(checkpoint("tiny"))
        daemon("pause")

        def refused():
            frames = [bad[start : start + FRAME_BYTES] for start in range(0, len(bad), FRAME_BYTES)]
            daemon.client.send(
                "submit", *frames, model=model, blobs=[{"name": "rows", "dtype": "U8", "shape": [len(bad)]}]
            )
            assert daemon.client.receive()["type"] == "refused"

        def change(command, *more):
            return lambda: daemon(command, "b1", *more)

        operations = {
            "submit": lambda: daemon("submit", "--batch", rows, "--task", "ask", "--model", model),
            "submit, with a bad last row": refused,
            "priority": change("priority", 5),
            "pause": change("pause"),
            "resume": change("resume"),
            "cancel": change("cancel"),
            "retry": change("retry"),
            "jobs": change("jobs", "--json"),
            "remove": change("remove"),
        }
        for name, operation in operations.items():
            with watching(daemon) as answers:
                seconds = seconds_of(operation)
            silence = max(wait for wait, _ in answers)
            is_whole = not name.startswith("submit") or {counts["queued"] for _, counts in answers} <= {0, JOBS}
            print(
                f"{name:28}{seconds:6.1f} s{1e3 * silence:15.0f} ms  (250 ms: {verdict(silence < 0.25 and is_whole)})"
            )


@contextmanager
def new_web(model_count, wrapper=()):
    with tempfile.TemporaryDirectory() as scratch:
        models = Path(scratch, "models")
        for number in range(model_count):
            (models / f"model-{number}").mkdir(parents=True)
            for file in checkpoint("tiny").iterdir():
                (models / f"model-{number}" / file.name).symlink_to(file)
        with Web(Programs(BUILD), Path(scratch, "state"), "--models", models, wrapper=wrapper) as web:
            yield web


def chat(web, **members):
    messages = [{"role": "user", "content": "Why?"}]
    web.post("/v1/chat/completions", {"model": "model-1", "messages": messages, "max_tokens": 4, **members})


def measure_slow_disk():
    slow = ["env", f"LD_PRELOAD={BUILD.resolve()}/slow_disk.so", f"SYNC_MS={SYNC_MS}"]

    def chat_until(web, end, store):
        count = 0
        while time.monotonic() < end:
            chat(web, store=store)
            count += 1
        return count

    print()
    with new_web(2, slow) as web, ThreadPoolExecutor(CHAT_CLIENTS) as pool:
        chat(web)
        for store in False, True:
            start = time.monotonic()
            clients = [pool.submit(chat_until, web, start + CHAT_SECONDS, store) for _ in range(CHAT_CLIENTS)]
            rate = sum(client.result() for client in clients) / (time.monotonic() - start)
            print(
                f"{CHAT_CLIENTS} chat clients, {SYNC_MS} ms syncs, store {json.dumps(store):5}  "
                f"{rate:.1f} answers a second (40: {verdict(rate >= 40)})"
            )


def measure_many_models():
    job = {"task": "ask", "prompt": "x"}
    timers = {
        "POST /v1/jobs": lambda web: web.post("/v1/jobs", {"model": "model-1", **job}, status=202),
        "the same with no model": lambda web: web.post("/v1/jobs", job, status=202),
        "a submit request": lambda web: web.client.ask("submit", model="model-1", job=job),
        "latent submit": lambda web: web.submit("x", "--task", "ask", "-m", "model-1"),
    }
    with new_web(MODEL_COUNTS[0]) as few, new_web(MODEL_COUNTS[1]) as many:
        print(f"\n{'milliseconds, with models':28}{MODEL_COUNTS[0]:>6}{MODEL_COUNTS[1]:>6}")
        for web in few, many:
            web("pause")
        for name, timer in timers.items():
            pairs = [(seconds_of(timer, few), seconds_of(timer, many)) for _ in range(REPEATS)]
            first, second = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
            print(
                f"{name:28}{first:6.1f}{second:6.1f}  (level, and under 20: {verdict(second < min(20, LEVEL * first))})"
            )
