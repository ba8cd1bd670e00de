"""/v1/responses, against the types of OpenAI's Python package."""

import base64
import io

import pytest
from PIL import Image

from harness import checkpoint, random_picture
from harness.web import read_events

openai = pytest.importorskip("openai", reason="needs the openai package, which `make web-tools` installs")
pydantic = pytest.importorskip("pydantic")

pytestmark = pytest.mark.shared_daemon

ASKING = {"model": "shapes", "temperature": 1, "seed": 1}
DRAWING = {"input": "x", "steps": 3, "diffusion_steps": 4, "seed": 1}
TOOL = {"type": "image_generation", "size": "48x32"}


@pytest.fixture
def web(start_web, sanitized, tiny):
    models = {"shapes": tiny, "talker": checkpoint("tiny", "smolvlm"), "weaver": checkpoint("tiny", "chameleon")}
    return start_web("", sanitized, models=models)


def respond(web, body):
    return openai.types.responses.Response.model_validate(web.post("/v1/responses", body).json, strict=True)


def stream(web, body):
    sent = list(read_events(io.BytesIO(web.post("/v1/responses", body | {"stream": True}).data)))
    adapter = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)
    events = [adapter.validate_python(data, strict=True) for _, _, data in sent]
    assert [(event.type, event.sequence_number) for event in events] == [(s[0], i) for i, s in enumerate(sent)]
    return events


def kinds(events):
    return list(dict.fromkeys(event.type.removeprefix("response.") for event in events))


def data_url():
    random_picture(40, 30).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def test_a_response_is_the_chats_answer_streamed_or_not(web):
    url, options = data_url(), ASKING | {"image_size": 32, "top_logprobs": 1}
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Why?"}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}]
    chat = web.post("/v1/chat/completions", options | {"messages": messages, "max_tokens": 8, "logprobs": True}).json
    parts = [{"type": "input_image", "image_url": url, "detail": "auto"}, {"type": "input_text", "text": "Why?"}]
    body = options | {
        "instructions": "Be brief.",
        "input": [{"role": "user", "content": parts}],
        "max_output_tokens": 8,
    }
    whole = respond(web, body)
    assert whole.output_text == chat["choices"][0]["message"]["content"]
    assert whole.output[0].model_dump()["content"][0]["logprobs"] == chat["choices"][0]["logprobs"]["content"]
    assert (whole.status, whole.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (whole.usage.input_tokens, whole.usage.output_tokens) == (chat["usage"]["prompt_tokens"], 8)
    events = stream(web, body)
    assert kinds(events) == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "incomplete"),
    ]
    assert "".join(getattr(event, "delta", "") for event in events) == whole.output_text
    assert events[-1].response.output[0].content == whole.output[0].content


def test_the_package_streams_a_response_and_replies_to_it(web):
    with openai.OpenAI(base_url=f"{web.url}/v1", api_key="any") as client:
        with client.responses.stream(model="starter", input="Why?", temperature=0) as events:
            first = events.get_final_response()
        assert (first.status, len(first.output_text.split()) > 4) == ("completed", True)
        turns = [{"role": "user", "content": "Why?"}, *first.output, {"role": "user", "content": "And?"}]
        raw = client.responses.with_raw_response.create(
            model="starter", input=turns, max_output_tokens=1, temperature=0
        )
    assert raw.parse().usage.input_tokens > first.usage.total_tokens
    assert "no effect" not in raw.headers["x-latent-notice"]


@pytest.mark.parametrize("model", ["shapes", "weaver"])
def test_usage_counts_the_tokens_that_the_prefix_cache_held(web, model):
    body = {"model": model, "input": "Count what is cached. " * 4, "max_output_tokens": 2}
    first, again = (respond(web, body).usage for _ in range(2))
    assert first.input_tokens_details.cached_tokens < first.input_tokens / 2
    assert again.input_tokens_details.cached_tokens == again.input_tokens - 1


def test_the_image_generation_tool_draws_and_edits(web):
    generated = web.post(
        "/v1/images/generations", {"prompt": "x", "size": "48x32", "steps": 3, "diffusion_steps": 4, "seed": 1}
    )
    drawn = respond(web, DRAWING | {"model": "talker", "tools": [TOOL]})
    (call,) = drawn.output
    assert (drawn.model, call.result, call.size) == ("shapes", generated.json["data"][0]["b64_json"], "48x32")
    events = stream(web, DRAWING | {"tools": [TOOL | {"output_format": "webp"}], "tool_choice": {"type": TOOL["type"]}})
    assert kinds(events)[2:] == [
        "output_item.added",
        *(f"image_generation_call.{stage}" for stage in ("in_progress", "generating", "completed")),
        *("output_item.done", "completed"),
    ]
    assert Image.open(io.BytesIO(base64.b64decode(events[-1].response.output[0].result))).format == "WEBP"

    follow_up = [call.model_dump(), {"role": "user", "content": "Bluer."}]
    edited = respond(web, {"input": follow_up, "tools": [{"type": TOOL["type"], "model": "weaver"}]})
    job = web.get(f"/v1/jobs/{edited.job}").json["record"]["job"]
    assert (job["task"], job["prompt"], len(job["images"])) == ("edit", "Bluer.", 1)
    asked = {"input": follow_up, "tools": [TOOL], "tool_choice": "none", "max_output_tokens": 1, "image_size": 32}
    assert respond(web, asked).output[0].type == "message"


@pytest.mark.slow
def test_a_streamed_drawing_has_partial_images(start_web, tiny):
    tool = TOOL | {"size": "256x256", "partial_images": 2}
    events = stream(start_web(models={"shapes": tiny}), DRAWING | {"steps": 256, "tools": [tool]})
    partial = next(event for event in events if event.type.endswith("partial_image"))
    assert Image.open(io.BytesIO(base64.b64decode(partial.partial_image_b64))).size == (256, 256)


def test_what_a_response_cannot_do_is_refused(web):
    for more, param, cause in [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "send the earlier turns"),
        ({"text": {"format": {"type": "json_object"}}}, "text", "held to a format"),
        ({"tool_choice": "required"}, "tool_choice", "the only tool"),
        ({"input": None}, "input", "needs input"),
        ({"input": [{"type": "function_call"}]}, "input", "must be a message"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input", "a text or a picture"),
        ({"input": [{"role": "assistant", "content": "x"}], "tools": [TOOL]}, "input", "what to draw"),
        ({"tools": [TOOL | {"background": "transparent"}]}, "background", "transparent"),
        ({"instructions": 1}, "instructions", "must be a text"),
    ]:
        error = web.request("POST", "/v1/responses", {"input": "x"} | more, 400).json["error"]
        assert (error["param"], cause in error["message"]) == (param, True), error
