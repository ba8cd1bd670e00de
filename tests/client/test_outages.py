"""Clients of a service that is down, and of a daemon that is stopped or hung."""

import fcntl
import grp
import os
import signal
import struct
from contextlib import ExitStack
from pathlib import Path

import msgpack
import pytest
import zmq

from harness import SMALL, TIMEOUT, children, command_line, is_alive, wait_until


def test_nothing_stands_in_for_a_service_that_is_down(programs, start_daemon, tiny, monkeypatch):
    def check(*where):
        for command in (["imagine", "x", "-q", "-o", "out.png"], ["models"], ["models", "add", "shapes", tiny]):
            assert "is not running; start it with" in programs.refusal(*command, *where, status=1)
        assert not Path("out.png").exists()
        assert not Path("home/.local").exists()

    Path("service").mkdir()  # installed, and never started
    check()
    check("--state", "service")
    start_daemon(name="service").stop()
    check()
    start_daemon(f"group = {grp.getgrgid(os.getegid()).gr_name}", name="elsewhere").stop()
    check("--state", "elsewhere")
    programs.run("imagine", "x", "-m", tiny, *SMALL, "--state", "mine")
    monkeypatch.setenv("LATENT_STATE", "elsewhere")
    check()


@pytest.mark.slow
def test_a_stopped_daemon_is_reported_and_then_given_up_on(programs, start_coordinator, tiny, monkeypatch):
    """All at once, as each takes a few seconds."""
    server = start_coordinator(roles="all", using=programs)
    here, remote = ["--state", server.state], ["--server", server.invite("client")]
    with ExitStack() as clients:
        monkeypatch.setenv("LATENT_RECONNECT", "0.5 s")
        running = clients.enter_context(programs.start_endless(tiny, *here))
        private = clients.enter_context(programs.start_endless(tiny))
        (private_daemon,) = [pid for pid in children(private.pid) if "--private" in command_line(pid)]
        os.kill(private_daemon, signal.SIGSTOP)
        server.process.send_signal(signal.SIGSTOP)
        asking = clients.enter_context(programs.start("jobs", *here))
        monkeypatch.setenv("LATENT_RECONNECT", "never")
        patient = [clients.enter_context(programs.start("jobs", *where)) for where in (here, remote)]
        for client in patient:
            assert "is not answering; waiting for it" in client.stderr.readline()
        for client in (running, private, asking):
            *_, warning, error = client.stderr.read().splitlines()
            assert ("is not answering" in warning, "has not answered for" in error) == (True, True)
            assert client.wait(TIMEOUT) == 1
        assert not is_alive(private_daemon)
        server.process.send_signal(signal.SIGCONT)
        assert [client.wait(TIMEOUT) for client in patient] == [0, 0]


@pytest.mark.slow
def test_a_daemon_that_answers_others_is_waited_for(programs, monkeypatch):
    """A mock holds a request back for more probes than there are seconds before a silent daemon is given up on."""
    monkeypatch.setenv("LATENT_RECONNECT", "0")
    Path("state").mkdir()
    with Path("state/daemon.lock").open("w") as lock, zmq.Context.instance().socket(zmq.ROUTER) as mock:
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 1, 0))
        mock.linger, mock.rcvtimeo = 0, TIMEOUT * 1000
        mock.bind("ipc://state/daemon.sock")
        with programs.start("remove", "b1", "--state", "state") as client:
            asker, request = mock.recv_multipart()
            for _ in range(5):
                wait_until(lambda: mock.poll(10) or client.poll() is not None)
                assert client.poll() is None
                prober, probe = mock.recv_multipart()
                assert msgpack.unpackb(probe) == {"v": 1, "type": "status"}
                mock.send_multipart([prober, probe])
            tag = msgpack.unpackb(request)["tag"]
            mock.send_multipart([asker, msgpack.packb({"v": 1, "type": "changed", "changed": 2, "tag": tag})])
            assert client.communicate(timeout=TIMEOUT) == ("", "removed 2 jobs\n")
