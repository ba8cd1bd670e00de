"""What a job gives the user: the same bytes for a seed, in the place they asked for."""

import io
import json
import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conformance.conform import read_tensors
from harness import BUILD, SMALL, TIMEOUT, Programs, random_picture, record_of

pytestmark = pytest.mark.shared_daemon

# Large enough for every kind of blocking and for several tasks in each operation.
MEDIUM = ["--width", "272", "--height", "208", "--steps", "4", "--diffusion-steps", "6"]


@pytest.mark.parametrize(
    ("build", "kernels", "size"),
    [
        (".", "auto", MEDIUM),
        pytest.param(".", "portable", MEDIUM, marks=pytest.mark.slow),
        (".", "portable", SMALL),
        ("emulated", "auto", SMALL),
    ],
)
@pytest.mark.own_daemon
def test_a_seed_gives_the_same_bytes_on_any_number_of_threads(build, kernels, size, tiny):
    def made_with(threads):
        options = ["--seed", 7, "--kernels", kernels, "--threads", threads, "--trace", "trace"]
        picture = Programs(BUILD / build).run("imagine", "a fox", "-m", tiny, *size, *options).stdout
        return picture, Path("trace").read_bytes()

    assert made_with(1) == made_with(2) == made_with(5)


@pytest.mark.own_daemon
def test_a_sampled_answer_follows_its_seed(programs, tiny):
    def answer(seed, threads):
        options = ["--temperature", 1, "--max-tokens", 20, "--seed", seed, "--threads", threads]
        return programs.run("ask", "Why?", "-m", tiny, *options).stdout

    assert answer(1, 1) == answer(1, 2) != answer(2, 2)


@pytest.mark.own_daemon
def test_jobs_at_once_on_a_daemon_give_what_each_gives_alone(sanitized, daemon, tiny):
    def picture(seed, *options):
        return sanitized.run("imagine", f"fox {'!' * seed}", "-m", tiny, *SMALL, "--seed", seed, *options).stdout

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda seed: picture(seed, "--state", daemon.state), range(6)))
    assert together == [picture(seed) for seed in range(6)]
    assert daemon.log.read_text().count(" done") == 6


def test_the_picture_is_the_decoder_s_output(programs, tiny):
    programs.run("imagine", "a fox", "-m", tiny, *SMALL, "-o", "out.png", "--trace", "trace")
    floats = read_tensors(Path("trace"))["image.0"]
    expected = np.clip(np.float32(127.5) * floats + np.float32(128), 0, 255).astype(np.uint8)
    assert np.array_equal(np.asarray(Image.open("out.png")), expected)


@pytest.mark.parametrize("seed", [[], ["--seed", 2**53 - 1], ["--seed", 2**64 - 1]])
def test_the_record_in_a_picture_makes_it_again(seed, sanitized, tiny):
    prompt = 'un "café"\n猫 \x1b[2J %s'
    sanitized.run("imagine", prompt, "-m", tiny, *SMALL, "--cfg", 2.1, *seed, "-o", "first.png")
    record = record_of("first.png")
    assert (record["v"], record["model"], record["precision"]) == (1, tiny.name, "bf16")
    assert (record["job"]["prompt"], record["job"]["cfg"]) == (prompt, 2.1)
    assert seed == [] or int(record["job"]["seed"]) == seed[1]
    Path("job.json").write_text(json.dumps(record["job"]))
    sanitized.run("run", "--job", "job.json", "-m", tiny, "--kernels", record["kernels"], "-o", "second.png")
    assert Path("first.png").read_bytes() == Path("second.png").read_bytes()


def test_jobs_without_a_seed_differ(programs, tiny):
    first, second = (Image.open(io.BytesIO(programs.run("imagine", "x", "-m", tiny, *SMALL).stdout)) for _ in range(2))
    assert first.size == (48, 32)
    assert first.tobytes() != second.tobytes()


def test_a_folder_gets_new_files_and_loses_none(sanitized, tiny):
    for _ in range(2):
        result = sanitized.run("imagine", "../x", "-m", tiny, *SMALL, "--seed", 5, "-o", "new/folder/")
    assert sorted(os.listdir("new/folder")) == ["imagine-5-2.png", "imagine-5.png"]
    assert result.stdout == b""
    assert b"saved new/folder/imagine-5-2.png (seed 5," in result.stderr


def test_text_goes_to_standard_output_and_to_its_file(sanitized, tiny):
    result = sanitized.run("ask", "Why?", "-m", tiny, "--max-tokens", 5, "-o", "answer.txt")
    assert result.stdout.decode() != ""
    assert result.stdout == Path("answer.txt").read_bytes()
    assert b"cut at max_tokens" in result.stderr


def test_links_and_pipes_are_written_through(programs, tiny):
    Path("target.png").write_bytes(b"old")
    Path("link.png").symlink_to("target.png")
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        for place in ("pipe", "link.png"):
            programs.run("imagine", "x", "-m", tiny, *SMALL, "--seed", 1, "-o", place)
        assert reader.communicate(timeout=TIMEOUT)[0] == Path("target.png").read_bytes()
    assert Path("link.png").is_symlink()
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_a_result_that_cannot_be_saved_is_kept_elsewhere(programs, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    line = programs.refusal("imagine", "x", "-m", tiny, *SMALL, "--seed", 3, "-q", "-o", "/dev/full", status=1)
    assert "No space left" in line
    (kept,) = tmp_path.glob("latent-*/imagine-3.png")
    assert f"the result is in {kept} instead" in line
    assert record_of(kept)["job"]["seed"] == 3
    assert stat.S_IMODE(kept.parent.stat().st_mode) == 0o700


def test_a_replaced_file_is_open_to_no_more_users_than_it_was(programs, tiny):
    file, group = Path("answer.txt"), 54321 if os.geteuid() == 0 else os.getegid()
    file.touch()
    for mode in (0o600, 0o640):
        os.chown(file, -1, group)
        file.chmod(mode)
        programs.run("ask", "x", "-m", tiny, "--max-tokens", 1, "-o", file)
        assert stat.S_IMODE(file.stat().st_mode) & ~mode == 0
    assert file.stat().st_gid == group


def test_the_report_times_each_stage(programs, tiny):
    programs.run("imagine", "x", "-m", tiny, *SMALL, "-o", "out.png", "--report", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert (report["record"], report["saved"]) == (record_of("out.png"), "out.png")
    assert sorted(report["stages"]) == ["head", "text", "vae", "vision"]
    assert all(
        spent["seconds"] > 0 and spent["flops"] > 0 for role in report["stages"].values() for spent in role.values()
    )


@pytest.mark.parametrize(("side", "steps"), [(16, 1), (16, 5), (32, 9), (48, 1)])
def test_every_token_is_drawn_once_whatever_the_rounds(side, steps, sanitized, tiny):
    size = ["--width", side, "--height", side, "--steps", steps, "--diffusion-steps", 2]
    traced = sanitized.trace("imagine", "", "-m", tiny, *size)
    assert (len(traced["counts"]), traced["counts"].sum()) == (steps, (side // 16) ** 2)
    assert np.isfinite(traced["image.0"]).all()


def test_each_of_several_pictures_is_read_in_its_place(sanitized, tiny):
    for number in range(2):
        random_picture(30, 20 + number, seed=number).save(f"{number}.png")
    options = ["-m", tiny, "--image-size", 32, "--max-tokens", 1]
    both = sanitized.trace("ask", "Which?", "--image", "0.png", "--image", "1.png", *options)
    swapped = sanitized.trace("ask", "Which?", "--image", "1.png", "--image", "0.png", *options)
    assert np.array_equal(both["llm_in.0"], swapped["llm_in.1"])
    assert np.count_nonzero(both["prompt_ids"] == -1) == 2 * len(both["llm_in.1"])
    assert not np.array_equal(both["hidden"], swapped["hidden"])
