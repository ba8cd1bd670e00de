"""Installed models: names, the default, fine-tunes and torch.save's files."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from harness import SMALL, Daemon, checkpoint, random_picture, read_stored, record_of, write_stored
from harness.checkpoints import call, part_of, text_model, write_torch


@pytest.fixture
def tensors(tiny):
    return read_stored(tiny / "model.safetensors")


def drawn(programs, model):
    return programs.trace("imagine", "a fox", "-m", model, *SMALL, "--seed", 1)["image.0"].tobytes()


def listed(programs, *arguments):
    return {model["name"]: model for model in json.loads(programs.run("models", "--json", *arguments).stdout)}


def model_used(programs, *arguments):
    programs.run(*arguments, "--report", "report.json", "-o", "results/")
    return json.loads(Path("report.json").read_text())["record"]["model"]


def test_the_default_is_the_first_model_that_suits_the_job(programs, tiny, monkeypatch):
    random_picture(16, 16).save("in.png")
    imagine, ask = ["imagine", "x", "--steps", 1, "--width", 16, "--height", 16], ["ask", "x", "--max-tokens", 1]
    assert model_used(programs, *imagine) == "starter"
    programs.run("models", "add", "words", text_model(tiny, "qwen"))
    assert model_used(programs, *ask) == "words"
    assert model_used(programs, *ask, "--image", "in.png") == model_used(programs, *imagine) == "starter"
    programs.run("models", "add", "Both", tiny)
    assert model_used(programs, *imagine) == "Both"
    assert b"using Both, and not words; --model" in programs.run(*ask).stderr
    assert "a different task in each of Both, words" in programs.refusal("run", "a fox")
    monkeypatch.setenv("LATENT_MODEL", "both")
    assert model_used(programs, *ask) == "Both"
    assert model_used(programs, *ask, "-m", "WORDS") == "words"


def test_a_task_that_the_starter_lacks_is_refused_with_its_cause(sanitized):
    assert "no installed model can speak; `latent pull`" in sanitized.refusal("speak", "x")
    sanitized.run("models", "add", "voice", checkpoint("tiny", "breeze"))
    assert 'speak has no field "width"' in sanitized.refusal("speak", "x", "--width", 16)


def test_the_list_of_models_keeps_its_columns(sanitized):
    sanitized.run("models", "add", "anole", checkpoint("tiny", "chameleon"))
    header, anole, starter = sanitized.run("models").stdout.decode().splitlines()
    assert header.index("TASKS") == anole.index("imagine") == starter.index("imagine")
    assert header.index("LICENCE") == anole.rindex("-")


def test_a_broken_model_is_named_and_passed_over_for_one_that_suits(sanitized, tiny, model_copy):
    sanitized.run("models", "add", "mine", model_copy)
    sanitized.run("models", "add", "other", tiny)
    shutil.rmtree(model_copy)
    assert "No such file" in listed(sanitized)["mine"]["error"]
    assert b"mine     cannot run: " in sanitized.run("models").stdout
    assert b"passing over the model mine" in sanitized.run("ask", "x", "--max-tokens", 1).stderr


def test_models_are_added_where_the_running_daemon_reads(sanitized, tiny, tmp_path):
    Path("shelf").mkdir()
    with Daemon(sanitized, tmp_path / "state", "--models", "shelf") as daemon:
        daemon("models", "add", "mine", tiny)
        daemon("imagine", "x", *SMALL, "-o", "out.png")
        assert b"harmon" in daemon("inspect", "mine")
    assert (record_of("out.png")["model"], Path("shelf/mine").is_dir()) == ("mine", True)
    assert list(listed(sanitized)) == ["starter"]


def test_a_fine_tune_borrows_what_it_lacks_and_says_so(sanitized, tiny, model_copy, tensors):
    tuned = {name: (t[0], t[1], t[2][2:] + t[2][:2]) for name, t in tensors.items() if name.startswith("proj_out.")}
    write_stored(model_copy / "model.safetensors", tensors | tuned)
    write_torch("tuned.pth", {f"module.{name}": t for name, t in tuned.items()}, lambda state: {"state_dict": state})
    assert "not those of a known model family" in sanitized.refusal("models", "add", "tuned", "tuned.pth")
    said = sanitized.run("models", "add", "tuned", "tuned.pth", "--base", tiny).stderr.decode()
    assert "its own      proj_out (4 tensors)\n" in said
    assert all(part in said.partition("borrowed")[2] for part in ("llm (", "mar (", "vae (", "config", "tokenizer"))
    assert drawn(sanitized, "tuned") == drawn(sanitized, model_copy) != drawn(sanitized, tiny)


def test_the_originals_load_with_a_stock_language_model_as_their_base(sanitized, tiny, tensors):
    lacking = ("vae.", "llm.model.norm.")
    write_torch("harmon.pth", {name: t for name, t in tensors.items() if not name.startswith(lacking)})
    write_torch("kl16.ckpt", part_of(tensors, "vae."), lambda state: {"model": state, "epoch": 3})
    sanitized.run("models", "add", "original", "harmon.pth", "kl16.ckpt", "--base", text_model(tiny, "qwen"))
    assert drawn(sanitized, "original") == drawn(sanitized, tiny)


def test_a_weight_file_is_a_model_with_the_files_beside_it(sanitized, tiny, model_copy, tensors):
    write_torch(model_copy / "epoch 2.PT", tensors)
    assert drawn(sanitized, model_copy / "epoch 2.PT") == drawn(sanitized, tiny)
    by_file, by_folder = (sanitized.run("inspect", path).stdout for path in (model_copy / "epoch 2.PT", tiny))
    assert by_file == by_folder


def test_a_torch_file_executes_nothing(sanitized, model_copy, tensors):
    (model_copy / "model.safetensors").unlink()
    write_torch(model_copy / "a.ckpt", tensors, lambda state: {"hook": call("os", "mkdir", "ran"), "model": state})
    sanitized.run("inspect", model_copy)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda t: write_torch("a.pt", t, compression=zipfile.ZIP_DEFLATED), "compressed archive"),
        (lambda t: write_torch("a.pt", t, lambda state: {"net": list(state.values())}), "holds no tensors by name"),
        (lambda t: write_torch("a.pt", {"a": ("F32", [9], bytes(8))}), "tensor a reaches past its storage"),
        (lambda t: Path("a.pt").write_bytes(b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46" + bytes(9)), "before PyTorch 1.6"),
        (lambda t: Path("a.pt").write_bytes(b"PK\3\4" + bytes(99)), "cut short or damaged"),
    ],
)
def test_a_torch_file_that_cannot_load_is_refused_by_name(write, expected, sanitized, tensors):
    write(tensors)
    assert expected in sanitized.refusal("inspect", "a.pt")


def test_a_listing_is_inspected_but_not_run(sanitized, tensors):
    visual = {name: {"dtype": t[0], "shape": t[1]} for name, t in tensors.items() if not name.startswith("llm.")}
    Path("listing.json").write_text(json.dumps(visual))
    summary = json.loads(sanitized.run("inspect", "listing.json", "--json").stdout)
    assert (summary["family"], summary["missing"], summary["unexpected"]) == ("harmon", [], [])
    assert summary["bytes"] == 2 * summary["parameters"] == sum(len(tensors[name][2]) for name in visual)
    assert 0 < summary["role_parameters"]["vae"] < summary["parameters"]
    assert "only lists tensors" in sanitized.refusal("reconstruct", "x.png", "-m", "listing.json")
    shards = {name: "a.safetensors" for name in [*tensors, "extra"] if name != "mar.mask_token"}
    Path("index.json").write_text(json.dumps({"weight_map": shards}))
    summary = json.loads(sanitized.run("inspect", "index.json", "--json", status=2).stdout)
    assert (summary["missing"], summary["unexpected"]) == (["mar.mask_token"], ["extra"])


def test_adding_and_removing_never_touch_people_s_files(sanitized, model_copy, tensors):
    write_stored("part.safetensors", {"mar.mask_token": tensors["mar.mask_token"]})
    sanitized.run("models", "add", "mine", model_copy)
    sanitized.run("models", "add", "tuned", "part.safetensors", "--base", "mine")
    folder = Path(listed(sanitized)["mine"]["path"]).parent
    shutil.copytree(model_copy, folder / "copied")
    for arguments, expected in [
        (["add", "MINE", model_copy], "there is a model called MINE already"),
        (["add", "starter", model_copy], "there is a model called starter already"),
        (["add", "../up", model_copy], "cannot name a model"),
        (["add", "other", model_copy, "part.safetensors"], "is a folder; give one folder, or files"),
        (["add", "other", "nothing.pt"], "there is no file nothing.pt"),
        (["add", "other", "part.safetensors", "--base", "nobody"], 'no model "nobody"'),
        (["remove", "mine"], "mine is the base of tuned"),
        (["remove", "copied"], "left alone"),
        (["remove", "starter"], "left alone"),
        (["remove", ".."], "not a model's name"),
    ]:
        assert expected in sanitized.refusal("models", *arguments)
    sanitized.run("models", "remove", "tuned", "mine")
    assert [path.name for path in folder.iterdir()] == ["copied"]
    sanitized.run("inspect", model_copy)
