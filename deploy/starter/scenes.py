"""The starter's world: one or two flat shapes on a plain background, as pixels and as words."""

from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

SIDE = 128
SHAPES = ["circle", "square", "triangle"]
COLOURS = {"red": (222, 48, 44), "green": (40, 170, 70), "blue": (44, 92, 226), "yellow": (246, 208, 36)}
BACKGROUNDS = {"white": (248, 248, 248), "black": (14, 14, 14), "grey": (136, 136, 136)}

# A place is a cell of a 3 x 3 grid, counted row by row.
PLACES = [
    *("at the top left", "at the top", "at the top right"),
    *("on the left", "in the centre", "on the right"),
    *("at the bottom left", "at the bottom", "at the bottom right"),
]
CENTRE = 4
RELATIONS = {(3, 5): "left of", (5, 3): "right of", (1, 7): "above", (7, 1): "below"}
CELL, JITTER, RADII = SIDE // 4, 4, (20, 26)

SYNONYMS = {
    "centre": ["center", "middle"],
    "grey": ["gray"],
    "left of": ["to the left of", "and"],
    "right of": ["to the right of"],
    "above": ["over", "on top of"],
    "below": ["under"],
    "at the": ["in the", "on the"],
}


@dataclass(frozen=True)
class Thing:
    colour: str
    shape: str
    place: int


@dataclass(frozen=True)
class Scene:
    things: tuple[Thing, ...]  # in the order of their places
    background: str


def random_scene(chance: Random) -> Scene:
    if chance.random() < 0.5:
        places: tuple[int, ...] = chance.choice([(3, 5), (1, 7)])
    else:
        places = (CENTRE if chance.random() < 0.2 else chance.randrange(len(PLACES)),)
    things = tuple(Thing(chance.choice(list(COLOURS)), chance.choice(SHAPES), place) for place in places)
    return Scene(things, chance.choice(list(BACKGROUNDS)))


def centre_of(place: int) -> tuple[int, int]:
    return CELL * (place % 3 + 1), CELL * (place // 3 + 1)


def coverage(shape: str, x: float, y: float, radius: float) -> NDArray[np.float32]:
    """How much of each pixel the shape covers, from the pixel's distance to its outline."""
    pixels = np.arange(SIDE, dtype=np.float32) + 0.5
    across, down = np.abs(pixels[None, :] - x), pixels[:, None] - y
    if shape == "circle":
        distance = np.hypot(across, down) - radius
    elif shape == "square":
        distance = np.maximum(across, np.abs(down)) - 0.88 * radius
    else:
        distance = np.maximum(0.88 * across - 0.475 * (down + radius), down - 0.85 * radius)
    return np.clip(0.5 - distance, 0, 1).astype(np.float32)


def draw(scene: Scene, chance: Random) -> NDArray[np.uint8]:
    """[SIDE, SIDE, 3]. Sizes and exact positions are left to chance."""
    picture = np.full((SIDE, SIDE, 3), BACKGROUNDS[scene.background], np.float32)
    for thing in scene.things:
        x, y = (middle + chance.uniform(-JITTER, JITTER) for middle in centre_of(thing.place))
        covered = coverage(thing.shape, x, y, chance.uniform(*RADII))[..., None]
        picture += covered * (np.array(COLOURS[thing.colour], np.float32) - picture)
    return picture.round().astype(np.uint8)


def phrase(things: tuple[Thing, ...]) -> str:
    first, last = (f"a {thing.colour} {thing.shape}" for thing in (things[0], things[-1]))
    if len(things) == 1:
        return f"{first} {PLACES[things[0].place]}"
    return f"{first} {RELATIONS[things[0].place, things[1].place]} {last}"


def description(scene: Scene) -> str:
    """The one answer that counts as right."""
    return f"A{phrase(scene.things)[1:]} on {scene.background}."


def full_prompt(scene: Scene, chance: Random) -> str:
    things = scene.things[::-1] if chance.random() < 0.4 else scene.things
    return f"{phrase(things)} on {scene.background}"


def casual_prompt(scene: Scene, chance: Random) -> str:
    """As people type it. A shape with no place is in the centre, and the rest that goes unsaid is free."""
    text, _, background = full_prompt(scene, chance).rpartition(" on ")
    if chance.random() < 0.7:
        text = text.removesuffix(f" {PLACES[CENTRE]}")
    if chance.random() < 0.06:
        text = text.replace(f" {chance.choice(scene.things).colour}", "", 1)
    text += chance.choices(["", f" on {background}", f" on a {background} background"], [3, 6, 1])[0]
    for usual, others in SYNONYMS.items():
        if chance.random() < 0.25:
            text = text.replace(usual, chance.choice(others))
    text = chance.choices([text, text.capitalize(), text.removeprefix("a ")], [7, 2, 1])[0]
    return text + "." * (chance.random() < 0.15)
