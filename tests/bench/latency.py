"""How long a short answer waits behind a full queue of pictures of its own priority."""

import random
import statistics
import time

from bench.measuring import PROMPT, new_daemon, verdict
from harness import checkpoint
from harness.checkpoints import text_model

PICTURES, QUESTIONS, TARGET_SECONDS = 100, 20, 2
# A tenth of the default picture, so that the questions meet rounds of every size, and the pictures' ends.
SHORTENED = ["--steps", 6, "--diffusion-steps", 10]


def seconds_to_first_token(client, model, number):
    """Each question is new, so that no cache holds its prompt. The answer is one token, which may have no text."""
    job = {"task": "ask", "prompt": f"{number}. Why is the sky blue, and why is the sea?", "max_tokens": 1}
    start = time.monotonic()
    client.send("run", model=str(model), job=job, priority=1)
    event = client.until("text", "usage", "failed", "refused")[-1]
    seconds = time.monotonic() - start
    assert "error" not in event, event["error"]
    client.until("over")
    return seconds


def measure_latency():
    chance, harmon = random.Random(1), checkpoint("0.5b")
    print()
    with new_daemon() as daemon:
        models = {"the same model": harmon, "another model": text_model(harmon, daemon.state.with_name("text"))}
        for model in models.values():
            daemon.client.ask("describe", model=str(model))  # its weights are hashed once, when it is installed
        batch = daemon.submit(PROMPT, "--model", harmon, *SHORTENED, "--count", PICTURES, "--priority", 1)
        daemon.until(batch, lambda job: job.get("step", 0) > 1)
        for name, model in models.items():
            before, waits = sum(job["progress"] for job in daemon.jobs(batch)), []
            for number in range(QUESTIONS):
                time.sleep(chance.uniform(0, 4))
                waits.append(seconds_to_first_token(daemon.client, model, number))
            drawn = sum(job["progress"] for job in daemon.jobs(batch)) - before
            print(
                f"first token of {name}, behind {PICTURES} pictures: median {statistics.median(waits):.2f} s, slowest "
                f"of {QUESTIONS} {max(waits):.2f} s, while {drawn:.1f} pictures were drawn "
                f"({TARGET_SECONDS} s: {verdict(max(waits) < TARGET_SECONDS and drawn > 0)})"
            )
