"""A spoken book as files: one with chapters, a folder of chapters, subtitles and segments; locally and over HTTP."""

import html
import json
import re
from pathlib import Path

import mutagen
import numpy as np
import pytest
from PIL import Image

from harness.sounds import RATE, chapters_of, chirp, samples_of, seconds_of, without_eos, write_wav

pytestmark = pytest.mark.shared_daemon

CHAPTERS = {
    "../Up: the <Hill>?": ["Tom & Ann left.", "Is <i> --> {big}?"],
    "\u202e*": ["It rained."],
    "第三章": ["They came home."],
}
NAMES = ["01 .. Up the Hill", "02", "03 第三章"]
PARAGRAPHS = [paragraph for paragraphs in CHAPTERS.values() for paragraph in paragraphs]


@pytest.fixture
def book():
    """Returns the flags that speak it."""
    prompt, contents = "", []
    for title, paragraphs in CHAPTERS.items():
        contents.append({"title": title, "start": len(prompt.encode())})
        prompt += "".join(paragraph + "\n\n" for paragraph in paragraphs)
    Image.new("RGB", (30, 40), "teal").save("cover.webp")
    job = {"prompt": prompt, "contents": contents, "title": "Walks", "author": "Ann", "cover": "cover.webp"}
    Path("book.json").write_text(json.dumps(job))
    return ["--job", "book.json", *without_eos(), "--max-tokens", 2]


def lines_of(path):
    return [line for line in map(json.loads, Path(path).read_text().splitlines()) if "start" in line]


def cues_of(text):
    found = re.findall(r"^(\d+)\n(\S+) --> (\S+)\n(.+)\n\n", text, re.M)
    return [(int(number), seconds_of(start), seconds_of(end), words) for number, start, end, words in found]


def files_in(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def test_a_book_has_its_chapters_and_subtitles_where_its_segments_are(daemon, book):
    job = daemon.submit(*book)
    daemon("wait", job)
    assert daemon("get", job, "--subtitles", "book.vtt", "--segments", "book.jsonl") == b""
    assert not daemon.job(job)["collected"]
    daemon("get", job, "-o", "book.m4b", "--subtitles", "book.SRT")
    segments = lines_of("book.jsonl")
    starts = [pytest.approx(segments[index]["start"], abs=0.001) for index in (0, 2, 3)]
    assert chapters_of("book.m4b") == list(zip(CHAPTERS, starts, strict=True))
    tags = mutagen.File("book.m4b")
    assert (tags["©nam"], tags["©ART"], tags["stik"], tags["covr"][0][:2]) == (["Walks"], ["Ann"], [2], b"\xff\xd8")

    srt, vtt = Path("book.SRT").read_text(), Path("book.vtt").read_text()
    assert vtt.startswith("WEBVTT\n\n1\n00:00:00.000")
    assert srt.startswith("1\n00:00:00,000")
    for text, read in (srt, lambda words: words.replace("\u2060", "")), (vtt, html.unescape):
        cues = cues_of(text)
        assert [read(cue[3]) for cue in cues] == [segment["text"] for segment in segments]
        assert " ".join(read(cue[3]) for cue in cues) == " ".join(PARAGRAPHS)
        times = [(segment["number"], segment["start"], segment["end"]) for segment in segments]
        assert np.allclose([cue[:3] for cue in cues], times, atol=0.001)
        assert ("<i>" in text, text.count("-->")) == (False, len(cues))
    assert "{big" not in srt

    daemon("get", job, "-o", "book.aac", "--subtitles", "late.srt")
    assert cues_of(Path("late.srt").read_text())[2][1] == pytest.approx(chapters_of("book.aac")[1][1], abs=0.001)


def test_a_folder_gets_each_chapter_and_no_file_is_replaced_unasked(daemon, book):
    job = daemon.submit(*book)
    daemon("wait", job)
    daemon("get", job, "-o", "whole.wav", "--segments", "book.jsonl")
    daemon("get", job, "-o", "parts/")
    saved = files_in("parts")
    assert list(saved) == [name + ".wav" for name in NAMES]
    parts = [samples_of(data) for data in saved.values()]
    assert np.array_equal(np.concatenate(parts), samples_of(Path("whole.wav").read_bytes()))
    assert len(parts[0]) == round(lines_of("book.jsonl")[2]["start"] * RATE)

    daemon("get", job, "-o", "parts")
    assert "--force" in daemon.refusal("speak", *book, "-o", "parts/", "--chapters", 2)
    Path("mine.txt").write_text("mine")
    Path("parts/02.wav").unlink()
    Path("parts/02.wav").symlink_to("../mine.txt")
    assert "02.wav is there already" in daemon.refusal("get", job, "-o", "parts/")
    assert files_in("parts") == saved | {"02.wav": b"mine"}
    daemon("get", job, "-o", "parts/", "--force")
    assert (files_in("parts"), Path("mine.txt").read_text()) == (saved, "mine")

    daemon("speak", *book, "-o", "parts/", "--chapters", 3, "--format", "MP3")
    tags = mutagen.File(f"parts/{NAMES[2]}.mp3")
    assert [str(tags[key]) for key in ("TIT2", "TALB", "TPE1", "TRCK")] == ["第三章", "Walks", "Ann", "3/3"]
    assert (tags["APIC:"].mime, len(files_in("parts"))) == ("image/jpeg", 4)


@pytest.mark.slow
def test_a_file_holds_no_words_that_it_does_not_speak(daemon, book):
    write_wav("ann.wav", chirp(0.3))
    daemon(
        "speak", *book, "--chapters", 3, "--reference-audio", "ann.wav", "--reference-text", "My diary.", "-o", "3.wav"
    )
    assert not re.search(b"It rained|My diary", Path("3.wav").read_bytes())
    daemon("speak", *book, "-o", "all/")
    assert b"It rained" not in Path(f"all/{NAMES[0]}.wav").read_bytes()


def test_options_that_cannot_work_are_refused_before_the_job(daemon, book, tiny):
    Path("file").touch()
    for flags, cause in [
        (["--subtitles", "a.txt"], ".srt or .vtt"),
        (["--subtitles", "file/a.srt"], "file"),
        (["--subtitles", "a.srt", "--count", 2, "-o", "all/"], "--count"),
        (["--segments", "a.json"], ".jsonl"),
        (["--format", "mp3", "-o", "a.wav"], "-o DIR/"),
        (["--format", "wma", "-o", "all/"], "m4b"),
    ]:
        assert cause in daemon.refusal("speak", *book, *flags)
    assert "makes none" in daemon.refusal("run", "-m", tiny, "--prompt", "x", "--subtitles", "a.srt")


def test_a_single_line_is_one_cue(daemon):
    job = daemon.submit("Hello,\n\nworld.", *without_eos(), "--max-tokens", 2)
    daemon("wait", job)
    daemon("get", job, "--subtitles", "a.srt")
    assert Path("a.srt").read_text() == "1\n00:00:00,000 --> 00:00:00,160\nHello, world.\n\n"
    assert "--prose" in daemon.refusal("get", job, "--segments", "a.jsonl")


@pytest.mark.slow
def test_subtitles_that_cannot_be_saved_go_elsewhere_and_the_sound_is_saved(sanitized, book, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))
    Path("full.srt").symlink_to("/dev/full")
    line = sanitized.run("speak", *book, "-o", "book.wav", "--subtitles", "full.srt", status=1).stderr.decode()
    assert len(cues_of(Path(re.search(r"it is in (\S+) instead", line)[1]).read_text())) == len(PARAGRAPHS)
    assert len(samples_of(Path("book.wav").read_bytes())) > 0


def test_http_serves_the_files_that_get_saves(start_web, sanitized, book):
    web = start_web(using=sanitized)
    job = web.submit(*book)
    web("wait", job)
    url = web.get(f"/v1/jobs/{job}").json["results"][0]["url"]
    web("get", job, "-o", "book.m4b", "--subtitles", "book.srt")
    web("get", job, "-o", "book.wav", "--subtitles", "book.vtt")
    for name, kind in {
        "m4b": "audio/mp4",
        "srt": "application/x-subrip",
        "vtt": "text/vtt",
        "wav": "audio/wav",
    }.items():
        answer = web.get(f"{url}&format={name}")
        assert (answer.data, answer.getheader("Content-Type").split(";")[0]) == (
            Path(f"book.{name}").read_bytes(),
            kind,
        )
    whole = Path("book.wav").read_bytes()
    for first in len(whole) - 5000, len(whole) - 50:
        assert web.get(url, Range=f"bytes={first}-", status=206).data == whole[first:]
    with (web.state / f"results/{job}-1.jsonl").open("r+") as segments:
        segments.truncate(0)
    assert "lost" in web.error("GET", url + "&format=m4b", status=500)
    assert "lost" in web.refusal("get", job, "--subtitles", "book.srt", status=1)


@pytest.mark.slow
@pytest.mark.own_daemon
def test_an_unfinished_book_has_the_chapters_and_cues_of_its_sound_so_far(daemon):
    prompt = "".join(f"Line {n:03}.\n\n" for n in range(100))
    contents = [{"title": str(n), "start": 11 * n} for n in range(100)]
    Path("book.json").write_text(json.dumps({"prompt": prompt, "contents": contents}))
    job = daemon.submit("--job", "book.json", *without_eos(), "--max-tokens", 8)
    with daemon.stopped("head", once=lambda: daemon.job(job)["progress"] > 0.2):
        assert "--partial" in daemon.refusal("get", job, "--subtitles", "a.srt", status=1)
        daemon("get", job, "--partial", "-o", "a.flac", "--subtitles", "a.srt")
        daemon("cancel", job)
    chapters, cues = chapters_of("a.flac"), cues_of(Path("a.srt").read_text())
    assert 0 < len(chapters) <= len(cues) < 100
    assert chapters == [(str(cue[0] - 1), pytest.approx(cue[1])) for cue in cues[: len(chapters)]]
    assert cues[-1][1] < mutagen.File("a.flac").info.length
