"""The encoder's tags, covers and chapters, as a second reader sees them, and the record in sound files."""

import base64
import hashlib
import io
import json
import subprocess
from pathlib import Path

import mutagen
import mutagen.flac
import mutagen.id3
import numpy as np
import pytest
from PIL import Image

from harness.sounds import HEADER, RATE, chapters_of, chirp, samples_of, without_eos, write_wav

pytestmark = pytest.mark.shared_daemon

TITLE, AUTHOR = 'Café "=;#\\ 本', "É. Author"
RECORD = {"v": 1, "job": {"prompt": "Grüße"}}
SECOND_CHAPTER = 0.6  # where the only sound begins
# Debian 12's FFmpeg loads libgcrypt, which says this before main() where mlock is forbidden, as in systemd-nspawn.
NO_MLOCK = "Warning: using insecure memory!\n"


def encode(programs, name, tags, cover=b"", into_pipe=False):
    write_wav("in.wav", np.concatenate([np.zeros(int(SECOND_CHAPTER * RATE)), chirp(0.4)]))
    text = json.dumps(tags).encode()
    command = [programs.bin / "latent-worker", "encode", name.split(".")[1], str(len(cover)), str(len(text))]
    with Path(name).open("wb") as file:
        given = cover + text + Path("in.wav").read_bytes()
        output = subprocess.PIPE if into_pipe else file
        ended = subprocess.run(command, input=given, stdout=output, stderr=subprocess.PIPE, check=True)
        file.write(ended.stdout or b"")
    return ended.stderr.decode().removeprefix(NO_MLOCK)


def record_of(programs, name):
    return json.loads(subprocess.check_output([programs.bin / "latent-worker", "record", name]))


def sound_starts_at(programs, name):
    with Path(name).open("rb") as file:
        command = [programs.bin / "../lib/latentd/read-sound", name, str(RATE)]
        samples = np.frombuffer(subprocess.check_output(command, stdin=file), np.float32)
    first = int(SECOND_CHAPTER * RATE) - 1500
    return (first + np.argmax(np.correlate(samples[first:], chirp(0.4)[:-1500]))) / RATE


def tags_of(name):
    """Returns the title, the author and the cover's bytes."""
    if name.endswith((".mp3", ".aac")):
        tags = mutagen.id3.ID3(name)
        return str(tags["TIT2"]), str(tags["TPE1"]), tags["APIC:"].data if "APIC:" in tags else None
    file = mutagen.File(name)
    if name.endswith((".m4a", ".m4b")):
        return file["©nam"][0], file["©ART"][0], bytes(file["covr"][0]) if "covr" in file else None
    blocks = [mutagen.flac.Picture(base64.b64decode(text)) for text in file.get("metadata_block_picture", [])]
    (picture,) = blocks or file.pictures
    return file["title"][0], file["artist"][0], picture.data


def picture_file(size):
    file = io.BytesIO()
    noise = np.random.default_rng(1).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(noise).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "into_pipe"),
    [(name, False) for name in ("a.m4b", "a.mp3", "a.aac", "a.opus", "a.ogg", "a.flac")]
    + [("a.m4a", True), ("a.mp3", True), pytest.param("a.opus", True, marks=pytest.mark.slow)],
)
def test_each_format_has_its_tags_and_its_chapters_begin_with_their_sound(programs, name, into_pipe):
    chapters = [{"title": "一", "start": 0, "end": SECOND_CHAPTER}, {"title": TITLE, "start": SECOND_CHAPTER, "end": 1}]
    tags = {"title": TITLE, "artist": AUTHOR, "record": json.dumps(RECORD, separators=",:"), "chapters": chapters}
    assert encode(programs, name, tags, picture_file((1600, 80)), into_pipe) == ""
    title, author, cover = tags_of(name)
    assert (title, author, record_of(programs, name)) == (TITLE, AUTHOR, RECORD)
    if name != "a.aac":
        picture = Image.open(io.BytesIO(cover))
        assert (picture.format, picture.size) == ("JPEG", (1400, 70))
    start = pytest.approx(sound_starts_at(programs, name), abs=0.001)
    assert chapters_of(name) == [("一", 0), (TITLE, start)]


@pytest.mark.slow
def test_what_a_format_cannot_hold_is_left_out_with_a_warning(sanitized):
    chapters = [{"title": f"{n}", "start": n / 300, "end": (n + 1) / 300} for n in range(300)]
    assert "at most 255 chapters" in encode(sanitized, "a.mp3", {"title": "x", "chapters": chapters})
    assert chapters_of("a.mp3") == []
    assert "without its cover" in encode(sanitized, "a.m4b", {"title": "x", "artist": "y"}, b"no picture")
    assert tags_of("a.m4b") == ("x", "y", None)


def test_a_sound_is_made_again_from_its_record(daemon):
    _, model, *_ = flags = without_eos()
    job = ["speak", "Hello.", *flags, "--max-tokens", 2, "--title", TITLE]
    for name in "a.wav", "a.opus":
        daemon(*job, "-o", name)
        daemon("run", "--from", name, "-m", model, "-o", "again-" + name)
        assert Path("again-" + name).read_bytes() == Path(name).read_bytes()
    daemon(*job, "--no-record", "-o", "private.wav")
    private = Path("private.wav").read_bytes()
    assert (b"Hello" in private, TITLE.encode() in private) == (False, True)
    assert samples_of(private).tobytes() == daemon(*job)[HEADER:]
    assert "records no job" in daemon.refusal("run", "--from", "private.wav")
    Path("notes.txt").write_text("This is no sound.")
    assert "only those record a job" in daemon.refusal("run", "--from", "notes.txt")


@pytest.mark.slow
def test_a_long_text_is_recorded_by_its_hash(daemon):
    _, model, *_ = flags = without_eos()
    text = "One." + "\n" * 20000 + "Two."
    Path("book.json").write_text(json.dumps({"prompt": text}))
    daemon("speak", "--job", "book.json", *flags, "--max-tokens", 1, "-o", "book.wav")
    record = record_of(daemon.programs, "book.wav")
    assert (record["prompt_sha256"], "prompt" in record["job"]) == (hashlib.sha256(text.encode()).hexdigest(), False)
    assert "--prompt-file" in daemon.refusal("run", "--from", "book.wav", "-m", model)
    daemon("speak", text, "--from", "book.wav", "-m", model, "-o", "again.wav")
    assert Path("again.wav").read_bytes() == Path("book.wav").read_bytes()
