"""How adapters are named, installed, recorded and refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import SMALL, checkpoint, edit_json, read_stored, record_of, relative_error, write_stored
from harness.adapters import Adapter, as_array, as_stored, first_logits, is_projection, merged
from harness.checkpoints import text_model, write_torch
from harness.mock_hub import Hub, files_in

ASK = ["ask", "a fox", "--max-tokens", 6, "--temperature", 1, "--seed", 1]
WEIGHTS, WIDTH = "adapter_model.safetensors", 144
MODULE = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.fixture
def qwen(tiny):
    return text_model(tiny, "qwen")


@pytest.fixture
def adapter(qwen):
    return Adapter(qwen, is_projection, size=1)


def test_a_picture_records_its_adapter_by_hash_and_is_drawn_again_from_that(daemon, tiny):
    Adapter(tiny).save("style")
    daemon("imagine", "a fox", "-m", tiny, *SMALL, "--lora", f"{Path('style').absolute()}:0.5", "-o", "first.png")
    record, fingerprint = record_of("first.png"), json.loads(daemon("inspect", "style", "--json"))["fingerprint"]
    assert record["adapters"] == [{"name": "style", "fingerprint": fingerprint, "strength": 0.5}]
    assert (record["job"]["lora"], str(Path.cwd()) in json.dumps(record)) == (["style:0.5"], False)

    def again(name):
        return daemon.programs.run("run", "--from", "first.png", "-m", tiny, "-o", name, "--state", daemon.state).stderr

    assert b"another adapter" not in again("again.png")
    assert Path("again.png").read_bytes() == Path("first.png").read_bytes()
    Adapter(tiny, seed=1).save("style")
    assert b"was made with another adapter than this style" in again("other.png")
    assert Image.open("other.png").tobytes() != Image.open("first.png").tobytes()


def test_an_installed_adapter_is_listed_and_named_and_is_no_model(daemon, qwen, adapter):
    expected = daemon(*ASK, "-m", qwen, "--lora", adapter.save())
    daemon("models", "add", "base", qwen)
    daemon("models", "add", "polite", "adapter", "--copy")
    shutil.rmtree("adapter")
    assert daemon(*ASK, "--lora", "polite") == expected != daemon(*ASK)
    assert [line.split()[:2] for line in daemon("models").decode().splitlines() if "polite" in line] == [
        ["polite", "lora"]
    ]
    assert "give it as --lora" in daemon.refusal(*ASK, "-m", "polite")
    assert "give it as --model" in daemon.refusal(*ASK, "--lora", "base")
    assert 'no adapter "rude"' in daemon.refusal(*ASK, "--lora", "rude")


def test_an_adapter_s_settings_are_read_as_strictly_as_a_model_s(programs, qwen, adapter):
    settings = adapter.save() / "latent.json"
    settings.write_text('{"weights": "adapter_model.safetensors"}')
    assert '"weights", a list of files' in programs.refusal(*ASK, "-m", qwen, "--lora", settings.parent)
    settings.write_text('{"Weight-Set": "ema"}')
    assert "ema" in programs.refusal(*ASK, "-m", qwen, "--lora", settings.parent)


def test_a_training_loop_may_write_over_its_adapter(daemon, qwen, adapter):
    job = [*ASK[1:], "-m", qwen, "--lora", "adapter"]
    adapter.save()
    first = daemon("ask", *job)
    daemon("pause")
    Adapter(qwen, size=1, seed=1).save()
    stale = daemon.submit(*job)
    Adapter(qwen, size=1, seed=2).save()
    daemon("resume")
    assert (
        "another adapter than when the job was accepted"
        in daemon.until(stale, lambda job: job["state"] == "failed")["error"]
    )
    assert daemon("ask", *job) != first
    adapter.save()
    assert daemon("ask", *job) == first


def test_rows_and_sweeps_name_adapters(daemon, qwen, adapter):
    Path("run").mkdir()
    adapter.save("run/a")
    plain, full, half = (daemon(*ASK, "-m", qwen, *each) for each in ([], ["--lora=run/a"], ["--lora=run/a:0.5"]))
    Path("run/rows.csv").write_text("prompt,seed,LoRA\na fox,1,\na fox,1,a\na fox,1,./a:0.5\n")
    for rows in ["--batch", "run/rows.csv"], ["a fox", "--seed", 1, "--sweep", "lora=,run/a,run/a:0.5"]:
        daemon("wait", batch := daemon.submit(*rows, "-m", qwen, *ASK[2:6]))
        assert [daemon("get", job["id"]) for job in daemon.jobs(batch)] == [plain, full, half]
    assert len({plain, full, half}) == 3
    Path("run/rows.csv").write_text("prompt,lora\na fox,a\na fox,b\n")
    assert 'line 3: there is no adapter "b"' in daemon.refusal("submit", "--batch", "run/rows.csv", "-m", qwen)


def as_trained(qwen, adapter):
    """The state dict of a model that PEFT has wrapped, inside a Lightning module."""
    pairs = {name.replace(".weight", ".default.weight"): each for name, each in adapter.stored().items()}
    frozen = read_stored(qwen / "model.safetensors")
    wrapped = {name.removesuffix(".weight") for name in adapter.changes}

    def renamed(name):
        module, leaf = name.rsplit(".", 1)
        return f"base_model.model.{module}.base_layer.{leaf}" if module in wrapped else f"base_model.model.{name}"

    return {f"model.{name}": each for name, each in (pairs | {renamed(n): t for n, t in frozen.items()}).items()}


@pytest.mark.shared_daemon
def test_a_trainers_checkpoint_serves_as_an_adapter_and_as_a_model(sanitized, qwen, adapter):
    run = shutil.copytree(qwen, Path("run").absolute(), ignore=lambda *_: ["model.safetensors"])
    write_torch(run / "last.ckpt", as_trained(qwen, adapter), lambda state: {"epoch": 3, "state_dict": state})
    for given in ["-m", qwen, "--lora", run / "last.ckpt"], ["-m", run / "last.ckpt"]:
        assert "adapter_config.json as it was trained" in sanitized.refusal(*ASK, *given)
    (run / "adapter_config.json").write_text('{"lora_alpha": 6}')
    expected = first_logits(sanitized, merged(qwen, (adapter, 1)))
    assert relative_error(first_logits(sanitized, qwen, "--lora", run / "last.ckpt"), expected) < 1e-4
    assert relative_error(first_logits(sanitized, run / "last.ckpt"), expected) < 1e-4


def test_an_adapter_with_a_base_is_a_model_whose_vocabulary_may_be_larger(daemon, qwen, adapter):
    by_hand = merged(qwen, (adapter, 1))
    tensors = read_stored(by_hand / "model.safetensors")
    table = as_array(tensors["model.embed_tokens.weight"])
    for name, factor in ("model.embed_tokens.weight", 1.5), ("lm_head.weight", -1):
        adapter.tensors[f"base_model.model.{name}"] = np.vstack([table, table[:8] * 2]) * factor
        tensors[name] = as_stored(adapter.tensors[f"base_model.model.{name}"])
    write_stored(by_hand / "model.safetensors", tensors)
    adapter.config["modules_to_save"] = ["embed_tokens", "lm_head"]
    assert "resized vocabulary" in daemon.refusal(*ASK, "-m", qwen, "--lora", adapter.save())
    daemon("models", "add", "tuned", "adapter", "--base", qwen)
    extra = Adapter(qwen, is_projection, seed=1).save("extra")
    for options in [], ["--lora", extra]:
        got, expected = (
            first_logits(daemon.programs, each, "--state", daemon.state, *options) for each in ("tuned", by_hand)
        )
        assert relative_error(got, expected) < 1e-4
    assert "has an adapter of its own" in daemon.refusal("models", "add", "again", "extra", "--base", "tuned")


def test_an_adapter_is_pulled_from_the_hub(programs, qwen, adapter, monkeypatch):
    hub = Hub("some-one/polite", files_in(adapter.save()) | {"optimizer.pt": b"unneeded"})
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "*")
    try:
        assert b"--lora polite" in programs.run("pull", "some-one/polite").stderr
    finally:
        hub.close()
    answers = [programs.run(*ASK, "-m", qwen, "--lora", name).stdout for name in ("some-one/polite", "adapter")]
    assert answers[0] == answers[1]


def with_config(**changes):
    return lambda folder: edit_json(folder / "adapter_config.json", lambda config: config.update(changes))


def with_tensors(change):
    return lambda folder: write_stored(folder / WEIGHTS, change(read_stored(folder / WEIGHTS)))


def with_names(old, new):
    return with_tensors(lambda tensors: {name.replace(old, new): each for name, each in tensors.items()})


def with_pair(a_shape, b_shape):
    pair = {
        f"{MODULE}.lora_{letter}.weight": as_stored(np.ones(shape))
        for letter, shape in zip("AB", (a_shape, b_shape), strict=True)
    }
    return with_tensors(lambda tensors: tensors | pair)


FAULTS = {
    "DoRA (use_dora) is not supported": with_config(use_dora=True),
    "its peft_type is IA3": with_config(peft_type="IA3"),
    "initialised with pissa": with_config(init_lora_weights="pissa"),
    "rank 8, but its tensors have rank 3": with_config(r=8),
    "lora_alpha must be a number": with_config(lora_alpha="32"),
    "must be a regular expression": with_config(alpha_pattern={"(": 1}),
    "does not say how its LoRA is scaled": lambda folder: (folder / "adapter_config.json").unlink(),
    "is of LoRA in kohya's": with_names("lora_A", "lora_down"),
    "is of LoKr": with_names("lora_A.weight", "lokr_w1"),
    "the adapter is incomplete": with_tensors(lambda tensors: dict(list(tensors.items())[1:])),
    "holds several adapters (one, two)": with_tensors(
        lambda tensors: {
            name.replace(".weight", f".{own}.weight"): each for name, each in tensors.items() for own in ("one", "two")
        }
    ),
    "changes model.norm.weight twice": with_tensors(
        lambda tensors: (
            tensors | {f"model.norm.modules_to_save.{own}.weight": as_stored(np.ones(WIDTH)) for own in "ab"}
        )
    ),
    "no LoRA pair": with_pair((3, 5), (7, 2)),
    "an adapter for another model": with_pair((3, 5), (7, 3)),
    "model.layers.90.": with_names("layers.0.", "layers.90."),
    WEIGHTS: lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-9]),
}


@pytest.mark.shared_daemon
def test_what_cannot_be_applied_is_refused_with_the_cause(sanitized, qwen, adapter):
    for number, (cause, spoil) in enumerate(FAULTS.items()):
        spoil(folder := adapter.save(f"adapter{number}"))
        assert cause in sanitized.refusal(*ASK, "-m", qwen, "--lora", folder)
    with_config(base_model_name_or_path="some-one/base")(folder := adapter.save())
    refusal = sanitized.refusal("imagine", "3", "-m", checkpoint("tiny", "llamagen"), "--lora", folder)
    assert ("for another model" in refusal, refusal.endswith("trained on, some-one/base")) == (True, True)
    for given in [f"--lora={folder}:101"], [f"--lora={folder}:nan"], [f"--lora={folder}"] * 9:
        assert "at most 8 of NAME[:STRENGTH]" in sanitized.refusal(*ASK, "-m", qwen, *given)
    sanitized.run(*ASK, "-m", qwen, "--lora", folder)
