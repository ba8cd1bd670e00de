"""Cutting the power at each of the daemon's syncs: whatever it had acknowledged survives."""

import hashlib
from contextlib import contextmanager
from pathlib import Path

import pytest

from compatibility.replay import restore
from harness import Daemon, on_store, random_picture, wait_until
from harness.adapters import Adapter
from harness.cluster import ROLES, Coordinator
from harness.power_cuts import Disk
from harness.sounds import without_eos


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def hashes_of(job):
    return [result["sha256"] for result in job["results"]]


def stored_hashes(state, number):
    return [sha256(path.read_bytes()) for path in sorted(state.glob(f"results/{number}-*"))]


def assert_files_match_rows(daemon):
    jobs = daemon.jobs()
    for job in jobs:
        if job["state"] == "done":
            assert stored_hashes(daemon.state, job["id"]) == hashes_of(job)
    assert {int(path.name.partition("-")[0]) for path in daemon.state.glob("results/[!.]*")} <= {j["id"] for j in jobs}
    inputs = {path.name: sha256(path.read_bytes()) for path in daemon.state.glob("inputs/[!.]*")}
    assert list(inputs) == list(inputs.values())
    used, uploaded = ({file for (file,) in on_store(daemon, f"SELECT file FROM {t}")} for t in ("inputs", "uploads"))
    assert used <= set(inputs) <= uploaded


class Story:
    """Makes requests of a daemon whose disk is recorded, and turns each answer into a promise."""

    def __init__(self, programs):
        self.programs, self.disk = programs, Disk("disk")
        self.promises, self.state = self.disk.promises, self.disk.root / "state"
        self.hashes = {}  # by job, in this run, which no cut disturbs

    @contextmanager
    def recording(self, kind=Daemon, cuts_the_start=False):
        with self.disk.recording(), kind(self.programs, self.state, wrapper=self.disk.wrapper) as self.daemon:
            if not cuts_the_start:
                self.disk.images.clear()
            yield self.daemon

    def promise(self, which, **members):
        """The job or batch exists, and has these members."""
        count = len(self.daemon.jobs(which))

        def check(daemon):
            assert [{name: job.get(name) for name in members} for job in daemon.jobs(which)] == [members] * count

        self.promises[which, *members] = check

    def submit(self, *arguments):
        self.promise(which := self.daemon.submit(*arguments))
        return which

    def change(self, request, which, expected, **members):
        self.promises.pop((which, *expected), None)
        self.daemon.client.ask(request, ids=[which], **members)
        self.promise(which, **expected)

    def interrupt(self, which, progress):
        """Pausing commits the job's checkpoint, from which it then goes on."""
        self.daemon.until(which, lambda job: job["progress"] > progress)
        self.change("pause", which, {"paused": True})
        wait_until(lambda: self.daemon.client.ask("status")["in_flight"] == 0)
        self.change("priority", which, {"priority": 1}, priority=1)
        saved = self.daemon.job(which)["progress"]

        def check(daemon):
            assert daemon.job(which)["progress"] >= saved > progress

        self.promises[which, "progress"] = check
        self.change("resume", which, {"paused": None})

    def finish(self, which):
        self.daemon("wait", which)
        done = {job["id"]: hashes_of(job) for job in self.daemon.jobs(which)}
        self.hashes |= done

        def check(_):
            assert {number: self.found[number] for number in done} == done

        self.promises[which, "results"] = check

    def remove(self, which):
        for name in [name for name in self.promises if name[0] == which]:
            del self.promises[name]
        removed = {job["id"] for job in self.daemon.jobs(which)}
        self.daemon.client.ask("remove", ids=[which])

        def check(daemon):
            assert not removed & {job["id"] for job in daemon.jobs()}

        self.promises[which, "removed"] = check

    def upload(self, files):
        data, sizes = b"".join(files), [len(file) for file in files]
        names = self.daemon.client.ask("upload_many", ("data", data), sizes=sizes)["files"]

        def check(daemon):
            assert [(daemon.state / "inputs" / name).read_bytes() for name in names] == files

        self.promises[names[0], "uploaded"] = check

    def check_each_cut(self, finishes_jobs=True):
        """A coordinator starts with no workers, so the jobs hold still while they are checked."""
        for promises in self.disk.after_each_cut():
            self.found = {number: stored_hashes(self.state, number) for number in self.hashes}
            with Coordinator(self.programs, self.state) as daemon:
                for check in promises.values():
                    check(daemon)
                assert_files_match_rows(daemon)
                if finishes_jobs:
                    self.finish_all(daemon)
                assert on_store(daemon, "PRAGMA integrity_check") == [("ok",)]
            for trouble in ("from the beginning", "does not know", "cannot"):
                assert trouble not in daemon.log.read_text()

    def finish_all(self, daemon):
        jobs = [job for job in daemon.jobs() if job["id"] in self.hashes]
        if unfinished := [job["id"] for job in jobs if job["state"] != "done"]:
            daemon.client.ask("scale", replicas=dict.fromkeys(ROLES, 1))
            daemon.client.ask("resume", ids=unfinished)
        for number in (job["id"] for job in jobs):
            ended = daemon.until(number, lambda job: job["state"] in ("done", "failed"))
            assert ended["state"] == "done", ended
            assert hashes_of(ended) == stored_hashes(daemon.state, number) == self.hashes[number]


@pytest.fixture
def story(programs):
    return Story(programs)


@pytest.fixture
def question(tiny):
    random_picture(40, 30).save("in.png")
    return ["Why?", "-m", tiny, "--task", "ask", "--max-tokens", 3, "--image", "in.png"]


def test_an_answer_about_a_picture_from_its_upload_to_its_removal(story, question):
    with story.recording():
        story.finish(job := story.submit(*question))
        story.remove(job)
    story.check_each_cut(finishes_jobs=False)


@pytest.mark.slow
def test_a_picture_with_an_adapter_a_checkpoint_and_tensors(story, tiny):
    picture = ["--width", 128, "--height", 128, "--steps", 24, "--diffusion-steps", 2, "--keep-tensors"]
    with story.recording():
        job = story.submit("x", "-m", tiny, *picture, "--lora", Adapter(tiny).save())
        story.interrupt(job, 0.1)
        story.finish(job)
    assert len(story.hashes[int(job)]) == 2
    story.check_each_cut()


@pytest.mark.slow
def test_a_book(story):
    book = "\n\n".join(f"The fox ran {miles} miles." for miles in range(30))
    with story.recording():
        job = story.submit(book, *without_eos(), "--prose", "yes", "--max-tokens", 2, "--pause", 0.01)
        story.interrupt(job, 0.05)
        story.finish(job)
        story.remove(job)
    assert len(story.hashes[int(job)]) == 2
    story.check_each_cut()


@pytest.mark.slow
def test_uploads_and_changes_to_a_batch(story, question):
    def check_paused(daemon):
        assert daemon.client.ask("status")["queue"] == "paused"

    with story.recording() as daemon:
        daemon.client.ask("pause")
        story.promises["queue", "paused"] = check_paused
        story.upload([b"one", b"two"])
        story.upload([b"file %d" % number for number in range(20)])  # enough to share a sync
        batch = story.submit(*question, "--count", 2)
        story.change("priority", batch, {"priority": 3}, priority=3)
        story.change("cancel", batch, {"state": "cancelled"})
        story.change("retry", batch, {"state": "queued"})
        story.remove(story.submit(*question))  # whose input the batch still needs
        story.remove(batch)
    story.check_each_cut()


@pytest.mark.slow
def test_a_batch_of_answers(story, question):
    with story.recording():
        story.finish(batch := story.submit(*question, "--count", 2))
        story.change("collect", batch, {"collected": True})
    story.check_each_cut()


def keys_of(daemon):
    """The invitations, and the settings, among which is the coordinator's own key."""
    return dict(on_store(daemon, "SELECT name, key FROM keys UNION SELECT name, value FROM settings"))


@pytest.mark.slow
def test_a_new_store_and_its_keys(story):
    def promise_key(name):
        key = keys_of(daemon).get(name)

        def check(daemon):
            assert keys_of(daemon).get(name) == key

        story.promises[name] = check

    with story.recording(Coordinator, cuts_the_start=True) as daemon:
        promise_key("secret_key")
        for kind in ("node", "client"):
            daemon.client.ask("invite", kind=kind, name=kind)
            promise_key(kind)
        del story.promises["node"]
        daemon.client.ask("revoke", name="node")
        promise_key("node")
    story.check_each_cut()


@pytest.mark.slow
def test_the_migration_of_an_old_store(story):
    restore(Path(__file__).parents[1] / "compatibility/0.1.0", story.disk.root)
    with story.recording(Coordinator, cuts_the_start=True) as daemon:
        jobs, keys = daemon.jobs(full=True), on_store(daemon, "SELECT * FROM keys")
    assert len(jobs) > 10
    for _ in story.disk.after_each_cut():
        with Coordinator(story.programs, story.state) as daemon:
            assert (daemon.jobs(full=True), on_store(daemon, "SELECT * FROM keys")) == (jobs, keys)
            assert_files_match_rows(daemon)
