"""Pictures on their way in and out, against Pillow."""

import hashlib
import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from harness import BUILD, SMALL, Programs, random_picture, record_of

pytestmark = pytest.mark.shared_daemon


def pixels_read(programs, *arguments):
    return np.rint((programs.trace(*arguments)["pixels.0"] + 1) * 127.5).astype(np.uint8)


def over_white(picture):
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, depth, colour, interlace, rows):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + r for r in rows)))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_every_colour_type_is_read_and_put_on_white(mode, sanitized, tiny):
    random_picture(32, 16, mode).save("in.png")
    assert np.array_equal(pixels_read(sanitized, "reconstruct", "in.png", "-m", tiny), over_white(Image.open("in.png")))


def test_alpha_can_be_dropped(programs, tiny):
    picture = random_picture(32, 16, "RGBA")
    picture.save("in.png")
    assert np.array_equal(
        pixels_read(programs, "reconstruct", "in.png", "-m", tiny, "--alpha", "drop"), picture.convert("RGB")
    )


def test_sixteen_bits_and_interlacing_are_read(sanitized, tiny):
    values = np.random.default_rng(0).integers(0, 65536, (16, 16, 3)).astype(">u2")
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [row.tobytes() for top, left, down, across in adam7 for row in values[top::down, left::across]]
    Path("in.png").write_bytes(png(16, 16, 16, 2, 1, rows))
    assert np.array_equal(pixels_read(sanitized, "reconstruct", "in.png", "-m", tiny), values >> 8)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("MPO", "RGB", {"save_all": True, "append_images": [random_picture(48, 48)]}),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        ("WEBP", "RGBA", {}),
        ("WEBP", "RGB", {"save_all": True, "append_images": [random_picture(32, 16, seed=1)]}),
        ("PNG", "P", {"transparency": 15}),
        ("PNG", "L", {"transparency": 130}),
    ],
)
def test_formats_are_known_by_their_content(kind, mode, options, sanitized, tiny):
    random_picture(32, 16, mode).save("in.gif", kind, **options)
    assert np.array_equal(pixels_read(sanitized, "reconstruct", "in.gif", "-m", tiny), over_white(Image.open("in.gif")))


@pytest.mark.parametrize(("orientation", "kind"), [*((o, "PNG") for o in range(1, 9)), (6, "JPEG"), (8, "WEBP")])
def test_exif_rotation_is_applied(orientation, kind, programs, tiny):
    exif = Image.Exif()
    exif[0x0112] = orientation
    random_picture(32, 16).save("in.png", kind, exif=exif)
    upright = ImageOps.exif_transpose(Image.open("in.png"))
    assert np.array_equal(pixels_read(programs, "reconstruct", "in.png", "-m", tiny), upright)


@pytest.mark.parametrize("size", [(1, 1), (3, 50), (32, 7), (33, 32), (701, 97), (2, 1500)])
def test_resizing_and_padding_match_pillow_to_the_bit(size, sanitized, tiny):
    picture = random_picture(*size)
    picture.save("in.png")
    stretched = pixels_read(sanitized, "reconstruct", "in.png", "-m", tiny, "--width", 32, "--height", 48)
    assert np.array_equal(stretched, picture.resize((32, 48), Image.Resampling.BICUBIC))
    square = Image.new("RGB", (max(size),) * 2, (127,) * 3)
    square.paste(picture, ((max(size) - size[0]) // 2, (max(size) - size[1]) // 2))
    padded = pixels_read(sanitized, "ask", "x", "--image", "in.png", "-m", tiny, "--image-size", 32, "--max-tokens", 1)
    assert np.array_equal(padded, square.resize((32, 32), Image.Resampling.BICUBIC))


def encoded(kind):
    random_picture(32, 32).save(file := io.BytesIO(), kind)
    return file.getvalue()


GOOD = png(16, 16, 8, 0, 0, [bytes(range(16))] * 16)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "in.png is not a PNG, JPEG, WebP, HEIC, AVIF, GIF, BMP or TIFF file"),
        (encoded("PPM"), "in.png is a Netpbm file; convert it"),
        (encoded("JPEG")[:-200], "in.png is a damaged or unusual JPEG file"),
        (encoded("JPEG").replace(b"\x08\0 \0 ", b"\x08\xf0\0\xf0\0"), "in.png is 61440 x 61440, past the limit"),
        (encoded("WEBP")[:-200], "in.png is a damaged WebP file"),
        (GOOD[:-20], "in.png is a damaged PNG file: it is cut short"),
        (GOOD[:45] + b"\0\0" + GOOD[47:], "in.png is a damaged PNG file"),
        (png(30000, 30000, 8, 0, 0, []), "in.png is 30000 x 30000, past the limit"),
        (png(8, 16, 8, 0, 0, [bytes(8)] * 16), "width is 8, outside 16 to 2048; give --width"),
        (png(16, 2100, 8, 0, 0, [bytes(16)] * 2100), "height is 2100, outside 16 to 2048; give --height"),
    ],
    ids=range(10),
)
def test_a_bad_picture_is_refused_by_name(content, expected, sanitized, tiny):
    Path("in.png").write_bytes(content)
    assert expected in sanitized.refusal("reconstruct", "in.png", "-m", tiny, "-o", "out.png")
    assert not Path("out.png").exists()


@pytest.mark.parametrize("command", [["reconstruct"], ["imagine", "--from"]])
def test_a_chunk_that_states_a_huge_length_takes_no_such_memory(command, tiny):
    Path("in.png").write_bytes(GOOD[:33] + struct.pack(">I", 1 << 30) + b"zTXt" + GOOD[33:])
    measured = Programs(BUILD)
    measured.prefix = ["time", "--quiet", "--format", "%M", "--output", "peak_kilobytes"]
    said = measured.run(*command, "in.png", "-m", tiny, status=2).stderr
    assert b"in.png is a damaged PNG file: it is cut short" in said
    assert int(Path("peak_kilobytes").read_text()) < 500_000


@pytest.mark.parametrize(
    ("name", "kind", "tolerance"), [("a.JPG", "JPEG", 6), ("a.jpeg", "JPEG", 6), ("a.webp", "WEBP", 0)]
)
def test_the_name_chooses_the_format_and_the_record_is_kept(name, kind, tolerance, sanitized, tiny):
    job = ["imagine", 'a "猫" <&>', "-m", tiny, *SMALL, "--seed", 1]
    sanitized.run(*job, "-o", "a.png")
    sanitized.run(*job, "-o", name)
    assert Image.open(name).format == kind
    assert np.abs(np.asarray(Image.open(name), int) - Image.open("a.png")).mean() <= tolerance
    sanitized.run("imagine", "--from", name, "-m", tiny, "-o", "again.png")
    assert record_of("again.png") == record_of("a.png")


def test_a_batch_is_saved_in_its_template_s_format(daemon, tiny):
    batch = daemon.submit("x", "-m", tiny, *SMALL, "--count", 2)
    daemon("wait", batch)
    for _ in range(2):
        daemon("get", batch, "-o", "out/", "--name", "{sample}.jpg")
    entries = [json.loads(line) for line in Path("out/manifest.jsonl").read_text().splitlines()]
    assert [Image.open(Path("out", entry["file"])).format for entry in entries] == ["JPEG"] * 2
    assert entries[0]["sha256"] == hashlib.sha256(Path("out/0.jpg").read_bytes()).hexdigest()
    Path("out/1.jpg").write_text("mine")
    assert "other contents" in daemon.refusal("get", batch, "-o", "out/", "--name", "{sample}.jpg")
