"""What the benchmarks share: a daemon of their own, the machine's ceilings, and the memory of a tree of processes."""

import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from harness import BUILD, Daemon, Programs, children

KERNELS = BUILD / "bench/kernels"
PROMPT = "a dog on the left and a cat on the right"


@contextmanager
def new_daemon():
    with tempfile.TemporaryDirectory() as scratch, Daemon(Programs(BUILD), Path(scratch, "state")) as daemon:
        yield daemon


def output_of(*command):
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def seconds_of(action, *arguments):
    start = time.monotonic()
    action(*arguments)
    return time.monotonic() - start


def arithmetic_ceiling(kernel_set, precision):
    """In operations a second."""
    return 1e9 * float(output_of(KERNELS, "int8-ceiling" if "int" in precision else "ceiling", kernel_set, 0.05))


def memory_ceiling():
    """In bytes a second."""
    return 1e9 * float(output_of(KERNELS, "memory"))


def family_of(pid):
    return [pid] + [member for child in children(pid) for member in family_of(child)]


def bytes_in(file, name):
    return 1024 * int(re.search(rf"^{name}:\s+(\d+) kB", Path(file).read_text(), re.MULTILINE)[1])


def proportional_bytes(pid):
    return sum(bytes_in(f"/proc/{member}/smaps_rollup", "Pss") for member in family_of(pid))


def peak_bytes(pid):
    """The PSS now, plus what each process has given back since its peak. Sampling during a job would slow it."""
    statuses = [f"/proc/{member}/status" for member in family_of(pid)]
    return proportional_bytes(pid) + sum(bytes_in(file, "VmHWM") - bytes_in(file, "VmRSS") for file in statuses)


def verdict(met):
    return "met" if met else "MISSED"
