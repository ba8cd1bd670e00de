"""The families that decode a picture token by token, which memory bandwidth limits: LlamaGen and Anole."""

import statistics
import time

from bench.measuring import PROMPT, memory_ceiling, new_daemon, output_of, peak_bytes, seconds_of
from bench.table.timing import BYTES_PER_WEIGHT, GEMV_DTYPES, PRECISIONS, Figure, fastest_peer, print_rows, time_job
from harness import checkpoint

NAMES = {"f32": "`f32`", "bf16": "`bf16`", "int8": "`int8`, `balanced`", "int4": "`int4`, `fast`"}
XL_TOKENS, BATCH = 576, 8
ANOLE_TOKENS, SKIPPED_TOKENS, ANOLE_SECONDS = 1024, 2, 15
# The weights that one decode step reads: the blocks, and the rows of the head that stand for codes.
XL_WEIGHTS = 36 * (4 * 1280**2 + 3 * 1280 * 3584) + 16384 * 1280
ANOLE_WEIGHTS = 32 * (4 * 4096**2 + 3 * 4096 * 11008) + 8192 * 4096


def llamagen_flags(kernel_set, precision):
    """Without speculation, whose gain on synthetic weights would mean nothing."""
    return ["207", "-m", checkpoint("xl", "llamagen"), "--kernels", kernel_set, "--precision", precision, "--window", 1]


def time_llamagen_batch(kernel_set):
    flags = llamagen_flags(kernel_set, "int8")
    with new_daemon() as daemon:
        daemon("imagine", *flags, "--width", 32)
        batch = daemon.submit(*flags, "--count", BATCH)
        seconds = seconds_of(output_of, *daemon.programs.command("wait", batch, "-q", "--state", daemon.state))
        return Figure(f"`int8`, in a batch of {BATCH}", seconds / BATCH, peak_bytes(daemon.process.pid))


def time_llamagen(kernel_set, peers):
    def rows():
        upstream = peers and fastest_peer("upstream", [peers / "llamagen"], GEMV_DTYPES, is_extrapolated=True)
        for precision in PRECISIONS:
            job = ["imagine", *llamagen_flags(kernel_set, precision)]
            run = time_job(job, [*job, "--width", 32], memory_ceiling)
            read = XL_TOKENS * XL_WEIGHTS * BYTES_PER_WEIGHT.get(precision, 4)  # it is stored in f32
            share = read / run.stages["tokens"]["seconds"] / run.ceiling
            yield Figure(NAMES[precision], run.seconds, run.memory, share), upstream
        yield time_llamagen_batch(kernel_set), None

    print_rows("LlamaGen XL, 384 x 384", rows())


def time_anole_token(kernel_set, precision, seconds):
    """Decodes for about that long, and returns the seconds of a token and the memory."""
    job = {"task": "imagine", "prompt": PROMPT, "window": 1, "seed": 1}
    arrivals = {}
    with new_daemon() as daemon:
        model = str(checkpoint("7b", "chameleon"))
        daemon.client.send("run", model=model, job=job, kernels=kernel_set, precision=precision)
        while len(arrivals) < 2 or max(arrivals.values()) - min(arrivals.values()) < seconds:
            event = daemon.client.receive()
            assert event["type"] not in ("failed", "refused"), event["error"]
            if event.get("steps") == ANOLE_TOKENS and event["step"] >= SKIPPED_TOKENS:
                arrivals.setdefault(event["step"], time.monotonic())
        first, last = min(arrivals), max(arrivals)
        return (arrivals[last] - arrivals[first]) / (last - first), peak_bytes(daemon.process.pid)


def time_anole(kernel_set):
    def rows():
        for precision in PRECISIONS:
            time_anole_token(kernel_set, precision, 0)  # converts the weights, whose memory is not the job's
            before = memory_ceiling()
            seconds, memory = time_anole_token(kernel_set, precision, ANOLE_SECONDS)
            read = ANOLE_WEIGHTS * BYTES_PER_WEIGHT.get(precision, 2)  # it is stored in bf16
            share = read / seconds / statistics.mean([before, memory_ceiling()])
            yield Figure(NAMES[precision], ANOLE_TOKENS * seconds, memory, share, is_extrapolated=True), None

    print_rows("Anole 7B, a picture's 1,024 tokens", rows())
