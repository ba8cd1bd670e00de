"""Breeze TTS, which memory bandwidth limits unless a book fills its batch."""

import io
import wave

from bench.measuring import memory_ceiling
from bench.table.timing import BYTES_PER_WEIGHT, PRECISIONS, Figure, print_rows, time_job
from bench.table.tokens import NAMES
from harness import checkpoint

FRAME_SECONDS, LINE_FRAMES, BOOK_FRAMES, BOOK_SEGMENTS = 0.08, 40, 125, 9
SENTENCE = (
    "On day {} the fox ran along the river, past the mill and the old stone bridge, and on into the great dark wood."
)
# What one frame reads: the backbone once, and the depth decoder for each of 15 codes. Its heads are never quantised.
BACKBONE_WEIGHTS = 28 * (2 * 2048**2 + 2 * 2048 * 1024 + 3 * 2048 * 6144) + 2052 * 2048
DEPTH_WEIGHTS = 15 * (12 * (2 * 1024**2 + 2 * 1024 * 256 + 3 * 1024 * 8192) + 1024 * 2048)
HEAD_BYTES = 15 * 2 * 1024 * 2051
MXFP4_BYTES_PER_WEIGHT = 17 / 32


def book_of(segments):
    return "\n\n".join(SENTENCE.format(day) for day in range(segments))


def time_speech(recipe, kernel_set, precision, *job):
    """Returns the run, and the seconds that it spent on each second of speech."""
    flags = ["-m", checkpoint(recipe, "breeze"), "--kernels", kernel_set, "--precision", precision, "--seed", 1]
    run = time_job(["speak", *job, *flags], ["speak", "Hello.", "--max-tokens", 1, *flags], memory_ceiling)
    with wave.open(io.BytesIO(run.output)) as sound:
        return run, run.seconds * sound.getframerate() / sound.getnframes()


def time_line(name, recipe, kernel_set, precision, bytes_per_weight):
    run, seconds = time_speech(recipe, kernel_set, precision, "Hello river.", "--max-tokens", LINE_FRAMES)
    read = ((BACKBONE_WEIGHTS + DEPTH_WEIGHTS) * bytes_per_weight + HEAD_BYTES) / FRAME_SECONDS
    return Figure(name, seconds, run.memory, read / seconds / run.ceiling)


def time_breeze(kernel_set):
    def rows():
        for precision in PRECISIONS:
            stored = BYTES_PER_WEIGHT.get(precision, 2)  # it is stored in bf16
            yield time_line(NAMES[precision], "3b", kernel_set, precision, stored), None
        yield time_line("mxfp4 at `int4`", "3b-mxfp4", kernel_set, "int4", MXFP4_BYTES_PER_WEIGHT), None
        book = [book_of(BOOK_SEGMENTS), "--prose", "yes", "--pause", 0, "--max-tokens", BOOK_FRAMES]
        run, seconds = time_speech("3b-mxfp4", kernel_set, "int4", *book)
        yield Figure("the same, in a book", seconds, run.memory), None

    print_rows("Breeze 3B, a second of speech", rows())
