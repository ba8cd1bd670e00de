"""The previous release's package, at work, and this one installed over it."""

import hashlib
import io
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from machines import APT_INSTALL, INSTALLING, PICTURE, SLOW_PICTURE, SOURCE, Machine, need, run
from PIL import Image

from harness import BUILD, wait_until

pytestmark = pytest.mark.deploy

RELEASE, COMMIT = "0.1.0", "7098dc71580abd0d5bd41c036d958b68289fd9ff"
SETTINGS = "jobs_at_once = 1\nlease = 10 min\nlisten = 7447\n[http]\nlisten = 7448\nneeds_key = yes\n"


@pytest.fixture(scope="session")
def previous_package(debian):
    """Built from the history, and kept for later runs."""
    kept = BUILD / "releases" / f"{RELEASE}.deb"
    if not kept.exists():
        need("git")
        if run("git", "-C", SOURCE, "cat-file", "-e", COMMIT, status=None).returncode:
            pytest.skip(f"the history lacks release {RELEASE}; `git fetch --unshallow` gets it")
        with tempfile.TemporaryDirectory() as source:
            run("git", "-C", SOURCE, "archive", "--output", f"{source}/source.tar", COMMIT)
            run("tar", "-xf", "source.tar", cwd=source)
            # The variables of the make that runs the tests must not reach this one.
            run(
                "env",
                "-u",
                "MAKEFLAGS",
                "-u",
                "MAKELEVEL",
                "-u",
                "BUILD",
                "make",
                "NVCC=",
                "deb",
                cwd=source,
                timeout=INSTALLING,
            )
            kept.parent.mkdir(exist_ok=True)
            shutil.move(next(Path(source).glob("build/*.deb")), kept)
    return kept


@pytest.fixture
def boot_previous(server, previous_package, package, network, copy_root):
    """Gives a machine that runs the previous release, with this one's package in root's folder."""

    def booted(name):
        root = copy_root(server, name)
        shutil.copy(previous_package, root / "opt/previous.deb")
        shutil.copy(package, root / "root/latentd.deb")
        root(f"apt-get update -qq; {APT_INSTALL} /opt/previous.deb curl; useradd -m -G latent alice; useradd -m eve")
        machine = Machine(network, name, root)
        assert machine("latentd --version") == f"latentd {RELEASE}\n"
        return machine

    return booted


def submit(machine, arguments):
    return machine(f"latent submit {arguments}", user="alice").strip()


def job_of(machine, job):
    return machine.json(f"latent jobs {job}")[0]


def fetch(machine, route, key, **options):
    """As eve, who is not in the group."""
    return machine(f"curl -sf -H 'Authorization: Bearer {key}' localhost:7448/v1/{route}", user="eve", **options)


def flops_of(machine, job, key):
    roles = json.loads(fetch(machine, f"jobs/{job}", key))["stages"]
    return sum(spent["flops"] for stages in roles.values() for spent in stages.values())


def differ_by_rounding(one, other):
    one, other = (np.asarray(Image.open(io.BytesIO(picture)), int) for picture in (one, other))
    return np.abs(one - other).max() <= 2


def hold_with_a_checkpoint(machine):
    """Gives a job that stays in flight, since its head worker is stopped."""
    job = submit(machine, SLOW_PICTURE)
    wait_until(lambda: job_of(machine, job)["progress"] > 0.2)
    machine(f"latent pause {job}")
    (head,) = (worker["pid"] for worker in machine.json("latent workers") if worker["role"] == "head")
    machine(f"kill -STOP {head}; latent resume {job}")
    wait_until(lambda: job_of(machine, job)["state"] == "running")
    return job


def test_jobs_keys_and_settings_survive_an_upgrade_in_mid_flight(boot_previous):
    machine = boot_previous("one")
    machine.configure(SETTINGS)
    machine("systemctl restart latentd")
    key = machine("latent invite api ada --url").strip()
    server = machine("latent invite client ben --url --host 127.0.0.1").strip()
    undisturbed = submit(machine, SLOW_PICTURE)
    slow_picture = machine.result(undisturbed)
    finished = submit(machine, PICTURE)
    machine(f"latent wait {finished}")
    before = job_of(machine, finished)
    running = hold_with_a_checkpoint(machine)
    queued = [submit(machine, PICTURE), submit(machine, f"{PICTURE} --key once")]
    batch = submit(machine, f"{PICTURE} --count 3")
    machine(f"latent pause {batch}")
    assert [job_of(machine, job)["state"] for job in [running, *queued]] == ["running", "queued", "queued"]

    machine("dpkg --unpack latentd.deb")
    assert not machine.succeeds("pgrep -u latent"), "the old daemon would start the new workers"
    machine("dpkg --force-confold --configure latentd")

    assert machine.json("latent nodes")[0]["release"] == machine("latentd --version").split()[1] != RELEASE
    assert machine("cat /etc/latentd/latentd.conf") == SETTINGS
    picture = machine.result(finished)
    assert hashlib.sha256(picture).hexdigest() == before["results"][0]["sha256"]
    assert differ_by_rounding(machine.result(running), slow_picture)
    assert flops_of(machine, running, key) < 0.9 * flops_of(machine, undisturbed, key)
    assert all(differ_by_rounding(machine.result(job), picture) for job in queued)
    # The request now has more fields, so it is another one. It must not be queued twice.
    assert f"in job {queued[1]};" in machine(f"latent submit {PICTURE} --key once", user="alice", status=2)

    assert [job["state"] for job in machine.json(f"latent jobs {batch}")] == ["queued"] * 3
    machine(f"latent resume {batch}; latent wait {batch}; latent get {batch} -o batch/", user="alice")
    assert len(list((machine.root / "home/alice/batch").glob("*.png"))) == 3

    fetch(machine, "jobs", "wrong", status=22)
    fetch(machine, f"jobs/{finished}/results/0 -o http.png", key)
    machine(f"latent get {finished} --server {server} -o remote.png", user="eve")
    assert [(machine.root / "home/eve" / name).read_bytes() for name in ("http.png", "remote.png")] == [picture] * 2
    assert machine.journal("latentd", "-p err") == ""


def test_a_node_of_the_previous_release_says_why_it_is_refused_and_joins_once_upgraded(boot_previous, picture):
    coordinator, node = boot_previous("one"), boot_previous("two")
    coordinator.configure("listen = 7447\nroles = none\n")
    coordinator("systemctl restart latentd")
    node(coordinator(f"latent invite node fleet --service --host {coordinator.host.address}"))
    old_picture = coordinator.draw()
    coordinator("latent pause")
    job = submit(coordinator, PICTURE)

    coordinator("dpkg --force-confold -i latentd.deb; latent resume")
    wait_until(lambda: node.show("latentd-node", "ActiveState") == "failed", 0.2)
    assert node.show("latentd-node", "ExecMainStatus") == "2"
    assert "upgrade latentd there" in node.journal("latentd-node", "-p err")
    assert job_of(coordinator, job)["state"] == "queued"

    node("dpkg -i latentd.deb")
    assert differ_by_rounding(coordinator.result(job), old_picture)
    assert coordinator.draw() == picture
