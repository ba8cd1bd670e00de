"""`encode` and `decode`, in every family that has an autoencoder or a codec."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conformance.conform import read_tensors
from harness import CONFORMANCE, checkpoint, edit_json, random_picture, read_stored, relative_error, write_stored
from harness.sounds import chirp, samples_of, write_wav

pytestmark = pytest.mark.shared_daemon

HARMON_SCALE = 0.2325


def expected_of(case):
    return read_tensors(case / "expect.safetensors")


def save(name, values, dtype, path="z.safetensors"):
    write_stored(path, {name: (dtype, values.shape, values.tobytes())}, misalignment=1)
    return path


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)), int)


@pytest.fixture
def vae():
    return checkpoint("tiny", "vae")


def test_a_latent_is_diffusers_s_mean_and_decodes_to_its_picture(sanitized, vae):
    case = CONFORMANCE / "vae/cases/reconstruct"
    expected, flags = expected_of(case), ["-m", vae, "--precision", "f32"]
    sanitized.run("encode", case / "in.png", *flags, "-o", "z.safetensors")
    ((name, latent),) = read_tensors(Path("z.safetensors")).items()
    assert (name, latent.dtype, latent.shape) == ("latent", np.float32, (5, 5, 7))
    assert relative_error(latent.transpose(1, 2, 0), expected["latent.0"]) < 1e-4
    decoded = sanitized.run("decode", "z.safetensors", *flags, "-q")
    assert np.abs(pixels(decoded.stdout) - np.clip(127.5 * expected["image.0"] + 127.5, 0, 255)).max() < 0.51
    assert decoded.stderr == b""


def test_harmon_s_latent_is_unscaled(sanitized, tiny):
    random_picture(50, 35).save("in.png")
    traced = sanitized.trace("reconstruct", "in.png", "-m", tiny)
    sanitized.run("encode", "in.png", "-m", tiny, "-o", "z.safetensors")
    latent = read_tensors(Path("z.safetensors"))["latent"]
    assert relative_error(latent.transpose(1, 2, 0) * HARMON_SCALE, traced["input_latent.0"]) < 1e-6
    assert relative_error(sanitized.trace("decode", "z.safetensors", "-m", tiny)["image.0"], traced["image.0"]) < 0.01


def test_bagel_s_latent_is_the_mean_of_what_an_edit_samples_from(sanitized):
    model = checkpoint("tiny", "bagel")
    random_picture(48, 32).save("in.png")
    sizes = ["--vae-max-size", 48, "--vae-min-size", 32, "--vit-max-size", 28]
    moments = sanitized.trace("edit", "x", "--image", "in.png", "-m", model, "--steps", 2, *sizes)["vae_moments.0"]
    sanitized.run("encode", "in.png", "-m", model, "-o", "z.safetensors")
    assert np.array_equal(read_tensors(Path("z.safetensors"))["latent"].transpose(1, 2, 0), moments[..., :16])
    assert pixels(sanitized.run("decode", "z.safetensors", "-m", model).stdout).shape == (32, 48, 3)


@pytest.mark.parametrize("family", ["llamagen", "chameleon"])
def test_codes_decode_to_the_reconstruction(family, sanitized):
    random_picture(70, 60).save("in.png")
    model = ["-m", checkpoint("tiny", family)]
    sanitized.run("encode", "in.png", *model, "--width", 48, "-o", "z.safetensors")
    codes = read_tensors(Path("z.safetensors"))["codes"]
    assert (codes.dtype, codes.ndim) == (np.int32, 2)
    whole = pixels(sanitized.run("reconstruct", "in.png", *model, "--width", 48).stdout)
    assert np.array_equal(pixels(sanitized.run("decode", "z.safetensors", *model).stdout), whole)
    as_torch_saves_it = save("codes", codes[None].astype("<i8"), "I64")
    assert np.array_equal(pixels(sanitized.run("decode", as_torch_saves_it, *model).stdout), whole)
    one_row = pixels(sanitized.run("decode", save("codes", codes[:1], "I32"), *model).stdout)
    assert one_row.shape == (48 // len(codes), 48, 3)
    for code in -1, 1 << 32:
        wrong = codes.astype("<i8")
        wrong[1, 2] = code
        refusal = sanitized.refusal("decode", save("codes", wrong, "I64"), *model, "-q")
        assert f"z.safetensors: codes[1, 2] is {code}, but this model's codes are 0 to" in refusal


def test_a_sound_s_codes_decode_to_the_reconstruction(sanitized):
    write_wav("in.wav", chirp(0.5))
    model = ["-m", checkpoint("tiny", "breeze")]
    sanitized.run("encode", "in.wav", *model, "-o", "z.safetensors")
    codes = read_tensors(Path("z.safetensors"))["codes"]
    sanitized.run("decode", "z.safetensors", *model, "-o", "decoded.wav")
    sanitized.run("reconstruct", "in.wav", *model, "-o", "whole.wav")
    assert np.array_equal(samples_of(Path("decoded.wav").read_bytes()), samples_of(Path("whole.wav").read_bytes()))
    assert "decodes [frames, codebooks] from [1, " in sanitized.refusal("decode", save("codes", codes.T, "I32"), *model)
    too_high = save("codes", codes + 100_000, "I32")
    assert "codes[0, 0] is 100" in sanitized.refusal("decode", too_high, *model, "-q")


def test_a_bad_latent_is_refused_by_name_and_the_next_job_runs(daemon, vae):
    good = np.random.default_rng(0).normal(size=(5, 2, 3)).astype("<f4")
    not_a_number, infinite = good.copy(), good.astype("<f2")
    not_a_number[4, 1, 2], infinite[1, 0, 1] = np.nan, np.inf
    for name, values, dtype, cause in [
        (
            "latent",
            good[:4],
            "F32",
            "has shape [4, 2, 3], but this model decodes [channels, height, width] from [5, 1, 1]",
        ),
        ("latent", np.stack([good, good]), "F32", "has shape [2, 5, 2, 3]"),
        ("latent", good[:, :0], "F32", "has shape [5, 0, 3]"),
        ("latent", np.zeros((5, 1, 513), "<f4"), "F32", "to [5, 512, 512]"),
        ("latent", good.astype("<f8"), "F64", "tensor latent is F64; save it as F32, BF16 or F16"),
        ("latent", not_a_number, "F32", "latent[4, 1, 2] is NaN"),
        ("latent", infinite, "F16", "latent[1, 0, 1] is infinite"),
        ("codes", good, "F32", "no tensor called latent, which is what this model decodes; it has codes"),
    ]:
        assert cause in daemon.refusal("decode", save(name, values, dtype), "-m", vae, "-q")
    random_picture(8, 8).save("in.png")
    assert "in.png is not a safetensors file" in daemon.refusal("decode", "in.png", "-m", vae)
    assert pixels(daemon("decode", save("latent", good[None].astype("<f2"), "F16"), "-m", vae)).shape == (8, 12, 3)


def test_sizes_follow_the_picture_or_are_refused_with_the_fix(daemon, vae):
    def shape(*flags):
        daemon("encode", "in.png", "-m", vae, *flags, "-o", "z.safetensors")
        return read_tensors(Path("z.safetensors"))["latent"].shape[1:]

    random_picture(43, 22).save("in.png")
    assert [shape(), shape("--width", 24), shape("--height", 8), shape("--width=4", "--height=8")] == [
        (5, 10),
        (3, 6),
        (2, 4),
        (2, 1),
    ]
    job = ["encode", "in.png", "-m", vae, "-q"]
    assert "width must be a multiple of 4" in daemon.refusal(*job, "--width", 22)
    assert "must end in .safetensors" in daemon.refusal(*job, "-o", "z.png")
    random_picture(8, 2060).save("in.png")
    assert "give --height 2048 or less" in daemon.refusal(*job)
    random_picture(3, 9).save("in.png")
    assert "under 4 pixels across" in daemon.refusal(*job)


def test_a_latent_from_other_weights_is_pointed_out(sanitized):
    random_picture(32, 32).save("in.png")
    sanitized.run("encode", "in.png", "-m", "starter", "-o", "z.safetensors")
    data = Path("z.safetensors").read_bytes()
    record = json.loads(json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["latent"])
    assert record["job"]["images"] == ["in.png"]
    Path("z.safetensors").write_bytes(data.replace(record["fingerprint"].encode(), b"0" * len(record["fingerprint"])))
    assert b"encoded with other weights" in sanitized.run("decode", "z.safetensors", "-m", "starter").stderr


@pytest.mark.own_daemon
def test_batches_of_both_outlast_the_daemon(daemon, vae):
    for number in range(3):
        random_picture(16, 12, seed=number).save(f"{number}.png")
    Path("pictures.txt").write_text("0.png\n1.png\n2.png\n")
    daemon("pause")
    batch = daemon.submit("--task", "encode", "--batch", "pictures.txt", "-m", vae)
    daemon.restart()
    daemon("resume")
    daemon("wait", batch)
    daemon("get", batch, "-o", "./", "--name", "{row}.{ext}")
    Path("latents.txt").write_text("0.safetensors\n1.safetensors\n2.safetensors\n")
    batch = daemon.submit("--task", "decode", "--batch", "latents.txt", "-m", vae)
    daemon("wait", batch)
    for number, job in enumerate(daemon.jobs(batch)):
        whole = daemon("reconstruct", f"{number}.png", "-m", vae)
        assert np.array_equal(pixels(daemon("get", job["id"])), pixels(whole))


def test_only_the_autoencoder_counts_towards_their_memory(daemon, tiny):
    tasks = daemon.client.ask("describe", model=str(tiny))["description"]["tasks"]
    stored = read_stored(tiny / "model.safetensors")
    for task, parts in {"encode": ("vae.encoder.", "vae.quant_"), "decode": ("vae.decoder.", "vae.post_")}.items():
        size = sum(len(data) for name, (_, _, data) in stored.items() if name.startswith(parts))
        assert tasks[task]["weight_bytes"]["bf16"] == size


def test_both_go_over_http(start_web, vae):
    web = start_web(models={"vae": vae})
    random_picture(16, 12).save("in.png")
    data = Path("in.png").read_bytes()
    for task, field, media_type in ("encode", "images", "application/octet-stream"), ("decode", "tensors", "image/png"):
        files = {f"{field}.0": web.post("/v1/uploads", data, status=201).json["file"]}
        job = web.post("/v1/jobs", {"model": "vae", "task": task, field: ["in"], "files": files}, status=202).json["id"]
        web("wait", job)
        result = web.get(web.get(f"/v1/jobs/{job}").json["results"][0]["url"])
        assert result.getheader("Content-Type") == media_type
        data = result.data
    assert np.array_equal(pixels(data), pixels(web("reconstruct", "in.png", "-m", "vae")))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"_class_name": "AutoencoderKLTemporalDecoder"}, "only AutoencoderKL is supported"),
        ({"act_fn": "relu"}, "act_fn is relu"),
        ({"norm_num_groups": 16}, "norm_num_groups must be 32"),
        ({"up_block_types": ["AttnUpDecoderBlock2D"]}, "up_block_types is AttnUpDecoderBlock2D"),
        ({"use_quant_conv": False}, "must be equal"),
        ({"block_out_channels": [32]}, "the encoder's 3 levels"),
        ({"latent_channels": 4}, "quant_conv.weight has shape"),
    ],
)
def test_another_architecture_is_refused(change, cause, sanitized, vae):
    model = shutil.copytree(vae, Path("model").absolute())
    edit_json(model / "config.json", lambda config: config.update(change))
    assert cause in sanitized.run("inspect", model, status=2).stderr.decode()
