"""Running the real programs, and reading and writing their files."""

import json
import os
import re
import signal
import sqlite3
import struct
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgpack
import numpy as np
import zmq
from PIL import Image

from conformance.conform import checkpoint_for, read_tensors
from conformance.conform import relative_error as relative_error

BUILD = Path(os.environ.get("LATENT_BUILD", Path(__file__).parents[2] / "build"))
CONFORMANCE = Path(__file__).parents[1] / "conformance"
HARMON = CONFORMANCE / "harmon"
TIMEOUT = 120  # seconds after which a test counts as hung

SMALL = ["--width", "48", "--height", "32", "--steps", "3", "--diffusion-steps", "4"]
LONG = ["--width", "256", "--height", "256", "--steps", "64", "--diffusion-steps", "4"]  # to interrupt, and then finish
ENDLESS = ["--width", "768", "--height", "768", "--steps", "4096"]  # short rounds, for far longer than TIMEOUT


def checkpoint(recipe, family="harmon"):
    return checkpoint_for(CONFORMANCE / family / "recipes" / recipe)


def wait_until(condition, every=0.01):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(every)
    return result


def weight_mappings(pid, name="model.safetensors"):
    """The permissions in each mapping of a weight file. Advice about a part of one splits it into several lines."""
    mappings = []
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        if line.endswith(name):
            _, permissions, offset = line.split()[:3]
            if int(offset, 16) == 0:
                mappings.append(set())
            mappings[-1].add(permissions)
    return mappings


class Programs:
    """The programs of one build. With `state`, commands go to the daemon on that folder unless they name another."""

    def __init__(self, build, state=None):
        self.bin = build / "bin"
        self.prefix = ["env", f"LATENT_STATE={state}"] if state else []

    def command(self, *arguments):
        return [*self.prefix, self.bin / "latent", *(a if isinstance(a, bytes | Path) else str(a) for a in arguments)]

    def run(self, *arguments, status=0, stdin=b""):
        result = subprocess.run(self.command(*arguments), input=stdin, capture_output=True, timeout=TIMEOUT)
        assert result.returncode == status, result.stderr.decode()
        return result

    def refusal(self, *arguments, status=2):
        """The one line of an error."""
        result = self.run(*arguments, status=status)
        assert result.stdout == b""
        (line,) = result.stderr.decode().splitlines()
        assert line.startswith("latent: ")
        return line

    def trace(self, *arguments):
        self.run(*arguments, "--trace", "trace.safetensors", "-o", "results/")
        return read_tensors(Path("trace.safetensors"))

    @contextmanager
    def start(self, *arguments):
        """A client in a process group of its own, with its output as text, which does not outlive the test."""
        with subprocess.Popen(
            ["env", "--default-signal", *self.command(*arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as client:
            try:
                yield client
            finally:
                client.kill()

    @contextmanager
    def start_endless(self, model, *arguments):
        """A client whose job has begun."""
        with self.start("imagine", "x", "-m", model, *ENDLESS, "-o", "endless.png", *arguments) as client:
            read_until(client.stderr, "round 1/")
            yield client


def read_until(stream, start):
    """The lines up to the first that begins so."""
    lines = [stream.readline()]
    while not lines[-1].startswith(start):
        assert lines[-1], lines
        lines.append(stream.readline())
    return lines


class Client:
    """Speaks the protocol as docs/protocol.md gives it."""

    def __init__(self, state):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.linger, self.socket.rcvtimeo = 0, TIMEOUT * 1000
        self.folder = os.open(state, os.O_PATH)
        self.socket.connect(f"ipc:///proc/self/fd/{self.folder}/daemon.sock")

    def close(self):
        self.socket.close()
        os.close(self.folder)

    def send(self, kind, /, *frames, **members):
        self.socket.send_multipart([msgpack.packb({"v": 1, "type": kind, **members}), *frames])

    def receive(self):
        header, *frames = self.socket.recv_multipart()
        return msgpack.unpackb(header) | {"bytes": b"".join(frames)}

    def until(self, *kinds):
        events = [self.receive()]
        while events[-1]["type"] not in kinds:
            events.append(self.receive())
        return events

    def ask(self, kind, blob=None, /, **members):
        if blob:
            name, data = blob
            members["blobs"] = [{"name": name, "dtype": "U8", "shape": [len(data)]}]
        self.send(kind, *([blob[1]] if blob else []), **members)
        answer = self.receive()
        assert answer["type"] != "refused", answer["error"]
        return answer


class Daemon:
    """A running latentd. Calling it runs a `latent` command against it, and gives what that printed."""

    def __init__(self, programs, state, *arguments, config=None, wrapper=()):
        self.programs, self.state = programs, state
        self.config = Path(f"{state}.conf")
        self.config.write_text(config or "")
        self.command = [*wrapper, programs.bin / "latentd", "--state", state, "--config", self.config, *arguments]
        self.log = Path(f"{state}.log")
        self.client = None
        self.start()

    def start(self):
        with self.log.open("a") as log:
            starts = self.log.read_text().count("ready on")
            self.process = subprocess.Popen(self.command, stderr=log)
        wait_until(lambda: self.log.read_text().count("ready on") > starts or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.client = Client(self.state)

    def stop(self, how=signal.SIGTERM):
        self.client.close()
        self.client = None
        self.process.send_signal(how)
        assert self.process.wait(TIMEOUT) == (-how if how == signal.SIGKILL else 0), self.log.read_text()

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()

    def reload(self, config):
        before = self.log.read_text()
        self.config.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        return wait_until(lambda: re.search("(reloaded|keeping the old).*\n", self.log.read_text()[len(before) :]))[0]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.client and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.stop()

    def __call__(self, *arguments, **options):
        return self.programs.run(*arguments, "--state", self.state, **options).stdout

    def refusal(self, *arguments, **options):
        return self.programs.refusal(*arguments, "--state", self.state, **options)

    def submit(self, *arguments, **options):
        return self("submit", *arguments, **options).decode().strip()

    def jobs(self, which=None, **members):
        return json.loads(self.client.ask("list", **members, **({"id": which} if which else {}))["bytes"])

    def job(self, which):
        return self.jobs(which)[0]

    def until(self, which, condition):
        return wait_until(lambda: condition(job := self.job(which)) and job)

    def hashes(self, which):
        """Of each job's results, once they are done."""
        self("wait", which)
        return [[result["sha256"] for result in job["results"]] for job in self.jobs(which)]

    def workers(self):
        return self.client.ask("status", overview=True)["workers"]

    def worker(self, role):
        return wait_until(
            lambda: next((w["pid"] for w in self.workers() if w["role"] == role and w["state"] in ("idle", "busy")), 0)
        )

    @contextmanager
    def stopped(self, role, once):
        """Holds a worker still from when the condition is met, so that no job which needs it can end."""
        held = self.worker(role)
        wait_until(once)
        with stopped(held):
            yield

    def kill_worker(self, role, how=signal.SIGKILL):
        """Returns once another has taken its place."""
        victim = self.worker(role)
        os.kill(victim, how)
        wait_until(lambda: self.worker(role) != victim)


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def on_store(daemon, *statements):
    with closing(sqlite3.connect(daemon.state / "jobs.sqlite")) as store, store:
        return [store.execute(statement).fetchall() for statement in statements][-1]


def children(pid):
    return [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]


def command_line(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().split("\0")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def read_stored(path):
    """{name: (dtype, shape, bytes)}"""
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: (t["dtype"], t["shape"], data[start + t["data_offsets"][0] : start + t["data_offsets"][1]])
        for name, t in header.items()
    }


def write_stored(path, tensors, misalignment=0):
    header, offset = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [offset, offset + len(data)]}
        offset += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + misalignment)
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + b"".join(data for _, _, data in tensors.values()))


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def record_of(path):
    with Image.open(path) as picture:
        return json.loads(picture.text["latent"])


def random_picture(width, height, mode="RGB", seed=0):
    values = np.random.default_rng(seed).integers(0, 256, (height, width, 4), dtype=np.uint8)
    return Image.fromarray(values).convert(mode)
