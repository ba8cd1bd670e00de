"""A batch as a table, a grid or an array, and the names of the files in its folder."""

import csv
import json
import os
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conformance.conform import read_tensors
from harness import BUILD, SMALL, checkpoint, children, random_picture, wait_until
from harness.stored_results import finish_with, png_of

pytestmark = pytest.mark.shared_daemon

ASK = ["--task", "ask", "--max-tokens", 2]


@pytest.fixture
def queue(daemon, tiny):
    """Submits rows to a paused queue, and leaves the daemon as it was found."""
    batches = []

    def submit(rows, *options, model=tiny):
        Path("rows.jsonl").write_text("".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in rows))
        batches.append(daemon.submit("--batch", "rows.jsonl", "--keep-extra", "-m", model, *options))
        return batches[-1]

    daemon.client.ask("pause")
    yield submit
    if batches:
        daemon.client.ask("cancel", ids=batches)
    daemon.client.ask("resume")


def with_pictures(daemon, batch, sizes):
    """Gives the batch's jobs a different picture each."""
    pictures = [random_picture(*size, seed=number) for number, size in enumerate(sizes)]
    paths = finish_with(daemon, batch, "png", [png_of(picture) for picture in pictures])
    return [np.asarray(picture) for picture in pictures], paths


def collected(daemon, batch):
    return [job.get("collected", False) for job in daemon.jobs(batch)]


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def cells_of(path, **dialect):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, strict=True, **dialect))


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if not path.is_dir())


def said_by_get(daemon, *arguments, status=1):
    return daemon.programs.run("get", *arguments, "--state", daemon.state, status=status).stderr.decode()


ANSWERS = {
    'a "red" fox,\nasleep; 猫': 'a "red" fox,\nasleep; 猫',
    "": "",
    "-1.5": "-1.5",
    "=1+1": "'=1+1",
    " \t@SUM(A1)": "' \t@SUM(A1)",
    "-2+3": "'-2+3",
    "+A1": "'+A1",
    "\uff1d1+1": "'\uff1d1+1",
    "\x1b[2Ja\0b\0": "\\x1b[2Ja\\x00b\\x00",
}


def test_a_spreadsheet_s_cells_stay_text_and_json_lines_are_exact(daemon, queue):
    batch = queue([{"prompt": "Why?", "=key": "=A1"}] * len(ANSWERS), *ASK)
    finish_with(daemon, batch, "text", [answer.encode() for answer in ANSWERS])
    for name, dialect in {"a.csv": "excel", "a.TSV": "excel-tab"}.items():
        daemon("get", batch, "-o", name)
        assert Path(name).read_bytes().startswith(b"\xef\xbb\xbf")
        cells = cells_of(name, dialect=dialect)
        assert [row["answer"] for row in cells] == list(ANSWERS.values())
        assert {row["'=key"] for row in cells} == {"'=A1"}
    assert collected(daemon, batch) == [answer == cell for answer, cell in ANSWERS.items()]
    daemon("get", batch, "-o", "a.jsonl")
    assert [(line["answer"], line["=key"]) for line in lines_of("a.jsonl")] == [(a, "=A1") for a in ANSWERS]
    assert all(collected(daemon, batch))


def test_a_row_s_keys_keep_their_values_and_give_way_to_the_job_s(daemon, queue, tiny):
    rows = [
        '{"prompt": "Why?", "answer": "B", "id": "q1", "source.id": 1.0, "big" : 12345678901234567890, "seed": 7}',
        '{"prompt": "How?", "choices": ["a", {"b": null}], "model": "theirs", "none": null}',
    ]
    batch = queue(rows, *ASK, "--carry", "answer", "--carry", "model", "--count", 2)
    assert "4 of 4 results are missing" in said_by_get(daemon, batch, "-o", "early.jsonl")
    assert {(line["answer"], line["state"]) for line in lines_of("early.jsonl")} == {(None, "queued")}
    finish_with(daemon, batch, "text", [b"A"])
    daemon("get", batch, "-o", "a.jsonl")
    daemon("get", batch, "-o", "a.csv")
    lines, cells, jobs = lines_of("a.jsonl"), cells_of("a.csv"), daemon.jobs(batch)
    own = {"source.answer": "B", "source.source.id": "q1", "source.id": 1.0, "big": 12345678901234567890}
    own |= {"source.seed": 7, "choices": None, "source.model": None, "none": None}
    ours = {"prompt": "Why?", "model": tiny.name, "seed": jobs[1]["seed"], "answer": "A", "state": "done"}
    ours |= {"error": None, "notices": None, "batch": batch, "row": 0, "sample": 1, "id": jobs[1]["id"]}
    assert lines[1] == own | ours
    assert list(lines[1]) == list(cells[1]) == list(lines_of("early.jsonl")[1]) == [*own, *ours]
    assert cells[1] == {key: "" if value is None else str(value) for key, value in (own | ours).items()}
    assert lines[2]["choices"] == json.loads(cells[2]["choices"]) == ["a", {"b": None}]
    assert lines[2]["source.model"] == "theirs"


def test_an_answer_that_was_cut_does_not_pass_for_a_whole_one(daemon, tiny):
    batch = daemon.submit("Why?", "--task", "ask", "-m", tiny, "--max-tokens", 1, "--count", 2)
    daemon("wait", batch)
    said = daemon.programs.run("get", batch, "-o", "a.csv", "--state", daemon.state).stderr
    assert b"the answer was cut at max_tokens, 1 (jobs with notices: 2;" in said
    assert [row["notices"] for row in cells_of("a.csv")] == ["the answer was cut at max_tokens, 1"] * 2


def test_a_table_that_may_hold_the_only_copy_of_an_answer_is_not_replaced_unasked(daemon, queue):
    batch = queue([{"prompt": "Why?"}] * 3, *ASK)
    paths = finish_with(daemon, batch, "text", [b"a", b"b", b"c"])
    daemon("get", batch, "-o", "a.jsonl")
    daemon("remove", daemon.jobs(batch)[0]["id"])
    paths[1].unlink()
    assert "may hold 2 answers that the daemon no longer has" in said_by_get(daemon, batch, "-o", "a.jsonl", status=2)
    assert [line["answer"] for line in lines_of("a.jsonl")] == ["a", "b", "c"]
    assert "2 of 3 results are missing" in said_by_get(daemon, batch, "-o", "a.jsonl", "--force")
    assert [(line["answer"], bool(line["error"])) for line in lines_of("a.jsonl")] == [(None, True), ("c", False)]


def test_what_is_no_picture_makes_no_grid_and_no_array(daemon, queue):
    batch = queue([{"prompt": "Why?"}], *ASK)
    finish_with(daemon, batch, "text", [b"a"])
    for options, expected in [
        (["-o", "a.png"], "is not a picture"),
        (["-o", "a.npz"], "is not a picture"),
        (["-o", "a.csv", "--name", "{row}"], "give -o DIR/"),
        (["-o", "a.npz", "--force"], "--force is for"),
        (["-o", "a.XLSX"], "a batch needs a folder, or a .png"),
        (["-o", "a.json"], "a batch needs a folder, or a .png"),
        (["-o", "{row}.csv"], "no template"),
        (["--tensors", "a.safetensors"], "is for one job"),
    ]:
        assert expected in daemon.refusal("get", batch, *options)
    assert files_in(".") == ["rows.jsonl"]
    daemon("get", batch, "-o", "a.png/")
    daemon("get", batch, "-o", "a.png")
    assert files_in("a.png") == [f"{batch}-00000-0000.txt", "manifest.jsonl"]


def place_of(picture, grid):
    """The row and column of the one place where the grid has exactly these pixels."""
    height, width = picture.shape[:2]
    corners = np.argwhere((grid == picture[0, 0]).all(-1))
    (place,) = [(y, x) for y, x in corners if np.array_equal(grid[y : y + height, x : x + width], picture)]
    return place


def grid_of(daemon, batch, status=0):
    daemon("get", batch, "-o", "grid.png", status=status)
    return np.asarray(Image.open("grid.png"))


def ranks(values):
    return [sorted(set(values)).index(value) for value in values]


def test_a_sweep_s_last_field_gives_the_grid_s_columns(daemon, queue):
    batch = queue([{"prompt": "a fox"}], "--sweep", "steps=2,3", "--sweep", "cfg=1,2,3", "--count", 2)
    pictures, _ = with_pictures(daemon, batch, [(48, 32)] * 12)
    grid = grid_of(daemon, batch)
    down, across = zip(*(place_of(picture, grid) for picture in pictures), strict=True)
    assert ranks(across) == [0, 0, 1, 1, 2, 2] * 2
    assert ranks(down) == [0, 1] * 3 + [2, 3] * 3
    captions = [grid[y + 32 : y + 52, x : x + 48].tobytes() for y, x in zip(down, across, strict=True)]
    assert [captions.index(caption) for caption in captions] == [0, 0, 2, 2, 4, 4] * 2
    daemon("get", batch, "-o", "a.csv")
    settings = [(row["steps"], row["cfg"], row["source_row"]) for row in cells_of("a.csv")[::2]]
    assert settings == [(steps, cfg, "0") for steps in "23" for cfg in "123"]
    assert not any(collected(daemon, batch))


def test_a_grid_has_pictures_of_any_size_and_shows_what_is_missing(daemon, queue):
    batch = queue([{"prompt": "a fox " * 200}, {"prompt": "<b>a</b> & <hen\n\x1b"}], "--count", 2)
    assert "4 of 4 results are missing" in said_by_get(daemon, batch, "-o", "grid.png")
    assert not Path("grid.png").exists()
    pictures, paths = with_pictures(daemon, batch, [(160, 16), (16, 16), (32, 96), (16, 16)])
    paths[1].unlink()
    daemon("remove", daemon.jobs(batch)[3]["id"])
    grid = grid_of(daemon, batch, status=1)
    (top, left), (lower, _) = place_of(pictures[0], grid), place_of(pictures[2], grid)
    is_grey = (grid[:, left + 160 :] == 224).all(-1)
    assert is_grey[top - 40 : top + 56].sum() > 0.9 * 160 * 96 < is_grey[lower : lower + 96].sum()


def test_a_label_is_not_markup(daemon, queue):
    """As markup, the two headings would look the same."""
    batch = queue([{"prompt": "a <span>fox</span>"}, {"prompt": "a fox"}, {"prompt": "a fox"}], "--count", 2)
    pictures, _ = with_pictures(daemon, batch, [(128, 16)] * 6)
    grid = grid_of(daemon, batch)
    ink = [(grid[y - 18 : y] < 128).sum() for y, _ in (place_of(picture, grid) for picture in pictures[::2])]
    assert ink[0] > 2 * ink[1] == 2 * ink[2] > 0


def test_a_grid_needs_a_font_and_tiles_do_not(daemon, queue, monkeypatch):
    batch = queue([{"prompt": "a fox"}], "--count", 2)
    with_pictures(daemon, batch, [(16, 16)] * 2)
    Path("fonts.conf").write_text("<fontconfig/>")
    monkeypatch.setenv("FONTCONFIG_FILE", os.path.abspath("fonts.conf"))
    assert "there is no font" in daemon.refusal("get", batch, "-o", "a.png", status=1)
    daemon("get", batch, "-o", "out/", "--tile", "2x1")


def test_a_heading_says_what_was_used(daemon, queue, model_copy):
    rows = [{"prompt": "a", "cfg": 1}, {"prompt": "a", "cfg": 2}, {"prompt": "a", "cfg": 1, "model": str(model_copy)}]
    batch = queue(rows, "--carry", "cfg", "--count", 2)
    pictures, _ = with_pictures(daemon, batch, [(128, 16)] * 6)
    grid = grid_of(daemon, batch)
    first, carried, other = (grid[y - 18 : y].tobytes() for y, _ in (place_of(p, grid) for p in pictures[::2]))
    assert first == carried != other


def test_a_grid_past_the_limits_is_refused(daemon, queue):
    batch = queue([{"prompt": "a fox"}], "--count", 129)
    finish_with(daemon, batch, "png", [png_of(Image.new("RGB", (1000, 1000)))])
    assert "129 pictures of 1000 x 1000 would pass the limit of 128 mega" in daemon.refusal("get", batch, "-o", "a.png")
    assert files_in(".") == ["rows.jsonl"]


def test_tiles_are_a_row_s_samples_edge_to_edge(daemon, queue):
    batch = queue([{"class": 0}, {"class": 1}], "--count", 4, model=checkpoint("tiny", "llamagen"))
    command = [batch, "-o", "out/", "--tile", "2x2", "--name", "{class}.png"]
    assert "8 of 8 results are missing" in said_by_get(daemon, *command)
    pictures, paths = with_pictures(daemon, batch, [(32, 16)] * 8)
    paths[3].rename("away")
    assert "4 of 8 results are missing" in said_by_get(daemon, *command)
    assert files_in("out") == ["0.png", "manifest.jsonl"]
    Path("away").rename(paths[3])
    assert "saved 4 results, besides 4" in said_by_get(daemon, *command, status=0)
    for row in 0, 1:
        a, b, c, d = pictures[row::2]
        assert np.array_equal(Image.open(f"out/{row}.png"), np.vstack([np.hstack([a, b]), np.hstack([c, d])]))
    assert [line["file"] for line in lines_of("out/manifest.jsonl")] == ["0.png"] * 4 + ["1.png"] * 4
    assert not any(collected(daemon, batch))
    assert "joins 6 samples, but each row of this batch has 4" in daemon.refusal("get", batch, "--tile", "3x2")


def test_an_npz_has_every_picture_with_the_classes_interleaved_or_is_not_written(daemon, queue):
    batch = queue([{"class": number} for number in range(3)], "--count", 2, model=checkpoint("tiny", "llamagen"))
    assert f"0 are done; run `latent wait {batch}`" in daemon.refusal("get", batch, "-o", "a.npz", status=1)
    pictures, paths = with_pictures(daemon, batch, [(32, 16)] * 6)
    assert [job["row"] for job in daemon.jobs(batch)] == [0, 1, 2] * 2
    daemon("get", batch, "-o", "a.npz")
    with np.load("a.npz") as file:
        assert (file.files, file["arr_0"].dtype) == (["arr_0"], np.uint8)
        assert np.array_equal(file["arr_0"], pictures)
    with zipfile.ZipFile("a.npz") as archive, archive.open("arr_0.npy") as member:
        assert np.lib.format.read_magic(member) == (1, 0)  # which the evaluator reads a piece at a time
    assert not any(collected(daemon, batch))
    paths[4].unlink()
    assert "needs every picture" in said_by_get(daemon, batch, "-o", "b.npz")
    daemon("remove", daemon.jobs(batch)[4]["id"])
    assert "1 of the jobs have been removed" in daemon.refusal("get", batch, "-o", "b.npz", status=1)
    assert files_in(".") == ["a.npz", "rows.jsonl"]


def test_an_npz_mixes_neither_sizes_nor_settings(daemon, queue):
    batch = queue([{"prompt": "a fox"}, {"prompt": "a hen"}], "--sweep", "cfg=1,1.5")
    pictures, _ = with_pictures(daemon, batch, [(32, 16), (16, 16), (32, 16), (32, 16)])
    assert "-o 'samples-{cfg}.npz'" in daemon.refusal("get", batch, "-o", "a.npz")
    assert "is 32 x 16 and those before it are 16 x 16" in said_by_get(daemon, batch, "-o", "a/{cfg}.npz", status=2)
    assert files_in("a") == ["1.npz"]
    with np.load("a/1.npz") as file:
        assert np.array_equal(file["arr_0"], pictures[::2])


def test_a_stream_of_pictures_that_is_cut_short_leaves_the_old_file():
    picture = png_of(random_picture(16, 16))
    stream = b'{"count": 1}\n{"group": 0, "cell": 0, "size": %d}\n%s' % (len(picture), picture)
    Path("old").write_text("mine")
    for program in "write-npz", "write-grid":
        result = subprocess.run([BUILD / "sanitized/lib/latentd" / program, "old"], input=stream, capture_output=True)
        assert "cut short" in json.loads(result.stdout)["error"]
    assert (files_in("."), Path("old").read_text()) == (["old"], "mine")


@pytest.mark.slow
def test_an_npz_may_pass_four_gigabytes_and_an_interrupted_one_leaves_nothing(daemon, queue, programs):
    batch = queue([{"prompt": "a fox"}], "--count", 1400)
    finish_with(daemon, batch, "png", [png_of(Image.new("RGB", (1024, 1024), (n, 2, 3))) for n in range(7)])
    with programs.start("get", batch, "-o", "out/a.npz", "--state", daemon.state) as client:
        wait_until(lambda: children(client.pid) and any(Path("out").iterdir()))
        os.killpg(client.pid, signal.SIGINT)
        assert client.wait() == 130
    assert files_in("out") == []
    programs.run("get", batch, "-o", "out/a.npz", "--state", daemon.state)
    with zipfile.ZipFile("out/a.npz") as archive, archive.open("arr_0.npy") as member:
        np.lib.format.read_magic(member)
        assert np.lib.format.read_array_header_1_0(member) == ((1400, 1024, 1024, 3), False, np.uint8)
        assert [member.read(3 << 20)[-3] for _ in range(1400)] == [number % 7 for number in range(1400)]
        assert member.read() == b""  # reaching the end checks the CRC
    Path("out/a.npz").unlink()


NAMES = {
    "../../x": "_._.._x",
    "..": "_.",
    "/etc/x": "_etc_x",
    "": "_",
    "-rf": "_rf",
    "a\\b\n\x1b\x9b": "a_b___",
    "café {row}": "café {row}",
    1.0: "1.0",
}


def test_a_row_s_value_never_leads_a_name_out_of_the_folder(daemon, queue):
    batch = queue([{"prompt": "猫" * 100, "key": key, "id": n} for n, key in enumerate(NAMES)], *ASK)
    finish_with(daemon, batch, "text", [b"a"])
    for template, expected in [
        ("../{row}.txt", "inside the folder"),
        ("{row}/../../x.txt", "inside the folder"),
        ("{row}/.", "inside the folder"),
        ("{prompt}{row}.txt", "over 255 bytes"),
        ("{prompt:.3}.txt", "rows 0 and 1 would both have a file called 猫猫猫.txt"),
        ("{kye}.txt", "of its own prompt, key, id"),
        ("{stem}.txt", "row 0 has no value"),
        ("{row:x}.txt", "to pad"),
        ("{row", "to pad"),
        ("./manifest.jsonl", "two different files"),
    ]:
        assert expected in daemon.refusal("get", batch, "-o", "a/out/", "--name", template, "--force")
    assert "two different" in daemon.refusal("get", batch, "-o", "a/out/", "--name", "{row}", "--rows", ".//{row}")
    assert not Path("a").exists()
    daemon("get", batch, "-o", "a/out/", "--name", "{key}/{source.id:02}.txt")
    expected = [f"out/{name}/{number:02}.txt" for number, name in enumerate(NAMES.values())]
    assert files_in("a") == sorted([*expected, "out/manifest.jsonl"])


def test_a_name_may_use_a_field_that_no_row_has(daemon, queue):
    batch = queue([{"text": "Why not?"}], *ASK, "--column", "prompt=text")
    finish_with(daemon, batch, "text", [b"a"])
    daemon("get", batch, "-o", "out/", "--name", "{max_tokens}/{prompt:.3}.txt")
    assert files_in("out") == ["2/Why.txt", "manifest.jsonl"]


def test_no_file_is_written_through_a_link(daemon, queue):
    batch = queue([{"prompt": "Why?"}], *ASK)
    finish_with(daemon, batch, "text", [b"a"])
    Path("elsewhere").mkdir()
    Path("elsewhere/mine").write_text("mine")
    for number, (link, target) in enumerate({"0": "", "0/a.txt": "mine", "r": "new", "manifest.jsonl": "mine"}.items()):
        path = Path(f"out{number}", link)
        path.parent.mkdir(parents=True)
        path.symlink_to(Path("elsewhere", target).absolute())
        options = ["-o", f"out{number}", "--name", "{row}/a.txt", "--rows", "r", "--force"]
        assert f"{path} is a symbolic link" in daemon.refusal("get", batch, *options)
    assert (files_in("elsewhere"), Path("elsewhere/mine").read_text()) == (["mine"], "mine")


def test_names_and_the_manifest_say_what_made_each_result(daemon, tiny):
    Path("photos").mkdir()
    for name in "a.b.png", "c.png":
        random_picture(16, 16).save(f"photos/{name}")
    options = ["--image-size", 32, "--each", "photos/*", "--sweep", "temperature=0,0.50"]
    batch = daemon.submit("What?", "-m", tiny, *ASK, *options)
    daemon("wait", batch)
    daemon("get", batch, "-o", "out/", "--name", "{model}/{temperature}/{stem}.txt", "--rows", "{source_row}.json")
    lines, jobs = lines_of("out/manifest.jsonl"), daemon.jobs(batch, full=True)
    assert [line["file"] for line in lines] == [f"{tiny.name}/{t}/{s}.txt" for s in ("a.b", "c") for t in ("0", "0.50")]
    assert lines_of("out/1.json") == [{"file": "photos/c.png"}]
    for line, job in zip(lines, jobs, strict=True):
        assert line.items() >= (job["record"] | {"sweep": job["sweep"]}).items()
        assert Path("out", line["file"]).read_bytes() == daemon("get", job["id"])
    assert {"model", "fingerprint", "precision", "kernels", "job"} < lines[0].keys()


def test_a_job_is_not_collected_without_its_tensors(daemon, tiny):
    batch = daemon.submit("Why?", "-m", tiny, *ASK, "--keep-tensors", "--count", 3)
    daemon("wait", batch)
    first, second, _ = (job["id"] for job in daemon.jobs(batch))
    assert "also kept tensors" in said_by_get(daemon, first, status=0)
    daemon("get", batch, "-o", "a.jsonl")
    daemon("get", first, "-o", "a.txt", "--tensors", "a.safetensors")
    assert collected(daemon, batch) == [True, False, False]
    logprobs, line = read_tensors(Path("a.safetensors"))["logprobs"], lines_of("a.jsonl")[0]
    assert (line["logprob_sum"], line["token_count"]) == (pytest.approx(logprobs.sum()), len(logprobs))
    (daemon.state / f"results/{second}-1.safetensors").unlink()
    assert "1 of 3 results are missing" in said_by_get(daemon, batch, "-o", "out/", "--name", "{sample}.txt")
    assert collected(daemon, batch) == [True, False, True]
    assert [line.get("tensors") for line in lines_of("out/manifest.jsonl")] == ["0.safetensors", None, "2.safetensors"]
    assert Path("out/0.safetensors").read_bytes() == Path("a.safetensors").read_bytes()
    assert "two different files" in daemon.refusal("get", batch, "-o", "out/", "--name", "{sample}.safetensors")


def test_scores_go_into_a_table_beside_the_answers_that_were_given(daemon, tiny):
    Path("rows.csv").write_text("prompt,answer\nWhy?,Because.\nWhy?,No\n")
    batch = daemon.submit("--batch", "rows.csv", "--task", "score", "-m", tiny)
    plain = daemon.submit("x", "-m", tiny, *SMALL)
    daemon("wait", batch, plain)
    daemon("get", batch, "-o", "a.csv")
    assert not any(collected(daemon, batch))
    for row, answer in zip(cells_of("a.csv"), ["Because.", "No"], strict=True):
        assert daemon("get", row["id"], "--tensors", "a.safetensors") == b""
        logprobs = read_tensors(Path("a.safetensors"))["logprobs"]
        assert (row["answer"], float(row["logprob_sum"])) == (answer, pytest.approx(logprobs.sum()))
    assert all(collected(daemon, batch))
    assert "kept no tensors" in daemon.refusal("get", plain, "-o", "a.png", "--tensors", "b.safetensors")
