"""Pictures as phones and editors save them: HEIC, AVIF, GIF, BMP and TIFF, and colour profiles."""

import io
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, TiffImagePlugin

from harness import random_picture

pytestmark = pytest.mark.shared_daemon

INPUTS = Path(__file__).parents[1] / "inputs/pictures"
RED, GREEN, BLUE, BLACK, GREY = (200, 40, 40), (40, 170, 70), (40, 60, 200), (0, 0, 0), (127, 127, 127)
P3 = Image.open(INPUTS / "p3.jpg").info["icc_profile"]
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def read(programs, tiny):
    def pixels(data, using=programs):
        Path("picture").write_bytes(data)
        return np.rint((using.trace("reconstruct", "picture", "-m", tiny)["pixels.0"] + 1) * 127.5).astype(int)

    return pixels


def saved(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def over_white(picture):
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")


def with_chunk(png, kind, data):
    return png[:33] + struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)) + png[33:]


def in_srgb(picture, profile):
    return ImageCms.profileToProfile(picture, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")


def profile_of(space, connection, tag, data):
    """An ICC profile of version 2 with one tag."""
    header = struct.pack(">I4xI4s4s4s12x4s", 144 + len(data), 0x02100000, b"prtr", space, connection, b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, tag, 144, len(data)) + data


@pytest.mark.parametrize(
    ("name", "shape", "corners"),
    [
        ("red.avif", (32, 32), [RED] * 4),
        ("red.bmp", (32, 32), [RED] * 4),
        ("red.gif", (32, 32), [RED] * 4),
        # A cropped grid whose tiles have a P3 profile, turned by its container, with EXIF that says so again.
        ("phone.heic", (176, 112), [BLUE, RED, BLACK, GREEN]),
        ("alpha-10-bit.heic", (128, 192), [RED, GREEN, BLUE, GREY]),
        ("grid-p3-10-bit.avif", (192, 128), [GREEN, BLACK, RED, BLUE]),
        ("cropped-turned-mirrored.avif", (160, 96), [RED, BLUE, GREEN, BLACK]),
        ("premultiplied-turned.avif", (192, 128), [BLUE, RED, GREY, GREEN]),
    ],
)
def test_a_picture_is_upright_and_in_its_colours(name, shape, corners, read, sanitized):
    pixels = read((INPUTS / name).read_bytes(), sanitized)
    assert pixels.shape[:2] == shape
    assert np.abs(pixels[[8, 8, -8, -8], [8, -8, 8, -8]] - corners).max() <= 2


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("GIF", "P", {"transparency": 15, "interlace": True}),
        ("GIF", "L", {"save_all": True, "append_images": [random_picture(32, 16, "L", seed=1)], "interlace": False}),
        ("BMP", "1", {}),
        ("BMP", "P", {}),
        ("BMP", "RGBA", {}),
        ("TIFF", "RGBA", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "CMYK", {}),
        ("TIFF", "LA", {}),
    ],
)
def test_other_formats_are_read_as_pillow_reads_them(kind, mode, options, read):
    data = saved(random_picture(32, 16, mode), kind, **options)
    assert np.array_equal(read(data), over_white(opened(data)))


def test_a_tiff_may_have_a_thumbnail_but_no_second_page(read, programs, tiny):
    picture = random_picture(32, 16)

    def followed_by(subfile_type):
        with TiffImagePlugin.AppendingTiffWriter("two.tif", new=True) as file:
            picture.save(file, "TIFF")
            file.newFrame()
            random_picture(8, 4).save(file, "TIFF", tiffinfo={254: subfile_type})
        return Path("two.tif")

    assert np.array_equal(read(followed_by(1).read_bytes()), picture)
    assert "two.tif has several pages" in programs.refusal("reconstruct", followed_by(2), "-m", tiny, "-q")


def test_a_tiff_is_turned_upright(read):
    picture = random_picture(32, 16)
    assert np.array_equal(read(saved(picture, "TIFF", tiffinfo={274: 8})), picture.rotate(90, expand=True))


def test_exif_in_a_png_s_text_is_applied(read, sanitized):
    assert read((INPUTS / "rawprofile-rotated.png").read_bytes()).shape[:2] == (48, 32)
    picture, exif = random_picture(32, 16), Image.Exif()
    exif[0x0112] = 6
    upright = ImageOps.exif_transpose(opened(saved(picture, "PNG", exif=exif)))
    text = f"\nexif\n{len(exif.tobytes()):8}\n{exif.tobytes().hex(chr(10), 18)}\n"
    plain, compressed, international = (PngImagePlugin.PngInfo() for _ in range(3))
    plain.add_text("Raw profile type exif", text)
    compressed.add_text("Raw profile type APP1", text, zip=True)
    international.add_itxt("Raw profile type exif", text, "en", "key", zip=True)
    for texts in plain, compressed, international:
        assert np.array_equal(read(saved(picture, "PNG", pnginfo=texts), sanitized), upright)


@pytest.mark.parametrize("name", ["p3.jpg", "adobe.jpg"])
def test_a_wide_gamut_s_green_becomes_srgb_s(name, read):
    pixels, stored = read((INPUTS / name).read_bytes()), Image.open(INPUTS / name)
    assert np.array_equal(pixels, in_srgb(stored, stored.info["icc_profile"]))
    assert np.abs(pixels[8, -8] - GREEN).max() <= 6


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
def test_every_format_s_profile_is_applied_before_its_alpha(kind, read):
    picture = random_picture(32, 16, "RGBA")
    expected = in_srgb(picture.convert("RGB"), P3)
    expected.putalpha(picture.getchannel("A"))
    assert np.array_equal(read(saved(picture, kind, icc_profile=P3, lossless=True)), over_white(expected))


def test_a_bmp_s_profile_is_applied(read):
    picture = random_picture(32, 16)
    plain = saved(picture, "BMP")
    profile_at = 124 + len(plain) - 54
    header = struct.pack("<I", 124) + plain[18:54] + struct.pack("<16x4s52xII4x", b"DEBM", profile_at, len(P3))
    data = b"BM" + struct.pack("<I4xI", 14 + profile_at + len(P3), 14 + 124) + header + plain[54:] + P3
    assert np.array_equal(read(data), in_srgb(picture, P3))


def test_grey_and_cmyk_profiles_are_applied(read):
    linear = profile_of(b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))
    assert np.all(read(saved(Image.new("L", (16, 16), 55), "JPEG", icc_profile=linear)) == 128)
    ramp, identity = bytes(range(256)), struct.pack(">9I", *np.eye(3, dtype=int).ravel() << 16)
    corners = np.random.default_rng(0).integers(64, 192, 16 * 3, np.uint8).tobytes()
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + corners + ramp * 3
    inks = profile_of(b"CMYK", b"Lab ", b"A2B0", table)
    for kind in "JPEG", "TIFF":
        data = saved(random_picture(32, 16, "CMYK"), kind, icc_profile=inks)
        assert np.array_equal(read(data), in_srgb(opened(data), inks))


def test_code_points_outrank_a_profile(read):
    def colour(stored, primaries, transfer):
        png = saved(Image.new("RGB", (16, 16), stored), "PNG", icc_profile=SRGB)
        return read(with_chunk(png, b"cICP", bytes([primaries, transfer, 0, 1])))[0, 0]

    assert np.abs(colour((84, 167, 82), 12, 13) - GREEN).max() <= 2
    # A fifth of HDR's reference white, in PQ and in HLG.
    assert np.abs(colour((107,) * 3, 9, 16) - 123).max() <= 2
    assert np.abs(colour((116,) * 3, 9, 18) - 123).max() <= 2


def test_srgb_or_a_useless_profile_changes_no_bit(read):
    picture = random_picture(32, 32)
    red = SRGB.index(b"XYZ \0\0\0\0\0\0\x6f") + 10
    rounded_otherwise = SRGB[:red] + b"\x6f\xf0" + SRGB[red + 2 :]
    assert not np.array_equal(in_srgb(picture, rounded_otherwise), picture)
    for profile in SRGB, rounded_otherwise, P3[:200], profile_of(b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8)):
        assert np.array_equal(read(saved(picture, "WEBP", icc_profile=profile, lossless=True)), picture)
    assert np.array_equal(read(with_chunk(saved(picture, "PNG"), b"cICP", bytes([1, 13, 0, 1]))), picture)


GIF, BMP, TIFF = (saved(random_picture(32, 32), kind) for kind in ("GIF", "BMP", "TIFF"))
HUGE = (INPUTS / "huge.avif").read_bytes()  # 16384 a side


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (GIF[:-200], "is a damaged or unusual GIF file: it is cut short"),
        (BMP[:-200], "is a damaged or unusual BMP file"),
        (TIFF[:-200], "is a damaged or unusual TIFF file"),
        ((INPUTS / "phone.heic").read_bytes()[:-100], "is a damaged or unusual HEIC file"),
        ((INPUTS / "red.avif").read_bytes()[:-10], "is a damaged or unusual AVIF file"),
        (saved(random_picture(32, 32), "TIFF", tiffinfo={254: 1}), "is a camera's raw file"),
        (saved(random_picture(32, 32), "PDF"), "is a PDF file; convert it to PNG"),
        (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "is an SVG file"),
        (b"\xff\x0a" + bytes(20), "is a JPEG XL file"),
    ],
    ids=range(9),
)
def test_a_refusal_names_the_format(content, expected, programs, tiny):
    Path("picture").write_bytes(content)
    assert f"picture {expected}" in programs.refusal("reconstruct", "picture", "-m", tiny, "-o", "out.png")


@pytest.mark.parametrize(
    "content",
    [
        GIF[:6] + struct.pack("<HH", 30000, 30000) + GIF[10:],
        BMP[:18] + struct.pack("<ii", 30000, -30000) + BMP[26:],
        TIFF.replace(b"\4\0\1\0\0\0 \0\0\0", b"\4\0\1\0\0\0" + struct.pack("<I", 30000)),
        HUGE,
    ],
    ids=["GIF", "BMP", "TIFF", "AVIF"],
)
def test_a_bomb_is_refused_by_the_size_that_it_states(content, programs, tiny):
    Path("picture").write_bytes(content)
    assert "past the limit of 128 megapixels" in programs.refusal("reconstruct", "picture", "-m", tiny, "-o", "out.png")


@pytest.mark.parametrize("reader", ["read-avif", "read-heif"])
def test_a_bomb_that_states_a_small_size_meets_the_reader_s_cap(reader, programs):
    Path("picture").write_bytes(HUGE.replace(struct.pack(">II", 16384, 16384), struct.pack(">II", 32, 32)))
    with Path("picture").open() as file:
        command = ["time", "-f%M", programs.bin.parent / "lib/latentd" / reader, "picture", "pixels"]
        result = subprocess.run(command, stdin=file, capture_output=True, check=False)
    assert result.stdout.startswith(b"picture is a damaged or unusual")
    assert int(result.stderr.split()[-1]) < 600_000  # kilobytes
