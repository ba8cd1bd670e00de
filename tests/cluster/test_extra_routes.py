"""One book on several nodes: that they share its segments, and that losing one costs no byte and no attempt."""

import os
import signal

import pytest

from harness import stopped, wait_until
from harness.sounds import chirp, without_eos, write_wav

pytestmark = pytest.mark.slow

TEXT = "\n\n".join(f"The fox ran {miles} miles." for miles in range(400))


class Book:
    """A job that has been spoken on the coordinator alone, and is being spoken again with another node."""

    def __init__(self, coordinator, join, *flags, config="lease = 600 s"):
        self.coordinator = coordinator
        job = [TEXT, *without_eos(), "--max-tokens", 3, "--pause", 0, "--fresh", *flags]
        self.id = coordinator.submit(*job)
        self.hashes, _, self.work = self.result()
        self.node = join(coordinator, "a", "--advertise", "127.0.0.2", "--threads", 1, config=config)
        self.id = coordinator.submit(*job)
        coordinator.until(self.id, lambda job: job["progress"] > 0)
        with stopped(self.worker("local", "head")):
            coordinator.until(self.id, lambda job: job.get("extra_workers") == ["a"])
        goal = coordinator.job(self.id)["progress"] + 0.1
        coordinator.until(self.id, lambda job: job["progress"] > goal)

    def worker(self, node, role):
        return next(w["pid"] for w in self.coordinator.workers() if (w["node"], w["role"]) == (node, role))

    def result(self):
        """The hashes, the attempts, and the arithmetic of the job's own route."""
        hashes = self.coordinator.hashes(self.id)
        (job,) = self.coordinator.jobs(self.id, full=True)
        return hashes, job["attempts"], {r: sum(s["flops"] for s in job["stages"][r].values()) for r in ("head", "vae")}

    def check(self):
        hashes, attempts, work = self.result()
        assert (hashes, attempts) == (self.hashes, 1)
        assert all(work[role] < 0.99 * self.work[role] for role in work)


@pytest.fixture
def coordinator(start_coordinator, programs):
    return start_coordinator(roles="all", using=programs, config="threads = 2\nlease = 600 s")


def test_two_nodes_give_the_bytes_of_one(coordinator, join):
    write_wav("me.wav", chirp(0.2))
    Book(coordinator, join, "--reference-audio", "me.wav", "--reference-text", "Hi.", "--speed", 1.5).check()
    wait_until(lambda: all(worker["state"] == "idle" for worker in coordinator.workers()))


@pytest.mark.parametrize("loss", ["text", "vae", "node", "drain"])
def test_the_attempt_outlives_an_extra_route(loss, coordinator, join):
    book = Book(coordinator, join, "--instruction", "Slowly.", "--cfg", 2)
    if loss == "node":
        book.node.end(signal.SIGKILL)
    elif loss == "drain":
        coordinator("drain", "--node", "a")
    else:
        os.kill(book.worker("a", loss), signal.SIGKILL)
    book.check()


def test_a_stopped_extra_route_is_given_up(coordinator, join):
    book = Book(coordinator, join)
    with stopped(book.worker("a", "head")):
        book.check()
