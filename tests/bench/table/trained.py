"""The models whose trained weights are small enough to pull: SmolVLM, SmolLM2 and Stable Diffusion's VAE."""

import importlib.util
import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.measuring import arithmetic_ceiling, memory_ceiling, output_of
from bench.table.pytorch import ANSWER_TOKENS, DECODED_TOKENS, PHOTOGRAPH, PREFILL_TOKENS, QUESTION
from bench.table.timing import (
    BYTES_PER_WEIGHT,
    GEMM_DTYPES,
    GEMV_DTYPES,
    PRECISIONS,
    Figure,
    arithmetic_bound,
    fastest_peer,
    output_and_memory,
    print_rows,
    time_job,
)
from harness import BUILD

LATENT = BUILD / "bin/latent"
THREADS = len(os.sched_getaffinity(0))
GGUF_TYPES = {"bf16": "bf16", "int8": "Q8_0", "int4": "Q4_0"}
SMOLLM2_BLOCK_WEIGHTS, SMOLLM2_HEAD_WEIGHTS = 30 * (2 * 576**2 + 2 * 576 * 192 + 3 * 576 * 1536), 49152 * 576
SMOLLM2_PREFILL_FLOPS = 2 * PREFILL_TOKENS * (SMOLLM2_BLOCK_WEIGHTS + 30 * 576 * PREFILL_TOKENS)


def pulled(name):
    return Path(os.environ["LATENT_MODELS"], output_of(LATENT, "pull", name).strip())


def pytorch_peer(library, job, model, dtypes):
    if not importlib.util.find_spec(library):
        return None
    return fastest_peer(library, [sys.executable, "-m", "bench.table.pytorch", job, model], dtypes)


def time_llama_mtmd(peers):
    """It cuts the photograph into the same 17 tiles. Its time includes the loading of 0.3 GB."""
    command = [peers / "llama-mtmd-cli", "-m", peers / "smolvlm-Q8_0.gguf"]
    command += ["--mmproj", peers / "smolvlm-mmproj-Q8_0.gguf", "--image", PHOTOGRAPH, "-p", QUESTION]
    start = time.monotonic()
    _, memory = output_and_memory(*command, "-n", ANSWER_TOKENS, "--temp", 0, "--no-warmup", "-t", THREADS)
    return Figure("llama.cpp, Q8_0", time.monotonic() - start, memory)


def time_smolvlm(kernel_set, peers):
    model = pulled("smolvlm")

    def figure(name, precision, *flags):
        common = ["-m", model, "--kernels", kernel_set, "--precision", precision]
        job = ["ask", QUESTION, "--image", PHOTOGRAPH, "--max-tokens", ANSWER_TOKENS, *common, *flags]
        other_photograph = PHOTOGRAPH.with_name("coffee.png")
        warm_up = ["ask", "Hello.", "--image", other_photograph, "--image-size", 512, "--max-tokens", 1, *common]
        return arithmetic_bound(f"`{name}`", time_job(job, warm_up, partial(arithmetic_ceiling, kernel_set, precision)))

    def rows():
        for names, peer in [
            (["f32", "bf16"], pytorch_peer("transformers", "describe", model, GEMM_DTYPES)),
            (["int8", "int4"], peers and time_llama_mtmd(peers)),
        ]:
            yield from ((figure(precision, precision), peer) for precision in names)
        yield from ((figure(preset, "int8", "--preset", preset), None) for preset in ("balanced", "fast"))

    print_rows(f"SmolVLM-256M, a photograph and {ANSWER_TOKENS} tokens", rows())


def time_llama_bench(peers, gguf_type):
    """Its figures for prefill and for decode."""
    command = [peers / "llama-bench", "-m", peers / f"smollm2-{gguf_type}.gguf", "-t", THREADS, "-o", "json"]
    printed, memory = output_and_memory(*command, "-p", PREFILL_TOKENS, "-n", DECODED_TOKENS)
    return [Figure(f"llama.cpp, {gguf_type}", test["avg_ns"] / 1e9, memory) for test in json.loads(printed)]


def time_smollm2(kernel_set, peers):
    model, prefills, decodes = pulled("smollm2"), [], []
    for precision in PRECISIONS:
        command = [BUILD / "bench/language", model, kernel_set, precision]
        output_of(*command)  # converts the weights, whose memory is not the job's
        printed, memory = output_and_memory(*command)
        prefill_rate, decode_rate = map(float, printed.split())
        prefill, decode = PREFILL_TOKENS / prefill_rate, DECODED_TOKENS / decode_rate
        prefill_share = SMOLLM2_PREFILL_FLOPS / prefill / arithmetic_ceiling(kernel_set, precision)
        read = (SMOLLM2_BLOCK_WEIGHTS + SMOLLM2_HEAD_WEIGHTS) * BYTES_PER_WEIGHT.get(precision, 2)  # stored in bf16
        decode_share = read * decode_rate / memory_ceiling()
        if precision == "f32":
            prefill_peer = pytorch_peer("transformers", "prefill", model, GEMM_DTYPES)
            decode_peer = pytorch_peer("transformers", "generate", model, GEMV_DTYPES)
        else:
            prefill_peer, decode_peer = time_llama_bench(peers, GGUF_TYPES[precision]) if peers else (None, None)
        prefills.append((Figure(f"`{precision}`", prefill, memory, prefill_share), prefill_peer))
        decodes.append((Figure(f"`{precision}`", decode, memory, decode_share), decode_peer))
    print_rows(f"SmolLM2-135M, prefill of {PREFILL_TOKENS}", prefills)
    print_rows(f"SmolLM2-135M, decode of {DECODED_TOKENS}", decodes)


def time_vae(kernel_set):
    """An autoencoder is never quantised."""
    model = pulled("sd-vae")

    def rows(task, given, small):
        peer = pytorch_peer("diffusers", task, model, GEMM_DTYPES)
        for precision in "f32", "bf16":
            flags = ["-m", model, "--kernels", kernel_set, "--precision", precision]
            ceiling = partial(arithmetic_ceiling, kernel_set, precision)
            yield (
                arithmetic_bound(f"`{precision}`", time_job([task, given, *flags], [task, small, *flags], ceiling)),
                peer,
            )

    with tempfile.TemporaryDirectory() as scratch:
        pictures = [PHOTOGRAPH, PHOTOGRAPH.with_name("microaneurysms.png")]
        latents = [Path(scratch, f"{picture.stem}.safetensors") for picture in pictures]
        for picture, latent in zip(pictures, latents, strict=True):
            output_of(LATENT, "encode", picture, "-m", model, "-o", latent, "--state", f"{scratch}/state")
        print_rows("sd-vae-ft-mse, encode 512 x 512", rows("encode", *pictures))
        print_rows("sd-vae-ft-mse, decode 512 x 512", rows("decode", *latents))
