"""Breeze's speech: books, batching and resumption."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, checkpoint, on_store, wait_until
from harness.sounds import FRAME, HEADER, RATE, chirp, samples_of, without_eos, write_wav

pytestmark = pytest.mark.shared_daemon

OPENING = "It was a bright cold day in the valley, and the red lake lay still under the hill."
TWO_CHAPTERS = '[{"title": "I", "start": 0}, {"title": "II", "start": 3}]'


def book(paragraphs):
    return "\n\n".join(["Chapter 1", OPENING, *(f"The fox ran {n} miles." for n in range(paragraphs - 2))]) + "\n"


def test_the_size_of_chunks_changes_no_byte(start_daemon):
    daemon, flags = start_daemon(), without_eos()
    job = ["speak", "Hello.", *flags, "--max-tokens", 30]
    assert len({daemon(*job, "--chunk-frames", frames) for frames in (1, 2, 7, 64)} | {daemon(*job)}) == 1


def test_jobs_and_their_branches_are_the_same_alone_or_together(start_daemon):
    write_wav("me.wav", chirp(0.5))
    daemon, flags = start_daemon(), [*without_eos(), "--max-tokens", 20]
    reference = ["--reference-audio", "me.wav", "--reference-text", "Hi."]
    jobs = [
        ["Hello."],
        ["Hello.", "--instruction", "Slowly.", "--cfg", 4],
        ["Hello.", *reference],
        [book(6), "--prose", "yes", "--fresh"],
    ]
    alone = [daemon.hashes(daemon.submit(*job, *flags)) for job in jobs]
    assert len({str(hashes) for hashes in alone}) == len(jobs)
    daemon.restart()
    daemon("pause")
    together = [daemon.submit(*job, *flags) for job in jobs]
    daemon("resume")
    assert [daemon.hashes(job) for job in together] == alone


def test_segments_and_jobs_share_passes(monkeypatch):
    monkeypatch.setenv("LATENT_TEST_MODEL", str(without_eos()[1]))
    result = subprocess.run([BUILD / "sanitized/tests/test_speech"], capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stdout + result.stderr


def stop_with_cores_locked(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: "(stopped)" in Path(f"/proc/{pid}/status").read_text())
    holds_cores = any("POSIX" in info.read_text() for info in Path(f"/proc/{pid}/fdinfo").iterdir())
    if not holds_cores:
        os.kill(pid, signal.SIGCONT)
    return holds_cores


@pytest.mark.slow
def test_a_stopped_head_holds_up_only_its_own_jobs(start_daemon):
    def sizes():
        return np.array([daemon.client.ask("get", id=job, offset=0)["size"] for job in (1, 2)])

    daemon = start_daemon("lease = 1000 s\n[workers]\nhead = 2")
    wait_until(lambda: all(worker["state"] == "idle" for worker in daemon.workers()))
    batch = daemon.submit(book(3000), *without_eos(), "--max-tokens", 4, "--pause", 0, "--count", 2)
    wait_until(lambda: all(job["progress"] > 0 for job in daemon.jobs(batch)))
    assert [worker["state"] for worker in daemon.workers() if worker["role"] == "head"] == ["busy", "busy"]
    held = daemon.worker("head")
    wait_until(lambda: stop_with_cores_locked(held))
    try:
        before = sizes()
        wait_until(lambda: max(sizes() - before) > 400 * 2 * FRAME)
        assert min(sizes() - before) < 100 * 2 * FRAME  # only what was already on its way to the vae
    finally:
        os.kill(held, signal.SIGCONT)
    assert [job["attempts"] for job in daemon.jobs(batch)] == [1, 1]


def test_a_book_pauses_at_paragraphs_and_says_what_was_cut(daemon):
    Path("book.txt").write_text(book(6))
    job = ["speak", "--prompt-file", "book.txt", *without_eos(), "--max-tokens", 2, "--pause", 0.25, "-o", "book.wav"]
    said = daemon.programs.run(*job, "--state", daemon.state).stderr.decode()
    assert "6 of 6 segments were cut before their ends, by max_tokens (2)" in said
    samples = np.concatenate([samples_of(Path("book.wav").read_bytes()), np.zeros(RATE // 4)]).reshape(6, -1)
    assert all(frame.any() for frame in samples[:, : 2 * FRAME].reshape(12, FRAME))
    assert samples.shape[1] == 2 * FRAME + RATE // 4
    assert not samples[:, 2 * FRAME :].any()


def test_every_segment_takes_its_voice_from_the_first_long_one(start_daemon):
    def segments(text):
        sound = daemon("speak", text, "--prose", "yes", *flags, "--max-tokens", 6, "--pause", 0)
        return [part.tobytes() for part in np.frombuffer(sound[HEADER:], np.int16).reshape(6, -1)]

    def changed(old, new):
        return [ours != theirs for ours, theirs in zip(usual, segments(book(6).replace(old, new)), strict=True)]

    daemon, flags = start_daemon(), without_eos()
    usual = segments(book(6))
    assert changed(OPENING, "A fox and a dog sat by the lake for 12 days, and then they both went home.") == [True] * 6
    assert changed("Chapter 1", "Part the first") == [True] + [False] * 5


def test_a_text_file_is_spoken_the_same_however_it_was_saved(start_daemon):
    daemon, flags = start_daemon(), [*without_eos(), "--max-tokens", 2]
    text = book(3).replace("lake", "caf\u00e9")
    expected = daemon("speak", text, "--prose", "yes", *flags)
    for saved in (
        text,
        text.replace("\u00e9", "e\u0301"),
        "\ufeff" + text.replace("\n", "\r\n"),
        "\n \n" + text.replace("valley, ", "valley,\n") + "\n\n",
    ):
        Path("book.txt").write_bytes(saved.encode())
        assert daemon("speak", "--prompt-file", "book.txt", *flags) == expected
    assert daemon("speak", "--prompt-file", "-", *flags, stdin=text.encode()) == expected
    Path("book.txt").write_bytes(text.encode("cp1252"))
    assert "--encoding" in daemon.refusal("speak", "--prompt-file", "book.txt", *flags)


def test_a_prompt_file_serves_other_tasks_too(programs, tiny):
    Path("question.txt").write_bytes(b"\xef\xbb\xbfWhy?\r\n")
    job = ["ask", "-m", tiny, "--max-tokens", 1]
    ids = programs.trace(*job, "--prompt-file", "question.txt")["prompt_ids"]
    assert np.array_equal(ids, programs.trace(*job, "Why?")["prompt_ids"])
    assert "prompt is given twice" in programs.refusal(*job, "Why?", "--prompt-file", "question.txt")


def test_a_stream_goes_on_after_each_crash_with_no_gap_and_no_repeat(start_daemon):
    Path("book.txt").write_text(book(3000))  # never finished, so that every crash comes in the middle
    daemon = start_daemon()
    job = ["speak", "--prompt-file", "book.txt", *without_eos(), "--max-tokens", 7, "--pause", 0.01, "-o", "-", "-q"]
    with daemon.programs.start(*job, "--state", daemon.state) as client:
        heard = client.stdout.buffer.read(HEADER + 2 * FRAME)
        for crashes, victim in enumerate(["vision", "text", "head", "vae", "daemon"], 1):
            if victim == "daemon":
                daemon.restart(signal.SIGKILL)
            else:
                daemon.kill_worker(victim)
            daemon.until(1, lambda job, crashes=crashes: job["attempts"] > crashes)
            made = daemon.client.ask("get", id=1, offset=0)["size"]
            heard += client.stdout.buffer.read(max(made - len(heard), 0) + 40 * FRAME)
    with daemon.programs.start(*job, "--state", daemon.state, "--fresh") as client:
        assert client.stdout.buffer.read(len(heard)) == heard


@pytest.mark.slow
def test_a_book_that_was_interrupted_is_stored_whole(start_daemon):
    daemon = start_daemon()
    job = [book(60), *without_eos(), "--max-tokens", 10, "--fresh"]
    expected = daemon.hashes(daemon.submit(*job))
    daemon.until(number := daemon.submit(*job), lambda job: job["progress"] > 0.1)
    daemon.restart()
    assert daemon.hashes(number) == expected
    daemon("get", number, "-o", "book.wav")
    assert len(samples_of(Path("book.wav").read_bytes())) == 600 * FRAME + 59 * round(0.6 * RATE)


def test_the_depth_decoder_keeps_a_precision_of_its_own(start_daemon):
    daemon = start_daemon()
    job = [book(12), *without_eos(), "--max-tokens", 10, "--precision", "int4", "--fresh"]
    own = {bits: daemon.hashes(daemon.submit(*job, "--depth-precision", bits)) for bits in ("int8", "int4")}
    assert own["int8"] != own["int4"] == daemon.hashes(daemon.submit(*job))
    number = daemon.submit(*job, "--depth-precision", "int8")
    with daemon.stopped("vae", once=lambda: daemon.job(number)["progress"] > 0):
        daemon.kill_worker("head")
    assert daemon.hashes(number) == own["int8"]
    (done,) = daemon.jobs(number, full=True)
    assert (done["attempts"], done["precision"], done["record"]["job"]["depth_precision"]) == (2, "int4", "int8")


def test_admission_counts_the_depth_decoder_s_own_precision(start_daemon):
    daemon, flags, memory = start_daemon(), without_eos(), []
    for bits in "int4", "int8":
        number = daemon.submit(book(3000), *flags, "--max-tokens", 2, "--precision", "int4", "--depth-precision", bits)
        memory.append(daemon.until(number, lambda job: job["progress"] > 0)["memory"])
        daemon("cancel", number)
    sizes = daemon.client.ask("describe", model=str(flags[1]))["description"]["tasks"]["speak"]["role_bytes"]["head"]
    assert memory[1] - memory[0] == sizes["int8"] - sizes["int4"] > 0


@pytest.mark.slow
def test_a_checkpoint_does_not_grow_with_the_book(start_daemon):
    daemon = start_daemon()
    job = daemon.submit(book(3000), *without_eos(), "--max-tokens", 2, "--pause", 0)
    daemon.until(job, lambda job: job["progress"] > 0.05)
    daemon.stop()
    ((size,),) = on_store(daemon, "SELECT length(header) + length(tensors) + length(text) FROM checkpoints")
    assert size < 2048  # the frames of the 150 segments that have been spoken would take 19,200


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([""], "prompt"),
        ([" \n"], "prompt has nothing to speak"),
        (["* * *", "--prose", "yes"], "prompt has nothing to speak"),
        (["x", "--reference-audio", "me.wav"], "reference_text"),
        (["x", "--reference-audio", "me.wav", "--reference-text", " "], "reference_text is empty"),
        (["x", "--reference-text", "x"], "reference_audio"),
        (["x", "--cfg", 4], "give instruction"),
        (["a <|AUDIO|>"], "prompt holds <|AUDIO|>"),
        (["x", "--chapters", 1], "chapters needs the field contents"),
        (["x y", "--contents", TWO_CHAPTERS], '"II" starts at byte 3, which is past the end of prompt'),
        (["x \u00e9", "--contents", TWO_CHAPTERS], "inside a character"),
        (["x. y.", "--contents", TWO_CHAPTERS, "--chapters", "2-3"], "chapters is 2-3, but the book has 2"),
        (["x. y.", "--contents", TWO_CHAPTERS, "--chapters", "2-1"], "a range such as 3-5"),
        (["x. y.", "--contents", TWO_CHAPTERS, "--prose", "no"], "only prose has chapters"),
        (["1" * 2100, "--prose", "no"], "prompt"),
    ],
)
def test_a_mistake_is_named(arguments, expected, sanitized):
    write_wav("me.wav", chirp(0.1))
    assert expected in sanitized.refusal("speak", *arguments, "-m", checkpoint("tiny", "breeze"), "-q", "-o", "a.wav")
    assert not Path("a.wav").exists()


def test_a_prompt_that_fits_only_without_its_voice_is_refused_before_it_is_queued(start_daemon):
    write_wav("me.wav", chirp(8))  # 100 frames
    Path("list.txt").write_text("A fox.\n" + "1" * 2000 + "\n")
    daemon = start_daemon()
    job = ["submit", "--batch", "list.txt", "-m", checkpoint("tiny", "breeze"), "--prose", "no", "--max-tokens", 1]
    daemon("pause")
    said = daemon.refusal(*job, "--reference-audio", "me.wav", "--reference-text", "Hi.")
    assert re.search(r"line 2: prompt takes 20\d\d positions and its voice 10\d more", said)
    daemon(*job)


def test_a_voice_that_would_cut_the_speech_short_is_refused(programs):
    write_wav("me.wav", chirp(1))
    voice = ["--reference-audio", "me.wav", "--reference-text", "2" * 600]
    said = programs.refusal("speak", "1" * 900, *voice, "-m", checkpoint("tiny", "breeze"), "-q", "-o", "a.wav")
    assert "its speech about 765, past the model's context" in said


@pytest.mark.slow
def test_a_sound_s_memory_does_not_follow_its_sample_rate(start_daemon):
    write_wav("fast.wav", chirp(10, 768_000), 768_000)  # 31 MB as floats, and 1 MB once it is resampled
    daemon = start_daemon("memory = 60 MB")
    job = daemon.submit("fast.wav", "--task", "encode", "-m", checkpoint("tiny", "breeze"))
    assert len(daemon.hashes(job)[0]) == 1
