"""The soak's clients. Each acts on a thread of its own, and tells the ledger what the coordinator has promised."""

import http.client
import json
import random
import secrets
import subprocess
import time
from contextlib import closing, suppress

from harness import TIMEOUT, wait_until
from soak.cases import digest
from soak.ledger import TOO_MANY_DEATHS
from soak.openai_calls import data_url

BACKLOG = 8
ABSENT = b"no latentd is running"
NO_MODEL = b"there is no model"  # from a private daemon; the other clients would fail if the coordinator said it


class KilledTooOftenError(Exception):
    pass


def in_turns(cases):
    """Every kind once, in a random order and each at a random precision, and then again."""
    names = list({case.name for case in cases})
    while True:
        for name in random.sample(names, len(names)):
            yield random.choice([case for case in cases if case.name == name])


def suits_http(case):
    """Flags are the command's, and a result other than text or speech records the names that data URLs lack."""
    has_files = case.job.keys() & {"images", "picture", "audio", "tensors"}
    return not case.kind.flags and (not has_files or case.job["task"] == "ask")


def suits_run(case):
    """Between two coordinators a run starts a daemon of its own, where only the starter would be found."""
    is_one_file = not case.kind.flags and case.job["task"] != "interleave" and "keep_tensors" not in case.job
    return is_one_file and case.job["model"] != "starter"


class Clients:
    def __init__(self, coordinator, ledger, cases, calls):
        self.coordinator, self.ledger = coordinator, ledger
        self.commands, self.calls = in_turns(cases), in_turns(calls)
        self.requests = in_turns(list(filter(suits_http, cases)))
        self.runs = in_turns(list(filter(suits_run, cases)))

    def command(self, *arguments, timeout=TIMEOUT):
        command = self.coordinator.programs.command(*arguments, "--state", self.coordinator.state)
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)

    def command_with_retries(self, *arguments):
        """Its output, from whichever coordinator answers first."""

        def attempt():
            result = self.command(*arguments)
            assert result.returncode == 0 or ABSENT in result.stderr, (arguments, result.stderr)
            return result.returncode == 0 and result

        return wait_until(attempt, every=0.1).stdout

    def request(self, method, path, body=None):
        with self.coordinator.send(method, path, body) as link, closing(link.getresponse()) as response:
            return response.status, response.read()

    def request_with_retries(self, method, path, body=None):
        """Its JSON, from whichever coordinator answers first."""

        def attempt():
            with suppress(OSError, http.client.HTTPException):
                status, answer = self.request(method, path, body)
                assert status < 300 or status == 503, (path, answer)
                return status < 300 and answer

        return json.loads(wait_until(attempt, every=0.1))

    def is_queue_full(self):
        time.sleep(0.1)
        return len(self.request_with_retries("GET", f"/v1/jobs?state=queued&limit={BACKLOG}")["jobs"]) == BACKLOG

    def submit(self, case):
        """Returns the id of the job or the batch."""
        arguments = ["--job", case.file, *case.kind.flags, "--key", secrets.token_hex(8)]
        which = self.command_with_retries("submit", *arguments).decode().strip()
        self.ledger.acknowledge(which, case, "submitted by command")
        return which

    def submit_by_command(self):
        if not self.is_queue_full():
            self.submit(next(self.commands))

    def submit_by_http(self):
        if self.is_queue_full():
            return
        case = next(self.requests)
        body = case.job | {"key": secrets.token_hex(8)}
        if "images" in body:
            body["images"] = [data_url(name) for name in body["images"]]
        if "reference_audio" in body:
            body["reference_audio"] = data_url(body["reference_audio"])
        self.ledger.acknowledge(
            str(self.request_with_retries("POST", "/v1/jobs", body)["id"]), case, "submitted by HTTP"
        )

    def run_by_command(self):
        case = next(self.runs)
        result = self.command("run", "--job", case.file, "--fresh", "--quiet", timeout=None)
        if NO_MODEL in result.stderr:
            self.ledger.count("runs that met no coordinator")
        elif TOO_MANY_DEATHS in result.stderr.decode():
            self.ledger.note_awaited(has_failed=True)
        else:
            assert result.returncode == 0, (case, result.stderr)
            assert digest(result.stdout) == case.hashes[0][0], f"a run gave other bytes: {case}"
            self.ledger.note_awaited(has_failed=False)
            self.ledger.count("run by command")

    def call_openai(self):
        """A client that loses its connection cannot know whether it has made a job, so the coordinator must stay up."""

        def post(path, body):
            status, answer = self.request("POST", path, body)
            self.ledger.note_awaited(has_failed := TOO_MANY_DEATHS.encode() in answer)
            if has_failed:
                raise KilledTooOftenError
            assert status == 200, (call, answer)
            return answer

        call = next(self.calls)
        with suppress(KilledTooOftenError):
            assert (got := call.make(post)) == call.expected, f"{call} gave {got}, and not {call.expected}"
            self.ledger.count(call.name)

    def collect(self):
        """Saves a batch or a book that is done, which the audit does again once nothing is being killed."""
        time.sleep(1)
        saved = [(which, case) for which, case in self.ledger.recent(4 * BACKLOG) if case.kind.saves]
        if not saved:
            return
        which, case = random.choice(saved)
        if all(job["state"] == "done" for job in json.loads(self.command_with_retries("jobs", which, "--json"))):
            assert case.save(self.command_with_retries, which) == case.saved, f"{which} was saved otherwise: {case}"
            self.ledger.count("saved among other jobs")

    def cancel(self):
        time.sleep(random.uniform(0, 2))
        if not (recent := self.ledger.recent(2 * BACKLOG)):
            return
        which, _ = random.choice(recent)
        self.ledger.cancelled.add(which)
        self.ledger.count("cancelled", self.request_with_retries("POST", f"/v1/jobs/{which}/cancel")["changed"])
        if random.random() < 0.5:
            self.request_with_retries("POST", f"/v1/jobs/{which}/retry")
