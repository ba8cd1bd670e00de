"""Checkpoints as trainers save them. Equal fingerprints show that the same tensors were found under the same names."""

import json
import shutil
from pathlib import Path

import pytest

from harness import read_stored, write_stored
from harness.checkpoints import part_of, shifted, text_model, write_torch

WEIGHTS = "model.safetensors"
COUNTER = ("F32", [], bytes(4))
MATRIX = ("F32", [2, 2], bytes(16))


@pytest.fixture
def trained(tiny):
    return read_stored(tiny / WEIGHTS)


@pytest.fixture
def averaged(trained):
    return trained | shifted(trained, "proj_out.")


@pytest.fixture
def run(model_copy):
    """A folder with a config and a tokenizer, for a trainer to save its weights in."""
    (model_copy / WEIGHTS).unlink()
    return model_copy


def inspected(programs, model):
    return json.loads(programs.run("inspect", model, "--json").stdout)


@pytest.fixture
def fingerprint(programs, tiny):
    def of(tensors):
        write_stored(Path(shutil.copytree(tiny, "plain", dirs_exist_ok=True), WEIGHTS), tensors)
        return inspected(programs, Path("plain").absolute())["fingerprint"]

    return of


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def in_keys(first, second, prefix=""):
    def save(folder, trained, averaged):
        def wrap(state):
            optimiser = {"state": {0: {"exp_avg": state["moment"]}}}
            return {first: part_of(state, "1"), second: part_of(state, "2"), "optimizer": optimiser, "epoch": 3}

        write_torch(folder / "last.pt", under("1", trained) | under(f"2{prefix}", averaged) | {"moment": MATRIX}, wrap)

    return save


def in_attributes(first, second, counter="step", rename=lambda name: name):
    def save(folder, trained, averaged):
        both = under(first, trained) | {second + rename(name): tensor for name, tensor in averaged.items()}
        write_torch(folder / "last.ckpt", both | {counter: COUNTER}, lambda state: {"state_dict": state})

    return save


def as_lit_ema(prefix):
    """It has only the tensors that are trained."""
    save = in_attributes(prefix, "model_ema.", "model_ema.num_updates", lambda name: name.replace(".", ""))
    return lambda folder, trained, averaged: save(folder, trained, under("proj_", part_of(averaged, "proj_")))


def in_files(folder, trained, averaged):
    write_stored(folder / WEIGHTS, trained)
    write_stored(folder / "ema.safetensors", averaged)


SETS = {
    "LlamaGen": (in_keys("model", "ema"), "model", "ema"),
    "timm": (in_keys("state_dict", "state_dict_ema", "module."), "state_dict", "state_dict_ema"),
    "no usual key": (in_keys("net", "net_ema"), "net", "net_ema"),
    "ema-pytorch": (in_attributes("online_model.", "ema_model."), "online_model", "ema_model"),
    "Lightning": (in_attributes("model._orig_mod.", "ema.module."), "model", "ema"),
    "LitEma of an attribute": (as_lit_ema("model."), "model", "model_ema"),
    "LitEma of the module": (as_lit_ema(""), "default", "model_ema"),
    "BAGEL": (in_files, "model", "ema"),
}
QUICK = "timm", "Lightning", "LitEma of the module"


@pytest.mark.parametrize(
    ("save", "usual", "other"),
    [pytest.param(*case, id=name, marks=[] if name in QUICK else pytest.mark.slow) for name, case in SETS.items()],
)
def test_the_trained_weights_are_used_until_another_set_is_chosen(
    save, usual, other, sanitized, run, trained, averaged, fingerprint
):
    save(run, trained, averaged)
    default = inspected(sanitized, run)
    assert (default["fingerprint"], default["unexpected"]) == (fingerprint(trained), [])
    assert f"using {usual}, and not {other}." in default["note"]
    said = sanitized.run("models", "add", "mine", run, "--weights", other).stderr.decode()
    assert f"set in use   {other}\nother sets   {usual}\n" in said
    chosen = inspected(sanitized, "mine")
    assert (chosen["fingerprint"], "note" in chosen) == (fingerprint(averaged), False)


def test_a_job_says_which_set_it_uses(programs, run, trained, averaged):
    in_files(run, trained, averaged)
    assert b"using model, and not ema" in programs.run("ask", "x", "-m", run, "--max-tokens", 1).stderr


def test_a_choice_that_is_unmet_or_in_doubt_is_refused(sanitized, tiny, run, trained, averaged):
    assert "only one set of weights" in sanitized.refusal("models", "add", "x", tiny, "--weights", "ema")
    in_attributes("policy.", "reference.")(run, trained, averaged)
    for flags in [], ["--weights", "policy,reference"]:
        assert "several sets of weights (policy, reference)" in sanitized.refusal("models", "add", "x", run, *flags)
    in_keys("model", "model_ema")(run, trained, averaged)
    line = sanitized.refusal("models", "add", "x", run / "last.pt", "--weights", "ema")
    assert 'no set of weights called "ema"; give --weights one of model, model_ema' in line


def test_a_file_and_a_set_in_it_are_chosen_together(sanitized, run, trained, averaged, fingerprint):
    in_keys("model", "ema")(run, trained, trained)
    (run / "last.pt").rename(run / "best.pt")
    in_keys("model", "ema")(run, trained, averaged)
    assert "several sets of weights (best, last)" in sanitized.refusal("inspect", run)
    sanitized.run("models", "add", "mine", run, "--weights", "last,ema")
    assert inspected(sanitized, "mine")["fingerprint"] == fingerprint(averaged)


def test_wrappers_are_dropped_anywhere_in_the_names_of_shards(sanitized, run, trained, fingerprint):
    def wrapped(name):
        name = name.replace("llm.", "llm._orig_mod.").replace("mar.", "mar.module.")
        return "_orig_mod." + name.replace("layers.1.", "layers.1._fsdp_wrapped_module._checkpoint_wrapped_module.")

    write_stored(run / "shard.safetensors", {wrapped(name): tensor for name, tensor in trained.items()})
    places = {wrapped(name): "shard.safetensors" for name in trained}
    (run / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": places}))
    assert inspected(sanitized, run)["fingerprint"] == fingerprint(trained)


def test_a_bare_fine_tune_is_found_under_its_attribute(sanitized, tiny, trained, averaged, fingerprint):
    write_stored("tuned.safetensors", under("net.", shifted(trained, "proj_out.")) | {"loss_fn.weight": MATRIX})
    assert b"set in use   net\n" in sanitized.run("models", "add", "t", "tuned.safetensors", "--base", tiny).stderr
    assert inspected(sanitized, "t")["fingerprint"] == fingerprint(averaged)


def test_the_counter_of_an_averaged_model_is_allowed(programs, tiny, trained):
    write_stored("swa.safetensors", under("module.", shifted(trained, "proj_out.")) | {"n_averaged": COUNTER})
    programs.run("models", "add", "swa", "swa.safetensors", "--base", tiny)
    assert inspected(programs, "swa")["unexpected"] == ["n_averaged"]


def test_an_attribute_beside_unknown_weights_must_be_chosen(sanitized, run, trained, fingerprint):
    write_stored(run / WEIGHTS, under("net.", trained) | {"projector.weight": MATRIX})
    line = sanitized.refusal("inspect", run)
    assert all(part in line for part in ("such as projector.weight,", "--weights net")), line
    sanitized.run("models", "add", "mine", run, "--weights", "net")
    assert inspected(sanitized, "mine")["fingerprint"] == fingerprint(trained)


def test_a_missing_tensor_is_shown_beside_the_nearest_that_was_found(sanitized, run, trained):
    write_stored(run / WEIGHTS, {name.replace("llm.model.norm", "llm.model.ln_f"): t for name, t in trained.items()})
    line = sanitized.refusal("ask", "x", "-m", run)
    assert all(part in line for part in ("lacks tensor llm.model.norm.weight", "nearest is llm.model.ln_f.weight"))


def save_step(run, number, tensors, name="mp_rank_00_model_states.pt"):
    step = run / f"global_step{number}"
    step.mkdir(exist_ok=True)
    write_torch(step / name, tensors, lambda state: {"module": state, "frozen_param_fragments": state})
    (step / "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt").write_text("not weights")
    (run / "latest").write_text(step.name)
    return step


def test_a_deepspeed_folder_gives_its_latest_step(sanitized, tiny, run, trained, averaged, fingerprint):
    first = save_step(run, 9, trained)
    (run / "rng_state_0.pth").write_text("not weights")
    sanitized.run("models", "add", "linked", run)
    sanitized.run("models", "add", "step", first, "--base", tiny)
    save_step(run, 10, averaged)
    latest = inspected(sanitized, run)
    assert (latest["fingerprint"], "note" in latest) == (fingerprint(averaged), False)
    assert {inspected(sanitized, name)["fingerprint"] for name in ("linked", "step")} == {fingerprint(trained)}
    sanitized.run("models", "remove", "linked")
    assert (run / "latest").read_text() == "global_step10"


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("zero_pp_rank_0_mp_rank_00_model_states.pt", "python zero_to_fp32.py . OUT --tag global_step1"),
        ("mp_rank_01_model_states.pt", "export the whole model"),
    ],
)
def test_partitioned_weights_are_refused_with_the_fix(name, remedy, sanitized, run):
    step = save_step(run, 1, {"x": MATRIX}, name)
    for path in run, step, step / name:
        assert remedy in sanitized.refusal("inspect", path)


def test_folders_with_no_whole_weights_are_refused_with_the_fix(sanitized, run):
    (run / "__0_0.distcp").touch()
    assert "dcp_to_torch" in sanitized.refusal("inspect", run)
    (run / "latest").write_text("../elsewhere\n")
    assert '"../elsewhere", which is no folder beside it' in sanitized.refusal("inspect", run)


def test_a_resized_vocabulary_needs_its_head_unless_that_is_tied(programs, tiny):
    base = text_model(tiny, "base")
    names = "model.embed_tokens.weight", "lm_head.weight"
    dtype, (rows, width), data = read_stored(base / WEIGHTS)[names[0]]
    resized = dtype, [rows + 3, width], data + bytes(3 * len(data) // rows)
    write_stored("both.safetensors", dict.fromkeys(names, resized))
    write_stored("input.safetensors", {names[0]: resized})
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"vocab_size": rows, "tie_word_embeddings": False}))
    said = programs.run("models", "add", "both", "both.safetensors", "--base", base).stderr
    assert b"larger than the base's, whose tokenizer is in use" in said
    line = programs.refusal("models", "add", "input", "input.safetensors", "--base", base)
    assert f"has {rows + 3} rows in {names[0]}, and would borrow a {names[1]} of {rows};" in line
    (base / "config.json").write_text(json.dumps(config | {"vocab_size": rows, "tie_word_embeddings": True}))
    programs.run("models", "add", "input", "input.safetensors", "--base", base)
    both, tied = (programs.run("ask", "x", "-m", m, "--max-tokens", 4, "--seed", 1).stdout for m in ("both", "input"))
    assert both == tied != b""
