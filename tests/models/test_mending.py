"""Speaking a book again: what is reused, what is not, and that reuse changes no byte."""

import json
import re
import signal
from pathlib import Path

import msgpack
import numpy as np
import pytest

from harness import checkpoint, on_store, read_stored, write_stored
from harness.sounds import FRAME, HEADER, RATE, chirp, pieces_of, samples_of, segments_of, without_eos, write_wav

OPENING = "It was a bright cold day in the valley, and the red lake lay still under the hill."
LINES = [OPENING, *(f"The fox ran {miles} miles." for miles in range(199))]


class Reader:
    """Speaks lists of paragraphs on a daemon of its own."""

    def __init__(self, daemon):
        self.daemon, self.flags = daemon, [*without_eos(), "--max-tokens", 2, "--pause", 0.01]

    def submit(self, lines, *flags):
        return self.daemon.submit("\n\n".join(lines), "--prose", "yes", *self.flags, *flags)

    def speak(self, lines, *flags):
        self.daemon("wait", number := self.submit(lines, *flags))
        return self.daemon.jobs(number, full=True)[0]

    def sounds(self, lines, *flags):
        """Of each segment."""
        job = self.speak(lines, *flags)["id"]
        samples = np.frombuffer(pieces_of(self.daemon, job, 0)[HEADER:], np.int16)
        times = [(round(line["start"] * RATE), round(line["end"] * RATE)) for line in segments_of(self.daemon, job)]
        return [samples[start:end].tobytes() for start, end in times]


@pytest.fixture
def reader(start_daemon):
    return Reader(start_daemon())


def work(job, role):
    return sum(stage["flops"] for stage in job["stages"].get(role, {}).values())


def test_an_edit_costs_its_own_segments_and_gives_the_bytes_of_a_fresh_start(reader):
    edited = [*LINES[:60], "Then it slept.", *LINES[60:150], LINES[150].replace("fox", "dog"), *LINES[151:]]
    reader.speak(LINES)
    mended, fresh = reader.speak(edited), reader.speak(edited, "--fresh")
    assert mended["results"] == fresh["results"]
    for role in "head", "vae":  # their work is the same for every segment
        assert work(mended, role) == pytest.approx(2 / 201 * work(fresh, role), rel=0.05)
    assert work(mended, "text") + work(mended, "vision") < 4 / 201 * (work(fresh, "text") + work(fresh, "vision"))


@pytest.mark.parametrize(
    "change",
    [
        ["--temperature", 2],
        ["--instruction", "Slowly."],
        ["--speaker", "S1"],
        ["--precision", "int8"],
        ["--kernels", "portable"],
        ["--narrator", "ada"],
        ["--redo", 1],
        ["--reference-audio", "me.wav", "--reference-text", "Hi."],
    ],
    ids=lambda change: change[0],
)
@pytest.mark.slow
def test_nothing_is_reused_that_was_made_otherwise(change, reader):
    write_wav("me.wav", chirp(0.2))
    reader.speak(LINES[:4])
    again, fresh = reader.speak(LINES[:4], *change), reader.speak(LINES[:4], *change, "--fresh")
    assert again["results"] == fresh["results"]
    assert work(again, "head") >= work(fresh, "head") > 0


def test_codes_are_decoded_again_for_another_speed_or_a_damaged_sound(reader):
    first = reader.speak(LINES[:6])
    sound = reader.daemon.state / "results/1-0.wav"
    sound.write_bytes(sound.read_bytes()[:-10] + b"x" * 10)
    again = reader.speak(LINES[:6])
    assert again["results"] == first["results"]
    assert (work(again, "head"), work(again, "vae")) == (0, pytest.approx(work(first, "vae") / 6, rel=0.05))
    faster = reader.speak(LINES[:6], "--speed", 2)
    assert work(faster, "head") == 0
    assert faster["results"] == reader.speak(LINES[:6], "--speed", 2, "--fresh")["results"] != first["results"]


def test_damaged_codes_are_generated_again(reader):
    first = reader.speak(LINES[:3])
    listed = reader.daemon.state / "results/1-1.jsonl"
    lines = [json.loads(line) for line in listed.read_text().splitlines()]
    lines[1]["codes"]["data"] = lines[2]["codes"]["data"]
    listed.write_text("".join(json.dumps(line) + "\n" for line in lines)[:-5])
    again = reader.speak(LINES[:3])
    assert again["results"] == first["results"]
    assert work(again, "head") == pytest.approx(2 / 3 * work(first, "head"), rel=0.05)


@pytest.mark.slow
def test_another_owner_s_segments_are_not_read(reader):
    first = reader.speak(LINES[:3])
    reader.daemon.stop()
    on_store(reader.daemon, "UPDATE jobs SET owner = 7")
    reader.daemon.start()
    assert work(reader.speak(LINES[:3]), "head") == pytest.approx(work(first, "head"))


def test_a_segment_sounds_the_same_wherever_it_is_until_it_is_redone(reader):
    lines = [*LINES[:3], LINES[1]]
    usual = reader.sounds(lines)
    assert usual[3] == usual[1] != usual[2]
    once, twice = reader.sounds(lines, "--redo", 4), reader.sounds(lines, "--redo", "4,4")
    assert once[:3] == twice[:3] == usual[:3]
    assert len({usual[3], once[3], twice[3]}) == 3
    name = segments_of(reader.daemon, 1)[3]["id"]
    assert reader.sounds([OPENING, "New.", *lines[1:]], "--redo", name, "--fresh")[2:] == once[1:]
    said = reader.daemon.refusal("speak", "\n\n".join(lines), "--prose", "yes", *reader.flags, "--redo", 5, "-q")
    assert "redo names segment 5, and the text has segments 1 to 4" in said


def test_chapters_sound_as_they_do_in_the_whole_book(reader):
    lines = ["One", *LINES[:2], "Two", *LINES[2:4], "Three", LINES[4]]
    text = "\n\n".join(lines)
    contents = [{"title": title, "start": text.index(title)} for title in ("One", "Two", "Three")]
    Path("job.json").write_text(json.dumps({"contents": contents}))
    whole = reader.sounds(lines, "--job", "job.json")
    assert reader.sounds(lines, "--job", "job.json", "--chapters", "2-3", "--fresh") == whole[3:]
    assert [(line["number"], line["chapter"]) for line in segments_of(reader.daemon, 2)][::3] == [(4, 2), (7, 3)]
    assert reader.sounds(lines, "--job", "job.json", "--chapters", "1", "--fresh") == whole[:3]


def test_every_segment_that_was_cut_is_listed_with_its_time_across_a_crash(reader):
    reader.flags[-1] = 2  # seconds of pause
    number = reader.submit(LINES)
    with reader.daemon.stopped("head", once=lambda: reader.daemon.job(number)["progress"] > 0.1):
        reader.daemon.process.kill()
    reader.daemon.restart(signal.SIGKILL)
    reader.daemon("wait", number)
    job = reader.daemon.job(number)
    listed = re.findall(r"segment (\d+) at (\d):(\d\d):(\d\d)", " ".join(job["notices"]))
    times = [(int(n), 3600 * int(h) + 60 * int(m) + int(s)) for n, h, m, s in listed]
    assert (job["attempts"], times) == (2, [(n + 1, n * 216 // 100) for n in range(200)])
    assert job["results"] == reader.speak(LINES, "--fresh")["results"]


def test_silent_segments_are_listed(reader):
    for file in Path("without_eos/audio_tokenizer").glob("*.safetensors"):
        tensors = read_stored(file)
        write_stored(
            file, {name: (*t[:2], bytes(len(t[2])) if ".decoder.6." in name else t[2]) for name, t in tensors.items()}
        )
    notices = reader.speak(LINES[:2])["notices"]
    assert notices[-2].startswith("2 of 2 segments came out silent")
    assert notices[-1] == "silent: segment 1 at 0:00:00, segment 2 at 0:00:00"


def test_a_book_that_0_1_0_began_keeps_its_segments(reader):
    """That release ran a heading into the next line, so its segments are fewer than today's."""
    old = [f"Chapter {n}\nThe fox ran {n} miles." for n in range(12)]
    write_wav("me.wav", chirp(0.2))
    reader.flags[-1] = 0
    voice = ["--reference-audio", "me.wav", "--reference-text", "Hi."]
    whole = reader.speak([paragraph.replace("\n", " ") for paragraph in old], *voice)
    expected = pieces_of(reader.daemon, whole["id"], 0)
    reader.daemon("pause")
    number = reader.submit(old, *voice, "--fresh")
    reader.daemon.stop()

    size = HEADER + 5 * 2 * FRAME * 2
    (reader.daemon.state / f"results/{number}-0.wav").write_bytes(expected[:size] + b"lost")
    codebooks = json.loads((checkpoint("tiny", "breeze") / "config.json").read_text())["num_codebooks"]
    shapes = {name: [0, codebooks] for name in ["take.0", "take.1", "take.2", "take.3", "voice"]} | {"place": [9, 1]}
    blobs = [{"name": f"checkpoint/{name}", "dtype": "I32", "shape": shape} for name, shape in shapes.items()]
    header = msgpack.packb({"v": 1, "type": "checkpoint", "fraction": 0.4, "sound_size": size, "blobs": blobs})
    place = np.array([12, 5, 0, 5, 0, 0, 0, 0, 0], np.int32).tobytes()
    on_store(reader.daemon, f"INSERT INTO checkpoints VALUES ({number}, x'{header.hex()}', x'{place.hex()}', '')")
    reader.daemon.start()
    reader.daemon("resume")
    reader.daemon("wait", number)
    assert reader.daemon.job(number)["results"] == whole["results"][:1]


def test_a_narrator_keeps_its_voice_whatever_the_seed(reader):
    def voice_of(narrator, seed):
        job = reader.daemon.submit(
            "Hi.", "--prose", "yes", *reader.flags[:4], "--max-tokens", 4, "--narrator", narrator, "--seed", seed
        )
        reader.daemon("wait", job)
        return json.loads(pieces_of(reader.daemon, job, 1).splitlines()[0])["codes"], reader.daemon.jobs(
            job, full=True
        )[0]

    ada, first = voice_of("ada", 1)
    cached, second = voice_of("ada", 2)
    assert work(second, "head") == pytest.approx(work(first, "head") / 2)
    assert first["results"][0]["size"] == HEADER + 2 * 4 * FRAME  # the narrator's own sentence is not heard
    reader.daemon.restart()
    assert cached == voice_of("ada", 3)[0] == ada != voice_of("bob", 1)[0]


@pytest.mark.parametrize("speed", [0.25, 1.5, 4])
def test_speed_changes_the_length_whatever_the_chunks(speed, reader):
    job = ["speak", "Hello.", *reader.flags[:6], "--max-tokens", 25, "--speed", speed]
    reader.daemon(*job, "-o", "a.wav", "--chunk-frames", 1)
    reader.daemon(*job, "-o", "b.wav", "--chunk-frames", 7)
    samples = samples_of(Path("a.wav").read_bytes())
    assert np.array_equal(samples, samples_of(Path("b.wav").read_bytes()))
    assert len(samples) == pytest.approx(25 * FRAME / speed, rel=0.05)


def test_the_same_command_mends_its_file_without_a_daemon(programs):
    def speak(lines, *more, output="book.flac"):
        Path("book.txt").write_text("\n\n".join(lines))
        programs.run("speak", "--prompt-file", "book.txt", *flags, "-o", output, "--report", "report.json", *more)
        report = json.loads(Path("report.json").read_text())
        return report["record"]["job"], work(report, "head"), Path(output).read_bytes()

    flags, edited = [*without_eos()[:4], "--max-tokens", 2], [OPENING, "New.", *LINES[1:5]]
    first, whole, _ = speak(LINES[:5])
    redone, cost, _ = speak(LINES[:5], "--redo", 3)
    assert (redone["seed"], cost) == (first["seed"], pytest.approx(whole / 5))
    mended, cost, sound = speak(edited)
    assert (mended["redo"], cost) == (redone["redo"], pytest.approx(whole / 5))
    assert b"would free 0" not in programs.run("prune", "runs", "--dry-run").stderr
    programs.run("prune", "runs")
    assert not list(Path("home").rglob("jobs.sqlite"))
    _, cost, afresh = speak(edited, "--seed", first["seed"], "--redo", 4, output="other.flac")
    assert (cost, afresh) == (pytest.approx(6 / 5 * whole), sound)
    anew, _, _ = speak(edited, "--seed", -1)
    assert anew["seed"] != first["seed"]
    assert "redo" not in anew
