"""What a request costs the daemon for its model, and that every change to a model is noticed all the same."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import checkpoint, edit_json, random_picture, read_stored, read_until, write_stored
from harness.checkpoints import text_model

MODELS = Path("home/.local/share/latentd/models")
ASKING = {"task": "ask", "prompt": "x", "max_tokens": 1}


def calls_during(daemon, work):
    """The names of the system calls with which its main thread looks at files, or starts processes."""
    command = ["strace", "-o", "calls.txt", "-e", "trace=%file,%process,getdents64", "-p", str(daemon.process.pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in read_until(tracer.stderr, "strace:")[-1]
        work()
        tracer.terminate()
    lines = Path("calls.txt").read_text().splitlines()
    return [line.partition("(")[0] for line in lines if str(daemon.state) not in line]


def test_a_request_starts_no_process_and_costs_the_same_with_many_models(start_web, tiny):
    web = start_web("[defaults]\nask = b\n", models={"a": tiny, "b": checkpoint("tiny", "chameleon")})
    web("pause")

    def requests():
        web.client.ask("submit", model="b", job=ASKING)
        web("submit", "x", "-m", "b")
        number = web.post("/v1/jobs", {"model": "b", **ASKING}, status=202).json["id"]
        web.post("/v1/jobs", {"model": "gpt-4o", **ASKING}, status=202)
        web.get(f"/v1/jobs/{number}")

    def cost():
        web.get("/v1/models")
        requests()
        return calls_during(web, requests)

    few = cost()
    for number in range(200):
        (MODELS / f"copy-{number}").symlink_to(tiny)
    many = cost()
    assert not {"clone", "clone3", "fork", "vfork", "getdents64"} & set(many)
    assert 0 < len(many) == len(few)


@pytest.fixture
def web(start_web, sanitized):
    return start_web(using=sanitized)


def test_the_very_next_request_sees_every_change(web, tiny, model_copy):
    def described():
        by_protocol = web.client.ask("describe", model="mine")["description"]
        if "error" in by_protocol:
            assert web.error("GET", "/v1/models/mine", status=404) == by_protocol["error"]
        else:
            assert web.get("/v1/models/mine").json["description"] == by_protocol
        return by_protocol

    mine = MODELS / "mine"
    web.error("GET", "/v1/models/mine", status=404)
    mine.mkdir()
    assert "has no model.safetensors" in described()["error"]
    write_stored(mine / "a.safetensors", {"mar.mask_token": read_stored(tiny / "model.safetensors")["mar.mask_token"]})
    (mine / "latent.json").write_text(json.dumps({"base": str(Path("current").absolute())}))
    assert "No such file" in described()["error"]
    Path("current").symlink_to(model_copy)
    assert "sources" not in described()
    for steps in "345":
        edit_json(
            model_copy / "config.json", lambda config, steps=steps: config["mar"].update(num_sampling_steps=steps)
        )
        assert described()["tasks"]["imagine"]["fields"]["diffusion_steps"]["default"] == int(steps)
    (model_copy / "latent.json").write_text(json.dumps({"note": "New."}))
    assert described()["note"] == "New."
    Path("current").unlink()
    Path("current").symlink_to(tiny)
    assert "note" not in described()
    shutil.rmtree(mine)
    assert 'there is no model "mine"' in web.error("GET", "/v1/models/mine", status=404)


def test_only_the_chosen_model_is_hashed(web, tiny):
    for family in "harmon", "breeze", "llamagen":
        (MODELS / family).symlink_to(checkpoint("tiny", family))
    web.get("/v1/models")
    web("models")
    web("imagine", "--help", "-m", "llamagen")
    assert not Path("home/.cache/latentd/hashes").exists()
    web("ask", "x", "--max-tokens", 1)
    web.post("/v1/jobs", ASKING, status=202)
    assert len(list(Path("home/.cache/latentd/hashes").iterdir())) == 1


@pytest.mark.parametrize("lost", ["model", "model/tokenizer.json"])
def test_no_job_gets_the_starter_in_place_of_a_broken_model(lost, web, model_copy):
    (MODELS / "mine").symlink_to(model_copy)
    web.post("/v1/jobs", ASKING, status=202)
    Path(lost).rename("away")
    assert "mine would be the default model, but cannot run" in web.refusal("imagine", "x", "-q")
    assert "mine would be the default model, but cannot run" in web.error("POST", "/v1/jobs", ASKING, status=404)
    assert b"mine     cannot run: " in web("models")
    web.post("/v1/jobs", {"model": "starter", **ASKING}, status=202)
    Path("away").rename(lost)
    assert web.job(web.post("/v1/jobs", ASKING, status=202).json["id"])["model"] == str(model_copy)


def test_the_command_line_and_http_choose_the_same_default(start_web, tiny):
    web = start_web(models={"b": tiny, "c": text_model(tiny, "c")})

    def chosen():
        ids = [web.submit("x", "--task", "ask", "--max-tokens", 1), web.post("/v1/jobs", ASKING, status=202).json["id"]]
        return {Path(web.job(job)["model"]).name for job in ids}

    assert chosen() == {tiny.name}
    web.reload("[defaults]\nask = C\n")
    assert chosen() == {"c"}
    random_picture(16, 16).save("in.png")
    assert web.job(web.submit("x", "--task", "ask", "--image", "in.png"))["model"] == str(tiny)


def test_a_model_that_jobs_need_is_removed_only_by_force(daemon, tiny):
    for name in "busy", "idle":
        daemon("models", "add", name, tiny)
    daemon("pause")
    daemon.submit("x", "-m", "busy", "--count", 1200)
    assert "busy is the model of 1200 queued or running jobs" in daemon.refusal("models", "remove", "busy")
    daemon("models", "remove", "idle")
    forced = daemon.programs.run("models", "remove", "busy", "--force", "-q", "--state", daemon.state)
    assert (b"1200 jobs cannot go on" in forced.stderr, list(MODELS.iterdir())) == (True, [])
