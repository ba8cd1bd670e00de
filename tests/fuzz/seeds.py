"""Valid inputs for each fuzzer to start from. Each function is named for its fuzzer, and yields bytes, text or JSON."""

import base64
import io
import json
import tempfile
import zipfile
from pathlib import Path

import msgpack
from PIL import Image, ImageCms, PngImagePlugin

from harness import CONFORMANCE, books, checkpoint, random_picture, read_stored
from harness.checkpoints import CHATML, text_model, write_torch
from harness.sounds import chirp, write_wav

ROOT = Path(__file__).parents[2]
RECIPES = [(path.name, path.parents[1].name) for path in sorted(CONFORMANCE.glob("*/recipes/tiny*"))]
TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "merges.txt", "tokenizer_config.json")
PROSE = (
    "Dr. Who said: “It’s 3.14!”  <|im_start|>e\u0301 東京。\n\n  * * *\n\nA &amp; b, http://a.example/b.png #12 @you\n"
)
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
JOBS = [
    {"prompt": "x", "width": 64, "cfg": 2.5, "seed": "18446744073709551615", "diffusion_timesteps": [0, 9, 999]},
    {"task": "imagine", "prompt": "x", "cfg_interval": "0.4,1", "think": True, "preset": "fast", "steps": "8"},
    {"task": "imagine", "class": 207, "output_size": 256, "top_p": 0.5},
    {"task": "ask", "messages": CHAT, "images": ["a.png"], "Max-Tokens": 5, "alpha": "drop"},
    {"task": "speak", "prompt": "x", "reference_audio": "a.wav", "reference_text": "y", "prose": "yes"},
]


def picture_bytes(kind, mode="RGB", **options):
    random_picture(9, 7, mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def content_of(path):
    if path.suffix == ".safetensors":
        return {name: [dtype, *shape] for name, (dtype, shape, _) in read_stored(path).items()}
    try:
        return json.loads(path.read_text())
    except ValueError:
        return path.read_text()


def wire():
    blobs = [{"name": "a", "dtype": "F32", "shape": [2, 3]}, {"name": "b", "dtype": "U8", "shape": [0]}]
    for members in {"job": JOBS[0], "tag": [None, -1, 2**40, 0.5]}, {"blobs": blobs}:
        yield msgpack.packb({"v": 1, "type": "run", **members})


def job():
    yield from JOBS


def batch():
    yield {"text": "cfg", "cfg": 2, "note": "x"}
    yield "a cat\r\n\r\n  a dog\r\n"
    yield "```json\n" + "\n".join(map(json.dumps, JOBS)) + "\n```\n"
    yield json.dumps([*JOBS[:2], "a cat"], indent=1)
    yield '\ufeffPrompts\n\nPrompt,Seed,cfg\n"a ""b"",\nc",1,2.5\n,,\n'
    yield "sep=;\nprompt;cfg;note\na;2,5;x\n"
    yield "| prompt | steps |\n|---|---|\n| a | 3 |\n"
    yield "prompt\timage\na\tb.png\n"
    yield from (path.read_bytes() for path in sorted((ROOT / "tests/inputs/text").iterdir()))
    yield '{"prompt": "a", "file": "b.png", "guidance_scale": 3, "widht": 64}\n'
    yield from ("{row:05}/samples/{sample:04}-{seed}-{id}.{ext}", "{stem}/{prompt:.3}-{cfg}")


def client():
    segments = [{"number": n, "chapter": n, "text": "a <b> --> &amp;\n{c}", "start": n, "end": n + 0.5} for n in (1, 2)]
    manifest = [{"batch": "b1", "row": 1, "sample": sample, "file": "a.png"} for sample in (0, 5)]
    yield from ("".join(json.dumps(line) + "\n" for line in lines) for lines in (segments, manifest, ["a", "b\nc"]))
    parts = [{"type": "image"}, {"type": "text", "text": "What?"}]
    turns = [*CHAT, {"role": "user", "content": parts}, {"role": "assistant", "content": "A cat."}]
    yield {"model": "starter", "messages": turns, "images": ["a.png"]}
    yield 'cfg=1,2.5\nMax-Tokens=[1, "2", [3]]\nseed=1,2'
    yield from ("org/name@v1", "https://hub.example/org/name.git/blob/refs/pr/1/a%20b/c.pt?download=true")


def hub():
    revision = {"sha": "a" * 40, "tags": ["en", "license:mit"], "cardData": {"license": "other"}}
    ledger = "\nmodels /models\n\nstarted blobs/a.incomplete\n\n0123 blobs/a\n"
    index = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    for names in (
        ["config.json", "tokenizer.json", "model.safetensors", "ae.safetensors", "vae/pytorch_model.bin"],
        ["model.safetensors.index.json", *index["weight_map"].values(), "vocab.json", "LICENSE"],
        ["c2i_B_256.pt", "t2i_XL_stage1_256.pt", "vq_ds16_c2i.pt"],
    ):
        tree = [{"type": "file", "path": name, "size": 9, "oid": "b" * 40} for name in names]
        tree[-1]["lfs"] = {"oid": "c" * 64}
        yield {"revision": revision, "tree": tree, "index": index, "files": "*.json, c2i*", "ledger": ledger}


def safetensors():
    header = {"__metadata__": {}, "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}
    yield header | {"b": {"dtype": "F8_E4M3", "shape": [], "data_offsets": [24, 25]}}
    yield len(text := json.dumps(header).encode()).to_bytes(8, "little") + text + bytes(24)
    inputs = {"__metadata__": {"latent": '{"fingerprint": "a"}'}}
    inputs["latent"] = {"dtype": "BF16", "shape": [1, 2, 2, 2], "data_offsets": [0, 16]}
    inputs["codes"] = {"dtype": "I64", "shape": [1, 2], "data_offsets": [16, 32]}
    yield inputs
    yield len(text := json.dumps(inputs).encode()).to_bytes(8, "little") + text + bytes(32)


def torch():
    tensors = {"a.weight": ("F32", [2, 3], bytes(24)), "b": ("BF16", [4], bytes(8))}
    tensors["c"] = ("F8_E4M3", [2, 2], bytes(4))
    with tempfile.NamedTemporaryFile() as file:
        for wrap in (
            lambda state: state,
            lambda state: {"model": state, "steps": 3},
            lambda state: {"run": {"net": state, "ema": state}, "optimizer": state},
        ):
            write_torch(file.name, tensors, wrap)
            yield Path(file.name).read_bytes()
    yield from (path.read_bytes() for path in CONFORMANCE.rglob("*.pt") if path.stat().st_size < 50_000)


def tokenizer():
    for settings in sorted(CONFORMANCE.glob("*/recipes/tiny*/**/tokenizer_config.json")):
        files = [settings.with_name(name) for name in TOKENIZER_FILES]
        yield {path.name: content_of(path) for path in files if path.exists()} | {"text": PROSE}


def model():
    def files_of(folder):
        paths = [path for path in folder.rglob("*") if path.suffix in (".json", ".safetensors")]
        unread = ("weights.json", "tokenizer.json", "vocab.json")  # describing only looks for them
        return {str(path.relative_to(folder)): "" if path.name in unread else content_of(path) for path in paths}

    yield from (files_of(checkpoint(*recipe)) for recipe in RECIPES)
    with tempfile.TemporaryDirectory() as scratch:
        text = files_of(text_model(checkpoint("tiny"), f"{scratch}/text"))
    yield text
    settings = {"base": "base", "note": "x", "defaults": {"ask": {"top_k": 3}}, "weights": ["model.safetensors"]}
    yield {f"base/{name}": content for name, content in text.items()} | {
        "latent.json": settings,
        "model.safetensors": dict(list(text["model.safetensors"].items())[:3]),
    }
    yield from trained_forms(text)


def trained_forms(files):
    """A model as trainers and quantisers save it."""
    tensors = files["model.safetensors"]
    rest = {name: content for name, content in files.items() if name != "model.safetensors"}
    wrapped = {f"module._orig_mod.{name}": tensor for name, tensor in tensors.items()}
    yield files | {"ema.safetensors": wrapped, "optimizer.pt": "", "latent.json": {"weight_set": "ema"}}
    yield rest | {"model.safetensors": {f"{key}.{name}": tensors[name] for key in ("net", "ema") for name in tensors}}
    yield rest | {"latest": "step", "step/zero_pp_rank_0_mp_rank_00_model_states.pt": "", "a.distcp": ""}
    name = next(name for name in tensors if name.endswith("q_proj.weight"))
    scaled = {name: ["F8_E4M3", *tensors[name][1:]], f"{name}_scale_inv": ["F32", 1, 1]}
    config = files["config.json"] | {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    yield rest | {"config.json": config, "model.safetensors": tensors | scaled}


def adapter():
    def pair(module, a="lora_A.weight", b="lora_B.weight", rank=2):
        return {f"base_model.model.{module}.{a}": ["F32", rank, 8], f"base_model.model.{module}.{b}": ["BF16", 4, rank]}

    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "base_model_name_or_path": "a/b", "use_dora": False}
    yield {"adapter_config.json": config, "adapter_model.safetensors": pair("layers.0.q_proj")}
    config |= {"use_rslora": True, "rank_pattern": {"k_proj": 3}, "alpha_pattern": {r"^layers\.\d+\.k_proj": 8}}
    tensors = pair("layers.1.k_proj", "lora_A.default.weight", "lora_B.default.weight", rank=3)
    tensors |= pair("embed_tokens", "lora_embedding_A", "lora_embedding_B")
    for name in "lm_head.modules_to_save.default", "lm_head.original_module", "layers.1.k_proj.base_layer":
        tensors[f"base_model.model.{name}.weight"] = ["F16", 4, 8]
    yield {
        "adapter_config.json": config | {"modules_to_save": ["lm_head"]},
        "latent.json": {"weights": ["step.safetensors"]},
        "step.safetensors": tensors,
    }


def template():
    yield CHATML
    yield """{%- set ns = namespace(last=-1, text='') %}
{% macro show(content, end="\\n") -%}
  {% if content is string %}{{ content.split('</think>')[-1].lstrip(' \\x41\\u00e9') | trim }}
  {%+ else %}{{ content | selectattr('type', 'eq', 'text') | map(attribute='text') | join(', ') }}{% endif +%}
  {{- end }}
{%- endmacro %}
{# the turns #}
{% for message in messages[::-1] if message.role not in ('tool', none) %}
  {% set ns.last = (messages | length - 1) * 2 // 3 % 4 if loop.first and not loop.last else loop.index0 %}
  {% generation %}{{ message['role'] | capitalize ~ ': ' + show(message.content, end='.') }}{% endgeneration %}
  {% if ns.last >= 9 %}{% break %}{% elif loop.nextitem is undefined %}{% continue %}{% endif %}
{% else %}{{ raise_exception('none') }}{% endfor %}
"""
    yield "{% for k, v in tools[0].items() %}{{ {k: [v, 1]} | tojson(indent=2) }}{% endfor %}{{ range(1, 9, 2)|last }}"
    yield "{% set a %}{{ x | default('a b') | replace('a', 'c') }}{% endset %}{{ a.title().startswith(('C', 'd')) }}"


def picture():
    exif, record = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 6
    record.add_itxt("latent", '{"v": 1}')
    yield exif.tobytes()
    yield from (picture_bytes("PNG", mode, exif=exif, pnginfo=record) for mode in ("RGBA", "P", "LA", "1"))
    yield picture_bytes("JPEG", exif=exif, comment='latent{"v": 1}', progressive=True)
    yield picture_bytes("JPEG", "CMYK")
    yield picture_bytes("WEBP", "RGBA", exif=exif, lossless=True)
    yield picture_bytes("WEBP", save_all=True, append_images=[random_picture(9, 7, seed=1)])
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    yield from (picture_bytes(kind, icc_profile=profile) for kind in ("PNG", "JPEG", "WEBP", "TIFF"))
    yield from (picture_bytes(kind, mode) for kind in ("GIF", "BMP") for mode in ("P", "RGBA"))
    yield from (picture_bytes("TIFF", mode, compression="tiff_lzw") for mode in ("LA", "CMYK"))
    yield from (path.read_bytes() for path in sorted((ROOT / "tests/inputs/pictures").iterdir()))


def sound():
    files = [path.read_bytes() for path in sorted((ROOT / "tests/inputs/sound").iterdir())]
    yield from files
    yield files[-1] + files[-2]
    record = b'LIST\x14\0\0\0INFOICMT\x08\0\0\0{"v":1}\0'
    with tempfile.NamedTemporaryFile() as file:
        write_wav(file.name, chirp(0.02))
        wav = Path(file.name).read_bytes()
    yield from (wav, wav + wav, b"RIFF" + (len(wav + record) - 8).to_bytes(4, "little") + wav[8:] + record)


def settings():
    example = (ROOT / "deploy/latentd.conf").read_text()
    yield example
    yield "\n".join(line.removeprefix("# ") for line in example.splitlines() if " = " in line or "[" in line)
    yield f"latent://[::1]:7447/{base64.urlsafe_b64encode(bytes(range(64))).decode().rstrip('=')}\n"
    yield from ("1.5 GB", "90 min", "studio.example:7447")


def book():
    yield from (path.read_bytes() for path in sorted((ROOT / "tests/inputs/speech").iterdir()))
    yield from (books.GUTENBERG, books.MARKDOWN, books.HTML)
    for version in 2, 3:
        yield (epub := books.epub(version, compression=zipfile.ZIP_STORED))
        archive = zipfile.ZipFile(io.BytesIO(epub))
        files = (name.encode() + b"\n" + archive.read(name) for name in archive.namelist())
        yield b"".join(b"\x1c" + file.translate(None, b"\0\x1c") for file in files)


def text():
    yield from (PROSE, PROSE * 8, "word " * 200)


def request():
    rows = "\n".join(json.dumps({"job": {"prompt": "x", "steps": steps}, "source": "{}"}) for steps in (1, 2))
    submit = {"type": "submit", "model": "starter", "kernels": "auto", "seed": 1, "priority": 2, "submitter": "a"}
    yield submit | {"job": JOBS[0], "count": 2, "precision": "int8", "key": "k"}
    yield submit | {"job": JOBS[3], "files": {"images.0": "0" * 64}}
    yield submit | {"blob": {"rows": rows}}
    yield submit | {"blob": {"rows": rows}, "sweep": {"steps": ["1", "2"]}, "label": "a"}
    yield submit | {"blob": {"rows": rows}, "dry_run": True}
    yield {"type": "list", "search": "É x", "task": "imagine", "model": "starter", "one_per_batch": True}
    yield {"type": "remove", "states": ["failed"], "older_than": 60, "dry_run": True}
    yield {"type": "upload", "blob": {"data": "abc"}}
    yield {"type": "upload_many", "sizes": [1, 0, 2], "blob": {"data": "abc"}}
    yield {"type": "batches", "before": "b3", "limit": 2}
    yield {"type": "describe", "model": "starter", "tag": [1]}
    yield {"type": "list", "id": "b1", "state": "queued", "after": 0, "limit": 3, "newest_first": True, "full": True}
    yield {"type": "status", "id": 1, "since": 0, "position": True, "preview": True, "overview": True, "limit": 2}
    yield {"type": "get", "id": 1, "result": 0, "offset": 0}
    yield {"type": "priority", "ids": [1, "1"], "priority": -3}
    yield {"type": "invite", "kind": "client", "name": "ada", "host": "127.0.0.1:1"}
    yield from ({"type": kind, "ids": [1]} for kind in ("collect", "cancel", "retry", "pause", "resume"))
    yield from ({"type": kind} for kind in ("models", "nodes", "keys", "disk", "pause", "resume"))
    yield from ({"type": "drain", "node": "local"}, {"type": "revoke", "name": "ada"})


def node():
    def everyone(kind, **members):
        return [{"type": kind, "worker": worker, **members} for worker in (1, 2, 3, 4)]

    started = everyone("ready", memory=1000, previews=True)
    dropped = everyone("dropped", stages={"a": {"seconds": 1, "flops": 2}}, parcel_bytes=5)
    reports = [
        {"type": "progress", "stage": "a", "unit": "round", "step": 1, "steps": 4, "fraction": 0.5, "milestone": True},
        {"type": "checkpoint", "fraction": 0.5, "after_texts": 1, "blob": {"checkpoint/round": "1"}},
        {"type": "output", "kind": "text", "blob": {"data": "yes"}},
        {"type": "output", "kind": "png", "blob": {"data": "x"}},
        {"type": "notice", "text": "x"},
        {"type": "preview", "blob": {"rgb": "abc"}},
    ]
    for outcome in (
        {"type": "finished"},
        {"type": "failed", "error": "x", "cause": "input", "unloadable": True, "may_pass": False},
        {"type": "unreachable", "role": "text", "reason": "x"},
        {"type": "down", "reason": "x"},
    ):
        yield {"messages": [*started, *({"worker": 3} | message for message in (*reports, outcome)), *dropped]}
    worker = {"slot": 1, "pid": 9, "role": "vae", "state": "up", "device": "cuda:0", "port": 1, "key": "k", "load": 1}
    machine = {"type": "machine", "threads": 2, "memory": 1e9, "jobs_at_once": 1, "leaving": True, "workers": [worker]}
    fetch = {"type": "fetch", "file": "config.json", "stamp": "1", "offset": 0, "size": 10}
    yield {"messages": [{"type": "holding", "state": "fetching", "progress": 0.5}, fetch, *started, machine]}


def http():
    def post(path, body):
        return f"POST /v1/{path}\nContent-Type: application/json\n\n{json.dumps(body)}"

    png = picture_bytes("PNG")
    url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url, "detail": "low"}}]
    chat = {"messages": [CHAT[0], {"role": "user", "content": parts}], "stop": ["a"], "max_completion_tokens": 3}
    yield post(
        "chat/completions", chat | {"stream": True, "stream_options": {"include_usage": True}, "model": "gpt-4o"}
    )
    drawing = {"prompt": "x", "n": 2, "size": "256x192", "output_format": "webp", "output_compression": 50}
    yield post("images/generations", drawing | {"stream": True, "partial_images": 1, "num_inference_steps": 2})
    turn = {
        "role": "user",
        "content": [{"type": "input_text", "text": "\ud83d"}, {"type": "input_image", "image_url": url}],
    }
    yield post("responses", {"input": [turn], "instructions": "x", "max_output_tokens": 3, "stream": True})
    yield post("responses", {"input": "x", "tools": [{"type": "image_generation", "size": "32x32"}], "steps": 2})
    yield post("images/edits", {"prompt": "x", "images": [{"image_url": url}], "response_format": "url"})
    yield post("audio/speech", {"input": "x", "voice": "alloy", "response_format": "wav", "ref_audio": url})
    yield post("jobs", {"model": "starter", "task": "ask", "prompt": "x", "images": [url], "count": 2, "key": "k"})
    form = b'--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
    body = form % (b"task", b"", b"ask") + form % (b"prompt", b"", b"x") + form % (b"image[]", b'; filename="a"', png)
    for path in b"jobs", b"images/edits":
        yield b"POST /v1/%s\nContent-Type: multipart/form-data; boundary=b\n\n%s--b--\r\n" % (path, body)
    yield "POST /v1/uploads\nAuthorization: Bearer x\nOrigin: http://localhost\n\nabc"
    yield "GET /v1/jobs/1/results/0?size=8x8&format=jpeg&quality=5&sha256=0\nRange: bytes=0-1\n\n"
    yield "POST /v1/books?name=a.md\n\n# One\n\nHello."
    yield from (f"GET /v1/jobs/1/{piece}\n\n" for piece in ("sound?start=0.5&end=2", "segments?offset=1"))
    yield "GET /v1/events?since=0\nLast-Event-ID: 1\n\n"
    paths = ["v1/jobs?state=queued&batch=b1&order=oldest&after=0&limit=2", "v1/jobs/1/preview", "v1/models/starter"]
    yield from (f"GET /{path}\n\n" for path in (*paths, "v1/audio/voices", "metrics", "readyz", "page/api.js"))
    paths = ["jobs?search=%C3%89+x&task=imagine&one_per_batch=true", "batches?before=b2&limit=2", "jobs/1/pictures/0"]
    yield from (f"GET /v1/{path}\n\n" for path in (*paths, "audio/models"))
    yield from (f"POST /v1/jobs/1/{action}\n\n" for action in ("cancel", "retry", "collect"))
