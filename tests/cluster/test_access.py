"""Who may do what: keys, clients on other machines, and the users of a shared service."""

import grp
import json
import os
import pwd
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from harness import ENDLESS, LONG, SMALL, TIMEOUT, Daemon, on_store, random_picture, read_until, wait_until
from harness.cluster import RemoteClient, free_port, with_secret


@pytest.fixture
def server(start_coordinator, tiny):
    """With workers, and the model `shapes`."""
    Path("models").mkdir()
    Path("models/shapes").symlink_to(tiny)
    return start_coordinator("--models", "models", roles="all")


def test_a_remote_client_uploads_inputs_and_downloads_results(server, sanitized, tiny, monkeypatch):
    random_picture(40, 30).save("in.png")
    question = ["ask", "What?", "--image", "in.png", "--max-tokens", 5]
    answer = sanitized.run(*question, "-m", tiny).stdout
    export, url = server("invite", "client").decode().strip().split("=")
    assert export == "export LATENT_SERVER"
    monkeypatch.setenv("LATENT_SERVER", url)
    assert sanitized.run(*question).stdout == answer
    batch = sanitized.run("submit", "x", *SMALL, "--count", 2).stdout.strip()
    sanitized.run("wait", batch)
    sanitized.run("get", batch, "-o", "out/")
    assert len(list(Path("out").glob("*.png"))) == 2
    assert [model["name"] for model in json.loads(sanitized.run("models", "--json").stdout)] == ["shapes", "starter"]
    assert b"harmon" in sanitized.run("inspect", "shapes").stdout
    assert b"--diffusion-steps" in sanitized.run("imagine", "--help", "-m", "shapes").stdout
    for command in (["pull", "harmon-0.5b"], ["models", "remove", "shapes"], ["models", "add", "new", tiny]):
        assert "on the daemon's own machine" in sanitized.refusal(*command)
    assert "keep one" in sanitized.refusal("jobs", "--server", url, "--state", server.state)


def test_a_remote_client_names_no_path_and_manages_only_jobs(server, tiny):
    with closing(RemoteClient(server.invite("client"))) as client:
        for model in (str(tiny), str(server.config), "/nowhere"):
            assert "by its name, not by a path" in client.refusal("describe", model=model)
        for model in ("../models/shapes", "shapes/.", ".", "shapes/../shapes"):
            assert "there is no model" in client.refusal("submit", model=model, job={"prompt": "x"})
        assert "must be named as its upload" in client.refusal(
            "submit",
            model="shapes",
            job={"task": "ask", "prompt": "x", "images": ["x"]},
            files={"images.0": "../jobs.sqlite"},
        )
        assert "folder" not in client.ask("models")
        owners = {"invite": {"kind": "node"}, "keys": {}, "revoke": {"name": "client-1"}, "drain": {}, "pause": {}}
        for request, members in (owners | {"scale": {"replicas": {}}, "resume": {"node": "local", "ids": []}}).items():
            assert "only root or the daemon's own user" in client.refusal(request, **members)
        assert "is a client's key" in client.refusal("join", name="x")
        assert "unknown request" in client.refusal("machine")
        job = client.ask("submit", model="shapes", job={"prompt": "x"})["id"]
        assert [client.ask(change, ids=[job])["changed"] for change in ("pause", "cancel", "remove")] == [1, 1, 1]


def test_a_nodes_key_gives_no_access_to_jobs(server, sanitized):
    assert "is a node's key" in sanitized.refusal("jobs", "--server", server.invite("node"))
    node = [sanitized.bin / "latentd", "--join", server.invite("client"), "--roles", "vae"]
    result = subprocess.run(node, capture_output=True, text=True, timeout=TIMEOUT)
    assert (result.returncode, "is a client's key" in result.stderr) == (2, True)


def test_keys_outlast_a_restart_and_a_revoked_one_is_cut_off_at_once(server, sanitized):
    kept, doomed = server.invite("client"), server.invite("client", "Guest")
    assert "there is a key called guest" in server.refusal("invite", "node", "guest")
    assert "letters, digits" in server.refusal("invite", "node", "a b")
    server.restart()
    assert [line.split()[:2] for line in server("keys").decode().splitlines()] == [
        ["NAME", "KIND"],
        ["client-1", "client"],
        ["Guest", "client"],
    ]
    with closing(RemoteClient(doomed)) as idle, sanitized.start_endless("shapes", "--server", doomed) as waiting:
        idle.ask("status")
        server("revoke", "guest")
        assert waiting.wait(TIMEOUT) == 2
        assert "this key was revoked" in waiting.stderr.read()
        assert "this key was revoked" in idle.refusal("status")
    server.until(1, lambda job: job["state"] == "cancelled")
    for url in (doomed, with_secret(kept, bytes(range(32)))):
        assert "does not admit this key" in sanitized.refusal("jobs", "--server", url)
    assert "there is no key" in server.refusal("revoke", "guest")
    sanitized.run("jobs", "--server", kept)
    assert kept.rsplit("/", 1)[1] not in server.log.read_text()


def test_a_client_says_why_it_cannot_reach_a_server(server, start_coordinator, start_daemon, sanitized):
    assert "start it with --listen" in start_daemon(name="plain").refusal("invite", "node")
    closed = server.invite("client", "--host", f"127.0.0.1:{free_port()}")
    assert "nothing answers at 127.0.0.1:" in sanitized.refusal("jobs", "--server", closed, status=1)
    misdirected = start_coordinator(name="other").invite("client", "--host", server.invite("client").split("/")[2])
    assert "for another coordinator" in sanitized.refusal("jobs", "--server", misdirected, status=1)


def test_an_invitation_is_read_from_a_file_as_people_save_it(server, sanitized):
    line = server("invite", "client").decode().strip()
    url, file = line.split("=")[1], Path("invitation")
    file.touch(0o600)
    for text in (url, f"\ufeff{url}\r\n", f"# the studio's server\n\n{line}\n\n", f'  "{url}" '):
        file.write_text(text)
        sanitized.run("jobs", "--server", file)
    for text, cause in [("", "holds no invitation"), (url[:-3], "cut short"), (f"{url}\n{url}", "several")]:
        file.write_text(text)
        assert cause in sanitized.refusal("jobs", "--server", file)
    file.chmod(0o644)
    assert "everyone can read" in sanitized.refusal("jobs", "--server", file)


@pytest.mark.slow
def test_a_remote_run_outlasts_a_restart_of_the_server(start_coordinator, programs, tiny, monkeypatch):
    shutil.copytree(tiny, "models/shapes")
    server = start_coordinator("--models", "models", roles="all", using=programs)
    job, remote = ["imagine", "x", *LONG, "--seed", 1], ["--server", server.invite("client")]
    with programs.start(*job, *remote, "-o", "out.png") as client:
        read_until(client.stderr, "round 4/")
        server.restart(signal.SIGKILL)
        assert client.wait(TIMEOUT) == 0
    assert Path("out.png").read_bytes() == programs.run(*job, "-m", "models/shapes").stdout
    assert server.job(1)["attempts"] == 2
    monkeypatch.setenv("LATENT_RECONNECT", "0.1 s")
    with programs.start("imagine", "x", *ENDLESS, *remote, "-o", "endless.png") as client:
        read_until(client.stderr, "round 1/")
        server.stop()
        assert client.wait(TIMEOUT) == 1
        assert "its jobs are kept" in client.stderr.read()


def rewrite_as_released(path):
    """Moves a store's rows into the tables of release 0.1.0."""
    with_variant = """(SELECT submissions.*, model, precision, fingerprint, plan
        FROM new.submissions JOIN new.variants ON submission = submissions.id)"""
    with closing(sqlite3.connect("old.sqlite", isolation_level=None)) as old:
        old.executescript((Path(__file__).parents[1] / "compatibility/0.1.0/jobs.sql").read_text())
        old.execute("ATTACH ? AS new", [str(path)])
        for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name").fetchall():
            columns = ", ".join(column[1] for column in old.execute(f"PRAGMA main.table_info({table})"))
            source = with_variant if table == "submissions" else f"new.{table}"
            old.executescript(f"DELETE FROM main.{table}; INSERT INTO main.{table} SELECT {columns} FROM {source}")
    Path("old.sqlite").replace(path)


def test_a_store_from_before_there_were_keys_opens_whole(start_coordinator, tiny):
    server = start_coordinator(roles="all")
    done = server.hashes(server.submit("x", "-m", tiny, *SMALL, "--seed", 1))
    server("pause")
    server.submit("x", "-m", tiny, *SMALL, "--seed", 1)
    server.stop()
    rewrite_as_released(server.state / "jobs.sqlite")
    plan = "json_remove(plan, '$.revision', '$.any_kernels', '$.tasks.imagine.role_bytes')"
    on_store(
        server,
        f"UPDATE submissions SET plan = {plan}",
        "DELETE FROM settings WHERE name <> 'paused'",
        "DROP TABLE keys",
        "PRAGMA user_version = 1",
    )
    server.start()
    server("resume")
    assert server.hashes(2) == server.hashes(1) == done
    assert server.invite("node")


def test_systemd_is_told_of_readiness_life_and_stopping(sanitized, tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0latentd-test-{os.getpid()}")
        systemd.settimeout(TIMEOUT)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@latentd-test-{os.getpid()}")
        monkeypatch.setenv("WATCHDOG_USEC", "2000000")
        with Daemon(sanitized, tmp_path / "state") as daemon:
            for notice in (b"READY=1", b"WATCHDOG=1"):
                wait_until(lambda notice=notice: notice in systemd.recv(256))
            assert "needs a restart" in daemon.reload("listen = 127.0.0.1:7447")
        wait_until(lambda: systemd.recv(256) == b"STOPPING=1")


def test_the_journal_gets_priorities(sanitized, monkeypatch):
    with Path("journal").open("w") as journal:
        stream = os.fstat(journal.fileno())
        monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{stream.st_ino}")
        subprocess.run([sanitized.bin / "latentd", "--threads", "0"], stderr=journal, timeout=TIMEOUT)
    assert Path("journal").read_text().startswith("<3>--threads")


class Service:
    """A daemon that a group shares, with its programs and files where other users can reach them."""

    def __init__(self, home, programs, running):
        self.home, self.member = home, pwd.getpwnam("nobody")
        shutil.copytree(programs.bin, home / "bin")
        shutil.copytree(programs.bin.parent / "share", home / "share")
        self.models = home / "models"
        self.models.mkdir()
        os.chown(self.models, 0, self.member.pw_gid)
        self.models.chmod(0o2775)
        group = grp.getgrgid(self.member.pw_gid).gr_name
        self.daemon = running.enter_context(Daemon(programs, home / "state", "--group", group, "--models", self.models))

    def run(self, *arguments, group=None, status=0):
        result = subprocess.run(
            [self.home / "bin/latent", *map(str, arguments)],
            user=self.member.pw_uid,
            group=group or self.member.pw_gid,
            extra_groups=[],
            umask=0o077,
            cwd=self.home,
            env=os.environ | {"LATENT_SERVICE": str(self.daemon.state), "HOME": "/nonexistent"},
            capture_output=True,
            timeout=TIMEOUT,
        )
        assert result.returncode == status, result.stderr.decode()
        return result.stdout if status == 0 else result.stderr.decode()


@pytest.fixture
def service(programs, running):
    if os.geteuid() != 0:
        pytest.skip("needs root, to act as another user")
    home = Path(running.enter_context(tempfile.TemporaryDirectory()))
    home.chmod(0o755)
    return Service(home, programs, running)


def test_a_groups_members_reach_the_service_with_no_flags_and_others_are_told_how(service, tiny):
    assert service.run("imagine", "a red circle", "-m", "starter").startswith(b"\x89PNG")
    assert service.daemon.job(1)["submitter"] == "nobody"
    assert "sudo adduser" in service.run("jobs", group=12345, status=1)
    assert "try it with sudo" in service.run("pause", status=2)
    copy = shutil.copytree(tiny, service.home / "elsewhere")
    copy.chmod(0o755)
    assert "by its name, not by a path" in service.run("imagine", "x", "-m", copy, status=2)
    service.run("models", "add", "shapes", copy)
    assert (service.models / "shapes").stat().st_mode & 0o070 == 0o070
    service.run("imagine", "x", *SMALL)
    readable = {path.name for path in service.daemon.state.iterdir() if path.stat().st_mode & 0o077}
    assert readable == {"daemon.lock", "daemon.sock"}
    service.daemon.stop()
    assert "systemctl start latentd" in service.run("jobs", status=1)


def test_a_reload_that_withdraws_the_group_shuts_it_out(service):
    group = service.daemon.command.pop(service.daemon.command.index("--group") + 1)
    service.daemon.command.remove("--group")
    service.daemon.config.write_text(f"group = {group}")
    service.daemon.restart()
    service.run("jobs")
    service.daemon.reload("")
    assert "no longer admit your group" in service.run("jobs", status=2)
