"""Harmon's diffusion network, which draws one token given its condition."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from autoencoder import CHANNELS

WIDTH, BLOCKS, FREQUENCIES = 192, 3, 128
EPSILON = 1e-6

# The last steps of the schedule multiply the network's errors by hundreds and hold no signal, so sampling starts here.
LAST_TIMESTEP = 950


def signal_shares() -> Tensor:
    """The share of a noisy token's variance that is signal, at each of the 1000 timesteps."""
    curve = torch.cos((torch.arange(1001, dtype=torch.float64) / 1000 + 0.008) / 1.008 * math.pi / 2) ** 2
    return (curve[1:] / curve[:-1]).clamp(min=0.001).cumprod(0)


def modulation(parts: int) -> nn.Sequential:
    linear = nn.Linear(WIDTH, parts * WIDTH)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return nn.Sequential(nn.Identity(), linear)  # its input has been through SiLU already


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.in_ln, self.mlp = nn.LayerNorm(WIDTH, EPSILON), two_layers(WIDTH, WIDTH, WIDTH)
        self.adaLN_modulation = modulation(3)

    def forward(self, h: Tensor, y: Tensor) -> Tensor:
        shift, scale, gate = self.adaLN_modulation(y).chunk(3, -1)
        return h + gate * self.mlp(self.in_ln(h) * (1 + scale) + shift)


class Diffusion(nn.Module):
    def __init__(self, condition_width: int) -> None:
        super().__init__()
        self.time_embed = nn.ModuleDict({"mlp": two_layers(2 * FREQUENCIES, WIDTH, WIDTH)})
        self.cond_embed, self.input_proj = nn.Linear(condition_width, WIDTH), nn.Linear(CHANNELS, WIDTH)
        self.res_blocks = nn.ModuleList(Block() for _ in range(BLOCKS))
        output = nn.Linear(WIDTH, 2 * CHANNELS)
        nn.init.zeros_(output.weight)
        nn.init.zeros_(output.bias).data[CHANNELS:] = -1  # no loss touches the variance, so it stays the lowest
        self.final_layer = nn.ModuleDict({"adaLN_modulation": modulation(2), "linear": output})
        self.shares = signal_shares()
        angles = torch.arange(1000.0).double()[:, None] * 10000 ** (-torch.arange(FREQUENCIES).double() / FREQUENCIES)
        self.waves = torch.cat([angles.cos(), angles.sin()], -1).float()

    def forward(self, x: Tensor, timesteps: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The noise in x, and where the next step's log variance lies between its bounds, from -1 to 1."""
        y = functional.silu(self.time_embed["mlp"](self.waves)[timesteps] + self.cond_embed(z))
        h = self.input_proj(x)
        for block in self.res_blocks:
            h = block(h, y)
        shift, scale = self.final_layer["adaLN_modulation"](y).chunk(2, -1)
        normed = functional.layer_norm(h, [WIDTH], eps=EPSILON)
        return self.final_layer["linear"](normed * (1 + scale) + shift).chunk(2, -1)

    def loss(self, tokens: Tensor, z: Tensor) -> Tensor:
        """Noisy steps weigh more: they decide what the token is, and plain weights would hardly teach them."""
        timesteps = torch.randint(LAST_TIMESTEP + 10, tokens.shape[:-1])
        share, noise = self.shares[timesteps].float()[..., None], torch.randn_like(tokens)
        predicted, _ = self(share.sqrt() * tokens + (1 - share).sqrt() * noise, timesteps, z)
        return ((predicted - noise).square() / share.clamp(min=0.03)).mean()

    def sample(self, z: Tensor, negative_z: Tensor, guidance: float, timesteps: list[int], noise: Tensor) -> Tensor:
        """`noise` is [tokens, timesteps, channels]."""
        shares = [1.0, *self.shares[timesteps].tolist()]
        x = noise[:, 0]
        for i in reversed(range(len(timesteps))):
            before, now = shares[i : i + 2]
            beta = 1 - now / before
            (predicted, place), (negative, _) = (self(x, torch.tensor(timesteps[i]), each) for each in (z, negative_z))
            x = (x - beta / math.sqrt(1 - now) * torch.lerp(negative, predicted, guidance)) / math.sqrt(1 - beta)
            if i > 0:
                log_variance = math.log(beta) + (1 - place) / 2 * math.log((1 - before) / (1 - now))
                x = x + (log_variance / 2).exp() * noise[:, len(timesteps) - i]
        return x
