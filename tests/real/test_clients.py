"""The packages that people chat through, against SmolVLM. Each is skipped unless it is installed."""

import base64
import json
import socket
from pathlib import Path

import pytest

from harness.photographs import FOLDER

pytestmark = pytest.mark.real

CAT = FOLDER / "chelsea.png"
ABOUT_FRANCE, ABOUT_CAT = "What is the capital of France?", "What animal is this?"
QUESTION = [{"role": "user", "content": ABOUT_FRANCE}]
SAMPLING = {"temperature": 0, "max_tokens": 24}


@pytest.fixture
def base_url(pull, start_web, monkeypatch):
    """The daemon's, and the only address that the packages can look up."""
    (model := Path("smolvlm").absolute()).mkdir()
    for file in pull("smolvlm").iterdir():
        if file.name != "latent.json":
            (model / file.name).symlink_to(file)
    (model / "latent.json").write_text(json.dumps({"defaults": {"ask": {"image_size": 512}}}))  # one tile, and not 13
    web = start_web(models={"smolvlm": model})
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            raise socket.gaierror(f"this test may not reach {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    return f"{web.url}/v1"


def cat_url():
    return f"data:image/png;base64,{base64.b64encode(CAT.read_bytes()).decode()}"


def photograph():
    parts = [{"type": "image_url", "image_url": {"url": cat_url()}}, {"type": "text", "text": ABOUT_CAT}]
    return [{"role": "user", "content": parts}]


def check(whole, pieces, about_photograph):
    print(repr(whole), repr(about_photograph))
    assert "Paris" in whole
    assert "".join(piece or "" for piece in pieces) == whole
    assert "cat" in about_photograph.lower()


def check_completions(complete):
    whole = complete(messages=QUESTION)
    assert whole.usage.completion_tokens > 0
    pieces = [chunk.choices[0].delta.content for chunk in complete(messages=QUESTION, stream=True)]
    check(whole.choices[0].message.content, pieces, complete(messages=photograph()).choices[0].message.content)


@pytest.fixture
def client(base_url):
    with pytest.importorskip("openai").OpenAI(base_url=base_url, api_key="any") as opened:
        yield opened


def test_openai_chat(client):
    check_completions(lambda **more: client.chat.completions.create(model="smolvlm", **SAMPLING, **more))


def test_openai_responses(client):
    options = {"model": "smolvlm", "temperature": 0, "max_output_tokens": 24}
    with client.responses.stream(input=ABOUT_FRANCE, **options) as stream:
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
    parts = [{"type": "input_image", "image_url": cat_url()}, {"type": "input_text", "text": ABOUT_CAT}]
    seen = client.responses.create(input=[{"role": "user", "content": parts}], **options)
    check(client.responses.create(input=ABOUT_FRANCE, **options).output_text, pieces, seen.output_text)


def test_litellm(base_url):
    litellm = pytest.importorskip("litellm")
    options = {"model": "openai/smolvlm", "api_base": base_url, "api_key": "any"} | SAMPLING
    check_completions(lambda **more: litellm.completion(**options, **more))


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain(use_responses_api, base_url):
    model = pytest.importorskip("langchain_openai").ChatOpenAI(
        model="smolvlm", base_url=base_url, api_key="any", use_responses_api=use_responses_api, **SAMPLING
    )
    whole, chunks = model.invoke(ABOUT_FRANCE), list(model.stream(ABOUT_FRANCE))
    assert sum(chunks[1:], chunks[0]).usage_metadata["total_tokens"] == whole.usage_metadata["total_tokens"] > 0
    check(whole.text, [chunk.text for chunk in chunks], model.invoke(photograph()).text)
    assert model.invoke([*QUESTION, whole, ("user", "And of Italy?")]).text


def test_llm(base_url, monkeypatch):
    llm = pytest.importorskip("llm")
    monkeypatch.setenv("LLM_USER_PATH", str(Path.cwd()))
    entry = {"model_id": "smolvlm", "model_name": "smolvlm", "api_base": base_url, "vision": True}
    Path("extra-openai-models.yaml").write_text(json.dumps([entry]))
    model = llm.get_model("smolvlm")
    whole = model.prompt(ABOUT_FRANCE, stream=False, **SAMPLING)
    seen = model.prompt(ABOUT_CAT, attachments=[llm.Attachment(path=str(CAT))], **SAMPLING)
    check(whole.text(), list(model.prompt(ABOUT_FRANCE, **SAMPLING)), seen.text())
    assert seen.usage().input > whole.usage().input > 0


def test_a_chat_differs_each_time_and_an_answer_is_continued(client):
    def answer(*messages, **options):
        return client.chat.completions.create(model="smolvlm", messages=messages, **options).choices[0].message.content

    story = {"role": "user", "content": "Tell me a story."}
    assert len({answer(story, max_tokens=24) for _ in range(4)}) > 1
    start = {"role": "assistant", "content": "The capital of France is"}
    assert answer(*QUESTION, start, **SAMPLING).startswith(" Paris")
