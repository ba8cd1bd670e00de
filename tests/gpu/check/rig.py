"""The unpacked kit, a daemon on it, and synthetic checkpoints: all in one temporary folder."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from conformance import conform
from gpu.check.steps import Failed, end, start

CONFORMANCE = Path(conform.__file__).parent


@dataclass
class Case:
    name: str
    folder: Path
    about: dict

    @property
    def recipe(self):
        return self.folder.parents[1] / "recipes" / self.about["recipe"]

    @property
    def is_tiny(self):
        return self.about["recipe"].startswith("tiny")


@dataclass
class Job:
    """What `latent` is asked to do, and the checkpoint's recipe."""

    recipe: Path
    arguments: list


class Daemon:
    def __init__(self, rig, variables):
        self.deaths = []
        self.has_started = threading.Event()
        self.is_ready = False
        shutil.rmtree(rig.environment["LATENT_STATE"], ignore_errors=True)  # or a job that hung would run again
        command = [rig.kit / "bin/latentd", "--device", rig.device]
        self.process = start(command, stderr=subprocess.PIPE, env=rig.environment | variables)
        threading.Thread(target=self.listen, args=[rig.steps], daemon=True).start()

    def listen(self, steps):
        for line in self.process.stderr:
            steps.heard(line)
            if "starting another" in line:
                self.deaths.append(line.strip())
            if "ready on" in line:
                self.is_ready = True
                self.has_started.set()
        self.has_started.set()

    def stop(self):
        """It is asked first, since it then waits until its workers have left the GPU."""
        try:
            self.process.send_signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        finally:
            end(self.process)


class Rig:
    def __init__(self, steps, scratch, device, is_tiny):
        self.steps, self.scratch, self.device, self.is_tiny = steps, scratch, device, is_tiny
        self.kit = scratch / "kit"
        self.card, self.runs_jobs, self.daemon = None, False, None
        self.figures = []  # for the summary
        # The user's own daemon, settings and models stay out of it.
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("LATENT_", "XDG_"))
        }
        self.environment |= {
            "HOME": str(scratch / "home"),
            "LATENT_STATE": str(scratch / "state"),
            "LATENT_SERVICE": str(scratch / "service"),
            "LATENT_KERNELS": "cuda",
            "LATENT_TEST_DEVICE": device,
            "LD_LIBRARY_PATH": ":".join(filter(None, [f"{self.kit}/carried", os.environ.get("LD_LIBRARY_PATH")])),
        }
        (scratch / "home").mkdir()
        steps.after_failure = self.stop_daemon

    def start_daemon(self, **variables):
        self.stop_daemon()
        self.daemon = Daemon(self, variables)
        self.daemon.has_started.wait()
        if not self.daemon.is_ready:
            raise Failed("the daemon did not start")

    def stop_daemon(self):
        daemon, self.daemon = self.daemon, None
        if daemon:
            daemon.stop()

    def workers(self):
        """{role: process id}"""
        listing = self.steps.output_of(self.kit / "bin/latent", "workers", "--json", environment=self.environment)
        return {worker["role"]: worker.get("pid") for worker in json.loads(listing)}

    def checkpoint(self, recipe):
        folder = self.scratch / "checkpoints" / f"{recipe.parents[1].name}-{recipe.name}"
        if not folder.exists():
            partial = folder.with_name(folder.name + ".partial")
            self.steps.run(sys.executable, "-B", CONFORMANCE / "synth.py", recipe, partial)
            partial.rename(folder)
        return folder

    def remove_checkpoints(self):
        self.stop_daemon()
        for folder in "checkpoints", "home/.cache":
            shutil.rmtree(self.scratch / folder, ignore_errors=True)

    def case(self, name):
        family, _, own_name = name.partition("/")
        folder = CONFORMANCE / family / "cases" / own_name
        return Case(name, folder, json.loads((folder / "case.json").read_text()))

    def cases(self, family="*"):
        folders = sorted(CONFORMANCE.glob(f"{family}/cases/*"))
        return [self.case(f"{folder.parts[-3]}/{folder.name}") for folder in folders]

    def run(self, job, *options):
        """Returns what the job printed, and its report."""
        model = self.checkpoint(job.recipe)
        if not self.daemon:
            self.start_daemon()
        printed, report = self.scratch / "printed", self.scratch / "report.json"
        command = [self.kit / "bin/latent", *job.arguments, "--model", model, "--fresh", "--report", report, *options]
        with printed.open("w") as stdout:
            self.steps.run(*command, stdout=stdout, environment=self.environment)
        if self.daemon.deaths:  # the job was tried again, which would hide a fault that comes and goes
            raise Failed(self.daemon.deaths[0])
        return printed.read_bytes(), json.loads(report.read_text())

    def trace(self, job, precision):
        """Takes a job or a case. Returns its traced tensors, and what it printed."""
        if isinstance(job, Case):
            job = Job(job.recipe, conform.arguments_of(job.folder))
        trace, results = self.scratch / "trace.safetensors", self.scratch / "results"
        trace.unlink(missing_ok=True)
        shutil.rmtree(results, ignore_errors=True)
        printed, _ = self.run(job, "--precision", precision, "--trace", trace, "-o", f"{results}/")
        return conform.read_tensors(trace), printed
