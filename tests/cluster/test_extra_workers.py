"""One BAGEL picture on several nodes: which workers are lent, and that losing one costs no byte and no attempt."""

import os
import signal
from contextlib import closing

import pytest

from daemon.test_fingerprints import flip_signs
from harness import ENDLESS, checkpoint, random_picture, stopped, wait_until
from harness.cluster import ROLES, SimulatedNode, simulate

FLOW = ["--steps", 600, "--cfg-interval", "0,1", "--seed", 1]
PICTURE = ["x", "--negative-prompt", "y", "--width", 96, "--height", 96, *FLOW]
EDIT = ["x", "--task", "edit", "--image", "in.png", "--vae-max-size", 64, "--vit-max-size", 28, *FLOW]


class Picture:
    """A job that has run alone on the coordinator, and runs again there once nodes have joined."""

    def __init__(self, coordinator, join, job):
        self.coordinator, self.join, self.nodes = coordinator, join, {}
        self.job = [*job, "-m", checkpoint("tiny", "bagel")]
        self.id = coordinator.submit(*self.job)
        self.hashes, _, self.work = self.result()

    def add_node(self, name, roles="head", *arguments):
        """Its address makes it pass for a machine of its own."""
        own = ["--advertise", f"127.0.0.{2 + len(self.nodes)}", "--threads", 1, *arguments]
        self.nodes[name] = self.join(self.coordinator, name, "--roles", roles, *own, config="lease = 600 s")

    def head(self, node):
        return next(w["pid"] for w in self.coordinator.workers() if (w["node"], w["role"]) == (node, "head"))

    def held(self):
        return stopped(self.head("local"))

    def wait_for_extras(self, *nodes):
        self.coordinator.until(self.id, lambda job: sorted(job.get("extra_workers", [])) == list(nodes))

    def advance(self):
        goal = self.coordinator.job(self.id)["progress"] + 0.02
        self.coordinator.until(self.id, lambda job: job["progress"] > goal)

    def start(self):
        """Returns when the job has run for a while with every node."""
        self.id = self.coordinator.submit(*self.job)
        self.coordinator.under_way(self.id)  # though no node has the model yet
        with self.held():
            self.wait_for_extras(*self.nodes)
        self.advance()

    def result(self):
        """The hashes, the attempts, and the arithmetic of the route's own `head` worker in the last one."""
        hashes = self.coordinator.hashes(self.id)
        (job,) = self.coordinator.jobs(self.id, full=True)
        return hashes, job["attempts"], job["stages"]["head"]["flow"]["flops"]

    def check(self, attempts=1, most_work=1):
        hashes, attempts_made, work = self.result()
        assert (hashes, attempts_made) == (self.hashes, attempts)
        assert work < most_work * self.work

    def wait_until_idle(self):
        wait_until(lambda: all(worker["state"] == "idle" for worker in self.coordinator.workers()))


@pytest.fixture
def prepare(start_coordinator, join, programs):
    def make(job, *nodes, roles="head", using=programs):
        random_picture(40, 30).save("in.png")
        coordinator = start_coordinator(roles="all", using=using, config="threads = 2\njobs_at_once = 1\nlease = 600 s")
        picture = Picture(coordinator, join, job)
        for name in nodes:
            picture.add_node(name, roles)
        return picture

    return make


def test_three_workers_give_the_bytes_of_one(prepare):
    picture = prepare([*EDIT, "--taylorseer"], "a", "b")
    picture.start()
    picture.check()
    picture.wait_until_idle()


@pytest.mark.slow
def test_a_context_of_several_frames_reaches_an_extra_worker(prepare):
    picture = prepare(["x", "--negative-prompt", "1" * 10500 + "23" * 500, "--width", 16, "--height", 16, *FLOW], "a")
    picture.start()
    picture.check()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["killed worker", "killed node", "leaving node", "drained node"])
def test_the_attempt_outlives_an_extra_worker(loss, prepare, sanitized):
    picture = prepare(EDIT, "a", "b", using=sanitized)
    picture.start()
    with picture.held():
        if loss == "killed worker":
            os.kill(picture.head("a"), signal.SIGKILL)
        elif loss == "drained node":
            picture.coordinator("drain", "--node", "a")
        else:
            picture.nodes["a"].end(signal.SIGKILL if loss == "killed node" else signal.SIGTERM)
        picture.wait_for_extras("b")
    picture.check()


@pytest.mark.slow
def test_a_stopped_extra_worker_holds_up_neither_the_flow_nor_the_result(prepare):
    picture = prepare(PICTURE, "a")
    picture.start()
    with stopped(picture.head("a")):
        picture.check()
    picture.wait_until_idle()


@pytest.mark.slow
def test_a_reply_that_comes_late_is_not_taken_for_the_next(prepare):
    picture = prepare(PICTURE, "a")
    picture.start()
    with stopped(picture.head("a")):
        picture.advance()
    picture.check()


@pytest.mark.slow
def test_an_extra_worker_whose_weights_are_rewritten_on_tmpfs_is_left_out(prepare, tmpfs):
    picture = prepare(PICTURE)
    picture.add_node("a", "head", "--state", tmpfs / "state")
    picture.start()
    (weights,) = tmpfs.glob("state/fetched/*/*/ema.safetensors")
    with picture.held():
        flip_signs(weights, "llm2vae.weight")
    picture.check()
    assert "goes on without its extra worker on a: " in picture.coordinator.log.read_text()


@pytest.mark.slow
def test_a_resumed_job_has_extra_workers_again(prepare):
    picture = prepare([*EDIT, "--taylorseer"], "a")
    picture.start()
    with picture.held():
        picture.coordinator("pause")
        os.kill(picture.head("local"), signal.SIGKILL)
    done = picture.coordinator.until(picture.id, lambda job: job["state"] == "queued")["progress"]
    picture.wait_until_idle()
    picture.coordinator("resume")
    picture.wait_for_extras("a")
    picture.check(attempts=2, most_work=1 - done)


@pytest.mark.slow
def test_a_queued_job_takes_the_node_and_gives_it_back(prepare, tiny):
    picture = prepare(PICTURE, "a", roles="all")
    picture.start()
    with picture.held():
        other = picture.coordinator.submit("x", "-m", tiny, *ENDLESS)
        assert set(picture.coordinator.under_way(other)["route"].values()) == {"a"}
        assert "extra_workers" not in picture.coordinator.job(picture.id)
        picture.coordinator("cancel", other)
        picture.wait_for_extras("a")
    picture.check()


@pytest.mark.slow
def test_cancelling_frees_the_extra_workers(prepare, sanitized):
    picture = prepare(EDIT, "a", "b", using=sanitized)
    picture.start()
    with stopped(picture.head("a")):
        picture.coordinator("cancel", picture.id)
        wait_until(lambda: picture.coordinator.client.ask("status")["in_flight"] == 0)
    picture.start()
    picture.check()
    assert {worker["restarts"] for worker in picture.coordinator.workers()} == {0}


class Machine(SimulatedNode):
    """A node on the coordinator's machine, whose `head` worker asks for extra workers and never ends a job."""

    def __init__(self, url, name, roles=("head",), device="cpu", gpu_memory=2e9, **report):
        self.device, self.members = device, {"threads": 1, "cpus": 3, "kernels": ["avx2"]} | report
        self.gpu = {} if device == "cpu" else {"gpu": {"memory": gpu_memory}}
        self.prepared = []
        super().__init__(url, name, roles)

    def report(self):
        worker = {"state": "up", "device": self.device} | self.gpu
        workers = [worker | {"slot": n, "pid": n, "role": role} for n, role in enumerate(self.roles, 1)]
        self.send("machine", workers=workers, **self.members)

    def answer(self, message):
        if message["type"] == "prepare":
            self.prepared.append(message)
            wish = {"extra_workers": 4, "memory": 1e9} if self.roles[message["worker"] - 1] == "head" else {}
            self.send("ready", **{key: message[key] for key in ("id", "attempt", "worker")}, **wish)
        elif message["type"] != "start":
            super().answer(message)


GPU = {"kernels": ["cuda", "avx2"]}


@pytest.mark.parametrize(
    ("leader", "unfit", "fit", "kernels"),
    [
        ({}, [{"kernels": ["portable"]}, {"memory": 9e8}, {"threads": 3}, {"roles": ["vae"]}], {}, "avx2"),
        (
            GPU | {"device": "cuda:0"},
            [GPU | {"device": "cuda:0"}, GPU | {"device": "cuda:2", "gpu_memory": 9e8}, GPU, {}],
            GPU | {"device": "cuda:1", "memory": 9e8},
            "cuda",
        ),
        (GPU, [{"kernels": ["cuda", "portable"]}], {}, "avx2"),
    ],
    ids=["cores", "GPUs", "a CPU beside a GPU"],
)
def test_only_a_worker_with_the_kernels_the_memory_and_hardware_of_its_own_is_lent(
    leader, unfit, fit, kernels, coordinator, running
):
    def add(name, **traits):
        nodes.append(running.enter_context(closing(Machine(url, name, **traits))))

    url, nodes = coordinator.invite("node"), []
    add("leader", roles=ROLES, **leader)
    job = coordinator.client.ask(
        "submit", model=str(checkpoint("tiny", "bagel")), job={"task": "imagine", "prompt": "x"}
    )
    simulate(nodes, lambda: nodes[0].prepared)
    for number, traits in enumerate(unfit):
        add(f"unfit{number}", **traits)
    add("fit", **fit)
    simulate(nodes, lambda: "extra_workers" in coordinator.job(job["id"]))
    assert coordinator.job(job["id"])["extra_workers"] == ["fit"]
    assert [name for name, node in coordinator.nodes().items() if node["models"]] == ["leader", "fit"]
    assert [(message["kernels"], list(message["route"])) for message in nodes[-1].prepared] == [(kernels, ["head"])]
