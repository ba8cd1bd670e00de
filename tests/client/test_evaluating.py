"""The recipes of docs/evaluating.md, run by a shell on small files in each benchmark's form, with tiny models."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import TIMEOUT, checkpoint, random_picture, record_of

pytestmark = pytest.mark.shared_daemon

PAGE = (Path(__file__).parents[2] / "docs/evaluating.md").read_text()
SMALL = "--width 32 --height 32 --steps 2"


@pytest.fixture
def follow(programs):
    """Runs a section's commands up to its scorer, with another model and whatever makes the jobs short."""

    def run(section, model, flags="", replacing=("", "")):
        script = re.search(rf"## {section}\n.*?```sh\n(.*?\nlatent get [^\n]*)", PAGE, re.S)[1].replace(*replacing)
        script = re.sub(r"-m \S+", f"-m {model} {flags}", script)
        environment = os.environ | {"PATH": f"{programs.bin}:{os.environ['PATH']}"}
        subprocess.run([*programs.prefix, "sh", "-ec", script], env=environment, check=True, timeout=TIMEOUT)

    return run


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_geneval(follow, tiny):
    rows = [{"tag": "counting", "include": [{"class": "fox", "count": n}], "prompt": f"{n} foxes"} for n in (2, 3)]
    write("prompts/evaluation_metadata.jsonl", json_lines(rows))
    follow("GenEval", tiny, f"{SMALL} --diffusion-steps 2")
    for folder, row in zip(["images/00000", "images/00001"], rows, strict=True):
        assert json.loads(Path(folder, "metadata.jsonl").read_text()) == row
        assert sorted(os.listdir(f"{folder}/samples")) == [f"000{sample}.png" for sample in range(4)]
        assert record_of(f"{folder}/samples/0003.png")["job"]["prompt"] == row["prompt"] + "."


def test_dpg_bench(follow, tiny):
    write("dpg_bench/prompts/7.txt", "A fox.")
    write("dpg_bench/prompts/farm12.txt", " A hen\n")
    follow("DPG-Bench", tiny, f"{SMALL} --diffusion-steps 2")
    assert sorted(os.listdir("images")) == ["7.png", "farm12.png", "manifest.jsonl"]
    assert np.asarray(Image.open("images/farm12.png")).shape == (64, 64, 3)
    lines = map(json.loads, Path("images/manifest.jsonl").read_text().splitlines())
    assert {line["file"]: line["prompt"] for line in lines} == {"7.png": "A fox..", "farm12.png": "A hen."}


def test_wise(follow):
    rows = [{"Prompt": f"Fox {n}", "Explanation": "Red", "Category": "Biology", "prompt_id": n} for n in (701, 9)]
    write("data_verified/merge.json", json.dumps(rows, indent=2))
    follow("WISE", checkpoint("tiny", "bagel"), SMALL, replacing=("2048", "4"))
    assert sorted(os.listdir("images")) == ["701.png", "701.txt", "9.png", "9.txt", "manifest.jsonl"]
    assert record_of("images/9.png")["job"].items() >= {"prompt": "Fox 9", "think": True, "temperature": 0.3}.items()


def test_fid(follow):
    follow("FID", checkpoint("tiny", "llamagen"), replacing=("--class all --count 50", "--class 3 --count 2"))
    with np.load("samples.npz") as file:
        assert (file["arr_0"].shape, file["arr_0"].dtype) == ((2, 256, 256, 3), np.uint8)


def test_question_answering(follow, programs):
    rows = [{"question_id": n, "image": f"{n}.jpg", "text": f"Are there {n} foxes?", "label": "no"} for n in (2, 3)]
    write("output/coco/coco_pope_random.json", json_lines(rows))
    Path("val2014").mkdir()
    for number, row in enumerate(rows):
        random_picture(40, 30, seed=number).save(f"val2014/{row['image']}")
    model = checkpoint("tiny", "smolvlm")
    follow("Question answering", model)
    for line, row in zip(map(json.loads, Path("answers.jsonl").read_bytes().splitlines()), rows, strict=True):
        assert line.items() >= row.items()
        question = row["text"] + " Answer the question using a single word or phrase."
        flags = ["--image", f"val2014/{row['image']}", "--max-tokens", 100]
        programs.run("ask", question, "-m", model, *flags, "-o", "alone.txt")
        assert line["answer"] == Path("alone.txt").read_bytes().decode()
