"""Keep a small cluster busy with every kind of job while jobs are cancelled and processes killed, and audit each round.

Everything may be killed in the first third, only workers in the second, and nothing in the last. So each process lives
long enough for a leak to show.
"""

import argparse
import os
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from harness import BUILD, Programs, on_store
from harness.web import Web
from soak.cases import Case
from soak.clients import Clients
from soak.cluster import FAULTS, Cluster
from soak.leaks import Readings
from soak.ledger import Ledger
from soak.openai_calls import CALLS, Call
from soak.workload import LONE, MIXED, PRECISIONS, install_models, write_inputs

CHURN_SECONDS = 40  # with the lone jobs, the audit and the readings, a round takes about a minute
# The faults of each phase. Those that are listed several times are that much likelier.
PHASES = [*FAULTS, *["worker killed"] * 5], ["worker hung", *["worker killed"] * 9], []


def repeat_in_thread(action, over):
    """Until `over` is set, which a failure does too. A thread that hangs does not keep the soak from ending."""
    outcome = Future()

    def repeat():
        try:
            while not over.is_set():
                action()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)
            over.set()

    threading.Thread(target=repeat, daemon=True).start()
    return outcome


class Soak:
    def __init__(self, running):
        programs, models = Programs(BUILD), Path("models").absolute()
        install_models(models)
        with Web(programs, Path("undisturbed").absolute(), "--models", models, "--threads", "1") as daemon:
            write_inputs(daemon)
            mixed = [Case(name, precision, daemon) for name in MIXED for precision in PRECISIONS]
            self.lone = [[Case(name, precision, daemon) for name in LONE] for precision in PRECISIONS]
            calls = [Call(name, precision, daemon) for name in CALLS for precision in PRECISIONS]
        self.cluster = Cluster(running, programs, models)
        self.coordinator = self.cluster.coordinator
        self.ledger, self.readings = Ledger(self.coordinator), Readings()
        self.clients = Clients(self.coordinator, self.ledger, mixed, calls)

    def inject_one_of(self, faults):
        self.cluster.inject(fault := random.choice(faults))
        self.ledger.count(fault)

    def churn(self, faults, seconds):
        clients, over, deadline = self.clients, threading.Event(), time.monotonic() + seconds
        actions = [clients.submit_by_command, clients.submit_by_http, clients.run_by_command]
        actions += [clients.collect, clients.cancel, *[clients.call_openai] * ("coordinator killed" not in faults)]
        outcomes = [repeat_in_thread(action, over) for action in actions]
        try:
            while not over.wait(random.uniform(0.5, 4)) and time.monotonic() < deadline:
                if faults:
                    self.inject_one_of(faults)
        finally:
            over.set()
        self.cluster.wait(lambda: all(outcome.done() for outcome in outcomes))
        for outcome in outcomes:
            outcome.result()
        self.cluster.wait_until_idle()

    def run_alone(self, case, faults):
        """If idle nodes lend the job workers, a fault comes while it has them."""
        which = self.clients.submit(case)
        self.cluster.wait(lambda: self.coordinator.job(which).keys() & {"extra_workers", "ended_at"})
        time.sleep(random.uniform(0, 0.3))
        if faults and "extra_workers" in self.coordinator.job(which):
            self.inject_one_of(faults)
            self.ledger.count("faults while workers were lent")
        self.cluster.wait_until_idle()

    def run_round(self, faults, seconds):
        self.churn(faults, seconds)
        for case in random.choice(self.lone):
            self.run_alone(case, faults)
        self.cluster.wake_workers()
        self.ledger.retry_unfinished()
        self.cluster.wait_until_idle()
        self.ledger.audit()
        self.cluster.check_deaths()

    def run(self, seconds):
        """Each phase has a third of the time, and at least one round."""
        start = time.monotonic()
        for number, faults in enumerate(PHASES, 1):
            end = time.monotonic() + seconds / len(PHASES)
            while (left := end - time.monotonic()) > 0:
                self.run_round(faults, min(CHURN_SECONDS, left))
                if "node replaced" not in faults:
                    self.readings.take(self.cluster)
                minutes = (time.monotonic() - start) / 60
                print(f"phase {number}, after {minutes:4.1f} minutes: {self.ledger.counts['jobs']} jobs so far")

    def find_failures(self):
        """Once the cluster has stopped."""
        completions = Counter(re.findall(r"job (\d+) done", self.coordinator.log.read_text()))
        assert max(completions.values()) == 1, f"job {completions.most_common(1)[0][0]} was done twice"
        assert on_store(self.coordinator, "PRAGMA integrity_check") == [("ok",)]
        print("".join(f"{count:6} {name}\n" for name, count in sorted(self.ledger.counts.items())))
        return self.readings.find_leaks() + self.ledger.find_gaps()


def main():
    parser = argparse.ArgumentParser(prog="make soak SOAK=", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="3 exercise everything; leaks need far more")
    minutes = parser.parse_args().minutes
    if not minutes > 0:
        parser.error("--minutes must be above 0")
    os.chdir(folder := tempfile.mkdtemp(prefix="soak-", dir=BUILD))
    print(f"The logs are in {folder}.")
    for name in [name for name in os.environ if name.startswith(("LATENT_", "XDG_"))]:
        del os.environ[name]
    os.environ |= {"HOME": folder, "LATENT_SERVICE": f"{folder}/service"}
    with ExitStack() as running:
        soak = Soak(running)
        soak.run(60 * minutes)
    failures = soak.find_failures()
    print(*failures, f"{int(not failures)} passed, {int(bool(failures))} failed", sep="\n")
    sys.exit(bool(failures))


main()
