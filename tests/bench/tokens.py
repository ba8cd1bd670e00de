"""The families that draw token by token, against the memory ceiling."""

import os
import signal
import statistics
import time

from bench.arithmetic import family_of, output_of, proportional_bytes, verdict
from bench.queueing import new_daemon
from harness import checkpoint

TARGET_SHARE, TOGETHER, MOST_ANOLE_GB = 0.75, 8, 17
TARGET_GAINS = {"avx512bf16": 3.5, "avx512": 2.4, "avx2": 2.4}
SAMPLE_SECONDS = 10

# Values that one token's pass reads: the blocks, and the head's rows for codes.
XL_VALUES = 36 * (4 * 1280**2 + 3 * 1280 * 3584) + 16384 * 1280
ANOLE_VALUES = 32 * (4 * 4096**2 + 3 * 4096 * 11008) + 8192 * 4096


def watch(daemon, which, measure_ceiling, enough=lambda job: False):
    """Seconds until the jobs end, the median ceiling and the peak memory. Workers stop for each measurement."""
    start, paused, ceilings, peak = time.monotonic(), 0, [], 0
    while any(job["state"] in ("queued", "running") and not enough(job) for job in daemon.jobs(which)):
        time.sleep(0.1)
        if time.monotonic() - start - paused < SAMPLE_SECONDS * len(ceilings) + 1:
            continue
        stopped_at, workers = time.monotonic(), family_of(daemon.process.pid)[1:]
        for how in signal.SIGSTOP, signal.SIGCONT:
            for worker in workers:
                os.kill(worker, how)
            if how == signal.SIGSTOP:
                ceilings.append(measure_ceiling())
                peak = max(peak, proportional_bytes(daemon.process.pid))
        paused += time.monotonic() - stopped_at
    return time.monotonic() - start - paused, statistics.median(ceilings), peak


def memory_ceiling(kernels):
    return lambda: float(output_of(kernels, "memory"))


def report_rate(name, values, tokens, seconds, ceiling):
    rate = 2 * values * tokens / seconds / 1e9
    print(f"{name}: {1000 * seconds / tokens:.1f} ms a token, weights at {rate:.1f} GB/s of a ceiling of {ceiling:.1f}")
    share = rate / ceiling
    print(f"  {share:.1%} of the memory ceiling (target {TARGET_SHARE:.0%}): {verdict(share >= TARGET_SHARE)}")


def time_llamagen(kernels, kernel_set):
    job = ["207", "-m", checkpoint("xl", "llamagen"), "--kernels", kernel_set]
    memory = memory_ceiling(kernels)
    with new_daemon() as daemon:
        daemon("imagine", *job, "--width", 32)  # converts the weights, and reads them in
        one, ceiling, peak = watch(daemon, alone := daemon.submit(*job), memory)
        decoding = daemon.jobs(alone, full=True)[0]["stages"]["vae"]["picture decoder"]["seconds"]
        print(
            f"LlamaGen XL, 384 x 384, guided: {one:.1f} s, of which the decoder {decoding:.1f} s; {peak / 1e9:.2f} GB"
        )
        report_rate("LlamaGen XL", XL_VALUES, 576, one - decoding, ceiling)
        several, _, peak = watch(daemon, daemon.submit(*job, "--count", TOGETHER), memory)
        gain, target = TOGETHER * one / several, TARGET_GAINS.get(daemon.job(alone)["kernels"], 0)
        print(f"{TOGETHER} at once: {several:.1f} s, {peak / 1e9:.2f} GB")
        print(f"  {gain:.2f}x the pictures per minute of one (target {target}x): {verdict(gain >= target)}")


def time_anole(kernels, kernel_set, tokens):
    job = ["a red fox under an old oak", "-m", checkpoint("7b", "chameleon"), "--kernels", kernel_set]
    memory = memory_ceiling(kernels)
    with new_daemon() as daemon:
        which = daemon.submit(*job)
        watch(daemon, which, memory, lambda job: job.get("step", 0) >= 2)  # reads the weights in
        first = daemon.job(which)["step"]
        seconds, ceiling, peak = watch(daemon, which, memory, lambda job: job.get("step", 0) >= tokens)
        report_rate(f"Anole 7B, tokens {first} to {tokens} of 1024", ANOLE_VALUES, tokens - first, seconds, ceiling)
        if tokens == 1024:
            rest, _, decoding_peak = watch(daemon, which, memory)
            peak = max(peak, decoding_peak)
            print(f"  the decoder: {rest:.1f} s")
        print(f"  {peak / 1e9:.2f} GB (target under {MOST_ANOLE_GB}): {verdict(peak < MOST_ANOLE_GB * 1e9)}")
