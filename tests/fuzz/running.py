"""Jobs that really run, in sanitized workers: random fields within their ranges, and configs with a number changed.

A parser cannot tell whether what it accepts will kill a worker later. Any refusal is fine here, and any death is not.
"""

import json
import os
import random
import shutil
import time
from contextlib import suppress
from pathlib import Path

from fuzz.seeds import CHAT, PROSE, RECIPES
from harness import BUILD, Daemon, Programs, checkpoint, random_picture, write_stored
from harness.checkpoints import text_model
from harness.sounds import chirp, write_wav

TEXTS = ["", " ", "x", PROSE, "<image>", "<|im_end|>", "(laugh) [S1]", "\U0001f600" * 40, "word " * 300]
COSTLY = {"steps": 3, "diffusion_steps": 3, "max_tokens": 6, "width": 48, "height": 32, "image_size": 32}
RUN_SECONDS = 0.7  # seconds, after which a job has shown that it can start


def numbers_in(content):
    members = content.items() if isinstance(content, dict) else enumerate(content) if isinstance(content, list) else []
    for key, value in members:
        yield from [(content, key)] if isinstance(value, int | float) else numbers_in(value)


def altered(model, folder):
    """Links to its files, with one number of one config changed. Returns what was changed."""
    shutil.copytree(model, folder, copy_function=os.symlink)
    with suppress(IndexError, ValueError):  # it has no config, or one that it never reads
        path = random.choice([path for path in folder.rglob("*config.json") if "tokenizer" not in path.name])
        content = json.loads(path.read_text())
        maps = {key: content.pop(key) for key in ["vocabulary_map"] if key in content and random.random() < 0.9}
        holder, key = random.choice(list(numbers_in(content)))
        old = holder[key]
        holder[key] = random.choice(
            [0, 1, -1, 2, 3, old + 1, old - 1, old * 2, old // 2, 1e-30, 1e29, 1 << 20, 2**31 - 1]
        )
        path.unlink()
        path.write_text(json.dumps(content | maps))
        return f"{path.relative_to(folder)}: {key} = {holder[key]}"


def value_for(field):
    low, high, step = field.get("min", 0), field.get("max", 1), field.get("multiple", 1)
    count = random.choice([field.get("min_count", 1), min(field.get("max_count", 1), 3)])
    match field["type"]:
        case "integer" | "label":
            return random.choice([low, low + step, high, min(high, low + step * random.randrange(40))])
        case "number":
            return random.choice([low, high, low + 1e-30, random.uniform(low, high)])
        case "interval":
            return sorted(random.choice([low, high, random.uniform(low, high)]) for _ in range(2))
        case "ascending":
            return sorted(random.sample(range(low, high + 1), count))
        case "pictures":
            return random.choices(["dot.png", "wide.png", "tall.png", "usual.png"], k=count)
        case "contents":
            return [{"title": "I", "start": 0}, {"title": "II", "start": random.randrange(1, 9)}]
        case "range":
            return random.choice(["1", "2-", "1-2"])
        case "tensors":
            return random.choice(["latent.safetensors", "codes.safetensors"])
    others = {"text": TEXTS, "boolean": [True, False], "messages": [CHAT], "seed": [0, str(2**64 - 1)]}
    return random.choice(field.get("choices") or others.get(field["type"], ["click.wav", "usual.wav"]))


def job_for(description):
    name, task = random.choice(list(description["tasks"].items()))
    job = {"task": name, "precision": random.choice(["f32", "bf16", "int8", "int4"])}
    for key, field in task["fields"].items():
        if field.get("required") or random.random() < 0.25:
            job[key] = value_for(field)
        elif key in COSTLY and "default" in field:
            job[key] = min(COSTLY[key], field["max"])
    return job


def write_inputs():
    for name, size in {"dot": (1, 1), "wide": (700, 2), "tall": (3, 500), "usual": (60, 45)}.items():
        random_picture(*size, "RGBA").save(f"{name}.png")
    write_wav("click.wav", chirp(0.0001))
    write_wav("usual.wav", chirp(0.5))
    write_stored("latent.safetensors", {"latent": ("F32", [16, 1, 3], bytes(4 * 48))})
    write_stored("codes.safetensors", {"codes": ("I32", [2, 4], bytes(4 * 8))})


def outcome_of(daemon, model):
    """The job as it ended or was cancelled, or None if it was refused."""
    description = daemon.client.ask("describe", model=str(model))["description"]
    if "error" in description:
        return {"state": "failed", **description} if description["cause"] != "input" else None
    Path("job.json").write_text(json.dumps(job_for(description)))
    with daemon.programs.start("submit", "--job", "job.json", "-m", model, "--state", daemon.state) as client:
        number, deadline = client.communicate()[0].strip(), time.monotonic() + RUN_SECONDS
    if not number:
        return None
    daemon.until(number, lambda job: job["state"] not in ("queued", "running") or time.monotonic() > deadline)
    daemon.client.ask("cancel", ids=[number])
    return daemon.job(number)


def run_jobs(seconds, home, log):
    """Returns the number of jobs that were tried, and whether all was well."""
    os.chdir(home)
    write_inputs()
    models = [checkpoint(*recipe) for recipe in RECIPES] + [text_model(checkpoint("tiny"), "text")]
    deadline, count, faults = time.monotonic() + seconds, 0, 0
    wrapper = ["env", f"HOME={home}", "XDG_CACHE_HOME=", "UBSAN_OPTIONS=print_stacktrace=1"]
    with Daemon(Programs(BUILD / "sanitized"), home / "state", config="memory = 1 GB", wrapper=wrapper) as daemon:
        while time.monotonic() < deadline:
            count += 1
            model, change, said = random.choice(models), None, daemon.log.stat().st_size
            if random.random() < 0.5:
                change, model = f"{model.name}, {altered(model, home / str(count))}", home / str(count)
            job = outcome_of(daemon, model) or {}
            if job.get("attempts", 0) > 1 or job.get("cause") == "system":
                faults += 1
                print(change or model.name, Path("job.json").read_text(), job.get("error"), file=log)
                print(daemon.log.read_bytes()[said:].decode(), file=log, flush=True)
            shutil.rmtree(home / ".cache", ignore_errors=True)
    return count, faults == 0
