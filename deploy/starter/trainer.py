"""The training loop. Hidden matrices take orthogonalised updates (Muon), which makes two cores enough."""

import time
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn

REPORT_STEPS = 100
WARM_STEPS = 50
MOMENTUM = 0.9
WEIGHT_DECAY = 0.01


def orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps that take each matrix's singular values near 1."""
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if is_tall else matrices
    x = x / (x.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


class Muon:
    """For matrices of one shape, whose updates are scaled to the size of Adam's."""

    def __init__(self, matrices: list[Tensor]) -> None:
        self.matrices = matrices
        self.velocity = torch.zeros(len(matrices), *matrices[0].flatten(1).shape)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        gradients = torch.stack([matrix.grad.flatten(1) for matrix in self.matrices])
        self.velocity.lerp_(gradients, 1 - MOMENTUM)
        updates = orthogonalised(gradients.lerp_(self.velocity, MOMENTUM))
        gain = 0.2 * max(updates.shape[1:]) ** 0.5
        for matrix, update in zip(self.matrices, updates, strict=True):
            matrix.mul_(1 - rate * WEIGHT_DECAY).sub_(update.reshape(matrix.shape), alpha=rate * gain)


def train(model: nn.Module, losses_at: Callable[[float], dict[str, Tensor]], steps: int, peak_rate: float) -> None:
    """Minimises the sum of the losses, which may depend on the share of the steps that is done."""
    by_shape: dict[tuple[int, ...], list[Tensor]] = {}
    others: list[Tensor] = []
    for module in model.modules():
        for parameter in filter(lambda parameter: parameter.requires_grad, module.parameters(recurse=False)):
            is_hidden = isinstance(module, nn.Linear | nn.Conv2d) and parameter.dim() > 1
            is_hidden = is_hidden and min(parameter.flatten(1).shape) >= 32
            (by_shape.setdefault(parameter.shape, []) if is_hidden else others).append(parameter)
    muons = [Muon(matrices) for matrices in by_shape.values()]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True)
    totals: Counter[str] = Counter()
    start = time.monotonic()
    for step in range(1, steps + 1):
        losses = losses_at(step / steps)
        model.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        rate = adam.param_groups[0]["lr"] = peak_rate * min(step / WARM_STEPS, 1, 0.01 + 1.5 * (1 - step / steps))
        adam.step()
        for muon in muons:
            muon.step(rate)
        totals.update({name: loss.item() for name, loss in losses.items()})
        if step % REPORT_STEPS == 0:
            means = ", ".join(f"{name} {total / REPORT_STEPS:.4f}" for name, total in totals.items())
            print(f"step {step}/{steps}, {time.monotonic() - start:.0f} s: {means}", flush=True)
            totals.clear()
