"""Checkpoints in each layout that should load, and in each way of being broken."""

import json
import shutil

import numpy as np
import pytest

from harness import SMALL, checkpoint, edit_json, random_picture, read_stored, record_of, write_stored

pytestmark = pytest.mark.shared_daemon

WEIGHTS = "model.safetensors"


def widened(data):
    return (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4")


def write_shards(folder, tensors):
    (folder / WEIGHTS).unlink()
    places = {name: f"model-0000{1 + i % 3}-of-00003.safetensors" for i, name in enumerate(tensors)}
    for number, shard in enumerate(sorted(set(places.values()))):
        write_stored(folder / shard, {name: t for name, t in tensors.items() if places[name] == shard}, number)
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": places}))


def latent_and_picture(programs, model):
    traced = programs.trace("imagine", "a fox", "-m", model, *SMALL, "--seed", 1)
    return traced["latent"].tobytes(), traced["image.0"].tobytes()


@pytest.mark.parametrize("dtype", ["F32", "F16"])
@pytest.mark.own_daemon
def test_wider_and_misaligned_weights_give_the_same_bytes(dtype, sanitized, model_copy):
    # Only values that all three types hold exactly.
    exact = {}
    for name, (_, shape, data) in read_stored(model_copy / WEIGHTS).items():
        values = widened(data)
        exact[name] = shape, np.where(values.astype("<f2") == values, values, np.float32(0))
    narrow = {
        name: ("BF16", shape, (v.view("<u4") >> 16).astype("<u2").tobytes()) for name, (shape, v) in exact.items()
    }
    write_stored(model_copy / WEIGHTS, narrow)
    expected = latent_and_picture(sanitized, model_copy)
    stored = {
        name: (dtype, shape, v.astype("<f4" if dtype == "F32" else "<f2").tobytes())
        for name, (shape, v) in exact.items()
    }
    write_stored(model_copy / WEIGHTS, stored, misalignment=3)
    assert latent_and_picture(sanitized, model_copy) == expected


@pytest.mark.own_daemon
def test_shards_give_the_same_bytes_and_fingerprint(sanitized, tiny, model_copy):
    write_shards(model_copy, read_stored(model_copy / WEIGHTS))
    (model_copy / "stray.safetensors").write_bytes(b"not in the index")
    assert latent_and_picture(sanitized, model_copy) == latent_and_picture(sanitized, tiny)
    assert sanitized.run("inspect", model_copy).stdout == sanitized.run("inspect", tiny).stdout


def shard_without(name):
    """The index still names the tensor."""

    def change(folder):
        write_shards(folder, read_stored(folder / WEIGHTS))
        shard = folder / json.loads((folder / f"{WEIGHTS}.index.json").read_text())["weight_map"][name]
        write_stored(shard, {n: t for n, t in read_stored(shard).items() if n != name})

    return change


def test_an_index_may_name_an_output_layer_that_no_shard_holds_only_if_it_is_tied(sanitized, model_copy):
    shard_without("llm.lm_head.weight")(model_copy)
    set_llm("tie_word_embeddings", True)(model_copy)
    sanitized.run("ask", "x", "-m", model_copy, "--max-tokens", 1)
    set_llm("tie_word_embeddings", False)(model_copy)
    assert "lack tensor llm.lm_head.weight" in sanitized.refusal("ask", "x", "-m", model_copy)


@pytest.mark.own_daemon
def test_a_base_does_not_make_up_for_what_an_index_names(sanitized, tiny, model_copy):
    shard_without("llm.model.embed_tokens.weight")(model_copy)
    line = sanitized.refusal("models", "add", "mine", model_copy, "--base", tiny)
    assert "lack tensor llm.model.embed_tokens.weight" in line


def test_visual_components_alone_only_reconstruct(sanitized, tmp_path):
    tensors = read_stored(checkpoint("tiny-visual") / WEIGHTS)
    model = tmp_path / "visual"
    model.mkdir()
    for part in ("mar", "vae", "proj"):
        write_stored(model / f"{part}.safetensors", {name: t for name, t in tensors.items() if name.startswith(part)})
    random_picture(35, 20).save("in.png")
    sanitized.run("reconstruct", "in.png", "-m", model, "-o", "out.png")
    assert record_of("out.png")["job"]["images"] == ["in.png"]
    for task in ("imagine", "ask"):
        assert "visual components alone" in sanitized.refusal(task, "x", "-m", model)
    summary = json.loads(sanitized.run("inspect", model, "--json").stdout)
    assert (summary["tasks"], summary["missing"], summary["unexpected"]) == (
        ["reconstruct", "encode", "decode"],
        [],
        [],
    )


def test_inspect_lists_all_that_is_missing_or_unexpected(sanitized, model_copy):
    tensors = read_stored(model_copy / WEIGHTS)
    gone = ["llm.model.layers.1.mlp.up_proj.weight", "mar.mask_token", "vae.decoder.conv_out.bias"]
    tensors["extra\x1b"] = [tensors.pop(name) for name in gone][0]
    write_stored(model_copy / WEIGHTS, tensors)
    summary = json.loads(sanitized.run("inspect", model_copy, "--json", status=2).stdout)
    assert (summary["family"], sorted(summary["missing"]), summary["unexpected"]) == ("harmon", gone, ["extra\x1b"])
    assert b"extra\\x1b" in sanitized.run("inspect", model_copy, status=2).stdout


def test_any_tensor_that_is_missing_or_misshapen_is_named(programs, model_copy):
    tensors = read_stored(model_copy / WEIGHTS)
    optional = {"mar.class_emb.weight", "llm.lm_head.weight"}
    for name in np.random.default_rng(1).choice(sorted(set(tensors) - optional), 25, replace=False):
        dtype, shape, data = tensors[name]
        for broken in ({n: t for n, t in tensors.items() if n != name}, tensors | {name: (dtype, [1, *shape], data)}):
            write_stored(model_copy / WEIGHTS, broken)
            line = programs.run("inspect", model_copy, status=2).stderr.decode()
            assert f"tensor {name}" in line
            assert WEIGHTS in line


def rewrite(file, change):
    return lambda folder: (folder / file).write_bytes(change((folder / file).read_bytes()))


def remove(file):
    return lambda folder: (folder / file).unlink()


def set_llm(key, value):
    return lambda folder: edit_json(folder / "config.json", lambda config: config["llm"].update({key: value}))


def set_tokenizer(change):
    return lambda folder: edit_json(folder / "tokenizer.json", change)


def set_tensor(name, dtype, shape, size):
    return lambda folder: write_stored(
        folder / WEIGHTS, read_stored(folder / WEIGHTS) | {name: (dtype, shape, bytes(size))}
    )


def lose_a_shard(folder):
    write_shards(folder, read_stored(folder / WEIGHTS))
    (folder / "model-00002-of-00003.safetensors").unlink()


def escape_the_folder(folder):
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": {"a": f"../{WEIGHTS}"}}))


BREAKAGES = {
    "no weights": (remove(WEIGHTS), [WEIGHTS]),
    "empty": (rewrite(WEIGHTS, lambda data: b""), [WEIGHTS, "empty"]),
    "cut in the data": (rewrite(WEIGHTS, lambda data: data[:-1]), [WEIGHTS, "cut short", "tensor vae."]),
    "cut in the header": (rewrite(WEIGHTS, lambda data: data[:500]), [WEIGHTS, "cut short"]),
    "cut in the length": (rewrite(WEIGHTS, lambda data: data[:5]), [WEIGHTS, "cut short"]),
    "a web page": (rewrite(WEIGHTS, lambda data: b"<html>Sign in</html>"), [WEIGHTS, "not a safetensors file"]),
    "a pointer": (rewrite(WEIGHTS, lambda data: b"version https://git-lfs.github.com/spec/v1\n"), ["git lfs pull"]),
    "a damaged header": (rewrite(WEIGHTS, lambda data: data[:60] + b"\xff" + data[61:]), [WEIGHTS]),
    "a lost shard": (lose_a_shard, ["model-00002-of-00003.safetensors", "No such file"]),
    "lost embeddings": (shard_without("llm.model.embed_tokens.weight"), ["lacks tensor llm.model.embed_tokens.weight"]),
    "a lost bias": (shard_without("llm.model.layers.0.self_attn.q_proj.bias"), ["q_proj.bias", "index.json places"]),
    "a shard elsewhere": (escape_the_folder, ["index.json", "own folder"]),
    "two copies": (
        lambda folder: shutil.copy(folder / WEIGHTS, folder / "b.safetensors"),
        ["several sets of weights (b, model)", "--weights"],
    ),
    "a stray shard": (
        lambda folder: write_stored(folder / "b.safetensors", {"mar.fake_latent": ("BF16", [1, 96], bytes(192))}),
        ["in both", "b.safetensors"],
    ),
    "another family": (lambda folder: write_stored(folder / WEIGHTS, {"a": ("U8", [1], b"x")}), ["known model family"]),
    "wrong shape": (
        set_tensor("mar.decoder_embed.weight", "BF16", [96, 95], 96 * 95 * 2),
        ["mar.decoder_embed.weight", "[96, 95]", "[96, 96]"],
    ),
    "wrong size": (set_tensor("mar.fake_latent", "BF16", [1, 96], 7), ["mar.fake_latent", "7 bytes"]),
    "wrong type": (set_tensor("mar.fake_latent", "I8", [1, 96], 96), ["mar.fake_latent", "I8"]),
    "no config": (remove("config.json"), ["config.json is missing"]),
    "cut config": (rewrite("config.json", lambda data: data[:200]), ["config.json", "line"]),
    "another width": (set_llm("hidden_size", 896), ["config.json", "llm.hidden_size is 896", "144"]),
    "another depth": (set_llm("num_hidden_layers", 24), ["config.json", "llm.num_hidden_layers"]),
    "no heads": (set_llm("num_attention_heads", 0), ["config.json", "llm.num_attention_heads"]),
    "uneven heads": (set_llm("num_attention_heads", 500), ["config.json", "llm.num_attention_heads"]),
    "other key heads": (set_llm("num_key_value_heads", 3), ["k_proj.weight"]),
    "scaled positions": (set_llm("rope_scaling", {"type": "yarn"}), ["llm.rope_scaling"]),
    "no tokenizer": (remove("tokenizer.json"), ["tokenizer.json"]),
    "cut tokenizer": (rewrite("tokenizer.json", lambda data: data[:-50]), ["tokenizer.json", "not valid JSON"]),
    "another normaliser": (
        set_tokenizer(lambda t: t.update(normalizer={"type": "NFKC"})),
        ["tokenizer.json", "normalizer"],
    ),
    "a nested normaliser": (
        set_tokenizer(
            lambda t: t.update(normalizer={"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]})
        ),
        ["tokenizer.json", "normalizer, Lowercase"],
    ),
    "no splitting": (
        set_tokenizer(lambda t: t.update(pre_tokenizer={"type": "Sequence", "pretokenizers": []})),
        ["tokenizer.json", "pre_tokenizer"],
    ),
    "a stray merge": (set_tokenizer(lambda t: t["model"]["merges"].append("no such")), ["tokenizer.json", "no such"]),
    "too many ids": (set_tokenizer(lambda t: t["model"]["vocab"].update(zzz=9000)), ["9001 ids", "embed_tokens"]),
    "no end of turn": (set_tokenizer(lambda t: t.update(added_tokens=[])), ["<|im_end|>"]),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_checkpoint_gets_one_line_that_names_the_fault(breakage, sanitized, model_copy):
    damage, expected = BREAKAGES[breakage]
    damage(model_copy)
    line = sanitized.refusal("imagine", "x", "-m", model_copy, *SMALL, "-o", "out.png")
    assert all(part in line for part in expected), line


def test_a_path_that_is_no_model_folder_is_refused(sanitized, tiny):
    assert "give the model's folder" in sanitized.refusal("ask", "x", "-m", tiny / "config.json")
    assert "no/such: No such file" in sanitized.refusal("ask", "x", "-m", "./no/such")
    assert 'no model "no/such"' in sanitized.refusal("ask", "x", "-m", "no/such")


def test_weights_that_are_not_numbers_fail_the_job(sanitized, model_copy):
    tensors = read_stored(model_copy / WEIGHTS)
    write_stored(model_copy / WEIGHTS, tensors | {"llm.model.norm.weight": ("BF16", [144], b"\xc0\x7f" * 144)})
    assert "not finite" in sanitized.refusal("imagine", "x", "-m", model_copy, *SMALL, "-q", status=1)
    assert "not finite" in sanitized.refusal("ask", "x", "-m", model_copy, status=1)


def test_a_model_s_own_files_set_its_defaults(sanitized, model_copy):
    edit_json(model_copy / "config.json", lambda config: config["mar"].update(num_sampling_steps="3"))
    settings = {"defaults": {"imagine": {"width": 32, "height": 16, "steps": 2}}, "note": "Draws only foxes."}
    (model_copy / "latent.json").write_text(json.dumps(settings))
    result = sanitized.run("imagine", "x", "-m", model_copy, "--height", 48, "-o", "out.png")
    assert record_of("out.png")["job"].items() >= {"width": 32, "height": 48, "steps": 2, "diffusion_steps": 3}.items()
    assert b"Draws only foxes." in result.stderr
    assert b"default: 32)" in sanitized.run("imagine", "--help", "-m", model_copy).stdout
    for bad, expected in [({"defaults": {"imagine": {"width": 33}}}, "width must be"), ({"default": {}}, '"default"')]:
        (model_copy / "latent.json").write_text(json.dumps(bad))
        line = sanitized.refusal("imagine", "x", "-m", model_copy)
        assert "latent.json" in line
        assert expected in line
