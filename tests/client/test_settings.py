"""The config file, the manual pages and completion."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import SMALL, TIMEOUT, wait_until

ROOT = Path(__file__).parents[2]


def check(programs, content):
    Path("latentd.conf").write_bytes(content.encode())
    command = [programs.bin / "latentd", "--check", "--config", "latentd.conf"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize(
    "content",
    [
        "",
        (ROOT / "deploy/latentd.conf").read_text(),
        '\ufeff; mine\r\n  Jobs-At-Once: 2\r\n\tlease = "1.5MIN" # why\r\n\r\n[Workers]\r\n  HEAD=2\r\n',
        "memory = unlimited\nkeep_size = 2GiB\nremove_after = never\nunload_after = 0\nmodels = .",
        "remove_after = 0\nkeep_size = 0.125 GB\nlease = 1 m",
        "\ufeff  threads = 2 ; why\n  lease = 5 s\t# why\n  [workers] # why\n  head = 2\n  vae = 2",
        f"# {'so ' * 2000}\n{' ' * 300}threads{' ' * 300}={' ' * 300}2 # {'so ' * 2000}\n[workers]{'.' * 300}\nvae=1",
        f"[aliases]\n{'a' * 300}1 = starter\n{'a' * 300}2 = starter",
    ],
    ids=["empty", "example", "as typed", "endless", "unambiguous", "indented", "long lines", "long names"],
)
def test_check_accepts(content, sanitized):
    assert check(sanitized, content) == (0, "latentd.conf is valid.\n")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\nleash = 5 s", 'line 2: there is no setting "leash"'),
        ("lease = 5", "line 1: lease must be a time with its unit"),
        ("lease = 0.1 s", "at least 1 s"),
        ("memory = 16", "memory must be a size with its unit"),
        ("memory = 1,5 GB", "memory must be"),
        ("remove_after = 1 m", "could mean minutes or months; write 1 min or 30 days"),
        ("remove_after = 6M", "write 6 min or 180 days"),
        ("remove_after = 30", "must be a time with its unit"),
        ("remove_after = 1.000 days", "write 1 days or 1000 days"),
        ("keep_size = 10", "must be a size with its unit"),
        ("keep_size = 2.500 MB", "thousands separator; write 2.5000 MB or 2500 MB"),
        ("threads = 2\nthreads = 4", "line 2: threads is set twice"),
        ("threads", "line 1: write NAME = VALUE"),
        ("models = /absent", "is not a folder"),
        ("[workers]\nhead = 0", "line 2: head must be a whole number from 1 to 64"),
        ("[workers]\nlease = 5 s", 'no role "lease"'),
        ("[web]\nport = 1", "no section [web]"),
        ("threads = 2\n  4", "line 2: write NAME = VALUE"),
        ("threads # = 2", "line 1: write NAME = VALUE"),
        ("threads = 2#4", "line 1: threads must be"),
        ("[workers\nleash = 5 s", "line 1: write NAME = VALUE"),
        ("leash = 5 s\nthreads = 0\nthreads", 'line 1: there is no setting "leash"'),
        pytest.param(f"# {'so ' * 5000}\nthreads = 0", "line 2: threads must be", id="after a long line"),
        pytest.param(f"\n{'threads ' * 100}", "line 2: write NAME = VALUE", id="long, with no value"),
        pytest.param(f"\n[{'workers ' * 100}", "line 2: write NAME = VALUE", id="long, with no bracket"),
    ],
)
def test_check_names_the_line_at_fault(content, expected, sanitized):
    status, said = check(sanitized, content)
    assert (status, expected in said) == (2, True), said


@pytest.mark.parametrize("length", [*range(196, 202), 3000])
def test_a_long_value_is_read_to_its_end(length, sanitized):
    Path("a#b").mkdir()
    start = "models = .".ljust(length - len("a#b"), "/")
    assert check(sanitized, f"{start}a#b\nthreads = 2")[0] == 0
    assert "line 1: models" in check(sanitized, f"{start}a#c\nthreads = 2")[1]


def test_sighup_applies_a_good_file_and_keeps_the_old_settings_for_a_bad_one(daemon):
    assert "reloaded" in daemon.reload("threads = 7\n[workers]\nvae = 2")
    wait_until(lambda: [worker["state"] for worker in daemon.workers()] == ["idle"] * 5)
    assert "line 2" in daemon.reload("threads = 3\nvae = 1")
    assert (daemon.client.ask("status", overview=True)["threads"], len(daemon.workers())) == (7, 5)


def test_the_default_file_names_the_models_for_the_client_and_its_private_daemon(programs, model_copy, monkeypatch):
    config = Path("home/.config/latentd/latentd.conf")
    config.parent.mkdir(parents=True)
    config.write_text("models = ~/..")
    monkeypatch.chdir("home")
    programs.run("inspect", "model")
    programs.run("ask", "x", "-m", "model", "--max-tokens", 1)
    assert b"model" in programs.run("--complete", "ask", "-m", "mo").stdout.split()


def test_the_manual_pages_cover_every_command_option_and_setting(sanitized):
    manual = sanitized.run("--manual").stdout.decode().replace("\\-", "-")
    for command in sanitized.run("--complete", "").stdout.decode().split():
        assert f"\\&{command} " in manual
        for flag in re.findall(r"--[a-z-]+", sanitized.run(command, "--help").stdout.decode()):
            assert flag in manual
    manual = (ROOT / "docs/latentd.1").read_text().replace("\\-", "-")
    usage = subprocess.check_output([sanitized.bin / "latentd", "--help"], text=True)
    settings = re.findall(r"^(?:# )?(\w+) =", (ROOT / "deploy/latentd.conf").read_text().split("[defaults]")[0], re.M)
    assert len(settings) == 29
    for name in [*settings, *set(re.findall(r"--[a-z]+", usage)) - {"--help", "--version"}]:
        assert name in manual


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("re", "reconstruct retry remove resume revoke"),
        ("bat", "batches"),
        ("submit --keep", "--keep-extra --keep-tensors"),
        ("imagine x --cfg", "--cfg --cfg-schedule --cfg-image --cfg-interval --cfg-renorm-type --cfg-renorm-min"),
        ("imagine x --cfg-schedule l", "linear"),
        ("run --task a", "ask"),
        ("jobs --status ''", "queued running done failed cancelled"),
        ("get 1 -o ''", ""),
    ],
)
def test_bash_completes(typed, expected, sanitized):
    script = f"""source "$0"; PATH="$1:$PATH"; COMP_WORDS=(latent {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _latent; echo "${{COMPREPLY[*]}}" """
    command = ["bash", "-c", script, ROOT / "deploy/completion/latent.bash", sanitized.bin]
    assert subprocess.check_output(command, text=True).strip() == expected


def test_memory_defaults_to_most_of_a_control_groups_limit(start_daemon):
    script = 'mount -t tmpfs none /sys/fs/cgroup && echo 1000000000 > /sys/fs/cgroup/memory.max && exec "$@"'
    confined = ["unshare", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*confined, "grep", "-q", "^0::", "/proc/self/cgroup"], capture_output=True).returncode != 0:
        pytest.skip("needs root, to imitate a limit in a mount namespace, and cgroup v2")
    assert start_daemon(wrapper=confined).client.ask("status", overview=True)["memory_limit"] == 900e6


def imitating(folder, script):
    """A wrapper under which `folder` has only what the script puts there."""
    wrapper = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs none {folder} && (cd {folder} && {script}) && exec "$@"',
        "sh",
    ]
    if len(os.sched_getaffinity(0)) < 2 or subprocess.run([*wrapper, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs two CPUs, and root to imitate another machine in a mount namespace")
    return wrapper


@pytest.mark.parametrize(("config", "threads"), [("", 1), ("threads = 5", 5)])
def test_threads_default_to_a_control_groups_quota(config, threads, start_daemon):
    v1 = "mkdir cpu && echo 50000 > cpu/cpu.cfs_quota_us && echo 100000 > cpu/cpu.cfs_period_us"
    confined = imitating("/sys/fs/cgroup", f"echo 50000 100000 > cpu.max && {v1}")
    assert start_daemon(config, wrapper=confined).client.ask("status", overview=True)["threads"] == threads


@pytest.mark.parametrize("config", ["", "threads = 2"])
def test_a_role_that_is_bound_by_memory_keeps_to_the_physical_cores_unless_threads_are_set(config, start_daemon, tiny):
    cpus = " ".join(f"cpu{cpu}/topology" for cpu in os.sched_getaffinity(0))
    script = f"for cpu in {cpus}; do mkdir -p $cpu && echo 0-1023 > $cpu/thread_siblings_list; done"
    daemon = start_daemon(config, wrapper=imitating("/sys/devices/system/cpu", script))
    if daemon.client.ask("status", overview=True)["threads"] < 2:
        pytest.skip("needs a quota of two CPUs")

    def count_threads():
        return [len(os.listdir(f"/proc/{daemon.worker(role)}/task")) for role in ("text", "vae")]

    before = count_threads()
    daemon("imagine", "x", "-m", tiny, *SMALL, "-o", "out.png")
    assert [now > then for now, then in zip(count_threads(), before, strict=True)] == [bool(config), True]
