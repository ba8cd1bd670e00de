"""`latent df` and `latent prune`, and the space that `latent models remove` frees."""

import fcntl
import hashlib
import json
import os
import shutil
import threading
from pathlib import Path

import pytest

from harness import TIMEOUT, Daemon, read_stored, wait_until, write_stored
from harness.checkpoints import shifted, text_model
from harness.mock_hub import Hub

REPOSITORY, WEIGHTS = "org/fox", "model.safetensors"
CACHE = Path("home/.cache/huggingface/hub/models--org--fox")
SNAPSHOT = CACHE / "snapshots" / ("a" * 40)
CONVERTED = Path("home/.cache/latentd/converted")
ASK = ["ask", "Why?", "--max-tokens", 2]


@pytest.fixture
def hub(tiny, monkeypatch):
    hub = Hub(REPOSITORY, {name: (tiny / name).read_bytes() for name in (WEIGHTS, "config.json", "tokenizer.json")})
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "*")
    yield hub
    hub.close()


def blob_of(data):
    return CACHE / "blobs" / hashlib.sha256(data).hexdigest()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def usage(programs, *arguments):
    return {row["kind"]: row for row in json.loads(programs.run("df", "--json", *arguments).stdout)}


def said(programs, *arguments):
    return programs.run(*arguments).stderr.decode()


def test_downloads_go_with_the_last_model_that_uses_them(sanitized, hub, monkeypatch):
    for name in "first", "second":
        sanitized.run("pull", REPOSITORY, "--as", name)
    downloaded, models = size_of(CACHE / "blobs"), usage(sanitized)["models"]
    assert downloaded < models["bytes"] < downloaded + 2000
    assert [(model["name"], model["bytes"] > downloaded) for model in models["models"]] == [
        ("first", True),
        ("second", True),
    ]
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("LATENT_MODELS", "other")
        sanitized.run("pull", REPOSITORY)
    assert "that is used by second" in said(sanitized, "models", "remove", "first")
    assert f"that is used by {Path.cwd()}/other/fox" in said(sanitized, "models", "remove", "second")
    Path("other").rename("moved")
    assert "no unused" in said(sanitized, "prune")
    assert size_of(CACHE / "blobs") == downloaded
    Path("moved").rename("other")
    monkeypatch.setenv("LATENT_MODELS", "other")
    assert " of downloads" in said(sanitized, "models", "remove", "fox")
    assert not CACHE.exists()


def test_a_file_that_was_there_before_is_kept_even_if_it_was_repaired(sanitized, hub):
    blob = blob_of(hub.files[WEIGHTS])
    blob.parent.mkdir(parents=True)
    blob.write_bytes(b"damaged")
    sanitized.run("pull", REPOSITORY)
    assert "before the pull" in said(sanitized, "models", "remove", "fox")
    assert (list(blob.parent.iterdir()), list(SNAPSHOT.iterdir())) == ([blob], [SNAPSHOT / WEIGHTS])
    assert blob.read_bytes() == hub.files[WEIGHTS]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: (CACHE / ".latent-pulled").unlink(), "no pull has recorded"),  # as release 0.1.0 left it
        (lambda: (SNAPSHOT / "README.md").write_text("#"), "another tool uses"),
        (lambda: (CACHE / ".no_exist" / SNAPSHOT.name).mkdir(parents=True), "another tool uses"),
        (lambda: shutil.copytree(SNAPSHOT, SNAPSHOT.with_name("b" * 40), symlinks=True), "another tool uses"),
        (lambda: [os.utime(blob, (1, 1)) for blob in CACHE.glob("blobs/*")], "before the pull"),  # downloaded again
    ],
)
def test_what_may_be_another_tool_s_is_kept(programs, hub, change, reason):
    programs.run("pull", REPOSITORY)
    change()
    before = sorted(CACHE.rglob("*"))
    assert reason in said(programs, "models", "remove", "fox")
    programs.run("prune")
    assert sorted(CACHE.rglob("*")) == before


@pytest.mark.slow
def test_prune_frees_an_earlier_revision_and_an_interrupted_pull_but_not_one_under_way(sanitized, hub, tiny):
    sanitized.run("pull", REPOSITORY)
    old, tensors = blob_of(hub.files[WEIGHTS]), read_stored(tiny / WEIGHTS)
    write_stored("new", tensors | shifted(tensors, "proj_out."))
    hub.commit, hub.files[WEIGHTS] = "b" * 40, Path("new").read_bytes()
    unfinished, may_end = blob_of(hub.files[WEIGHTS]).with_suffix(".incomplete"), threading.Event()

    def stall(request, data, _):
        request.begin(200, len(data))
        request.wfile.write(data[:100_000])
        may_end.wait(TIMEOUT)

    hub.faults[WEIGHTS] = [stall]
    with sanitized.start("pull", REPOSITORY):
        wait_until(lambda: unfinished.exists() and unfinished.stat().st_size > 0)
        assert "no unused" in said(sanitized, "prune")
    may_end.set()
    assert usage(sanitized)["downloads"]["prunable"] == unfinished.stat().st_size
    sanitized.run("prune")
    assert (unfinished.exists(), old.exists()) == (False, True)

    sanitized.run("pull", REPOSITORY)
    assert usage(sanitized)["downloads"]["prunable"] == old.stat().st_size
    assert "would free" in said(sanitized, "prune", "--dry-run")
    sanitized.run("prune", "converted")
    assert old.exists()
    assert "of unused downloads" in said(sanitized, "prune")
    assert not old.exists()
    assert all(path.exists() for path in CACHE.rglob("*"))
    sanitized.run("inspect", "fox")


def test_a_model_s_converted_copies_go_with_it_and_the_others_with_prune(programs, sanitized, tiny):
    narrow = text_model(tiny, "files")
    tensors, name = read_stored(narrow / WEIGHTS), "model.layers.0.self_attn.q_proj.weight"
    _, shape, _ = tensors[name]
    write_stored(narrow / WEIGHTS, tensors | {name: ("F8_E4M3", shape, bytes(shape[0] * shape[1]))})
    programs.run("models", "add", "narrow", narrow)
    programs.run(*ASK, "-m", "narrow")
    widened = size_of(CONVERTED)
    programs.run(*ASK, "-m", tiny, "--precision", "int8")
    rows = usage(sanitized)
    assert rows["converted"]["prunable"] == size_of(CONVERTED) > rows["models"]["models"][0]["converted"] == widened > 0
    assert "of converted copies" in said(sanitized, "models", "remove", "narrow")
    assert (size_of(CONVERTED), (narrow / WEIGHTS).exists()) == (rows["converted"]["bytes"] - widened, True)
    (CONVERTED / "notes.txt").write_text("mine")
    lock = os.open(CONVERTED, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)  # as a worker that has made a file, and has yet to map it
    assert "kept" in said(sanitized, "prune")
    os.close(lock)
    assert said(sanitized, "prune").startswith("freed ")
    assert [path.name for path in CONVERTED.iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_a_daemon_answers_for_its_own_cache_and_keeps_what_its_workers_have_mapped(sanitized, tiny, running, tmp_path):
    theirs, callers = Path("theirs/latentd/converted"), CONVERTED / "0-0-0.int8"
    CONVERTED.mkdir(parents=True)
    callers.write_bytes(b"x")
    daemon = running.enter_context(
        Daemon(sanitized, tmp_path / "state", wrapper=["env", f"XDG_CACHE_HOME={tmp_path}/theirs"])
    )
    daemon("models", "add", "mine", tiny)
    answer = daemon(*ASK, "-m", "mine", "--precision", "int8")
    daemon("wait", daemon.submit("Why?", "--task", "ask", "--max-tokens", 2, "-m", "mine", "--precision", "int8"))
    rows, converted = usage(sanitized, "--state", "state"), size_of(theirs)
    assert (rows["converted"]["bytes"], rows["converted"]["prunable"]) == (converted, 0)
    assert rows["results"]["bytes"] == size_of(daemon.state / "results") > rows["results"]["collected"] > 0
    assert b"`latent prune results` frees" in daemon("df")
    assert "workers have loaded" in said(sanitized, "prune", "--state", "state")
    assert (size_of(theirs), len(daemon.jobs())) == (converted, 2)
    daemon.reload("unload_after = 0s")
    wait_until(lambda: daemon.client.ask("prune", kinds=["converted"]) and size_of(theirs) == 0)
    assert daemon(*ASK, "-m", "mine", "--precision", "int8") == answer
    daemon("models", "remove", "mine")
    assert (size_of(theirs), callers.exists()) == (0, True)
    daemon("prune", "results")
    assert [job["collected"] for job in daemon.jobs()] == [False]
    daemon.stop()
    assert usage(sanitized, "--state", "state")["results"]["bytes"] == size_of(daemon.state / "results")


def test_saved_chats_are_counted_and_never_pruned(sanitized, tiny):
    sanitized.run("chat", tiny, "--max-tokens", 1, stdin=b"Why?\n")
    sanitized.run("prune")
    chats = usage(sanitized)["chats"]
    assert (chats["bytes"], chats["prunable"]) == (size_of(Path("home/.local/share/latentd/chats")), 0)
    assert chats["bytes"] > 0


def test_mistakes_are_refused_and_looking_writes_nothing(sanitized):
    assert "`latent models remove` removes a model" in sanitized.refusal("prune", "models")
    assert "is for `latent prune results`" in sanitized.refusal("prune", "--older-than", "1d")
    assert "only results" in sanitized.refusal("prune", "--server", "far")
    assert {row["bytes"] for row in usage(sanitized).values()} == {0}
    assert not Path("home").exists()
