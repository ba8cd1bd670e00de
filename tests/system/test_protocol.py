"""A client written from docs/protocol.md alone."""

import io
import os

import msgpack
import pytest
import zmq
from PIL import Image

from harness import PATIENCE, children, random_picture

ENDLESS_JOB = {"task": "imagine", "prompt": "x", "width": 1024, "height": 1024, "steps": 4096}


class Client:
    def __init__(self, socket):
        self.socket = socket

    def send(self, kind, *frames, **members):
        self.socket.send_multipart([msgpack.packb({"v": 1, "type": kind, **members}), *frames])

    def receive(self):
        header, *frames = self.socket.recv_multipart()
        return msgpack.unpackb(header) | {"bytes": b"".join(frames)}

    def until(self, *kinds):
        events = [self.receive()]
        while events[-1]["type"] not in kinds:
            events.append(self.receive())
        return events


@pytest.fixture
def client(daemon):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, PATIENCE * 1000
        socket.connect(f"ipc://{os.path.relpath(daemon.state)}/daemon.sock")
        yield Client(socket)


def test_a_description_lists_tasks_and_fields(client, tiny):
    client.send("describe", model=str(tiny), tag=[1, "a"])
    answer = client.receive()
    assert (answer["v"], answer["type"], answer["tag"]) == (1, "description", [1, "a"])
    imagine = answer["description"]["tasks"]["imagine"]
    assert imagine["roles"] == ["vision", "text", "head", "vae"]
    assert imagine["fields"]["width"].items() >= {"type": "integer", "min": 16, "multiple": 16, "default": 512}.items()


def test_a_job_with_a_file_runs_to_its_end(client, tiny):
    file = io.BytesIO()
    random_picture(40, 20).save(file, "PNG")
    data = file.getvalue()
    blobs = [{"name": "images.0", "dtype": "U8", "shape": [len(data)]}]
    job = {"task": "reconstruct", "images": ["in.png"]}
    client.send("run", data[:100], data[100:], model=str(tiny), job=job, blobs=blobs, tag="mine")
    events = client.until("done", "failed")
    assert (events[0]["type"], events[0]["tag"], events[-1]["type"]) == ("accepted", "mine", "done")
    assert events[0]["record"]["job"] == job | {"alpha": "white"}
    assert {event["id"] for event in events} == {events[0]["id"]}
    (output,) = (event for event in events if event["type"] == "output")
    assert (output["kind"], Image.open(io.BytesIO(output["bytes"])).size) == ("png", (32, 16))


def test_running_and_waiting_jobs_can_be_cancelled(client, tiny):
    for _ in range(5):
        client.send("run", model=str(tiny), job=ENDLESS_JOB)
    while "ahead" not in (waiting := client.until("alive")[-1]):
        pass
    assert (waiting["id"], waiting["ahead"]) == (5, 4)
    for number in (5, 1, 2, 3, 4):
        client.send("cancel", id=number)
        assert client.until("cancelled")[-1]["id"] == number
    client.send("cancel", id=1)
    assert "no job 1" in client.until("failed")[-1]["error"]


def test_bad_requests_are_answered_and_the_next_job_runs(client, tiny):
    run = {"model": str(tiny), "job": {"task": "ask", "prompt": "x", "max_tokens": 1}}
    one_byte = [{"name": "images.0", "dtype": "U8", "shape": [1]}]
    for kind, frames, members, expected in [
        ("run", [], run | {"v": 2}, "protocol version 2"),
        ("walk", [], {}, 'unknown request "walk"'),
        ("run", [], run | {"priority": 1}, 'no member "priority"'),
        ("run", [], run | {"trace": "yes"}, "trace of a run request"),
        ("run", [], {"model": str(tiny)}, "job of a run request"),
        ("run", [], run | {"model": "../up"}, "absolute path"),
        ("run", [], run | {"job": {"task": "ask", "prompt": "x", "max_tokens": 0}}, "max_tokens must be"),
        ("run", [], run | {"job": {"task": "reconstruct", "images": ["/etc/passwd"]}}, "lacks the blob images.0"),
        ("run", [b"x"], run | {"blobs": one_byte}, "no use for the images.0 file"),
        ("run", [b"xy"], run | {"blobs": one_byte}, "frames do not match"),
        ("run", [], run | {"blobs": one_byte}, "frames do not match"),
        ("run", [b"x"], run, "frames do not match"),
    ]:
        client.send(kind, *frames, **members)
        answer = client.receive()
        assert (answer["type"], answer["cause"]) == ("failed", "input")
        assert expected in answer["error"]
    client.socket.send(b"")
    assert client.receive()["type"] == "failed"
    client.send("run", **run)
    assert client.until("done", "failed")[-1]["type"] == "done"


def test_descriptors_are_level_after_many_jobs(client, daemon, tiny):
    def descriptors_after(count):
        job = {"task": "imagine", "prompt": "x", "width": 16, "height": 16, "steps": 1, "diffusion_steps": 2}
        for _ in range(count):
            client.send("run", model=str(tiny), job=job)
            assert client.until("done", "failed")[-1]["type"] == "done"
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in [daemon.process.pid, *children(daemon.process.pid)]]

    # Links between workers close in the background, so a count may be caught a few too high.
    assert all(later < first + 10 for first, later in zip(descriptors_after(1), descriptors_after(20), strict=True))
