"""Measure latentd on synthetic weights. Run it on a quiet machine."""

import argparse
import os
import tempfile
from pathlib import Path

from bench import (
    adapters,
    arithmetic,
    collecting,
    conversations,
    estimates,
    fleet,
    flow,
    folders,
    growth,
    language,
    latency,
    load,
    queueing,
    speculation,
    speech,
    streams,
    tokens,
    trained,
)
from harness import BUILD

PARTS = [
    "operations",
    "split",
    "picture",
    "balanced",
    "fast",
    "llamagen",
    "speculation",
    "anole",
    "bagel",
    "bagel-edit",
    "bagel-whole",
    "bagel-taylorseer",
    "bagel-nodes",
    "breeze",
    "breeze-mxfp4",
    "book",
    "book-nodes",
    "language",
    "conversations",
    "trained",
    "queue",
    "adapters",
    "estimates",
    "each",
    "npz",
    "silence",
    "latency",
    "slow-disk",
    "models",
    "growth",
    "recovery",
    "nodes",
    "dispatch",
    "streams",
]

parser = argparse.ArgumentParser(prog="make bench BENCH=", description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=set(PARTS) - {"bagel-whole", "trained"})
parser.add_argument("--rounds", type=int, default=64, help="of the picture; fewer make a shorter job")
parser.add_argument("--tokens", type=int, default=1024, help="of Anole's picture; fewer make a shorter job")
parser.add_argument("--side", type=int, help="of the pictures of `bagel-taylorseer` and `bagel-nodes`, in pixels")
parser.add_argument("--frames", type=int, default=125, help="of Breeze's speech, 80 ms each")
parser.add_argument("--kernels", default="auto", help="for the operations and the pictures")
parser.add_argument(
    "--language-model", type=Path, help="a Llama or Qwen2 model, for `language`, `conversations` and `adapters`"
)
parser.add_argument("--picture-model", type=Path, help="a trained LlamaGen of classes, for `speculation`")
parser.add_argument(
    "--peer",
    type=lambda folder: Path(folder).absolute(),
    help="a folder with llama-bench and the language model as bf16, Q8_0 and Q4_0.gguf; or for `trained`, with "
    "llama-mtmd-cli, smolvlm-Q8_0.gguf and smolvlm-mmproj-Q8_0.gguf",
)
args = parser.parse_args()
# The hub's cache stays the user's.
os.environ.setdefault("HF_HOME", f"{os.environ.get('XDG_CACHE_HOME', Path.home() / '.cache')}/huggingface")
# Synthetic weights are converted beside themselves, not into the user's cache.
os.environ["XDG_CACHE_HOME"] = f"{tempfile.gettempdir()}/latent-conformance"
if "split" in args.only:
    arithmetic.time_splitting(BUILD / "bench/kernels", 64)
presets = [preset for preset in arithmetic.PRESETS if preset in args.only]
if "operations" in args.only or "picture" in args.only or presets:
    arithmetic.measure(BUILD, args.kernels, "operations" in args.only, args.rounds * ("picture" in args.only), presets)
if "llamagen" in args.only:
    tokens.time_llamagen(BUILD / "bench/kernels", args.kernels)
if "speculation" in args.only:
    speculation.measure_speculation(args.picture_model, args.kernels)
if "anole" in args.only:
    tokens.time_anole(BUILD / "bench/kernels", args.kernels, args.tokens)
if "bagel" in args.only:
    flow.time_flow(BUILD / "bench/kernels", args.kernels)
if "bagel-edit" in args.only:
    flow.time_edit(BUILD / "bench/kernels", args.kernels)
if "bagel-whole" in args.only:
    flow.time_whole(BUILD / "bench/kernels", args.kernels)
if "bagel-taylorseer" in args.only:
    flow.time_taylorseer(args.kernels, args.side or 256)
if "bagel-nodes" in args.only:
    flow.time_extra_worker(args.kernels, args.side or 512)
if "language" in args.only and args.language_model:
    language.measure(BUILD / "bench/language", args.kernels, args.language_model, args.peer)
if "conversations" in args.only and args.language_model:
    conversations.measure_conversations(args.language_model)
for part, recipe in {"breeze": "3b", "breeze-mxfp4": "3b-mxfp4"}.items():
    if part in args.only:
        speech.time_recipe(BUILD / "bench/kernels", args.kernels, recipe, args.frames)
if "book" in args.only:
    speech.time_books(BUILD / "bench/kernels", args.kernels, args.frames)
if "book-nodes" in args.only:
    speech.time_two_nodes(args.kernels, args.frames)
if "queue" in args.only:
    queueing.measure_queue()
if "adapters" in args.only:
    adapters.measure_adapters(args.language_model)
if "estimates" in args.only:
    estimates.measure_estimates()
if "each" in args.only:
    folders.measure_each()
if "npz" in args.only:
    collecting.measure_npz()
if "silence" in args.only:
    load.measure_silence()
if "latency" in args.only:
    latency.measure_latency()
if "slow-disk" in args.only:
    load.measure_slow_disk()
if "models" in args.only:
    load.measure_many_models()
if "growth" in args.only:
    growth.measure_growth()
if "recovery" in args.only:
    queueing.measure_recovery()
if "nodes" in args.only:
    fleet.measure_nodes()
    fleet.measure_split()
if "dispatch" in args.only:
    fleet.measure_dispatch()
if "streams" in args.only:
    streams.measure_streams()
if "trained" in args.only:
    trained.measure(BUILD / "bench/kernels", args.kernels, args.peer)
