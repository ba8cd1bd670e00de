"""Other layouts of the synthetic checkpoints: torch.save's files, and the language model on its own."""

import json
import math
import shutil
import struct
import zipfile
from pathlib import Path

from harness import read_stored, write_stored

STORAGES = {"BF16": "BFloat16Storage", "F16": "HalfStorage", "F32": "FloatStorage"}
FLOAT8 = {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
CHATML = (
    "{% for message in messages %}{% if loop.first and messages[0]['role'] != 'system' %}"
    "{{ '<|im_start|>system\\nSYSTEM<|im_end|>\\n' }}{% endif %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)


def pickled(value):
    """Bytes are opcodes already."""
    match value:
        case bytes():
            return value
        case int():
            return b"J" + struct.pack("<i", value)
        case str():
            return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
        case dict():
            return b"}(" + b"".join(pickled(part) for item in value.items() for part in item) + b"u"
    return b"(" + b"".join(map(pickled, value)) + b"t"


def call(module, function, *arguments):
    return f"c{module}\n{function}\n".encode() + pickled(arguments) + b"R"


def write_torch(path, tensors, wrap=lambda state: state, compression=zipfile.ZIP_STORED):
    state = {}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for key, (name, (dtype, shape, data)) in enumerate(tensors.items()):
            archive.writestr(f"archive/data/{key}", data)
            kind = "torch.storage\nUntypedStorage" if dtype in FLOAT8 else f"torch\n{STORAGES[dtype]}"
            storage = pickled(["storage", f"c{kind}\n".encode(), str(key), "cpu", math.prod(shape)])
            strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
            view = storage + b"Q", 0, shape, strides, b"\x89", {}
            if dtype in FLOAT8:
                state[name] = call("torch._utils", "_rebuild_tensor_v3", *view, f"ctorch\n{FLOAT8[dtype]}\n".encode())
            else:
                state[name] = call("torch._utils", "_rebuild_tensor_v2", *view)
        archive.writestr("archive/data.pkl", b"\x80\x02" + pickled(wrap(state)) + b".")


def part_of(tensors, prefix):
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def shifted(tensors, prefix):
    """The tensors with that prefix, with their values moved along: other weights of the same shapes."""
    return {name: (*t[:2], t[2][4:] + t[2][:4]) for name, t in tensors.items() if name.startswith(prefix)}


def text_model(harmon, folder, system="Be brief."):
    """A Harmon checkpoint's Qwen2, laid out as a model of its own."""
    folder = shutil.copytree(harmon, Path(folder).absolute())
    write_stored(folder / "model.safetensors", part_of(read_stored(harmon / "model.safetensors"), "llm."))
    (folder / "config.json").write_text(json.dumps(json.loads((harmon / "config.json").read_text())["llm"]))
    settings = folder / "tokenizer_config.json"
    earlier = json.loads(settings.read_text()) if settings.exists() else {}
    settings.write_text(json.dumps(earlier | {"chat_template": CHATML.replace("SYSTEM", system)}))
    return folder
