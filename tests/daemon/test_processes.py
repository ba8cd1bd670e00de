"""Starting, stopping and killing the daemon, its workers and its clients."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import (
    BUILD,
    SMALL,
    TIMEOUT,
    Daemon,
    Programs,
    children,
    command_line,
    is_alive,
    wait_until,
    weight_mappings,
)


def listening_names(pids):
    """The names of the Unix sockets that these processes hold."""
    held = {os.readlink(link) for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    return {row[7] for row in rows if len(row) == 8 and f"socket:[{row[6]}]" in held}


def finish(client):
    return client.communicate(timeout=TIMEOUT)[1].splitlines()[-1], client.returncode


@pytest.mark.parametrize(
    ("victim", "how", "status"),
    [
        ("client", signal.SIGKILL, -signal.SIGKILL),
        ("client", signal.SIGHUP, -signal.SIGHUP),
        ("client", signal.SIGTERM, 130),
        ("group", signal.SIGINT, 130),
        ("group", signal.SIGKILL, -signal.SIGKILL),
        ("daemon", signal.SIGKILL, 1),
    ],
)
def test_a_private_daemon_leaves_no_process_or_socket(victim, how, status, programs, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with programs.start_endless(tiny) as client:
        (daemon,) = children(client.pid)
        workers = children(daemon)
        assert sorted(command_line(pid)[1] for pid in workers) == ["head", "text", "vae", "vision"]
        sockets = listening_names([daemon, *workers])
        assert len(sockets) == 6
        os.kill({"client": client.pid, "group": -client.pid, "daemon": daemon}[victim], how)
        assert client.wait(TIMEOUT) == status
        wait_until(lambda: not any(map(is_alive, [daemon, *workers])))
    wait_until(lambda: not any(name in Path("/proc/net/unix").read_text() for name in sockets))
    assert {path.name for path in tmp_path.iterdir()} <= {"home"}
    assert not any(path.is_socket() for path in tmp_path.rglob("*"))


def test_a_finished_private_run_leaves_no_file_even_without_a_home(programs, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    programs.run("ask", "x", "-m", tiny, "--max-tokens", 3)
    monkeypatch.setenv("HOME", "/proc/nowhere")
    programs.run("ask", "x", "-m", tiny, "--max-tokens", 3)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir() and path.parent.name != "hashes"] == []


def processor_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


def context_switches(pids):
    statuses = (status.read_text() for pid in pids for status in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(int(count) for text in statuses for count in re.findall(r"ctxt_switches:\s+(\d+)", text))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_job_ends_with_its_client_and_the_workers_fall_asleep(how, sanitized, daemon, tiny):
    with sanitized.start_endless(tiny, "--state", daemon.state) as client:
        client.send_signal(how)
        client.wait(TIMEOUT)
    wait_until(lambda: "job 1 cancelled" in daemon.log.read_text())
    everyone = [daemon.process.pid, *children(daemon.process.pid)]
    activity = []

    def has_been_still():
        activity.append((context_switches(everyone), sum(map(processor_ticks, everyone))))
        return len(activity) > 50 and activity[-50] == activity[-1]

    wait_until(has_been_still)
    sanitized.run("ask", "x", "-m", tiny, "--max-tokens", 2, "--state", daemon.state)


def test_a_short_job_finishes_beside_a_long_one(programs, tiny, tmp_path):
    with (
        Daemon(programs, tmp_path / "state") as daemon,
        programs.start_endless(tiny, "--state", daemon.state) as client,
    ):
        programs.run("imagine", "x", "-m", tiny, *SMALL, "--state", daemon.state)
        assert client.poll() is None
        client.kill()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_workers_end_with_the_daemon_and_its_clients_give_up_in_time(how, sanitized, daemon, tiny, monkeypatch):
    monkeypatch.setenv("LATENT_RECONNECT", "0")
    workers = children(daemon.process.pid)
    with sanitized.start_endless(tiny, "--state", daemon.state) as client:
        os.kill(workers[0], signal.SIGSTOP)
        daemon.stop(how)
        line, status = finish(client)
    assert (status, "its jobs are kept" in line) == (1, True)
    wait_until(lambda: not any(map(is_alive, workers)))
    assert (daemon.state / "daemon.sock").exists() == (how == signal.SIGKILL)
    assert "no latentd is running" in daemon.refusal("jobs", status=1)


def test_a_command_allows_for_a_daemon_that_is_just_starting(programs, start_daemon, tmp_path):
    with programs.start("submit", "a red circle", "--state", tmp_path / "state") as client:
        wait_until(lambda: ") S " in Path(f"/proc/{client.pid}/stat").read_text())
        client.send_signal(signal.SIGSTOP)
        start_daemon()
        client.send_signal(signal.SIGCONT)
        assert client.communicate(timeout=TIMEOUT)[0] == "1\n"


def test_one_daemon_holds_a_state_folder(sanitized, daemon, tiny):
    command = [sanitized.bin / "latentd", "--state", daemon.state]
    second = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert second.returncode == 1
    assert "another latentd is running" in second.stderr
    sanitized.run("ask", "x", "-m", tiny, "--max-tokens", 2, "--state", daemon.state)
    assert "--threads" in sanitized.refusal("ask", "x", "-m", tiny, "--threads", 1, "--state", daemon.state)


def test_a_daemon_is_found_by_the_environment_at_any_depth_and_serves_models_by_name(
    programs, model_copy, tmp_path, monkeypatch
):
    state = tmp_path / ("deep" * 40)
    monkeypatch.setenv("LATENT_STATE", str(state))
    monkeypatch.chdir(model_copy)
    with Daemon(programs, state, "--models", tmp_path) as daemon:
        programs.run("ask", "x", "-m", "model", "--max-tokens", 2)
        assert 'no model "other"' in programs.refusal("ask", "x", "-m", "other")
        assert "job 1 done" in daemon.log.read_text()


def test_a_daemon_notices_that_a_model_has_changed(sanitized, daemon, model_copy):
    job = ["ask", "x", "-m", model_copy, "--max-tokens", 1, "--state", daemon.state]
    before = sanitized.trace(*job)["hidden"].copy()
    config = model_copy / "config.json"
    config.write_text(config.read_text().replace("1000000.0", "10.0"))
    assert (sanitized.trace(*job)["hidden"] != before).any()


def test_weights_are_mapped_and_shared_not_copied(programs, tiny, tmp_path):
    with Daemon(programs, tmp_path / "state") as daemon:
        programs.run("imagine", "x", "-m", tiny, *SMALL, "--state", daemon.state)
        for role in ("vision", "text", "head", "vae"):
            assert weight_mappings(daemon.worker(role)) == [{"r--s"}]
        assert "safetensors" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def test_a_missing_worker_program_is_named(programs, tiny, tmp_path):
    shutil.copytree(programs.bin, tmp_path / "bin", ignore=shutil.ignore_patterns("latent-worker"))
    result = Programs(tmp_path).run("ask", "x", "-m", tiny, status=1)
    assert f"{tmp_path}/bin/latent-worker" in result.stderr.decode()


def test_installed_programs_find_each_other(tiny, tmp_path):
    root = Path(__file__).parents[2]
    command = [
        "make",
        "-C",
        root,
        "install",
        f"BUILD={os.path.relpath(BUILD, root)}",
        f"DESTDIR={tmp_path}/a b",
        "PREFIX=/opt/x",
    ]
    subprocess.run(command, check=True, capture_output=True)
    for name in ("man/man1/latent.1", "man/man1/latentd.1", "bash-completion/completions/latent"):
        assert (tmp_path / "a b/opt/x/share" / name).stat().st_size > 0
    assert Programs(tmp_path / "a b/opt/x").run("ask", "x", "-m", tiny, "--max-tokens", 9).stdout
