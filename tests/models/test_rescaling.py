"""int4 on weights with outlier channels, as trained models have them.

A channel is multiplied by a power of two where it is made, and divided by it where it is used. The model then computes
what it did, so upstream's traces still hold, but four bits are not enough for it unless its channels are rescaled.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conformance.conform import read_tensors
from harness import (
    BUILD,
    CONFORMANCE,
    SMALL,
    Programs,
    checkpoint,
    on_store,
    read_stored,
    relative_error,
    write_stored,
)
from harness.checkpoints import text_model

CACHE = Path("home/.cache/latentd/converted")
GAIN = 64
MOST_DRIFT = 0.3  # as for weights without outliers, in conformance/test_cases.py
LAYER = re.compile(r"((?:llm\.|language_model\.|backbone_|depth_decoder\.|gpt_)?model(?:\.text_model)?\.layers\.\d+\.)")


class Stored:
    """A copy of a checkpoint, whose tensors can be edited as arrays of f32."""

    def __init__(self, model):
        self.folder = shutil.copytree(model, Path("model").absolute())
        self.files = {path: read_stored(path) for path in self.folder.glob("*.safetensors")}
        self.tensors = {name: tensors for tensors in self.files.values() for name in tensors}

    def __getitem__(self, name):
        dtype, shape, data = self.tensors[name][name]
        bits = np.frombuffer(data, "<u2").astype("<u4") << 16 if dtype == "BF16" else np.frombuffer(data, "<u4")
        return bits.view("<f4").reshape(shape)

    def __setitem__(self, name, values):
        dtype, shape, _ = self.tensors[name][name]
        bits = values.astype("<f4").view("<u4")
        self.tensors[name][name] = (dtype, shape, ((bits >> 16).astype("<u2") if dtype == "BF16" else bits).tobytes())

    def move_gain(self, gains, maker, users, repeat=lambda gains: gains):
        for name in self.tensors.keys() & {f"{maker}.weight", f"{maker}.bias"}:
            self[name] = (self[name].T * gains).T
        for user in users:
            self[f"{user}.weight"] = self[f"{user}.weight"] / repeat(gains)

    def layers(self):
        return sorted({match[1] for name in self.tensors if (match := LAYER.match(name))})

    def save(self):
        for path, tensors in self.files.items():
            write_stored(path, tensors)
        return self.folder


def outliers(count, first):
    return np.where(np.arange(count) % 13 == first, GAIN, 1)


def give_llama_outliers(stored, layer, suffix, heads, has_pre_norms):
    """BAGEL's experts get different ones, except in the values, which they share."""
    q, k, v, o = (f"{layer}self_attn.{part}_proj{suffix}" for part in "qkvo")
    gate, up, down = (f"{layer}mlp{suffix}.{part}_proj" for part in ("gate", "up", "down"))
    (hidden, width), values, queries = stored[f"{up}.weight"].shape, *(len(stored[f"{m}.weight"]) for m in (v, q))
    own = len(suffix)
    if has_pre_norms:
        stored.move_gain(outliers(width, own), f"{layer}input_layernorm{suffix}", [q, k, v])
        stored.move_gain(outliers(width, own + 1), f"{layer}post_attention_layernorm{suffix}", [gate, up])
    stored.move_gain(outliers(hidden, own + 2), up, [down])
    shape, group = (-1, queries // heads), queries // values
    stored.move_gain(outliers(values, 3), v, [o], lambda gains: gains.reshape(shape).repeat(group, 0).ravel())


def give_llamagen_outliers(stored, layer):
    qkv, o = f"{layer}attention.wqkv", f"{layer}attention.wo"
    gate, down, up = (f"{layer}feed_forward.w{number}" for number in (1, 2, 3))
    hidden, width = stored[f"{up}.weight"].shape
    stored.move_gain(outliers(width, 0), f"{layer}attention_norm", [qkv])
    stored.move_gain(outliers(width, 1), f"{layer}ffn_norm", [gate, up])
    stored.move_gain(outliers(hidden, 2), up, [down])
    stored.move_gain(np.r_[np.ones(2 * width), outliers(width, 3)], qkv, [o], lambda gains: gains[2 * width :])


def with_outliers(family, recipe, heads):
    stored = Stored(checkpoint(recipe, family))
    assert stored.layers()
    for layer in stored.layers():
        if family == "llamagen":
            give_llamagen_outliers(stored, layer)
            continue
        for suffix in ("", "_moe_gen") if family == "bagel" else ("",):
            give_llama_outliers(stored, layer, suffix, heads, has_pre_norms=recipe != "tiny-swin")
    return stored


# The number of heads, and traces whose first rows follow from no choice of the model's.
CASES = {
    "harmon/ask-wide": (6, ["hidden"]),
    "smolvlm/ask-text": (6, ["logits"]),
    "llamagen/class-24": (3, ["hidden"]),
    "chameleon/ask-text": (3, ["hidden"]),
    "chameleon/ask-swin": (8, ["hidden"]),
    "bagel/imagine": (6, ["v_full"]),
    "breeze/speak": (4, ["backbone_hidden"]),
}


@pytest.mark.shared_daemon
@pytest.mark.parametrize("case", CASES)
def test_outliers_cost_nothing(case, programs):
    (family, name), (heads, traces) = case.split("/"), CASES[case]
    folder = CONFORMANCE / family / "cases" / name
    model = with_outliers(family, json.loads((folder / "case.json").read_text())["recipe"], heads).save()
    noise = ["--noise", folder / "noise.safetensors"] if (folder / "noise.safetensors").exists() else []
    traced = programs.trace("run", "-m", model, "--job", folder / "job.json", *noise, "--precision", "int4")
    expected = read_tensors(folder / "expect.safetensors")
    for trace in traces:
        print(trace, relative_error(traced[trace][:1], expected[trace][:1]))
        assert relative_error(traced[trace][:1], expected[trace][:1]) < MOST_DRIFT


def first_logits(programs, model, precision):
    return programs.trace("ask", "a fox", "-m", model, "--max-tokens", 1, "--precision", precision)["logits"]


@pytest.mark.shared_daemon
def test_outliers_cost_the_depth_decoder_nothing(programs):
    model = with_outliers("breeze", "tiny", 4).save()
    job = ["speak", "Hello.", "-m", model, "--max-tokens", 1, "--temperature", 0, "--precision", "f32"]
    exact, rounded = (programs.trace(*job, *flags)["depth_logits"] for flags in ([], ["--depth-precision", "int4"]))
    print(exact.shape, relative_error(rounded[:1], exact[:1]))
    assert 0.02 < relative_error(rounded[:1], exact[:1]) < MOST_DRIFT


@pytest.mark.shared_daemon
def test_dead_channels_and_layers_are_rescaled_safely(sanitized):
    stored = with_outliers("harmon", "tiny", 6)
    first, second = stored.layers()[:2]
    for name in "input_layernorm", "mlp.gate_proj", "mlp.down_proj", "self_attn.o_proj":
        weight = stored[f"{first}{name}.weight"]
        stored[f"{first}{name}.weight"] = weight * (np.arange(weight.shape[-1]) % 5 != 4)
    stored[f"{second}post_attention_layernorm.weight"] *= 0
    model = text_model(stored.save(), "qwen")
    assert relative_error(first_logits(sanitized, model, "int4"), first_logits(sanitized, model, "f32")) < MOST_DRIFT


@pytest.mark.shared_daemon
@pytest.mark.slow
def test_embeddings_that_are_not_finite_spoil_only_their_own_tokens(sanitized, tiny):
    stored, name = Stored(tiny), "llm.model.embed_tokens.weight"
    traced = sanitized.trace("ask", "a fox", "-m", text_model(tiny, "whole"), "--max-tokens", 1, "--precision", "f32")
    is_used = np.isin(np.arange(len(stored[name])), traced["prompt_ids"])
    stored[name] = np.where(is_used[:, None], stored[name], np.inf)
    model = text_model(stored.save(), "qwen")
    assert relative_error(first_logits(sanitized, model, "int4"), traced["logits"]) < MOST_DRIFT


def test_every_machine_converts_to_the_same_bytes(programs, tiny):
    """If the digest has to change, so does RESCALING_VERSION or QUANT_VERSION, and every result at int4 with it."""
    model = text_model(tiny, "qwen")
    flags = set(Path("/proc/cpuinfo").read_text().split())
    sets = [name for name, flag in {"avx2": "avx2", "avx512bf16": "avx512_bf16"}.items() if flag in flags]
    runs = [(programs, "--kernels", name) for name in ("portable", *sets)]
    for build, *options in [*runs, (programs, "--threads", 1), (Programs(BUILD / "emulated"), "--device", "cuda")]:
        build.run("ask", "x", "-m", model, "--system=", "--max-tokens", 1, "--precision", "int4", *options)
        (file,) = CACHE.iterdir()
        assert hashlib.sha256(file.read_bytes()).hexdigest()[:16] == "fb85b6c35e6b7f0e", options
        file.unlink()


@pytest.mark.slow
def test_a_job_of_0_1_0_goes_on_without_rescaling(start_daemon, tiny):
    daemon = start_daemon()
    job = ["x", "-m", tiny, *SMALL, "--seed", 1, "--precision", "int4"]
    sampled = daemon.client.ask("describe", model=str(tiny))["description"]["sampled_fingerprint"]
    daemon("pause")
    old, new = daemon.submit(*job), daemon.submit(*job, "--priority", 1)
    daemon.stop()
    variant = f"(SELECT variant FROM jobs WHERE id = {old})"
    on_store(daemon, f"UPDATE variants SET fingerprint = '{sampled}' WHERE id = {variant}")
    daemon = start_daemon()
    daemon("resume")
    daemon("wait", old, new)
    for number, name in (old, "old.png"), (new, "new.png"):
        daemon("get", number, "-o", name)
        again = daemon.programs.run("run", "--from", name, "-m", tiny, "-o", f"again-{name}", "--state", daemon.state)
        assert (b"made by latentd 0.1.0" in again.stderr) == (number == old)
    old, new, again = (Image.open(name).tobytes() for name in ("old.png", "new.png", "again-old.png"))
    assert old != new == again
