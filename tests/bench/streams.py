"""What open event streams cost the jobs that they watch."""

import multiprocessing
import os
import selectors
import socket
import statistics
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.measuring import PROMPT, seconds_of, verdict
from bench.queueing import cpu_seconds
from harness import BUILD, Programs, checkpoint, wait_until
from harness.web import Web, resident_bytes

STREAMS, UNREAD = 500, 100
PICTURE = ["--width", 256, "--height", 256, "--steps", 16, "--seed", 1]
REPEATS = 7
LEVEL = 1.03  # a ratio of times that is within the noise of a shared machine


def read_on(links):
    os.nice(19)  # real watchers are on other machines
    with selectors.DefaultSelector() as waiting:
        for link in links:
            waiting.register(link, selectors.EVENT_READ)
        while True:
            for ready, _ in waiting.select():
                ready.fileobj.recv(1 << 20)


@contextmanager
def streams_open(web):
    with ExitStack() as stack:
        links = [stack.enter_context(socket.socket()) for _ in range(STREAMS)]
        for link in links:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            link.connect(("127.0.0.1", web.port))
            link.sendall(b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        reader = multiprocessing.get_context("fork").Process(target=read_on, args=(links[UNREAD:],))
        reader.start()
        stack.callback(reader.join)
        stack.callback(reader.kill)
        wait_until(lambda: web.metrics()["latent_http_connections"] > STREAMS)
        yield
    wait_until(lambda: web.metrics()["latent_http_connections"] == 1)


def measure_streams():
    print()
    with tempfile.TemporaryDirectory() as scratch, Web(Programs(BUILD), Path(scratch, "state")) as web:
        daemon = web.process.pid

        def one_picture():
            before = cpu_seconds([daemon])
            seconds = seconds_of(web, "imagine", PROMPT, "-m", checkpoint("0.5b"), *PICTURE)
            return seconds, (cpu_seconds([daemon]) - before) / seconds, resident_bytes(daemon) / 1e6

        def watched():
            with streams_open(web):
                return one_picture()

        first_size = one_picture()[2]
        runs = [(*one_picture(), *watched()) for _ in range(REPEATS)]  # in turns, as the machine drifts
        alone, alone_load, _, seen, seen_load, _ = (statistics.median(column) for column in zip(*runs, strict=True))
        print(
            f"a picture takes {alone:.2f} s, and {seen:.2f} s with {STREAMS} event streams of which {UNREAD} are never "
            f"read: {seen / alone:.3f}x (level: {verdict(seen < LEVEL * alone)})\n"
            f"the daemon takes {alone_load:.1%} and {seen_load:.1%} of a core, and {first_size:.0f} and at most "
            f"{max(run[-1] for run in runs):.0f} MB"
        )
