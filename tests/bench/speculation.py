"""What each window of speculative decoding gains, on a trained model in LlamaGen's layout and at published size."""

import statistics

from bench.measuring import new_daemon, verdict
from harness import checkpoint

WINDOWS, AUTOMATIC, NOISE = [1, 2, 4, 8, 16], 0, 1.05
CLASSES = 8  # that the trained model must have


def text_stages(daemon, *job):
    daemon("wait", which := daemon.submit(*job))
    return daemon.jobs(which, full=True)[0]["stages"]["text"]


def codes_a_pass(stages, window):
    """Every row costs about the same, so the useful share of the FLOP is the useful share of a window."""
    useful, rejected = stages["tokens"]["flops"], stages.get("rejected guesses", {}).get("flops", 0)
    return window * useful / (useful + rejected)


def compare(name, job, seeds, windows):
    """The windows take turns, so that a change in the machine's speed meets them all."""
    runs = {window: [] for window in [*windows, AUTOMATIC]}
    with new_daemon() as daemon:
        text_stages(daemon, *job, "--class", 0, "--window", 1)  # loads the model
        for seed in range(seeds):
            for window, stages in runs.items():
                stages.append(text_stages(daemon, *job, "--class", seed % CLASSES, "--seed", seed, "--window", window))
    seconds = {window: statistics.mean(run["tokens"]["seconds"] for run in runs[window]) for window in runs}
    print(f"\n{name}, the mean of {seeds} pictures")
    for window in windows:
        codes = [codes_a_pass(stages, window) for stages in runs[window]]
        print(
            f"  a window of {window:2}: {statistics.mean(codes):.2f} codes a pass, from {min(codes):.2f} to "
            f"{max(codes):.2f}, and {seconds[1] / seconds[window]:.2f}x the speed"
        )
    gain = seconds[1] / seconds[AUTOMATIC]
    print(f"  the automatic window: {gain:.2f}x the speed (no slower, within noise: {verdict(gain * NOISE > 1)})")


def measure_speculation(trained, kernel_set):
    if trained:
        # A small model's picture takes a tenth of a second, give or take 15%, so the mean needs many.
        compare(trained.name, ["-m", trained.absolute(), "--kernels", kernel_set], 8 * CLASSES, WINDOWS)
    synthetic = ["-m", checkpoint("xl", "llamagen"), "--kernels", kernel_set, "--precision", "int8", "--width", 256]
    compare("LlamaGen XL at int8, whose synthetic weights say nothing of acceptance", synthetic, 4, WINDOWS[:2])
