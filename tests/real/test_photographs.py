"""Real photographs and speech through trained weights: SmolVLM, Stable Diffusion's VAE, and Mimi."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conformance.conform import read_tensors
from harness import checkpoint, read_stored, relative_error, wait_until, write_stored
from harness.photographs import FOLDER, TWENTY, psnr

pytestmark = pytest.mark.real

# What transformers 5.27 answers at float32, in at most 32 tokens, with the length of its prompt.
ANSWERS = [
    (
        ["chelsea.png"],
        "What animal is this, and what colour are its eyes?",
        512,
        87,
        "The animal is a cat, and its eyes are green.",
    ),
    (
        ["coffee.png"],
        "Describe the picture.",
        1024,
        345,
        "The image depicts a cup of coffee on a wooden table. The cup is placed on a saucer that is positioned on a "
        "wooden surface. The cup is filled",
    ),
    (
        ["chelsea.png", "coffee.png"],
        "What is in each of the two pictures?",
        512,
        151,
        "Each picture contains a cup of coffee.",
    ),
    (["astronaut.png"], "What is this person's job?", 2048, 1142, "The person is an astronaut."),
    ([], "Name three rivers.", 512, 12, "The three rivers are the Nile, the Amazon, and the Amazon."),
]
SPEECH = sorted(Path("/usr/share/pocketsphinx/test/data/librivox").glob("*.wav"))


@pytest.mark.parametrize(("pictures", "prompt", "size", "prompt_tokens", "answer"), ANSWERS)
def test_smolvlm_answers_as_transformers_does(pictures, prompt, size, prompt_tokens, answer, pull, programs):
    flags = ["--image-size", size, "--max-tokens", 32, *(f"--image={FOLDER / name}" for name in pictures)]
    traced = programs.trace("ask", prompt, "-m", pull("smolvlm"), "--precision", "f32", *flags)
    (result,) = Path("results").iterdir()
    assert (len(traced["prompt_ids"]), result.read_text()) == (prompt_tokens, answer)


def test_smolvlm_captions_a_folder_into_a_table_across_a_killed_worker(pull, start_daemon):
    Path("photos").mkdir()
    for path in TWENTY:
        shutil.copy(path, "photos")
    daemon = start_daemon()
    job = ["Describe the picture.", "--task", "ask", "-m", pull("smolvlm"), "--image-size", 512, "--max-tokens", 32]

    def captions(batch):
        for job in daemon.jobs(batch):  # one at a time, so that no wait is long enough to count as hung
            daemon("wait", job["id"])
        daemon("get", batch, "-o", f"{batch}.csv")
        with open(f"{batch}.csv", encoding="utf-8-sig", newline="") as file:
            return {Path(row["file"]).stem: row["answer"] for row in csv.DictReader(file)}

    def is_midway():
        states = [job["state"] for job in daemon.jobs(batch)]
        return "done" in states and "running" in states

    batch = daemon.submit(*job, "--each", "photos/*")
    wait_until(is_midway)
    daemon.kill_worker("text")
    disturbed = captions(batch)
    assert max(job["attempts"] for job in daemon.jobs(batch)) > 1
    print(*(f"{name}: {caption}" for name, caption in disturbed.items()), sep="\n")
    assert list(disturbed) == [path.stem for path in TWENTY]
    for name, subject in {"chelsea": "cat", "coffee": "coffee", "motorcycle_left": "motorcycle"}.items():
        assert subject in disturbed[name]
    assert disturbed == captions(daemon.submit(*job, "--each", "photos/*"))


def log_softmax(logits):
    shifted = logits.astype(float) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def compare_tokens(traced, exact):
    """Agreement and KL divergence at each position up to the first other token. Later ones have another context."""
    count = min(len(traced["text_ids"]), len(exact["text_ids"]))
    agrees = traced["text_ids"][:count] == exact["text_ids"][:count]
    count = count if agrees.all() else agrees.argmin() + 1
    got, want = log_softmax(traced["logits"][:count]), log_softmax(exact["logits"][:count])
    return np.stack([agrees[:count], (np.exp(want) * (want - got)).sum(-1)], 1)


def test_smolvlm_s_next_token_agrees_with_f32_s(pull, programs):
    job = ["ask", "Describe the picture.", "-m", pull("smolvlm"), "--image-size", 1024, "--max-tokens", 48]
    exact = [programs.trace(*job, "--image", path, "--precision", "f32") for path in TWENTY]
    agreement = {}
    for precision in "bf16", "int8", "int4":
        traces = [programs.trace(*job, "--image", path, "--precision", precision) for path in TWENTY]
        positions = np.concatenate([compare_tokens(*pair) for pair in zip(traces, exact, strict=True)])
        agreement[precision], divergence = positions.mean(0)
        print(f"{precision}: {agreement[precision]:.1%} of {len(positions)} tokens, KL divergence {divergence:.4f}")
    assert agreement["bf16"] > 0.97
    assert agreement["int8"] > 0.93
    assert agreement["int4"] > 0.8


def square(path, side=256):
    picture = Image.open(path).convert("RGB")
    least = min(picture.size)
    picture.crop((0, 0, least, least)).resize((side, side), Image.LANCZOS).save("in.png")
    return np.asarray(Image.open("in.png"))


def test_the_vae_equals_diffusers_s(pull, programs):
    diffusers, torch = pytest.importorskip("diffusers"), pytest.importorskip("torch")
    model = pull("sd-vae")
    theirs = diffusers.AutoencoderKL.from_pretrained(model).float().requires_grad_(False)
    pixels = torch.tensor(square(FOLDER / "astronaut.png") / 127.5 - 1).float().permute(2, 0, 1)
    latent = theirs.encode(pixels[None]).latent_dist.mean
    decoded = (127.5 * theirs.decode(latent).sample[0].permute(1, 2, 0) + 127.5).clamp(0, 255).round().numpy()
    programs.run("encode", "in.png", "-m", model, "--precision", "f32", "-o", "z.safetensors")
    programs.run("decode", "z.safetensors", "-m", model, "--precision", "f32", "-o", "out.png")
    assert relative_error(read_tensors(Path("z.safetensors"))["latent"], latent[0].numpy()) < 1e-4
    assert np.abs(np.asarray(Image.open("out.png")) - decoded).max() <= 1


def test_the_vae_loses_nothing_at_any_precision(pull, programs):
    model, scores = pull("sd-vae"), {precision: [] for precision in ("f32", "bf16", "int8", "int4")}
    for path in TWENTY:
        original, results = square(path), {}
        for precision, own in scores.items():
            png = programs.run("reconstruct", "in.png", "-m", model, "--precision", precision).stdout
            results[precision] = Image.open(io.BytesIO(png))
            own.append([psnr(results[precision], original), psnr(results[precision], results["f32"])])
    exact = np.mean(scores["f32"], 0)[0]
    assert exact > 25
    for precision, own in scores.items():
        from_original, from_f32 = np.mean(own, 0)
        print(f"{precision}: {from_original:.2f} dB from the photograph, {from_f32:.1f} dB from f32")
        assert from_original > exact - 0.1


def breeze_with_encoder_of(mimi):
    """Breeze's codec encoder is Mimi's, tensor for tensor. The rest of the model is synthetic."""
    source, codec = checkpoint("3b-mxfp4", "breeze"), Path("model/audio_tokenizer/model.safetensors")
    shutil.copytree(source, "model", copy_function=lambda path, link: Path(link).symlink_to(path))
    tensors = read_stored(codec)
    trained = {f"encoder.{name}": tensor for name, tensor in read_stored(mimi / "model.safetensors").items()}
    codec.unlink()
    write_stored(codec, {name: trained[name] if name.startswith("encoder.") else tensors[name] for name in tensors})
    return Path("model").absolute()


def test_breeze_s_encoder_gives_mimi_s_codes(programs, download):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    mimi = download("kyutai/mimi")
    model = breeze_with_encoder_of(mimi)
    # The transformers that Breeze pins ignores the window, and later ones apply it.
    theirs = transformers.MimiModel.from_pretrained(mimi, sliding_window=8000).float().requires_grad_(False)
    assert len(SPEECH) == 5
    for path in SPEECH:
        samples = programs.trace("encode", path, "-m", model)["input_audio"]
        (result,) = Path("results").iterdir()
        codes = read_tensors(result)["codes"]
        result.unlink()
        expected = theirs.encode(torch.tensor(samples)[None, None], num_quantizers=codes.shape[1]).audio_codes[0].T
        print(f"{np.count_nonzero(codes == expected.numpy())} of {codes.size} codes")
        assert np.array_equal(codes, expected)
