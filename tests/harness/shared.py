"""Daemons that serve one test after another, and the reports of the sanitizers.

A command with no daemon to talk to starts a private one, and those seven processes cost more than most tiny jobs.
"""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import BUILD, Daemon, Programs

TESTS = Path(__file__).parents[1]


def sanitizer_options(reports):
    """The environment in which each sanitizer writes its reports into that folder."""
    return {
        "ASAN_OPTIONS": f"log_path={reports}/report",
        "LSAN_OPTIONS": f"suppressions={TESTS}/leaks.supp:print_suppressions=0",
        "UBSAN_OPTIONS": f"log_path={reports}/report:print_stacktrace=1",
        "TSAN_OPTIONS": f"log_path={reports}/report:suppressions={TESTS}/races.supp",
    }


def assert_no_reports(reports):
    """Removes what it finds, so that a report fails only one test."""
    text = ""
    for report in Path(reports).iterdir():
        text += report.read_text()
        report.unlink()
    assert not text, text


class SharedDaemons:
    """One daemon for each build, started on first use, with an environment and a home folder of its own."""

    def __init__(self, folder):
        self.folder, self.daemons = folder, {}
        self.reports = folder / "reports"
        self.reports.mkdir()

    def get(self, build):
        if build not in self.daemons:
            home = Path(tempfile.mkdtemp(dir=self.folder))
            environment = {"PATH": os.environ["PATH"], "HOME": home} | sanitizer_options(self.reports)
            wrapper = ["env", "--ignore-environment", *(f"{name}={value}" for name, value in environment.items())]
            self.daemons[build] = Daemon(Programs(BUILD / build), home / "state", wrapper=wrapper)
        return self.daemons[build]

    def end_test(self):
        """Stops each daemon that the test has not left as it found it. The next test then gets a new one."""
        self.stop([build for build, daemon in self.daemons.items() if not is_reusable(daemon)])

    def close(self):
        """Leaks show only now, as the processes exit."""
        self.stop(list(self.daemons))

    def stop(self, builds):
        with ExitStack() as stopping:
            stopping.callback(assert_no_reports, self.reports)
            for build in builds:
                stopping.push(self.daemons.pop(build))


def is_reusable(daemon):
    if not daemon.client or daemon.process.poll() is not None or daemon.config.read_text():
        return False
    status = daemon.client.ask("status", limit=1)
    return status["queue"] == "open" and status["counts"]["queued"] == status["counts"]["running"] == 0
