"""Running the real programs, and reading and writing their files."""

import json
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
from PIL import Image

from conformance.conform import checkpoint_for, read_tensors

BUILD = Path(os.environ.get("LATENT_BUILD", Path(__file__).parents[1] / "build"))
HARMON = Path(__file__).parent / "conformance/harmon"
PATIENCE = 120  # seconds after which a test counts as hung

SMALL = ["--width", "48", "--height", "32", "--steps", "3", "--diffusion-steps", "4"]
ENDLESS = ["--width", "1024", "--height", "1024", "--steps", "4096"]


def checkpoint(recipe):
    return checkpoint_for(HARMON / "recipes" / recipe)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.01)
    return result


class Programs:
    def __init__(self, build):
        self.bin = build / "bin"

    def command(self, *arguments):
        return [self.bin / "latent", *(a if isinstance(a, bytes | Path) else str(a) for a in arguments)]

    def run(self, *arguments, status=0):
        result = subprocess.run(self.command(*arguments), capture_output=True, timeout=PATIENCE)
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

    def start_endless(self, model, *arguments):
        """A client whose job has begun."""
        command = self.command("imagine", "x", "-m", model, *ENDLESS, "-o", "endless.png", *arguments)
        client = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
        assert client.stderr.readline().startswith("round 1/")
        return client


class Daemon:
    def __init__(self, programs, state, *arguments):
        self.state = state
        self.log = Path(f"daemon-{time.monotonic_ns()}.log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen([programs.bin / "latentd", "--state", state, *arguments], stderr=log)
        wait_until(lambda: "ready" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            assert self.process.wait(PATIENCE) == 0

    def worker(self, role):
        return next(pid for pid in children(self.process.pid) if command_line(pid)[1:2] == [role])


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


def relative_error(got, want):
    return np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64))


def record_of(path):
    with Image.open(path) as picture:
        return json.loads(picture.text["latent"])


def random_picture(width, height, mode="RGB", seed=0):
    values = np.random.default_rng(seed).integers(0, 256, (height, width, 4), dtype=np.uint8)
    return Image.fromarray(values).convert(mode)
