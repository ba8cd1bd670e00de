"""Edits with a mask or a strength, on synthetic weights. test_starter.py has their quality."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from harness import checkpoint, random_picture

pytestmark = pytest.mark.shared_daemon

SIZES = {
    "harmon": ["--image-size", 64, "--diffusion-steps", 4],
    "bagel": ["--vae-max-size", 64, "--vae-min-size", 64, "--vit-max-size", 28],
}
both_families = pytest.mark.parametrize("family", SIZES)
SIZE, BOX = (83, 57), (9, 5, 30, 26)


def job(family, *more, steps=3, image="in.png"):
    return [
        "x",
        "-m",
        checkpoint("tiny", family),
        "--image",
        image,
        *SIZES[family],
        "--steps",
        steps,
        "--seed",
        1,
        *more,
    ]


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def edit(programs, family, *more, **options):
    return pixels(programs.run("edit", *job(family, *more, **options)).stdout)


def mask_of(size=SIZE, box=BOX):
    mask = Image.new("L", size)
    mask.paste(255, box)
    return mask


@pytest.fixture
def marked():
    """Saves in.png and mask.png, and gives where the mask is white."""
    random_picture(*SIZE).save("in.png")
    mask_of().save("mask.png")
    return np.asarray(mask_of()) > 0


@both_families
@pytest.mark.parametrize("size", [SIZE, (1, 1), (3, 400)])
def test_only_the_marked_pixels_change(family, size, sanitized):
    given, mask = random_picture(*size), mask_of(size, (0, 0, size[0] // 2 + 1, size[1] // 2 + 1))
    given.save("in.png")
    mask.save("mask.png")
    changed = (edit(sanitized, family, "--mask", "mask.png") != np.asarray(given)).any(-1)
    assert np.array_equal(changed, np.asarray(mask) > 0)


@pytest.mark.parametrize("order", ["random", "staged"])
def test_harmon_redraws_everything_as_imagine_draws(order, programs, tiny):
    random_picture(64, 64).save("in.png")
    Image.new("1", (64, 64), 1).save("mask.png")
    flags = ["--width", 64, "--height", 64, "--steps", 3, "--diffusion-steps", 4, "--seed", 1, "--order", order]
    drawn = pixels(programs.run("imagine", "x", "-m", tiny, *flags).stdout)
    for whole in "--mask=mask.png", "--strength=1":
        assert np.array_equal(edit(programs, "harmon", whole, "--order", order), drawn)
    random_picture(64, 32).save("in.png")
    assert np.array_equal(edit(programs, "harmon", "--strength=1", "--order", order), drawn[16:48])


def test_bagel_redraws_everything_as_its_plain_edit_draws(programs):
    random_picture(64, 48).save("in.png")
    Image.new("1", (64, 48), 1).save("mask.png")
    plain = edit(programs, "bagel")
    for whole in "--mask=mask.png", "--strength=1":
        assert np.array_equal(edit(programs, "bagel", whole), plain)


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        (["--mask=mask.png"], 4),
        (["--mask=mask.png", "--order=staged"], 4),
        (["--mask=mask.png", "--strength=0.5"], 2),
        (["--strength=0.75"], 12),
        (["--strength=0.001"], 1),
    ],
)
def test_harmon_samples_the_touched_tokens_and_keeps_the_others(flags, count, programs):
    random_picture(128, 128).save("in.png")
    mask_of((128, 128), (31, 64, 33, 97)).save("mask.png")  # a pixel into each of four tokens
    traced = programs.trace("edit", *job("harmon", *flags))
    sampled = (traced["latent"] != traced["input_latent.0"]).any(-1)
    assert sampled.sum() == traced["counts"].sum() == count
    assert "--mask=mask.png" not in flags or sampled[2:, :2].sum() == count


def test_harmon_s_first_round_reads_the_kept_tokens(programs, marked):
    edited, whole = (programs.trace("edit", *job("harmon", flag)) for flag in ("--mask=mask.png", "--strength=1"))
    assert edited["kept"].tolist() == [2, 3, *range(6, 16)]  # on the canvas, BOX is from (7, 14) to (23, 30)
    assert len(edited["enc.0"]) == len(whole["enc.0"]) + 12


def test_bagel_holds_the_kept_tokens_to_the_picture(programs):
    random_picture(64, 64).save("in.png")
    mask_of((64, 64), (15, 32, 17, 49)).save("mask.png")
    traced = programs.trace("edit", *job("bagel", "--mask=mask.png"))
    expected = np.zeros((8, 8), bool)
    expected[4:, :4] = True
    assert np.array_equal((traced["latent.0"] != traced["vae_latent.0"]).any(-1), expected)


def test_bagel_starts_from_the_picture_under_as_much_noise_as_the_strength_says(programs):
    def one_step(strength):
        """Undoes the step, and gives where it started and the picture, as tokens."""
        traced = programs.trace("edit", *job("bagel", "--strength", strength, steps=2))
        end, clean = (
            traced[name].reshape(4, 2, 4, 2, 16).swapaxes(1, 2).reshape(16, 64) for name in ("latent.0", "vae_latent.0")
        )
        (time,) = traced["timesteps"]
        return time, end + time * traced["v_guided"], clean

    random_picture(64, 64).save("in.png")
    (_, noise, clean), (time, start, _) = one_step(1), one_step(0.25)
    assert time == 0.5  # 0.25, shifted by 3
    np.testing.assert_allclose(start, (clean + noise) / 2, atol=1e-4)


def test_bagel_masks_the_first_of_several_pictures(programs, marked):
    random_picture(20, 40).save("other.png")
    result = edit(programs, "bagel", "--image=other.png", "--mask=mask.png")
    assert np.array_equal((result != np.asarray(Image.open("in.png"))).any(-1), marked)


def test_a_mask_means_the_same_however_it_was_saved(programs, marked):
    mask, erased, turned = mask_of(), random_picture(*SIZE), Image.Exif()
    erased.putalpha(mask.point(lambda level: 255 - level))
    palette = Image.fromarray(marked.astype(np.uint8)).convert("P")
    palette.putpalette([0, 0, 0, 255, 0, 0])
    nearly_opaque = mask.convert("RGBA")
    nearly_opaque.putalpha(254)
    turned[0x0112] = 6
    saved = {
        "1-bit.png": (mask.convert("1"), {}),
        "16-bit.png": (Image.fromarray(marked.astype(np.uint16) * 65535), {}),
        "red.png": (palette, {}),
        "keyed.png": (palette, {"transparency": 1}),
        "keyed.gif": (palette, {"transparency": 1}),
        "opaque.png": (mask.convert("RGBA"), {}),
        "nearly-opaque.png": (nearly_opaque, {}),
        "erased.png": (erased, {}),
        "erased-grey.png": (erased.convert("LA"), {}),
        "erased-turned.png": (erased.rotate(90, expand=True), {"exif": turned}),
        "noisy.jpg": (mask, {"quality": 60}),
        "turned.jpg": (mask.rotate(90, expand=True), {"exif": turned}),
    }
    expected = edit(programs, "harmon", "--mask=mask.png")
    for name, (picture, options) in saved.items():
        picture.save(name, **options)
        assert np.array_equal(edit(programs, "harmon", "--mask", name), expected), name
    Image.open("in.png").rotate(90, expand=True).save("turned.png", exif=turned)
    assert np.array_equal(edit(programs, "harmon", "--mask=mask.png", image="turned.png"), expected)


@pytest.mark.slow
def test_a_soft_edge_blends_and_transparency_is_kept(sanitized, marked):
    given, soft = random_picture(*SIZE, "RGBA"), mask_of()
    given.save("in.png")
    ImageDraw.Draw(soft).rectangle((*BOX[:2], BOX[2] - 1, BOX[3] - 1), outline=128, width=3)
    soft.save("soft.png")
    hard, blended = (edit(sanitized, "harmon", "--mask", name) for name in ("mask.png", "soft.png"))
    assert np.array_equal(blended[~marked], np.asarray(given)[~marked])
    assert (hard[marked, 3] == 255).all()
    over = Image.fromarray(hard).copy()
    over.putalpha(soft.point(lambda level: 127 if level == 128 else level))
    assert np.abs(blended - np.asarray(Image.alpha_composite(given, over), int))[marked].max() <= 1
    sanitized.run("edit", *job("harmon", "--mask=mask.png", "-o", "out.webp"))
    on_white = Image.alpha_composite(Image.new("RGBA", SIZE, "white"), Image.fromarray(hard)).convert("RGB")
    assert np.abs(np.asarray(Image.open("out.webp"), int) - np.asarray(on_white)).max() <= 1
    dropped = edit(sanitized, "harmon", "--mask=mask.png", "--alpha=drop")
    assert np.array_equal(dropped[~marked], np.asarray(given)[~marked, :3])


def test_a_picture_given_as_its_own_mask_gets_a_notice(programs, marked):
    random_picture(*SIZE, "L").save("grey.png")
    assert b"much of the mask is grey" in programs.run("edit", *job("harmon", "--mask=grey.png")).stderr
    assert b"much of the mask" not in programs.run("edit", *job("harmon", "--mask=mask.png")).stderr


@both_families
def test_a_mask_that_cannot_be_used_is_refused_with_the_cause(family, programs, marked):
    mask_of((40, 30)).save("small.png")
    mask_of(SIZE[::-1]).save("turned.png")
    Image.new("L", SIZE, 1).save("dark.png")
    Image.new("RGBA", SIZE, (255, 255, 255, 200)).save("faint.png")
    Path("rows.txt").write_text("x\ny\n")
    Path("words.png").write_text("These are words.")
    for flag, cause in {
        "--mask=small.png": "is 40 x 30, but the picture is 83 x 57",
        "--mask=turned.png": "turn the mask",
        "--mask=dark.png": "nothing to redraw: it is opaque, and no brighter than 1 of 255",
        "--mask=faint.png": "nothing to redraw: it has transparency, but no alpha below 200",
        "--mask=words.png": "words.png is not a PNG",
        "--strength=0": "nothing to redraw",
    }.items():
        assert cause in programs.refusal("submit", "--task=edit", "--batch=rows.txt", *job(family, flag)[1:])
    result = programs.run("edit", *job(family, "--mask=small.png"), status=2)
    assert b"is 40 x 30" in result.stderr


@pytest.mark.slow
@pytest.mark.own_daemon
def test_an_edit_goes_to_a_model_that_can_do_its_kind(programs, tiny, marked):
    instruction = ["edit", "x", "--image=in.png"]
    assert "give this or strength" in programs.refusal(*instruction, "--quiet")
    models = Path("home/.local/share/latentd/models")
    models.mkdir(parents=True)
    (models / "anole").symlink_to(checkpoint("tiny", "chameleon"))
    (models / "a-harmon").symlink_to(tiny)
    assert pixels(programs.run(*instruction).stdout).shape != (*marked.shape, 3)
    assert pixels(programs.run(*instruction, "--mask=mask.png", *SIZES["harmon"]).stdout).shape == (*marked.shape, 3)
    assert 'no field "mask"' in programs.refusal(*instruction, "--mask=mask.png", "-m", "anole")


@pytest.mark.slow
@pytest.mark.parametrize("role", ["vision", "head"])
@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("harmon", ["--image-size", 256, "--diffusion-steps", 4, "--steps", 64]),
        ("bagel", [*SIZES["bagel"], "--steps", 400]),
    ],
)
def test_a_killed_worker_costs_no_byte(family, flags, role, start_daemon, marked):
    daemon = start_daemon()
    edit = ["x", "--task=edit", "-m", checkpoint("tiny", family), "--image=in.png", "--mask=mask.png", "--strength=0.9"]
    expected = daemon.hashes(daemon.submit(*edit, *flags, "--seed", 1))
    killed = daemon.submit(*edit, *flags, "--seed", 1)
    with daemon.stopped("vae", once=lambda: daemon.job(killed)["progress"] > 0.3):
        daemon.kill_worker(role)
    assert (daemon.hashes(killed), daemon.job(killed)["attempts"]) == (expected, 2)
