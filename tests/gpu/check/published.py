"""A part for each family at published size, on synthetic weights: its cases, and a job that is checked and timed."""

import shutil
import time
import wave
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from conformance.conform import relative_error
from conformance.synth import weight_bytes
from gpu.check import drift
from gpu.check.parts import check_case, fail_for
from gpu.check.rig import CONFORMANCE, Job
from gpu.check.steps import Failed, Skipped

PROMPT = "a red fox under an old oak"
WORKING_BYTES = 5e9  # of the card's, for four contexts, the KV cache and a decoder's activations
TIMED_RUNS = 3
LISTED_KERNELS = 12
# Speech is decoded in f32, in chunks that depend on timing. Other chunks may move a 16-bit sample by one.
SOUND_TOLERANCE = 1e-3


@dataclass
class Family:
    recipe: str
    timed: list
    target: float  # seconds on an H100; for speech, seconds for each second of it
    # Drift grows with the steps, and one choice that differs ends a comparison. So bf16 is compared with f32 on a job
    # of few steps, or on a greedy one.
    compared: list
    tiny_case: str
    tiny_options: list


SMALL = ["--width", 32, "--height", 32]
GREEDY = ["--temperature", 0]
BAGEL_PICTURE = ["imagine", PROMPT, "--width", 512, "--height", 512]
FAMILIES = {
    "harmon": Family(
        recipe="0.5b",
        timed=["imagine", PROMPT],
        target=2,
        compared=["imagine", PROMPT, "--steps", 3],
        tiny_case="ask-wide",
        tiny_options=[*SMALL, "--steps", 3, "--diffusion-steps", 4],
    ),
    "llamagen": Family(
        recipe="xl",
        timed=["imagine", "207"],
        target=1.2,
        compared=["imagine", "207", *GREEDY],
        tiny_case="class-filter",
        tiny_options=["--width", 16, "--height", 16],
    ),
    "breeze": Family(
        recipe="3b",
        timed=["speak", "Hello river.", "--max-tokens", 125],
        target=1 / 6,
        compared=["speak", "Hello river.", "--max-tokens", 8, *GREEDY],
        tiny_case="mxfp8",
        tiny_options=["--max-tokens", 2],
    ),
    "chameleon": Family(
        recipe="7b",
        timed=["imagine", PROMPT],
        target=7,
        compared=["ask", PROMPT, "--max-tokens", 2, *GREEDY],
        tiny_case="ask-text",
        tiny_options=[],
    ),
    "bagel": Family(
        recipe="7b",
        timed=[*BAGEL_PICTURE, "--steps", 20],
        target=2.2,
        compared=[*BAGEL_PICTURE, "--steps", 3],
        tiny_case="ask-text",
        tiny_options=[*SMALL, "--steps", 3],
    ),
}


@dataclass
class Run:
    seconds: float
    stages: dict
    result: bytes | np.ndarray  # a picture's file, or a sound's samples
    sound_seconds: float = 0


def make_weights(rig, recipe):
    needed, free = weight_bytes(recipe), shutil.disk_usage(rig.scratch).free
    if needed + WORKING_BYTES > rig.card["memory"]:
        raise Skipped(f"{needed / 1e9:.1f} GB of weights and a job do not fit the card at bf16")
    if needed > 0.8 * free:
        raise Skipped(f"{needed / 1e9:.1f} GB of weights do not fit the temporary folder, which TMPDIR moves")
    rig.checkpoint(recipe)
    return f"{needed / 1e9:.1f} GB"


def check_drift(rig, job):
    """The family's cases have tied f32 to the published code."""
    (traced, _), (exact, _) = (rig.trace(job, precision) for precision in ("bf16", "f32"))
    faults, note = drift.judge(traced, exact)
    fail_for(faults)
    return note


def check_whole(rig, job):
    """The job that is timed, with nothing left out."""
    rig.stop_daemon()
    traced, _ = rig.trace(job, "bf16")
    fail_for([f"{name} is not finite" for name, values in traced.items() if not np.isfinite(values).all()])
    result = traced["audio" if job.arguments[0] == "speak" else "image.0"]
    if (result == result[0]).all():
        raise Failed("its result is flat")


def run_once(rig, job):
    is_speech = job.arguments[0] == "speak"
    result = rig.scratch / ("result.wav" if is_speech else "result.png")
    result.unlink(missing_ok=True)
    began = time.monotonic()
    _, report = rig.run(job, "--precision", "bf16", "-o", result)
    seconds = time.monotonic() - began
    if not is_speech:
        return Run(seconds, report["stages"], result.read_bytes())
    with wave.open(str(result)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
        return Run(seconds, report["stages"], samples, len(samples) / sound.getframerate())


def is_same(a, b):
    if isinstance(a, bytes):
        return a == b
    return a.shape == b.shape and relative_error(a, b) <= SOUND_TOLERANCE


def describe_time(rig, family, run):
    if run.sound_seconds:
        spent = run.seconds / run.sound_seconds
        figure, target = f"{1 / spent:.2f}x real time over {run.sound_seconds:.1f} s", f"{1 / family.target:g}x"
    else:
        spent, figure, target = run.seconds, f"{run.seconds:.3f} s", f"{family.target:g} s"
    if rig.is_tiny:
        return f"{figure} on a tiny model, which has no target"
    return f"{figure} on synthetic weights, which {'meets' if spent <= family.target else 'misses'} an H100's {target}"


def describe_stages(run):
    lines = ["by stage, where roles may overlap:"]
    for role, stages in run.stages.items():
        for name, spent in stages.items():
            rate = spent["flops"] / max(spent["seconds"], 1e-9) / 1e12
            lines.append(f"  {role:8}{name:20}{spent['seconds']:9.3f} s{rate:9.1f} TFLOP/s")
    return lines


def time_job(rig, name, job, runs):
    """The first run fills the prefix cache, which changes a prompt's GEMMs and so may change the result."""
    run_once(rig, job)
    runs += sorted((run_once(rig, job) for _ in range(TIMED_RUNS)), key=lambda run: run.seconds)
    median = runs[TIMED_RUNS // 2]
    figure = describe_time(rig, FAMILIES[name], median)
    lines = [f"{figure} (the median of {', '.join(f'{run.seconds:.3f}' for run in runs)} s)", *describe_stages(median)]
    if not all(is_same(run.result, median.result) for run in runs):
        raise Failed("\n".join(["the same job gave different results, as a race would make it", *lines]))
    rig.figures.append(f"{name}: {figure}")
    return "\n".join(lines)


def describe_launches(launches):
    """`launches` has each role's lines, as workers/kernels/cuda/profile.h gives them."""
    counts, microseconds = Counter(), Counter()
    for role, lines in launches.items():
        for line in lines:
            kernel, *sizes, spent = line.rsplit(" ", 4)
            for key in (kernel,), (kernel, role, " x ".join(sizes)):
                counts[key] += 1
                microseconds[key] += float(spent)
    if not counts:
        raise Failed("the workers wrote no profile")
    total = sum(spent for key, spent in microseconds.items() if len(key) == 1)
    lines = [f"{sum(map(len, launches.values()))} launches in {total / 1e6:.3f} s, each timed alone and without graphs"]
    for title, length in ("by kernel:", 1), ("by role and grid, or for cuBLAS rows x outputs x depth:", 3):
        lines.append(title)
        for key in [key for key, _ in microseconds.most_common() if len(key) == length][:LISTED_KERNELS]:
            spent, count = microseconds[key], counts[key]
            lines.append(
                f"  {' '.join(key):58}{spent / 1e3:10.1f} ms{spent / total:5.0%}{count:8} x{spent / count:9.1f} us"
            )
    return "\n".join(lines)


def profile_job(rig, job, timed_runs):
    folder = rig.scratch / "profile"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    rig.start_daemon(LATENT_GPU_PROFILE=str(folder))
    run_once(rig, job)
    files = {role: Path(folder, str(pid)) for role, pid in rig.workers().items()}
    starts = {role: file.stat().st_size for role, file in files.items() if file.exists()}
    run = run_once(rig, job)
    note = describe_launches({role: files[role].read_text()[start:].splitlines() for role, start in starts.items()})
    if timed_runs and not is_same(run.result, timed_runs[0].result):
        raise Failed(f"without graphs the job gave another result\n{note}")
    return note


def check_cases(rig, name):
    tiny_case = rig.case(f"{name}/{FAMILIES[name].tiny_case}")
    for case in [tiny_case] if rig.is_tiny else [case for case in rig.cases(name) if not case.is_tiny]:
        rig.steps.step(case.name, 120, check_case, rig, case)
    rig.stop_daemon()


def with_options(arguments, options):
    """After the task and the prompt come flags and their values. `options` override those."""
    pairs = arguments[2:] + options
    return [*arguments[:2], *chain(*dict(zip(pairs[::2], pairs[1::2], strict=True)).items())]


def check_family(rig, name):
    family, step = FAMILIES[name], rig.steps.step
    recipe = CONFORMANCE / name / "recipes" / ("tiny" if rig.is_tiny else family.recipe)
    options = [*(family.tiny_options if rig.is_tiny else []), "--seed", 1]
    job, compared = (Job(recipe, with_options(arguments, options)) for arguments in (family.timed, family.compared))
    check_cases(rig, name)
    runs = []
    job_steps = [
        ("the whole job", 150, check_whole, rig, job),
        ("time", 120, time_job, rig, name, job, runs),
        ("bf16 against f32", 120, check_drift, rig, compared),
        ("profile", 150, profile_job, rig, job, runs),
    ]
    needs_weights = any(rig.steps.is_chosen(arguments[0]) for arguments in job_steps)
    if step("weights", 240, make_weights, rig, recipe, is_needed=needs_weights):
        for arguments in job_steps:
            step(*arguments)
    rig.remove_checkpoints()
