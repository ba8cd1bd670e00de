"""Which messages the coordinator takes from a node and its workers in each state, and what it sends them unasked."""

import hashlib
from contextlib import closing

import msgpack
import pytest

from harness import wait_until
from harness.cluster import ROLES, RemoteClient, SimulatedNode, simulate

QUESTION = {"task": "ask", "prompt": "x"}
TEXT = {"kind": "text", "blobs": [{"name": "data", "dtype": "U8", "shape": [3]}]}


@pytest.fixture
def node(coordinator):
    with closing(SimulatedNode(coordinator.invite("node"), "far")) as simulated:
        yield simulated


def submit(coordinator, model, job=QUESTION, **members):
    return coordinator.client.ask("submit", model=str(model), job=job, **members)["id"]


def about(message):
    return {key: message[key] for key in ("id", "attempt", "worker")}


def ended(coordinator, node, job):
    simulate([node], lambda: coordinator.job(job)["state"] not in ("queued", "running"))
    return coordinator.job(job)


def test_a_report_out_of_turn_fails_its_job_and_no_other(coordinator, node, tiny):
    early = ["finished", "output", "checkpoint", "usage", "preview", "probed", "lost", "dropped"]
    cases = [("prepare", kind, "before `start`") for kind in early]
    cases += [("start", kind, "while the job ran") for kind in ("ready", "dropped")]
    for trigger, kind, when in cases:
        job = submit(coordinator, tiny)
        message = node.serve_until(trigger)
        node.send(kind, **about(message))
        role = ROLES[message["worker"] - 1]
        error = ended(coordinator, node, job)["error"]
        assert error == f"the {role} worker on far broke the protocol: it sent `{kind}` {when}"
    assert ended(coordinator, node, submit(coordinator, tiny))["state"] == "done"


def test_a_worker_is_ready_only_once(coordinator, node, tiny):
    job = submit(coordinator, tiny, {"task": "imagine", "prompt": "x"})
    message = node.serve_until("prepare")
    node.answer(message)
    node.answer(message)
    assert ended(coordinator, node, job)["error"].endswith("it sent `ready` twice")


def test_late_and_unknown_reports_are_ignored_and_late_output_is_kept(coordinator, node, tiny):
    job = submit(coordinator, tiny)
    start = node.serve_until("start")
    node.send("failed", error="stale", **about(start) | {"attempt": 0})
    node.send("from_a_later_release", error="unknown", **about(start))
    node.send("finished", **about(start))
    drop = node.serve_until("drop")
    for kind in ("ready", "probed", "lost", "finished"):
        node.send(kind, **about(drop))
    node.send("output", b"end", **TEXT, **about(drop))
    node.answer(drop)
    result = ended(coordinator, node, job)
    assert (result["state"], result["attempts"]) == ("done", 1)
    assert coordinator.client.ask("get", id=job)["bytes"].endswith(b"end")
    assert "ignored" not in coordinator.log.read_text()


def test_a_job_is_not_done_without_all_of_its_output(coordinator, node, tiny):
    picture = submit(coordinator, tiny, {"task": "imagine", "prompt": "x"})
    assert "finished without sending its picture" in ended(coordinator, node, picture)["error"]
    answer = submit(coordinator, tiny)
    node.send("finished", after_texts=2, **about(node.serve_until("start")))
    node.answer(node.serve_until("drop"))
    assert ended(coordinator, node, answer)["attempts"] == 2
    assert coordinator.client.ask("get", id=answer)["bytes"].endswith(b"yes")


def test_a_node_must_join_first_and_only_once(coordinator, node):
    with closing(RemoteClient(coordinator.invite("node"))) as stranger:
        for kind in ("machine", "down", "holding", "fetch", "leave", "ready", "from_a_later_release"):
            stranger.send(kind)
            assert stranger.receive()["type"] == "rejoin"
    for kind in ("join", "start"):
        node.send(kind)
        wait_until(lambda kind=kind: f"ignored `{kind}` from the node far" in coordinator.log.read_text())
    assert list(coordinator.nodes()) == ["local", "far"]


def test_prefix_caches_share_the_memory_that_jobs_leave(coordinator, node, tiny):
    limit = 8_000_000_000
    node.roles = [*ROLES, "text"]
    workers = [{"slot": n, "pid": n, "role": role, "state": "up"} for n, role in enumerate(node.roles, 1)]
    node.report = lambda: node.send("machine", memory=limit, kernels=["portable"], workers=workers)
    node.report()

    def limits():
        """The harness would put the frames in place of the member `bytes`."""
        found = {}
        while len(found) < 2:
            message = msgpack.unpackb(node.socket.recv_multipart()[0])
            if message["type"] == "cache_limit":
                found[message["worker"]] = message["bytes"]
            else:
                node.answer(message)
        return found

    assert limits() == {2: limit // 16, 5: limit // 16}
    submit(coordinator, tiny)
    while (prepare := node.serve_until("prepare"))["worker"] == 1:
        node.answer(prepare)
    node.send("ready", memory=limit - 100_000_000, **about(prepare))
    shrunk = limits()
    reserved = coordinator.client.ask("status", overview=True)["memory"]
    assert reserved > limit - 100_000_000
    assert shrunk == {2: (limit - reserved) // 2, 5: (limit - reserved) // 2}
    node.answer(node.serve_until("start"))  # if this had come before the limits, it would have been answered already
    assert limits() == {2: limit // 16, 5: limit // 16}


@pytest.mark.slow
def test_a_large_input_is_read_between_other_work(coordinator, node, tiny):
    megabytes = [bytes([number]) * (1 << 20) for number in range(64)]
    coordinator.client.send("upload", *megabytes, blobs=[{"name": "data", "dtype": "U8", "shape": [64 << 20]}])
    files = {"images.0": coordinator.client.receive()["file"]}
    ended(coordinator, node, submit(coordinator, tiny))  # the node now holds the model
    coordinator("pause")
    cancelled, large = (submit(coordinator, tiny, QUESTION | {"images": ["a"]}, files=files) for _ in range(2))
    small = submit(coordinator, tiny)
    coordinator.client.ask("resume")
    coordinator.client.ask("cancel", ids=[cancelled])
    first = node.serve_until("prepare")
    assert first["id"] == small
    node.answer(first)
    while (prepare := node.serve_until("prepare"))["id"] != large:
        node.answer(prepare)
    assert hashlib.sha256(prepare["bytes"]).hexdigest() == files["images.0"]
    node.answer(prepare)
    assert [ended(coordinator, node, job)["state"] for job in (cancelled, large, small)] == [
        "cancelled",
        "done",
        "done",
    ]
    assert {worker["jobs"] for worker in coordinator.workers()} == {0}
