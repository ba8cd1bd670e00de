"""The job routes, events, metrics, and who may use them."""

import io
import json
import re
import shutil
import signal
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress
from http.client import IncompleteRead
from pathlib import Path

import pytest
from PIL import Image

from harness import SMALL, TIMEOUT, children, random_picture, wait_until
from harness.adapters import Adapter
from harness.cluster import Node, free_port
from harness.openapi import API, conforms
from harness.web import read_events, resident_bytes

ROOT = Path(__file__).parents[2]
DRAWING = {"model": "shapes", "prompt": "x", "width": 48, "height": 32, "steps": 3, "diffusion_steps": 4, "seed": 1}
ASKING = {"model": "shapes", "task": "ask", "prompt": "Why?", "max_tokens": 1}


@pytest.fixture
def start(start_web, sanitized, tiny):
    return lambda config="", using=sanitized, **options: start_web(config, using, models={"shapes": tiny}, **options)


@pytest.fixture
def web(start):
    return start()


def call(web, method, route, body=None, query="", status=200, **parts):
    """The JSON of a route's answer, checked against the description."""
    schema = API["paths"][route][method.lower()]["responses"][str(status)]["content"]["application/json"]["schema"]
    return conforms(web.request(method, route.format(**parts) + query, body, status).json, schema)


def submit(web, job):
    return call(web, "POST", "/v1/jobs", job, status=202)["id"]


def form(**parts):
    """A tuple is a file's name and bytes."""
    pieces = []
    for name, value in parts.items():
        file, data = (f'; filename="{value[0]}"', value[1]) if isinstance(value, tuple) else ("", str(value).encode())
        pieces.append(
            f'--edge\r\nContent-Disposition: form-data; name="{name}"{file}\r\n\r\n'.encode() + data + b"\r\n"
        )
    return [*pieces, b"--edge--\r\n"]


FORM = {"Content_Type": "multipart/form-data; boundary=edge"}


def test_the_description_has_every_route_and_no_other(web):
    table = set(re.findall(r'{"(GET|POST|DELETE)", "([^"]+)"', (ROOT / "daemon/http/routes.c").read_text()))
    described = {
        (method.upper(), re.sub("/(cancel|retry|collect)$", "/*", re.sub(r"{\w+}", "*", path.replace("{model}", "**"))))
        for path, methods in API["paths"].items()
        for method in methods
    }
    assert table - described == {("GET", "/"), ("GET", "/page/**"), ("GET", "/openapi.json")}
    assert described <= table
    assert web.get("/openapi.json").json == API
    assert call(web, "GET", "/v1/models/{model}", model="shapes")["description"]["family"] == "harmon"
    call(web, "GET", "/v1/models")
    call(web, "POST", "/v1/images/generations", DRAWING)
    call(web, "POST", "/v1/chat/completions", {"messages": [{"role": "user", "content": "x"}], "max_tokens": 1})
    call(web, "POST", "/v1/responses", {"input": "x", "max_output_tokens": 1})
    for path, is_misplaced in {
        "/models": True,
        "/v1/v1/models": True,
        "/v1/embeddings": False,
        "/api/tags": False,
    }.items():
        error = web.get(path, status=404).json["error"]
        assert (error["code"], "base URL" in error["message"]) == ("unknown_url", is_misplaced)
    assert "takes POST, not GET" in web.error("GET", "/v1/uploads", status=405)


def test_only_the_listed_origins_may_call_from_a_page(start):
    web = start("[http]\ncors_origins = https://Chat.example:443/, http://localhost:3000")
    preflight = {"Access_Control_Request_Method": "POST", "Access_Control_Request_Headers": "authorization"}
    for origin in "https://chat.example", "http://localhost:3000":
        allowed = web.request("OPTIONS", "/v1/jobs", status=204, Origin=origin, **preflight)
        assert "Authorization" in allowed.getheader("Access-Control-Allow-Headers")
        for answer in allowed, web.get("/v1/jobs", Origin=origin), web.get("/v1/none", status=404, Origin=origin):
            assert (answer.getheader("Access-Control-Allow-Origin"), answer.getheader("Vary")) == (origin, "Origin")
    for origin in "http://chat.example", "http://localhost:3001", "null":
        refused = web.request("OPTIONS", "/v1/jobs", status=405, Origin=origin, **preflight)
        for answer in refused, web.get("/v1/jobs", status=403, Origin=origin):
            assert answer.getheader("Access-Control-Allow-Origin") is None


def test_allowing_every_origin_makes_keys_needed(start):
    web, page = start("[http]\ncors_origins = *"), {"Origin": "https://any.example"}
    web.request("OPTIONS", "/v1/jobs", status=204, Access_Control_Request_Method="GET", **page)
    web.get("/v1/jobs", status=401, **page)
    web.key = web.new_key()
    assert web.get("/v1/jobs", **page).getheader("Access-Control-Allow-Origin") == page["Origin"]


def test_a_job_outlasts_its_client_and_the_daemon(web, sanitized, tiny):
    web("pause")
    assert [submit(web, DRAWING | {"key": "mine"}) for _ in range(2)] == [1, 1]
    assert "used for other jobs" in web.error("POST", "/v1/jobs", DRAWING | {"key": "mine", "seed": 2})
    assert "its state is queued" in web.error("GET", "/v1/jobs/1/results/0", status=409)
    web.restart(signal.SIGKILL)
    web("resume")
    web("wait", 1)
    job = call(web, "GET", "/v1/jobs/{id}", id=1)
    assert (job["model"], job["record"]["job"]["width"], job["collected"]) == ("shapes", 48, False)
    url, expected = job["results"][0]["url"], sanitized.run("imagine", "x", "-m", tiny, *SMALL, "--seed", 1).stdout
    assert (web.get(url).data, web.request("HEAD", url).getheader("Content-Type")) == (expected, "image/png")
    part = web.get(url, Range="bytes=8-15", status=206)
    assert (part.data, part.getheader("Content-Range")) == (expected[8:16], f"bytes 8-15/{len(expected)}")
    for odd in ("bytes=9-2", "bytes=999999-", "bytes=-", "lines=1-2", "bytes=0-1,4-5"):
        assert web.get(url, Range=odd).data == expected
    small = Image.open(io.BytesIO(web.get(f"{url}&size=10x10&format=webp").data))
    assert (small.format, small.size) == ("WEBP", (10, 10))
    assert call(web, "POST", "/v1/jobs/{id}/collect", id=1) == {"changed": 1}
    assert call(web, "DELETE", "/v1/jobs/{id}", id=1) == {"changed": 1}
    for path in (url, "/v1/jobs/1", "/v1/jobs/1/events", "/v1/jobs/nine", "/v1/jobs/1/results/x"):
        web.error("GET", path, status=404)


def test_files_come_as_uploads_or_in_a_form_and_a_job_can_be_made_again(web):
    random_picture(40, 30).save("in.png")
    picture, fields = Path("in.png").read_bytes(), {"model": "shapes", "task": "reconstruct"}
    digest = call(web, "POST", "/v1/uploads", picture, status=201)["file"]
    submit(web, fields | {"images": ["in.png"], "files": {"images.0": digest}})
    chunks = (bytes([byte]) for byte in b"".join(form(**fields, image=("../in.png", picture))))
    web.post("/v1/jobs", chunks, status=202, **FORM)
    first = web.get("/v1/jobs/1").json
    submit(web, {"model": first["model"], "files": first["files"], **first["record"]["job"]})
    assert web.hashes(1) == web.hashes(2) == web.hashes(3)
    assert "the daemon fetches no URL" in web.error(
        "POST", "/v1/jobs", fields | {"images": [str(Path("in.png").absolute())]}
    )
    assert "not valid base64" in web.error("POST", "/v1/jobs", fields | {"images": "data:image/png;base64,@"})


def test_a_request_names_an_installed_adapter_and_never_a_path(web, tiny):
    web("models", "add", "polite", folder := Adapter(tiny, size=1).save())
    listed = call(web, "GET", "/v1/models")
    assert (listed["adapters"], [model["id"] for model in listed["data"]]) == (["polite"], ["shapes", "starter"])
    web("wait", submit(web, ASKING | {"max_tokens": 5, "lora": "polite:0.5"}))
    job = call(web, "GET", "/v1/jobs/{id}", id=1)
    assert (job["adapters"][0]["strength"], str(Path.cwd()) in json.dumps(job)) == (0.5, False)
    chat = {"model": "shapes", "messages": [{"role": "user", "content": "Why?"}], "max_tokens": 5, "temperature": 0}
    plain, adapted = (
        web.post("/v1/chat/completions", chat | extra).json["choices"][0]["message"]["content"]
        for extra in ({}, {"lora": ["polite:0.5"]})
    )
    assert adapted == web.get(job["results"][0]["url"]).data.decode() != plain
    assert "by its name, not by a path" in web.error("POST", "/v1/jobs", ASKING | {"lora": str(folder)})


def test_a_dry_run_gives_the_estimate_that_the_job_then_gets(web):
    dry = call(web, "POST", "/v1/jobs", DRAWING | {"count": 3, "dry_run": True})
    assert (dry["jobs"], web.jobs()) == (3, [])
    assert call(web, "POST", "/v1/jobs", DRAWING | {"count": 3}, status=202)["estimate"] == dry["estimate"]


def test_a_job_keeps_its_tensors_and_another_scores_them(web):
    web("wait", submit(web, ASKING | {"max_tokens": 5, "temperature": 1, "seed": 1, "keep_tensors": True}))
    text, tensors = call(web, "GET", "/v1/jobs/{id}", id=1)["results"]
    assert (text["kind"], tensors["kind"]) == ("text", "tensors")
    file = "kept.safetensors", web.get(tensors["url"]).data
    web.post("/v1/jobs", b"".join(form(model="shapes", task="score", prompt="Why?", tensors=file)), status=202, **FORM)
    web("wait", 2)
    scored, asked = call(web, "GET", "/v1/jobs")["jobs"]
    assert (scored["logprob_sum"], scored["token_count"]) == (asked["logprob_sum"], 5)
    call(
        web,
        "POST",
        "/v1/chat/completions",
        {"messages": [{"role": "user", "content": "x"}], "max_tokens": 2, "logprobs": True, "top_logprobs": 1},
    )


def test_jobs_are_listed_cancelled_and_retried(web):
    web("pause")
    assert submit(web, ASKING | {"count": 3, "prompt": "é" * 600}) == "b1"
    assert call(web, "POST", "/v1/jobs/{id}/cancel", id=2) == {"changed": 1}

    def listed(query):
        return [job["id"] for job in call(web, "GET", "/v1/jobs", query=query)["jobs"]]

    assert [listed(q) for q in ("", "?limit=1&after=3", "?state=queued&order=oldest&batch=b1")] == [
        [3, 2, 1],
        [2],
        [1, 3],
    ]
    job = web.get("/v1/jobs").json["jobs"][0]
    assert (job["prompt"], job["prompt_is_cut"], web.get("/v1/jobs/3").json["prompt"]) == ("é" * 500, True, "é" * 600)
    assert call(web, "GET", "/v1/jobs/{id}", id="b1")["counts"]["cancelled"] == 1
    assert call(web, "POST", "/v1/jobs/{id}/retry", id="b1") == {"changed": 1}
    for query, cause in {
        "?sate=done": "no parameter",
        "?limit=-1": "whole number",
        "?state=a&state=b": "one value",
    }.items():
        assert cause in web.error("GET", f"/v1/jobs{query}")
    web.error("POST", "/v1/jobs/1/pause", status=404)


def test_events_follow_a_job_with_its_preview_to_its_end(web, tiny):
    web.submit("x", "-m", tiny, "--width", 1024, "--height", 1024, "--steps", 4096)
    status_schema = {"$ref": "#/components/schemas/Status"}
    with web.events("/v1/jobs/1/events") as one, web.events("/v1/events") as everything:
        running = next(data for _, _, data in one if "step" in conforms(data, status_schema)["jobs"][0])["jobs"][0]
        assert (running["route"]["head"], running["role"] in running["route"]) == ("local", True)

        def preview():
            with web.send("GET", "/v1/jobs/1/preview") as connection:
                return connection.getresponse().read()

        assert Image.open(io.BytesIO(wait_until(preview))).size == (64, 64)
        assert "cancel it first" in web.error("DELETE", "/v1/jobs/1", status=409)
        web.post("/v1/jobs/1/cancel")
        *_, (_, _, last), (name, _, _) = one
        assert (last["jobs"][0]["state"], name) == ("cancelled", "over")
        overview = next(data for _, _, data in everything if conforms(data, status_schema)["counts"]["cancelled"])
    assert [job["state"] for job in overview["jobs"]] == ["cancelled"]
    assert overview["workers"][0]["models"] == ["shapes"]
    web.get("/v1/jobs/1/preview", status=204)


def test_a_stream_that_resumes_is_told_of_every_finished_job_once(start, programs):
    web = start(using=programs)
    with web.events("/v1/events") as events:
        _, cursor, _ = next(events)
    web("wait", submit(web, ASKING | {"count": 250}))
    with web.events("/v1/jobs/b1/events", Last_Event_ID=cursor) as events:
        assert sorted(job["id"] for _, _, data in events for job in data.get("jobs", [])) == list(range(1, 251))


@pytest.mark.slow
def test_streams_that_are_never_read_hold_little_and_delay_nobody(start, programs):
    web = start(using=programs)
    before = resident_bytes(web.process.pid)
    with ExitStack() as open_streams:
        for _ in range(500):
            idler = open_streams.enter_context(socket.socket())
            idler.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            idler.connect(("127.0.0.1", web.port))
            idler.sendall(b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(lambda: web.metrics()["latent_http_connections"] > 500)
        with web.events("/v1/events") as events:
            next(events)
            submit(web, ASKING | {"count": 400, "prompt": "long " * 200})
            ended = set()
            while len(ended) < 400:
                ended |= {job["id"] for job in next(events)[2]["jobs"] if job["state"] == "done"}
        # Each has missed over half a megabyte of events, and may hold the two that it was being sent.
        assert resident_bytes(web.process.pid) - before < 500 * 300e3
    wait_until(lambda: web.metrics()["latent_http_connections"] == 1)


def test_metrics_count_jobs_roles_restarts_and_bytes(web):
    web("wait", submit(web, DRAWING))
    web.kill_worker("head")
    assert web.get("/readyz").data == b"ready\n"
    web("pause")
    submit(web, DRAWING | {"count": 2})
    assert (web.get("/readyz", status=503).data, web.get("/healthz").data) == (b"the queue is paused\n", b"ok\n")
    metrics = web.metrics()
    assert (metrics['latent_jobs{state="queued"}'], metrics["latent_job_wait_seconds_count"]) == (2, 1)
    assert metrics['latent_job_run_seconds_bucket{le="+Inf"}'] == metrics['latent_attempts_total{ending="done"}'] == 1
    assert metrics['latent_worker_restarts_total{node="local",role="head"}'] == 1
    assert metrics['latent_http_responses_total{code="202"}'] == 2
    stages = web.get("/v1/jobs/1").json["stages"]["head"].values()
    assert metrics['latent_role_seconds_total{role="head"}'] == pytest.approx(sum(stage["seconds"] for stage in stages))
    assert metrics['latent_parcel_bytes_total{role="text"}'] > 0 == metrics['latent_parcel_bytes_total{role="vae"}']
    assert metrics["latent_oldest_queued_seconds"] > 0
    assert metrics['latent_disk_bytes{node="local",kind="results"}'] == web.job(1)["results"][0]["size"]
    wait_until(lambda: web.metrics().get('latent_disk_bytes{node="local",kind="models"}'))


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, which `make web-tools` installs")
def test_promtool_accepts_a_fleets_metrics(start_web, tiny):
    web = start_web(f"listen = 127.0.0.1:{free_port()}\nroles = none", models={"shapes": tiny})
    web.get("/readyz", status=503)
    web.nodes = lambda: {node["name"]: node for node in json.loads(web.client.ask("nodes")["bytes"])}
    with Node(web, web("invite", "node", "--url").decode().strip(), "far.1", "--models", "."):
        web.post("/v1/images/generations", DRAWING)
        assert web.metrics()["latent_model_sent_bytes_total"] > (tiny / "model.safetensors").stat().st_size
        checked = subprocess.run(["promtool", "check", "metrics"], input=web.get("/metrics").data, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_other_sites_cannot_reach_it_through_a_browser(web):
    own = f"127.0.0.1:{web.port}"
    for host in (own, f"LocalHost:{web.port}", "[::1]:80", "192.0.2.7"):
        web.get("/v1/jobs", Host=host, Origin=f"http://{host}")
    for host in ("rebound.example", "localhost.example", "127.0.0.1.example:80", "a b"):
        assert "does not answer to the name" in web.error("GET", "/", status=403, Host=host)
    for origin in ("https://site.example", "null", "http://127.0.0.1:1", f"http://{own}.example"):
        assert "may not use this daemon" in web.error("POST", "/v1/jobs", DRAWING, 403, Origin=origin)
    assert web.jobs() == []
    page = web.get("/")
    assert "frame-ancestors 'none'" in page.getheader("Content-Security-Policy")
    web.error("GET", "/page/..%2Fassets.c", status=404)


def test_jobs_are_searched_and_their_pictures_come_back(web):
    web("pause")
    submit(web, DRAWING | {"prompt": "Ein GROẞER Fuchs, 100% rot"})
    submit(web, DRAWING | {"prompt": "a red fox", "count": 300, "label": "run 7"})
    submit(web, ASKING | {"messages": [{"role": "user", "content": [{"type": "text", "text": "A fox?"}]}]})
    random_picture(32, 32).save("in.png")
    web.submit("--task", "reconstruct", "--image", "in.png", "-m", "starter")
    web("cancel", 5)

    def found(query, limit=7):
        jobs, page = [], {"next": 0}
        while "next" in page:
            page = call(web, "GET", "/v1/jobs", query=f"?{query}&limit={limit}&after={page['next']}")
            jobs += [job["id"] for job in page["jobs"]]
        return jobs

    assert found("search=fuchs+grosser") == found("search=%25") == [1]
    assert found("search=fox", 100) == found("search=fox&order=oldest", 1000)[::-1] == list(range(302, 1, -1))
    assert found("search=FOX+why") == found("task=ask") == [302]
    assert found("search=user") == found("search=fox&model=starter") == []
    assert found("search=run+7&state=cancelled,failed") == [5]
    assert found("one_per_batch=true", 1) == [303, 302, 301, 1]
    assert found("one_per_batch=true&model=shapes&order=oldest") == [1, 2, 302]
    refusals = {
        "state=done,": "status is",
        "model=x": "no model",
        "one_per_batch=1": "true or",
        "search=" + "x" * 1001: "limit",
    }
    for query, words in refusals.items():
        assert words in web.error("GET", f"/v1/jobs?{query}")
    assert web.get("/v1/jobs/303/pictures/images.0").data == Path("in.png").read_bytes()
    web.error("GET", "/v1/jobs/303/pictures/images.1", status=404)

    web.key = web.new_key()
    own = submit(web, DRAWING | {"prompt": "my fox"})
    assert found("search=fox") == [own]
    web.error("GET", "/v1/jobs/303/pictures/images.0", status=404)


def test_batches_are_listed_with_their_labels_and_models(web):
    web("pause")
    first = submit(web, DRAWING | {"count": 2, "label": "<b>run 7</b>"})
    submit(web, DRAWING)
    second = web.submit("x", "--sweep", "model=shapes,starter")
    newer, older = call(web, "GET", "/v1/batches")["batches"]
    assert (newer["id"], newer["models"], newer["sweep"]) == (second, ["shapes", "starter"], {"model": newer["models"]})
    assert (older["id"], older["label"], older["counts"]["queued"]) == (first, "<b>run 7</b>", 2)
    assert call(web, "GET", "/v1/batches", query="?limit=1")["batches"] == [newer]
    assert call(web, "GET", "/v1/batches", query=f"?before={second}")["batches"] == [older]
    assert call(web, "GET", "/v1/jobs/{id}", id=5)["sweep"] == {"model": "starter"}
    assert "a batch's id" in web.error("GET", "/v1/batches?before=3")
    assert "a label is for a batch" in web.error("POST", "/v1/jobs", DRAWING | {"label": "x"})


def test_a_proxy_does_not_lend_its_user_s_rights(web):
    assert "through a proxy" in web.error("GET", "/v1/jobs", status=401, X_Forwarded_For="192.0.2.1")
    web.get("/v1/jobs", X_Forwarded_For="192.0.2.1", Authorization=f"Bearer {web.new_key()}")


def test_behind_a_proxy_it_needs_a_key(start):
    web = start("[http]\nhosts = studio.example, other.example")
    for path in ("/", "/healthz", "/readyz", "/openapi.json"):
        web.get(path, Host="Studio.example")
    for path in ("/v1/models", "/v1/jobs", "/v1/events", "/metrics", "/v1/jobs/1/results/0"):
        assert "give an API key" in web.error("GET", path, status=401)
    assert "unknown or was revoked" in web.error("GET", "/v1/jobs", status=401, Authorization="Bearer guess")
    line = web("invite", "api", "ada").decode()
    web.key = re.fullmatch(rf"export OPENAI_BASE_URL={web.url}/v1 OPENAI_API_KEY=(\S+)\n", line)[1]
    web.restart()
    web.post("/v1/jobs", DRAWING, status=202, Origin="https://studio.example")
    web("wait", 1, submit(web, ASKING))
    picture, text = (web.get(f"/v1/jobs/{number}").json for number in (1, 2))
    assert picture["submitter"] == "http:ada"
    assert all(web.key.encode() not in file.read_bytes() for file in [web.log, *web.state.glob("jobs.*")])

    with web.send("GET", "/v1/events") as connection:
        events = read_events(connection.getresponse())
        next(events)
        web("revoke", "ada")
        with suppress(IncompleteRead):
            list(events)  # it ends
    web.error("GET", "/v1/jobs", status=401)
    web.get(picture["results"][0]["url"])
    for url in (text["results"][0]["url"], f"/v1/jobs/1/results/0?sha256={'0' * 64}"):
        web.error("GET", url, status=401)


def test_tls_carries_streams_and_their_hanging_up(start, tiny):
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    subprocess.run(
        ["openssl", *make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    web = start("[http]\ncertificate = cert.pem\nprivate_key = key.pem")
    web.tls = ssl.create_default_context(cafile="cert.pem")
    assert web.url.startswith("https://")
    assert (
        web.post("/v1/images/generations", DRAWING | {"response_format": "url"})
        .json["data"][0]["url"]
        .startswith(web.url)
    )
    with web.send("POST", "/v1/images/generations", {"prompt": "x", "steps": 4096, "width": 1024, "height": 1024}):
        wait_until(lambda: len(web.jobs()) == 2)
    web.until(2, lambda job: job["state"] == "cancelled")
    web.stop()
    Path("key.pem").write_text("not a key")
    result = subprocess.run(web.command, capture_output=True, text=True, timeout=TIMEOUT)
    assert (result.returncode, "a certificate and its key" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("address", "config", "cause"),
    [
        ("0.0.0.0:7448", "", "would send keys and prompts in clear"),
        ("[::]:7448", "[http]\nneeds_key = yes", "would send keys and prompts in clear"),
        ("127.0.0.1.example", "", "would send keys and prompts in clear"),
        ("7448", "[http]\ncertificate = c.conf", "both certificate and private_key"),
        ("7448", "[http]\nhosts = https://studio.example", "no scheme or port"),
        ("7448", "[http]\ntrusted = maybe", "yes or no"),
        ("7448", "[http]\nport = 1", 'no setting "port" under [http]'),
        ("7448", "[defaults]\ndraw = starter", "there is no task"),
        ("7448", "[defaults]\nscore = starter", None),
        ("0.0.0.0:7448", "listen = 7447\n[HTTP]\nlisten = 1\nTrusted = Yes", None),
    ],
)
def test_settings_are_checked(sanitized, address, config, cause):
    Path("c.conf").write_text(config)
    command = [sanitized.bin / "latentd", "--check", "--http", address, "--config", "c.conf"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert (result.returncode, (cause or "") in result.stderr) == (2 if cause else 0, True), result.stderr


def test_limits_answer_413_or_429_and_the_next_request_is_served(start):
    web = start("[http]\nbody_size = 1 MB\nqueued_jobs = 3\nconnections = 4")
    assert "limit of 1 MB" in web.error("POST", "/v1/uploads", status=413, Content_Length=str(10**12))
    assert "limit of 1 MB" in web.error("POST", "/v1/uploads", (bytes(100_000) for _ in range(11)), 413)
    assert "100000 values" in web.error("POST", "/v1/jobs", {"prompt": [0] * 100_001}, 413)
    assert "256 parts" in web.error("POST", "/v1/jobs", b"".join(form(**{f"p{n}": n for n in range(300)})), 413, **FORM)
    web("pause")
    web.submit("x", "-m", "shapes", "--count", 5)
    assert "limit of 3 queued jobs" in web.error("POST", "/v1/jobs", DRAWING | {"count": 4}, 413)
    submit(web, DRAWING | {"count": 3})
    assert web.post("/v1/images/generations", DRAWING, status=429).getheader("Retry-After") == "5"
    web.post("/v1/jobs/b2/cancel")
    submit(web, DRAWING)

    def status():
        with web.send("GET", "/v1/jobs") as connection:
            return connection.getresponse().status

    with ExitStack() as others:
        for _ in range(4):
            others.enter_context(web.events("/v1/events"))
        assert "limit of 4 connections" in web.error("GET", "/v1/jobs", status=429)
        web.get("/healthz")
    wait_until(lambda: status() == 200)


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /v1/jobs HTTP/1.1\r\nHo",
        b"GET /v1/jobs HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
    ],
    ids=["nothing", "half a header", "kept alive", "half a body"],
)
def test_idle_connections_make_room_for_probes_and_requests(start, sent):
    web = start("[http]\nconnections = 4")
    with ExitStack() as others, web.events("/v1/events") as events:
        for _ in range(300):
            others.enter_context(socket.create_connection(("127.0.0.1", web.port))).sendall(sent)
        web.get("/healthz")
        web("pause")
        submit(web, DRAWING)
        assert web.metrics()["latent_http_connections"] <= 4 + 100 + 1
        assert any(data["counts"]["queued"] for _, _, data in events)


def test_a_body_that_is_amiss_gets_its_cause_and_the_next_job_runs(web):
    for body, cause in {
        b"": "needs a body",
        b"prompt=x": "not valid JSON",
        b"[]": "one JSON object",
        b'{"prompt": "\xff"}': "UTF-8",
        b'{"prompt": "\\u0000"}': "which no field takes",
        b'{"prompt": "a", "extra_body": {"prompt": "b"}}': "given twice",
        b'{"prompt": "a", "model": 1}': "model must be a text",
        b'{"prompt": "a", "files": []}': "files must map",
        b'{"prompt": "a", "submitter": "root"}': 'no field "submitter"',
        b'{"prompt":' + b"[" * 5000: "nested more than the limit",
        b"{}": "needs the field prompt",
    }.items():
        assert cause in web.error("POST", "/v1/jobs", body), body
    assert "whole multipart form" in web.error("POST", "/v1/jobs", form(prompt="x")[0][:-9], **FORM)
    assert "takes no file" in web.error("POST", "/v1/jobs", b"".join(form(prompt=("a.txt", b"x"))), **FORM)
    assert "no boundary" in web.error("POST", "/v1/jobs", b"x", Content_Type="multipart/form-data")
    assert "takes no body" in web.error("POST", "/v1/jobs/1/retry", {"fresh": True})
    web.error("POST", "/v1/jobs", b"x", 415, Content_Encoding="gzip")
    notice = web.post(
        "/v1/chat/completions", {"messages": [{"role": "user", "content": "x", "a\r\nb": "c"}], "max_tokens": 1}
    )
    assert "a message's a??b has no effect here" in notice.getheader("X-Latent-Notice")
    saved_on_windows = b"\xef\xbb\xbf" + json.dumps(DRAWING, indent=2).replace("\n", "\r\n").encode()
    web("wait", web.post("/v1/jobs/", saved_on_windows, status=202).json["id"])
    assert len(children(web.process.pid)) == 4


def test_an_error_that_admission_finds_names_its_field(web):
    error = web.post("/v1/jobs", {"model": "shapes", "task": "imagine"}, status=400).json["error"]
    assert (error["param"], "needs the field prompt" in error["message"]) == ("prompt", True)
