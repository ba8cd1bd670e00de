"""Reading a book's file over HTTP, and its sound and segments while it is spoken."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from harness.books import AUTHOR, CHAPTERS, TEXT, TITLE, cover, epub
from harness.openapi import API, conforms
from harness.sounds import samples_of, without_eos

RATE = 24000
SPEAKING = {"model": "breeze", "task": "speak", "top_k": 4, "seed": 1, "max_tokens": 2}


@pytest.fixture
def web(start_web):
    return start_web(models={"breeze": without_eos()[1]})


def segments_of(web, job, offset=0):
    return conforms(web.get(f"/v1/jobs/{job}/segments?offset={offset}").json, API["components"]["schemas"]["Segments"])


def test_a_book_is_read_spoken_and_fetched_in_pieces(web):
    with ThreadPoolExecutor(3) as pool:  # one more than are read at once
        book, *others = pool.map(lambda _: web.post("/v1/books?name=a.epub", epub()).json, range(3))
    assert others == [conforms(book, API["components"]["schemas"]["Book"])] * 2
    assert (book["prompt"].strip(), book["title"], book["author"]) == (TEXT, TITLE, AUTHOR)
    assert ([entry["title"] for entry in book["contents"]], base64.b64decode(book["cover"]["data"])) == (
        list(CHAPTERS),
        cover(),
    )
    assert "a.pdf is a PDF" in web.error("POST", "/v1/books?name=a.pdf", b"%PDF-1.7\n")
    assert "empty" in web.error("POST", "/v1/books", b"")
    assert "name must be UTF-8" in web.error("POST", "/v1/books?name=%ff", b"Hello.")

    web("pause")
    long = {"prompt": book["prompt"] + " " * 1000, "cover": [f"data:image/png;base64,{book['cover']['data']}"]}
    job = web.post("/v1/jobs", SPEAKING | book | long, status=202).json["id"]
    assert segments_of(web, job) == {"segments": [], "next": 0, "more": False, "ended": False}
    assert "has made no sound" in web.error("GET", f"/v1/jobs/{job}/sound", status=409)
    web("resume")
    web("wait", job)
    page = segments_of(web, job)
    segments = page["segments"]
    assert (" ".join(segment["text"] for segment in segments).split(), page["ended"]) == (TEXT.split(), True)
    assert (segments[0]["chapter"], segments[-1]["chapter"]) == (1, 2)
    assert segments_of(web, job, page["next"]) == page | {"segments": []}
    assert "no segment begins" in web.error("GET", f"/v1/jobs/{job}/segments?offset=5")

    whole, middle = samples_of(web.get(f"/v1/jobs/{job}/results/0").data), segments[1]["end"]
    first, rest = (samples_of(web.get(f"/v1/jobs/{job}/sound?{name}={middle}").data) for name in ("end", "start"))
    assert (len(first), [*first, *rest]) == (round(middle * RATE), list(whole))
    for query, said in ("start=-1", "in seconds"), ("start=nan", "in seconds"), ("start=1&end=62", "to 60 seconds"):
        assert said in web.error("GET", f"/v1/jobs/{job}/sound?{query}")

    (listed,) = web.get("/v1/jobs?search=ada+brown").json["jobs"]
    assert (conforms(listed, API["components"]["schemas"]["Job"])["title"], listed["has_cover"]) == (TITLE, True)
    assert (web.jobs()[0]["prompt_is_cut"], web.jobs(full=True)[0]["prompt"]) == (True, long["prompt"])
    assert TITLE in web("jobs").decode()
    assert web.get(f"/v1/jobs/{job}/pictures/cover.0").data == cover()
    web.key = web.new_key()
    for route in "segments", "sound", "pictures/cover.0":
        web.get(f"/v1/jobs/{job}/{route}", status=404)


def test_segments_come_in_pages_of_whole_lines(web):
    web("pause")
    job = web.post("/v1/jobs", SPEAKING | {"prompt": "x"}, status=202).json["id"]
    sizes = [600_000, 600_000, 1_200_000, 10]  # a page is a megabyte
    lines = [{"number": n, "text": "x", "start": n, "end": n, "codes": "A" * size} for n, size in enumerate(sizes, 1)]
    stored = "".join(json.dumps(line) + "\n" for line in lines)
    (web.state / f"results/{job}-1.jsonl").write_text(stored + '{"number": 5, "te')
    pages = [segments_of(web, job)]
    while pages[-1]["more"]:
        pages.append(segments_of(web, job, pages[-1]["next"]))
    assert [[segment["number"] for segment in page["segments"]] for page in pages] == [[1], [2], [3, 4]]
    assert pages[-1]["next"] == len(stored)


@pytest.mark.slow
def test_a_long_book_s_segments_are_followed_across_a_lost_worker(web):
    lines = [f"The fox ran {number} miles, {'and on ' * 20}until dark." for number in range(300)]
    job = web.post("/v1/jobs", SPEAKING | {"prompt": "\n\n".join(lines), "max_tokens": 1}, status=202).json["id"]
    early = wait_until(lambda: (page := segments_of(web, job))["segments"] and page)
    assert len(samples_of(web.get(f"/v1/jobs/{job}/sound").data)) > 0
    web.kill_worker("vae")
    web("wait", job)
    pages = [early, segments_of(web, job, early["next"])]
    assert [segment["text"] for page in pages for segment in page["segments"]] == lines
