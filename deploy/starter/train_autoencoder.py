"""The first stage: the autoencoder, and the latents of the scenes that the second stage learns from."""

from random import Random

import numpy as np
import torch
from torch import Tensor

from autoencoder import LATENT_SCALE, Autoencoder
from scenes import SIDE, Scene, centre_of, draw, random_scene
from trainer import train

CROP = 64
LATENT_NOISE = 0.15  # teaches the decoder to forgive the sampler
ENCODING_BATCH = 8


def as_tensor(pictures: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1


def random_crop(chance: Random) -> np.ndarray:
    scene = random_scene(chance)
    middle = centre_of(chance.choice(scene.things).place)
    left, top = (min(max(at - CROP // 2 + chance.randint(-24, 24), 0), SIDE - CROP) for at in middle)
    return draw(scene, chance)[top : top + CROP, left : left + CROP]


def train_autoencoder(steps: int, chance: Random) -> Autoencoder:
    model = Autoencoder().to(memory_format=torch.channels_last)

    # Crops show four times as many outlines for the work. Whole scenes then settle the norms, which see all pixels.
    def losses_at(progress: float) -> dict[str, Tensor]:
        if chance.random() < 2 * progress - 0.8:
            pictures = as_tensor([draw(random_scene(chance), chance) for _ in range(3)])
        else:
            pictures = as_tensor([random_crop(chance) for _ in range(8)])
        latents = model.encode(pictures)
        error = model.decode(latents + LATENT_NOISE * torch.randn_like(latents)) - pictures
        return {
            "absolute": error.abs().mean(),
            "squared": 4 * error.square().mean(),
            "size": 0.004 * latents.square().mean(),
        }

    train(model, losses_at, steps, 3e-3)
    return model


@torch.no_grad()
def encode_scenes(model: Autoencoder, scenes: list[Scene], chance: Random) -> Tensor:
    """[scenes, positions, channels]"""
    parts = [
        model.encode(as_tensor([draw(scene, chance) for scene in scenes[first : first + ENCODING_BATCH]]))
        for first in range(0, len(scenes), ENCODING_BATCH)
    ]
    return torch.cat(parts).flatten(2).mT.contiguous()


@torch.no_grad()
def standardise(model: Autoencoder, latents: Tensor) -> Tensor:
    """Folds a shift and a scale into the model, so that its latents have mean 0 and variance 1."""
    mean = latents.mean((0, 1))
    spread = (latents - mean).std()
    model.quant_conv.bias[: len(mean)] = -mean / spread / LATENT_SCALE
    model.quant_conv.weight /= spread
    model.post_quant_conv.bias[:] = mean
    model.post_quant_conv.weight *= spread
    return (latents - mean) / spread
