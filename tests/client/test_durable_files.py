"""Cutting the power at each sync of a command: the only copy is never lost, and no damaged file has its name."""

import hashlib
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import BUILD, SMALL, TIMEOUT, Daemon, Programs, checkpoint, on_store
from harness.cluster import Coordinator
from harness.mock_hub import Hub, files_in
from harness.power_cuts import Disk
from harness.sounds import chirp, without_eos, write_wav

pytestmark = pytest.mark.slow

MODELS = Path("disk/.local/share/latentd/models")


@pytest.fixture
def disk(monkeypatch):
    disk = Disk("disk")
    monkeypatch.setenv("HOME", str(disk.root))
    return disk


@contextmanager
def recorded(disk):
    with disk.recording():
        programs = Programs(BUILD)
        programs.prefix = disk.wrapper
        yield programs


def digest(data):
    return hashlib.sha256(data).hexdigest()


def files_under(folder):
    """The hash of each, through any links, or False for a broken link. Temporary files are left out."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return {path: path.exists() and digest(path.read_bytes()) for path in paths if not path.name.startswith(".latent-")}


def promise_files(disk, folder):
    files = files_under(folder)

    def check():
        assert files_under(folder) == files

    disk.promises[folder] = check
    return files


def each_cut(disk):
    for promises in disk.after_each_cut():
        for check in promises.values():
            check()
        yield


def assert_whole_or_absent(files):
    assert all(digest(path.read_bytes()) == whole for path, whole in files.items() if path.exists())


@pytest.mark.parametrize("output", ["disk/out/fox.png", "disk/out/", "-"])
def test_a_direct_command_saves_its_result_before_its_store_forgets_it(disk, tiny, output):
    Path("disk/out").mkdir()
    with open("disk/out/printed" if output == "-" else os.devnull, "wb") as printed, recorded(disk) as programs:
        command = programs.command("imagine", "x", "-m", tiny, *SMALL, *["-o", output] * (output != "-"))
        subprocess.run(command, stdout=printed, timeout=TIMEOUT, check=True)
        (picture,) = promise_files(disk, "disk/out").values()
    was_stored = False
    for _ in each_cut(disk):
        is_stored = picture in files_under("disk/.local").values()
        assert is_stored or picture in files_under("disk/out").values() or not was_stored
        assert set(files_under("disk/out").values()) <= {
            picture,
            digest(b""),
        }  # an empty file claims a name in a folder
        was_stored |= is_stored
    assert was_stored


def test_an_interrupted_command_s_store_survives_with_its_checkpoint(disk, tiny):
    with recorded(disk) as programs, programs.start_endless(tiny) as client:
        next(line for line in client.stderr if line.startswith("round 2/"))
        client.terminate()
        client.wait(TIMEOUT)
    assert [name for name in disk.last_image if name.endswith("jobs.sqlite")]


@pytest.mark.parametrize(
    ("job", "saving"),
    [
        (["x", "--count", 2, "--keep-tensors"], ["-o", "disk/out/"]),
        (["Hello.", "--count", 2], ["-o", "disk/out/"]),
        (["Hello."], ["-o", "disk/out/a.wav"]),
        (["--prompt-file", "book.md"], ["-o", "disk/out/"]),
    ],
    ids=["pictures", "sounds", "sound", "chapters"],
)
def test_no_job_is_collected_before_its_files_are_saved(disk, programs, tiny, job, saving):
    Path("book.md").write_text("# One\n\nThe fox ran.\n\n# Two\n\nIt slept.\n")
    model = ["-m", tiny, *SMALL] if job[0] == "x" else [*without_eos(), "--max-tokens", 2]
    with Daemon(programs, disk.root / "state") as daemon:
        daemon("wait", which := daemon.submit(*job, *model))
    with recorded(disk) as programs, Coordinator(programs, daemon.state, wrapper=disk.wrapper) as daemon:
        disk.images.clear()
        daemon("get", which, *saving)
        files = promise_files(disk, "disk/out")
    for _ in each_cut(disk):
        assert_whole_or_absent(files)
        if on_store(daemon, "SELECT 1 FROM jobs WHERE state = 'collected'"):
            assert files_under("disk/out") == files


def test_a_backup_replaces_the_last_one_whole(disk, programs, tiny):
    with Daemon(programs, Path("state").absolute()) as daemon:
        daemon("backup", "disk/saved.tar")
        daemon("wait", daemon.submit("x", "-m", tiny, *SMALL))
        earlier = Path("disk/saved.tar").read_bytes()
        with recorded(disk) as programs:
            programs.run("backup", "disk/saved.tar", "--state", daemon.state)
            later = Path("disk/saved.tar").read_bytes()
    assert disk.last_image["saved.tar"] == later
    assert {Path("disk/saved.tar").read_bytes() for _ in each_cut(disk)} == {earlier, later}


def test_a_voice(disk, programs):
    voices = Path("disk/.local/share/latentd/voices")
    write_wav("ada.wav", chirp(0.5))
    with recorded(disk) as recording:
        recording.run("voices", "add", "ada", "--reference-audio", "ada.wav", "--reference-text", "Hi.")
        files = promise_files(disk, voices)
    for _ in each_cut(disk):
        assert b"ada" not in programs.run("voices").stdout or files_under(voices) == files


def test_a_pull(disk, programs, monkeypatch, running):
    hub = Hub("some/speaker", files_in(checkpoint("tiny", "breeze")))  # which has a subfolder
    running.callback(hub.close)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "*")
    cache = Path("disk/.cache/huggingface/hub/models--some--speaker")
    with recorded(disk) as recording:
        recording.run("pull", "some/speaker")
        model, cached = promise_files(disk, MODELS / "speaker"), promise_files(disk, cache)
        ledger = (cache / ".latent-pulled").read_bytes()
    assert disk.last_image[str(cache.relative_to("disk") / ".latent-pulled")] == ledger
    for _ in each_cut(disk):
        assert_whole_or_absent(cached)
        assert not (MODELS / "speaker/latent.json").exists() or files_under(MODELS / "speaker") == model


@pytest.mark.parametrize("flags", [[], ["--copy"]])
def test_a_model_is_replaced_whole(disk, programs, tiny, flags):
    programs.run("models", "add", "mine", tiny, "--copy")
    earlier = files_under(MODELS / "mine")
    with recorded(disk) as recording:
        recording.run("models", "add", "mine", checkpoint("tiny", "breeze"), "--replace", *flags)
        later = promise_files(disk, MODELS / "mine")
    for _ in each_cut(disk):
        assert files_under(MODELS / "mine") in (earlier, later)


def test_converted_weights(disk, tiny):
    with recorded(disk) as programs:
        programs.run("ask", "x", "-m", tiny, "--max-tokens", 1, "--precision", "int8")
        files = files_under("disk/.cache/latentd/converted")
    assert files
    for _ in each_cut(disk):
        assert_whole_or_absent(files)
