"""The first part of every run: the kit, the machine, NVIDIA's libraries and the card."""

import hashlib
import json
import os
import platform
import re
import shutil
import sys
import tarfile
from pathlib import Path

from gpu.check.steps import Failed, Skipped

ROOT = Path(__file__).resolve().parents[3]
CARD_FACTS = "index,name,compute_cap,driver_version,memory.total,memory.used,compute_mode,mig.mode.current"
CUBLAS_VERSION = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).cublasLtGetVersion())"


def check_kit(rig, archive):
    if not archive.exists():
        raise Failed(f"there is no {archive}; `make gpu-kit` packs it, on a machine with nvcc")
    with tarfile.open(archive) as kit:  # tar itself might lack xz
        kit.extraction_filter = getattr(tarfile, "data_filter", None)
        kit.extractall(rig.kit)
    listed = [line.split("  ", 1) for line in (rig.kit / "sources.sha256").read_text().splitlines()]
    changed = [
        name
        for digest, name in listed
        if not (ROOT / name).exists() or hashlib.sha256((ROOT / name).read_bytes()).hexdigest() != digest
    ]
    if changed:
        raise Failed(f"it was packed before a change to {', '.join(changed[:5])}; run `make gpu-kit` again")
    return (rig.kit / "build.txt").read_text().strip()


def describe_machine(rig):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"Linux {platform.release()} on {platform.machine()}, {' '.join(platform.libc_ver())}, "
        f"Python {platform.python_version()}; {len(os.sched_getaffinity(0))} cores, {memory / 1e9:.0f} GB of memory, "
        f"{shutil.disk_usage(rig.scratch).free / 1e9:.0f} GB free in the temporary folder"
    )


def describe_cards(rig):
    if not shutil.which("nvidia-smi"):
        raise Skipped("nvidia-smi is not on the PATH")
    try:
        return rig.steps.output_of("nvidia-smi", f"--query-gpu={CARD_FACTS}", "--format=csv").strip()
    except Failed as reason:  # it may merely be too old for one of the facts
        raise Skipped(reason) from None


def library_folders(rig):
    """Where NVIDIA's libraries may be without the loader's knowing: in a toolkit, a container, WSL, or pip's wheels."""
    folders = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64"), *Path("/usr/local").glob("cuda*/lib64")]
    folders += [Path("/usr/local/nvidia/lib64"), Path("/usr/lib/wsl/lib")]
    packages = list(sys.path)
    if shutil.which("python3"):
        packages += rig.steps.output_of("python3", "-c", "import sys; print(*sys.path, sep='\\n')").splitlines()
    return folders + [folder for path in packages for folder in sorted(Path(path).glob("nvidia/*/lib"))]


def loaded_libraries(rig):
    """{name: its path, or "not found"}"""
    programs = [*rig.kit.glob("bin/*"), *rig.kit.glob("lib/latentd/*")]
    listing = rig.steps.output_of("ldd", *programs, environment=rig.environment)
    return dict(re.findall(r"^\s+(\S+) => (.*?)(?: \(0x\w+\))?$", listing, re.M))


def find_libraries(rig):
    notes, folders = [], library_folders(rig)
    for name in [name for name, path in loaded_libraries(rig).items() if path == "not found"]:
        if folder := next((folder for folder in folders if (folder / name).exists()), None):
            rig.environment["LD_LIBRARY_PATH"] += f":{folder}"
            notes.append(f"{name} is in {folder}, which latentd will need in LD_LIBRARY_PATH")
    libraries = loaded_libraries(rig)
    for name, path in libraries.items():
        if name.startswith("libcublasLt") and path != "not found":
            notes.append(f"cuBLAS {rig.steps.output_of(sys.executable, '-c', CUBLAS_VERSION, path).strip()}")
    missing = [how_to_get(name) for name, path in libraries.items() if path == "not found"]
    if missing:
        raise Failed("\n".join(missing + notes))
    return "\n".join(notes)


def how_to_get(library):
    if library.startswith("libcuda."):
        return f"{library} is missing: install NVIDIA's driver, or give the container a GPU"
    if library.startswith("libcublas"):
        release = library.rpartition(".")[2]
        wheel = "nvidia-cublas-cu12" if release == "12" else f"nvidia-cublas=={release}.*"
        return f"{library} is missing: install the cuBLAS of CUDA {release}, as `pip install '{wheel}'` does"
    return f"{library} is missing"


def check_device(rig):
    """The backend's own view: it refuses an old driver or card, and tries shareable memory out."""
    card = rig.card = json.loads(rig.steps.output_of(rig.kit / "tests/probe", rig.device, environment=rig.environment))
    mode = "exclusive to one process" if card["exclusive"] else "open to several processes"
    sharing = f"not shareable ({card['sharing_error']})" if card.get("sharing_error") else "shareable"
    return f"{rig.device} is {mode}; its {card['memory'] / 1e9:.1f} GB of memory are {sharing}"


def check_first_job(rig):
    """Its worker compares some operations with the CPU's first. It takes few kernels, so that little can stop it."""
    rig.trace(rig.case("smolvlm/ask-text"), "bf16")


def probe(rig, archive):
    """Says whether the GPU can be used at all, and sets whether jobs run on it."""
    step = rig.steps.step
    has_kit = step("kit", 60, check_kit, rig, archive)
    step("machine", 10, describe_machine, rig)
    step("cards", 30, describe_cards, rig)
    if not (has_kit and step("libraries", 60, find_libraries, rig) and step("device", 60, check_device, rig)):
        return False
    # A card that is newer than the kit compiles the kernels now.
    rig.runs_jobs = step("a first job", 120, check_first_job, rig)
    return True
