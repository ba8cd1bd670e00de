"""Batch files as people save them, and collecting a batch's results."""

import hashlib
import json
from pathlib import Path

from harness import SMALL, random_picture, record_of

ROWS = [{"prompt": 'a "red" fox, asleep', "cfg": 2.5}, {"prompt": "café; 猫"}, {"prompt": "a hen", "cfg": 4}]
PROMPTS = [{"prompt": row["prompt"]} for row in ROWS]
CSV = 'prompt,cfg\n"a ""red"" fox, asleep",2.5\ncafé; 猫,\na hen,4\n'
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)

SAME_ROWS = {
    "rows.jsonl": (JSON_LINES, ROWS),
    "windows.JSONL": ("\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"), ROWS),
    "lines.json": (JSON_LINES.replace("prompt", "Prompt").rstrip(), ROWS),
    "json.txt": (JSON_LINES, ROWS),
    "array.json": (json.dumps(ROWS, indent=2, ensure_ascii=False), ROWS),
    "texts.json": (json.dumps([row["prompt"] for row in ROWS]), PROMPTS),
    "rows.csv": (CSV, ROWS),
    "csv.txt": (CSV, ROWS),
    "excel.csv": ("\ufeff" + CSV.replace("\n", ",,\r\n") + ",,,\r\n", ROWS),
    "mac.csv": (CSV.replace("\n", "\r"), ROWS),
    "titled.csv": ('Prompts, "spring"\n\n,\n' + CSV.replace("prompt,cfg", " Prompt , CFG"), ROWS),
    "joined.csv": (CSV.replace("a hen", "\ufeffprompt,cfg\na hen"), ROWS),
    "german.csv": ('sep=;\nprompt;cfg\na "red" fox, asleep;2,5\n"café; 猫";\na hen;4\n', ROWS),
    "rows.tsv": ('cfg\tprompt\n2.5\ta "red" fox, asleep\n\tcafé; 猫\n4\ta hen', ROWS),
    "column.csv": ('prompt\na "red" fox, asleep\n"café; 猫"\na hen\n', PROMPTS),
    "prompts.txt": ('\ufeffa "red" fox, asleep \r\n\r\n  café; 猫\r\na hen', PROMPTS),
}

BAD_FILES = {
    "range.jsonl": ('{"prompt": "a"}\n\n{"prompt": "b", "steps": 0}\n', "line 3: steps must be"),
    "syntax.jsonl": ('{"prompt": "a"}\n{"prompt": "b}\n{"prompt": "c"}', "line 2: the row is not valid JSON"),
    "extra.jsonl": ('{"prompt": "a", "tag": 1}', "--keep-extra"),
    "twice.jsonl": ('{"prompt": "a", "PROMPT": "b"}', "line 1: prompt is given twice"),
    "nul.jsonl": ('{"prompt": "a\\u0000b"}', "\\u0000"),
    "precision.jsonl": ('{"prompt": "a"}\n{"prompt": "b", "precision": "f8"}', "line 2: precision must be"),
    "kernels.jsonl": ('{"prompt": "a"}\n{"prompt": "b", "kernels": "portable"}', "line 2: the row's kernels"),
    "model.jsonl": ('{"prompt": "a", "model": "other"}', 'line 1: there is no model "other"'),
    "file.jsonl": ('{"task": "reconstruct", "image": "absent.png"}', "line 1: images: cannot read absent.png"),
    "cut.json": ('[{"prompt": "a"},\n {"prompt": "b"}', "no closing ]"),
    "numbers.json": ('["a",\n 5]', "line 2: a row must be an object"),
    "wide.csv": ('prompt,steps\n"two\nlines",2\na fox, asleep,2\n', "line 4: the row has more cells"),
    "quote.csv": ('prompt,steps\n"open,2\nnext,2\n"third",2\n', "line 2: a cell that starts with a quote"),
    "blank.csv": ("prompt,steps\na,2\n,2\n", "line 3: imagine needs the field prompt"),
    "seed.csv": ("prompt,seed\na,1.23457E+14\n", "line 2: seed must be"),
    "headless.csv": ("a fox,2\n", "has no header"),
    "empty.txt": ("\n \n", "has no rows"),
    "latin.txt": ("a fox\ncafé\n".encode("latin-1"), "not UTF-8 text at line 2"),
    "wide.txt": ("a fox\n".encode("utf-16le"), "--encoding utf-16le"),
    "book.xlsx": (b"PK\3\4\0", "save it as CSV"),
}


def fields_of(daemon, batch):
    return [job["record"]["job"] for job in daemon.jobs(batch, full=True)]


def test_every_form_of_a_file_queues_the_same_jobs(paused, tiny):
    defaults = fields_of(paused, paused.submit("x", "-m", tiny))[0]
    seeds = None
    for name, (text, rows) in SAME_ROWS.items():
        Path(name).write_bytes(text.encode())
        jobs = fields_of(paused, paused.submit("--batch", name, "-m", tiny, "--seed", 5))
        seeds = seeds or [job["seed"] for job in jobs]
        assert jobs == [defaults | row | {"seed": seed} for row, seed in zip(rows, seeds, strict=True)], name


def test_a_bad_row_is_named_by_line_and_nothing_is_queued(paused, tiny):
    for name, (content, expected) in BAD_FILES.items():
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        line = paused.refusal("submit", "--batch", name, "-m", tiny)
        assert name in line
        assert expected in line
    assert paused.jobs() == []


def test_prompts_that_look_like_another_format_stay_prompts(paused, tiny):
    def prompts(text, *options):
        batch = paused.submit("--batch", "-", "-m", tiny, *options, stdin=text.encode())
        return [job["prompt"] for job in paused.jobs(batch)]

    for lines in (["[masterpiece] a fox", "{a|b} hen"], ["stone, steps, width", "prompt", "# 5"], ['"OPEN" sign']):
        assert prompts("\n".join(lines)) == lines
    assert prompts('{"a": 1}\nprompt', "--format", "lines") == ['{"a": 1}', "prompt"]


def test_a_fence_is_skipped_only_around_the_whole_file(paused, tiny):
    rows = 'prompt\na fox\n"```\nx\n```"\n'
    for text in rows, f"```csv\n{rows}```\n":
        batch = paused.submit("--batch", "-", "--format", "csv", "-m", tiny, stdin=text.encode())
        assert [job["prompt"] for job in paused.jobs(batch)] == ["a fox", "```\nx\n```"]


def test_rows_override_flags_and_keep_their_paths_and_seeds(paused, tiny):
    Path("set").mkdir()
    random_picture(16, 16).save("set/a.png")
    Path("set/rows.csv").write_text("image,prompt,seed\na.png,,9\na.png,Why?,\n")
    batch = paused.submit("What?", "--task", "ask", "--batch", "set/rows.csv", "--count", 2, "-m", tiny)
    jobs = fields_of(paused, batch)
    assert [(job["prompt"], job["images"]) for job in jobs] == [("What?", ["a.png"])] * 2 + [("Why?", ["a.png"])] * 2
    assert jobs[0]["seed"] == 9
    assert len({job["seed"] for job in jobs}) == 4


def test_a_sample_s_seed_depends_on_the_batch_s_seed_its_row_and_its_index_alone(paused, tiny):
    def seeds(text, count, seed):
        batch = paused.submit("--batch", "-", "-m", tiny, "--count", count, "--seed", seed, stdin=text)
        return {(job["row"], job["sample"]): job["seed"] for job in paused.jobs(batch)}

    few, many = seeds(b"a\nb", 2, 7), seeds(b"c\nd\ne", 3, 7)
    assert few.items() <= many.items()
    assert many == {(row, sample): 7 + ((row << 24 | sample) * 0x9E3779B97F4B) % 2**48 for row, sample in many}
    assert not set(many.values()) & set(seeds(b"a\nb", 2, 8).values())


def test_geneval_prompts_become_the_folders_that_its_scorer_reads(daemon, programs, tiny):
    lines = [
        '{"tag": "single_object", "include": [{"class": "bench", "count": 1}], "prompt": "a photo of a bench"}',
        '{"tag": "colors", "weight": 1.0, "big": 12345678901234567890, "prompt": "a photo of a red caf\\u00e9"}',
    ]
    Path("evaluation_metadata.jsonl").write_text("\n".join(lines) + "\n")
    batch = daemon.submit("--batch", "evaluation_metadata.jsonl", "--keep-extra", "--count", 2, "-m", tiny, *SMALL)
    daemon("wait", batch)
    daemon("get", batch, "-o", "out", "--name", "{row:05}/samples/{sample:04}.png", "--rows", "{row:05}/metadata.jsonl")

    assert sorted(str(path.relative_to("out")) for path in Path("out").rglob("*.*")) == [
        *(f"0000{row}/{name}" for row in "01" for name in ("metadata.jsonl", "samples/0000.png", "samples/0001.png")),
        "manifest.jsonl",
    ]
    assert [Path(f"out/0000{row}/metadata.jsonl").read_text() for row in "01"] == [line + "\n" for line in lines]
    for entry in map(json.loads, Path("out/manifest.jsonl").read_text().splitlines()):
        path = Path("out", entry["file"])
        assert entry["source"] == json.loads(lines[entry["row"]])
        assert entry["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        assert record_of(path)["job"].items() >= {"prompt": entry["prompt"], "seed": entry["seed"]}.items()
    assert programs.run("run", "--from", path, "-m", tiny).stdout == path.read_bytes()


def test_get_fetches_what_is_new_and_names_what_is_missing(paused, tiny):
    def get(status):
        result = paused.programs.run("get", batch, "-o", "out/", "--state", paused.state, status=status)
        manifest = map(json.loads, Path("out/manifest.jsonl").read_text().splitlines())
        return result.stderr.decode(), {entry["sample"]: entry.get("file") for entry in manifest}

    batch = paused.submit("x", "-m", tiny, *SMALL, "--count", 3)
    paused("pause", 2)
    paused("resume")
    paused("wait", 1, 3)
    said, files = get(1)
    assert "row 0, sample 1 (job 2) is missing: paused" in said
    assert files == {0: "b1-00000-0000.png", 1: None, 2: "b1-00000-0002.png"}
    kept = Path("out", files[0]).stat().st_ino
    Path("out", files[2]).unlink()
    paused("remove", 1)
    paused("resume", 2)
    paused("wait", batch)
    said, files = get(0)
    assert "saved 2 results, besides 1 already there" in said
    assert sorted(files.values()) == sorted(path.name for path in Path("out").glob("*.png"))
    assert Path("out", files[0]).stat().st_ino == kept


def test_get_replaces_nothing_unasked_and_checks_its_template(daemon, tiny):
    batch = daemon.submit("x", "-m", tiny, *SMALL, "--count", 2)
    daemon("wait", batch)
    for options, expected in [
        (["--name", "{row}.png"], "add {sample}"),
        (["--name", "{promt}-{sample}.png"], 'has "{promt}"'),
        (["--name", "/{sample}.png"], "inside the folder"),
        (["--rows", ""], "an empty one"),
        (["--name", "{sample}.gif"], "must end in .png"),
        (["-o", "one.txt"], "needs a folder"),
    ]:
        assert expected in daemon.refusal("get", batch, *options)
    Path("1.png").write_text("mine")
    assert "--force" in daemon.refusal("get", batch, "--name", "{sample}.png")
    assert Path("1.png").read_text() == "mine"
    daemon("get", batch, "--name", "{sample}.png", "--force")
    assert Path("1.png").read_bytes() == daemon("get", 2)
