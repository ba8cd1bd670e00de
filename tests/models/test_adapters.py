"""LoRA adapters in every family, against weights that were merged by hand."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import (
    CONFORMANCE,
    checkpoint,
    edit_json,
    read_stored,
    relative_error,
    wait_until,
    weight_mappings,
    write_stored,
)
from harness.adapters import Adapter, first_logits, is_layer, is_projection, merged, parts_of
from harness.checkpoints import text_model
from models.test_rescaling import CASES as OUTLIER_CASES
from models.test_rescaling import with_outliers

pytestmark = pytest.mark.shared_daemon

QUICK = ["harmon/imagine-guided", "llamagen/text", "chameleon/edit", "bagel/edit", "breeze/clone", "smolvlm/ask-wide"]
SLOW = ["harmon/ask-wide", "llamagen/class-24", "chameleon/ask-swin", "bagel/ask-picture", "vae/reconstruct"]
CASES = [*QUICK, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW)]


class Case:
    def __init__(self, case):
        self.family, name = case.split("/")
        self.folder = CONFORMANCE / self.family / "cases" / name
        self.recipe = json.loads((self.folder / "case.json").read_text())["recipe"]

    def trace(self, programs, model, precision, *adapters, options=()):
        noise = [f"--noise={path}" for path in self.folder.glob("noise.safetensors")]
        job = ["run", "-m", model, "--job", self.folder / "job.json", *noise, "--precision", precision, *options]
        return programs.trace(*job, *(f"--lora={adapter}" for adapter in adapters))


def assert_as_merged(programs, case, *options, **kinds):
    """Each part of the model gets an adapter of its own, whose names therefore lack the part's prefix."""
    model = checkpoint(case.recipe, case.family)
    adapters = [Adapter(model, part=part, **kinds) for part in parts_of(model)]
    folders = [adapter.save(f"adapter{number}") for number, adapter in enumerate(adapters)]
    plain = case.trace(programs, model, "f32", options=options)  # first, so that it fills the caches
    got = case.trace(programs, model, "f32", *folders, options=options)
    expected = case.trace(programs, merged(model, *((each, 1) for each in adapters)), "f32", options=options)
    assert got.keys() == expected.keys()
    assert any(
        plain[name].shape != want.shape or relative_error(plain[name], want) > 0.05 for name, want in expected.items()
    )
    for name, want in expected.items():
        if want.dtype.kind == "f":
            assert relative_error(got[name], want) < 1e-4, name
        else:
            assert got[name].tolist() == want.tolist(), name


@pytest.mark.parametrize("case", CASES)
def test_pairs_on_every_layer_give_what_merged_weights_do(case, programs):
    assert_as_merged(programs, Case(case))


@pytest.mark.parametrize("case", [*QUICK, *SLOW])
@pytest.mark.slow
def test_so_does_every_tensor_when_it_is_saved_whole(case, programs):
    def has_pair(name, weight):
        return is_layer(name, weight) and ".0." in name

    assert_as_merged(programs, Case(case), pairs=has_pair, saved=lambda name, weight: "inv_freq" not in name, size=0.1)


@pytest.mark.parametrize("case", ["smolvlm/ask-wide", "harmon/imagine-guided"])
@pytest.mark.slow
@pytest.mark.own_daemon
def test_so_they_do_on_the_emulated_gpu(case, programs_in):
    assert_as_merged(programs_in("emulated"), Case(case), "--device=cuda", saved=lambda name, weight: "norm" in name)


def in_layer(name, weight):
    return "layers." in name


class Outliers(Case):
    """A model whose channels int4 rescales, and an adapter for its projections, norms and biases."""

    def __init__(self, case):
        super().__init__(case)
        heads, (self.traced,) = OUTLIER_CASES[case]
        self.model = with_outliers(self.family, self.recipe, heads).save()
        self.part = "ema.safetensors" if self.family == "bagel" else "model*.safetensors"
        self.adapter = Adapter(self.model, is_projection, in_layer, self.part, size=0.6)

    def first_row(self, programs, model, precision, *adapters):
        return self.trace(programs, model, precision, *adapters)[self.traced][:1]


@pytest.mark.parametrize("case", OUTLIER_CASES)
@pytest.mark.slow
def test_at_int4_an_adapter_drifts_about_as_far_as_merged_weights_do(case, programs):
    case = Outliers(case)
    by_hand = merged(case.model, (case.adapter, 1))
    exact, rounded = (case.first_row(programs, by_hand, precision) for precision in ("f32", "int4"))
    plain, got = (case.first_row(programs, case.model, "int4", *each) for each in ([], [case.adapter.save()]))
    assert relative_error(got, exact) < 1.5 * relative_error(rounded, exact) < relative_error(plain, exact) / 2


@pytest.mark.parametrize("case", OUTLIER_CASES)
@pytest.mark.slow
def test_with_no_rounding_left_it_follows_the_rescaled_channels_closely(case, programs):
    """A second adapter replaces the layers' matrices, which leaves of int4 only its scales."""
    case = Outliers(case)
    whole = Adapter(
        case.model,
        lambda name, weight: is_projection(name, weight) and "layers.0." in name,
        in_layer,
        case.part,
        size=0.1,
    )
    whole.tensors |= {f"base_model.model.{name}": 1.1 * weight for name, weight in whole.paired.items()}
    whole.changes |= {name: whole.changes[name] + 0.1 * weight for name, weight in whole.paired.items()}
    exact = case.first_row(programs, merged(case.model, (case.adapter, 1), (whole, 1)), "f32")
    got = case.first_row(programs, case.model, "int4", case.adapter.save(), whole.save("whole"))
    print(relative_error(got, exact))
    assert relative_error(got, exact) < 0.05


@pytest.fixture
def qwen(tiny):
    return text_model(tiny, "qwen")


def test_several_adapters_add_up_by_their_strengths(sanitized, qwen):
    def has_norms(name, weight):
        return "norm" in name

    first, second = Adapter(qwen, saved=has_norms), Adapter(qwen, is_projection, has_norms, rank=70, seed=1)
    given = ["--lora", f"{first.save('first')}:0.5", "--lora", f"{second.save('second')}:-1.25"]
    expected = first_logits(sanitized, merged(qwen, (first, 0.5), (second, -1.25)))
    assert relative_error(first_logits(sanitized, qwen, *given), expected) < 1e-4
    assert relative_error(first_logits(sanitized, qwen, "--lora", "first:0"), first_logits(sanitized, qwen)) < 1e-6


def test_ranks_and_alphas_follow_their_patterns_and_rslora(programs, qwen):
    """The pairs are the same as before; only the config changes what they are worth."""
    adapter = Adapter(qwen, is_projection, rank=4)
    narrow = Adapter(qwen, lambda name, weight: name.endswith("down_proj.weight"), rank=1)
    adapter.tensors |= narrow.tensors
    adapter.changes |= narrow.changes
    adapter.config |= {
        "use_rslora": True,
        "rank_pattern": {"down_proj": 1},
        "alpha_pattern": {r"layers\.1\.self_attn\.._proj": 3},
    }
    for name in adapter.changes:
        alpha, rank = 3 if "layers.1.self_attn" in name else 8, 1 if "down_proj" in name else 4
        adapter.changes[name] *= alpha / np.sqrt(rank) / 2
    expected = first_logits(programs, merged(qwen, (adapter, 1)))
    assert relative_error(first_logits(programs, qwen, "--lora", adapter.save()), expected) < 1e-4


def test_a_pair_on_tied_embeddings_leaves_the_head_as_it_was(programs, qwen):
    tensors = read_stored(qwen / "model.safetensors")
    table = tensors["model.embed_tokens.weight"]
    del tensors["lm_head.weight"]
    write_stored(qwen / "model.safetensors", tensors)
    edit_json(qwen / "config.json", lambda config: config.update(tie_word_embeddings=True))
    adapter = Adapter(qwen, lambda name, weight: "embed_tokens" in name)
    a, b = adapter.tensors.values()
    adapter.tensors = {"model.embed_tokens.lora_embedding_A": b.T, "model.embed_tokens.lora_embedding_B": a.T}
    by_hand = merged(qwen, (adapter, 1))
    write_stored(by_hand / "model.safetensors", read_stored(by_hand / "model.safetensors") | {"lm_head.weight": table})
    assert (
        relative_error(first_logits(programs, qwen, "--lora", adapter.save()), first_logits(programs, by_hand)) < 1e-4
    )


@pytest.mark.parametrize("precision", ["bf16", "int4"])
def test_an_adapter_applies_to_mlxs_quantised_weights(precision, programs):
    """The synthetic checkpoints differ in their values, so the adapter is checked against its own negative."""
    case, model = Case("breeze/mxfp4"), checkpoint("tiny-mxfp4", "breeze")
    adapter = Adapter(
        checkpoint("tiny", "breeze"), lambda name, weight: is_projection(name, weight) and "backbone" in name
    )
    folder = adapter.save()
    plain, adapted, undone = (
        case.trace(programs, model, precision, *each)["backbone_hidden"][:1]
        for each in ([], [folder], [folder, f"{folder}:-1"])
    )
    assert relative_error(undone, plain) < 0.05 < 0.2 < relative_error(adapted, plain)


@pytest.mark.parametrize("precision", ["bf16", pytest.param("int4", marks=pytest.mark.slow)])
def test_jobs_with_different_adapters_share_their_steps_and_keep_their_bytes(precision, start_daemon, qwen):
    daemon = start_daemon()
    kinds = [{}, {"rank": 16}, {"pairs": is_projection, "saved": lambda name, weight: weight.ndim == 1}]
    adapters = [[], *([str(Adapter(qwen, seed=seed, **kind).save(f"a{seed}"))] for seed, kind in enumerate(kinds))]
    adapters += [adapters[1], adapters[1] + adapters[2]]
    Path("rows.jsonl").write_text("".join(json.dumps({"lora": each, "seed": 1}) + "\n" for each in adapters))
    job = ["the red lake 12 " * 30, "-m", qwen, "--max-tokens", 400, "--temperature", 1, "--precision", precision]
    with daemon.stopped("text", once=lambda: True):
        batch = daemon.submit(*job, "--batch", "rows.jsonl")
        wait_until(lambda: [each["state"] for each in daemon.jobs(batch)] == ["running"] * len(adapters))
    together = daemon.hashes(batch)
    assert len({str(each) for each in together}) == len(adapters) - 1
    daemon.restart()
    alone = [
        daemon.hashes(daemon.submit(*job, "--seed", 1, *(f"--lora={name}" for name in each)))[0] for each in adapters
    ]
    assert together == alone
    assert len(weight_mappings(daemon.worker("text"))) == 1


@pytest.mark.slow
def test_a_picture_with_an_adapter_is_the_same_after_its_worker_dies(start_daemon):
    daemon, model = start_daemon(), checkpoint("tiny", "llamagen")
    job = ["3", "-m", model, "--width", 160, "--seed", 1, "--lora", Adapter(model).save()]
    expected = daemon.hashes(daemon.submit(*job))
    killed = daemon.submit(*job)
    with daemon.stopped("vae", once=lambda: daemon.job(killed)["progress"] > 0.3):
        daemon.kill_worker("text")
    assert (daemon.hashes(killed), daemon.job(killed)["attempts"]) == (expected, 2)
