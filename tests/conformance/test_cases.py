"""What the published implementation computes, through the real processes."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conformance.conform import UPSTREAM_DRIFT, faults_of, read_tensors
from harness import BUILD, CONFORMANCE, Programs, checkpoint, relative_error

pytestmark = pytest.mark.shared_daemon


def folder_of(case):
    family, name = case.split("/")
    return CONFORMANCE / family / "cases" / name


def about(case):
    return json.loads((folder_of(case) / "case.json").read_text())


def expected_of(case):
    return read_tensors(folder_of(case) / "expect.safetensors")


CASES = sorted(f"{folder.parts[-3]}/{folder.name}" for folder in CONFORMANCE.glob("*/cases/*"))
TINY = [case for case in CASES if about(case)["recipe"].startswith("tiny")]
FULL = [pytest.param(case, marks=[pytest.mark.full, pytest.mark.own_daemon]) for case in CASES if case not in TINY]


def one_quick_in_each_family(cases):
    quick = {case.split("/")[0]: case for case in cases}.values()
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def run_case(programs, case, *options):
    folder = folder_of(case)
    noise = ["--noise", folder / "noise.safetensors"] if (folder / "noise.safetensors").exists() else []
    model = checkpoint(about(case)["recipe"], case.split("/")[0])
    arguments = ["run", "-m", model, "--job", folder / "job.json", *noise, *options]
    subprocess.run(programs.command(*arguments, "--trace", "trace", "-o", "results/", "-q"), check=True, timeout=3600)
    return read_tensors(Path("trace"))


@pytest.mark.parametrize("case", TINY + FULL)
def test_f32_matches_upstream(case, programs):
    assert faults_of(folder_of(case), about(case), *programs.command()) == []


@pytest.mark.parametrize("case", TINY + FULL)
def test_our_own_kernels_match_upstream(case, programs_in):
    """At f32 the real worker multiplies through OpenBLAS. without_blas.c says how this one does not."""
    assert faults_of(folder_of(case), about(case), *programs_in("without-blas").command()) == []


@pytest.mark.parametrize("case", one_quick_in_each_family(TINY))
def test_our_portable_kernels_match_upstream(case, programs_in, monkeypatch):
    monkeypatch.setenv("LATENT_KERNELS", "portable")
    assert faults_of(folder_of(case), about(case), *programs_in("without-blas").command()) == []


@pytest.mark.parametrize("case", one_quick_in_each_family(TINY))
def test_f32_matches_upstream_under_the_sanitizers(case, sanitized, monkeypatch):
    monkeypatch.setenv("LATENT_KERNELS", "portable")  # the set that is instrumented
    assert faults_of(folder_of(case), about(case), *sanitized.command()) == []


# What no attention cache has a part in. A cache is rounded to bf16, and the drift tests cover what follows from that.
BEFORE_A_CACHE = (
    "pixels|vae_enc_mid|input_latent|enc.0|llm_in.0|prompt_ids|text_features|vq_latent|input_codes"
    "|vit_|vae_pixels|vae_moments|vae_latent|flow_in|timesteps|negative_prompt_ids|input_audio|reference_codes|text_hidden"
)


@pytest.mark.parametrize("case", [case for case in TINY if "class" not in case])
def test_at_bf16_portable_kernels_round_only_the_kv_cache(case, programs):
    traced = run_case(programs, case, "--kernels", "portable")
    compared = {
        name: want
        for name, want in expected_of(case).items()
        if "reconstruct" in case or re.match(BEFORE_A_CACHE, name)
    }
    assert compared
    for name, want in compared.items():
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


KERNELS = {
    "native": (".", "--kernels=auto"),
    "portable": (".", "--kernels=portable"),
    "emulated": ("emulated", "--kernels=auto"),
    "emulated-cuda": ("emulated", "--device=cuda:0"),
}
FULL_HARMON = [
    pytest.param(*case.values, kernels, marks=case.marks)
    for case in FULL
    for kernels in KERNELS
    if case.values[0].startswith("harmon/")
]


@pytest.fixture
def run_in_bf16(programs_in):
    def run(kernels, case, *options):
        build, option = KERNELS[kernels]
        if "cuda" in option and case not in TINY:
            pytest.skip("the emulation would take days")
        # Only a private daemon takes --device.
        programs = Programs(BUILD / build) if "cuda" in option else programs_in(build)
        return run_case(programs, case, "--precision", "bf16", option, *options)

    return run


def on_all_kernels(*cases):
    """The emulated GPU is so slow that it runs only the first case in the quick suite."""
    return [
        pytest.param(case, kernels, marks=[pytest.mark.slow] if "cuda" in kernels and case != cases[0] else [])
        for case in cases
        for kernels in KERNELS
    ]


@pytest.mark.parametrize(
    ("case", "kernels"),
    [*on_all_kernels("harmon/ask-wide", "harmon/imagine-linear", "harmon/reconstruct"), *FULL_HARMON],
)
def test_bf16_drifts_less_than_upstream_bf16(case, kernels, programs, run_in_bf16):
    traced = run_in_bf16(kernels, case)
    # The stored cases hold some of the tensors. Our own f32, which matches them, supplies the others.
    assert_within_drift(traced, run_case(programs, case, "--precision", "f32") | expected_of(case))


@pytest.mark.parametrize(
    ("case", "kernels"), on_all_kernels("chameleon/ask-text", "llamagen/pt-class", "llamagen/text")
)
def test_bf16_keeps_a_backbone_as_close_as_upstream_keeps_harmon_s(case, kernels, run_in_bf16):
    rows = 1 if case.startswith("llamagen") else None  # later ones follow from codes, which may differ
    traced, expected = run_in_bf16(kernels, case)["hidden"], expected_of(case)["hidden"]
    assert relative_error(traced[:rows], expected[:rows]) <= UPSTREAM_DRIFT["hidden"]


@pytest.mark.parametrize(("case", "kernels"), on_all_kernels("bagel/edit", "bagel/imagine"))
def test_bf16_keeps_bagel_as_close_as_upstream_does(case, kernels, programs, run_in_bf16):
    traced, expected = run_in_bf16(kernels, case), run_case(programs, case, "--precision", "f32") | expected_of(case)
    for name, limit in {"keys.last": 0.01, "v_full": 0.01, "v_no_text": 0.01, "image.0": 0.03}.items():
        error = relative_error(traced[name], expected[name])
        print(f"{name} {error:.1e}")
        assert error <= limit, name


@pytest.mark.parametrize(
    ("case", "kernels"), on_all_kernels("breeze/mxfp4", "breeze/speak", "breeze/mxfp8", "breeze/affine")
)
def test_bf16_keeps_breeze_as_close_as_upstream_keeps_harmon(case, kernels, programs, run_in_bf16):
    # Later frames follow from codes, which may differ. Logits are guided, which multiplies any drift by cfg.
    traced = run_in_bf16(kernels, case, "--max-tokens", 2)
    expected = run_case(programs, case, "--precision", "f32", "--max-tokens", 2) | expected_of(case)
    for name, rows in {"text_hidden": None, "backbone_hidden": 1}.items():
        error = relative_error(traced[name][:rows], expected[name][:rows])
        print(f"{name} {error:.1e}")
        assert error <= UPSTREAM_DRIFT["hidden"], name


def test_breeze_s_codec_stays_in_f32_where_the_rest_rounds_to_bf16(run_in_bf16):
    traced = run_in_bf16("emulated", "breeze/reconstruct")
    for name, want in expected_of("breeze/reconstruct").items():
        assert relative_error(traced[name], want) <= (1e-4 if want.dtype.kind == "f" else 0), name


# A tensor that has passed through a backbone, and the rows of it that follow from no choice of the model's.
BACKBONE_OUTPUTS = {
    "harmon/ask-wide": ("hidden", 1),
    "harmon/imagine-linear": ("llm_out.0", None),
    "llamagen/text": ("hidden", 1),
    "chameleon/ask-text": ("hidden", 1),
    "bagel/edit": ("v_full", 1),
    "breeze/speak": ("backbone_hidden", 1),
    "breeze/mxfp4": ("backbone_hidden", 1),
}


@pytest.mark.parametrize("case", BACKBONE_OUTPUTS)
@pytest.mark.slow
def test_integers_drift_as_their_rounding_does(case, programs, sanitized, run_in_bf16):
    """How far a case amplifies rounding is its own affair, so the measure is what it makes of bf16's.

    Rounding its inputs to bf16 puts a product off by 0.0017, and int8 by up to 0.015: 9 times as much.
    """
    name, rows = BACKBONE_OUTPUTS[case]
    exact = run_case(programs, case, "--precision", "f32")[name][:rows]
    bf16 = relative_error(run_in_bf16("emulated", case)[name][:rows], exact)
    for build, kernels in (programs, "auto"), (sanitized, "portable"):
        int8, int4 = (
            relative_error(run_case(build, case, "--precision", precision, "--kernels", kernels)[name][:rows], exact)
            for precision in ("int8", "int4")
        )
        assert bf16 < int8 < 10 * bf16
        assert 1.5 * int8 < int4 < 0.3
