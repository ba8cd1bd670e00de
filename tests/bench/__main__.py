"""Measure latentd. Run it on a quiet machine. Without --only, it prints the table of docs/performance.md."""

import argparse
import os
import tempfile
from pathlib import Path

from bench import (
    adapters,
    collecting,
    conversations,
    estimates,
    fleet,
    folders,
    growth,
    latency,
    load,
    operations,
    queueing,
    sharing,
    speculation,
    streams,
)
from bench.measuring import KERNELS, output_of
from bench.table import diffusion, speech, timing, tokens, trained

TABLE = {
    "harmon": lambda: diffusion.time_harmon(args.kernels, args.peers),
    "llamagen": lambda: tokens.time_llamagen(args.kernels, args.peers),
    "anole": lambda: tokens.time_anole(args.kernels),
    "bagel": lambda: diffusion.time_bagel(args.kernels),
    "breeze": lambda: speech.time_breeze(args.kernels),
    "smolvlm": lambda: trained.time_smolvlm(args.kernels, args.peers),
    "smollm2": lambda: trained.time_smollm2(args.kernels, args.peers),
    "vae": lambda: trained.time_vae(args.kernels),
}
PARTS = TABLE | {
    "harmon-whole": lambda: diffusion.time_whole_harmon(args.kernels),
    "bagel-whole": lambda: diffusion.time_bagel(args.kernels, "7b", diffusion.BAGEL_LAYERS, ["int8"]),
    "operations": lambda: operations.time_operations(args.kernels),
    "split": lambda: operations.time_splitting(64),
    "speculation": lambda: speculation.measure_speculation(args.picture_model, args.kernels),
    "adapters": lambda: adapters.measure_adapters(args.language_model),
    "conversations": lambda: conversations.measure_conversations(args.language_model or trained.pulled("smollm2")),
    "estimates": estimates.measure_estimates,
    "growth": growth.measure_growth,
    "queue": queueing.measure_queue,
    "recovery": queueing.measure_recovery,
    "each": folders.measure_each,
    "npz": collecting.measure_npz,
    "silence": load.measure_silence,
    "slow-disk": load.measure_slow_disk,
    "models": load.measure_many_models,
    "latency": latency.measure_latency,
    "streams": streams.measure_streams,
    "nodes": fleet.measure_nodes,
    "roles": fleet.measure_split,
    "dispatch": fleet.measure_dispatch,
    "bagel-nodes": lambda: sharing.time_split_picture(args.kernels),
    "book-nodes": lambda: sharing.time_shared_book(args.kernels),
}

parser = argparse.ArgumentParser(prog="make bench BENCH=", description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(TABLE))
parser.add_argument("--kernels", default=output_of(KERNELS, "best").strip(), help="default: %(default)s")
parser.add_argument("--language-model", type=Path, help="a Llama or Qwen2 model, for `conversations` and `adapters`")
parser.add_argument("--picture-model", type=Path, help="a trained LlamaGen of classes, for `speculation`")
parser.add_argument(
    "--peers",
    type=lambda folder: Path(folder).absolute(),
    help="a folder with llama-bench, llama-mtmd-cli, smollm2-{bf16,Q8_0,Q4_0}.gguf and smolvlm{,-mmproj}-Q8_0.gguf, "
    "and the programs harmon and llamagen, which take a PyTorch dtype and print upstream's seconds for the picture",
)
args = parser.parse_args()

# The hub's cache stays the user's. Converted weights go beside the synthetic ones, and not into the user's cache.
os.environ.setdefault("HF_HOME", f"{os.environ.get('XDG_CACHE_HOME', Path.home() / '.cache')}/huggingface")
os.environ["XDG_CACHE_HOME"] = f"{tempfile.gettempdir()}/latent-conformance"
with tempfile.TemporaryDirectory() as models:
    os.environ["LATENT_MODELS"] = models
    print(f"{len(os.sched_getaffinity(0))} cores, with the {args.kernels} kernels\n")
    if args.only[0] in TABLE:
        print(timing.HEADER)
    for part in args.only:
        PARTS[part]()
