"""Check the CUDA backend on a GPU. It needs only NumPy, and the archive that `make gpu-kit` makes."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

from conformance import conform

CONFORMANCE = Path(conform.__file__).parent
PROMPT = "a red fox under an old oak"
# The recipe, the job, and the target in seconds on an H100. Breeze's is for each second of speech.
TIMED = {
    "harmon": ("0.5b", ["imagine", PROMPT], 2),
    "llamagen": ("xl", ["imagine", "207"], 1.2),
    "chameleon": ("7b", ["imagine", PROMPT], 7),
    "bagel": ("7b", ["imagine", PROMPT, "--width", "512", "--height", "512", "--steps", "20"], 2.2),
    "breeze": ("3b", ["speak", "Hello river.", "--max-tokens", "125"], 1 / 6),
}


def program_faults(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    return [(result.stdout + result.stderr)[-2000:]] if result.returncode else []


def check_operations(kit):
    for program in sorted(kit.glob("tests/test_*")):
        yield program.name, program_faults(program)
    if not shutil.which("compute-sanitizer"):
        print("compute-sanitizer is not on the PATH, and so is left out")
        return
    for tool in "memcheck", "racecheck", "synccheck":
        # One test asks for more memory than there is.
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        yield tool, program_faults("compute-sanitizer", *options, kit / "tests/test_gpu")


def check_cases(kit, family):
    for file in sorted(CONFORMANCE.glob(f"{family or '*'}/cases/*/case.json")):
        about = json.loads(file.read_text())
        if about["recipe"].startswith("tiny") != bool(family):
            yield (
                f"{file.parents[2].name}/{file.parent.name}",
                conform.faults_of(file.parent, about, kit / "bin/latent"),
            )


def seconds_of(command):
    start = time.monotonic()
    subprocess.run(command, check=True)
    return time.monotonic() - start


def time_job(kit, model, job, scratch):
    """The median of three on a running daemon, after one that loads the model."""
    result, state = scratch / ("result.wav" if job[0] == "speak" else "result.png"), scratch / "state"
    with subprocess.Popen([kit / "bin/latentd", "--state", state], stderr=subprocess.PIPE, text=True) as daemon:
        try:
            print(daemon.stderr.readline(), end="")
            command = [kit / "bin/latent", *job, "-m", model, "--seed", "1", "--state", state, "-q", "-o", result]
            seconds = statistics.median([seconds_of(command) for _ in range(4)][1:])
        finally:
            daemon.terminate()
            print(daemon.stderr.read(), end="")
    if job[0] != "speak":
        return seconds
    with wave.open(str(result)) as sound:
        return seconds * sound.getframerate() / sound.getnframes()


def check(kit, family, scratch):
    if not family:
        yield from check_operations(kit)
    yield from check_cases(kit, family)
    if family:
        recipe, job, target = TIMED[family]
        for folder in conform.CHECKPOINTS.glob("*/"):
            if folder.is_dir() and folder.name.rpartition("-")[0] != f"{family}-{recipe}":
                shutil.rmtree(folder)
        seconds = time_job(kit, conform.checkpoint_for(CONFORMANCE / family / "recipes" / recipe), job, scratch)
        print(f"{family} {recipe}, synthetic weights: {seconds:.3f} s, against {target:.3f} s as an H100's target")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--family", choices=TIMED, help="test and time it at published size, in place of the rest")
    args = parser.parse_args()
    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi", "--list-gpus"], check=False)
    passed = failed = 0
    with tempfile.TemporaryDirectory() as folder:
        scratch, kit = Path(folder), Path(folder, "kit")
        kit.mkdir()
        subprocess.run(["tar", "-xzf", args.kit, "-C", kit], check=True)
        conform.CHECKPOINTS = scratch / "checkpoints"
        libraries = ":".join(filter(None, [f"{kit}/carried", os.environ.get("LD_LIBRARY_PATH")]))
        os.environ.update(LD_LIBRARY_PATH=libraries, LATENT_DEVICE=args.device, LATENT_TEST_DEVICE=args.device)
        os.environ.update(LATENT_STATE=f"{scratch}/private", LATENT_KERNELS="cuda", XDG_CACHE_HOME=f"{scratch}/cache")
        for name, faults in check(kit, args.family, scratch):
            print("FAIL" if faults else "ok  ", name, *faults, sep="\n     " if faults else " ")
            passed, failed = passed + (not faults), failed + bool(faults)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
