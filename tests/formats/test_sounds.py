"""Sound in and out: streams, files and their formats, and saved voices."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import checkpoint, relative_error, wait_until
from harness.sounds import FRAME, HEADER, chirp, samples_of, without_eos, write_wav

pytestmark = pytest.mark.shared_daemon


@pytest.fixture
def breeze():
    return checkpoint("tiny", "breeze")


@pytest.mark.own_daemon
def test_a_pipe_gets_sound_while_it_is_made_and_a_file_gets_its_true_length(daemon):
    job = ["speak", "Hello.", *without_eos(), "--max-tokens", 3]
    daemon(*job, "-o", "whole.wav")
    whole = Path("whole.wav").read_bytes()
    samples = samples_of(whole).tobytes()
    assert len(samples) == 2 * 3 * FRAME
    assert daemon(*job, "-o", "-") == whole[:4] + b"\xff" * 4 + whole[8:40] + b"\xff" * 4 + samples
    with Path("redirected.wav").open("wb") as file:
        subprocess.run(daemon.programs.command(*job, "--state", daemon.state), stdout=file, check=True)
    assert Path("redirected.wav").read_bytes() == whole

    with daemon.programs.start(*job[:-1], 1500, "--state", daemon.state, "-o", "-") as client:
        assert client.stdout.buffer.read(HEADER + len(samples))[HEADER:] == samples
        assert daemon.jobs()[-1]["state"] == "running"
        client.stdout.close()  # as a player that is quit
        client.wait()
    wait_until(lambda: daemon.jobs()[-1]["state"] == "cancelled")


def test_every_format_is_written_and_read_back(daemon, breeze):
    job = daemon.submit("Hello.", *without_eos(), "--max-tokens", 4)
    daemon("wait", job)
    read = {}
    for name, start in {
        "a.wav": b"RIFF",
        "a.FLAC": b"fLaC",
        "a.ogg": b"OggS",
        "a.opus": b"OggS",
        "a.mp3": b"ID3",
    }.items():
        daemon("get", job, "-o", name)
        assert Path(name).read_bytes().startswith(start)
        daemon("reconstruct", "--audio", name, "-m", breeze, "-o", "again.wav")
        read[name] = samples_of(Path("again.wav").read_bytes())
        assert len(read[name]) == 4 * FRAME
    assert np.array_equal(read["a.wav"], read["a.FLAC"])
    assert ".flac" in daemon.refusal("get", job, "-o", "a.png")


def test_other_rates_and_channels_are_heard_as_the_same_sound(sanitized, breeze):
    def heard(samples, rate):
        write_wav("in.wav", samples, rate)
        return sanitized.trace("reconstruct", "--audio", "in.wav", "-m", breeze)["input_audio"]

    expected = heard(chirp(0.3), 24000)
    stereo = chirp(0.3, 44100)[:, None] * [1.5, 0.5]
    assert relative_error(heard(stereo, 44100), expected) < 1e-3
    assert relative_error(heard(chirp(0.3, 8000), 8000), expected) < 1e-3
    assert relative_error(heard(stereo[:, 0], 44100), expected) > 1e-2


def test_a_bad_sound_file_is_refused_by_its_field(daemon, breeze):
    Path("text.wav").write_text("This is no sound.")
    write_wav("empty.wav", np.zeros(0))
    write_wav("slow.wav", np.zeros(10), 500)
    write_wav("long.wav", np.zeros(601_000), 1000)
    causes = {"absent": "No such file", "text": "cannot be read as sound", "empty": "holds no sound"}
    for name, cause in (causes | {"slow": "500 samples a second", "long": "limit of 10 minutes"}).items():
        line = daemon.refusal(
            "speak", "x", "--reference-audio", f"{name}.wav", "--reference-text", "x", "-m", breeze, "-q"
        )
        assert "reference_audio" in line
        assert cause in line
    assert "audio" in daemon.refusal("reconstruct", "--audio", "text.wav", "-m", breeze, "-q")
    assert daemon("speak", "x", "-m", breeze, "--max-tokens", 1).startswith(b"RIFF")


@pytest.mark.own_daemon
def test_a_saved_voice_speaks_as_its_recording_does_and_is_read_once(daemon, breeze):
    def speak(*voice):
        sound = daemon("speak", "Hi.", "-m", breeze, "--max-tokens", 2, "--seed", 1, *voice, "--report", "report.json")
        stages = json.loads(Path("report.json").read_text())["stages"]
        return sound, stages["vision"]["voice"]["flops"], stages["text"]["backbone"]["flops"]

    write_wav("me.wav", chirp(2))
    reference = ["--reference-audio", "me.wav", "--reference-text", "The red lake. " * 10]
    expected, encoding, reading = speak(*reference)
    daemon.programs.run("voices", "add", "Ada", *reference)
    assert "exists" in daemon.programs.refusal("voices", "add", "ada", *reference)
    assert "keep one" in daemon.refusal("speak", "x", "-m", breeze, "--voice", "ada", *reference)
    Path("me.wav").unlink()
    sound, encoding_again, reading_again = speak("--voice", "ADA")
    assert sound == expected
    assert (encoding > 0, encoding_again, reading_again < reading / 4) == (True, 0, True)

    (voice,) = json.loads(daemon.programs.run("voices", "--json").stdout)
    assert (voice["name"], voice["seconds"]) == ("ada", 2)
    assert "saved (ada)" in daemon.refusal("speak", "x", "-m", breeze, "--voice", "bob")
    daemon.programs.run("voices", "remove", "ada")
    assert not list(Path("home/.local/share/latentd/voices").iterdir())


@pytest.mark.own_daemon
def test_a_voice_needs_a_plain_name_a_recording_and_a_transcript(sanitized):
    write_wav("me.wav", chirp(0.1))
    Path("text.wav").write_text("This is no sound.")
    for name, recording, transcript, expected in [
        ("../me", "me.wav", "Hi.", "a voice's name"),
        ("..", "me.wav", "Hi.", "a voice's name"),
        ("me", "text.wav", "Hi.", "--reference-audio"),
        ("me", "me.wav", " ", "--reference-text"),
    ]:
        arguments = ["voices", "add", name, "--reference-audio", recording, "--reference-text", transcript]
        assert expected in sanitized.refusal(*arguments)
    assert json.loads(sanitized.run("voices", "--json").stdout) == []


@pytest.mark.own_daemon
def test_a_batch_of_lines_is_fetched_as_sound_files(daemon, breeze):
    write_wav("me.wav", chirp(0.2))
    daemon.programs.run("voices", "add", "ada", "--reference-audio", "me.wav", "--reference-text", "Hi.")
    Path("lines.csv").write_text("Prompt;Voice;Seed\r\nGood morning.;ada;1\r\nGood night.;;1\r\n")
    job = ["-m", breeze, "--max-tokens", 2, "--seed", 1]
    daemon("wait", batch := daemon.submit("--batch", "lines.csv", *job))
    daemon("get", batch, "-o", "all/", "--name", "{row}.{ext}")
    first, second = sorted(Path("all").glob("*.wav"))
    assert samples_of(first.read_bytes()).tobytes() == daemon("speak", "Good morning.", "--voice", "ada", *job)[HEADER:]
    assert samples_of(second.read_bytes()).tobytes() == daemon("speak", "Good night.", *job)[HEADER:]


@pytest.mark.own_daemon
def test_unfinished_sound_can_be_fetched_and_goes_with_its_job(daemon):
    flags = without_eos()
    job = daemon.submit("Hello.", *flags)
    with daemon.stopped("head", once=lambda: daemon.job(job)["progress"] > 0.5):
        assert "--partial" in daemon.refusal("get", job, "-o", "early.wav", status=1)
        daemon("get", job, "--partial", "-o", "early.wav")
        daemon("cancel", job)
    early = samples_of(Path("early.wav").read_bytes())
    assert len(early) >= FRAME
    assert early.tobytes() == daemon("speak", "Hello.", *flags, "--max-tokens", len(early) // FRAME)[HEADER:]
    daemon("remove", *(each["id"] for each in daemon.jobs()))
    wait_until(lambda: not list((daemon.state / "results").iterdir()))
