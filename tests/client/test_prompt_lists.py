"""Lists of prompts as people have them: what is read, what is refused, and what the advice in a refusal leads to."""

import gzip
import io
import json
import re
import shlex
import shutil
import subprocess
import zipfile
from functools import partial
from pathlib import Path

import pytest

from harness import TIMEOUT, checkpoint, random_picture
from harness.batch_files import INPUTS, refusal_of_batch, saved

ACCENTED = ["a café at night", "“a red circle”"]


@pytest.fixture
def paused(start_daemon, sanitized):
    """The client reads the files, so it alone is sanitized."""
    daemon = start_daemon()
    daemon.client.ask("pause")
    daemon.programs = sanitized
    return daemon


@pytest.fixture
def queue(paused, tiny):
    """Submits a batch, and gives its jobs' fields."""

    def submit(file, *options, **more):
        batch = paused.submit("--batch", file, "-m", tiny, *options, **more)
        return [job["record"]["job"] for job in paused.jobs(batch, full=True)]

    return submit


@pytest.fixture
def refusal(paused, tiny):
    return partial(refusal_of_batch, paused, model=tiny)


def prompts(jobs):
    return [job["prompt"] for job in jobs]


def advised_column(line):
    return shlex.split(re.search(r"--column \w+=('[^']*'|[\w.-]*\w)", line)[0])


def test_a_byte_order_mark_decides_the_encoding(queue):
    assert prompts(queue(INPUTS / "utf16.txt")) == ACCENTED
    table = "\ufeffprompt\tsteps\r\n" + "".join(f"{prompt}\t4\r\n" for prompt in ACCENTED)
    for encoding in "utf-8", "utf-16-be", "utf-32-le", "utf-32-be":
        assert prompts(queue("-", "--encoding", "cp1252", stdin=table.encode(encoding))) == ACCENTED


def test_any_other_encoding_must_be_named(queue, refusal):
    assert "line 1; save it as UTF-8, or name its encoding with --encoding" in refusal(INPUTS / "cp1252.txt")
    assert prompts(queue(INPUTS / "cp1252.txt", "--encoding", "cp1252")) == ACCENTED
    for text, encoding in [("赤い丸", "shift_jis"), ("MZ-80 café", "latin1"), (ACCENTED[0], "utf-16le")]:
        assert "--encoding" in refusal(saved("list.txt", text.encode(encoding)))
        assert prompts(queue("list.txt", "--encoding", encoding)) == [text]
    assert "at line 2, though line 1 is" in refusal(saved("joined.txt", "é\n".encode() + "é\n".encode("latin1")))
    assert "is not ascii text at line 2" in refusal(saved("list.txt", "a\ré"), "--encoding", "ascii")
    assert 'no encoding "ansi"' in refusal("list.txt", "--encoding", "ansi")
    assert "not UTF-16LE text at line 2" in refusal(saved("cut.txt", "\ufeffa\nb".encode("utf-16le")[:-1]))


def test_job_files_prompt_files_and_a_model_s_settings_are_decoded_too(paused, model_copy):
    def job(*arguments):
        return paused.jobs(paused.submit(*arguments, "-m", model_copy), full=True)[0]["record"]["job"]

    saved(model_copy / "latent.json", '{"defaults": {"imagine": {"steps": 7}}}'.encode("utf-16"))
    for option, text in ("--job", '{"prompt": "café"}'), ("--prompt-file", "café\r\n \r\n"):
        assert job(option, saved("in", text.encode("utf-16"))).items() >= {"prompt": "café", "steps": 7}.items()
        assert "--encoding" in paused.refusal("submit", option, saved("in", text.encode("cp1252")))
        assert job(option, "in", "--encoding", "cp1252")["prompt"] == "café"
    assert "--encoding is for the file of" in paused.refusal("submit", "x", "--encoding", "cp1252")


def test_a_config_file_may_have_any_line_ends_and_byte_order_mark(sanitized):
    def check(content):
        command = [sanitized.bin / "latentd", "--check", "--config", saved("my.conf", content)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        return result.returncode, result.stdout + result.stderr

    text = (INPUTS / "cr.conf").read_bytes().decode()
    for encoding in "utf-8", "utf-16":
        assert check(text.encode(encoding)) == check(text.replace("\r", "\n"))
        assert "line 4: " in check(text.replace("yes", "perhaps").encode(encoding))[1]


def test_the_settings_of_a_config_file_with_bare_carriage_returns_apply(start_daemon, tiny):
    daemon = start_daemon((INPUTS / "cr.conf").read_bytes().decode().replace("2 GB", "2 kB"))
    assert "the limit is 2 kB" in daemon.refusal("submit", "x", "-m", tiny)


def test_an_invitation_may_be_saved_as_utf_16(coordinator):
    Path(saved("invitation", f"{coordinator.invite('client')}\r\n".encode("utf-16"))).chmod(0o600)
    assert json.loads(coordinator.programs.run("jobs", "--json", "--server", "invitation").stdout) == []


def test_published_lists_keep_their_prompts_exactly(queue, refusal):
    assert prompts(queue(INPUTS / "leading-quote.csv")) == ["a red circle", '"Close up" of a blue square']
    lines = ['"O P E N" on a door, lit', '"Yes, no" and "maybe"', " a fox. ", 'a 5" nail']
    assert prompts(queue(saved("list.csv", "\n".join(["Prompt", *lines])))) == lines
    tabbed = "".join(f"{line}\tText\t\n" for line in lines)
    assert prompts(queue(saved("list.tsv", "Prompt\tCategory\tNote\n" + tabbed), "--keep-extra")) == lines
    assert prompts(queue(saved("list.csv", 'steps,prompt\n2, "Hi" sign \n3,"""Hi"", sign"'))) == [
        '"Hi" sign',
        '"Hi", sign',
    ]
    assert prompts(queue(saved("list.csv", 'prompt\n"---\na fox"'))) == ["---\na fox"]
    for row in '"a "red" fox",2', '"a 5" nail",2', '"Yes, no" sign,2':
        assert "line 2: a cell that starts with a quote" in refusal(saved("list.csv", f"prompt,steps\n{row}\n"))


def test_tables_from_pandas(queue):
    first, second = queue(INPUTS / "pandas-seed.csv")
    assert (first["seed"], first["steps"], second["prompt"]) == (1234, 16, "a blue square")
    assert prompts(queue(INPUTS / "pandas-index.csv")) == ["a red circle"]
    assert prompts(queue(saved("twice.csv", ",Unnamed: 0,prompt\n0,0,a fox\n"))) == ["a fox"]
    for options in [], ["--seed", -1]:
        seeds = {queue(INPUTS / "seed-minus-one.csv", *options)[0]["seed"] for _ in range(2)}
        assert len(seeds) == 2


def test_the_advice_for_another_header_finds_the_prompts(queue, refusal):
    for name, expected in [
        ("plural-header.csv", ["A red circle.", "A square, in blue."]),
        ("text-header.csv", ["A red circle."]),
    ]:
        for file in INPUTS / name, shutil.copy(INPUTS / name, "list.txt"):
            line = refusal(file)
            assert "--format" not in line
            assert prompts(queue(file, *advised_column(line), "--keep-extra")) == expected
    for name, text in [("a.csv", "Prompt text,seed\na fox,1\n"), ("a.jsonl", '{"caption": "a fox"}')]:
        assert prompts(queue(name, *advised_column(refusal(saved(name, text), "--keep-extra")))) == ["a fox"]
    assert "--format" not in refusal(saved("cut.jsonl", '{"prompt": "a fox"'))


def test_column_renames_any_field(queue, refusal):
    saved("list.csv", "prompt,Long,n\nfox,a red fox,5\n")
    (job,) = queue("list.csv", "--column", "prompt=long", "--column", "steps=n")
    assert (job["prompt"], job["steps"]) == ("a red fox", 5)
    assert 'a value under "short"' in refusal("list.csv", "a hen", "--column", "prompt=short", "--keep-extra")
    assert "as in prompt=text" in refusal("list.csv", "--column", "long=prompt")


def test_a_batch_says_what_was_understood(paused, tiny):
    saved("list.csv", "task,prompt,Category,id\n,a,x,\n,b,y,7\nask,c,,\n")
    options = ["--batch", "list.csv", "--keep-extra", "-m", tiny, "--state", paused.state]
    said = paused.programs.run("submit", *options).stderr.decode().splitlines()
    assert said[0].startswith(f"read 3 rows from list.csv: task imagine (2), ask (1), model {tiny.resolve()}")
    assert said[0].endswith("; only carried along: Category, id")
    assert paused.programs.run("submit", *options, "-q").stderr == b""


def test_keep_extra_hides_no_mistake(queue, refusal):
    random_picture(8, 8).save("a.png")
    for key, value, advice in [
        ("image", "a.png", "--task ask"),
        ("photo", "a.png", "--task ask"),
        ("max_new_tokens", 5, "--task ask"),
        ("guidance_scale", 5, "--column cfg=guidance_scale"),
        ("cgf", 5, "--column cfg=cgf"),
        ("negativePrompt", "x", "--column negative_prompt=negativePrompt"),
        ("tempreture", 1, "--column temperature=tempreture"),
        ("cfg_image", 2, "would have no effect"),
    ]:
        saved("list.csv", f"prompt,Category,{key}\nWhy?,x,{value}\n")
        assert advice in refusal("list.csv", "--keep-extra")
        assert advice in refusal("list.csv")
    assert prompts(queue("list.csv", "--keep-extra", "--carry", "cfg_image")) == ["Why?"]
    saved("list.csv", "prompt,photo,weight\nWhy?,a.png,1\n")
    assert prompts(queue("list.csv", "--keep-extra", "--task", "imagine")) == ["Why?"]
    column = advised_column(refusal("list.csv", "--keep-extra", "--task", "ask"))
    assert queue("list.csv", "--keep-extra", "--task", "ask", *column)[0]["images"] == ["a.png"]
    assert "more cells" in refusal(saved("list.csv", "prompt,,\na fox, asleep,\n"), "--keep-extra")


def test_what_is_no_prompt_is_not_queued(queue, refusal):
    assert prompts(queue(INPUTS / "blank-looking.txt")) == ["a red circle"]
    assert prompts(queue(INPUTS / "one-column.md")) == ["a red circle"]
    for name, text in [
        ("list.txt", "\u200b\n\u00a0a fox\u3000\n-----\n* * *\n\u3164\n❤️\x1a"),
        ("list.md", "# Spring\n\n| prompt | steps |\n|:-|-:|\n| a fox | 2 |\n| \u00a0 | |\n| ❤️ | 2 |"),
        ("list.txt", "+--------+\n| prompt |\n+========+\n| a fox  |\n+--------+\n| ❤️ |\n+--------+\n"),
        ("list.json", '["a fox", "\\u00a0", "❤️"]'),
    ]:
        batch = queue(saved(name, text))
        assert prompts(batch) == ["a fox", "❤️"], text
    assert 'line 3: the last row, "Total", looks like a total' in refusal(INPUTS / "total-row.csv")
    assert "line 2: the last row" in refusal(saved("list.txt", "a fox\nTOTAL: 1 prompts\n\n"))
    assert len(queue(saved("list.txt", "a fox\nTotal\nTotal eclipse"))) == 3
    assert "no header" in refusal(saved("list.txt", "1\ta fox\n2\ta hen\n"))
    assert "not valid JSON" in refusal(saved("list.txt", "{'prompt': 'a fox'}\n"))


def test_a_file_s_name_is_not_taken_for_a_prompt(paused, tiny):
    saved("prompts.txt", "a fox\n")
    for arguments in ["submit", "prompts.txt"], ["ask", "--prompt", "prompts.txt"]:
        line = paused.refusal(*arguments, "-m", tiny)
        assert "--batch" in line
        assert "--prompt-file" in line
    assert "--prompt-file" in paused.refusal("speak", "--prose", "prompts.txt", "-m", checkpoint("tiny", "breeze"))
    paused.submit("--prompt-file", "-", "-m", tiny, stdin=b"prompts.txt")
    paused.submit("absent.txt", "-m", tiny)
    assert prompts(paused.jobs()) == ["prompts.txt", "absent.txt"]


def office_file(part):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in "[Content_Types].xml", "_rels/.rels", part:
            archive.writestr(name, "<x/>" * 100)  # libmagic 5.46 misses parts of only a few bytes
    return content.getvalue()


def test_a_format_that_is_not_read_is_named(paused, refusal):
    for name, content in {
        "RTF": (INPUTS / "story.rtf").read_bytes(),
        "PDF": b"%PDF-1.4\n1 0 obj\n",
        "Excel": office_file("xl/workbook.xml"),
        "Word": office_file("word/document.xml"),
        "Parquet": b"PAR1\x15\x04\x15\0\0\0PAR1",
        "gzip": gzip.compress(b"a fox\n"),
    }.items():
        assert name in refusal(saved("list", content))
        assert name in refusal("list", "--encoding", "latin1", "--format", "lines")
        assert name in paused.refusal("submit", "--prompt-file", "list")
    assert "is HTML" in refusal(shutil.copy(INPUTS / "story.html", "list"))
    assert "is YAML" in refusal(saved("list.yaml", "- a fox\n"))
