"""Keep a small fleet busy with every family while jobs are cancelled and processes killed, and audit it each minute.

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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness import BUILD, Programs, on_store, wait_until
from soak.fleet import STRIKES, Fleet
from soak.repertoire import install_models, rehearse
from soak.users import BLAMED, Users, digest

LEAST_READINGS = 6
# Allocators, caches and SQLite's log settle within these; links between workers close in the background.
SLACK = {"kB of memory": (1.1, 1024), "descriptors": (1, 4), "kB on the disk": (1.1, 1024)}


def churn(fleet, users, strikes, seconds):
    over = threading.Event()

    def repeat(action):
        try:
            while not over.is_set():
                action()
        finally:
            over.set()

    actions = [users.submit_by_command, users.submit_by_http, users.run_by_command, users.cancel]
    if "coordinator killed" not in strikes:
        actions.append(users.draw_by_openai)
    with ThreadPoolExecutor(len(actions)) as pool:
        threads = [pool.submit(repeat, action) for action in actions]
        try:
            deadline = time.monotonic() + seconds
            while not over.wait(random.uniform(0.5, 4)) and time.monotonic() < deadline:
                if strikes:
                    strike, how = STRIKES[name := random.choice(strikes)]
                    strike(fleet, random, how)
                    users.tally[name] += 1
        finally:
            over.set()
    for thread in threads:
        thread.result()


def settle(coordinator, users):
    """Every job that was promised must end, and end well when it is tried again in peace."""

    def wait_for_all():
        wait_until(lambda: not any(coordinator.client.ask("status")["counts"][s] for s in ("queued", "running")), 0.1)

    wait_for_all()
    for job in coordinator.jobs():
        if job["id"] in users.ledger and job["state"] != "done":
            is_blamed = BLAMED.decode() in job.get("error", "")
            assert is_blamed or (job["state"] == "cancelled" and job["id"] in users.cancelled), job
            users.tally["failed by three kills"] += is_blamed
            coordinator("retry", job["id"])
    wait_for_all()


def audit(coordinator, users):
    jobs = {job["id"]: job for job in coordinator.jobs()}
    assert not users.ledger.keys() - jobs.keys(), "jobs were lost"
    promised = len(users.ledger) + len(users.attended)
    assert len(jobs) == promised, f"the store has {len(jobs)} jobs, and the clients made {promised}"
    for number, piece in users.ledger.items():
        assert jobs[number]["state"] == "done", jobs[number]
        results = [coordinator.get(f"/v1/jobs/{number}/results/{n}").data for n in range(len(jobs[number]["results"]))]
        assert list(map(digest, results)) == piece.hashes, f"job {number} gave other bytes: {piece.job}"
    users.tally["jobs"] += len(jobs)
    users.tally["jobs that took several attempts"] += sum(job["attempts"] > 1 for job in jobs.values())
    if jobs:
        coordinator("remove", *jobs)
    for record in users.ledger, users.attended, users.cancelled:
        record.clear()
    wait_until(lambda: coordinator.client.ask("status")["in_flight"] == 0)


def is_level(readings):
    """Compares the two halves of each life that was long enough."""
    verdicts = []
    for (who, _, unit), values in sorted(readings.items(), key=str):
        if len(values) >= LEAST_READINGS:
            early, late = max(values[: len(values) // 2]), max(values[len(values) // 2 :])
            factor, margin = SLACK[unit]
            verdicts.append(late <= early * factor + margin)
            growth = "" if verdicts[-1] else f", which GROWS: {values}"
            print(f"{who:15} over {len(values):2} rounds: {early:6} and then {late:6} {unit}{growth}")
    return verdicts and all(verdicts)


def soak(rounds, seconds):
    programs, models = Programs(BUILD), Path("models").absolute()
    install_models(models)
    pieces = rehearse(programs, models)
    with ExitStack() as running:
        fleet = Fleet(running, programs, models)
        users = Users(fleet.coordinator, pieces)
        for number in range(rounds):
            strikes = ([*STRIKES, *["worker killed"] * 4], ["worker hung", *["worker killed"] * 4], [])
            churn(fleet, users, strikes[3 * number // rounds], seconds)
            settle(fleet.coordinator, users)
            audit(fleet.coordinator, users)
            fleet.take_readings()
            print(f"round {number + 1} of {rounds}: {users.tally['jobs']} jobs so far")
    endings = Counter(re.findall(r"job (\d+) done", fleet.coordinator.log.read_text()))
    assert max(endings.values()) == 1, f"job {endings.most_common(1)[0][0]} was done twice"
    assert on_store(fleet.coordinator, "PRAGMA integrity_check") == [("ok",)]
    print("".join(f"{count:6} {name}\n" for name, count in sorted(users.tally.items())))
    return is_level(fleet.readings)


parser = argparse.ArgumentParser(prog="make soak SOAK=", description=__doc__)
parser.add_argument("--rounds", type=int, default=30, help=f"at least {LEAST_READINGS}")
parser.add_argument("--seconds", type=float, default=60, help="of each round, before its audit")
args = parser.parse_args()
os.chdir(folder := tempfile.mkdtemp(prefix="soak-", dir=BUILD))
print(f"The logs are in {folder}.")
for name in [name for name in os.environ if name.startswith(("LATENT_", "XDG_"))]:
    del os.environ[name]
os.environ |= {"HOME": folder, "LATENT_SERVICE": f"{folder}/service"}
passed = bool(soak(args.rounds, args.seconds))
print(f"{int(passed)} passed, {int(not passed)} failed")
sys.exit(not passed)
