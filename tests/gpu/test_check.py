"""`make check-gpu` itself, on the emulated GPU with tiny models, so that a real card need not find its bugs."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from conformance import synth
from gpu.check import drift
from gpu.check.published import FAMILIES, Run, describe_time
from gpu.check.report import Report
from harness import BUILD, CONFORMANCE, read_until

ROOT = Path(__file__).resolve().parents[2]
slow = pytest.mark.slow


def make(*arguments):
    return ["env", "-u", "MAKEFLAGS", "make", "-C", ROOT, "NVCC=", f"BUILD={os.path.relpath(BUILD, ROOT)}", *arguments]


@pytest.fixture(scope="session")
def kit(tmp_path_factory):
    archive = tmp_path_factory.mktemp("kit") / "kit.tar"
    subprocess.run(make("emulated-gpu-kit", f"GPU_KIT={archive}"), check=True)
    return archive


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Its name has a space, as a user's may. A run must leave nothing in it, and no process that was started there."""
    folder = tmp_path / "a user's scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert list(folder.iterdir()) == []
    assert str(folder) not in subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout


def command(kit, parts, options, *variables):
    settings = [f"GPU_KIT={kit}", f"REPORT={Path.cwd()}/report.txt", f"PYTHON={sys.executable}", f"PARTS={parts}"]
    return make("check-gpu", *settings, f"OPTIONS={options}", *variables)


def check(kit, parts, options="", *variables, passes=True, size="--tiny"):
    """Returns the report. The emulation needs longer than a card."""
    options = f"{size} --limit 900 {options}"
    result = subprocess.run(command(kit, parts, options, *variables), capture_output=True, text=True, timeout=3000)
    assert (result.returncode == 0) == passes, result.stdout[-4000:] + result.stderr
    report = Path("report.txt").read_text()
    assert str(Path.cwd()) not in report
    assert str(ROOT) not in report
    assert "Traceback" not in report
    assert re.search(r"\n\d+ passed, \d+ failed, \d+ skipped, \d+ undone\n$", report)
    return report


def with_file(kit, name, content):
    """A copy of the kit in which that file is another."""
    Path("member").write_bytes(content)
    shutil.copyfile(kit, "changed.tar")
    with tarfile.open("changed.tar", "a") as archive:
        archive.add("member", name)
    return Path("changed.tar").resolve()


def install_program(name, script, monkeypatch):
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
    Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=":")


@slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_checked_timed_and_profiled(family, kit):
    report = check(kit, family)
    for step in f"{family}/", "the whole job", "time", "bf16 against f32", "profile":
        assert f"ok     {family}: {step}" in report
    assert re.search(r"text +[a-z ]+ +[\d.]+ s +[\d.]+ TFLOP/s", report)
    assert re.search(r"\n +kernel_\w+ +[\d.]+ ms +\d+% +\d+ x +[\d.]+ us\n", report)
    assert "H100" not in report


@slow
@pytest.mark.parametrize(("parts", "only"), [("operations", "conv1d"), ("models", "harmon/ask-wide"), ("sharing", "/")])
def test_a_part_passes(parts, only, kit):
    assert f"ok     {parts}: " in check(kit, parts, f"--only {only}")


@pytest.mark.full
def test_every_step_of_the_long_parts_passes(kit):
    assert " 0 undone" in check(kit, "operations models", "", "MINUTES=120")


@slow
def test_a_wrong_kernel_fails_at_both_precisions(kit, monkeypatch):
    """The workers' own check does not reach this kernel."""
    monkeypatch.setenv("EMULATED_GPU_DEFECT", "skips:clip_norm")
    report = check(kit, "models", "--only bagel/imagine-channel", passes=False)
    assert "FAIL   models: bagel/imagine-channel: at f32, " in report
    assert "at bf16, image.0: error" in report


@slow
def test_a_timed_job_must_give_one_result(kit, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_DEFECT", "race")
    report = check(kit, "bagel", passes=False)
    assert "FAIL   bagel: time: the same job gave different results" in report
    assert "FAIL   bagel: profile: without graphs the job gave another result" in report


@slow
def test_a_gpu_that_the_workers_refuse_still_has_its_operations_tested(kit, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_DEFECT", "mma")
    report = check(kit, "operations models", "--only test_gpu", passes=False)
    assert "a bf16 GEMV gives other results" in report
    assert "FAIL   operations: test_gpu" in report
    assert "undone models: it needs what failed in the probe" in report


@slow
def test_a_fault_is_not_hidden_by_a_second_attempt(kit, monkeypatch):
    Path("fault").touch()
    monkeypatch.setenv("EMULATED_GPU_FAULT", os.path.abspath("fault"))
    report = check(kit, "probe", passes=False)
    assert "FAIL   probe: a first job" in report
    assert "illegal memory access" in report


@slow
def test_a_hang_costs_only_its_own_step(kit, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_DEFECT", "hangs:unfold")
    report = check(kit, "models", "--limit 30 --only /reconstruct", passes=False)
    assert "FAIL   models: breeze/reconstruct: it had not ended after 30 s" in report
    assert "ok     models: chameleon/reconstruct" in report


@slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_a_report(how, kit, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_DEFECT", "hangs:unfold")
    arguments = ["env", "--default-signal", *command(kit, "operations", "--only conv1d")]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, start_new_session=True) as run:
        read_until(run.stdout, "       | [ RUN")  # which shows that output is live
        os.killpg(run.pid, how)
        assert "The report is" in run.stdout.read()
    assert run.returncode != 0
    assert "undone operations: test_conv1d: interrupted" in Path("report.txt").read_text()


@slow
def test_what_the_minutes_leave_undone_is_no_pass(kit):
    assert "undone bagel: the run's minutes are over" in check(kit, "bagel", "", "MINUTES=0.0001", passes=False)


@slow
def test_weights_that_are_not_shared_are_noticed(kit, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_REFUSES", "cuMemCreate")
    assert "skip   sharing: bagel/edit: each worker has its own copy" in check(kit, "sharing")
    monkeypatch.setenv("EMULATED_GPU_REFUSES", "cuMemCreate:1")  # the probe's one call succeeds
    assert "no two workers map one weight" in check(kit, "sharing", passes=False)


@slow
@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("EMULATED_GPU_REFUSES", "cudaGetDeviceCount", "driver is too old"),
        ("EMULATED_GPU_MODE", "exclusive", "MPS"),
        ("DEVICE", "cuda:2", "this machine has 2 GPUs"),
    ],
)
def test_the_probe_names_what_is_wrong_with_the_card(variable, value, words, kit, monkeypatch):
    monkeypatch.setenv(variable, value)
    report = check(kit, "bagel", passes=False)
    assert words in report
    assert "undone bagel" in report


@slow
def test_a_family_that_does_not_fit_the_card_is_skipped(kit, monkeypatch):
    install_program("nvidia-smi", "echo 0, Emulated, 9.0", monkeypatch)
    report = check(kit, "bagel", "--only weights", size="")
    assert "probe: cards: 0, Emulated, 9.0" in report
    assert "skip   bagel: weights: 29.5 GB of weights and a job do not fit the card" in report


def test_times_are_held_against_the_targets():
    rig = SimpleNamespace(is_tiny=False)
    assert describe_time(rig, FAMILIES["bagel"], Run(2.3, {}, b"")).endswith("misses an H100's 2.2 s")
    speech = describe_time(rig, FAMILIES["breeze"], Run(1.25, {}, b"", sound_seconds=10))
    assert speech == "8.00x real time over 10.0 s on synthetic weights, which meets an H100's 6x"
    assert all((CONFORMANCE / name / "recipes" / family.recipe).is_dir() for name, family in FAMILIES.items())


@slow
def test_a_stale_or_missing_kit_is_refused(kit):
    stale = with_file(kit, "sources.sha256", b"0  workers/kernels/ops.h\n")
    assert "packed before a change to workers/kernels/ops.h" in check(stale, "probe", passes=False)
    assert "`make gpu-kit` packs it" in check("absent.tar.gz", "probe", passes=False)


@slow
def test_cublas_is_found_in_pip_s_folder(kit, monkeypatch):
    library = Path("site/nvidia/cu99/lib/libcublasLt.so.99")
    library.parent.mkdir(parents=True)
    Path("blas.c").write_text("int cublasLtGetVersion(void) { return 990102; }")
    subprocess.run(["cc", "-shared", "-fPIC", "blas.c", f"-Wl,-soname,{library.name}", "-o", library], check=True)
    subprocess.run(["cc", "-shared", "-Wl,--no-as-needed", library, "-o", "user.so"], check=True)
    needing = with_file(kit, "lib/latentd/user.so", Path("user.so").read_bytes())
    assert "pip install 'nvidia-cublas==99.*'" in check(needing, "probe", passes=False)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    assert "cuBLAS 990102" in check(needing, "probe")


@slow
@pytest.mark.parametrize(
    ("ending", "verdict"),
    [('exec "$program"', "ok"), ("exit 1", "FAIL"), ("echo Device not supported; exit 1", "skip")],
)
def test_the_sanitizer_runs_on_our_kernels(ending, verdict, kit, monkeypatch):
    script = f'echo "$@" >{Path.cwd()}/arguments; for program; do :; done; {ending}'
    install_program("compute-sanitizer", script, monkeypatch)
    report = check(kit, "sanitizers", "--only test_conv1d", passes=verdict != "FAIL")
    assert f"{verdict:6} sanitizers: memcheck test_conv1d" in report
    (pattern,) = re.findall(r"--kernel-name regex=(\S+)", Path("arguments").read_text())
    sources = "".join(file.read_text() for file in (ROOT / "workers/kernels/cuda/kernels").iterdir())
    kernels = re.findall(r"^KERNEL (?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", sources, re.M)
    assert len(kernels) > 20
    assert [kernel for kernel in kernels if not re.search(pattern, kernel)] == []


def test_the_report_keeps_nothing_private(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ada Lovelace")
    monkeypatch.setattr(socket, "gethostname", lambda: "engine")
    report = Report(Path("report.txt"), {Path("/srv/secret plan"): "."})
    report.keep("/home/Ada Lovelace/x /srv/secret plan/a.c:3 '/data/ada/lib/b.so' /usr/lib/c.so harmon/ask on engine")
    report.keep("GPU-01234567-89ab-cdef-0123-456789abcdef 3 TFLOP/s")
    assert Path("report.txt").read_text() == (
        "~/x ./a.c:3 '.../b.so' /usr/lib/c.so harmon/ask on <host>\nGPU-<uuid> 3 TFLOP/s\n"
    )


def test_drift_is_judged_up_to_the_first_choice_that_differs():
    exact = {"hidden": np.ones((4, 8)), "text_ids": np.array([1, 2, 3, 4])}

    def faults(text_ids, wrong_row, value=2):
        hidden = np.full((4, 8), 1.01)
        hidden[wrong_row] = value
        return drift.judge({"hidden": hidden, "text_ids": np.array(text_ids)}, exact)[0]

    assert faults([1, 2, 3, 4], 3)
    assert faults([1, 9, 3, 4], 1)
    assert not faults([1, 9, 3, 4], 2)
    assert faults([1, 9, 3, 4], 2, np.nan)
    assert drift.judge({"text_ids": exact["text_ids"]}, exact)[0]
    assert drift.judge({"codes": np.array([1])}, {"codes": np.array([2])})[0] == ["there is nothing to compare"]


@slow
def test_weights_made_on_all_cores_are_the_same(monkeypatch):
    recipe = CONFORMANCE / "breeze/recipes/tiny-mxfp4"
    synth.synthesize(recipe, Path("serial"))
    monkeypatch.setattr(synth, "MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(synth, "PIECE", 10007)
    synth.synthesize(recipe, Path("parallel"))
    subprocess.run(["diff", "-r", "serial", "parallel"], check=True)
