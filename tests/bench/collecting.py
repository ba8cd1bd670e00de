"""Collecting the 50,000 pictures of an FID run, which are put into the store ready made."""

import subprocess
import time
import zipfile
from contextlib import suppress

import numpy as np
from PIL import Image

from bench.growth import peak_megabytes
from bench.measuring import new_daemon, verdict
from harness import checkpoint, children, random_picture
from harness.stored_results import finish_with, png_of

PICTURES, CLASSES, SIDE = 50_000, 10, 256
MAX_MEGABYTES = 300


def like_a_photograph(seed):
    """Smooth shapes with a little grain, which PNG compresses about as well."""
    shapes = random_picture(32, 32, seed=seed).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    return Image.blend(shapes, random_picture(SIDE, SIDE, seed=seed), 0.03)


def peaks_while_running(client):
    """The most memory that the client and each program that it starts have had, in MB."""
    peaks = {}
    while True:
        try:
            client.wait(0.1)
            return peaks
        except subprocess.TimeoutExpired:
            # A process that has just ended has no figure, and keeps its last.
            with suppress(OSError, TypeError):
                peaks |= {pid: peak_megabytes(pid) for pid in [client.pid, *children(client.pid)]}


def measure_npz():
    with new_daemon() as daemon:
        daemon("pause")
        rows, output = daemon.state.with_name("classes.csv"), daemon.state.with_name("samples.npz")
        rows.write_text("class\n" + "".join(f"{number}\n" for number in range(CLASSES)))
        batch = daemon.submit("--batch", rows, "--count", PICTURES // CLASSES, "-m", checkpoint("tiny", "llamagen"))
        finish_with(daemon, batch, "png", [png_of(like_a_photograph(seed)) for seed in range(100)])
        start = time.monotonic()
        with subprocess.Popen(
            daemon.programs.command("get", batch, "-o", output, "-q", "--state", daemon.state)
        ) as client:
            megabytes = sum(peaks_while_running(client).values())
        seconds, of_daemon = time.monotonic() - start, peak_megabytes(daemon.process.pid)
        assert client.returncode == 0
        with zipfile.ZipFile(output) as archive, archive.open("arr_0.npy") as member:
            np.lib.format.read_magic(member)
            assert np.lib.format.read_array_header_1_0(member)[0] == (PICTURES, SIDE, SIDE, 3)
        print(
            f"{PICTURES:,} pictures of {SIDE} x {SIDE} into an .npz of {output.stat().st_size / 1e9:.1f} GB: "
            f"{seconds:.0f} s, {megabytes:.0f} MB in the client and its writer, {of_daemon:.0f} MB in the daemon "
            f"(under {MAX_MEGABYTES} MB together: {verdict(megabytes + of_daemon < MAX_MEGABYTES)})"
        )
