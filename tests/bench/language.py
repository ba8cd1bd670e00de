"""A plain language model at each precision, in turns with llama.cpp at as many bits."""

import json
import os
import statistics

from bench.arithmetic import output_of, print_gain

PEER_FORMATS = {"bf16": "bf16", "int8": "Q8_0", "int4": "Q4_0"}
TURNS = 3


def peer_rates(peer, precision):
    command = [peer / "llama-bench", "-m", peer / f"{PEER_FORMATS[precision]}.gguf", "-p", "512", "-n", "128"]
    tests = json.loads(output_of(*command, "-t", str(len(os.sched_getaffinity(0))), "-o", "json"))
    return [test["avg_ts"] for test in tests]


def medians(turns):
    return [statistics.median(rates) for rates in zip(*turns, strict=True)]


def measure(program, kernel_set, model, peer):
    for precision, peer_format in PEER_FORMATS.items():
        ours, theirs = [], []
        for _ in range(TURNS):
            ours.append([float(rate) for rate in output_of(program, model, kernel_set, precision).split()])
            if peer:
                theirs.append(peer_rates(peer, precision))
        reading, writing = medians(ours)
        print(f"{model.name} at {precision}: reads {reading:.0f} tokens a second, and writes {writing:.1f}")
        if peer:
            peer_reading, peer_writing = medians(theirs)
            print(f"  llama.cpp at {peer_format}: {peer_reading:.0f} and {peer_writing:.1f}")
            print_gain("reading", reading / peer_reading, 1.5 if precision == "bf16" else 1.3)
            print_gain("writing", writing / peer_writing, 1.1)
