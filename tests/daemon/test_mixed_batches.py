"""Batches whose rows differ in model or precision, their sweeps and labels, and the listing of batches."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from harness import checkpoint, read_stored, write_stored

PICTURE = {"prompt": "a fox", "width": 32, "height": 16, "steps": 2, "diffusion_steps": 2}


def rows_of(*rows):
    return "rows", b"".join(json.dumps(row).encode() + b"\n" for row in rows)


def refusal(client, blob=None, /, **members):
    if blob:
        members["blobs"] = [{"name": blob[0], "dtype": "U8", "shape": [len(blob[1])]}]
    client.send("submit", *(blob[1:] if blob else []), **members)
    answer = client.receive()
    assert (answer["type"], answer.get("cause")) == ("refused", "input")
    return answer["error"]


@pytest.fixture
def tuned(tiny, tmp_path):
    """The tiny model with other weights."""
    folder = Path(shutil.copytree(tiny, tmp_path / "tuned"))
    tensors = read_stored(folder / "model.safetensors")
    for name, (dtype, shape, data) in tensors.items():
        if len(shape) == 2:
            half = len(data) // 8 * 4
            tensors[name] = dtype, shape, data[half:] + data[:half]
    write_stored(folder / "model.safetensors", tensors)
    return folder


def test_each_row_runs_as_it_would_alone_and_a_model_that_is_away_holds_up_no_other(start_daemon, tiny, tuned):
    daemon = start_daemon()
    settings = [{"model": str(tuned)}, {}, {"precision": "int8"}]
    rows = rows_of(*({"job": PICTURE | {"seed": 5}} | setting for setting in settings * 2))
    daemon("pause")
    batch = daemon.client.ask("submit", rows, model=str(tiny), key="k")["id"]
    daemon.restart(signal.SIGKILL)
    tuned.rename("away")
    daemon("resume")
    daemon("wait", 2, 3, 5, 6)
    assert [job["id"] for job in daemon.jobs(batch, state="queued")] == [1, 4]
    daemon("cancel", batch)
    Path("away").rename(tuned)
    daemon("retry", batch)

    alone = [
        daemon.client.ask("submit", job=PICTURE | {"seed": 5}, **{"model": str(tiny)} | setting)["id"]
        for setting in settings
    ]
    hashes = [daemon.hashes(job)[0] for job in alone]
    assert daemon.hashes(batch) == hashes * 2
    assert len({digest for (digest,) in hashes}) == 3
    records = [daemon.jobs(job, full=True)[0]["record"] for job in alone]
    assert [job["record"] for job in daemon.jobs(batch, full=True)] == records * 2

    assert not daemon.client.ask("submit", rows, model=str(tiny), key="k")["new"]
    shutil.copy(tiny / "model.safetensors", tuned)
    assert "or for other weights" in refusal(daemon.client, rows, model=str(tiny), key="k")


def test_each_row_is_checked_by_its_own_model(daemon, tiny):
    classes, client = str(checkpoint("tiny", "llamagen")), daemon.client
    good = [{"job": PICTURE}, {"job": {"class": 1}, "model": classes}]
    junk = {"images.0": client.ask("upload", ("data", b"no picture"))["file"]}
    unreadable = {"job": {"task": "reconstruct", "images": ["a.png"]}, "files": junk}
    for row, expected in [
        ({"job": PICTURE, "model": classes}, 'imagine has no field "prompt"'),
        ({"job": {"class": 1}}, 'imagine has no field "class"'),
        ({"job": PICTURE, "model": "absent"}, 'there is no model "absent"'),
        ({"job": PICTURE, "model": 7}, "it may hold only"),
        ({"job": PICTURE, "precision": "int2"}, "precision must be"),
        (unreadable, "a.png"),
        (unreadable | {"model": classes}, "a.png"),
    ]:
        error = refusal(client, rows_of(good[0], *good, row, *good), model=str(tiny))
        assert error.startswith("row 3: ")
        assert expected in error
    escaped = b'{"job": {"prompt": "x"}, "\\u006dodel": "absent"}'
    assert "row 0: there is no model" in refusal(client, ("rows", escaped), model=str(tiny))
    spellings = rows_of(*({"job": PICTURE, "model": f"{tiny}{'/' * count}"} for count in range(257)))
    assert "row 256: the batch passes the limit of 256 models" in refusal(client, spellings, model=str(tiny))

    rows = rows_of(*good, good[0])
    for members, expected in [
        ({"sweep": {"cfg": ["1", "2"]}}, "must be a multiple of that, not 3"),
        ({"sweep": {"cfg": [1]}}, "each a text"),
        ({"sweep": {"cfg": []}}, "from 1 to 1000 values"),
        ({"sweep": {}}, "from 1 to 16 names"),
        ({"sweep": {name: ["1"] * 1000 for name in "abcd"}}, "limit of 500000 jobs"),
        ({"label": "x" * 257}, "256 bytes"),
    ]:
        assert expected in refusal(client, rows, model=str(tiny), **members)
    assert "has no rows" in refusal(client, model=str(tiny), job=PICTURE, count=1, sweep={"cfg": ["1"]})
    assert "a label is for a batch" in refusal(client, model=str(tiny), job=PICTURE, label="x")
    assert daemon.jobs() == []


def test_batches_are_listed_newest_first_in_pages(start_daemon, tiny, model_copy):
    def batches(**members):
        return json.loads(daemon.client.ask("batches", **members)["bytes"])

    daemon = start_daemon()
    daemon("pause")
    model, sweep = str(tiny), {"model": ["tiny", "copy"]}
    daemon.client.ask("submit", model=model, job=PICTURE, count=3)
    daemon.client.ask("submit", model=model, job=PICTURE)
    rows = rows_of({"job": PICTURE}, {"job": PICTURE, "model": str(model_copy)})
    daemon.client.ask("submit", rows, model=model, label="two models", sweep=sweep)
    daemon("cancel", 1)
    newest, oldest = batches()
    assert newest.items() >= {"id": "b3", "label": "two models", "sweep": sweep, "row_count": 2}.items()
    assert (newest["models"], oldest["models"]) == ([model, str(model_copy)], [model])
    assert (oldest["counts"]["queued"], oldest["counts"]["cancelled"], "label" in oldest) == (2, 1, False)
    assert (batches(limit=1), batches(before="b3"), batches(before="b1")) == ([newest], [oldest], [])
    daemon("remove", "b3")
    assert batches() == batches(before="b3") == [oldest]
