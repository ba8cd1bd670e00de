"""What ten times the usual input costs in time and in memory, on tiny models, whose own arithmetic hides little."""

import subprocess

from PIL import Image

from bench.measuring import bytes_in, family_of, new_daemon, verdict
from bench.queueing import cpu_seconds
from harness import checkpoint, random_picture

SENTENCE = "It was a bright cold day in the valley, and the red lake lay still under the hill. "
NOISE = 1.25


def prompt(daemon, file, scale):
    file.write_text(SENTENCE * 12 * scale)
    return ["ask", "--prompt-file", file, "-m", checkpoint("tiny"), "--max-tokens", 1]


def book(daemon, file, scale):
    file.write_text((SENTENCE * 3 + "\n\n") * 80 * scale)
    return ["speak", "--prompt-file", file, "-m", checkpoint("tiny", "breeze"), "--max-tokens", 4, "--seed", 1]


def picture(daemon, file, scale):
    size = [round(side * scale**0.5) for side in (4000, 3000)]
    random_picture(400, 300).resize(size, Image.Resampling.BILINEAR).save(file, "JPEG")
    return ["ask", "What?", "--image", file, "-m", checkpoint("tiny"), "--image-size", 64, "--max-tokens", 1]


def batch(daemon, file, scale):
    daemon("pause")
    file.write_text("".join(f"{SENTENCE}{row}\n" for row in range(10_000 * scale)))
    return ["submit", "--batch", file, "-m", checkpoint("tiny")]


def queue(daemon, file, scale):
    daemon("pause")
    daemon.submit("x", "-m", checkpoint("tiny"), "--count", 10_000 * scale)
    return ["jobs", "--json"]


# The most that ten times the input may cost in time. Attention compares every position with every other.
CASES = {
    "a prompt of 1 kB": (prompt, 100),
    "a book of 20 kB": (book, 10),
    "a photo of 12 megapixels": (picture, 10),
    "a batch of 10,000 rows": (batch, 10),
    "listing 10,000 queued jobs": (queue, 10),
}


def peak_megabytes(pid):
    return bytes_in(f"/proc/{pid}/status", "VmHWM") / 1e6


def cost_of(prepare, scale):
    """CPU seconds, and the sum of every process's peak memory. GNU time reports the client's."""
    with new_daemon() as daemon:
        command = prepare(daemon, daemon.state.with_name("input"), scale)
        everyone = family_of(daemon.process.pid)
        before = cpu_seconds(everyone)
        timed = ["time", "--format", "%U %S %M", *daemon.programs.command(*command, "--state", daemon.state)]
        said = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True).stderr
        user, system, kibibytes = map(float, said.split()[-3:])
        return user + system + cpu_seconds(everyone) - before, kibibytes * 1024 / 1e6 + sum(
            map(peak_megabytes, everyone)
        )


def measure_growth():
    for name, (prepare, work) in CASES.items():
        (seconds, memory), (more_seconds, more_memory) = cost_of(prepare, 1), cost_of(prepare, 10)
        met = more_seconds <= NOISE * work * seconds and more_memory <= 10 * memory
        print(
            f"{name:27}{seconds:6.2f} s{memory:5.0f} MB; ten times that{more_seconds:6.2f} s{more_memory:5.0f} MB "
            f"(no faster than the work: {verdict(met)})"
        )
