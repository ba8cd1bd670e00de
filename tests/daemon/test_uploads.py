"""Many files in one upload: they are stored before the answer, and the daemon goes on meanwhile."""

import hashlib
import os
import signal
from contextlib import closing
from pathlib import Path

from harness import BUILD, Client, on_store, wait_until

FILES = [b"", b"twice", b"twice", *(b"file %d" % number for number in range(30))]
NAMES = [hashlib.sha256(content).hexdigest() for content in FILES]


def send(client, files=FILES, **members):
    data = b"".join(files)
    blobs = [{"name": "data", "dtype": "U8", "shape": [len(data)]}]
    client.send("upload_many", data, blobs=blobs, **{"sizes": [len(content) for content in files]} | members)


def stored(daemon):
    return {path.name: path.read_bytes() for path in (daemon.state / "inputs").iterdir()}


def test_no_file_has_its_name_or_is_acknowledged_before_the_sync(start_daemon):
    def send_until_written(files):
        before = stored(daemon)
        gate.touch()
        send(uploader, files)
        wait_until(lambda: len(os.listdir(daemon.state / "inputs")) == len(before) + len(files))
        daemon.client.ask("status")
        assert not uploader.socket.poll(0)
        assert not {hashlib.sha256(content).hexdigest() for content in files} & set(stored(daemon))

    gate = Path("gate").absolute()
    daemon = start_daemon(wrapper=["env", f"LD_PRELOAD={BUILD.resolve()}/slow_disk.so", f"SYNCFS_GATE={gate}"])
    try:
        with closing(Client(daemon.state)) as uploader:
            send_until_written(FILES)
            gate.unlink()
            assert uploader.receive()["files"] == NAMES
            send_until_written([content + b" cut short" for content in FILES])
            daemon.stop(signal.SIGKILL)
    finally:
        gate.unlink(missing_ok=True)
    daemon.start()
    assert stored(daemon) == dict(zip(NAMES, FILES, strict=True))
    assert {name for (name,) in on_store(daemon, "SELECT file FROM uploads")} >= set(NAMES)


def test_a_full_disk_refuses_the_upload_and_keeps_no_part_of_it(start_daemon, tmp_path):
    shim = ["env", f"LD_PRELOAD={BUILD.resolve()}/small_disk.so", f"SMALL_DISK={tmp_path.resolve()}/state"]
    daemon = start_daemon(wrapper=shim)
    Path("state.size").write_bytes(bytes(3 << 20))
    send(daemon.client, [bytes([number]) * 100_000 for number in range(30)])
    assert "No space left" in daemon.client.receive()["error"]
    assert stored(daemon) == {}


def test_bad_sizes_are_refused_and_a_damaged_file_is_mended(daemon):
    for members, expected in [
        ({"sizes": [1]}, "add up to 1 bytes"),
        ({"sizes": [-1, 1 + len(b"".join(FILES))]}, "a list of whole numbers"),
        ({"files": [b"x"] * 1001}, "1000 files at most"),
    ]:
        send(daemon.client, **members)
        assert expected in daemon.client.receive()["error"]
    (daemon.state / "inputs" / NAMES[1]).write_bytes(b"twine")
    send(daemon.client)
    assert daemon.client.receive()["files"] == NAMES
    assert stored(daemon) == dict(zip(NAMES, FILES, strict=True))
    send(daemon.client, [b"%d" % number for number in range(1000)])  # the daemon must stop cleanly in the middle


def test_a_file_that_is_uploaded_again_while_it_awaits_deletion_stays(start_daemon):
    daemon = start_daemon()
    send(daemon.client, FILES[:2])
    daemon.client.receive()
    daemon.stop()
    on_store(
        daemon,
        "INSERT INTO deletions SELECT 'inputs', file FROM uploads",
        f"DELETE FROM uploads WHERE file = '{NAMES[0]}'",
    )
    daemon.start()
    assert (list(stored(daemon)), on_store(daemon, "SELECT * FROM deletions")) == ([NAMES[1]], [])
