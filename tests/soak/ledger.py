"""What the clients were promised in a round, the audit of that, and counts of all that the soak has exercised."""

import threading
from collections import Counter

from harness import wait_until
from soak.cases import digest, work
from soak.openai_calls import CALLS
from soak.workload import LONE, MIXED

TOO_MANY_DEATHS = "worker deaths"  # a job that three kills in a row have hit is rightly failed

# None of these changes a byte, so each is known by the work that it saves: the kinds of job that show it, their role,
# and the most that is left of an undisturbed run's work.
SAVINGS = {
    "pictures split between nodes": (("long picture", "long edit"), "head", 0.98),
    "books shared between nodes": (("long book",), "head", 0.98),
    "edited books that reused segments": (("edited long book",), "head", 0.1),
    "questions that shared a KV cache": (("follow-up question",), "text", 0.5),
}
SPECULATED = "pictures with rejected guesses"
REQUIRED = [*MIXED, *LONE, *CALLS, *SAVINGS, SPECULATED, "submitted by HTTP", "run by command", "cancelled"]


class Ledger:
    def __init__(self, coordinator):
        self.coordinator = coordinator
        self.counts, self.lock = Counter(), threading.Lock()
        self.begin_round()

    def begin_round(self):
        self.acknowledged = {}  # the case of each job or batch, by its id
        self.cancelled = set()
        self.awaited = []  # whether each job failed that a client waited for, and checked itself

    def count(self, name, number=1):
        with self.lock:
            self.counts[name] += number

    def acknowledge(self, which, case, how):
        assert which not in self.acknowledged, f"two submissions were given the id {which}"
        self.acknowledged[which] = case
        self.count(how)

    def note_awaited(self, has_failed):
        self.awaited.append(has_failed)
        self.count("failed by three kills", has_failed)

    def recent(self, count):
        return list(self.acknowledged.copy().items())[-count:]

    def retry_unfinished(self):
        """Once all jobs have ended. Only a cancel or three kills excuse one that is not done."""
        for which in self.acknowledged:
            unfinished = [job for job in self.coordinator.jobs(which) if job["state"] != "done"]
            for job in unfinished:
                was_killed_thrice = TOO_MANY_DEATHS in job.get("error", "")
                assert was_killed_thrice or (job["state"] == "cancelled" and which in self.cancelled), job
                self.count("failed by three kills", was_killed_thrice)
            if unfinished:
                self.coordinator("retry", which)

    def audit(self):
        """Every job must be in the store once, with the bytes of an undisturbed run. Then all are removed."""
        for which, case in self.acknowledged.items():
            self.check_results(which, case)
        stored = self.coordinator.all_jobs()
        made = sum(len(case.hashes) for case in self.acknowledged.values()) + len(self.awaited)
        # A request that repeats a failed one may take up its job.
        assert made - sum(self.awaited) <= len(stored) <= made, f"{len(stored)} jobs are stored, and {made} were made"
        self.count("jobs", len(stored))
        self.count("jobs that took several attempts", sum(job["attempts"] > 1 for job in stored))
        self.coordinator("remove", *{job.get("batch", job["id"]) for job in stored})
        wait_until(lambda: self.coordinator.client.ask("status")["in_flight"] == 0)
        self.begin_round()

    def check_results(self, which, case):
        for job, hashes in zip(self.coordinator.jobs(which, full=True), case.hashes, strict=True):
            assert job["state"] == "done", job
            paths = [f"/v1/jobs/{job['id']}/results/{number}" for number in range(len(job["results"]))]
            got = [digest(self.coordinator.get(path).data) for path in paths]
            assert got == hashes, f"job {job['id']} gave other bytes: {case}"
            self.count_savings(job, case)
        assert case.save(self.coordinator, which) == case.saved, f"{which} was saved otherwise: {case}"
        self.count(case.name)

    def count_savings(self, job, case):
        if job["attempts"] > 1:  # its checkpoint has saved it work too
            return
        for name, (kinds, role, share) in SAVINGS.items():
            self.count(name, case.name in kinds and 0 < work(job, role) < share * work(case.undisturbed, role))
        self.count(SPECULATED, "rejected guesses" in job["stages"].get("text", {}))

    def find_gaps(self):
        return [f"never exercised: {name}" for name in REQUIRED if not self.counts[name]]
