"""What the published implementation computes, through the real processes."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conformance.conform import faults_of, read_tensors
from harness import BUILD, HARMON, Programs, checkpoint, relative_error

# Upstream in bf16 against upstream in f32, on the 0.5b cases.
UPSTREAM_DRIFT = {
    "pixels": 0.0023, "vae_enc_mid": 0.012, "input_latent": 0.012, "enc": 0.009, "llm_in": 0.010, "llm_out": 0.021,
    "fused": 0.016, "z": 0.009, "head_out": 0.035, "tokens": 0.029, "latent": 0.029, "vae_dec_mid": 0.039,
    "image": 0.057, "hidden": 0.015, "logits": 0.015,
}  # fmt: skip


def about(case):
    return json.loads((HARMON / "cases" / case / "case.json").read_text())


CASES = sorted(folder.name for folder in (HARMON / "cases").iterdir())
TINY = [case for case in CASES if about(case)["recipe"].startswith("tiny")]
FULL = [pytest.param(case, marks=pytest.mark.full) for case in CASES if case not in TINY]


def run_case(programs, case, *options):
    folder = HARMON / "cases" / case
    noise = ["--noise", folder / "noise.safetensors"] if (folder / "noise.safetensors").exists() else []
    arguments = ["run", "-m", checkpoint(about(case)["recipe"]), "--job", folder / "job.json", *noise, *options]
    subprocess.run(programs.command(*arguments, "--trace", "trace", "-o", "results/", "-q"), check=True, timeout=3600)
    return read_tensors(Path("trace"))


@pytest.mark.parametrize("case", TINY + FULL)
def test_f32_matches_upstream(case, programs):
    assert faults_of(HARMON / "cases" / case, about(case), programs.bin / "latent") == []


@pytest.mark.parametrize("case", TINY)
def test_f32_matches_upstream_under_the_sanitizers(case, sanitized):
    assert faults_of(HARMON / "cases" / case, about(case), sanitized.bin / "latent") == []


@pytest.mark.parametrize("case", TINY + FULL)
def test_portable_kernels_match_upstream_as_closely_as_f32(case, programs):
    traced = run_case(programs, case, "--kernels", "portable")
    for name, want in read_tensors(HARMON / "cases" / case / "expect.safetensors").items():
        limit = about(case).get("tolerance", {}).get(name, 1e-4) if want.dtype.kind == "f" else 0
        assert relative_error(traced[name], want) <= limit, name


def assert_within_drift(traced, expected):
    rows = None
    if "text_ids" in expected:  # bf16 may choose another token, and the rows after that one differ for good reason
        count = min(len(traced["text_ids"]), len(expected["text_ids"]))
        different = np.flatnonzero(traced["text_ids"][:count] != expected["text_ids"][:count])
        rows = different[0] + 1 if different.size else count
    for name, want in expected.items():
        kind = name.split(".")[0].removesuffix("_neg")
        kept = slice(rows if kind in ("hidden", "logits") else None)
        if kind in UPSTREAM_DRIFT:
            error = relative_error(traced[name][kept], want[kept])
            print(f"{name} {error:.1e}")
            assert error <= UPSTREAM_DRIFT[kind], name


@pytest.mark.parametrize("build", [".", "emulated"])
@pytest.mark.parametrize("case", ["ask-wide", "imagine-linear", "reconstruct", *FULL])
def test_bf16_drifts_less_than_upstream_bf16(case, build, programs):
    traced = run_case(Programs(BUILD / build), case, "--precision", "bf16")
    # The stored cases hold some of the tensors. Our own f32, which matches them, supplies the others.
    expected = run_case(programs, case, "--precision", "f32")
    assert_within_drift(traced, expected | read_tensors(HARMON / "cases" / case / "expect.safetensors"))
