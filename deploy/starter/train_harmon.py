"""The second stage: drawing and describing, learnt together from the latents of scenes."""

import math
import string
from random import Random

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from autoencoder import CHANNELS
from harmon import BUFFER, POSITIONS, WIDTH, Harmon, pick
from language import ASSISTANT, END, USER, train_tokenizer
from scenes import BACKGROUNDS, COLOURS, PLACES, SHAPES, Scene, casual_prompt, description
from trainer import train

DRAWINGS, DESCRIPTIONS = 40, 6  # in a step
TARGETS = 40  # unknown tokens of each drawing that a step learns from
UNCONDITIONAL = 0.1
TOKEN_NOISE = 0.1  # known tokens will be the sampler's own, and a little off

DRAW, NEGATIVE = "Generate an image: ", "Generate an image."
QUESTIONS = ["Describe the picture.", "Describe the image.", "Describe this", "What is this?", "What do you see?"]
WITHOUT_A_PICTURE = "I can only describe a picture of shapes."


def chat(tokenizer: Tokenizer, texts: list[str]) -> Tensor:
    ids = [torch.tensor(tokenizer.encode(f"{USER}{text}{END}{ASSISTANT}").ids) for text in texts]
    return pad_sequence(ids, batch_first=True, padding_value=-1, padding_side="left")


def tokenizer_for(scenes: list[Scene], chance: Random) -> Tokenizer:
    texts = [text for scene in scenes for text in (DRAW + casual_prompt(scene, chance), description(scene))]
    return train_tokenizer(texts + [*QUESTIONS, WITHOUT_A_PICTURE, NEGATIVE, "user", "assistant"] * 100)


def labels_of(scene: Scene) -> list[int]:
    """The background, and each place's colour and shape, with 0 for an empty place."""
    labels = [list(BACKGROUNDS).index(scene.background)] + [0] * 2 * len(PLACES)
    for thing in scene.things:
        labels[1 + 2 * thing.place] = 1 + list(COLOURS).index(thing.colour)
        labels[2 + 2 * thing.place] = 1 + SHAPES.index(thing.shape)
    return labels


class Lessons(nn.Module):
    """The losses. The probes are not saved: they give the long paths from words to tokens something to learn early."""

    def __init__(self, tokenizer: Tokenizer, scenes: list[Scene], latents: Tensor, chance: Random) -> None:
        super().__init__()
        self.tokenizer, self.scenes, self.latents, self.chance = tokenizer, scenes, latents, chance
        self.labels = torch.tensor([labels_of(scene) for scene in scenes])
        self.model = Harmon()
        self.scene_probe = nn.Linear(BUFFER * WIDTH, self.labels.shape[1] * (1 + len(COLOURS)))
        self.token_probe = nn.Linear(WIDTH, CHANNELS)

    def scene_loss(self, rows: Tensor, chosen: Tensor) -> Tensor:
        logits = self.scene_probe(rows[:, :BUFFER].flatten(1)).view(-1, 1 + len(COLOURS))
        return functional.cross_entropy(logits, self.labels[chosen].flatten())

    def encode(self, chosen: Tensor, known: Tensor) -> Tensor:
        tokens = pick(self.latents[chosen], known)
        return self.model.mar.encode(
            tokens + TOKEN_NOISE * torch.rand(len(chosen), 1, 1) * torch.randn_like(tokens), known
        )

    def drawing(self) -> dict[str, Tensor]:
        chosen = torch.randint(len(self.scenes), (DRAWINGS,))
        texts = [
            NEGATIVE if self.chance.random() < UNCONDITIONAL else DRAW + casual_prompt(self.scenes[i], self.chance)
            for i in chosen.tolist()
        ]
        count = int(POSITIONS * (1 - math.cos(math.pi / 2 * self.chance.random())))  # as the rounds of a job go
        known, unknown = torch.rand(DRAWINGS, POSITIONS).argsort().split([count, POSITIONS - count], 1)
        known, wanted = known.sort().values, unknown[:, torch.arange(TARGETS) % unknown.shape[1]]
        fused = self.model.fuse(self.encode(chosen, known), chat(self.tokenizer, texts))
        z, tokens = pick(self.model.mar.decode(fused, known), wanted), pick(self.latents[chosen], wanted)
        return {
            "diffusion": self.model.mar.diffloss["net"].loss(tokens, z),
            "token": 0.5 * functional.mse_loss(self.token_probe(z), tokens),
            "prompt": 0.3 * self.scene_loss(fused, chosen),
        }

    def answer_loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return functional.cross_entropy(self.model.llm.lm_head(outputs[answers >= 0]), answers[answers >= 0])

    def turns(self, questions: list[str], answers: list[str]) -> tuple[Tensor, Tensor]:
        """The ids to read, padded on the right, and the id that each should predict, or -1."""
        read, predicted = [], []
        for question, answer in zip(questions, answers, strict=True):
            asked, said = (self.tokenizer.encode(text).ids for text in (question + END + ASSISTANT, answer + END))
            read.append(torch.tensor(asked + said[:-1]))
            predicted.append(torch.tensor([-1] * (len(asked) - 1) + said))
        return pad_sequence(read, True, -1), pad_sequence(predicted, True, -1)

    def babble(self) -> str:
        """Stands for all the questions that the starter has no words for."""
        words = [*QUESTIONS, *("".join(self.chance.choices(string.ascii_lowercase, k=size)) for size in range(1, 8))]
        return " ".join(self.chance.choices(words, k=self.chance.randint(1, 4))) + self.chance.choice(["", ".", "?"])

    def describing(self) -> dict[str, Tensor]:
        chosen = torch.randint(len(self.scenes), (DESCRIPTIONS,))
        questions = [self.chance.choice([QUESTIONS[0], self.chance.choice(QUESTIONS), self.babble()]) for _ in chosen]
        ids, answers = self.turns([f"\n{text}" for text in questions], [description(self.scenes[i]) for i in chosen])
        encoded = self.encode(chosen, torch.arange(POSITIONS).expand(DESCRIPTIONS, -1))
        outputs = self.model.read(torch.tensor(self.tokenizer.encode(USER).ids), encoded, ids)
        return {
            "description": 0.3 * self.answer_loss(outputs, answers),
            "picture": 0.1 * self.scene_loss(encoded, chosen),
        }

    def declining(self) -> dict[str, Tensor]:
        ids, answers = self.turns([USER + self.babble()], [WITHOUT_A_PICTURE])
        return {"no picture": 0.02 * self.answer_loss(self.model.llm(self.model.llm.embed(ids)), answers)}


def train_harmon(tokenizer: Tokenizer, scenes: list[Scene], latents: Tensor, steps: int, chance: Random) -> Harmon:
    lessons = Lessons(tokenizer, scenes, latents, chance)
    train(lessons, lambda _: lessons.drawing() | lessons.describing() | lessons.declining(), steps, 2e-3)
    return lessons.model
