"""Train the starter model and write it in Harmon's published layout. Each stage is kept in the work folder."""

import argparse
import json
from pathlib import Path
from random import Random

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor

import language
from diffusion import LAST_TIMESTEP
from scenes import BACKGROUNDS, COLOURS, SHAPES, SIDE, random_scene
from train_autoencoder import encode_scenes, standardise, train_autoencoder
from train_harmon import tokenizer_for, train_harmon

SAMPLER_STEPS = 25


def either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"


SAMPLING = {
    "steps": 32,
    "cfg": 1.5,
    "diffusion_timesteps": [round(LAST_TIMESTEP * i / (SAMPLER_STEPS - 1)) for i in range(SAMPLER_STEPS)],
}
SETTINGS = {
    "defaults": {
        "imagine": {"width": SIDE, "height": SIDE} | SAMPLING,
        "edit": {"image_size": SIDE} | SAMPLING,
        "ask": {"image_size": SIDE, "max_tokens": 32},
    },
    "note": f"The starter model knows only one or two shapes: a {either(SHAPES)}, in {either(list(COLOURS))}, on "
    f'{either(list(BACKGROUNDS))}. Try "a blue square left of a green triangle on white". '
    "`latent pull harmon-0.5b` fetches a real model.",
}


def seeded(seed: int) -> Random:
    torch.manual_seed(seed)
    return Random(seed)


def write_model(folder: Path, tensors: dict[str, Tensor], tokenizer: Tokenizer) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.bfloat16().contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"model_type": "harmon", "llm": language.CONFIG, "mar": {"num_sampling_steps": str(SAMPLER_STEPS)}}
    for name, content in ("config.json", config), ("latent.json", SETTINGS):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a stage that is there already is not trained again")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "model")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--autoencoder-steps", type=int, default=1200)
    parser.add_argument("--scenes", type=int, default=12000)
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    first, second = args.work / "autoencoder.pt", args.work / "harmon.pt"

    chance = seeded(args.seed)
    scenes = [random_scene(chance) for _ in range(args.scenes)]
    tokenizer = tokenizer_for(scenes[:4000], chance)
    if not first.exists():
        autoencoder = train_autoencoder(args.autoencoder_steps, chance)
        latents = standardise(autoencoder, encode_scenes(autoencoder, scenes, chance))
        torch.save((autoencoder.state_dict(prefix="vae."), latents), first)
    tensors, latents = torch.load(first)
    if not second.exists():
        torch.save(train_harmon(tokenizer, scenes, latents, args.steps, seeded(args.seed + 1)).state_dict(), second)
    write_model(args.out, tensors | torch.load(second), tokenizer)


if __name__ == "__main__":
    main()
