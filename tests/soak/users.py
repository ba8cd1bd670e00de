"""The soak's clients. Each acts on a thread of its own, and notes in the ledger what it was promised."""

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

from harness import PATIENCE, wait_until

BACKLOG = 8
ABSENT = b"no latentd is running"
PRIVATE = b"/.local/share/latentd/models"
BLAMED = b"worker deaths"  # a job that three kills in a row have hit is rightly failed


def digest(data):
    return hashlib.sha256(data).hexdigest()


def data_url(name):
    return f"data:application/octet-stream;base64,{base64.b64encode(Path(name).read_bytes()).decode()}"


class Users:
    def __init__(self, coordinator, pieces):
        self.coordinator, self.pieces = coordinator, pieces
        self.ledger = {}  # the piece of each job that was acknowledged, by its id
        self.attended = []  # the pieces that a client waited for, and checked itself
        self.cancelled = set()
        self.tally = Counter()

    def command(self, *arguments):
        command = self.coordinator.programs.command(*arguments, "--state", self.coordinator.state)
        return subprocess.run(command, capture_output=True, timeout=PATIENCE)

    def insist(self, method, path, body=None):
        """The status and the body, from whichever coordinator answers first."""

        def attempt():
            try:
                with self.coordinator.send(method, path, body) as link, closing(link.getresponse()) as response:
                    return response.status != 503 and (response.status, response.read())
            except (OSError, http.client.HTTPException):
                return None

        return wait_until(attempt, every=0.1)

    def is_crowded(self):
        time.sleep(0.1)
        return len(json.loads(self.insist("GET", f"/v1/jobs?state=queued&limit={BACKLOG}")[1])["jobs"]) == BACKLOG

    def note(self, number, piece):
        assert number not in self.ledger, f"two submissions were given the id {number}"
        self.ledger[number] = piece

    def submit_by_command(self):
        if self.is_crowded():
            return
        piece, key = random.choice(self.pieces), secrets.token_hex(8)

        def attempt():
            result = self.command("submit", "--job", piece.file, "--key", key)
            assert result.returncode == 0 or ABSENT in result.stderr, result.stderr
            return result.stdout

        self.note(int(wait_until(attempt, every=0.1)), piece)
        self.tally["submitted by command"] += 1

    def submit_by_http(self):
        if self.is_crowded():
            return
        piece = random.choice([piece for piece in self.pieces if not has_recorded_files(piece)])
        body = piece.job | {"key": secrets.token_hex(8)}
        if "images" in body:
            body["images"] = [data_url(name) for name in body["images"]]
        if "reference_audio" in body:
            body["reference_audio"] = data_url(body["reference_audio"])
        status, answer = self.insist("POST", "/v1/jobs", body)
        assert status < 300, answer
        self.note(json.loads(answer)["id"], piece)
        self.tally["submitted by HTTP"] += 1

    def attend(self, kind, piece, result, complaint):
        self.attended.append(piece)
        self.tally["failed by three kills" if result is None else kind] += 1
        assert BLAMED in complaint if result is None else digest(result) == piece.hashes[0], (piece.job, complaint)

    def run_by_command(self):
        """Between two coordinators a run starts a daemon of its own, which has no model but the starter."""
        pieces = [piece for piece in self.pieces if piece.job["task"] != "interleave"]
        piece = random.choice([piece for piece in pieces if piece.job["model"] != "starter"])
        result = self.command("run", "--job", piece.file, "--fresh", "--quiet")
        if PRIVATE in result.stderr:
            self.tally["runs that met no coordinator"] += 1
        else:
            self.attend("run by command", piece, None if result.returncode else result.stdout, result.stderr)

    def draw_by_openai(self):
        """A client that loses its connection cannot know whether it has made a job, so the coordinator must stay up."""
        piece = random.choice([piece for piece in self.pieces if piece.job["task"] == "imagine"])
        body = {name: value for name, value in piece.job.items() if name not in ("task", "class")}
        status, answer = self.insist("POST", "/v1/images/generations", {"prompt": piece.job.get("class")} | body)
        picture = base64.b64decode(json.loads(answer)["data"][0]["b64_json"]) if status == 200 else None
        self.attend("drawn by OpenAI's route", piece, picture, answer)

    def cancel(self):
        time.sleep(random.uniform(0, 2))
        if not self.ledger:
            return
        number = random.choice(list(self.ledger)[-2 * BACKLOG :])
        self.cancelled.add(number)
        answer = json.loads(self.insist("POST", f"/v1/jobs/{number}/cancel")[1])
        self.tally["cancelled"] += answer["changed"]
        if random.random() < 0.5:
            self.insist("POST", f"/v1/jobs/{number}/retry")


def has_recorded_files(piece):
    """A picture records its inputs' names, which a data URL lacks."""
    return piece.job["task"] in ("edit", "reconstruct")
