"""Prints the seconds of a job in transformers or diffusers: python -m bench.table.pytorch JOB MODEL DTYPE

It runs in a process of its own, so that its memory can be measured. The libraries are imported where they are used,
since the benchmark takes the jobs' sizes from here even where they are not installed.
"""

import os
import statistics
import sys
from functools import partial

from PIL import Image

from bench.measuring import seconds_of
from bench.table.timing import ENOUGH_SECONDS, MOST_RUNS
from harness.photographs import FOLDER

PHOTOGRAPH, QUESTION, ANSWER_TOKENS = FOLDER / "astronaut.png", "Describe the picture in detail.", 32
PREFILL_TOKENS, DECODED_TOKENS = 512, 128


def describe(folder, dtype):
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
    turns = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]

    def answer():
        text = processor.apply_chat_template(turns, add_generation_prompt=True)
        inputs = processor(text=text, images=[Image.open(PHOTOGRAPH)], return_tensors="pt").to(dtype)
        model.generate(**inputs, do_sample=False, max_new_tokens=ANSWER_TOKENS)

    return answer


def generate(prompt_tokens, new_tokens, folder, dtype):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    ids = torch.arange(100, 100 + prompt_tokens)[None]
    return partial(model.generate, ids, do_sample=False, min_new_tokens=new_tokens, max_new_tokens=new_tokens)


def autoencode(method, shape, folder, dtype):
    import diffusers
    import torch

    model = diffusers.AutoencoderKL.from_pretrained(folder, torch_dtype=dtype).to(memory_format=torch.channels_last)
    return partial(getattr(model, method), torch.randn(shape).to(dtype, memory_format=torch.channels_last))


JOBS = {
    "describe": describe,
    "prefill": partial(generate, PREFILL_TOKENS, 1),
    "generate": partial(generate, 1, DECODED_TOKENS),
    "encode": partial(autoencode, "encode", (1, 3, 512, 512)),
    "decode": partial(autoencode, "decode", (1, 4, 64, 64)),
}


def main(job, folder, dtype):
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.set_grad_enabled(False)
    work = JOBS[job](folder, getattr(torch, dtype))
    runs = MOST_RUNS if seconds_of(work) < ENOUGH_SECONDS else 1  # the first run warms up
    print(statistics.median(seconds_of(work) for _ in range(runs)))


if __name__ == "__main__":
    main(*sys.argv[1:])
