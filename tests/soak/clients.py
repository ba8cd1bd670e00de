"""The soak's clients. Each acts on a thread of its own, and notes each job that was acknowledged."""

import base64
import hashlib
import http.client
import json
import random
import secrets
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from harness import TIMEOUT, wait_until

BACKLOG = 8
ABSENT = b"no latentd is running"
PRIVATE = b"/.local/share/latentd/models"
TOO_MANY_DEATHS = b"worker deaths"  # a job that three kills in a row have hit is rightly failed


def digest(data):
    """The store hashes a WAV with its lengths unknown, and HTTP serves it with the true ones and its tags."""
    if data.startswith(b"RIFF"):
        data = data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:][: int.from_bytes(data[40:44], "little")]
    return hashlib.sha256(data).hexdigest()


def data_url(name):
    return f"data:application/octet-stream;base64,{base64.b64encode(Path(name).read_bytes()).decode()}"


class Clients:
    def __init__(self, coordinator, cases):
        self.coordinator, self.cases = coordinator, cases
        self.acknowledged = {}  # the case of each job that was acknowledged, by its id
        self.awaited = []  # the cases that a client waited for, and checked itself
        self.cancelled = set()
        self.counts = Counter()

    def command(self, *arguments):
        command = self.coordinator.programs.command(*arguments, "--state", self.coordinator.state)
        return subprocess.run(command, capture_output=True, timeout=TIMEOUT)

    def request_with_retries(self, method, path, body=None):
        """The status and the body, from whichever coordinator answers first."""

        def attempt():
            try:
                with self.coordinator.send(method, path, body) as link, closing(link.getresponse()) as response:
                    return response.status != 503 and (response.status, response.read())
            except (OSError, http.client.HTTPException):
                return None

        return wait_until(attempt, every=0.1)

    def is_queue_full(self):
        time.sleep(0.1)
        return (
            len(json.loads(self.request_with_retries("GET", f"/v1/jobs?state=queued&limit={BACKLOG}")[1])["jobs"])
            == BACKLOG
        )

    def note(self, number, case):
        assert number not in self.acknowledged, f"two submissions were given the id {number}"
        self.acknowledged[number] = case

    def submit_by_command(self):
        if self.is_queue_full():
            return
        case, key = random.choice(self.cases), secrets.token_hex(8)

        def attempt():
            result = self.command("submit", "--job", case.file, "--key", key)
            assert result.returncode == 0 or ABSENT in result.stderr, result.stderr
            return result.stdout

        self.note(int(wait_until(attempt, every=0.1)), case)
        self.counts["submitted by command"] += 1

    def submit_by_http(self):
        if self.is_queue_full():
            return
        case = random.choice([case for case in self.cases if not has_recorded_files(case)])
        body = case.job | {"key": secrets.token_hex(8)}
        if "images" in body:
            body["images"] = [data_url(name) for name in body["images"]]
        if "reference_audio" in body:
            body["reference_audio"] = data_url(body["reference_audio"])
        status, answer = self.request_with_retries("POST", "/v1/jobs", body)
        assert status < 300, answer
        self.note(json.loads(answer)["id"], case)
        self.counts["submitted by HTTP"] += 1

    def check_awaited(self, kind, case, result, error):
        self.awaited.append(case)
        self.counts["failed by three kills" if result is None else kind] += 1
        assert TOO_MANY_DEATHS in error if result is None else digest(result) == case.hashes[0], (case.job, error)

    def run_by_command(self):
        """Between two coordinators a run starts a daemon of its own, which has no model but the starter."""
        cases = [case for case in self.cases if case.job["task"] != "interleave"]
        case = random.choice([case for case in cases if case.job["model"] != "starter"])
        result = self.command("run", "--job", case.file, "--fresh", "--quiet")
        if PRIVATE in result.stderr:
            self.counts["runs that met no coordinator"] += 1
        else:
            self.check_awaited("run by command", case, None if result.returncode else result.stdout, result.stderr)

    def draw_by_openai(self):
        """A client that loses its connection cannot know whether it has made a job, so the coordinator must stay up."""
        case = random.choice([case for case in self.cases if case.job["task"] == "imagine"])
        body = {name: value for name, value in case.job.items() if name not in ("task", "class")}
        body["record"] = True  # which this route otherwise leaves out of the picture
        status, answer = self.request_with_retries(
            "POST", "/v1/images/generations", {"prompt": case.job.get("class")} | body
        )
        picture = base64.b64decode(json.loads(answer)["data"][0]["b64_json"]) if status == 200 else None
        self.check_awaited("drawn by OpenAI's route", case, picture, answer)

    def cancel(self):
        time.sleep(random.uniform(0, 2))
        if not self.acknowledged:
            return
        number = random.choice(list(self.acknowledged)[-2 * BACKLOG :])
        self.cancelled.add(number)
        answer = json.loads(self.request_with_retries("POST", f"/v1/jobs/{number}/cancel")[1])
        self.counts["cancelled"] += answer["changed"]
        if random.random() < 0.5:
            self.request_with_retries("POST", f"/v1/jobs/{number}/retry")


def has_recorded_files(case):
    """A picture or a latent records its inputs' names, which a data URL lacks."""
    return case.job["task"] in ("edit", "encode", "reconstruct")
