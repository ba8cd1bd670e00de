"""The parts that check the backend's arithmetic and memory. The number in each step is its limit in seconds."""

import os
import re
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from conformance import conform
from gpu.check import drift
from gpu.check.steps import Failed, Skipped

# A tensor that has passed through a backbone and follows from no choice, as in tests/conformance/test_cases.py.
INTEGER_CASES = {"harmon/ask-wide": "hidden", "chameleon/ask-text": "hidden", "breeze/mxfp4": "backbone_hidden"}
INT8_TO_BF16_DRIFT, MAX_INT4_DRIFT = 10, 0.3


def fail_for(faults):
    if faults:
        raise Failed("\n".join(faults))


def unit_tests(rig):
    """test_gpu comes first, as it reaches every kernel."""
    return sorted(rig.kit.glob("tests/test_*"), key=lambda program: (program.name != "test_gpu", program))


def check_program(rig, *command):
    rig.steps.run(*command, environment=rig.environment)


def operations(rig):
    for program in unit_tests(rig):
        rig.steps.step(program.name, 90, check_program, rig, program)


def check_f32(rig, case):
    """Returns the trace, and how it differs from the published code's."""
    traced, printed = rig.trace(case, "f32")
    return traced, [f"at f32, {fault}" for fault in conform.faults_in(case.folder, case.about, traced, printed)]


def check_case(rig, case):
    """A case stores only some of the tensors. Our own f32, once it matches those, supplies the others."""
    exact, faults = check_f32(rig, case)
    exact |= conform.read_tensors(case.folder / "expect.safetensors")
    drifted, note = drift.judge(rig.trace(case, "bf16")[0], exact)
    fail_for(faults + [f"at bf16, {fault}" for fault in drifted])
    return f"f32 matches upstream; bf16 keeps {note}"


def check_integers(rig, case, name):
    """One GEMM's rounding is up to nine times as coarse at int8 as at bf16."""
    exact, *rounded = (rig.trace(case, precision)[0][name][:1] for precision in ("f32", "bf16", "int8", "int4"))
    bf16, int8, int4 = (conform.relative_error(values, exact) for values in rounded)
    note = f"{name} drifts by {bf16:.1e} at bf16, {int8:.1e} at int8 and {int4:.1e} at int4"
    if not (bf16 < int8 < INT8_TO_BF16_DRIFT * bf16 and int8 < int4 < MAX_INT4_DRIFT):
        raise Failed(f"{note}; int8 may drift {INT8_TO_BF16_DRIFT} times as far as bf16, and int4 by {MAX_INT4_DRIFT}")
    return note


def models(rig):
    for case in rig.cases():
        if case.is_tiny:
            rig.steps.step(case.name, 45, check_case, rig, case)
    for case, name in INTEGER_CASES.items():
        rig.steps.step(f"{case} in integers", 45, check_integers, rig, rig.case(case), name)


def shared_weights(workers):
    """The size of each weight that two or more of the workers map.

    A worker that maps a shared weight holds the socket that serves it, whose name gives its size (cuda/memory.c).
    """
    sizes = dict(re.findall(r"(\d+) @latentd-gpu-\d+-\d+-([0-9a-f]+)-[0-9a-f]{32}", Path("/proc/net/unix").read_text()))
    holders = Counter()
    for pid in workers.values():
        held = set()
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                held.add(os.readlink(descriptor))
        holders.update(held)
    return [int(size, 16) for inode, size in sizes.items() if holders[f"socket:[{inode}]"] > 1]


def check_shared(rig, case):
    fail_for(check_f32(rig, case)[1])
    sizes = shared_weights(rig.workers())
    if not sizes:
        raise Failed("the card's memory is shareable, but no two workers map one weight")
    return sizes


def replace_worker(rig, role):
    old = rig.workers()[role]
    os.kill(old, signal.SIGKILL)
    while not rig.daemon.deaths or rig.workers().get(role) in (old, None):
        time.sleep(0.1)
    rig.daemon.deaths.clear()


def check_sharing(rig, case):
    """BAGEL's text and head roles map both experts, and text comes to them first."""
    if reason := rig.card.get("sharing_error"):
        raise Skipped(f"each worker has its own copy, as the driver refuses {reason}")
    rig.stop_daemon()
    before = check_shared(rig, case)
    replace_worker(rig, "text")
    after = check_shared(rig, case)
    if sorted(before) != sorted(after):
        raise Failed(f"{len(before)} weights were shared, but {len(after)} after the text worker was replaced")
    return f"{len(before)} weights of {sum(before) / 1e6:.1f} MB are held once, and outlast the worker that made them"


def sharing(rig):
    """A card shares nothing smaller than 2 MB, so this needs published widths. The emulation shares a page."""
    case = rig.case("bagel/edit" if rig.is_tiny else "bagel/7b-2layer-edit")
    rig.steps.step(case.name, 150, check_sharing, rig, case)
    rig.remove_checkpoints()


def find_sanitizer():
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=f"{toolkit}/bin")


def check_sanitized(rig, tool, program):
    # cuBLAS's kernels would take most of the time, and some have "kernel_" inside their names. The tests ask for more
    # memory than there is, which is an error of the API's.
    options = ["--tool", tool, "--kernel-name", "regex=^kernel_", "--report-api-errors", "no", "--print-limit", 5]
    output = []
    try:
        rig.steps.run(
            find_sanitizer(), *options, "--error-exitcode", 1, program, environment=rig.environment, lines=output
        )
    except Failed:
        if any("Device not supported" in line for line in output):
            raise Skipped("compute-sanitizer does not support this device") from None
        raise


def sanitizers(rig):
    """memcheck has all the tests. The others are slow, and have those whose kernels use shared memory."""
    if not find_sanitizer():
        rig.steps.record("skip", "sanitizers", "compute-sanitizer is neither on the PATH nor in $CUDA_HOME/bin")
        return
    for tool in "memcheck", "synccheck", "racecheck":
        for program in unit_tests(rig):
            if tool == "memcheck" or program.name in ("test_gpu", "test_attention", "test_fused", "test_sampling"):
                rig.steps.step(f"{tool} {program.name}", 120, check_sanitized, rig, tool, program)
