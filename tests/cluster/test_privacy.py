"""Whose jobs a key reaches, and what stays on the disk."""

import base64
import hashlib
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

from harness import SMALL, on_store, random_picture, wait_until
from harness.cluster import RemoteClient

SECRET = "marmalade"
QUICK = {"width": 48, "height": 32, "steps": 2, "diffusion_steps": 2}


@pytest.fixture
def web(start_web, sanitized, tiny):
    return start_web(using=sanitized, models={"shapes": tiny})


def files_with_secret(daemon):
    def holds_it(path):
        try:
            return path.is_file() and SECRET.encode() in path.read_bytes()
        except FileNotFoundError:
            return False

    return [path.name for path in daemon.state.rglob("*") if holds_it(path)]


def ids_in(answer):
    return [job["id"] for job in json.loads(answer["bytes"])]


def test_a_key_measures_and_removes_only_its_own_results(start_coordinator, running):
    server = start_coordinator(roles="all")
    ada, bob, admin = (
        running.enter_context(closing(RemoteClient(server.client.ask("invite", kind="client", **more)["url"])))
        for more in ({}, {}, {"all_jobs": True})
    )
    request = {"model": "starter", "job": {"task": "ask", "prompt": "x", "max_tokens": 1}}
    server("wait", *(client.ask("submit", **request)["id"] for client in (ada, bob)))
    (own,), everything = (json.loads(client.ask("disk")["bytes"]) for client in (ada, admin))
    assert [row["bytes"] for row in everything if row["kind"] == "results"] == [2 * own["bytes"]] != [0]
    assert [row for row in everything if "path" in row] == []
    assert "on its machine" in admin.refusal("prune", kinds=["converted"])
    assert ada.ask("remove", older_than=0)["uncollected"] == 1
    assert ada.ask("remove", older_than=0, uncollected=True)["freed"] == own["bytes"]
    assert [job["id"] for job in server.jobs()] == [2]


def test_a_clients_key_reaches_only_its_own_jobs(start_coordinator, running):
    server = start_coordinator(roles="all")
    ada, bob, admin = (
        running.enter_context(closing(RemoteClient(server.client.ask("invite", kind="client", **more)["url"])))
        for more in ({}, {}, {"all_jobs": True})
    )
    request = {"model": "starter", "job": {"task": "ask", "prompt": "x", "max_tokens": 1}, "key": "k"}
    batch = ada.ask("submit", **request, count=2)["id"]
    assert bob.ask("submit", **request)["id"] == 3
    server("wait", batch, 3)
    for theirs in 1, batch:
        for kind in "list", "status", "get":
            assert "among this key's" in bob.refusal(kind, id=theirs)
        for kind in "cancel", "retry", "pause", "resume", "collect", "remove":
            assert "among this key's" in bob.refusal(kind, ids=[3, theirs])
    assert "among this key's" in bob.refusal("get", id=1, offset=0)
    server("pause")
    assert ada.ask("submit", **request | {"key": "other"})["id"] == 4
    for client, done, queued in (ada, [1, 2], [4]), (bob, [3], []), (admin, [1, 2, 3], [4]):
        assert ids_in(client.ask("list")) == done + queued
        assert ids_in(client.ask("list", state="done", newest_first=True)) == done[::-1]
        status = client.ask("status", since=0, overview=True)
        assert sorted(ids_in(status)) == done + queued
        assert (status["counts"]["uncollected"], status["counts"]["queued"]) == (len(done), len(queued))
    ada.ask("remove", ids=[batch])
    assert ada.ask("status")["counts"]["done"] == 0


def test_a_key_cannot_name_a_file_that_only_another_holds(start_coordinator, running):
    server = start_coordinator()
    ada, bob = (running.enter_context(closing(RemoteClient(server.invite("client")))) for _ in range(2))
    random_picture(32, 32).save("in.png")
    upload = "data", Path("in.png").read_bytes()
    job = {"task": "ask", "prompt": "x", "images": ["in.png"]}
    row = {"job": job, "files": {"images.0": hashlib.sha256(upload[1]).hexdigest()}}

    def refusals():
        rows = json.dumps(row).encode()
        bob.send("submit", rows, model="starter", blobs=[{"name": "rows", "dtype": "U8", "shape": [len(rows)]}])
        return bob.receive().get("error"), bob.refusal("submit", model="starter", **row)

    absent = refusals()
    assert all("was not uploaded" in refusal for refusal in absent)
    ada.ask("upload", upload)
    assert refusals() == absent
    for _ in range(2):  # a file of one's own job needs no second upload
        hers = ada.ask("submit", model="starter", **row)["id"]
    assert refusals() == absent

    bob.ask("upload", upload)
    bob.ask("cancel", ids=[his := bob.ask("submit", model="starter", **row)["id"]])
    bob.ask("remove", ids=[his])
    assert refusals() == absent
    assert (server.state / "inputs" / server.jobs(hers, full=True)[0]["files"]["images.0"]).exists()


def test_a_key_neither_resumes_nor_previews_anothers_run(start_coordinator, tiny, running):
    Path("models").mkdir()
    Path("models/shapes").symlink_to(tiny)
    server = start_coordinator("--models", "models", roles="all")
    bob = running.enter_context(closing(RemoteClient(server.invite("client"))))
    request = {"model": "shapes", "job": {"prompt": "x", "steps": 1024, "seed": 1}}
    with closing(RemoteClient(server.invite("client"))) as ada:
        ada.ask("run", **request)
        wait_until(lambda: "preview_of" in server.client.ask("status", preview=True))
        assert "preview_of" not in bob.ask("status", preview=True)
    server.until(1, lambda job: job["state"] == "cancelled")
    assert bob.ask("run", **request)["id"] == 2


def test_an_api_key_reaches_only_its_own_jobs(web):
    ada, bob = ({"Authorization": f"Bearer {web.new_key(name)}"} for name in ("ada", "bob"))
    with web.events("/v1/events", **ada) as hers, web.events("/v1/events", **bob) as his:
        next(hers), next(his)
        for prompt, key in (SECRET, ada), ("x", bob):
            web("wait", web.post("/v1/jobs", {"prompt": prompt, **QUICK}, status=202, **key).json["id"])
        for _, _, status in his:
            assert SECRET not in json.dumps(status)
            if status["counts"]["done"]:
                break
        assert [job["id"] for job in status["jobs"]] == [2]
    assert [job["id"] for job in web.get("/v1/jobs", **bob).json["jobs"]] == [2]
    for path in "", "/events", "/preview", "/results/0", "/results/0?format=jpeg":
        web.get(f"/v1/jobs/1{path}", status=404, **bob)
    web.request("DELETE", "/v1/jobs/1", status=404, **bob)
    link = web.get("/v1/jobs/1", **ada).json["results"][0]["url"]
    assert web.get(link, **bob).data == web.get("/v1/jobs/1/results/0", **ada).data


def test_a_key_cannot_tell_from_its_jobs_cost_what_another_has_asked(web):
    """With shared caches, the work that a job saves would confirm a guess at another's prompt, token by token."""
    ada, bob = ({"Authorization": f"Bearer {web.new_key(name)}"} for name in ("ada", "bob"))
    random_picture(32, 32).save("in.png")
    picture = base64.b64encode(Path("in.png").read_bytes()).decode()
    job = {"task": "ask", "prompt": SECRET * 20, "images": [f"data:image/png;base64,{picture}"], "max_tokens": 1}

    def flops_by_role(key):
        web("wait", number := web.post("/v1/jobs", job, status=202, **key).json["id"])
        stages = web.get(f"/v1/jobs/{number}", **key).json["stages"]
        return {role: sum(spent["flops"] for spent in stages[role].values()) for role in ("vision", "text")}

    first, repeated, guessed = map(flops_by_role, (ada, ada, bob))
    assert all(repeated[role] < first[role] for role in first)
    assert guessed == first


def chat(web, number=0, content=None, **members):
    messages = [{"role": "user", "content": content or f"{SECRET} {number} " * (1 + number % 40)}]
    return web.post("/v1/chat/completions", {"messages": messages, "max_tokens": 2, "temperature": 0, **members})


def test_a_chat_leaves_the_disk_unless_it_is_to_be_stored(start_web, tiny):
    web = start_web(models={"shapes": tiny})
    random_picture(32, 32).save("in.png")
    url = "data:image/png;base64," + base64.b64encode(Path("in.png").read_bytes()).decode()
    chat(web, content=[{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": SECRET}])
    answer = chat(web, store=False, max_tokens=20).json["choices"][0]["message"]["content"]
    assert chat(web, stop=answer[0], max_tokens=2000).json["choices"][0]["finish_reason"] == "stop"
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda number: chat(web, number, stream=bool(number % 2)), range(64)))
    chat(web, content="kept", store=True)
    wait_until(lambda: len(web.jobs()) == 1 and not files_with_secret(web))
    assert [job["prompt"] for job in web.jobs()] == ["kept"]
    assert [path.name for path in web.state.glob("*s/*")] == ["68-0.txt"]


def test_an_undelivered_chat_goes_once_its_client_has_had_time_to_ask_again(web):
    web("pause")
    with web.send("POST", "/v1/chat/completions", {"messages": [{"role": "user", "content": SECRET}]}):
        wait_until(web.jobs)
    web.until(1, lambda job: job["state"] == "cancelled")
    on_store(web, "UPDATE submissions SET touched_at = touched_at - 60")
    web.restart()
    wait_until(lambda: not files_with_secret(web))


def test_what_is_removed_has_left_the_disk(daemon, tiny):
    Path("rows.txt").write_text(f"one\n{SECRET}\nthree\n")
    daemon("wait", daemon.submit("--batch", "rows.txt", "-m", tiny, *SMALL), daemon.submit(SECRET, "-m", tiny, *SMALL))
    assert {"2-0.png", "4-0.png"} < set(files_with_secret(daemon))
    daemon("remove", 2, 4)
    assert files_with_secret(daemon) == []
    assert [job["prompt"] for job in daemon.jobs()] == ["one", "three"]


def test_a_link_outlasts_retention_and_a_damaged_file_is_not_served(web):
    web.reload("keep_size = 0 B")
    picture = {"prompt": "x", **QUICK}
    url = web.post("/v1/images/generations", picture | {"response_format": "url"}).json["data"][0]["url"]
    web.post("/v1/images/generations", picture)
    wait_until(lambda: "removed" in web.log.read_text())
    size = len(web.get(url.removeprefix(web.url)).data)
    (web.state / "results/1-0.png").write_bytes(bytes(size))
    assert "is lost" in web.error("GET", url.removeprefix(web.url), status=500)


def test_pictures_from_openai_s_routes_carry_no_prompt(web):
    def drawn(**members):
        answer = web.post("/v1/images/generations", {"prompt": SECRET, **QUICK, **members}).json
        return base64.b64decode(answer["data"][0]["b64_json"])

    for kind in "png", "jpeg", "webp":
        assert Image.open(io.BytesIO(file := drawn(output_format=kind))).format == kind.upper()
        assert SECRET.encode() not in file
    assert SECRET.encode() in drawn(record=True)
    web("wait", job := web.post("/v1/jobs", {"prompt": SECRET, **QUICK, "record": False}, status=202).json["id"])
    assert SECRET.encode() not in web("get", job)
    assert web.jobs(job, full=True)[0]["record"]["job"]["prompt"] == SECRET
