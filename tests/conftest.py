"""The suites, and the fixtures that most tests use."""

import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness import BUILD, Daemon, Programs, checkpoint
from harness.cluster import Coordinator, Node
from harness.shared import SharedDaemons, assert_no_reports, sanitizer_options
from harness.web import Web

SUITES = {
    "slow": "long runs",
    "full": "published-size checkpoints",
    "real": "published weights",
    "deploy": "deployments",
    "arm": "Arm",
    "intel": "AMX and AVX-VNNI",
}
HAS_FAILED = pytest.StashKey()


def pytest_addoption(parser):
    for suite, subject in SUITES.items():
        parser.addoption(f"--{suite}", action="store_true", help=f"run the tests on {subject}, and only those")


def pytest_collection_modifyitems(config, items):
    for suite in SUITES:
        items[:] = [item for item in items if bool(item.get_closest_marker(suite)) == config.getoption(suite)]


def pytest_unconfigure(config):
    if hasattr(config, "workerinput"):  # one of xdist's processes
        return
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors = (len(stats.get(outcome, [])) for outcome in ("passed", "failed", "error"))
    print(f"{passed} passed, {failed + errors} failed")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Empties the folder of a test that has passed. Together they take gigabytes.

    The folder itself stays, so that no later test gets a path that a shared daemon has seen.
    """
    report = (yield).get_result()
    if report.failed:
        item.stash[HAS_FAILED] = True
    if call.when == "teardown" and HAS_FAILED not in item.stash and (folder := item.funcargs.get("tmp_path")):
        shutil.rmtree(folder, ignore_errors=True)  # a test may leave a folder that cannot be written
        folder.mkdir(exist_ok=True)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Keeps the user's own daemon, models and settings out, and fails a test in which any process met a sanitizer."""
    for name in [name for name in os.environ if name.startswith(("LATENT_", "XDG_", "HF_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LATENT_SERVICE", str(tmp_path / "service"))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.chdir(tmp_path)
    with tempfile.TemporaryDirectory() as reports:
        for name, value in sanitizer_options(reports).items():
            monkeypatch.setenv(name, value)
        yield
        assert_no_reports(reports)


@pytest.fixture(scope="session")
def shared_daemons(tmp_path_factory):
    with closing(SharedDaemons(tmp_path_factory.mktemp("shared"))) as daemons:
        yield daemons


@pytest.fixture
def daemon_pool(request, shared_daemons):
    """The shared daemons if the test's markers allow them, and otherwise None."""
    is_allowed = request.node.get_closest_marker("shared_daemon") and not request.node.get_closest_marker("own_daemon")
    yield shared_daemons if is_allowed else None
    if is_allowed:
        shared_daemons.end_test()


@pytest.fixture
def programs_in(daemon_pool):
    """Gives the programs in a folder of the build, such as "emulated"."""
    return lambda build: Programs(BUILD / build, daemon_pool.get(build).state if daemon_pool else None)


@pytest.fixture
def programs(programs_in):
    return programs_in(".")


@pytest.fixture
def sanitized(programs_in):
    return programs_in("sanitized")


@pytest.fixture
def daemon(sanitized, daemon_pool, tmp_path, running):
    if daemon_pool:
        return daemon_pool.get("sanitized")
    return running.enter_context(Daemon(sanitized, tmp_path / "state"))


@pytest.fixture
def paused(daemon, daemon_pool):
    """The daemon, with its queue empty and paused. A shared one is left fit for the next test."""

    def remove_all():
        while ids := {job.get("batch", job["id"]) for job in daemon.jobs()}:
            daemon.client.ask("remove", ids=list(ids))

    daemon.client.ask("pause")
    remove_all()
    yield daemon
    if daemon_pool:
        remove_all()
        daemon.client.ask("resume")


@pytest.fixture
def start_daemon(programs, tmp_path):
    """Starts one from a config file's text, at full speed unless it is given other programs."""
    with ExitStack() as running:
        yield lambda config="", using=programs, name="state", **options: running.enter_context(
            Daemon(using, tmp_path / name, config=config, **options)
        )


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_coordinator(sanitized, tmp_path, running):
    return lambda *arguments, using=sanitized, name="state", **options: running.enter_context(
        Coordinator(using, tmp_path / name, *arguments, **options)
    )


@pytest.fixture
def coordinator(start_coordinator):
    """It has no workers of its own."""
    return start_coordinator()


@pytest.fixture
def join(running):
    """Starts a node, with a key of its own unless it is given an invitation."""
    return lambda coordinator, name, *arguments, url=None, **options: running.enter_context(
        Node(coordinator, url or coordinator.invite("node"), name, *arguments, **options)
    )


@pytest.fixture
def start_web(programs, tmp_path, running):
    """As start_daemon, with HTTP on a free port. `models` are installed under their names."""

    def start(config="", using=programs, name="state", models=None, **options):
        folder = tmp_path / "home/.local/share/latentd/models"
        folder.mkdir(parents=True, exist_ok=True)
        for model, path in (models or {}).items():
            (folder / model).symlink_to(path)
        return running.enter_context(Web(using, tmp_path / name, config=config, **options))

    return start


@pytest.fixture
def tmpfs():
    """A folder in which a write through a mapping leaves a file's times as they were."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def tiny():
    return checkpoint("tiny")


@pytest.fixture
def model_copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")
