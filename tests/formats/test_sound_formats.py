"""Sound files as people have them: each is read to its end, or refused."""

import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import checkpoint
from harness.sounds import RATE, chirp, write_wav

pytestmark = pytest.mark.shared_daemon

INPUTS = Path(__file__).parents[1] / "inputs/sound"


def content(name):
    """Of a file in INPUTS, or of a second of WAV."""
    if not name.endswith(".wav"):
        return (INPUTS / name).read_bytes()
    write_wav("made.wav", chirp(1, 8000), 8000)
    whole = Path("made.wav").read_bytes()

    def stating(size):
        return whole[:4] + struct.pack("<I", min(size + 36, 2**32 - 1)) + whole[8:40] + struct.pack("<I", size)

    return (
        stating({"whole.wav": 16000, "piped.wav": 2**32 - 1, "unclosed.wav": 0, "stale.wav": 4000}[name]) + whole[44:]
    )


def measure(programs, data):
    """Its seconds, or the refusal."""
    Path("sound").write_bytes(data)
    answer = json.loads(subprocess.check_output([programs.bin / "latent-worker", "measure", "sound"]))
    assert answer.get("cause", "input") == "input", answer
    return answer.get("seconds") or answer["error"]


def heard(programs, data):
    Path("sound").write_bytes(data)
    return programs.trace("reconstruct", "--audio", "sound", "-m", checkpoint("tiny", "breeze"))["input_audio"]


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)


@pytest.mark.parametrize(
    ("name", "seconds"),
    {
        "vbr-piped.mp3": 6.034,
        "joined.mp3": 6,  # each half is 3 s without its encoder's padding
        "memo.m4a": 2,
        "flac-in-ogg.oga": 0.5,
        "chromium.webm": 1.26,
        "chromium.mp4": 1.18,
        "tone.aac": 1.088,
        "tone.flac": 1,
        "tone.ogg": 1,
        "tone.opus": 1,
        "whole.wav": 1,
        "piped.wav": 1,
        "unclosed.wav": 1,
    }.items(),
)
def test_a_file_is_read_to_its_end_and_so_are_two_that_are_joined(name, seconds, programs, sanitized):
    padding = 0.025 if name == "memo.m4a" else 0.005  # of its last frame, which only newer releases of FFmpeg drop
    assert measure(programs, content(name)) == pytest.approx(seconds, abs=padding)
    assert measure(sanitized, content(name) * 2) == pytest.approx(2 * seconds, abs=2 * padding)


@pytest.mark.parametrize(
    "names",
    [
        ("bare-16k.mp3", "bare-44k-stereo.mp3", "bare-16k.mp3"),
        ("tone.aac", "tone-44k-stereo.aac"),
        ("tone.ogg", "tone.opus", "tone.flac", "tone.mp3", "tone.m4a", "chromium.webm"),
    ],
)
def test_rate_channels_and_format_may_change_on_the_way(names, sanitized, programs):
    lengths = [measure(programs, content(name)) for name in names]
    samples = heard(sanitized, b"".join(map(content, names)))
    assert len(samples) / RATE == pytest.approx(sum(lengths), abs=0.001)
    for end in np.rint(np.cumsum(lengths) * RATE).astype(int):
        tone = samples[end - RATE * 3 // 4 : end - RATE // 4]
        assert pitch(tone) == 440
        assert tone.std() > 0.3


def test_a_saved_voice_is_all_of_its_recording(programs):
    for name in "vbr-piped.mp3", "joined.mp3":
        programs.run("voices", "add", name[:3], "--reference-audio", INPUTS / name, "--reference-text", "Hi.")
    assert [round(voice["seconds"]) for voice in json.loads(programs.run("voices", "--json").stdout)] == [6, 6]


@pytest.mark.parametrize(
    ("order", "kind", "values", "scale"),
    [("<", 1, "u1", 2**7), ("<", 1, "<i4", 2**31), ("<", 3, "<f4", 1), ("<", 3, "<f8", 1), (">", 1, ">i2", 2**15)],
)
def test_samples_of_every_type_are_read_exactly(order, kind, values, scale, programs):
    expected = np.random.default_rng(0).integers(-128, 128, (2000, 2)) / 128
    data = (expected * scale + (128 if values == "u1" else 0)).astype(values)
    size = data.itemsize
    form = struct.pack(f"{order}4sIHHIIHH", b"fmt ", 16, kind, 2, RATE, RATE * 2 * size, 2 * size, 8 * size)
    body = b"WAVE" + form + struct.pack(f"{order}4sI", b"data", data.nbytes) + data.tobytes()
    file = struct.pack(f"{order}4sI", b"RIFF" if order == "<" else b"RIFX", len(body)) + body
    assert np.array_equal(heard(programs, file), expected.mean(axis=1))


def test_tags_and_padding_after_the_sound_are_no_damage(sanitized):
    id3 = b"ID3\3\0\0\0\0\x10\0" + bytes(2048)
    for name, end in {
        "tone.mp3": b"TAG" + b"a title".ljust(125) + bytes(100),
        "bare-16k.mp3": b"LYRICSBEGIN" + b"la " * 1000,
        "tone.flac": b"TAG" + b"a title".ljust(125),
        "whole.wav": b"id3 " + struct.pack("<I", len(id3)) + id3,
    }.items():
        assert measure(sanitized, content(name) + end) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", ["whole.wav", "tone.flac", "tone.mp3", "tone.m4a", "memo.m4a"])
def test_a_file_with_less_than_it_states_is_refused(name, sanitized):
    refusal = measure(sanitized, content(name)[: len(content(name)) // 2])
    assert "cut short" in refusal or "unfinished" in refusal


@pytest.mark.parametrize("name", ["vbr-piped.mp3", "tone.flac", "tone.opus", "tone.aac", "memo.m4a", "chromium.webm"])
def test_damage_in_the_middle_is_refused(name, sanitized):
    data = bytearray(content(name))
    middle = len(data) // 2
    data[middle : middle + 400] = bytes(400)
    assert "is damaged after" in measure(sanitized, data)


def test_sound_past_a_file_s_end_is_not_dropped(sanitized):
    assert "past the end that its header states" in measure(sanitized, content("stale.wav"))
    for name in "tone.flac", "memo.m4a":
        assert "goes on in another format (mp3)" in measure(sanitized, content(name) + content("bare-16k.mp3"))


def test_a_file_that_names_another_is_refused_by_its_format(sanitized):
    Path("other.mp3").write_bytes(content("tone.mp3"))
    assert "concatenation script" in measure(sanitized, b"ffconcat version 1.0\nfile other.mp3\n")
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp3\n#EXT-X-ENDLIST\n"
    assert "cannot be read as sound" in measure(sanitized, playlist)


def test_a_reader_caps_its_time_and_memory_and_gives_up_opening_files(programs):
    with (INPUTS / "memo.m4a").open() as file:
        reader = programs.bin.parent / "lib/latentd/read-sound"
        traced = subprocess.run(["strace", reader, "memo", "0"], stdin=file, capture_output=True, check=True)
    before, _, after = traced.stderr.decode().partition("RLIMIT_NOFILE, {rlim_cur=0, rlim_max=0}")
    assert "RLIMIT_CPU, {rlim_cur=10," in before
    assert "RLIMIT_DATA, {rlim_cur=5368" in before
    assert "write(1, " in after


def test_the_worker_itself_loads_no_reader_s_library(programs):
    libraries = subprocess.check_output(["ldd", programs.bin / "latent-worker"], text=True)
    assert [
        name
        for name in ("libpng", "libav", "libzip", "libxml", "libheif", "libtiff", "libgif", "libsnd")
        if name in libraries
    ] == ["libpng"]


def test_too_much_sound_in_a_small_file_is_refused_under_a_cap(programs):
    def capped(data):
        Path("sound").write_bytes(data)
        command = ["prlimit", f"--data={600 << 20}", "--cpu=10", programs.bin / "latent-worker", "measure", "sound"]
        return json.loads(subprocess.check_output(command, env={"OPENBLAS_NUM_THREADS": "1"}))["error"]

    assert "limit of 10 minutes" in capped(content("three-silent-hours.flac"))
    write_wav("short.wav", np.zeros(30))
    assert "over 1000 files" in capped(Path("short.wav").read_bytes() * 1001)


@pytest.mark.parametrize(("name", "kind"), [("bare-16k.mp3", "mp3"), ("tone.aac", "aac")])
def test_frames_after_a_wav_of_unknown_length_are_not_read_as_samples(name, kind, sanitized):
    assert f"goes on in another format ({kind})" in measure(sanitized, content("piped.wav") + content(name))


@pytest.mark.parametrize(("box", "offset", "size"), [(b"trun", 0, 8), (b"moof", -4, 400), (b"mdat", 4, 400)])
def test_damage_in_a_fragmented_mp4_is_refused(box, offset, size, sanitized):
    data = bytearray(content("chromium.mp4"))
    start = data.index(box, len(data) // 2) + offset
    data[start : start + size] = bytes(size)
    assert "is damaged" in measure(sanitized, data)
