"""`latent models add --copy` and `--replace`, while a training loop overwrites its file."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, TIMEOUT, edit_json, read_stored, wait_until, write_stored
from harness.checkpoints import shifted, write_torch

MODELS = Path("home/.local/share/latentd/models")
FILE = Path("last.safetensors")


@pytest.fixture
def save(tiny):
    """Overwrites the file in place, with other weights each time."""
    tensors = read_stored(tiny / "model.safetensors")

    def overwrite():
        tensors.update(tuned := shifted(tensors, "proj_out."))
        write_stored(FILE, tuned)

    overwrite()
    return overwrite


@pytest.fixture
def add(tiny):
    return ["models", "add", "mine", FILE, "--base", tiny, "--copy", "--replace"]


def fingerprint(programs):
    return json.loads(programs.run("inspect", "mine", "--json").stdout)["fingerprint"]


def installed():
    return sorted(path.name for path in MODELS.iterdir())


def test_a_copy_outlives_its_source_until_it_is_replaced(sanitized, save, add):
    sanitized.run(*add)
    edit_json(MODELS / "mine/latent.json", lambda settings: settings.update(note="Foxes."))
    first = fingerprint(sanitized)
    save()
    assert fingerprint(sanitized) == first
    assert "give --replace" in sanitized.refusal(*add[:-1])
    assert b"Foxes." in sanitized.run(*add).stderr
    second = fingerprint(sanitized)
    FILE.write_bytes(FILE.read_bytes()[:-1])
    assert "cut short" in sanitized.refusal(*add)
    assert (fingerprint(sanitized) == second != first, installed()) == (True, ["mine"])
    assert b"deleted the copies of its files (" in sanitized.run("models", "remove", "mine").stderr
    assert (installed(), FILE.exists()) == ([], True)


def test_only_the_files_that_a_model_reads_are_copied(sanitized, model_copy):
    tensors = read_stored(model_copy / "model.safetensors")
    write_stored(model_copy / "ema.safetensors", tensors | shifted(tensors, "proj_out."))
    write_torch(model_copy / "optimizer.pt", tensors)
    (model_copy / "ema.safetensors").chmod(0o600)
    sanitized.run("models", "add", "mine", model_copy, "--weights", "ema")
    linked = fingerprint(sanitized)
    sanitized.run("models", "add", "mine", model_copy, "--weights", "ema", "--copy", "--replace")
    model_copy.rename("gone")
    assert fingerprint(sanitized) == linked
    copies = [path for path in MODELS.rglob("*") if path.suffix in (".pt", ".safetensors") and not path.is_symlink()]
    assert [(path.name, path.stat().st_mode & 0o777) for path in copies] == [("ema.safetensors", 0o600)]


def test_a_source_that_changes_during_the_copy_is_noticed(programs, save, add):
    """The preloaded library holds each sync while the gate exists. The gate is a link to the copy."""
    programs.run(*add)
    before, gate = fingerprint(programs), Path("gate")
    copy = (MODELS / ".mine/.copies" / FILE).absolute()
    gate.symlink_to(copy)
    held = ["env", f"LD_PRELOAD={BUILD}/slow_disk.so", f"SYNC_GATE={gate.absolute()}", *programs.command(*add)]
    with subprocess.Popen(held, stderr=subprocess.PIPE, text=True) as client:
        try:
            wait_until(copy.exists)
            save()
        finally:
            gate.unlink()
        assert "changed while it was being copied" in client.communicate(timeout=TIMEOUT)[1]
    assert (client.returncode, fingerprint(programs), installed()) == (1, before, ["mine"])


def test_nothing_that_depends_on_the_old_model_is_lost(programs, save, add, tiny):
    programs.run(*add)
    replace = ["models", "add", "mine", "--replace"]
    assert "takes files from" in programs.refusal(*replace, MODELS / "mine" / FILE, "--base", tiny)
    assert "takes files from" in programs.refusal(*replace, FILE, "--base", "mine")
    (MODELS / "mine/notes.txt").touch()
    assert "files that latent did not put there" in programs.refusal(*add)
    (MODELS / "mine/notes.txt").unlink()
    programs.run("models", "add", "child", FILE, "--base", "mine")
    assert "is the base of child" in programs.refusal(*add)
    programs.run("models", "add", "child", MODELS / "mine" / FILE, "--base", tiny, "--replace")
    assert "has files that child links to" in programs.refusal("models", "remove", "mine")
    (MODELS / "own").symlink_to(tiny)
    assert "left alone" in programs.refusal("models", "add", "own", tiny, "--replace")


def test_a_model_with_jobs_is_replaced_only_by_force(start_daemon, save, add):
    daemon = start_daemon()
    daemon(*add)
    daemon("pause")
    job = daemon.submit("Why?", "--task", "ask", "--max-tokens", 1, "-m", "mine")
    save()
    assert "1 queued or running job" in daemon.refusal(*add)
    daemon.stop()
    assert "is stopped, and may have jobs that need mine" in daemon.refusal(*add)
    daemon.start()
    daemon(*add, "--force")
    daemon("resume")
    assert "other weights" in daemon.until(job, lambda job: job["state"] == "failed")["error"]
