"""Each kind of job at each precision, and what it gives when nothing disturbs it."""

import csv
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from soak.workload import LONE, MIXED, SIDE


def digest(data):
    """The store hashes a WAV with its lengths unknown, and HTTP serves it with the true ones and its tags."""
    if data.startswith(b"RIFF"):
        data = data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:][: int.from_bytes(data[40:44], "little")]
    return hashlib.sha256(data).hexdigest()


def work(job, role):
    """The FLOPs of the last attempt's own worker, without those of extra workers."""
    return sum(stage["flops"] for stage in job["stages"].get(role, {}).values())


def contents(file):
    """Of a saved file, without the ids: a table loses two columns, and a grid keeps only its last rows of pixels."""
    if file.suffix == ".csv":
        with file.open(encoding="utf-8-sig", newline="") as table:
            return [row | {"batch": "", "id": ""} for row in csv.DictReader(table)]
    if file.suffix == ".png":
        with Image.open(file) as grid:
            return digest(np.asarray(grid)[-SIDE:].tobytes())
    return digest(file.read_bytes())


class Case:
    def __init__(self, name, precision, daemon):
        """Writes the job's file, in the current folder, and runs it alone on that daemon, with empty caches."""
        self.name, self.precision, self.kind = name, precision, (MIXED | LONE)[name]
        self.job, self.file = self.kind.job(precision), Path(f"{name} at {precision}.json")
        self.file.write_text(json.dumps(self.job))
        daemon.restart()
        which = daemon.submit("--job", self.file, *dict.fromkeys([*self.kind.flags, "--fresh"]))
        self.hashes = daemon.hashes(which)
        self.undisturbed = daemon.jobs(which, full=True)[0]
        self.saved = self.save(daemon, which)

    def __repr__(self):
        return f"{self.name} at {self.precision}"

    def save(self, run, which):
        """What `latent get` makes of the results, if this kind is saved. `run` runs a command."""
        if not self.kind.saves:
            return None
        flag, name = self.kind.saves
        with tempfile.TemporaryDirectory(dir=".") as folder:
            run("get", which, flag, file := Path(folder, name))
            return contents(file)
