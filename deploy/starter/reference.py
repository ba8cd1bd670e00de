"""Write what the training code computes with the saved weights, as cases that the tests hold `latent` to."""

import argparse
import json
from pathlib import Path
from random import Random

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

from autoencoder import CHANNELS, Autoencoder
from harmon import GRID, POSITIONS, Harmon
from language import ASSISTANT, END, USER
from scenes import draw, random_scene
from train_autoencoder import as_tensor
from train_harmon import DRAW, NEGATIVE, QUESTIONS, chat

PROMPT = "a yellow triangle above a red circle on black"


class Starter:
    def __init__(self, folder: Path) -> None:
        tensors = load_file(folder / "model.safetensors")
        self.harmon, self.autoencoder = Harmon(), Autoencoder()
        self.harmon.load_state_dict({name: t for name, t in tensors.items() if not name.startswith("vae.")})
        self.autoencoder.load_state_dict({name[4:]: t for name, t in tensors.items() if name.startswith("vae.")})
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.defaults = json.loads((folder / "latent.json").read_text())["defaults"]

    def ids(self, text: str) -> Tensor:
        return torch.tensor(self.tokenizer.encode(text).ids)

    def imagine(self, case: Path) -> dict[str, Tensor]:
        job = self.defaults["imagine"]
        order, noise = torch.randperm(POSITIONS), torch.randn(POSITIONS, len(job["diffusion_timesteps"]), CHANNELS)
        save_file({"order": order.int(), "noise": noise}, case / "noise.safetensors")
        (case / "job.json").write_text(json.dumps({"task": "imagine", "prompt": PROMPT}) + "\n")
        prompts = chat(self.tokenizer, [DRAW + PROMPT, NEGATIVE])
        tokens = self.harmon.imagine(prompts, job["steps"], job["cfg"], job["diffusion_timesteps"], order, noise)
        latent = tokens.view(GRID, GRID, CHANNELS)
        return {"latent": latent, "image.0": self.autoencoder.decode(latent.permute(2, 0, 1)[None])[0].permute(1, 2, 0)}

    def ask(self, case: Path) -> dict[str, Tensor]:
        chance = Random(3)
        picture = draw(random_scene(chance), chance)
        Image.fromarray(picture).save(case / "in.png")
        (case / "job.json").write_text(json.dumps({"task": "ask", "prompt": QUESTIONS[0], "images": ["in.png"]}) + "\n")
        tokens = self.autoencoder.encode(as_tensor([picture])).flatten(2).mT
        encoded = self.harmon.mar.encode(tokens, torch.arange(POSITIONS)[None])
        ids, logits = self.ids(f"\n{QUESTIONS[0]}{END}{ASSISTANT}"), []
        for _ in range(self.defaults["ask"]["max_tokens"]):
            logits.append(self.harmon.llm.lm_head(self.harmon.read(self.ids(USER), encoded, ids[None])[0, -1]))
            ids = torch.cat([ids, logits[-1].argmax()[None]])
            if ids[-1] == self.tokenizer.token_to_id(END):
                break
        return {"logits": torch.stack(logits), "text_ids": ids[-len(logits) :].int()}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=Path(__file__).parent / "model")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[2] / "tests/conformance/starter")
    args = parser.parse_args()
    starter = Starter(args.model)
    torch.manual_seed(1)
    for task in starter.imagine, starter.ask:
        case = args.out / task.__name__
        case.mkdir(parents=True, exist_ok=True)
        save_file({name: tensor.contiguous() for name, tensor in task(case).items()}, case / "expect.safetensors")


if __name__ == "__main__":
    main()
