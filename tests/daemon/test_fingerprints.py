"""A result comes from the weights that its record names, or else its job fails and says why."""

import fcntl
import json
import mmap
import os
import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from harness import (
    BUILD,
    SMALL,
    TIMEOUT,
    Client,
    children,
    command_line,
    edit_json,
    read_stored,
    read_until,
    wait_until,
    write_stored,
)
from harness.adapters import Adapter, is_projection
from harness.checkpoints import text_model
from harness.sounds import without_eos

WEIGHTS = "model.safetensors"
HASHES, CONVERTED = Path("home/.cache/latentd/hashes"), Path("home/.cache/latentd/converted")
ASK = ["Why?", "--task", "ask", "--max-tokens", 3, "--seed", 1]
MEDIUM = ["--width", 128, "--height", 128, "--steps", 32, "--diffusion-steps", 4]
IN_TEXT, IN_VAE = "llm.model.layers.0.mlp.up_proj.weight", "vae.decoder.conv_in.weight"


def overwrite(path, offset, data):
    """In place, and with the file's times set back, as `rsync --inplace` or a failing disk leaves it."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def end_of(path, name):
    data = read_stored(path)[name][2]
    return path.read_bytes().index(data) + len(data)


def tune(folder, name=IN_TEXT, size=4096):
    """Zeroes the end of one tensor, where no sample reaches. Returns what undoes that."""
    path = folder / WEIGHTS
    start = end_of(path, name) - size
    original = path.read_bytes()[start : start + size]
    overwrite(path, start, bytes(size))
    return lambda: overwrite(path, start, original)


def describe(programs, model):
    return json.loads(subprocess.check_output([programs.bin / "latent-worker", "describe", model], timeout=TIMEOUT))


def fingerprint_and_bytes_read(programs, model):
    script = '"$0" describe "$1" && grep rchar /proc/$$/io'
    printed = subprocess.check_output(["sh", "-c", script, programs.bin / "latent-worker", model], timeout=TIMEOUT)
    description, count = printed.splitlines()
    return json.loads(description)["fingerprint"], int(count.split()[1])


def fine_tune(base):
    folder = Path("tuned").absolute()
    folder.mkdir()
    write_stored(folder / WEIGHTS, {n: t for n, t in read_stored(base / WEIGHTS).items() if n.startswith("proj_out.")})
    (folder / "latent.json").write_text(json.dumps({"base": str(base)}))
    return folder


def test_one_value_anywhere_changes_the_fingerprint_of_a_model_and_of_its_fine_tunes(sanitized, model_copy):
    tuned, first = fine_tune(model_copy), describe(sanitized, model_copy)
    seen = {first["fingerprint"]}
    for name in IN_TEXT, IN_VAE, "mar.decoder_embed.weight":
        tune(model_copy, name, size=2)
        now = describe(sanitized, model_copy)
        assert now["fingerprint"] not in seen
        assert now["sampled_fingerprint"] == first["sampled_fingerprint"]
        assert describe(sanitized, tuned)["fingerprint"] == now["fingerprint"]
        seen.add(now["fingerprint"])


@contextmanager
def mapping(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        yield mapped


def flip_signs(path, name):
    """Flips signs in a tensor through a mapping, as a write to numpy.memmap would. A second call undoes that."""
    end, size = end_of(path, name), len(read_stored(path)[name][2])
    with mapping(path) as mapped:
        for sign in range(end - size + 3, end, 4):
            mapped[sign] ^= 0x80


@pytest.mark.parametrize("place", ["tmp_path", "tmpfs"])
def test_a_write_through_a_mapping_changes_the_fingerprint(place, programs, tiny, request):
    model = shutil.copytree(tiny, request.getfixturevalue(place) / "model")
    end = end_of(model / WEIGHTS, IN_TEXT)
    with mapping(model / WEIGHTS) as mapped:
        mapped[end - 1] ^= 1
        first = describe(programs, model)["fingerprint"]
        mapped[end - 2] ^= 1  # in a page that was written to before
        assert describe(programs, model)["fingerprint"] != first


def test_files_are_read_once_and_again_only_where_the_cache_fails(programs, model_copy, monkeypatch):
    size = (model_copy / WEIGHTS).stat().st_size
    fingerprint, cold = fingerprint_and_bytes_read(programs, model_copy)
    (entry,) = HASHES.iterdir()

    def share_read(model=model_copy):
        again, count = fingerprint_and_bytes_read(programs, model)
        assert again == fingerprint
        return round(1 - (cold - count) / size, 1)

    assert share_read() == share_read(fine_tune(model_copy)) == 0
    os.truncate(entry, entry.stat().st_size - 100)
    assert share_read() < 0.5
    overwrite(entry, 0, bytes(8))
    assert (share_read(), share_read()) == (1, 0)
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert share_read() == 1


@contextmanager
def hashing_held(programs, model):
    """As if another process had got half-way through hashing the model."""
    describe(programs, model)
    (entry,) = HASHES.iterdir()
    with entry.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.truncate(entry.stat().st_size // 2)
        yield


def test_those_who_wait_share_one_hashing_and_see_its_progress(daemon, sanitized, model_copy, running):
    job = ["ask", "x", "-m", model_copy, "--max-tokens", 1, "--state", daemon.state]
    with hashing_held(sanitized, model_copy):
        commands = job, ["inspect", model_copy], [*job, "-q"]
        asking, inspecting, quiet = (running.enter_context(sanitized.start(*command)) for command in commands)
        other = running.enter_context(closing(Client(daemon.state)))
        other.send("describe", model=str(model_copy), tag=1)
        event = other.receive()
        assert (event["type"], event["model"], "tag" in event) == ("hashing", str(model_copy), False)
        assert event["hashed"] < event["size"]
        for client in asking, inspecting:
            read_until(client.stderr, "hashing the weights of model, ")
        assert sum("describe" in command_line(pid) for pid in children(daemon.process.pid)) == 1
        daemon("ask", "x", "-m", "starter", "--max-tokens", 1)
    assert "fingerprint" in other.until("description")[-1]["description"]
    assert [client.wait(TIMEOUT) for client in (asking, inspecting, quiet)] == [0, 0, 0]
    assert "hashing" not in quiet.stderr.read()


def test_an_http_client_may_follow_the_hashing(start_web, sanitized, model_copy):
    web = start_web(using=sanitized, models={"mine": model_copy})
    with ExitStack() as stream:
        with hashing_held(sanitized, model_copy):
            events = stream.enter_context(web.events("/v1/models/mine", Accept="text/event-stream"))
            name, _, progress = next(events)
            assert (name, list(progress)) == ("hashing", ["hashed", "size"])
        assert list(events)[-1] == ("model", None, web.get("/v1/models/mine").json)


def test_without_a_cache_a_daemon_s_workers_do_not_hash_again(start_daemon, tiny, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    daemon = start_daemon()

    def bytes_read():
        return int(Path(f"/proc/{daemon.worker('vae')}/io").read_text().split()[1])

    before = bytes_read()
    daemon("imagine", "x", "-m", tiny, *SMALL)
    assert bytes_read() - before < (tiny / WEIGHTS).stat().st_size / 2


def test_weights_that_change_while_they_are_hashed_get_no_fingerprint(daemon, sanitized, model_copy):
    with closing(Client(daemon.state)) as late:
        with hashing_held(sanitized, model_copy):
            daemon.client.send("describe", model=str(model_copy))
            daemon.client.until("hashing")
            tune(model_copy)
            late.send("describe", model=str(model_copy))
            late.until("hashing")
        assert "changed while it was being read" in daemon.client.until("description")[-1]["description"]["error"]
        fingerprint = late.until("description")[-1]["description"]["fingerprint"]
    assert fingerprint == describe(sanitized, shutil.copytree(model_copy, "again"))["fingerprint"]


def change_config(folder):
    original = (folder / "config.json").read_bytes()
    edit_json(folder / "config.json", lambda config: config["llm"].update(rope_theta=7))
    return lambda: (folder / "config.json").write_bytes(original)


@pytest.mark.parametrize(("change", "expected"), [(tune, "other weights"), (change_config, "other configs")])
def test_a_base_that_changes_under_a_batch_fails_its_jobs_until_it_is_back(change, expected, start_daemon, model_copy):
    daemon, tuned = start_daemon(), fine_tune(model_copy)
    daemon("pause")
    before, after = (daemon.submit("x", "-m", tuned, *SMALL, "--seed", 1) for _ in range(2))
    daemon("pause", after)
    daemon("resume")
    right = daemon.hashes(before)
    undo = change(model_copy)
    daemon("resume", after)
    line = daemon.refusal("wait", after, status=1)
    assert expected in line
    assert "put those back and retry it" in line
    undo()
    daemon("retry", after)
    assert daemon.hashes(after) == right


def test_a_repeated_key_and_a_record_notice_other_weights(start_daemon, model_copy):
    daemon = start_daemon()
    daemon("imagine", "x", "-m", model_copy, *SMALL, "-o", "first.png")
    keyed = ["submit", *ASK, "-m", model_copy, "--key", "k"]
    daemon(*keyed)
    tune(model_copy)
    assert "key" in daemon.refusal(*keyed)
    again = daemon.programs.run("run", "--from", "first.png", "-m", model_copy, "-q", "--state", daemon.state)
    assert b"made with other weights" in again.stderr


def held_half_way(daemon, job):
    return daemon.stopped("vae", once=lambda: daemon.job(job)["progress"] > 0.1)


@pytest.mark.parametrize("name", [IN_TEXT, IN_VAE])
def test_weights_rewritten_under_a_running_job_fail_it_and_leave_its_checkpoint_sound(name, start_daemon, model_copy):
    daemon, job = start_daemon(), ["x", "-m", model_copy, *MEDIUM, "--seed", 1]
    right = daemon.hashes(daemon.submit(*job))
    with held_half_way(daemon, number := daemon.submit(*job)):
        undo = tune(model_copy, name)
    assert "other weights" in daemon.refusal("wait", number, status=1)
    undo()
    daemon("retry", number)
    assert daemon.hashes(number) == right


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_the_next_job_uses_weights_that_were_rewritten_on_tmpfs(precision, daemon, tiny, tmpfs):
    def draw(folder):
        return daemon.hashes(daemon.submit("x", "-m", folder, *SMALL, "--seed", 1, "--precision", precision))

    model = shutil.copytree(tiny, tmpfs / "model")
    first = draw(model)
    flip_signs(model / WEIGHTS, IN_TEXT)
    assert first != draw(model) == draw(shutil.copytree(model, Path("model").absolute()))


def test_the_next_job_uses_an_adapter_that_was_rewritten_on_tmpfs(daemon, tiny, tmpfs):
    def answer(adapter):
        return daemon("ask", "Why?", "-m", qwen, "--max-tokens", 8, "--seed", 1, "--lora", adapter)

    qwen = text_model(tiny, "qwen")
    Adapter(qwen, is_projection, size=1).save()
    adapter = shutil.copytree("adapter", tmpfs / "adapter")
    first = answer(adapter)
    (path,) = adapter.glob("*.safetensors")
    flip_signs(path, next(iter(read_stored(path))))
    assert first != answer(adapter) == answer(shutil.copytree(adapter, Path("copy").absolute()))


@pytest.mark.parametrize("name", [IN_TEXT, IN_VAE])
def test_weights_rewritten_on_tmpfs_fail_the_jobs_that_were_accepted_before(name, start_daemon, tiny, tmpfs):
    model = shutil.copytree(tiny, tmpfs / "model")
    daemon, job = start_daemon(), ["x", "-m", model, *MEDIUM, "--seed", 1]
    right = daemon.hashes(daemon.submit(*job))
    with held_half_way(daemon, running := daemon.submit(*job)):
        daemon("pause", queued := daemon.submit(*job))
        flip_signs(model / WEIGHTS, name)
    assert "other weights" in daemon.refusal("wait", running, status=1)
    daemon("resume", queued)
    assert "other weights" in daemon.refusal("wait", queued, status=1)
    flip_signs(model / WEIGHTS, name)
    daemon("retry", running, queued)
    assert daemon.hashes(running) == daemon.hashes(queued) == right


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["finished", "cancelled"])
def test_weights_rewritten_on_a_node_s_tmpfs_spoil_neither_result_nor_checkpoint(
    ending, start_coordinator, join, tiny, tmpfs
):
    """The node's worker sends neither of them itself."""
    shutil.copytree(tiny, "theirs/shapes")
    weights = shutil.copytree(tiny, tmpfs / "shapes") / WEIGHTS
    coordinator = start_coordinator("--models", "theirs", roles="vision,head,vae")
    node = join(coordinator, "far", "--roles", "text", "--models", tmpfs)
    job = ["x", "-m", "shapes", *MEDIUM, "--seed", 1]
    right = coordinator.hashes(coordinator.submit(*job))
    assert not node.fetched()
    with held_half_way(coordinator, number := coordinator.submit(*job)):
        flip_signs(weights, IN_TEXT)
        if ending == "cancelled":
            coordinator.until(number, lambda job: job["progress"] > 0.5)
            coordinator("cancel", number)
    if ending == "finished":
        assert f"far: {weights} changed while the job ran" in coordinator.refusal("wait", number, status=1)
    wait_until(lambda: coordinator.client.ask("status")["in_flight"] == 0)
    flip_signs(weights, IN_TEXT)
    coordinator("retry", number)
    assert coordinator.hashes(number) == right


def test_a_job_that_has_streamed_from_rewritten_weights_is_not_tried_again(start_web, tmpfs):
    _, folder, *flags = without_eos()
    model = shutil.copytree(folder, tmpfs / "model")
    (weights,) = (path for path in model.glob("*.safetensors") if "lm_head.weight" in read_stored(path))
    book = "\n\n".join(f"The fox ran {miles} miles." for miles in range(4000))
    web = start_web()
    number = web.submit(book, "-m", model, *flags, "--prose", "yes", "--max-tokens", 20)
    wait_until(lambda: web.get(f"/v1/jobs/{number}/segments").json["segments"])
    flip_signs(weights, "lm_head.weight")
    assert f"{weights} changed while the job ran" in web.refusal("wait", number, status=1)
    assert web.job(number)["attempts"] == 1


@pytest.mark.slow
def test_a_worker_renews_its_lease_while_it_hashes_again(start_daemon, tiny, tmpfs):
    model = shutil.copytree(tiny, tmpfs / "model")
    slow = ["env", f"LD_PRELOAD={BUILD.resolve()}/slow_disk.so", "READ_MS=8"]
    daemon = start_daemon("lease = 2 s", wrapper=slow)
    daemon("ask", "Why?", "-m", model, "--max-tokens", 1)
    assert "made no progress" not in daemon.log.read_text()


def test_a_running_job_outlasts_the_replacing_of_its_file(start_daemon, model_copy):
    daemon, job = start_daemon(), ["x", "-m", model_copy, *MEDIUM, "--seed", 1]
    right = daemon.hashes(daemon.submit(*job))
    other = shutil.copytree(model_copy, Path("other"))
    tune(other)
    with held_half_way(daemon, number := daemon.submit(*job)):
        (other / WEIGHTS).rename(model_copy / WEIGHTS)
    assert (daemon.hashes(number), daemon.job(number)["attempts"]) == (right, 1)


def zero_blocks(paths):
    paths = list(paths)
    assert paths
    for path in paths:
        overwrite(path, path.stat().st_size // 2, bytes(16384))


def test_a_damaged_converted_copy_is_made_again(start_daemon, tiny):
    daemon, job = start_daemon(), ["x", "-m", tiny, *MEDIUM, "--seed", 1, "--precision", "int8"]
    right = daemon.hashes(daemon.submit(*job))
    zero_blocks(CONVERTED.iterdir())
    with held_half_way(daemon, number := daemon.submit(*job)):
        zero_blocks(CONVERTED.iterdir())
    assert daemon.hashes(number) == right
    assert "is damaged; converting the weights again" in daemon.log.read_text()


def test_a_damaged_copy_that_another_daemon_has_replaced_is_not_used(start_daemon, tiny):
    daemons, job = [start_daemon(name=name) for name in "ab"], ["x", "-m", tiny, *SMALL, "--seed", 1]
    results = []
    for daemon in daemons[0], daemons[1], daemons[0]:
        results.append(daemon.hashes(daemon.submit(*job, "--precision", "int8")))
        if len(results) == 1:
            zero_blocks(CONVERTED.iterdir())
    assert results == [results[0]] * 3


def test_a_fine_tune_is_converted_again_when_its_base_changes(programs, model_copy):
    job = ["imagine", "x", "-m", fine_tune(model_copy), *SMALL, "--seed", 1, "--precision", "int8"]
    first = programs.trace(*job)["latent"].tobytes()
    tune(model_copy)
    second = programs.trace(*job)["latent"].tobytes()
    shutil.rmtree(CONVERTED)
    assert first != second == programs.trace(*job)["latent"].tobytes()


@pytest.mark.slow  # the coordinator waits five seconds before it asks the node again
def test_a_node_fetches_a_damaged_copy_again(start_coordinator, join, programs, tiny):
    coordinator = start_coordinator(using=programs)
    node, job = join(coordinator, "far"), ["x", "-m", tiny, *SMALL, "--seed", 1]
    right = coordinator.hashes(coordinator.submit(*job))
    tune(node.fetched()[0] / tiny.name)
    assert coordinator.hashes(coordinator.submit(*job)) == right
    assert node.log.read_text().count("fetching") == 2


def test_a_node_does_not_serve_its_own_older_weights(start_coordinator, join, programs, tiny):
    for owner in "theirs", "ours":
        shutil.copytree(tiny, f"{owner}/shapes")
    coordinator = start_coordinator("--models", "theirs", using=programs)
    join(coordinator, "far", "--models", "ours")
    coordinator("run", *ASK, "-m", "shapes")
    tune(Path("theirs/shapes"))
    number = coordinator.submit(*ASK, "-m", "shapes")
    wait_until(lambda: (job := coordinator.job(number))["state"] == "done" or "cannot" in job.get("waiting_for", ""))
    assert "has other weights" in coordinator.job(number).get("waiting_for", "")
