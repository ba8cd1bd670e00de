"""OpenAI's own Python package against every route that it has for us."""

import base64
import io
import json
import os
import signal
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import checkpoint, edit_json, random_picture, wait_until
from harness.checkpoints import text_model
from harness.logprobs import kept
from harness.sounds import FRAME, HEADER, RATE, chirp, samples_of, without_eos, write_wav
from harness.web import read_events

openai = pytest.importorskip("openai", reason="needs the openai package, which `make web-tools` installs")

pytestmark = pytest.mark.shared_daemon

QUICK = {"steps": 3, "diffusion_steps": 4, "seed": 1, "record": True}  # as the command line has it
QUICK_FLAGS = ["--steps", 3, "--diffusion-steps", 4, "--seed", 1]
QUESTION = [{"role": "user", "content": "Why?"}]


@pytest.fixture
def serve(start_web, sanitized, running):
    """A daemon with these models, and the SDK pointed at it."""

    def start(config="", using=sanitized, **models):
        web = start_web(config, using, models=models)
        client = openai.OpenAI(base_url=f"{web.url}/v1", api_key="anything", max_retries=0)
        return web, running.enter_context(client)

    return start


def opened(b64):
    return Image.open(io.BytesIO(base64.b64decode(b64)))


def data_url(path):
    return f"data:application/octet-stream;base64,{base64.b64encode(Path(path).read_bytes()).decode()}"


def refusal(call, kind=None, **arguments):
    with pytest.raises(kind or openai.BadRequestError) as raised:
        call(**arguments)
    return raised.value.body


def test_models_are_listed_and_found_by_the_names_that_clients_send(serve, tiny):
    Path("broken").mkdir()
    config = "[defaults]\nask = qwen\n[aliases]\nMy-Painter = starter\nghost = gone"
    web, client = serve(config, shapes=tiny, qwen=text_model(tiny, "qwen").absolute(), broken=Path("broken").absolute())
    assert [model.id for model in client.models.list()] == ["qwen", "shapes", "starter"]
    assert web.get("/v1/models?api-version=1").json["defaults"] == {
        "ask": "qwen",
        "decode": "shapes",
        "edit": "shapes",
        "encode": "shapes",
        "imagine": "shapes",
        "reconstruct": "shapes",
        "score": "qwen",
    }
    for name, meant in {"SHAPES": "shapes", "dall-e-2": "shapes", "my-painter": "starter"}.items():
        assert client.models.retrieve(name).id == meant
    assert client.chat.completions.create(model="gpt-4o", messages=QUESTION, max_tokens=1).model == "qwen"
    for name, cause in {
        "org/none": "there are broken, qwen",
        "ghost": "[aliases]",
        str(tiny): "there is no model",
    }.items():
        body = refusal(client.models.retrieve, openai.NotFoundError, model=name)
        assert (body["code"], cause in body["message"]) == ("model_not_found", True)
    assert "no installed model can speak" in web.error("POST", "/v1/audio/speech", {"model": "tts-1"}, 404)
    assert "qwen: unknown task" in refusal(client.images.generate, model="qwen", prompt="x")["message"]
    (Path.home() / ".local/share/latentd/models/voice").symlink_to(checkpoint("tiny", "breeze"))
    assert [model["id"] for model in web.get("/v1/audio/models").json["models"]] == ["voice"]


def test_pictures_are_the_command_lines(serve, sanitized, tiny):
    web, client = serve(shapes=tiny)
    expected = sanitized.run("imagine", "x", "-m", tiny, "--width", 48, "--height", 32, *QUICK_FLAGS).stdout
    answer = client.images.generate(prompt="x", size="48x32", n=2, quality="auto", user="me", extra_body=QUICK)
    first, second = (base64.b64decode(picture.b64_json) for picture in answer.data)
    assert (first == expected, second == expected, answer.size) == (True, False, "48x32")
    synonyms = {"extra_body": {"num_inference_steps": 3, "guidance_scale": 3}, "diffusion_steps": 4, "seed": "1"}
    synonyms["record"] = True
    linked = client.images.generate(prompt="x", size="48x32", response_format="url", extra_body=synonyms)
    with urllib.request.urlopen(linked.data[0].url) as response:
        assert response.read() == expected
    wait_until(lambda: [job["collected"] for job in web.jobs()] == [True] * 3)


def test_a_size_that_the_model_was_not_trained_for_is_drawn_in_shape_and_resized(serve, model_copy):
    (model_copy / "latent.json").write_text(json.dumps({"defaults": {"imagine": {"width": 64, "height": 64}}}))
    web, client = serve(shapes=model_copy, fixed=checkpoint("tiny", "chameleon"))

    def drawn_and_given(size, **more):
        raw = client.images.with_raw_response.generate(model="shapes", prompt="x", size=size, extra_body=QUICK | more)
        (picture,) = raw.parse().data
        fields = web.get(f"/v1/jobs/{picture.job}").json["record"]["job"]
        return (fields["width"], fields["height"]), opened(picture.b64_json).size, raw.headers.get("x-latent-notice")

    assert drawn_and_given("auto") == ((64, 64), (64, 64), None)
    assert drawn_and_given("1024x256") == ((128, 32), (1024, 256), "shapes draws at 128x32, which is then resized")
    assert drawn_and_given("50X30")[:2] == ((48, 32), (50, 30))
    assert drawn_and_given("96x96", width=96, height=96) == ((96, 96), (96, 96), None)
    assert opened(client.images.generate(model="fixed", prompt="x", size="100x60").data[0].b64_json).size == (100, 60)
    edit_json(model_copy / "latent.json", lambda settings: settings["defaults"]["imagine"].update(width=16))
    assert drawn_and_given("64x64")[0] == (32, 32)


def test_pictures_come_in_each_format(serve, tiny):
    _, client = serve(shapes=tiny)

    def drawn(**more):
        return client.images.generate(prompt="x", size="64x48", extra_body=QUICK, **more).data[0]

    plain, lossless = (opened(drawn(output_format=name).b64_json) for name in ("png", "webp"))
    assert (lossless.format, np.array_equal(plain, lossless)) == ("WEBP", True)
    for name in ("jpeg", "webp"):
        best, worst = (drawn(output_format=name, output_compression=quality).b64_json for quality in (100, 5))
        assert (opened(worst).format, len(worst) < len(best)) == (name.upper(), True)
    with urllib.request.urlopen(drawn(output_format="jpeg", response_format="url").url) as response:
        assert Image.open(io.BytesIO(response.read())).format == "JPEG"


def test_a_stream_has_previews_before_the_picture(serve, programs, tiny):
    web, client = serve(using=programs, shapes=tiny)
    long = {"steps": 256, "diffusion_steps": 4, "seed": 1}
    with client.images.generate(prompt="x", size="256x256", stream=True, partial_images=2, extra_body=long) as stream:
        *partials, last = stream
    assert 1 <= len(partials) <= 2
    for index, partial in enumerate(partials):
        assert (partial.type, partial.partial_image_index) == ("image_generation.partial_image", index)
        assert (partial.size, opened(partial.b64_json).size) == ("256x256", (256, 256))
    assert last.type == "image_generation.completed"
    assert base64.b64decode(last.b64_json) == web.get("/v1/jobs/1/results/0").data
    several = client.images.generate(prompt="x", size="20x20", stream=True, n=3, extra_body=QUICK)
    assert sorted(event.job for event in several) == [2, 3, 4]


def test_an_edit_takes_one_picture_or_a_list(serve, sanitized):
    bagel = checkpoint("tiny", "bagel")
    web, client = serve(bagel=bagel)
    for number, name in enumerate(("a.png", "b.jpg")):
        random_picture(40, 30, seed=number).save(name)
    fields, flags = {"steps": 3, "seed": 1, "record": True}, ["-m", bagel, "--steps", 3, "--seed", 1]
    one = client.images.edit(image=Path("a.png"), prompt="é\r\n", extra_body=fields).data[0]
    assert base64.b64decode(one.b64_json) == sanitized.run("edit", "é\r\n", "--image", "a.png", *flags).stdout
    (two,) = client.images.edit(image=[Path("a.png"), Path("b.jpg")], prompt="x", stream=True, extra_body=fields)
    assert two.type == "image_edit.completed"
    assert base64.b64decode(two.b64_json) == sanitized.run("edit", "x", "--image=a.png", "--image=b.jpg", *flags).stdout
    listed = web.post("/v1/images/edits", {"prompt": "é\r\n", "images": [{"image_url": data_url("a.png")}], **fields})
    assert np.array_equal(opened(listed.json["data"][0]["b64_json"]), opened(one.b64_json))
    assert "not a PNG" in refusal(client.images.edit, image=("a.png", b"words"), prompt="x")["message"]


def test_a_mask_marks_what_an_edit_redraws_and_chooses_its_model(serve, sanitized, tiny):
    web, client = serve(a=checkpoint("tiny", "chameleon"), b=tiny)
    random_picture(40, 30).save("in.png")
    mask = Image.new("RGBA", (40, 30), "white")
    mask.paste((255, 255, 255, 0), (0, 0, 10, 30))
    mask.save("mask.png")
    mask.resize((20, 15)).save("small.png")
    fields, edit = QUICK | {"image_size": 48}, {"image": Path("in.png"), "prompt": "x"}
    made = client.images.edit(**edit, mask=Path("mask.png"), extra_body=fields).data[0].b64_json
    flags = ["--image=in.png", "--mask=mask.png", "-m", tiny, "--image-size=48", *QUICK_FLAGS]
    assert base64.b64decode(made) == sanitized.run("edit", "x", *flags).stdout
    assert np.array_equal(np.asarray(opened(made))[:, 10:], np.asarray(Image.open("in.png"))[:, 10:])
    as_json = {
        "prompt": "x",
        "images": [{"image_url": data_url("in.png")}],
        "mask": {"image_url": data_url("mask.png")},
    }
    assert np.array_equal(
        opened(web.post("/v1/images/edits", as_json | fields).json["data"][0]["b64_json"]), opened(made)
    )
    assert opened(client.images.edit(**edit, extra_body=fields | {"strength": 0.5}).data[0].b64_json).size == (40, 30)
    assert "is 20 x 15" in refusal(client.images.edit, **edit, mask=Path("small.png"), extra_body=fields)["message"]
    assert 'no field "mask"' in refusal(client.images.edit, **edit, mask=Path("mask.png"), model="a")["message"]
    assert "this or strength" in refusal(client.images.edit, **edit, model="b")["message"]


def test_an_instruction_edit_passes_over_a_model_that_only_inpaints(serve, tiny):
    web, client = serve(a=tiny, b=checkpoint("tiny", "chameleon"))
    random_picture(40, 30).save("in.png")
    job = client.images.edit(image=Path("in.png"), prompt="x").data[0].job
    assert web.get(f"/v1/jobs/{job}").json["model"] == web.get("/v1/models").json["defaults"]["edit"] == "b"


def logprobs_in(chunks):
    return [token for chunk in chunks for token in chunk.choices[0].logprobs.content]


def spelt(tokens):
    return b"".join(bytes(token.bytes) for token in tokens).decode(errors="replace").replace("\0", "")


@pytest.mark.parametrize("family", ["harmon", "chameleon"])
def test_a_chat_has_the_logprobs_that_the_command_line_keeps(family, serve, sanitized):
    web, client = serve(own=(model := checkpoint("tiny", family)))
    flags = ["-m", model, "--max-tokens", 12, "--temperature", 1, "--seed", 1]
    expected = kept(sanitized, "ask", "Why?", *flags, "--top-logprobs", 2)
    chat = {"model": "own", "messages": QUESTION, "max_tokens": 12, "temperature": 1, "seed": 1, "logprobs": True}
    whole = openai.types.chat.ChatCompletion.model_validate(
        web.post("/v1/chat/completions", chat | {"top_logprobs": 2}).json, strict=True
    ).choices[0]
    tokens = whole.logprobs.content
    assert [token.logprob for token in tokens] == pytest.approx(expected["logprobs"], abs=1e-12)
    top = np.array([[other.logprob for other in token.top_logprobs] for token in tokens])
    assert top == pytest.approx(expected["top_logprobs"], abs=1e-12)
    assert spelt(tokens) == whole.message.content
    assert all(token.token == spelt([token]) for token in tokens)
    assert logprobs_in(client.chat.completions.create(**chat, top_logprobs=2, stream=True)) == tokens

    place = next(i for i in range(3, 12) if tokens[i].token.isascii() and tokens[i].token not in spelt(tokens[:i]))
    stopped = logprobs_in(client.chat.completions.create(**chat, stop=tokens[place].token, stream=True))
    assert stopped == [token.model_copy(update={"top_logprobs": []}) for token in tokens[:place]]

    create = client.chat.completions.create
    assert create(**chat | {"logprobs": False}, top_logprobs=0).choices[0].logprobs is None
    assert "needs logprobs to be true" in refusal(create, **chat | {"logprobs": False}, top_logprobs=1)["message"]
    assert "0 to 20" in refusal(create, **chat, top_logprobs=21)["message"]
    assert "/v1/jobs does" in refusal(create, **chat, extra_body={"keep_tensors": True})["message"]


def test_a_streamed_chats_logprobs_outlast_its_worker(serve, programs, tiny):
    web, client = serve(using=programs, qwen=text_model(tiny, "qwen"))
    chat = {"model": "qwen", "messages": QUESTION, "max_tokens": 800, "logprobs": True, "top_logprobs": 1}
    chat |= {"temperature": 0, "seed": 1, "store": True, "stream": True}
    expected = logprobs_in(client.chat.completions.create(**chat))

    def is_killed_in_time():
        victim = web.worker("text")
        stream = client.chat.completions.create(**chat)
        first = next(stream)
        os.kill(victim, signal.SIGKILL)
        assert logprobs_in([first, *stream]) == expected
        wait_until(lambda: web.worker("text") != victim)
        job = web.jobs()[-1]
        assert job["results"] == web.job(1)["results"]
        return job["attempts"] == 2

    assert len(expected) == 800
    wait_until(is_killed_in_time)


def test_a_chat_is_the_command_lines_streamed_or_not(serve, sanitized, tiny):
    web, client = serve(shapes=tiny)
    random_picture(40, 30).save("in.png")
    earlier = [{"role": "user", "content": "Look."}, {"role": "assistant", "content": "Yes."}]
    flags = ["-m", tiny, "--image", "in.png", "--image-size", 32, "--max-tokens", 12, "--temperature", 1, "--seed", 1]
    expected = sanitized.run("ask", "Why?", "--messages", json.dumps(earlier), *flags).stdout.decode().replace("\0", "")
    parts = [{"type": "image_url", "image_url": {"url": data_url("in.png")}}, {"type": "text", "text": "Look."}]
    chat = {
        "model": "gpt-4o",
        "messages": [{"role": "user", "content": parts}, earlier[1] | {"refusal": None, "annotations": []}, *QUESTION],
        "max_completion_tokens": 12,
        "temperature": 1,
        "seed": 1,
        "presence_penalty": 0,
        "extra_body": {"image_size": 32},
    }
    whole = client.chat.completions.create(**chat, store=True)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "length")
    prompt_ids = sanitized.trace("ask", "Why?", "--messages", json.dumps(earlier), *flags)["prompt_ids"]
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(prompt_ids), 12)
    *chunks, last = client.chat.completions.create(**chat, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert (last.choices, last.usage) == ([], whole.usage)
    assert web.job(1)["prompt"] == "Why?"
    brief = {"model": chat["model"], "messages": [{"role": "user", "content": "Why?"}], "max_tokens": 1}
    assert "must be true or false" in web.error(
        "POST", "/v1/chat/completions", brief | {"stream_options": {"include_usage": "yes"}}
    )
    padded = web.post("/v1/chat/completions", brief | {"stream_options": {"include_obfuscation": True}})
    assert "include_obfuscation has no effect" in padded.getheader("X-Latent-Notice")


def test_an_answer_ends_by_itself_or_at_a_stop(serve, programs):
    _, client = serve(using=programs)

    def answers(**more):
        chat = {"model": "starter", "messages": QUESTION, "temperature": 0} | more
        whole = client.chat.completions.create(**chat).choices[0]
        chunks = client.chat.completions.create(**chat, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.message.content
        return whole.message.content, whole.finish_reason

    text, reason = answers()
    assert (len(text.split()) > 4, reason) == (True, "stop")
    across_tokens = text[len(text) // 2 - 3 : len(text) // 2 + 6]
    assert answers(stop=["never", across_tokens]) == (text[: text.index(across_tokens)], "stop")
    assert answers(stop=text[-3:] + " and more") == answers(stop="") == answers(stop=[""]) == (text, "stop")


@pytest.mark.parametrize("family", ["harmon", "chameleon"])
def test_usage_counts_the_tokens_up_to_a_stop(family, serve):
    _, client = serve(own=checkpoint("tiny", family))
    chat = {"model": "own", "messages": QUESTION, "max_tokens": 12, "temperature": 1, "seed": 1}
    whole = client.chat.completions.create(**chat, logprobs=True)
    tokens = whole.choices[0].logprobs.content
    place = next(i for i in range(3, 11) if tokens[i].token.isascii() and tokens[i].token not in spelt(tokens[:i]))
    usage = client.chat.completions.create(**chat, stop=tokens[place].token).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (whole.usage.prompt_tokens, place + 1)
    *chunks, last = client.chat.completions.create(**chat, stop=tokens[place].token, stream=True)
    assert (last.usage, last.choices[0].finish_reason, any(chunk.usage for chunk in chunks)) == (usage, "stop", False)


def test_a_chat_samples_and_takes_what_front_ends_send(serve, tiny):
    web, _ = serve(shapes=tiny)

    def job_of(*messages, **more):
        answer = web.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1, "store": True} | more)
        assert answer.getheader("X-Latent-Notice") in (None, "the answer was cut at max_tokens, 1")
        return web.get(f"/v1/jobs/{answer.json['id'].removeprefix('chatcmpl-')}").json["record"]["job"]

    idle = {"keep_alive": "5m", "safety_identifier": "me", "prompt_cache_options": {"mode": "implicit"}}
    job = job_of(*QUESTION, **idle, presence_penalty=0.5)
    assert (job["temperature"], job["presence_penalty"]) == (0.7, 0.5)
    assert job_of({"role": "assistant", "content": None}, *QUESTION)["messages"][0]["content"] == ""
    halves = "\ud83d \ude00 \ud83d\U0001f600 \\ud83d \ud83d"
    assert job_of({"role": "user", "content": halves})["prompt"] == "\ufffd \ufffd \ufffd\U0001f600 \\ud83d \ufffd"


def test_a_streamed_answer_has_no_gap_when_its_worker_dies(serve, programs, tiny):
    web, client = serve(using=programs, shapes=tiny)
    chat = {"model": "shapes", "messages": QUESTION, "temperature": 1, "seed": 2, "max_tokens": 1500, "store": True}
    pieces = (chunk.choices[0].delta.content or "" for chunk in client.chat.completions.create(**chat, stream=True))
    text = next(pieces)
    web.kill_worker("text")
    assert text + "".join(pieces) == client.chat.completions.create(**chat).choices[0].message.content
    assert web.job(1)["attempts"] == 2


def test_what_cannot_be_done_is_refused_and_what_is_passed_over_is_told(serve):
    _, client = serve()
    tool = {"type": "function", "function": {"name": "f"}}
    far = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a.png"}}]}]
    for more, param, cause in [
        ({"tools": [tool], "tool_choice": "required"}, "tool_choice", "calls tools"),
        ({"response_format": {"type": "json_object"}}, "response_format", "held to a format"),
        ({"n": 2}, "n", "one answer"),
        ({"temperature": 99}, "temperature", "from 0 to 10"),
        ({"max_tokens": 1, "max_completion_tokens": 1}, "max_tokens", "given twice"),
        ({"extra_body": {"colour": "red"}}, "colour", 'starter: ask has no field "colour"'),
        ({"stop": [1]}, "stop", "stop must be"),
        ({"messages": far}, "messages", "fetches no URL"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages", "role must be"),
        ({"extra_body": {"messages": [["user", "x"]]}}, "messages", "each of messages"),
        ({"messages": [{"role": "user", "content": "1 " * 32768}]}, None, "context"),
    ]:
        body = refusal(client.chat.completions.create, **{"model": "starter", "messages": QUESTION} | more)
        assert (body["param"], cause in body["message"]) == (param, True), body
    for more, code in [
        ({"n": 2}, "unsupported_value"),
        ({"temperature": 99}, "invalid_value"),
        ({"extra_body": {"colour": "red"}}, "unknown_parameter"),
        ({"messages": []}, "missing_required_parameter"),
        ({"messages": [{"role": "user", "content": "1 " * 32768}]}, "context_length_exceeded"),
    ]:
        assert (
            refusal(client.chat.completions.create, **{"model": "starter", "messages": QUESTION} | more)["code"] == code
        )
    for more, cause in [({"size": "big"}, "WIDTHxHEIGHT"), ({"background": "transparent"}, "transparent")]:
        assert cause in refusal(client.images.generate, prompt="x", **more)["message"]
    raw = client.chat.completions.with_raw_response.create(model="starter", messages=QUESTION, tools=[tool], store=True)
    assert raw.headers["x-latent-notice"] == "tools has no effect here"


@pytest.fixture
def speaker(serve):
    _, model, *flags = without_eos()
    web, client = serve(voice=model)

    def speak(call=client.audio.speech.create, frames=6, **more):
        extra = {"max_tokens": frames, "top_k": 4, "seed": 1} | more.pop("extra_body", {})
        return call(**{"model": "tts-1", "voice": "alloy", "input": "Hello.", "extra_body": extra} | more)

    return web, client, speak, ["speak", "Hello.", "-m", model, *flags, "--max-tokens", 6]


def test_speech_comes_in_each_format(speaker, sanitized):
    _, client, speak, command = speaker
    expected = sanitized.run(*command).stdout
    assert speak(response_format="wav", stream_format="audio").content == expected
    with speak(client.audio.speech.with_streaming_response.create, response_format="wav") as response:
        assert response.read() == expected
    assert speak(response_format="pcm").content == expected[HEADER:]
    for name, kind in {"mp3": "audio/mpeg", "opus": "audio/ogg", "flac": "audio/flac", "aac": "audio/aac"}.items():
        answer = speak(frames=25, **({} if name == "mp3" else {"response_format": name}))
        answer.write_to_file("sound")
        measured = json.loads(subprocess.check_output([sanitized.bin / "latent-worker", "measure", "sound"]))
        assert answer.response.headers["content-type"] == kind
        assert measured["seconds"] == pytest.approx(25 * FRAME / RATE, abs=0.1 if name in ("mp3", "aac") else 0)
    *deltas, done = (
        data for _, _, data in read_events(io.BytesIO(speak(response_format="wav", stream_format="sse").content))
    )
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == expected
    assert (done["type"], done["usage"]["total_tokens"]) == ("speech.audio.done", 0)
    assert "one of mp3, opus" in refusal(speak, response_format="wma")["message"]
    assert refusal(speak, speed=5)["param"] == "speed"
    slow = speak(frames=25, response_format="pcm", speed=0.5).content
    assert len(slow) == pytest.approx(2 * 50 * FRAME, rel=0.05)


def test_sentences_without_a_seed_keep_one_narrator(speaker):
    web, _, speak, _ = speaker
    for voice, seed in ("alloy", None), ("Alloy", None), ("nova", None), ("alloy", 1):
        speak(voice=voice, frames=1, response_format="pcm", extra_body={"seed": seed, "store": True})
    narrators = [job["record"]["job"].get("narrator") for job in web.jobs(full=True)]
    assert narrators == ["alloy", "alloy", "nova", None]


def test_a_wav_that_is_not_streamed_states_its_true_length(speaker, sanitized):
    web, _, speak, command = speaker
    whole = speak(response_format="wav").content
    assert samples_of(whole).tobytes() == sanitized.run(*command).stdout[HEADER:]
    (result,) = web.job(1)["results"]
    for path in "/v1/jobs/1/results/0", f"/v1/jobs/1/results/0?sha256={result['sha256']}":
        assert web.get(path).data == whole
    for first, last in (0, 5), (6, 41), (42, 99):
        assert web.get(path, Range=f"bytes={first}-{last}", status=206).data == whole[first : last + 1]


def test_a_stored_sound_comes_in_each_format(speaker, sanitized):
    web, _, speak, _ = speaker
    samples, path = speak(frames=25, response_format="pcm").content, "/v1/jobs/1/results/0?format="
    assert web.get(path + "pcm", Range="bytes=2-9", status=206).data == samples[2:10]
    for name, kind in {
        "mp3": "audio/mpeg",
        "opus": "audio/ogg",
        "ogg": "audio/ogg",
        "flac": "audio/flac",
        "aac": "audio/aac",
        "m4b": "audio/mp4",
    }.items():
        answer = web.get(path + name)
        Path("sound").write_bytes(answer.data)
        measured = json.loads(subprocess.check_output([sanitized.bin / "latent-worker", "measure", "sound"]))
        assert answer.getheader("Content-Type") == kind
        assert measured["seconds"] == pytest.approx(25 * FRAME / RATE, abs=0.1 if name in ("mp3", "aac", "m4b") else 0)
    assert "must be mp3" in web.error("GET", path + "png")
    assert "only a picture" in web.error("GET", path + "mp3&size=8x8")


@pytest.mark.own_daemon
def test_a_voice_is_a_saved_one_or_comes_with_the_request(speaker, sanitized):
    web, _, speak, command = speaker
    write_wav("ada.wav", chirp(0.5))
    sanitized.run("voices", "add", "ada", "--reference-audio", "ada.wav", "--reference-text", "Hi.")
    expected = sanitized.run(*command, "--voice", "ada", "--instruction", "Slowly.").stdout
    wanted = {"response_format": "wav", "stream_format": "audio", "instructions": "Slowly."}
    assert speak(voice={"id": "Ada"}, **wanted).content == expected
    assert speak(extra_body={"ref_audio": data_url("ada.wav"), "ref_text": "Hi."}, **wanted).content == expected
    assert (
        speak(voice="bob", extra_body={"ref_audio": data_url("ada.wav"), "ref_text": "Hi."}, **wanted).content
        == expected
    )
    assert "keep one" in refusal(speak, voice="ada", extra_body={"ref_audio": data_url("ada.wav")})["message"]
    durable = {"task": "speak", "prompt": "Hello.", "instruction": "Slowly.", "max_tokens": 6, "top_k": 4, "seed": 1}
    web("wait", job := web.post("/v1/jobs", durable | {"voice": "ada"}, status=202).json["id"])
    assert web.get(f"/v1/jobs/{job}/results/0?format=pcm").data == expected[HEADER:]
    assert "no voice called alloy is saved" in speak(**wanted).response.headers["x-latent-notice"]
    assert "not among those saved (ada)" in refusal(speak, voice="bob")["message"]
    assert [voice["id"] for voice in web.get("/v1/audio/voices").json["voices"]] == ["default", "ada"]


def test_speech_streams_while_it_is_made_and_hanging_up_cancels_it(speaker):
    web, client, speak, _ = speaker
    book = "This is a sentence of a long book. " * 300
    with speak(client.audio.speech.with_streaming_response.create, frames=100, input=book) as response:
        assert next(response.iter_bytes(1000))
        assert web.job(1)["state"] == "running"
    web.until(1, lambda job: job["state"] == "cancelled")


def test_a_job_that_is_cancelled_or_whose_daemon_stops_is_an_error_and_a_retry_goes_on(serve, programs, tiny):
    web, client = serve(using=programs, shapes=tiny)
    endless = {"prompt": "x", "steps": 4096, "width": 768, "height": 768}
    with web.send("POST", "/v1/images/generations", endless):
        web.until(wait_until(web.jobs)[0]["id"], lambda job: job["progress"] > 0)
    left_at = web.until(1, lambda job: job["state"] == "cancelled")["progress"]
    with web.send("POST", "/v1/images/generations", endless, X_Stainless_Retry_Count="1") as connection:
        web.until(1, lambda job: job["progress"] > left_at and job["state"] == "running")
        web("cancel", 1)
        response = connection.getresponse()
        assert (response.status, response.getheader("X-Should-Retry")) == (409, "false")
    stream = client.images.generate(prompt="x", stream=True, extra_body=endless)
    assert web.job(2)["state"] == "running"
    web.stop(signal.SIGTERM)
    with pytest.raises(openai.APIError, match="the daemon is stopping"):
        next(stream)


def test_pictures_that_end_out_of_turn_all_come_in_order(serve, programs, tiny):
    web, _ = serve(using=programs, shapes=tiny)
    web("pause")
    with web.send("POST", "/v1/images/generations", {"prompt": "x", "size": "16x16", "n": 3, **QUICK}) as connection:
        wait_until(web.jobs)
        web("pause", 2)
        web("resume")
        web("wait", 1, 3)
        web("resume", 2)
        assert [picture["job"] for picture in json.load(connection.getresponse())["data"]] == [1, 2, 3]
