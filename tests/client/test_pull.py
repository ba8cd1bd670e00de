"""`latent pull`, against a mock of the hub."""

import hashlib
import json
import os
import shutil
import signal
import threading
from pathlib import Path

import pytest

from harness import SMALL, TIMEOUT, checkpoint, edit_json, read_stored, read_until, record_of, wait_until, write_stored
from harness.checkpoints import part_of, text_model, write_torch
from harness.mock_hub import STALE_TOKEN, Hub, files_in, git_hash

REPOSITORY, WEIGHTS = "Some-One/Fox_Model", "model.safetensors"
CACHE = Path("home/.cache/huggingface/hub/models--Some-One--Fox_Model")
MODELS = Path("home/.local/share/latentd/models")
UNNEEDED = {"README.md": b"# Fox", "pytorch_model.bin": b"old", "onnx/model.safetensors": b"x", "vocab.json": b"{}"}


@pytest.fixture
def hub(tiny, monkeypatch):
    files = {name: (tiny / name).read_bytes() for name in (WEIGHTS, "config.json", "tokenizer.json")}
    hub = Hub(REPOSITORY, UNNEEDED | files)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "*")
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("temporary").absolute()))
    yield hub
    hub.close()


def cut_after(count, then=lambda: None):
    def fault(request, data, start):
        request.begin(206 if start else 200, len(data) - start)
        request.wfile.write(data[start : start + count])
        then()

    return fault


def starts(hub):
    return [start for path, start in hub.fetched if path == WEIGHTS]


def unfinished():
    return list(CACHE.glob("blobs/*.incomplete"))


def assert_installed(hub):
    assert (MODELS / "fox_model" / WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert not unfinished()


def test_only_the_needed_files_of_a_paged_listing_go_into_the_hub_s_layout(sanitized, hub):
    result = sanitized.run("pull", REPOSITORY)
    assert (result.stdout, b"licence: cc-by-nc-4.0" in result.stderr) == (b"fox_model\n", True)
    assert sorted(path for path, _ in hub.fetched) == ["config.json", WEIGHTS, "tokenizer.json"]
    snapshot = CACHE / "snapshots" / (CACHE / "refs/main").read_text()
    assert os.readlink(snapshot / WEIGHTS) == f"../../blobs/{hashlib.sha256(hub.files[WEIGHTS]).hexdigest()}"
    assert os.readlink(snapshot / "config.json") == f"../../blobs/{git_hash(hub.files['config.json'])}"
    for choice in ([], ["-m", REPOSITORY], ["-m", snapshot / WEIGHTS]):
        sanitized.run("imagine", "x", *SMALL, *choice, "-o", "out.png")
        assert record_of("out.png")["model"] == (WEIGHTS if snapshot / WEIGHTS in choice else "fox_model")
    assert b"cc-by-nc-4.0" in sanitized.run("models").stdout


def test_every_file_that_a_template_or_a_processor_may_need_is_fetched(programs, hub):
    names = ["chat_template.json", "special_tokens_map.json", "processor_config.json", "preprocessor_config.json"]
    hub.files |= dict.fromkeys(names, b"{}")
    programs.run("pull", REPOSITORY)
    assert [name for name in names if not (MODELS / "fox_model" / name).exists()] == []


def test_an_earlier_download_is_reused_unless_it_is_damaged(sanitized, hub, monkeypatch):
    monkeypatch.setenv("HF_HOME", "elsewhere")
    blob = Path("elsewhere/hub", CACHE.name, "blobs", hashlib.sha256(hub.files[WEIGHTS]).hexdigest())
    blob.parent.mkdir(parents=True)
    blob.write_bytes(hub.files[WEIGHTS])
    sanitized.run("pull", REPOSITORY)
    assert starts(hub) == []
    blob.write_bytes(hub.files[WEIGHTS][:-1] + b"?")
    sanitized.run("pull", REPOSITORY)
    assert starts(hub) == [0]
    assert_installed(hub)


def test_offline_only_the_cache_is_read(sanitized, hub, monkeypatch):
    sanitized.run("pull", REPOSITORY)
    hub.close()
    assert "set HF_HUB_OFFLINE=1" in sanitized.refusal("pull", REPOSITORY, status=1)
    monkeypatch.setenv("HF_HUB_OFFLINE", "TRUE")
    assert sanitized.run("pull", REPOSITORY, "--as", "second").stdout == b"second\n"
    assert "HF_HUB_OFFLINE forbids" in sanitized.refusal("pull", "other/model")


def test_a_broken_connection_or_a_busy_hub_is_tried_again(sanitized, hub):
    hub.faults[WEIGHTS] = [
        cut_after(1000),
        lambda request, *_: request.answer(b"busy", 503),
        cut_after(500),
        lambda request, data, _: request.answer(data),  # ignores the range
    ]
    sanitized.run("pull", REPOSITORY)
    assert starts(hub) == [0, 1000, 1000, 1500]
    assert_installed(hub)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_pull_goes_on_where_it_stopped(how, sanitized, hub):
    ended = threading.Event()
    hub.faults[WEIGHTS] = [cut_after(50_000, lambda: ended.wait(TIMEOUT))]
    with sanitized.start("pull", REPOSITORY) as client:
        wait_until(lambda: starts(hub) and [path.stat().st_size for path in unfinished()] == [50_000])
        client.send_signal(how)
        assert client.wait(TIMEOUT) == (130 if how == signal.SIGINT else -how)
    ended.set()
    assert not MODELS.exists()
    assert b"going on from 50 kB" in sanitized.run("pull", REPOSITORY).stderr
    assert starts(hub) == [0, 50_000]
    assert_installed(hub)


def test_two_pulls_at_once_fetch_each_file_once(sanitized, hub):
    both_started = threading.Event()
    hub.faults[WEIGHTS] = [cut_after(1000, lambda: both_started.wait(TIMEOUT))]
    with sanitized.start("pull", REPOSITORY) as first:
        wait_until(lambda: starts(hub))
        with sanitized.start("pull", REPOSITORY) as second:
            read_until(second.stderr, f"waiting for another download of {WEIGHTS}")
            both_started.set()
            assert (first.wait(TIMEOUT), second.wait(TIMEOUT)) == (0, 0)
    assert starts(hub) == [0, 1000]
    assert len(hub.fetched) == 4
    assert_installed(hub)


@pytest.mark.parametrize("path", [WEIGHTS, "config.json"])
@pytest.mark.parametrize(("ending", "expected"), [(b"?", b"does not match its hash"), (b"??", b"the hub sent more")])
def test_wrong_bytes_are_never_installed(path, ending, expected, sanitized, hub):
    hub.faults[path] = [lambda request, data, _: request.answer(data[:-1] + ending)]
    assert expected in sanitized.run("pull", REPOSITORY, status=1).stderr
    assert not MODELS.exists()
    sanitized.run("pull", REPOSITORY)
    assert_installed(hub)


def test_a_damaged_first_part_is_fetched_again(sanitized, hub):
    hub.faults[WEIGHTS] = [lambda request, *_: request.answer(b"", 418)]
    assert b"HTTP 418" in sanitized.run("pull", REPOSITORY, status=1).stderr
    unfinished()[0].write_bytes(b"junk")
    sanitized.run("pull", REPOSITORY)
    assert starts(hub) == [0, 4, 0]
    assert_installed(hub)


def test_a_gated_model_needs_a_token_which_only_the_hub_sees(sanitized, hub, monkeypatch):
    hub.token = "hf_secret"
    assert b"is gated; accept its terms" in sanitized.run("pull", REPOSITORY, status=2).stderr
    Path("home/.cache/huggingface").mkdir(parents=True)
    Path("home/.cache/huggingface/token").write_text("hf_secret\r\n")
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    assert b"check that HF_TOKEN is that account's" in sanitized.run("pull", REPOSITORY, status=2).stderr
    monkeypatch.delenv("HF_TOKEN")
    sanitized.run("pull", REPOSITORY)
    assert hub.tokens_at_cdn == {None}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"path": "../../../../../../escaped"}, "not a path inside it"),
        ({"path": "/escaped"}, "not a path inside it"),
        ({"path": "escaped\n"}, "not a path inside it"),
        ({"lfs": {"oid": "../../../../../escaped"}}, "gives no hash"),
        ({"size": 2**52}, "make room"),
    ],
)
def test_a_listing_cannot_lead_outside_the_cache(change, expected, sanitized, hub):
    index = {"weight_map": {"a": change.get("path", WEIGHTS)}}
    hub.files[f"{WEIGHTS}.index.json"] = json.dumps(index).encode()
    hub.listed = lambda entry: entry | change if entry["path"] == WEIGHTS else entry
    assert expected in sanitized.run("pull", REPOSITORY, status=1).stderr.decode()
    assert (starts(hub), list(Path().rglob("*escaped*"))) == ([], [])


def test_a_repository_s_settings_count_but_name_no_base(sanitized, hub, tiny):
    hub.files["latent.json"] = json.dumps({"BASE": str(tiny)}).encode()
    assert b"names a base" in sanitized.run("pull", REPOSITORY, status=2).stderr
    hub.files["latent.json"] = b'{"note": "Only foxes."}'
    sanitized.run("pull", REPOSITORY)
    assert b"Only foxes." in sanitized.run("inspect", "fox_model").stdout


def test_pulling_again_updates_the_model_and_keeps_its_owner_s_settings(sanitized, hub):
    sanitized.run("pull", REPOSITORY)
    (MODELS / "fox_model/latent.json").write_text('{"note": "Mine."}')
    hub.commit, hub.files[WEIGHTS] = "b" * 40, hub.files[WEIGHTS][:-2] + bytes(2)
    sanitized.run("pull", f"https://huggingface.co/{REPOSITORY}/tree/refs/pr/1")
    assert_installed(hub)
    assert (CACHE / "refs/refs/pr/1").read_text() == hub.commit
    assert b"Mine." in sanitized.run("inspect", "fox_model").stdout
    hub.commit, hub.files["config.json"] = "c" * 40, b"{}"
    assert b"fox_model was not installed" in sanitized.run("pull", REPOSITORY, status=2).stderr
    sanitized.run("inspect", "fox_model")


def test_files_are_chosen_where_there_are_several_models(sanitized, hub, tiny):
    tensors = read_stored(tiny / WEIGHTS)
    write_torch("small one.pth", {name: t for name, t in tensors.items() if not name.startswith("vae.")})
    write_torch("kl16.ckpt", part_of(tensors, "vae."))
    hub.files = {name: Path(name).read_bytes() for name in ("small one.pth", "kl16.ckpt")} | {"large.pth": b"x"}
    assert b"choose with --files among small one.pth" in sanitized.run("pull", REPOSITORY, status=2).stderr
    assert b'matches "none"' in sanitized.run("pull", REPOSITORY, "--files", "none", status=2).stderr
    sanitized.run("pull", REPOSITORY, "--files", "small*, kl16.ckpt", "--base", text_model(tiny, "qwen"))
    sanitized.run("imagine", "x", *SMALL, "-m", "fox_model", "-o", "out.png")


def test_short_names_bring_their_licence(sanitized, hub):
    hub.repository = "wusize/Harmon-0_5B"
    assert b"harmon-0.5b" in sanitized.run("pull").stdout
    result = sanitized.run("pull", "Harmon-0.5B", "--quiet")
    assert (result.stdout, result.stderr) == (
        b"harmon-0.5b\n",
        b"wusize/Harmon-0_5B, licence: S-Lab 1.0, non-commercial\n",
    )


def test_breeze_comes_with_its_codec_and_its_licence(sanitized, hub):
    hub.repository, hub.files = "mlx-community/Breeze-TTS-2-mlx-4bit", files_in(checkpoint("tiny-mxfp4", "breeze"))
    assert b"non-commercial, and so is the sound" in sanitized.run("pull", "breeze-tts-4bit").stderr
    assert sanitized.run("speak", "Hi.", "--max-tokens", 1).stdout.startswith(b"RIFF")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["harmon"], "neither a name that `latent pull` lists"),
        (["a/../b"], "neither a name"),
        (["https://huggingface.co/datasets/some/body"], "neither a name"),
        (["some/body"], "some/body is not on http"),
        ([f"{REPOSITORY}@v9"], "no such revision"),
        ([f"{REPOSITORY}@../x"], "not a branch"),
        ([REPOSITORY, "--as", "starter"], "choose another name with --as"),
        (["--as", "x"], "name the model to pull"),
    ],
)
def test_a_mistake_is_refused_before_any_download(arguments, expected, sanitized, hub):
    assert expected in sanitized.refusal("pull", *arguments)
    assert hub.fetched == []


@pytest.mark.parametrize(
    ("page", "revision"),
    [
        ("hf.co/{}/", "main"),
        ("https://www.huggingface.co/{}?library=transformers#usage", "main"),
        ("https://huggingface.co/{}.git", "main"),
        ("https://huggingface.co/{}/tree/main/onnx", "main"),
        ("https://huggingface.co/{}/discussions/3", "main"),
        ("https://huggingface.co/{}/blob/refs%2Fpr%2F1/config.json", "refs/pr/1"),
        ("ENDPOINT/{}/resolve/refs/pr/1/model.safetensors?download=true", "refs/pr/1"),
    ],
)
def test_any_page_of_a_repository_names_it(page, revision, programs, hub):
    assert programs.run("pull", page.format(REPOSITORY).replace("ENDPOINT", hub.url)).stdout == b"fox_model\n"
    assert (CACHE / "refs" / revision).read_text() == hub.commit
    assert_installed(hub)


def without(name):
    def change(folder):
        write_stored(folder / WEIGHTS, {n: t for n, t in read_stored(folder / WEIGHTS).items() if n != name})

    return change


def set_json(file, **members):
    return lambda folder: edit_json(folder / file, lambda content: content.update(members))


def save_with_torch(folder):
    write_torch(folder / "pytorch_model.bin", read_stored(folder / WEIGHTS))
    (folder / WEIGHTS).unlink()


FAULTS = {
    "architecture": (set_json("config.json", model_type="gemma"), f"{REPOSITORY}/config.json: model_type"),
    "tokenizer": (set_json("tokenizer.json", normalizer={"type": "NFKC"}), "its normalizer, NFKC, is not supported"),
    "template": (set_json("tokenizer_config.json", chat_template="[INST] {{ messages }}"), "chat template"),
    "tensor": (without("model.layers.1.mlp.up_proj.weight"), "lacks tensor model.layers.1.mlp.up_proj.weight"),
    "settings": (lambda folder: (folder / "latent.json").write_text('{"defaults": {"ask": {"x": 1}}}'), "latent.json"),
}


@pytest.mark.parametrize(
    ("fault", "form"),
    [*((fault, None) for fault in FAULTS), ("tokenizer", save_with_torch), ("tensor", save_with_torch)],
)
def test_a_model_that_cannot_run_is_refused_from_its_headers_and_leaves_nothing(fault, form, sanitized, hub, tiny):
    change, expected = FAULTS[fault]
    change(model := text_model(tiny, "model"))
    if form:
        form(model)
    hub.files = files_in(model)
    line = sanitized.run("pull", REPOSITORY, status=2).stderr.decode().splitlines()[-1]
    assert line.startswith("latent: fox_model was not installed: ")
    assert expected in line
    assert [path for path, _ in hub.fetched if not path.endswith(".json")] == []
    assert sum(end - start for _, start, end in hub.ranges) < max(map(len, hub.files.values())) / 2
    assert (Path("home").exists(), list(Path("temporary").iterdir())) == (False, [])


def test_a_refusal_leaves_an_earlier_download_alone(sanitized, hub):
    sanitized.run("pull", REPOSITORY)
    shutil.rmtree(MODELS / "fox_model")
    before = files_in(Path("home"))
    hub.commit, hub.files["config.json"] = "b" * 40, b"{}"
    sanitized.run("pull", REPOSITORY, status=2)
    assert files_in(Path("home")) == before


def test_a_hub_that_ignores_ranges_still_serves_headers(sanitized, hub, tiny):
    save_with_torch(model := text_model(tiny, "model"))
    hub.files, hub.serves_ranges = files_in(model), False
    sanitized.run("pull", REPOSITORY)
    assert max(start for _, start, _ in hub.ranges) > 0


def test_a_stale_token_is_left_out_and_its_file_is_named(sanitized, hub, monkeypatch):
    token = Path("home/.cache/huggingface/token").absolute()
    token.parent.mkdir(parents=True)
    token.write_text(STALE_TOKEN)
    said = sanitized.run("pull", REPOSITORY).stderr.decode()
    assert (said.count(f"the hub rejects the token in {token}; going on without it"), STALE_TOKEN in said) == (1, False)
    assert f"replace the token in {token}, which the hub rejects" in sanitized.refusal("pull", "some/body")
    monkeypatch.setenv("HF_TOKEN", STALE_TOKEN)
    hub.token = "hf_secret"
    assert b"replace HF_TOKEN, which the hub rejects" in sanitized.run("pull", REPOSITORY, status=2).stderr


def test_only_a_quota_that_is_used_up_is_waited_for(sanitized, hub):
    hub.faults["config.json"] = [
        lambda request, *_: request.answer(b"", 429, RateLimit='"resolvers";r=7;t=200'),
        lambda request, *_: request.answer(b"", 429, RateLimit='"api";r=9;t=250, "resolvers"; r=0; t=55'),
    ]
    with sanitized.start("pull", REPOSITORY) as client:
        assert read_until(client.stderr, "latent: the hub is busy")[-1].endswith("trying again in 56 s\n")
        wait_until(lambda: client.send_signal(signal.SIGINT) or client.poll() is not None)
        assert client.returncode == 130
    assert list(Path("temporary").iterdir()) == []


@pytest.mark.parametrize(
    ("settings", "cache", "token"),
    [
        ({"HF_HOME": "~/hf"}, "home/hf/hub", "home/hf/token"),
        ({"XDG_CACHE_HOME": "~"}, "home/huggingface/hub", "home/huggingface/token"),
        ({"HF_HUB_CACHE": "${HOME}/$UNSET", "HF_TOKEN_PATH": "$HOME/key"}, "home/$UNSET", "home/key"),
    ],
)
def test_paths_are_expanded_as_the_hub_s_library_does(settings, cache, token, sanitized, hub, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    hub.token = "hf_secret"
    Path(token).parent.mkdir(parents=True)
    Path(token).write_text(hub.token)
    sanitized.run("pull", REPOSITORY)
    assert Path(cache, CACHE.name, "refs/main").exists()


def test_a_mirror_that_lists_only_branches_will_do(hub, sanitized):
    hub.lists_commits = False
    name = sanitized.run("pull", REPOSITORY).stdout.decode().strip()
    assert (MODELS / name / WEIGHTS).read_bytes() == hub.files[WEIGHTS]


def test_a_listed_file_that_is_not_served_is_not_called_a_wrong_name(hub, sanitized):
    hub.faults["config.json"] = [lambda request, data, start: request.answer(b"", 404)]
    assert b"does not serve its files" in sanitized.run("pull", REPOSITORY, status=1).stderr


@pytest.mark.slow
def test_a_chosen_set_of_weights_outlasts_an_update(sanitized, hub, tiny):
    write_torch("last.pt", read_stored(tiny / WEIGHTS), lambda state: {"student": state, "teacher": state})
    hub.files = {name: hub.files[name] for name in ("config.json", "tokenizer.json")}
    hub.files["last.pt"] = Path("last.pt").read_bytes()
    assert b"several sets of weights (student, teacher)" in sanitized.run("pull", REPOSITORY, status=2).stderr
    for flags, used in (["--weights", "teacher"], "teacher"), ([], "teacher"), (["--weights", "student"], "student"):
        assert f"set in use   {used}".encode() in sanitized.run("pull", REPOSITORY, *flags).stderr
