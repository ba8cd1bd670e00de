"""Nodes fetch a job's adapters apart from its model."""

import os
import signal
from pathlib import Path

import pytest

from harness import SMALL
from harness.adapters import Adapter


@pytest.fixture
def coordinator(start_coordinator, programs):
    return start_coordinator(using=programs)


def test_a_node_fetches_the_model_once_and_each_adapter_once(coordinator, join, sanitized, start_daemon, tiny):
    node, local = join(coordinator, "far", programs=sanitized), start_daemon(name="local")
    folders = [Adapter(tiny, seed=seed).save(f"adapter{seed}") for seed in range(2)]
    (folders[0] / "optimizer.pt").write_bytes(b"unneeded")
    jobs = [["a fox", "-m", tiny, *SMALL, "--seed", 1, "--lora", folder] for folder in (*folders, folders[0])]
    hashes = [coordinator.hashes(coordinator.submit(*job)) for job in jobs]
    assert hashes == [local.hashes(local.submit(*job)) for job in jobs]
    assert hashes[0] == hashes[2] != hashes[1]
    assert (node.log.read_text().count("fetching"), list(node.state.rglob("optimizer.pt"))) == (3, [])
    assert len(list(node.state.glob("fetched/*.file"))) == 3


@pytest.mark.slow
def test_a_damaged_copy_of_an_adapter_is_fetched_again(coordinator, join, tiny):
    node = join(coordinator, "far")
    job = ["a fox", "-m", tiny, *SMALL, "--seed", 1, "--lora", Adapter(tiny).save()]
    expected = coordinator.hashes(coordinator.submit(*job))
    for role in "vision", "text", "head", "vae":
        coordinator_view = next(each for each in coordinator.workers() if each["role"] == role)
        os.kill(coordinator_view["pid"], signal.SIGKILL)
    (copy,) = node.state.rglob("adapter_model.safetensors")
    copy.write_bytes(copy.read_bytes()[:-64] + bytes(64))
    assert coordinator.hashes(coordinator.submit(*job)) == expected
    assert copy.read_bytes() == Path("adapter/adapter_model.safetensors").read_bytes()
