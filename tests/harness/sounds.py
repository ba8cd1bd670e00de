"""WAV files, and Breeze checkpoints to make them with."""

import io
import json
import re
import shutil
import wave
from pathlib import Path

import numpy as np

from harness import checkpoint, read_stored, write_stored

RATE, FRAME, HEADER = 24000, 1920, 44


def samples_of(data):
    """Of a whole WAV file, which must state its true length."""
    with wave.open(io.BytesIO(data)) as sound:
        assert (sound.getnchannels(), sound.getsampwidth(), sound.getframerate()) == (1, 2, RATE)
        assert len(data) == 8 + int.from_bytes(data[4:8], "little")
        tags = data[HEADER + 2 * sound.getnframes() :]
        assert not tags or tags[:12] == b"LIST" + (len(tags) - 8).to_bytes(4, "little") + b"INFO"
        return np.frombuffer(sound.readframes(sound.getnframes()), np.int16)


def write_wav(path, samples, rate=RATE):
    """`samples` are from -1 to 1, with a column for each channel if there are several."""
    with wave.open(str(path), "wb") as sound:
        sound.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
        sound.writeframes(np.rint(samples * 32767).astype(np.int16).tobytes())


def chirp(seconds, rate=RATE):
    time = np.arange(int(seconds * rate)) / rate
    return 0.5 * np.sin(np.pi * time / seconds) ** 2 * np.sin(2 * np.pi * (200 + 900 * time) * time)


def without_eos():
    """The flags for a model that never chooses to stop, so that max_tokens sets each segment's length."""
    model = shutil.copytree(checkpoint("tiny", "breeze"), Path("without_eos").absolute())
    for file in model.glob("*.safetensors"):
        if "lm_head.weight" in (tensors := read_stored(file)):
            dtype, shape, data = tensors["lm_head.weight"]
            row = len(data) // shape[0]
            write_stored(file, tensors | {"lm_head.weight": (dtype, shape, data[:-row] + bytes(row))})
    return ["-m", model, "--top-k", 4, "--seed", 1]


def chapters_of(path):
    """The title and the start, in seconds, of each chapter that a sound file marks."""
    import mutagen.id3  # noqa: PLC0415 (the GPU kit, which uses this module, has no mutagen)

    if str(path).endswith((".mp3", ".aac")):
        frames = sorted(mutagen.id3.ID3(path).getall("CHAP"), key=lambda frame: frame.start_time)
        return [(str(frame.sub_frames["TIT2"]), frame.start_time / 1000) for frame in frames]
    file = mutagen.File(path)
    if str(path).endswith((".m4a", ".m4b")):
        return [(chapter.title, chapter.start) for chapter in file.chapters or []]
    keys = sorted(key for key, _ in file.tags if re.fullmatch(r"CHAPTER\d+", key))
    return [(file[key + "NAME"][0], seconds_of(file[key][0])) for key in keys]


def seconds_of(timestamp):
    hours, minutes, seconds = timestamp.replace(",", ".").split(":")
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds)


def pieces_of(daemon, job, result):
    """A job's sound or segments, as they are stored."""
    data = b""
    while piece := daemon.client.ask("get", id=int(job), result=result, offset=len(data))["bytes"]:
        data += piece
    return data


def segments_of(daemon, job):
    """Those that are heard."""
    return [line for line in map(json.loads, pieces_of(daemon, job, 1).splitlines()) if "start" in line]
