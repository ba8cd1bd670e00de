"""Weights in 8-bit floating point."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import edit_json, read_stored, write_stored
from harness.checkpoints import text_model, write_torch

WEIGHTS = "model.safetensors"
QUERY = "model.layers.0.self_attn.q_proj"
BLOCKS = {"quant_method": "fp8", "weight_block_size": [20, 24]}
COMPRESSED = {"quant_method": "compressed-tensors", "format": "float-quantized"}


def values_of(codes, dtype):
    """E5M2 is the upper half of an F16. So is E4M3, with its exponent and mantissa one bit lower and a bias of 7."""
    codes = codes.astype("<u2")
    if dtype == "F8_E5M2":
        return (codes << 8).view("<f2").astype("<f4")
    return ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view("<f2").astype("<f4") * 256


def stored(values, dtype):
    bits = np.asarray(values, "<f4").view("<u4")
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2")
    data = {"BF16": rounded, "F16": np.asarray(values, "<f2"), "F32": bits}[dtype]
    return dtype, list(np.shape(values)), data.tobytes()


def quantise(tensors, dtype, scale_name=None, block=None, scale_type="F32"):
    """Gives each projection random codes and scales. Returns those tensors, and the same weights in BF16."""
    random, narrow, wide = np.random.default_rng(1), {}, {}
    for name, (_, shape, _) in tensors.items():
        if not name.endswith("proj.weight"):
            continue
        largest = 0x30 if not scale_name else 0x7E if dtype == "F8_E4M3" else 0x5F
        codes = (random.integers(0, largest + 1, shape) | random.integers(0, 2, shape) << 7).astype("u1")
        narrow[name], values = (dtype, shape, codes.tobytes()), values_of(codes, dtype)
        if scale_name:
            rows, cols = (size or whole for size, whole in zip(block or (0, 0), shape, strict=True))
            scales = random.integers(64, 256, (-(-shape[0] // rows), -(-shape[1] // cols))).astype("<f4") / 2**17
            values *= scales.repeat(rows, 0).repeat(cols, 1)[: shape[0], : shape[1]]
            narrow[name.removesuffix("weight") + scale_name] = stored(scales if block else scales[0, 0], scale_type)
        wide[name] = stored(values, "BF16")
    return narrow, wide


@pytest.fixture
def model(tiny):
    return text_model(tiny, "model")


@pytest.fixture
def tensors(model):
    return read_stored(model / WEIGHTS)


def configure(model, quantization):
    edit_json(model / "config.json", lambda config: config.update(quantization_config=quantization))


def test_the_fingerprint_covers_the_scales(sanitized, model, tensors):
    narrow, _ = quantise(tensors, "F8_E4M3", "weight_scale")
    found = []
    for scale in 1, 2:
        write_stored(model / WEIGHTS, tensors | narrow | {f"{QUERY}.weight_scale": stored(scale, "F32")})
        found.append(json.loads(sanitized.run("inspect", model, "--json").stdout))
    assert found[0]["fingerprint"] != found[1]["fingerprint"]
    assert found[0]["unexpected"] == []


@pytest.mark.parametrize(
    ("quantization", "changes", "cause"),
    [
        (None, {}, "does not tell the blocks of a weight of"),
        (BLOCKS, {"weight_scale_inv": None}, f"lacks the scales of tensor {QUERY}.weight"),
        (BLOCKS, {"weight_scale_inv": ("U8", [1], b"\x7f")}, "is U8, and the scales of fp8 weights must be"),
        (BLOCKS, {"weight_zero_point": stored(1, "F32")}, "weight_zero_point would go unread"),
        (BLOCKS, {"weight": ("F8_E4M3FNUZ", [1], b"x")}, "is F8_E4M3FNUZ"),
        (COMPRESSED | {"transform_config": {"config_groups": {}}}, {}, "(compressed-tensors) is more than fp8"),
    ],
)
def test_what_is_in_doubt_or_more_than_fp8_is_refused(quantization, changes, cause, sanitized, model, tensors):
    narrow, _ = quantise(tensors, "F8_E4M3", "weight_scale_inv", (20, 24))
    changed = tensors | narrow | {f"{QUERY}.{part}": tensor for part, tensor in changes.items()}
    write_stored(model / WEIGHTS, {name: tensor for name, tensor in changed.items() if tensor})
    configure(model, quantization)
    assert cause in sanitized.refusal("models", "add", "x", model)


def test_other_quantisations_are_refused_by_name(sanitized, model):
    configure(model, {"quant_method": "gptq", "bits": 4})
    assert "quantization_config (gptq) is not supported" in sanitized.refusal("models", "add", "x", model)


# Running


def logits(programs, model, precision="f32"):
    traced = programs.trace("ask", "Why?", "-m", model, "--max-tokens", 1, "--seed", 1, "--precision", precision)
    (values,) = (values for name, values in traced.items() if "logits" in name)
    assert np.isfinite(values).all()
    return values.tobytes()


FORMS = {
    "plain, from torch.save": (write_torch, None, "f32", ["F8_E4M3"]),
    "ComfyUI's": (write_stored, None, "bf16", ["F8_E5M2", "scale_weight", None, "F16"]),
    "by channel": (write_stored, COMPRESSED, "int4", ["F8_E4M3", "weight_scale", (1, 0), "BF16"]),
    "by block": (write_stored, BLOCKS, "f32", ["F8_E4M3", "weight_scale_inv", (20, 24)]),
}


@pytest.mark.parametrize(("write", "quantization", "precision", "form"), FORMS.values(), ids=FORMS)
def test_fp8_gives_the_bytes_of_the_same_weights_in_bf16(
    write, quantization, precision, form, programs, sanitized, model, tensors
):
    narrow, wide = quantise(tensors, *form)
    write_stored(model / WEIGHTS, tensors | wide)
    expected = logits(programs, model, precision)
    write(model / WEIGHTS, tensors | narrow | {f"{QUERY}.input_scale": stored(3, "F32")})
    configure(model, quantization)
    if quantization is BLOCKS:
        sanitized.run("ask", "x", "-m", model, "--max-tokens", 1)
    assert logits(programs, model, precision) == expected


def test_a_base_s_scales_do_not_meet_a_fine_tune_s_weights(programs, model, tensors):
    (scaled, base), (plain, tuned) = quantise(tensors, "F8_E4M3", "weight_scale"), quantise(tensors, "F8_E4M3")
    merged, name = Path(shutil.copytree(model, "merged")).absolute(), f"{QUERY}.weight"
    write_stored(merged / WEIGHTS, tensors | base | {name: tuned[name]})
    write_stored(model / WEIGHTS, tensors | scaled)
    write_stored("tuned.safetensors", {name: plain[name]})
    programs.run("models", "add", "tuned", "tuned.safetensors", "--base", model)
    assert logits(programs, "tuned") == logits(programs, merged)
