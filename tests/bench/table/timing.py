"""Timing a job of ours or a peer's command, and printing the result as a row of docs/performance.md's table."""

import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.measuring import new_daemon, output_of, peak_bytes

PRECISIONS = ["f32", "bf16", "int8", "int4"]
BYTES_PER_WEIGHT = {"bf16": 2, "int8": 1, "int4": 4.5 / 8}
MOST_RUNS, ENOUGH_SECONDS = 3, 20
# Without bf16 instructions, PyTorch's GEMMs in bf16 run at a seventh of their speed in f32.
GEMM_DTYPES = ["float32", *(["bfloat16"] if "bf16" in Path("/proc/cpuinfo").read_text() else [])]
GEMV_DTYPES = ["float32", "bfloat16"]
HEADER = "| job | run as | seconds | GB | of ceiling | peer | speed-up |\n|---|---|---|---|---|---|---|"


@dataclass
class Run:
    """A job on a loaded model. `stages` gives the seconds and the FLOP of each stage by its name."""

    seconds: float
    memory: int
    ceiling: float
    stages: dict
    output: bytes = b""

    @property
    def flops(self):
        return sum(stage["flops"] for stage in self.stages.values())

    def repeating(self, times):
        """The run as it would be if each stage named in `times` ran that many times over."""
        stages = {
            name: {measure: times.get(name, 1) * amount for measure, amount in stage.items()}
            for name, stage in self.stages.items()
        }
        added = sum(stages[name]["seconds"] - self.stages[name]["seconds"] for name in times)
        return Run(self.seconds + added, self.memory, self.ceiling, stages)


@dataclass
class Figure:
    name: str
    seconds: float
    memory: int
    share: float | None = None
    is_extrapolated: bool = False

    @property
    def time(self):
        return "~" * self.is_extrapolated + (f"{self.seconds:,.0f}" if self.seconds >= 100 else f"{self.seconds:#.3g}")


def arithmetic_bound(name, run, is_extrapolated=False):
    return Figure(name, run.seconds, run.memory, run.flops / run.seconds / run.ceiling, is_extrapolated)


def print_rows(job, rows):
    """Each row is our figure, and its peer's or None. A peer is named beside the first row that it is compared with."""
    previous = None
    for ours, peer in rows:
        named = f"{peer.name}: {peer.time} s, {peer.memory / 1e9:.1f} GB" if peer and peer is not previous else ""
        share = f"{ours.share:.0%}" if ours.share else ""
        gain = f"{peer.seconds / ours.seconds:.1f}x" if peer else ""
        cells = [job, ours.name, ours.time, f"{ours.memory / 1e9:.1f}", share, named, gain]
        print("|" + "".join(f" {cell} |" if cell else " |" for cell in cells))
        job, previous = "", peer


def median_of(measure):
    """A short measurement is taken three times. A long one averages the machine's noise by itself."""
    first = measure()
    if first.seconds >= ENOUGH_SECONDS:
        return first
    runs = [first, *(measure() for _ in range(MOST_RUNS - 1))]
    return sorted(runs, key=lambda run: run.seconds)[MOST_RUNS // 2]


def run_command(daemon, job):
    """Its report, and the file that it wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--state", daemon.state, "--report", f"{scratch}/report.json", "-o", f"{scratch}/", "-q"]
        output_of(*daemon.programs.command(*job, *flags))
        report = json.loads(Path(scratch, "report.json").read_text())
        report["stages"] = {name: stage for role in report["stages"].values() for name, stage in role.items()}
        return report, Path(report["saved"]).read_bytes()


def time_job(job, warm_up, ceiling):
    """`warm_up` is a small job that loads the model. Each run has a new daemon, so that it finds nothing cached."""

    def once():
        with new_daemon() as daemon:
            run_command(daemon, warm_up)
            before = ceiling()
            report, output = run_command(daemon, job)
            memory = peak_bytes(daemon.process.pid)
            return Run(report["seconds"], memory, statistics.mean([before, ceiling()]), report["stages"], output)

    with new_daemon() as daemon:
        run_command(daemon, warm_up)  # converts the weights, whose memory is not the job's
    run = median_of(once)
    stages = ", ".join(f"{name} {stage['seconds']:.2f} s" for name, stage in run.stages.items())
    print(f"  {run.seconds:.2f} s at a ceiling of {run.ceiling / 1e9:.0f} G a second: {stages}", file=sys.stderr)
    return run


def output_and_memory(*command):
    with tempfile.NamedTemporaryFile("r") as kilobytes:
        return output_of("time", "--format=%M", "--output", kilobytes.name, *command), 1024 * int(kilobytes.read())


def fastest_peer(name, command, dtypes, is_extrapolated=False):
    """The command takes a PyTorch dtype as its last argument, and prints the seconds of the job on a loaded model."""
    figures = []
    for dtype in dtypes:
        seconds, memory = output_and_memory(*command, dtype)
        precision = {"float32": "f32", "bfloat16": "bf16"}[dtype]
        figures.append(Figure(f"{name}, {precision}", float(seconds), memory, is_extrapolated=is_extrapolated))
        print(f"  {figures[-1].name}: {figures[-1].time} s", file=sys.stderr)
    return min(figures, key=lambda figure: figure.seconds)
