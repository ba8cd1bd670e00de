"""What the soak asks of OpenAI's routes.

Each function takes `post`, which sends a request and gives its answer's body, and returns what must never vary.
"""

import base64
import io
import json
from pathlib import Path

from harness.web import read_events
from soak.cases import digest
from soak.workload import FOX, HARMON, HISTORY

QUESTIONS = "What is this?", "Why?", "And then?"
SAMPLING = {"temperature": 1, "seed": 1, "store": True}  # the audit counts the stored jobs


def data_url(name, media_type="application/octet-stream"):
    return f"data:{media_type};base64,{base64.b64encode(Path(name).read_bytes()).decode()}"


def events_of(stream):
    return [data for _, _, data in read_events(io.BytesIO(stream.replace(b"data: [DONE]", b"")))]


def draw(post):
    answer = post("/v1/images/generations", FOX | HARMON | {"model": "harmon", "size": "96x96", "seed": 1})
    return digest(base64.b64decode(json.loads(answer)["data"][0]["b64_json"]))


def inpaint(post):
    files = {"image": data_url("in.png", "image/png"), "mask": data_url("mask.png", "image/png")}
    answer = post("/v1/images/edits", FOX | HARMON | files | {"model": "harmon", "image_size": 64, "seed": 1})
    return digest(base64.b64decode(json.loads(answer)["data"][0]["b64_json"]))


def speak(post):
    body = {"model": "breeze", "input": "Hello.", "max_tokens": 20, "seed": 1, "response_format": "flac"}
    return digest(post("/v1/audio/speech", body))


def chat_about_a_picture(post):
    picture = {"type": "image_url", "image_url": {"url": data_url("in.png", "image/png")}}
    turns = []
    for question in QUESTIONS:
        turns.append({"role": "user", "content": [*[picture] * (not turns), {"type": "text", "text": question}]})
        answer = post("/v1/chat/completions", SAMPLING | {"model": "smolvlm", "messages": turns, "max_tokens": 30})
        turns.append({"role": "assistant", "content": json.loads(answer)["choices"][0]["message"]["content"]})
    return [turn["content"] for turn in turns[1::2]]


def stream_responses(post):
    """An answer that goes on in another worker must repeat no text, and leave none out."""
    turns = [*HISTORY]
    for question in QUESTIONS:
        turns.append({"role": "user", "content": question})
        body = SAMPLING | {"model": "text", "input": turns, "max_output_tokens": 60, "stream": True}
        text = "".join(event.get("delta", "") for event in events_of(post("/v1/responses", body)))
        turns.append({"role": "assistant", "content": text})
    return turns


def draw_in_a_response(post):
    tool = {"type": "image_generation", "model": "captions"}
    answer = post("/v1/responses", {"input": "a fox", "tools": [tool], "seed": 1})
    return digest(base64.b64decode(json.loads(answer)["output"][0]["result"]))


CALLS = {
    "OpenAI's picture": draw,
    "OpenAI's inpainting": inpaint,
    "OpenAI's speech": speak,
    "OpenAI's chat about a picture": chat_about_a_picture,
    "OpenAI's streamed responses": stream_responses,
    "OpenAI's response with a picture": draw_in_a_response,
}


class Call:
    def __init__(self, name, precision, daemon):
        self.name, self.precision = name, precision
        self.expected = self.make(lambda path, body: daemon.post(path, body).data)

    def __repr__(self):
        return f"{self.name} at {self.precision}"

    def make(self, post):
        return CALLS[self.name](lambda path, body: post(path, body | {"precision": self.precision}))
