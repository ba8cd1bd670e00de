"""Nodes on one machine: joining, routing, leaving, and getting their models."""

import base64
import fcntl
import hashlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import msgpack
import pytest
import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from harness import (
    ENDLESS,
    LONG,
    SMALL,
    TIMEOUT,
    checkpoint,
    children,
    command_line,
    edit_json,
    random_picture,
    read_stored,
    wait_until,
    weight_mappings,
    write_stored,
)
from harness.cluster import ROLES, RemoteClient, SimulatedNode, free_port, simulate

ASK = ["Why?", "--task", "ask", "--max-tokens", 3]


def undisturbed(programs, *job):
    return [[hashlib.sha256(programs.run("run", *job).stdout).hexdigest()]]


def test_a_job_says_which_role_it_waits_for_and_others_pass_it(coordinator, join, sanitized, tiny):
    drawing = ["x", "-m", tiny, *SMALL, "--seed", 1]
    coordinator.submit(*drawing)
    front = join(coordinator, "front", "--roles", "Text, vision")
    assert coordinator.waiting_for(1, "head") == "a head worker; no joined machine has one"
    assert "waiting for a head worker" in coordinator("jobs").decode()
    for command in (["wait", 1], ["watch", 1], ["imagine", *drawing, "-o", "out.png", "--priority", -1]):
        with sanitized.start(*command, "--state", coordinator.state) as client:
            stream = client.stdout if command[0] == "watch" else client.stderr
            assert "waiting for a head worker" in stream.readline()
    coordinator("wait", coordinator.submit(*ASK, "-m", tiny))
    assert coordinator.job(1)["attempts"] == 0

    back = join(coordinator, "back", "--roles", "head,vae")
    assert coordinator.hashes(1) == undisturbed(sanitized, *drawing)
    assert [(w["node"], w["role"]) for w in coordinator.workers()] == [
        ("front", "vision"),
        ("front", "text"),
        ("back", "head"),
        ("back", "vae"),
    ]
    assert re.search(r"^back +idle +- +head,vae .* harmon-tiny", coordinator("nodes").decode(), re.M)
    assert re.search(r"^ +\d+  back +vae ", coordinator("workers").decode(), re.M)
    assert [len(children(node.process.pid)) for node in (front, back)] == [2, 2]
    assert all(weight_mappings(worker, ".file") for worker in children(back.process.pid))


FAMILIES = {
    "bagel": ["edit", "x", "--image", "in.png", "--steps", 3],
    "breeze": ["speak", "Hello there.", "--max-tokens", 4],
    "chameleon": ["imagine", "x"],
    "llamagen": ["imagine", "1"],
}


def test_every_family_gives_its_bytes_with_each_role_on_a_node(start_coordinator, join, programs):
    coordinator = start_coordinator(using=programs)
    nodes = [join(coordinator, role, "--roles", role) for role in ROLES]
    random_picture(64, 64).save("in.png")
    for family, (task, *fields) in FAMILIES.items():
        job = [task, *fields, "-m", checkpoint("tiny", family), "--seed", 1]
        assert coordinator(*job) == programs.run(*job).stdout, family
    assert [len(node.fetched()) for node in nodes] == [2, 4, 2, 4]  # two of the jobs need only text and vae


def test_jobs_spread_by_load_and_keep_to_one_machine(coordinator, join, tiny):
    for name, roles in [("one", "all"), ("heads", "head"), ("two", "all")]:
        join(coordinator, name, "--roles", roles, "--threads", 1)
    coordinator.submit("x", "-m", tiny, *ENDLESS)
    wait_until(lambda: [model["state"] for n in coordinator.nodes().values() for model in n["models"]] == ["ready"] * 3)
    coordinator("cancel", 1)
    wait_until(lambda: coordinator.client.ask("status")["in_flight"] == 0)
    coordinator.submit("x", "-m", tiny, *ENDLESS, "--count", 2)
    routes = [set(job["route"].values()) for job in coordinator.jobs("b2")]
    assert sorted(routes, key=sorted) == [{"one"}, {"two"}]


def test_a_job_goes_to_a_node_with_the_memory_for_it(coordinator, join, tiny):
    join(coordinator, "crumb", wrapper=["env", "LATENT_MEMORY=1 kB"])
    coordinator.submit("x", "-m", tiny, *ENDLESS)
    coordinator.waiting_for(1, "on a machine whose `memory` is")
    join(coordinator, "small", "--threads", 2, config="memory = 20 MB")
    failed = coordinator.until(1, lambda job: job["state"] == "failed")
    assert "of memory to work in, and the limit is 20 MB" in failed["error"]
    join(coordinator, "large", "--threads", 1)
    coordinator("retry", 1)
    route = coordinator.until(1, lambda job: "step" in job)["route"]
    assert "large" in route.values()
    assert "crumb" not in route.values()


def test_a_higher_priority_displaces_a_job_on_a_node(coordinator, join, tiny):
    join(coordinator, "only", config="jobs_at_once = 1")
    coordinator.until(coordinator.submit("x", "-m", tiny, *ENDLESS), lambda job: "step" in job)
    coordinator("imagine", "x", "-m", tiny, *SMALL)
    assert coordinator.job(1)["attempts"] == 2


@pytest.mark.slow
def test_a_drained_node_finishes_its_jobs_and_stays_drained(start_coordinator, join, programs, tiny):
    coordinator = start_coordinator(using=programs)
    join(coordinator, "old")
    coordinator.under_way(coordinator.submit("x", "-m", tiny, *LONG))
    coordinator("drain", "--node", "OLD")
    assert (coordinator.job(1)["state"], coordinator.job(1)["attempts"]) == ("done", 1)
    coordinator.restart()
    coordinator.waiting_for(coordinator.submit(*ASK, "-m", tiny), "`latent resume --node old`")
    assert coordinator.nodes()["old"]["state"] == "drained"
    assert "there is no node" in coordinator.refusal("drain", "--node", "odl")
    assert "not both" in coordinator.refusal("resume", 2, "--node", "old")
    coordinator("resume", "--node", "old")
    coordinator("wait", 2)


@pytest.mark.parametrize(("how", "attempts"), [(signal.SIGUSR1, 1), (signal.SIGTERM, 2)])
@pytest.mark.slow
def test_a_node_that_is_told_to_go_finishes_its_job_or_hands_it_back(
    start_coordinator, join, programs, tiny, how, attempts
):
    coordinator = start_coordinator(using=programs)
    leaver = join(coordinator, "leaver")
    job = ["x", "-m", tiny, *LONG, "--seed", 1]
    coordinator.under_way(coordinator.submit(*job))
    assert (leaver.state / "health").read_text() == "joined\n"
    leaver.end(how)
    wait_until(lambda: "leaver" not in coordinator.nodes())
    assert not (leaver.state / "health").exists()
    join(coordinator, "heir")
    assert coordinator.hashes(1) == undisturbed(programs, *job)
    assert coordinator.job(1)["attempts"] == attempts


def test_a_nodes_worker_is_replaced_and_a_node_outlasts_its_coordinator(coordinator, join, tiny):
    node = join(coordinator, "far")
    coordinator.until(coordinator.submit("x", "-m", tiny, *ENDLESS), lambda job: "step" in job)
    coordinator.kill_worker("head")
    coordinator.until(1, lambda job: job["attempts"] == 2 and "step" in job)
    assert "job 1 queued again: on far, the head worker was killed by signal 9" in coordinator.log.read_text()
    coordinator.stop()
    wait_until(lambda: (node.state / "health").read_text() == "joining\n")
    coordinator.start()
    coordinator.until(1, lambda job: job["attempts"] > 2 and "step" in job)
    assert node.log.read_text().count("fetching") == 1


def test_a_client_hides_its_key_from_the_list_of_processes(coordinator, programs):
    url = coordinator.invite("client")
    with programs.start("watch", "--json", "--server", url) as client:
        assert json.loads(client.stdout.readline())["event"] == "queue"
        assert url.rsplit("/", 1)[1] not in " ".join(command_line(client.pid))


def test_one_invitation_serves_many_and_names_stay_apart(coordinator, join):
    url = coordinator.invite("node", "fleet")
    first = join(coordinator, "twin", "--roles", "text", url=url)
    join(coordinator, "twin", "--roles", "vae", url=url)
    wait_until(lambda: list(coordinator.nodes()) == ["local", "twin", "twin-2"])
    assert [(key["name"], key["nodes"]) for key in json.loads(coordinator("keys", "--json"))] == [("fleet", 2)]
    assert url not in command_line(first.process.pid)
    first.end(signal.SIGKILL)
    first.start()
    assert sorted(coordinator.nodes()) == ["local", "twin", "twin-2"]


def test_workers_listen_on_the_ports_and_at_the_address_that_were_given(start_coordinator, join, tiny):
    coordinator = start_coordinator(roles="vision,head,vae")
    port = free_port()
    join(coordinator, "far", "--roles", "text", "--parcel-ports", f"{port}-{port}", "--advertise", "127.0.0.9")
    assert coordinator.nodes()["far"]["host"] == "127.0.0.9"
    coordinator("imagine", "x", "-m", tiny, *SMALL)
    with socket.create_connection(("127.0.0.9", port)) as stranger:
        assert stranger.recv(1) == b"\xff"  # ZeroMQ's greeting


def test_nodes_join_over_ipv6(start_coordinator, join, tiny):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback address")
    coordinator = start_coordinator(roles="vision,head,vae", listen=f"[::1]:{free_port()}")
    assert coordinator("invite", "node").startswith(b"latentd --join 'latent://[::1]:")
    join(coordinator, "far", "--roles", "text", "--advertise", "::1")
    coordinator("imagine", "x", "-m", tiny, *SMALL)


def test_scaling_a_coordinators_role_to_nothing_leaves_it_to_nodes(start_coordinator, tiny):
    coordinator = start_coordinator(roles="all")
    coordinator("scale", "text=0")
    coordinator.waiting_for(coordinator.submit(*ASK, "-m", tiny), "a text worker")
    coordinator("scale", "text=1")
    coordinator("wait", 1)


def test_a_node_that_cannot_check_the_weights_is_refused_for_good(coordinator):
    with closing(RemoteClient(coordinator.invite("node"))) as node:
        node.send("join", name="attic", instance="0" * 64, release="0.1.0", via="127.0.0.1")
        answer = node.receive()
    assert (answer["type"], answer.get("cause")) == ("refused", "input")
    assert re.search("attic .* cannot check every byte .* upgrade latentd there", answer["error"])
    assert "attic" not in coordinator.nodes()


def test_a_node_leaves_a_coordinator_that_does_not_hash_every_byte(sanitized):
    (public, secret), (_, nodes_secret) = zmq.curve_keypair(), zmq.curve_keypair()
    with zmq.Context.instance().socket(zmq.ROUTER) as older:
        older.linger, older.rcvtimeo = 0, TIMEOUT * 1000
        older.curve_secretkey, older.curve_server = secret, True
        port = older.bind_to_random_port("tcp://127.0.0.1")
        token = base64.urlsafe_b64encode(z85.decode(public) + z85.decode(nodes_secret)).decode().rstrip("=")
        command = [sanitized.bin / "latentd", "--join", f"latent://127.0.0.1:{port}/{token}", "--roles", "vae"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
            try:
                peer, _ = older.recv_multipart()
                older.send_multipart([peer, msgpack.packb({"v": 1, "type": "joined", "name": "n"})])
                assert node.wait(TIMEOUT) == 2
            finally:
                node.kill()
            assert "upgrade latentd there first" in node.stderr.read()


@pytest.fixture
def twins(tiny, start_coordinator):
    """A coordinator with the model `shapes`, and a node's own folder with a copy of it."""
    for owner in ("theirs", "ours"):
        shutil.copytree(tiny, f"{owner}/shapes")
    return start_coordinator("--models", "theirs"), Path("ours/shapes")


def change_weights(folder):
    tensors = read_stored(folder / "model.safetensors")
    write_stored(folder / "new", {name: (*t[:2], bytes(len(t[2]))) for name, t in tensors.items()})
    (folder / "new").rename(folder / "model.safetensors")


def test_a_node_uses_its_own_copy_of_a_model_until_that_changes(twins, join):
    coordinator, own = twins
    node = join(coordinator, "far", "--models", "ours")
    coordinator("run", *ASK, "-m", "shapes")
    assert node.fetched() == []
    assert "/ours/shapes/model.safetensors" in Path(f"/proc/{coordinator.worker('text')}/maps").read_text()
    change_weights(own)
    coordinator.waiting_for(coordinator.submit(*ASK, "-m", "shapes"), "far cannot")


@pytest.mark.slow
def test_other_weights_under_the_same_name_are_refused_with_the_reason(twins, join, sanitized):
    coordinator, own = twins
    change_weights(own)
    node = join(coordinator, "far", "--models", "ours")
    job = [*ASK, "-m", Path("theirs/shapes"), "--seed", 1]
    reason = coordinator.waiting_for(coordinator.submit(*job), "other weights")
    prints = [
        json.loads(sanitized.run("inspect", f"{o}/shapes", "--json").stdout)["fingerprint"] for o in ("ours", "theirs")
    ]
    assert re.search(f"far cannot: .*{prints[0]}.*{prints[1]}", reason)
    assert "cannot run shapes: " in coordinator("nodes").decode()
    shutil.rmtree(own)
    assert coordinator.hashes(1) == undisturbed(sanitized, *job)
    assert len(node.fetched()) == 1


def test_a_copy_with_another_config_is_not_used(twins, join):
    coordinator, own = twins
    edit_json(own / "config.json", lambda config: config.update(remark="edited"))
    node = join(coordinator, "far", "--models", "ours")
    coordinator("run", *ASK, "-m", "shapes")
    assert len(node.fetched()) == 1


@pytest.mark.slow
def test_a_fetched_model_is_kept_checked_and_followed(coordinator, join, sanitized, model_copy):
    (model_copy / "private.txt").write_text("not the model's")
    node = join(coordinator, "far")
    job = ["run", *ASK, "-m", model_copy, "--seed", 1]
    answer = coordinator(*job)
    (copy,) = node.fetched()
    assert not list(copy.rglob("private.txt"))

    for damage, fetches in [(lambda _: None, 1), (change_weights, 2)]:
        node.end(signal.SIGTERM)
        damage(copy / "model")
        node.start()
        assert coordinator(*job) == answer
        assert node.log.read_text().count("fetching") == fetches

    change_weights(model_copy)
    assert coordinator(*job) == sanitized.run(*job).stdout != answer
    assert len(node.fetched()) == 2


@pytest.mark.slow
def test_a_fetch_that_was_cut_off_goes_on_from_its_last_synced_part(start_coordinator, join, programs, model_copy):
    synced = 64 << 20
    tensors = read_stored(model_copy / "model.safetensors")
    write_stored(model_copy / "model.safetensors", tensors | {"zz": ("U8", [synced], bytes(synced))})
    coordinator = start_coordinator(using=programs)
    node = join(coordinator, "far")
    answer = coordinator("run", *ASK, "-m", model_copy, "--seed", 1)
    node.end(signal.SIGTERM)
    (copy,) = node.fetched()
    weights = (copy / "model/model.safetensors").resolve()
    with weights.open("r+b") as file:
        file.seek(synced)
        file.write(b"lost")
        file.truncate()
    weights.rename(f"{weights}.part")
    copy.rename(copy.with_suffix(".part"))
    node.start()
    assert coordinator("run", *ASK, "-m", model_copy, "--seed", 1) == answer
    original = (model_copy / "model.safetensors").read_bytes()
    assert (copy / "model/model.safetensors").read_bytes() == original
    written = re.search(r"wchar: (\d+)", Path(f"/proc/{node.process.pid}/io").read_text())
    assert int(written[1]) < synced


def test_a_fine_tune_brings_its_base_and_old_copies_go(start_coordinator, join, sanitized, tiny, monkeypatch):
    Path("models").mkdir()
    monkeypatch.setenv("LATENT_MODELS", "models")
    tensors = read_stored(tiny / "model.safetensors")
    write_stored("tuned.safetensors", {name: t for name, t in tensors.items() if name.startswith("llm.")})
    sanitized.run("models", "add", "tuned", "tuned.safetensors", "--base", tiny)
    coordinator = start_coordinator()
    monkeypatch.delenv("LATENT_MODELS")
    node = join(coordinator, "far")
    stale, foreign = node.state / "fetched" / ("0" * 64), node.state / "fetched/notes.txt"
    for path in (stale, foreign):
        path.mkdir(parents=True)
        os.utime(path, (0, 0))
    job = ["imagine", "x", *SMALL, "--seed", 1]
    assert coordinator(*job, "-m", "tuned") == sanitized.run(*job, "-m", "models/tuned").stdout
    assert (stale.exists(), foreign.exists()) == (False, True)


@pytest.mark.slow
def test_nodes_that_share_a_folder_take_turns_and_fetch_once(coordinator, join, tiny):
    first = join(coordinator, "first")
    coordinator("run", *ASK, "-m", tiny)
    first.end(signal.SIGTERM)
    (copy,) = first.fetched()
    weights = copy / tiny.name / "model.safetensors"
    written_at = weights.stat().st_mtime_ns
    with copy.with_suffix(".lock").open() as lock:  # as a node that is in the middle of fetching it
        fcntl.flock(lock, fcntl.LOCK_EX)
        copy.rename(copy.with_suffix(".part"))
        second = join(coordinator, "second", "--state", first.state)
        coordinator.submit(*ASK, "-m", tiny)
        wait_until(lambda: "fetching" in second.log.read_text())
        assert coordinator.waiting_for(2, "to fetch") == f"second to fetch {tiny.name} (0%)"
        copy.with_suffix(".part").rename(copy)
    coordinator("wait", 2)
    assert weights.stat().st_mtime_ns == written_at


def test_a_node_with_no_room_for_a_model_says_so(coordinator, join, tiny):
    node = join(coordinator, "far")
    (node.state / "fetched").write_text("a file is in the way")
    assert "far cannot: cannot make the folder" in coordinator.waiting_for(
        coordinator.submit(*ASK, "-m", tiny), "cannot"
    )


def test_another_protocol_version_is_refused_with_the_reason(coordinator):
    with closing(RemoteClient(coordinator.invite("node"))) as node:
        node.socket.send(msgpack.packb({"v": 2, "type": "join"}))
        assert "protocol version 2, but this program speaks version 1" in node.receive()["error"]
        assert "a join needs a name" in node.refusal("join", name="../x")
    assert "refused 127.0.0.1: a message has protocol version 2" in coordinator.log.read_text()
    assert list(coordinator.nodes()) == ["local"]


def test_a_node_may_fetch_only_what_it_was_offered(coordinator, tiny):
    with closing(SimulatedNode(coordinator.invite("node"), "nosy")) as node:
        coordinator.submit(*ASK, "-m", tiny)
        offer = node.until("provide")[-1]["offer"]
        node.send("holding", offer=offer, state="missing")
        files = json.loads(node.until("provide")[-1]["bytes"])["files"]
        name = f"{tiny.name}/config.json"

        def fetch(file, **changes):
            node.send("fetch", **{"offer": offer, "file": file, "size": 1, "stamp": files[name]["stamp"]} | changes)
            piece = node.until("piece")[-1]
            return piece.get("error", piece["bytes"])

        assert fetch(name) == b"{"
        assert "does not offer" in fetch(str(coordinator.config))
        assert "does not offer" in fetch(name, offer="another")
        assert "cannot read that part" in fetch(name, offset=1 << 40)
        assert "changed on the coordinator" in fetch(name, stamp="old")


@pytest.mark.slow
def test_a_silent_node_loses_its_job_and_its_late_result_does_not_count(start_coordinator, tiny):
    coordinator = start_coordinator(config="lease = 1 s")
    url = coordinator.invite("node")
    with closing(SimulatedNode(url, "stuck")) as stuck:
        coordinator.submit(*ASK, "-m", tiny)
        message = stuck.serve_until("start") | {"worker": 1 + ROLES.index("text")}
        coordinator.waiting_for(1, "no joined machine")
        stuck.answer(message)
        assert stuck.finished == 1
        stuck.until("rejoin")
        assert coordinator.job(1)["state"] == "queued"
    assert "node stuck has been silent for its lease" in coordinator.log.read_text()


def test_a_route_runs_the_best_kernels_that_all_its_nodes_have(coordinator, running, tiny):
    url = coordinator.invite("node")
    new = running.enter_context(closing(SimulatedNode(url, "new", ["vision"], ["best", "good", "portable"])))
    old = running.enter_context(closing(SimulatedNode(url, "old", ["text"], ["good", "portable"])))
    wait_until(lambda: coordinator.nodes()["old"]["roles"] and coordinator.nodes()["new"]["roles"])
    assert "a joined machine can run" in coordinator.refusal("submit", *ASK, "-m", tiny, "--kernels", "unheard")
    coordinator.submit(*ASK, "-m", tiny, "--kernels", "best")
    coordinator.submit(*ASK, "-m", tiny)
    simulate([new, old], lambda: coordinator.job(2)["state"] == "done")
    assert coordinator.job(2)["kernels"] == "good"
    assert coordinator.job(1)["waiting_for"] == "a text worker that can run the best kernels"


def test_a_worker_admits_only_the_keys_on_its_routes(start_coordinator, tiny):
    coordinator = start_coordinator(roles="text")
    with closing(SimulatedNode(coordinator.invite("node"), "other", ["vision"])) as other:
        coordinator.submit(*ASK, "-m", tiny)
        place, key = other.serve_until("prepare")["route"]["text"].removeprefix("tcp://").split("/")
        with zmq.Context.instance().socket(zmq.DEALER) as stranger:
            stranger.linger, stranger.curve_serverkey = 0, z85.encode(bytes.fromhex(key))
            stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
            with stranger.get_monitor_socket(
                zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
            ) as monitor:
                stranger.connect(f"tcp://{place}")
                assert monitor.poll(1000 * TIMEOUT)
                assert recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH
                stranger.disable_monitor()


def test_a_node_reloads_its_roles(coordinator, join):
    node = join(coordinator, "far", config="roles = text")
    Path(f"{node.state}.conf").write_text("roles = head vae\nthreads = 1")
    node.process.send_signal(signal.SIGHUP)
    wait_until(lambda: coordinator.nodes()["far"]["roles"] == ["head", "vae"])
    assert (coordinator.nodes()["far"]["threads"], node.joins()) == (1, 1)


def test_many_nodes_share_a_batch_and_each_job_is_done_once(coordinator, running, tiny):
    url = coordinator.invite("node")
    nodes = [running.enter_context(closing(SimulatedNode(url, f"n{number}"))) for number in range(20)]
    coordinator.submit(*ASK, "-m", tiny, "--count", 300)
    simulate(nodes, lambda: coordinator.client.ask("status")["counts"]["done"] == 300)
    assert sum(node.finished for node in nodes) == 300
    assert all(node.finished for node in nodes)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--roles", "head"], "give --listen or --join"),
        (["--listen", "7447", "--roles", "head,veh"], 'there is no role "veh"'),
        (["--listen", "tcp://0.0.0.0:7447"], "must be HOST, PORT or HOST:PORT"),
        (["--listen", "70000"], "the port of --listen"),
        (["--listen", "7447", "--parcel-ports", "9000-9001"], "fewer ports than the 4 workers"),
        (["--advertise", "far"], "no use without --listen or --join"),
        (["--join", "URL", "--listen", "7447"], "a node takes no clients"),
        (["--join", "URL", "--roles", "none"], "at least one role"),
        (["--join", "URL", "--name", "my node"], "letters, digits"),
        (["--join", "far:7447"], "takes the URL that `latent invite` prints"),
        (["--join", "latent://far:7447/abc"], "cut short or changed"),
    ],
)
def test_settings_that_cannot_work_are_refused(sanitized, arguments, cause):
    arguments = [f"latent://far:7447/{'A' * 86}" if word == "URL" else word for word in arguments]
    result = subprocess.run([sanitized.bin / "latentd", "--check", *arguments], capture_output=True, timeout=TIMEOUT)
    assert (result.returncode, cause in result.stderr.decode()) == (2, True), result.stderr


@pytest.mark.slow
def test_a_batch_comes_through_nodes_and_a_coordinator_that_keep_dying(coordinator, start_daemon, join, programs, tiny):
    upsets, chance = 10, random.Random(1)
    batch = ["x", "-m", tiny, "--width", 128, "--height", 128, "--steps", 8, "--diffusion-steps", 4]
    batch += ["--count", 10 * upsets, "--seed", 1]
    url = coordinator.invite("node")
    layouts = ["vision,text", "head,vae", "text,head", "vision,vae"]
    nodes = [
        join(coordinator, f"n{number}", "--roles", roles, url=url, programs=programs)
        for number, roles in enumerate(layouts)
    ]
    coordinator.submit(*batch)
    for upset in range(upsets):
        wait_until(lambda upset=upset: coordinator.client.ask("status")["counts"]["done"] > 4 * upset)
        node, how = (
            chance.choice(nodes),
            [signal.SIGKILL, signal.SIGTERM, signal.SIGUSR1, "worker", "restart"][upset % 5],
        )
        if how == "restart":
            coordinator.restart(chance.choice([signal.SIGKILL, signal.SIGTERM]))
        elif how == "worker":
            coordinator.kill_worker(chance.choice(ROLES))
        else:
            node.end(how)
            node.start()
    alone = start_daemon(name="alone")
    assert coordinator.hashes("b1") == alone.hashes(alone.submit(*batch))
    assert sum(job["attempts"] > 1 for job in coordinator.jobs("b1")) >= 3
