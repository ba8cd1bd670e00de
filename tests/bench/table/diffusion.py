"""The families that denoise a picture, which arithmetic limits: Harmon and BAGEL."""

import math
from functools import partial

from bench.measuring import PROMPT, arithmetic_ceiling, new_daemon
from bench.table.timing import (
    GEMM_DTYPES,
    PRECISIONS,
    arithmetic_bound,
    fastest_peer,
    print_rows,
    run_command,
    time_job,
)
from harness import checkpoint

PRESETS = ["balanced", "fast"]
HARMON_TOKENS, HARMON_BUFFER, HARMON_ROUNDS, TIMED_ROUNDS = 1024, 64, 64, 4
BAGEL_LAYERS = 28


def square(side):
    return ["--width", side, "--height", side]


def encoded_tokens(rounds):
    """Each round encodes the buffer and the tokens that Harmon's cosine schedule has unmasked so far."""
    masked = sum(int(HARMON_TOKENS * math.cos(math.pi / 2 * done / rounds)) for done in range(rounds))
    return rounds * (HARMON_BUFFER + HARMON_TOKENS) - masked


def time_harmon_job(kernel_set, precision, *flags):
    job = ["imagine", PROMPT, "-m", checkpoint("0.5b"), "--seed", 1, "--kernels", kernel_set, "--precision", precision]
    warm_up = [*job, *square(16), "--diffusion-steps", 2]
    return time_job([*job, *flags], warm_up, partial(arithmetic_ceiling, kernel_set, precision))


def extrapolate_harmon(kernel_set, precision):
    """The sampler is timed apart, on a small picture whose rounds hold as many tokens as the whole job's do."""
    few = ["--steps", TIMED_ROUNDS]
    run = time_harmon_job(kernel_set, precision, *few, "--diffusion-steps", 2)
    sampler = time_harmon_job(kernel_set, precision, *few, *square(128)).stages["sampler"]
    run.seconds += sampler["seconds"] - run.stages["sampler"]["seconds"]
    run.stages["sampler"] = sampler
    by_rounds, by_tokens = HARMON_ROUNDS / TIMED_ROUNDS, encoded_tokens(HARMON_ROUNDS) / encoded_tokens(TIMED_ROUNDS)
    return run.repeating(
        {"encoder": by_tokens, "language model": by_tokens, "decoder": by_rounds, "sampler": by_rounds}
    )


def time_harmon(kernel_set, peers):
    def rows():
        upstream = peers and fastest_peer("upstream", [peers / "harmon"], GEMM_DTYPES, is_extrapolated=True)
        for precision in PRECISIONS:
            run = extrapolate_harmon(kernel_set, precision)
            yield arithmetic_bound(f"`{precision}`", run, is_extrapolated=True), upstream
        for preset in PRESETS:
            yield arithmetic_bound(f"`{preset}`", time_harmon_job(kernel_set, "int8", "--preset", preset)), None

    print_rows("Harmon 0.5B, 512 x 512", rows())


def time_whole_harmon(kernel_set):
    """Shows how close the extrapolation comes."""
    run = time_harmon_job(kernel_set, "int8")
    print_rows("Harmon 0.5B, 512 x 512, timed whole", [(arithmetic_bound("`int8`", run), None)])


def time_bagel(kernel_set, recipe="7b-2layer", layers=2, precisions=PRECISIONS):
    """Times one guided step. The FLOP of a tiny picture tell how many such steps a whole job is worth."""
    job = ["imagine", PROMPT, "-m", checkpoint(recipe, "bagel"), "--seed", 1, "--kernels", kernel_set]
    one_step = ["--steps", 2]

    def figure(name, run, precision, *flags):
        tiny = [*job, "--precision", precision, *square(32)]
        with new_daemon() as daemon:
            whole, step = (run_command(daemon, [*tiny, *more])[0]["stages"]["flow"] for more in (flags, one_step))
        deeper = BAGEL_LAYERS / layers
        run = run.repeating({"prompt": deeper, "flow": deeper * whole["flops"] / step["flops"]})
        return arithmetic_bound(f"`{name}`", run, is_extrapolated=True), None

    def rows():
        runs = {}
        for precision in precisions:
            timed = [*job, "--precision", precision, *one_step]
            ceiling = partial(arithmetic_ceiling, kernel_set, precision)
            runs[precision] = time_job([*timed, *square(512)], [*timed, *square(32)], ceiling)
            yield figure(precision, runs[precision], precision)
        for preset in PRESETS:
            yield figure(preset, runs["int8"], "int8", "--preset", preset)

    print_rows(f"BAGEL 7B, 512 x 512, from {layers} layers", rows())
