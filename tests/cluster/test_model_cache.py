"""A node fetches only the files that it lacks, and removes those that it no longer uses."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import read_stored, wait_until, write_stored
from harness.checkpoints import shifted, write_torch

ASK = ["Why?", "--task", "ask", "--max-tokens", 3, "--seed", 1]
WEIGHTS = "model.safetensors"


@pytest.fixture
def coordinator(start_coordinator, programs, tiny):
    """It has a base, and two fine-tunes of it: one file's sets of weights, in a DeepSpeed folder."""
    base = shutil.copytree(tiny, Path("theirs/base").absolute())
    first = shifted(read_stored(base / WEIGHTS), "llm.model.norm.")
    step = Path("run/global_step1")
    step.mkdir(parents=True)
    Path("run/latest").write_text(step.name)
    (name,) = first
    both = {"module": first[name], "ema": shifted(first, name)[name]}
    write_torch(step / "mp_rank_00_model_states.pt", both, lambda state: {k: {name: t} for k, t in state.items()})
    coordinator = start_coordinator("--models", "theirs", using=programs)
    for key in both:
        coordinator("models", "add", key, "run", "--base", "base", "--weights", key)
    return coordinator


@pytest.fixture
def start_node(coordinator, join, sanitized):
    Path("ours").mkdir()
    return lambda **options: join(coordinator, "far", "--models", "ours", programs=sanitized, **options)


def copies_of_base(node):
    size = Path("theirs/base", WEIGHTS).stat().st_size
    return [path for path in node.state.rglob("*") if path.lstat().st_size == size]


def test_fine_tunes_share_one_copy_of_their_base(coordinator, start_node):
    node = start_node()
    coordinator("pause")
    jobs = [coordinator.submit(*ASK, "-m", name) for name in ("module", "ema")]
    coordinator("resume")
    for job in jobs:
        coordinator("wait", job)
    (copy,) = copies_of_base(node)
    changed_at = copy.stat().st_ctime_ns
    coordinator("run", *ASK, "-m", "base")
    assert (copies_of_base(node), copy.stat().st_ctime_ns, len(node.fetched())) == ([copy], changed_at, 3)
    written = re.search(r"wchar: (\d+)", Path(f"/proc/{node.process.pid}/io").read_text())
    assert int(written[1]) < 2 * copy.stat().st_size


@pytest.mark.slow
def test_a_damaged_shared_file_is_fetched_again(coordinator, start_node):
    node = start_node()
    coordinator("run", *ASK, "-m", "base")
    node.end(signal.SIGTERM)
    (copy,) = copies_of_base(node)
    tensors = read_stored(copy)
    write_stored(copy, tensors | shifted(tensors, "proj_out."))
    node.start()
    coordinator("run", *ASK, "-m", "ema")
    assert copy.read_bytes() == Path("theirs/base", WEIGHTS).read_bytes()
    assert "cannot run" not in node.log.read_text()


@pytest.mark.slow
def test_an_installed_base_of_any_name_is_used_while_it_is_there(coordinator, start_node, tiny):
    own = Path(shutil.copytree(tiny, "ours/another-name"))
    changed_at = (own / WEIGHTS).stat().st_ctime_ns
    node = start_node()
    answer = coordinator("run", *ASK, "-m", "ema")
    assert (copies_of_base(node), (own / WEIGHTS).stat().st_ctime_ns) == ([], changed_at)
    node.end(signal.SIGTERM)
    shutil.rmtree(own)
    node.start()
    assert coordinator("run", *ASK, "-m", "ema") == answer
    assert len(copies_of_base(node)) == 1


@pytest.mark.slow
def test_a_running_node_removes_what_no_job_has_used(coordinator, start_node):
    node = start_node(config="remove_after = 10s\n")
    answers = {name: coordinator("run", *ASK, "-m", name) for name in ("module", "ema")}
    locks, earlier = list(node.state.glob("fetched/*.lock")), int(time.time()) - 1
    for lock in locks:
        os.utime(lock, (earlier, earlier))
    coordinator("run", *ASK, "-m", "ema")
    for lock in locks:
        if lock.stat().st_mtime == earlier:
            for path in lock.parent.glob(f"{lock.stem}*"):
                os.utime(path, (0, 0))
    wait_until(lambda: len(node.fetched()) == 1 and len(list(node.state.glob("fetched/*.file"))) == 2)
    assert [model["name"] for model in coordinator.nodes()["far"]["models"]] == ["ema"]
    assert {name: coordinator("run", *ASK, "-m", name) for name in answers} == answers
    assert "cannot run" not in coordinator.log.read_text()


@pytest.mark.slow
def test_a_replaced_model_s_own_files_go_long_before_remove_after(coordinator, start_node):
    node = start_node()
    coordinator("run", *ASK, "-m", "ema")
    (old,), earlier = node.fetched(), time.time() - 3600
    coordinator("models", "add", "ema", "run", "--base", "base", "--weights", "module", "--copy", "--replace")
    answer = coordinator("run", *ASK, "-m", "ema")
    (base,), (new,) = copies_of_base(node), set(node.fetched()) - {old}
    for path in old, old.with_suffix(".lock"):
        os.utime(path, (earlier, earlier))
    wait_until(lambda: not old.exists() and len(list(node.state.glob("fetched/*.file"))) == 2)
    assert (list(node.fetched()), copies_of_base(node)) == ([new], [base])
    assert coordinator("run", *ASK, "-m", "ema") == answer


@pytest.mark.slow
def test_prune_frees_a_node_s_copies_except_those_that_are_loaded(coordinator, start_node):
    def age_everything():
        for path in node.state.glob("fetched/*"):
            if path.suffix != ".file":
                os.utime(path, (time.time() - 100,) * 2)

    def fetched():
        (row,) = (row for row in json.loads(coordinator("df", "--json")) if row["kind"] == "fetched")
        return row

    node = start_node()
    answers = {name: coordinator("run", *ASK, "-m", name) for name in ("module", "ema")}
    node.end(signal.SIGTERM)
    node.start()
    coordinator("run", *ASK, "-m", "ema")
    wait_until(lambda: any(worker["models"] for worker in coordinator.workers()))
    age_everything()
    before = fetched()
    assert (before["node"], 0 < before["prunable"] < before["bytes"]) == ("far", True)
    coordinator("prune")
    assert (len(node.fetched()), fetched()["bytes"]) == (1, before["bytes"] - before["prunable"])

    Path(f"{node.state}.conf").write_text("unload_after = 0s")
    node.process.send_signal(signal.SIGHUP)
    wait_until(lambda: age_everything() or (row := fetched())["prunable"] == row["bytes"])
    assert b"of fetched copies on far" in coordinator.programs.run("prune", "--state", coordinator.state).stderr
    assert (list(node.state.glob("fetched/*")), coordinator.nodes()["far"]["models"]) == ([], [])
    assert {name: coordinator("run", *ASK, "-m", name) for name in answers} == answers


@pytest.mark.slow
def test_df_names_a_node_that_does_not_answer(coordinator, start_node):
    with start_node().frozen():
        result = coordinator.programs.run("df", "--state", coordinator.state, status=1)
    assert (b"far: it did not answer" in result.stderr, b"converted" in result.stdout) == (True, True)
