"""Checkpoints with tensors that no role would read."""

import json
from pathlib import Path

import pytest

from harness import read_stored, write_stored

WEIGHTS = "model.safetensors"
QUERY = "llm.model.layers.0.self_attn.q_proj"
SMALL_TENSOR = ("BF16", [2, 2], bytes(8))


@pytest.fixture
def tensors(tiny):
    return read_stored(tiny / WEIGHTS)


@pytest.mark.parametrize(
    ("found", "expected", "remedy"),
    [
        (f"base_model.model.{QUERY}.lora_A.weight", f"{QUERY}.weight", "merge the adapter"),
        (f"{QUERY}.lora_B.default.weight", f"{QUERY}.weight", "merge the adapter"),
        ("llm.model.norm.base_layer.weight", "llm.model.norm.weight", 'no "base_layer."'),
        ("llm.model.inner.norm.weight", "llm.model.norm.weight", "rename it"),
    ],
)
@pytest.mark.parametrize("beside", [[], ["mar.mask_token"]])
def test_a_fine_tune_with_unused_tensors_does_not_install(found, expected, remedy, beside, sanitized, tiny, tensors):
    write_stored("tuned.safetensors", {found: SMALL_TENSOR} | {name: tensors[name] for name in beside})
    line = sanitized.refusal("models", "add", "tuned", "tuned.safetensors", "--base", tiny)
    assert all(part in line for part in ("was not installed", f"tensor {found} ", f"such as {expected};", remedy)), line


def test_a_model_with_unused_tensors_does_not_run_by_its_path_or_as_a_base(sanitized, tiny, tensors):
    own = {"mar.mask_token": tensors["mar.mask_token"]}
    for name, base, stored in ("first", tiny, own | {"net.llm.x": SMALL_TENSOR}), ("second", "../first", own):
        Path(name).mkdir()
        write_stored(f"{name}/{WEIGHTS}", stored)
        Path(name, "latent.json").write_text(json.dumps({"base": str(base)}))
        assert "tensor net.llm.x would go unread" in sanitized.refusal("ask", "x", "-m", name)


@pytest.mark.parametrize(
    "name", [f"{QUERY}.lora_A.weight", "llm.model.layers.1.self_attn.gate.weight", "llm.model.norm.weight_scale"]
)
def test_a_whole_checkpoint_is_refused_for_an_adapter_or_a_part_of_a_layer(name, sanitized, model_copy, tensors):
    write_stored(model_copy / WEIGHTS, tensors | {name: SMALL_TENSOR})
    assert f"tensor {name} would go unread" in sanitized.refusal("ask", "x", "-m", model_copy)


def test_an_adapter_beside_the_weights_is_refused(sanitized, model_copy):
    (model_copy / "adapter_model.bin").write_bytes(b"x")
    assert "adapter_model.bin would go unread" in sanitized.refusal("ask", "x", "-m", model_copy)
    sanitized.run("inspect", model_copy / WEIGHTS)


def test_tensors_that_take_no_part_in_a_result_are_only_listed(sanitized, model_copy, tensors):
    buffers = dict.fromkeys(["llm.model.layers.0.self_attn.rotary_emb.inv_freq", "vae.loss.logvar"], SMALL_TENSOR)
    write_stored(model_copy / WEIGHTS, tensors | buffers | {"value_head.weight": SMALL_TENSOR})
    assert len(json.loads(sanitized.run("inspect", model_copy, "--json").stdout)["unexpected"]) == 3
    write_stored("tuned.safetensors", buffers | {"mar.mask_token": tensors["mar.mask_token"]})
    assert (
        b"rotary_emb.inv_freq" in sanitized.run("models", "add", "t", "tuned.safetensors", "--base", model_copy).stderr
    )
