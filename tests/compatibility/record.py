"""Record this release's store and answers, in a folder named for its version, once and for all."""

import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from compatibility.replay import MODELS, Player, restore, start_coordinator
from harness import BUILD, SMALL, Programs, checkpoint, random_picture, wait_until
from harness.adapters import Adapter
from harness.cluster import CAPABILITIES

# These depend on the moment or on the machine, and may be absent.
PASSING = {"rate", "seconds_left", "milestone", "memory", "memory_limit", "waiting_for"}
UNFINISHED = {
    "harmon": ["x", "--width", 96, "--height", 96, "--steps", 36, "--diffusion-steps", 6],
    "bagel": ["x", "--width", 64, "--height", 64, "--steps", 40],
    "breeze": ["The tide is in.", "--max-tokens", 24, "--chunk-frames", 1],
    # The automatic window follows the clock, and a test compares these jobs' FLOP.
    "chameleon": ["x", "--window", 1],
    "llamagen": ["3", "--window", 1],
}
ASKING = {"model": "harmon", "kernels": "portable", "job": {"task": "ask", "prompt": "Why?", "max_tokens": 4}}
COMMANDS = "imagine edit ask interleave speak reconstruct run submit wait get watch jobs workers top cancel retry"
COMMANDS += " priority remove pause resume drain scale nodes invite keys revoke pull models voices inspect bench"
COMMANDS += " chat score encode decode batches backup df prune"
BOOK = ["The tide is in.\n\nThe boats lie still.\n\nNight falls.", "--prose", "yes", "--title", "Tides", "--pause", 0]
ADAPTER = "models/ink"
# The ids that fill_store's jobs get.
BOOK_JOB, TENSORS_JOB, QUEUED_JOB = 11, 13, 18


def interrupt(daemon, *job):
    """Leaves it paused, with a checkpoint."""
    daemon("pause")
    number = daemon.submit(*job, "--kernels", "portable", "--precision", "f32", "--seed", 1)
    daemon("resume")
    wait_until(lambda: daemon.job(number)["progress"] > 0.45, every=0)
    daemon.client.ask("pause", ids=[number])
    wait_until(lambda: daemon.client.ask("status")["in_flight"] == 0)
    assert daemon.job(number).get("paused"), "it has ended too soon; try again"


def add_books(daemon):
    flags = ["-m", "breeze", "--submitter", "ada", "--chunk-frames", 1]
    daemon("wait", daemon.submit(*BOOK, *flags, "--kernels", "portable", "--max-tokens", 1))
    interrupt(daemon, *BOOK, *flags, "--max-tokens", 6)


def add_training_jobs(daemon, common):
    """Tensors, an adapter and a sweep."""
    Adapter(checkpoint("tiny"), lambda name, _: name.endswith("layers.0.self_attn.q_proj.weight")).save(Path(ADAPTER))
    asking = [*common, "Why?", "--task", "ask", "--max-tokens", 4]
    daemon("resume")
    daemon("wait", daemon.submit(*asking, "--keep-tensors", "--lora", "ink:0.5"))
    daemon("wait", daemon.submit(*asking, "--sweep", "temperature=0.5,1", "--label", "warmth"))
    interrupt(daemon, *UNFINISHED["harmon"], "-m", "harmon", "--submitter", "ada", "--lora", "ink")


def fill_store(daemon):
    random_picture(24, 16).save("in.png")
    Path("rows.csv").write_text("prompt,note\na café,first\na fox,second\n")
    Path("broken.png").write_text("not a picture")
    common = ["-m", "harmon", "--kernels", "portable", "--submitter", "ada"]
    looking = [*common, "What?", "--task", "ask", "--image-size", 16, "--max-tokens", 8, "--image"]
    daemon("wait", daemon.submit(*common, *SMALL, "--batch", "rows.csv", "--keep-extra", "--seed", 2**64 - 1))
    daemon("wait", collected := daemon.submit(*looking, "in.png", "--key", "k"))
    daemon("get", collected)
    daemon("wait", daemon.submit(*looking, "broken.png"), status=1)
    for family, job in UNFINISHED.items():
        interrupt(daemon, *job, "-m", family, "--submitter", "ada")
    interrupt(
        daemon, "-m", "harmon", "--submitter", "ada", "Why?", "--task", "ask", "--temperature", 1, "--max-tokens", 100
    )
    add_books(daemon)
    add_training_jobs(daemon, common)
    daemon("pause")
    daemon("cancel", daemon.submit(*common, "x", *SMALL))
    daemon.submit(*looking, "in.png", "--priority", -7)
    daemon("invite", "client", "ada")
    daemon("invite", "api", "webui")


def save_store(folder, release):
    for part in "inputs", "results":
        shutil.copytree(folder / "state" / part, release / "state" / part)
    shutil.copytree(folder / ADAPTER, release / ADAPTER)
    with closing(sqlite3.connect(folder / "state/jobs.sqlite")) as store:
        store.execute("DELETE FROM settings WHERE name = 'secret_key'")  # no secret belongs in a repository
        stamps = [
            f"PRAGMA {n} = {store.execute(f'PRAGMA {n}').fetchone()[0]};" for n in ("application_id", "user_version")
        ]
        dump = "\n".join(["PRAGMA auto_vacuum = FULL;", *store.iterdump(), *stamps, ""])
    (release / "jobs.sql").write_text(dump.replace(str(folder / "models"), MODELS))


def client(kind, until, /, blob=None, **members):
    blobs = {"blobs": [{"name": blob[0], "dtype": "U8", "shape": [len(blob[1])]}]} if blob else {}
    step = {"via": "client", "send": {"type": kind, **members, **blobs}, "until": until, "blob": blob and blob[1]}
    return {name: value for name, value in step.items() if value}


def node(kind, until=None, /, blob=None, **members):
    return client(kind, until, blob, **members) | {"via": "node"}


def stored_steps():
    yield client("list", "jobs", full=True) | {"exact": True}
    yield from (client("get", "result", id=number) | {"exact": True} for number in (1, 2, 3))
    yield client("get", "result", id=TENSORS_JOB, result=1) | {"exact": True}
    yield client("get", "result", id=BOOK_JOB, result=1, offset=0) | {"exact": True}
    yield client("keys", "keys")


def client_steps():
    yield client("status", "status", since=0, position=True, overview=True, tag=7)
    yield client("models", "models")
    yield client("describe", "description", model="harmon")
    yield client("upload", "uploaded", ("data", "abc"))
    rows = ("rows", json.dumps({"job": ASKING["job"], "source": "{}"}))
    yield client("submit", "accepted", rows, model="harmon", count=2, seed=1, precision="int8", priority=1, key="r")
    yield client("priority", "ok", ids=[QUEUED_JOB], priority=2)
    yield from (
        client(kind, "ok", ids=[QUEUED_JOB]) for kind in ("pause", "resume", "cancel", "retry", "collect", "remove")
    )
    yield client("list", "jobs", state="done", after=1, limit=2, newest_first=False)
    yield client("get", "refused", id=99)
    yield client("scale", "ok", replicas={"head": 1})
    yield client("invite", "invitation", kind="api", name="gone") | {"secret": True}
    yield client("revoke", "ok", name="gone")
    yield from (client("drain", "ok"), client("resume", "ok"), client("run", "over", **ASKING))


def command_steps():
    listings = ["jobs 3", "watch 3", "batches", "workers", "nodes", "keys", "models", "inspect harmon"]
    yield from ({"via": "command", "send": [*command.split(), "--json"]} for command in listings)
    yield from ({"via": "help", "send": [command]} for command in COMMANDS.split())


def http_steps():
    chat = {"model": "harmon", "messages": [{"role": "user", "content": "Why?"}], "max_tokens": 4, "temperature": 0}
    response = {"model": "harmon", "input": "Why?", "max_output_tokens": 4, "temperature": 0}
    drawing = {"model": "harmon", "prompt": "x", "size": "16x16", "steps": 1, "response_format": "url"}
    requests = [
        ["GET", path] for path in ("/v1/models", "/v1/jobs/1", "/v1/jobs/b1", "/v1/jobs/99", "/v1/audio/voices")
    ]
    requests += [["GET", "/v1/jobs?order=oldest&limit=1"], ["POST", "/v1/uploads", "abc"]]
    requests += [["POST", "/v1/chat/completions", chat], ["POST", "/v1/images/generations", drawing]]
    requests += [["GET", "/v1/batches"], ["GET", "/v1/jobs?search=tide"], ["POST", "/v1/responses", response]]
    requests += [["POST", "/v1/jobs", {"model": "harmon", **ASKING["job"]}], ["DELETE", "/v1/jobs/3"]]
    yield from ({"via": "http", "send": request} for request in requests)


def node_steps(version):
    """A job that only this node can run, as it alone has these kernels."""
    eye, writer = ({"id": "$id", "attempt": "$attempt", "worker": number} for number in (1, 2))
    workers = [{"slot": n, "pid": n, "role": role, "state": "up"} for n, role in enumerate(("vision", "text"), 1)]
    machine = {"threads": 1, "jobs_at_once": 0, "memory": 1e9, "kernels": ["recorded"], "workers": workers}
    yield node(
        "join", "joined", name="attic", instance="0" * 64, release=version, via="127.0.0.1", capabilities=CAPABILITIES
    )
    yield node("machine", **machine)
    yield node("list", "refused")  # which shows that the report has been read
    yield client("submit", "accepted", model="chameleon", kernels="recorded", job=ASKING["job"])
    yield node("machine", "provide", **machine)
    yield node("holding", "prepare", offer="$offer", state="ready", path="/model")
    yield node("ready", memory=1000, **eye)
    yield node("ready", "start", memory=1000, previews=False, **writer)
    yield node("progress", stage="answer", **writer)
    yield node("output", blob=("data", "yes"), kind="text", **writer)
    yield node("finished", "drop", **writer)
    yield node("dropped", **eye)
    yield node("dropped", stages={"answer": {"seconds": 1, "flops": 2}}, parcel_bytes=0, **writer)
    yield node("machine", "farewell", leaving=True, **machine)
    yield client("get", "result", id="$id")


def lasting(value):
    if isinstance(value, dict):
        return {name: lasting(member) for name, member in value.items() if name not in PASSING}
    return list(map(lasting, value)) if isinstance(value, list) else value


def record_exchanges(daemon, release):
    with Player(daemon) as player, (release / "exchanges.jsonl").open("w") as file:
        for step in *stored_steps(), *client_steps(), *command_steps(), *http_steps(), *node_steps(release.name):
            answers = lasting(player.play(step))
            assert ("refused" in answers) == (step.get("until") == "refused"), (step, answers)
            if step.pop("secret", False):
                answers["invitation"]["token"] = ""
            print(json.dumps(step | {"answers": answers}), file=file)


if __name__ == "__main__":
    programs = Programs(BUILD.resolve())
    release = Path(__file__).absolute().with_name(programs.run("--version").stdout.split()[-1].decode())
    release.mkdir()
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        os.chdir(first)
        os.environ["HOME"] = first
        with start_coordinator(Programs(BUILD.resolve() / "sanitized"), Path(first), "--threads", "1") as slow:
            fill_store(slow)
        save_store(Path(first), release)
        restore(release, Path(second))
        with start_coordinator(programs, Path(second)) as restored:
            record_exchanges(restored, release)
