"""Random LoRA adapters in PEFT's format, and the same changes merged into a model's weights by hand."""

import json
import re
import shutil
from pathlib import Path

import numpy as np

from harness import read_stored, write_stored

# Breeze's transposed convolutions, codebooks and depth heads, which adapters may not change.
REARRANGED = re.compile(r"upsample\.\d+\.0\.conv|decoder\.\d+\.block\.1\.conv|codebook\.|codebooks_head")
FLOATS = ("BF16", "F16", "F32")


def as_array(stored):
    dtype, shape, data = stored
    if dtype == "BF16":
        return (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4").reshape(shape)
    return np.frombuffer(data, {"F32": "<f4", "F16": "<f2"}[dtype]).astype("<f4").reshape(shape)


def as_stored(array):
    return "F32", array.shape, array.astype("<f4").tobytes()


def parts_of(model):
    """Patterns for the weight files of each part that is stored on its own, such as an autoencoder."""
    return sorted({re.sub(r"-\d+-of-\d+", "-*", str(path.relative_to(model))) for path in model.rglob("*.safetensors")})


def is_layer(name, weight):
    """Tied embeddings are left out, since merging would change the head too."""
    return name.endswith(".weight") and weight.ndim > 1 and not REARRANGED.search(name) and "embed_tokens" not in name


def is_projection(name, weight):
    return is_layer(name, weight) and weight.ndim == 2 and "layers." in name


class Adapter:
    """Its changes follow the size of each row and column of a weight, so they matter even among outlier channels."""

    def __init__(self, model, pairs=is_layer, saved=None, part="*.safetensors", rank=3, size=0.3, seed=0):
        self.part, self.tensors, self.changes, self.paired = part, {}, {}, {}
        self.config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank}
        chance = np.random.default_rng(seed)
        stored = {name: each for path in sorted(model.glob(part)) for name, each in read_stored(path).items()}
        for name, weight in ((name, as_array(each)) for name, each in stored.items() if each[0] in FLOATS):
            if pairs(name, weight):
                self.add_pair(name, weight, chance, size)
            elif saved and saved(name, weight) and not REARRANGED.search(name):
                self.changes[name] = (weight * size * chance.standard_normal(weight.shape)).astype("f4")
                self.tensors[f"base_model.model.{name}"] = weight + self.changes[name]

    def add_pair(self, name, weight, chance, size):
        rank, matrix = self.config["r"], weight.reshape(len(weight), -1)
        rows, columns = (np.sqrt(np.mean(matrix**2, axis)) for axis in (1, 0))
        a = (chance.standard_normal((rank, len(columns))) * columns / np.sqrt(np.mean(matrix**2))).astype("f4")
        b = (chance.standard_normal((len(rows), rank)) * rows[:, None] * size / (2 * np.sqrt(rank))).astype("f4")
        module = f"base_model.model.{name.removesuffix('.weight')}"
        self.tensors[f"{module}.lora_A.weight"] = a.reshape(rank, *weight.shape[1:])
        self.tensors[f"{module}.lora_B.weight"] = b.reshape(*b.shape, *[1] * (weight.ndim - 2))
        self.paired[name], self.changes[name] = weight, 2 * (b @ a).reshape(weight.shape)

    def stored(self):
        return {name: as_stored(array) for name, array in self.tensors.items()}

    def save(self, folder="adapter"):
        folder = Path(folder).absolute()
        folder.mkdir(exist_ok=True)
        write_stored(folder / "adapter_model.safetensors", self.stored())
        (folder / "adapter_config.json").write_text(json.dumps(self.config))
        return folder


def merged(model, *weighted, folder="merged"):
    """A copy of the model with each (adapter, strength) added to it."""
    folder = shutil.copytree(model, Path(folder).absolute() / model.name)
    for adapter, strength in weighted:
        for path in folder.glob(adapter.part):
            tensors = read_stored(path)
            for name in tensors.keys() & adapter.changes.keys():
                tensors[name] = as_stored(as_array(tensors[name]) + strength * adapter.changes[name])
            write_stored(path, tensors)
    return folder


def first_logits(programs, model, *options, precision="f32"):
    return programs.trace("ask", "a fox", "-m", model, "--max-tokens", 1, "--precision", precision, *options)["logits"]
