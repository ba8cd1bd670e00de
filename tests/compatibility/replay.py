"""Opening a release's recorded store, and playing its recorded exchanges. record.py makes both."""

import json
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing

from harness import checkpoint
from harness.cluster import Coordinator, RemoteClient, free_port
from harness.web import Web

# Stands for the models folder, which the store and the answers name.
MODELS = "@MODELS@"
KINDS = ("v", "type", "status", "cause", "object", "dtype")  # members whose very values programs rely on
FAMILIES = ["harmon", "bagel", "breeze", "chameleon", "llamagen"]


class WebCoordinator(Web):
    invite, nodes = Coordinator.invite, Coordinator.nodes


def start_coordinator(programs, folder, *arguments):
    models = folder / "models"
    for family in FAMILIES:
        if not (models / family).exists():
            shutil.copytree(checkpoint("tiny", family), models / family)
    return WebCoordinator(
        programs, folder / "state", "--models", models, "--listen", f"127.0.0.1:{free_port()}", *arguments
    )


def restore(release, folder):
    """The store is kept as SQL, so that a change to it can be read."""
    state = shutil.copytree(release / "state", folder / "state")
    if (release / "models").exists():  # those that no recipe builds, such as adapters
        shutil.copytree(release / "models", folder / "models")
    with closing(sqlite3.connect(state / "jobs.sqlite")) as store:
        store.executescript((release / "jobs.sql").read_text().replace(MODELS, str(folder / "models")))


class Player(ExitStack):
    """A step is {via, send, [until, blob]}. Playing it gives the answers, as JSON."""

    def __init__(self, daemon):
        super().__init__()
        self.daemon, self.heard = daemon, {}
        self.node = self.enter_context(closing(RemoteClient(daemon("invite", "node", "--url").decode().strip())))

    def play(self, step):
        answers = getattr(self, f"by_{step['via']}")(step)
        text = json.dumps(answers).replace(str(self.daemon.state.with_name("models")), MODELS)
        return json.loads(text.replace(str(self.daemon.programs.bin.parent), "@BUILD@"))

    def by_client(self, step):
        return self.exchange(self.daemon.client, step)

    def by_node(self, step):
        return self.exchange(self.node, step)

    def exchange(self, link, step):
        """The last answer of each type. A value such as "$offer" is that member of an earlier answer."""
        members = {name: self.heard.get(str(value), value) for name, value in step["send"].items()}
        link.send(members.pop("type"), *([step["blob"].encode()] if "blob" in step else []), **members)
        answers = {}
        for answer in link.until(step["until"], "refused") if "until" in step else []:
            self.heard |= {f"${name}": value for name, value in answer.items()}
            data = answer.pop("bytes")
            if [blob["name"] for blob in answer.get("blobs", [])] in (["jobs"], ["nodes"], ["keys"], ["listing"]):
                answer["blob"] = json.loads(data)
                del answer["blobs"]
            answers[answer["type"]] = answer
        return {kind: answer for kind, answer in answers.items() if kind not in ("alive", "ping")}

    def by_command(self, step):
        printed = self.daemon(*step["send"])
        return list(map(json.loads, printed.splitlines())) if step["send"][0] == "watch" else json.loads(printed)

    def by_help(self, step):
        text = self.daemon.programs.run(*step["send"], "--help").stdout.decode()
        return dict.fromkeys(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.MULTILINE), True)

    def by_http(self, step):
        with self.daemon.send(*step["send"]) as connection, connection.getresponse() as response:
            return {"status": str(response.status), "body": json.load(response)}


def differences(recorded, now, exact, path=""):
    """Where `now` lacks a member that was recorded, or has it with another type; or, if exact, another value."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        for name, value in recorded.items():
            is_exact = exact or (name in KINDS and not isinstance(value, dict))
            yield from differences(value, now[name], is_exact, f"{path}.{name}") if name in now else [f"{path}.{name}"]
    elif isinstance(recorded, list) and isinstance(now, list):
        if len(now) != len(recorded) if exact else any(isinstance(item, dict) for item in recorded) and not now:
            yield f"{path} has {len(now)} items"
        for number, pair in enumerate(zip(recorded, now, strict=False)):
            yield from differences(*pair, exact, f"{path}[{number}]")
    elif recorded != now if exact else type(recorded) is not type(now) and {type(recorded), type(now)} != {int, float}:
        yield f"{path} was {recorded!r}, and is {now!r}"
