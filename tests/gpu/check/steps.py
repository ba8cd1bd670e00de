"""Runs steps under time limits. Whatever befalls one, its processes are ended and the next one starts."""

import os
import signal
import subprocess
import time
import traceback
from collections import Counter, deque
from contextlib import contextmanager, suppress

KEPT_LINES = 40  # of a failed step's output, for the report
MAX_HANGS = 2  # in one part, after which its other steps would probably hang too


class Failed(Exception):
    pass


class Skipped(Exception):
    """This machine cannot do the step, which is no fault of the backend's."""


class TimedOut(BaseException):
    pass


def raise_timed_out(*_):
    raise TimedOut


def start(command, **options):
    arguments = [str(word) for word in command]
    return subprocess.Popen(
        arguments, stdin=subprocess.DEVNULL, text=True, errors="replace", start_new_session=True, **options
    )


def end(process):
    """A process that is stuck in the driver may outlast SIGKILL, so the wait has a limit."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)


@contextmanager
def time_limit(seconds):
    signal.signal(signal.SIGALRM, raise_timed_out)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class Steps:
    def __init__(self, report, minutes):
        self.report = report
        self.deadline = time.monotonic() + 60 * minutes
        self.part, self.only, self.limit = "", "", None
        self.verdicts = []  # of (verdict, name)
        self.hangs = Counter()
        self.output = deque(maxlen=KEPT_LINES)
        self.after_failure = lambda: None

    def heard(self, line):
        self.output.append(line.rstrip())
        self.report.show(f"       | {line.rstrip()}")

    def run(self, *command, stdout=subprocess.PIPE, environment=None, lines=None):
        """Shows the command's output as it comes, also adds it to `lines`, and fails the step unless it succeeds."""
        is_merged = stdout == subprocess.PIPE
        stderr = subprocess.STDOUT if is_merged else subprocess.PIPE
        process = start(command, stdout=stdout, stderr=stderr, env=environment)
        try:
            for line in process.stdout if is_merged else process.stderr:
                self.heard(line)
                if lines is not None:
                    lines.append(line)
            status = process.wait()
        finally:
            end(process)
        if status != 0:
            ending = f"status {status}" if status > 0 else signal.Signals(-status).name
            raise Failed(f"{os.path.basename(command[0])} ended with {ending}")

    def output_of(self, *command, environment=None):
        """For a question whose answer is not worth showing."""
        process = start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment)
        try:
            output, complaints = process.communicate()
        finally:
            end(process)
        if process.returncode != 0:
            raise Failed(f"{os.path.basename(command[0])} failed: {(complaints or output).strip()}")
        return output

    def record(self, verdict, name, note):
        self.verdicts.append((verdict, name))
        self.report.say(f"{verdict:6} {name}" + (f": {note}".replace("\n", "\n         ") if note else ""))

    def is_over(self):
        return time.monotonic() >= self.deadline

    def is_chosen(self, name):
        return self.only in f"{self.part}: {name}"

    def attempt(self, seconds, function, arguments):
        left = self.deadline - time.monotonic()
        if left <= 0:
            return "undone", "the run's minutes are over"
        if self.hangs[self.part] >= MAX_HANGS:
            return "undone", f"{MAX_HANGS} steps of this part have hung"
        try:
            with time_limit(min(seconds, left)):
                return "ok", function(*arguments)
        except Skipped as reason:
            return "skip", str(reason)
        except Failed as reason:
            return "FAIL", str(reason)
        except TimedOut:
            if left < seconds:
                return "undone", "the run's minutes ended during it"
            self.hangs[self.part] += 1
            return "FAIL", f"it had not ended after {seconds:g} s, its limit"
        except Exception:
            return "FAIL", traceback.format_exc().rstrip()

    def step(self, name, seconds, function, *arguments, is_needed=False):
        """The function may return a note. Says whether the step passed. `only` leaves out no step that is needed."""
        if not (is_needed or self.is_chosen(name)):
            return False
        name = f"{self.part}: {name}"
        self.output.clear()
        self.report.say(f"...    {name}")
        began = time.monotonic()
        try:
            verdict, note = self.attempt(self.limit or seconds, function, arguments)
        except KeyboardInterrupt:
            self.conclude("undone", name, "interrupted", began)
            raise
        self.conclude(verdict, name, note, began)
        if verdict in ("FAIL", "undone"):
            self.after_failure()
        return verdict == "ok"

    def conclude(self, verdict, name, note, began):
        if verdict in ("FAIL", "undone"):
            for line in list(self.output):
                self.report.keep(f"       | {line}")
        self.record(verdict, name, f"{note or ''} [{time.monotonic() - began:.0f} s]".lstrip())
