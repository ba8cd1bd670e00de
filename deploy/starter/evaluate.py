"""Score what `latent` draws, redraws and says with the starter, on scenes and seeds that training never saw."""

import argparse
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from scenes import (
    COLOURS,
    JITTER,
    RADII,
    SHAPES,
    SIDE,
    Scene,
    Thing,
    centre_of,
    description,
    draw,
    full_prompt,
    random_scene,
)
from scorer import distance, read_scene

UNSEEN_SEED = 1_000_000
TARGET = 0.9


@dataclass
class Score:
    drawn: int = 0
    described: int = 0
    distances: list[float] = field(default_factory=list)  # of each picture's outlines from the ideal
    seconds: list[float] = field(default_factory=list)  # of each picture, from the command's start to its end
    mistakes: list[str] = field(default_factory=list)


def run_latent(latent: Path, options: list[str], *arguments: str | Path) -> str:
    command = [latent, *arguments, "--quiet", *options]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def evaluate(latent: Path, count: int, options: list[str], folder: Path, describe: bool = True) -> Score:
    """A picture needs its background and each shape's colour, kind and place right, and a description every letter."""
    run = partial(run_latent, latent, options)
    score, chance = Score(), Random(UNSEEN_SEED)
    for seed in range(UNSEEN_SEED, UNSEEN_SEED + count):
        scene = random_scene(chance)
        prompt, drawing, example = full_prompt(scene, chance), folder / f"{seed}.png", folder / "example.png"
        start = time.monotonic()
        run("imagine", prompt, "--seed", str(seed), "-o", drawing)
        score.seconds.append(time.monotonic() - start)
        picture = np.asarray(Image.open(drawing))
        score.distances.append(distance(picture, scene))
        if read_scene(picture) == scene:
            score.drawn += 1
        else:
            score.mistakes.append(f'drew "{prompt}" wrongly with seed {seed}')
        Image.fromarray(draw(scene, chance)).save(example)
        if not describe:
            continue
        if (answer := run("ask", "Describe the picture.", "--image", example)) == description(scene):
            score.described += 1
        else:
            score.mistakes.append(f'said "{answer}" for "{description(scene)}"')
    return score


def with_another_thing(scene: Scene, chance: Random) -> tuple[Scene, Thing]:
    """The scene with one thing in another shape and another colour, and that new thing."""
    old = chance.choice(scene.things)
    colours, shapes = [each for each in COLOURS if each != old.colour], [each for each in SHAPES if each != old.shape]
    new = Thing(chance.choice(colours), chance.choice(shapes), old.place)
    return replace(scene, things=tuple(new if thing == old else thing for thing in scene.things)), new


def mask_over(place: int) -> Image.Image:
    """White wherever a thing in that place can reach."""
    (x, y), reach = centre_of(place), JITTER + RADII[1] + 1
    mask = Image.new("L", (SIDE, SIDE))
    mask.paste(255, (x - reach, y - reach, x + reach, y + reach))
    return mask


def evaluate_edits(latent: Path, count: int, options: list[str], folder: Path) -> list[str]:
    """The mistakes. The masked thing must become the one asked for, and no pixel outside the mask may change."""
    mistakes, chance = [], Random(UNSEEN_SEED)
    for seed in range(UNSEEN_SEED, UNSEEN_SEED + count):
        scene = random_scene(chance)
        wanted, thing = with_another_thing(scene, chance)
        prompt, before, mask = full_prompt(wanted, chance), draw(scene, chance), mask_over(thing.place)
        given, marked, edited = (folder / f"{seed}-{name}.png" for name in ("given", "mask", "edited"))
        Image.fromarray(before).save(given)
        mask.save(marked)
        run_latent(
            latent, options, "edit", prompt, "--image", given, "--mask", marked, "--seed", str(seed), "-o", edited
        )
        after, is_kept = np.asarray(Image.open(edited)), np.asarray(mask) == 0
        if read_scene(after) != wanted or not np.array_equal(after[is_kept], before[is_kept]):
            mistakes.append(f'edited "{description(scene)}" into "{prompt}" wrongly with seed {seed}')
    return mistakes


def mean_and_error(values: list[float]) -> tuple[float, float]:
    return statistics.mean(values), statistics.pstdev(values) / max(1, len(values) - 1) ** 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --precision, go to latent.")
    parser.add_argument("--latent", type=Path, default=Path(__file__).parents[2] / "build/bin/latent")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a folder for the pictures")
    parser.add_argument("--draw-only", action="store_true", help="for options that `ask` lacks, such as --steps")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        options = ["--model", args.model, *options]
        score = evaluate(args.latent, args.prompts, options, folder, not args.draw_only)
        wrong_edits = evaluate_edits(args.latent, args.prompts, options, folder)
    counts = {"drew": score.drawn, "edited": args.prompts - len(wrong_edits)}
    if not args.draw_only:
        counts["described"] = score.described
    summary = ", ".join(f"{verb} {count}" for verb, count in counts.items())
    print(*score.mistakes, *wrong_edits, f"{summary} of {args.prompts} rightly", sep="\n")
    mean, error = mean_and_error(score.distances)
    print(f"the outlines were {mean:.3f} pixels from the ideal, with a standard error of {error:.3f}")
    print(f"a picture took {statistics.median(score.seconds):.2f} s, and {max(score.seconds):.2f} s at most")
    return int(min(counts.values()) < TARGET * args.prompts)


if __name__ == "__main__":
    raise SystemExit(main())
