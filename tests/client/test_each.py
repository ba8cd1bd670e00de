"""--each: which files a pattern or a folder gives, and the field that they fill."""

import hashlib
import json
import os
import wave
from pathlib import Path

import pytest

from harness import checkpoint, random_picture

pytestmark = pytest.mark.shared_daemon

PICTURES = ["p/B.JPG", "p/a.jpg", "p/c.png", "p/sub [1]/d.jpg", "p/sub [1]/deep/e.jpg"]


@pytest.fixture
def photos():
    for seed, name in enumerate([*PICTURES, "p/.hidden.jpg", "p/.cache/f.jpg"]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        random_picture(16, 16, seed=seed).save(name)
    Path("p/a.txt").write_text("a caption\n")
    Path("p/sub [1]/loop").symlink_to("..")


def files_of(daemon, batch):
    return [json.loads(job["source"])["file"] for job in daemon.jobs(batch, full=True)]


@pytest.mark.usefixtures("photos")
def test_patterns_and_folders_give_their_files_in_order_and_once(paused, tiny):
    def files(*arguments):
        return files_of(paused, paused.submit("-m", tiny, "--task", "encode", "--each", *arguments))

    jpegs = [name for name in PICTURES if not name.endswith("png")]
    assert files("p/*.jpg") == PICTURES[:2]
    assert files("p/*.png", "--each", "p/*.{jpg,png}") == PICTURES[:3]
    assert files("p/**/*.jpg") == files("**/*.JPG") == jpegs
    assert files("p") == files("p/") == files("p/**") == PICTURES
    assert files("p/sub [1]/deep") == PICTURES[4:]
    assert files("p/.h*") == ["p/.hidden.jpg"]
    assert files("p/.*") == ["p/.cache/f.jpg", "p/.hidden.jpg"]
    ended = paused.programs.run("submit", "-m", tiny, "--task", "encode", "--each", "p", "--state", paused.state)
    assert "read 5 files, and passed over 1 of other kinds: task encode" in ended.stderr.decode()


@pytest.mark.usefixtures("photos")
def test_a_pattern_that_the_shell_has_expanded_takes_no_file_for_the_prompt(paused, tiny):
    ask = ["-m", tiny, "--task", "ask", "--each", "p/a.jpg", "p/B.JPG"]
    batch = paused.submit(*ask, "What?", "--image", "p/c.png")
    jobs = [job["record"]["job"] for job in paused.jobs(batch, full=True)]
    assert [(job["prompt"], job["images"]) for job in jobs] == [
        ("What?", ["c.png", name]) for name in ("B.JPG", "a.jpg")
    ]
    assert "needs the field prompt" in paused.refusal("submit", *ask)


def test_each_job_has_its_own_file_whatever_the_name(paused, tiny):
    names = [b"-o.png", b'a "b",\n*.png', b"caf\xe9.png", b"no extension", *(b"x%02d.png" % n for n in range(20))]
    Path("p").mkdir()
    paths = [Path("p", os.fsdecode(name)) for name in names]
    for seed, path in enumerate(paths):
        random_picture(16, 16, seed=min(seed, 20)).save(path, "png")
    batch = paused.submit("-m", tiny, "--task", "ask", "--each", "p/*", "--sweep", "prompt=Who?,Why?")
    jobs = paused.jobs(batch, full=True)
    assert [job["prompt"] for job in jobs] == ["Who?", "Why?"] * len(names)
    assert files_of(paused, batch)[::2] == ["p/" + name.decode(errors="replace") for name in names]
    for job in jobs:
        content, digest = paths[job["source_row"]].read_bytes(), job["files"]["images.0"]
        assert digest == hashlib.sha256(content).hexdigest()
        assert (paused.state / "inputs" / digest).read_bytes() == content


def test_texts_sounds_and_tensors_go_to_their_fields(daemon, tiny):
    def job_of(*arguments):
        (job,) = daemon.jobs(daemon.submit("--each", "set", *arguments), full=True)
        return job["record"]["job"]

    Path("set").mkdir()
    random_picture(16, 16).save("a.png")
    daemon("encode", "a.png", "-m", tiny, "-o", "latent.safetensors")
    daemon("pause")
    breeze = checkpoint("tiny", "breeze")
    Path("set/0.txt").write_bytes(" un café,\r\nnoir \r\n".encode("cp1252"))
    assert job_of("-m", tiny, "--encoding", "cp1252", "--suffix", ".")["prompt"] == "un café,\nnoir."
    assert job_of("-m", breeze, "--encoding", "cp1252")["prose"]
    with wave.open("set/1.WAV", "wb") as sound:
        sound.setparams((1, 2, 24000, 0, "NONE", ""))
        sound.writeframes(bytes(range(256)) * 100)
    Path("latent.safetensors").rename("set/2.safetensors")
    assert job_of("-m", breeze, "--task", "encode")["audio"] == ["1.WAV"]
    assert job_of("-m", tiny, "--task", "decode")["tensors"] == ["2.safetensors"]


@pytest.mark.usefixtures("photos")
def test_what_cannot_be_meant_is_refused_with_the_cause(paused, tiny):
    for folder in "empty", "odd", "bad", "gone":
        Path(folder).mkdir()
    Path("odd/a.xyz").touch()
    Path("bad/b.jpg").write_bytes(Path("p/a.jpg").read_bytes()[:100])
    Path("bad/blank.txt").write_text(" \n")
    Path("gone/a.jpg").symlink_to("nowhere")
    for arguments, expected in [
        (["p/*.gif"], "no file matches p/*.gif; check its spelling, or put **/"),
        (["p/*.jpg", "--each", "q/r/*.jpg"], "no file matches q/r/*.jpg, as there is no folder q/r"),
        (["empty"], "the folder empty holds no files"),
        (["odd"], "finds no file that encode can take"),
        (["p/*"], "a picture, p/B.JPG, and a prompt, p/a.txt"),
        (["p/*.jpg", "--each", "bad/*.jpg", "--each", "bad/../p/c.png"], "latent: bad/b.jpg: "),
        (["gone"], "cannot read gone/a.jpg"),
        (["p", "--count", 100_001], "5 files make 500005 jobs"),
        (["p", "--batch", "p/a.txt"], "both give the rows"),
    ]:
        assert expected in paused.refusal("submit", "-m", tiny, "--task", "encode", "--each", *arguments)
    assert "the task imagine does not take; give --task with one of: edit, ask" in paused.refusal(
        "submit", "x", "-m", tiny, "--each", "p"
    )
    assert "bad/blank.txt holds no text" in paused.refusal("submit", "-m", tiny, "--each", "bad/*.txt")
    assert "p/a.txt: prompt is given twice" in paused.refusal("submit", "x", "-m", tiny, "--each", "p/*.txt")
    assert "`latent submit --task ask`" in paused.refusal("ask", "x", "--each", *PICTURES)
    assert paused.jobs() == []
