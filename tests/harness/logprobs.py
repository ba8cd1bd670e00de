"""Log-probabilities in numpy, and the tensors that a job keeps."""

from pathlib import Path

import numpy as np

from conformance.conform import read_tensors


def log_softmax(logits):
    shifted = np.atleast_2d(logits).astype(np.float64)
    shifted -= shifted.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def logprobs_of(tokens, logits):
    """Of as many of the first tokens as there are rows of logits."""
    rows = log_softmax(logits)
    return rows[np.arange(len(rows)), tokens[: len(rows)]]


def kept(programs, *job):
    """Runs a job, and leaves its tensors in kept.safetensors."""
    programs.run(*job, "--tensors", "kept.safetensors")
    return read_tensors(Path("kept.safetensors"))


def kept_and_traced(programs, *job):
    return kept(programs, *job, "--trace", "trace.safetensors"), read_tensors(Path("trace.safetensors"))


def scored(programs, *job):
    programs.run("score", *job, "-o", "scored.safetensors")
    return read_tensors(Path("scored.safetensors"))
