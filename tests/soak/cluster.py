"""A coordinator with no workers and its three nodes, and the faults to inject."""

import http.client
import os
import random
import re
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from harness import TIMEOUT, children, wait_until
from harness.cluster import Coordinator, Node, free_port
from harness.web import Web

# A node lends workers to a book only if it has every role. Any route through south crosses nodes at each parcel.
NODES = {"east": "all", "west": "all", "south": "vision,head"}
# A busy machine starves no worker for as long as this lease, so only one that hangs loses it.
SETTINGS = "lease = 10 s\nunload_after = 5 s\nthreads = 1\n"
CAUSES_OF_DEATH = {signal.SIGKILL: "was killed by signal 9", signal.SIGSTOP: "made no progress"}


class WebCoordinator(Web):
    invite, nodes = Coordinator.invite, Coordinator.nodes

    def connect(self):
        """With no timeout, since a job may wait long for its turn. `Cluster.wait` notices one that hangs."""
        return http.client.HTTPConnection("127.0.0.1", self.port)

    def all_jobs(self):
        """A round on a fast machine has more than one page of them."""
        jobs = []
        while page := self.jobs(after=jobs[-1]["id"] if jobs else 0):
            jobs += page
        return jobs


class Cluster:
    def __init__(self, running, programs, models):
        arguments = ["--listen", f"127.0.0.1:{free_port()}", "--roles", "none", "--models", models]
        self.coordinator = running.enter_context(
            WebCoordinator(
                programs, Path("state").absolute(), *arguments, http=f"127.0.0.1:{free_port()}", config=SETTINGS
            )
        )
        url = self.coordinator.invite("node")
        self.nodes = [
            running.enter_context(Node(self.coordinator, url, name, "--roles", roles, config=SETTINGS))
            for name, roles in NODES.items()
        ]
        running.callback(self.wake_workers)
        self.expected_deaths, self.deaths_checked = Counter(), Counter()

    def wait(self, condition):
        """However slow the machine is, as long as some job gets further than before in each TIMEOUT."""
        furthest, next_check = {}, 0
        while not condition():
            if time.monotonic() > next_check:
                jobs = self.coordinator.all_jobs()
                advanced = {job["id"]: job["progress"] for job in jobs if job["progress"] > furthest.get(job["id"], -1)}
                assert advanced or not next_check, f"a hang: {[job for job in jobs if 'ended_at' not in job]}"
                furthest, next_check = furthest | advanced, time.monotonic() + TIMEOUT
            time.sleep(0.05)

    def wait_until_idle(self):
        self.wait(lambda: not any(self.coordinator.client.ask("status")["counts"][s] for s in ("queued", "running")))

    def signal_worker(self, how):
        workers = wait_until(lambda: [worker for worker in self.coordinator.workers() if worker["pid"]], every=0.1)
        (victim,) = random.choices(workers, [4 if worker["state"] == "busy" else 1 for worker in workers])
        with suppress(ProcessLookupError):
            os.kill(victim["pid"], how)
            self.expected_deaths[CAUSES_OF_DEATH[how]] += 1

    def wake_workers(self):
        """A worker that was stopped loses its lease only once it has a job."""
        for node in self.nodes:
            for pid in children(node.process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)

    def check_deaths(self):
        """Since the last check. A job outlives a worker's own crash or hang, so only the logs show those."""
        logs = "".join(node.log.read_text() for node in self.nodes)
        deaths = Counter(re.findall(r"the \w+ worker (made no progress|.*? \d+).*; starting another", logs))
        unexpected = deaths - self.deaths_checked - self.expected_deaths
        assert not unexpected, f"workers died of no fault that was injected: {dict(unexpected)}"
        self.expected_deaths, self.deaths_checked = Counter(), deaths

    def restart_node(self, how):
        node = random.choice(self.nodes)
        node.end(how)
        node.start()

    def replace_node(self, how):
        """It has to fetch every model and adapter again."""
        node = random.choice(self.nodes)
        node.end(how)
        shutil.rmtree(node.state / "fetched", ignore_errors=True)
        node.start()

    def restart_coordinator(self, how):
        self.coordinator.restart(how)

    def inject(self, fault):
        action, how = FAULTS[fault]
        action(self, how)


FAULTS = {
    "worker killed": (Cluster.signal_worker, signal.SIGKILL),
    "worker hung": (Cluster.signal_worker, signal.SIGSTOP),
    "node killed": (Cluster.restart_node, signal.SIGKILL),
    "node stopped": (Cluster.restart_node, signal.SIGTERM),
    "node replaced": (Cluster.replace_node, signal.SIGKILL),
    "coordinator killed": (Cluster.restart_coordinator, signal.SIGKILL),
    "coordinator stopped": (Cluster.restart_coordinator, signal.SIGTERM),
}
