"""What people bring from other tools: pipes, other names for commands, and typos."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import TIMEOUT, random_picture
from harness.checkpoints import text_model

pytestmark = pytest.mark.shared_daemon

BRIEF = ["--max-tokens", 1, "--report", "report.json"]


def recorded():
    return json.loads(Path("report.json").read_text())["record"]


@pytest.mark.parametrize(
    ("arguments", "piped", "prompt"),
    [
        (["Sum up."], b"one\ntwo\n\n", "one\ntwo\n\nSum up."),
        ([], "\ufeffcafé\r\n".encode("utf-16-le"), "café"),
        (["Sum up.", "--encoding", "cp1252"], b"caf\xe9", "café\n\nSum up."),
        (["Sum up."], b" \n", "Sum up."),
        (["--prompt-file", "-"], b"once", "once"),
    ],
)
def test_piped_text_goes_before_the_prompt(arguments, piped, prompt, sanitized, tiny):
    sanitized.run("ask", *arguments, "-m", tiny, *BRIEF, stdin=piped)
    assert recorded()["job"]["prompt"] == prompt


def test_a_piped_picture_is_no_prompt(programs, tiny):
    random_picture(16, 16).save("in.png")
    ask, picture = ["ask", "x", "-m", tiny, *BRIEF], Path("in.png").read_bytes()
    assert b"a picture is given with --image" in programs.run(*ask, stdin=picture, status=2).stderr
    programs.run(*ask, "--image", "/dev/stdin", "--image-size", 32, stdin=picture)


def in_shell(script, programs, tiny):
    """The script's ASK stands for the command, and its standard input is a pipe that stays open and silent."""
    ask = shlex.join(map(str, programs.command("ask", "-m", tiny, *BRIEF)))
    command = ["sh", "-ec", script.replace("ASK", ask) + "; true"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as shell:
        assert shell.wait(TIMEOUT) == 0
        return shell.stderr.read().decode()


def test_a_loop_keeps_the_file_that_it_reads_and_is_warned_about_a_pipe(programs, tiny):
    Path("lines").write_text("one\ntwo\n")
    in_shell('while read -r line; do ASK "$line"; done <lines', programs, tiny)
    assert recorded()["job"]["prompt"] == "two"
    assert "add </dev/null" in in_shell('cat lines | while read -r line; do ASK -q "$line"; done', programs, tiny)
    in_shell("ASK three <lines", programs, tiny)
    assert recorded()["job"]["prompt"] == "one\ntwo\n\nthree"


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["ASK x 2>log", "{ ASK x 2>log; true; }"], ids=["its own", "its script's"])
def test_a_slow_pipe_is_waited_for(reader, programs, tiny):
    in_shell(f": >log; (until grep -q 'standard input' log; do sleep 0.1; done; echo late) | {reader}", programs, tiny)
    assert recorded()["job"]["prompt"] == "late\n\nx"


def test_run_takes_a_model_before_the_prompt(programs, tiny):
    words = text_model(tiny, "words")
    programs.run("run", words, "Sum up.", *BRIEF, stdin=b"text")
    assert (recorded()["model"], recorded()["job"]["prompt"]) == ("words", "text\n\nSum up.")
    assert "imagine needs the field prompt" in programs.refusal("run", "starter", "-q")
    programs.run("run", "starter", "-m", words, *BRIEF)
    assert recorded()["job"]["prompt"] == "starter"


ADVICE = [
    (["list"], "`latent models` lists the models"),
    (["ps"], "`latent top`"),
    (["rm", "x"], "`latent models remove NAME`"),
    (["serve"], "`latentd --http 7448`"),
    (["imagnie", "x"], "did you mean imagine?"),
    (["help", "caht"], "did you mean chat?"),
    (["frobnicate"], "latent --help lists them"),
    (["jobs", "--jsno"], "did you mean --json?"),
    (["ask", "x", "-model", "starter"], "did you mean --model?"),
    (["ask", "x", "--modle", "starter", "-q"], "unknown option --modle; did you mean --model?"),
    (["ask", "x", "--temprature", 1, "-q"], "did you mean temperature?"),
    (["ask", "x", "-m", "startr"], 'there is no model "startr"; did you mean starter?'),
    (
        ["ask", "x", "-m", "SmolVLM"],
        "`latent pull smolvlm` fetches HuggingFaceTB/SmolVLM-256M-Instruct (0.5 GB, Apache",
    ),
    (["run", "smollm2"], "`latent pull smollm2`"),
    (["run", "smollm2:135m", "Hello"], "`latent pull smollm2`"),
    (["run", "qwen2.5:0.5b"], "`latent pull qwen2.5-0.5b`"),
    (["inspect", "harmon"], "`latent pull harmon-0.5b`"),
    (["pull", "smolvml"], "did you mean smolvlm?"),
    (["run", "a", "fox"], "put quotes around a prompt"),
]


@pytest.mark.parametrize(("arguments", "advice"), ADVICE, ids=[" ".join(map(str, row[0])) for row in ADVICE])
def test_a_near_miss_is_told_what_was_meant(arguments, advice, programs):
    assert advice in programs.refusal(*arguments)
