"""Measure latentd on synthetic weights. Run it on a quiet machine."""

import argparse

from bench import arithmetic, fleet, flow, queueing, speech, streams, tokens
from harness import BUILD

PARTS = [
    "operations",
    "picture",
    "llamagen",
    "anole",
    "bagel",
    "breeze",
    "breeze-mxfp4",
    "queue",
    "recovery",
    "nodes",
    "dispatch",
    "streams",
]

parser = argparse.ArgumentParser(prog="make bench BENCH=", description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--rounds", type=int, default=64, help="of the picture; fewer make a shorter job")
parser.add_argument("--tokens", type=int, default=1024, help="of Anole's picture; fewer make a shorter job")
parser.add_argument("--frames", type=int, default=125, help="of Breeze's speech, 80 ms each")
parser.add_argument("--kernels", default="auto", help="for the operations and the pictures")
args = parser.parse_args()
if "operations" in args.only or "picture" in args.only:
    arithmetic.measure(BUILD, args.kernels, "operations" in args.only, args.rounds * ("picture" in args.only))
if "llamagen" in args.only:
    tokens.time_llamagen(BUILD / "bench/kernels", args.kernels)
if "anole" in args.only:
    tokens.time_anole(BUILD / "bench/kernels", args.kernels, args.tokens)
if "bagel" in args.only:
    flow.time_bagel(BUILD / "bench/kernels", args.kernels)
for part, recipe in {"breeze": "3b", "breeze-mxfp4": "3b-mxfp4"}.items():
    if part in args.only:
        speech.time_recipe(BUILD / "bench/kernels", args.kernels, recipe, args.frames)
if "queue" in args.only:
    queueing.measure_queue()
if "recovery" in args.only:
    queueing.measure_recovery()
if "nodes" in args.only:
    fleet.measure_nodes()
    fleet.measure_split()
if "dispatch" in args.only:
    fleet.measure_dispatch()
if "streams" in args.only:
    streams.measure_streams()
