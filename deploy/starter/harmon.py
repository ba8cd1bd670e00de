"""Harmon at the starter's size, under its tensor names. Sequences are [batch, rows, width]."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

import language
from autoencoder import CHANNELS
from diffusion import Diffusion, two_layers
from language import LanguageModel, join_heads, split_heads
from scenes import SIDE

WIDTH, HEADS, ENCODER_BLOCKS, DECODER_BLOCKS, BUFFER = 144, 12, 2, 3, 8
GRID = SIDE // 16
POSITIONS = GRID * GRID
EPSILON = 1e-6


def table(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.3 * torch.randn(*shape))


def position_table(buffer_rows: int) -> nn.Parameter:
    """Starts as smooth waves over the grid, so that neighbours are alike from the first step."""
    places = torch.cartesian_prod(*[torch.arange(float(GRID))] * 2)
    waves = torch.sin(places @ (0.7 * torch.randn(2, WIDTH)) + 2 * math.pi * torch.rand(WIDTH))
    return nn.Parameter(0.5 * torch.cat([torch.randn(buffer_rows, WIDTH), waves])[None])


def pick(rows: Tensor, positions: Tensor) -> Tensor:
    return rows.expand(len(positions), -1, -1).gather(1, positions[..., None].expand(-1, -1, rows.shape[-1]))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH, EPSILON), nn.LayerNorm(WIDTH, EPSILON)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(WIDTH, 3 * WIDTH), "proj": nn.Linear(WIDTH, WIDTH)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(WIDTH, 4 * WIDTH), "fc2": nn.Linear(4 * WIDTH, WIDTH)})

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = split_heads(self.attn["qkv"](self.norm1(x)), WIDTH // HEADS).chunk(3, 1)
        x = x + self.attn["proj"](join_heads(functional.scaled_dot_product_attention(q, k, v)))
        return x + self.mlp["fc2"](functional.gelu(self.mlp["fc1"](self.norm2(x))))


class Mar(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fake_latent, self.mask_token = table(1, WIDTH), table(1, 1, WIDTH)
        self.z_proj, self.z_proj_ln = nn.Linear(CHANNELS, WIDTH), nn.LayerNorm(WIDTH, EPSILON)
        self.encoder_pos_embed_learned, self.decoder_pos_embed_learned = position_table(BUFFER), position_table(BUFFER)
        self.diffusion_pos_embed_learned = position_table(0)
        self.encoder_blocks = nn.Sequential(*(Block() for _ in range(ENCODER_BLOCKS)))
        self.decoder_blocks = nn.Sequential(*(Block() for _ in range(DECODER_BLOCKS)))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(WIDTH, EPSILON), nn.LayerNorm(WIDTH, EPSILON)
        self.decoder_embed = nn.Linear(WIDTH, WIDTH)
        self.diffloss = nn.ModuleDict({"net": Diffusion(WIDTH)})

    def encode(self, tokens: Tensor, known: Tensor) -> Tensor:
        """`known` has the tokens' positions, ascending. The buffer's rows come first in the result."""
        buffer, grid = self.encoder_pos_embed_learned.split([BUFFER, POSITIONS], 1)
        rows = [(buffer + self.fake_latent).expand(len(tokens), -1, -1), self.z_proj(tokens) + pick(grid, known)]
        return self.encoder_norm(self.encoder_blocks(self.z_proj_ln(torch.cat(rows, 1))))

    def decode(self, fused: Tensor, known: Tensor) -> Tensor:
        """A condition for every position of the grid."""
        rows = torch.cat([torch.arange(BUFFER).expand(len(known), -1), BUFFER + known], 1)
        x = self.mask_token.expand(len(known), BUFFER + POSITIONS, -1)
        x = x.scatter(1, rows[..., None].expand(-1, -1, WIDTH), self.decoder_embed(fused))
        x = self.decoder_norm(self.decoder_blocks(x + self.decoder_pos_embed_learned))
        return x[:, BUFFER:] + self.diffusion_pos_embed_learned


class Harmon(nn.Module):
    """All but the autoencoder."""

    def __init__(self) -> None:
        super().__init__()
        self.llm, self.mar = LanguageModel(), Mar()
        self.proj_in = two_layers(WIDTH, language.WIDTH, language.WIDTH)
        self.proj_out = two_layers(language.WIDTH, language.WIDTH, WIDTH)

    def picture_rows(self, encoded: Tensor) -> Tensor:
        return self.proj_in(encoded).roll(-BUFFER, 1)

    def fuse(self, encoded: Tensor, prompts: Tensor) -> Tensor:
        """Prompts are padded on the left."""
        x = torch.cat([self.llm.embed(prompts), self.picture_rows(encoded)], 1)
        read = self.llm(x, (prompts < 0).sum(1))[:, prompts.shape[1] :]
        return encoded + self.proj_out(read.roll(BUFFER, 1))

    def read(self, before: Tensor, encoded: Tensor, after: Tensor) -> Tensor:
        """The language model's output for the ids after a picture."""
        x = torch.cat(
            [self.llm.embed(before).expand(len(after), -1, -1), self.picture_rows(encoded), self.llm.embed(after)], 1
        )
        return self.llm(x)[:, -after.shape[1] :]

    def imagine(
        self, prompts: Tensor, rounds: int, guidance: float, timesteps: list[int], order: Tensor, noise: Tensor
    ) -> Tensor:
        """One picture's tokens, from its prompt and its negative prompt, and from draws as `--noise` takes them."""
        tokens, unknown = torch.zeros(POSITIONS, CHANNELS), POSITIONS
        for done in range(1, rounds + 1):
            left = max(1, min(unknown - 1, math.floor(POSITIONS * math.cos(math.pi / 2 * done / rounds))))
            known, new = order[unknown:].sort().values, order[left * (done < rounds) : unknown]
            encoded = self.mar.encode(tokens[None, known], known[None]).expand(2, -1, -1)
            z, negative_z = self.mar.decode(self.fuse(encoded, prompts), known.expand(2, -1))[:, new]
            tokens[new] = self.mar.diffloss["net"].sample(z, negative_z, guidance, timesteps, noise[new])
            unknown = left
        return tokens
