"""The kinds of job in the soak, and their models, adapters and input files."""

from dataclasses import dataclass

from PIL import Image

from harness import checkpoint, random_picture
from harness.adapters import Adapter, is_projection
from harness.checkpoints import text_model
from harness.sounds import chirp, write_wav

PRECISIONS = "bf16", "int8", "int4"
SIDE = 96  # of most pictures, in pixels
RECIPES = {
    "harmon": ("tiny", "harmon"),
    "bagel": ("tiny", "bagel"),
    "breeze": ("tiny-mxfp4", "breeze"),
    "chameleon": ("tiny", "chameleon"),
    "classes": ("tiny", "llamagen"),
    "captions": ("tiny-t2i", "llamagen"),
    "smolvlm": ("tiny", "smolvlm"),
    "vae": ("tiny", "vae"),
}
ADAPTER_BASES = {"polite": "text", "terse": "text", "ink": "harmon", "chalk": "bagel"}


@dataclass
class Kind:
    model: str
    task: str
    fields: dict
    flags: tuple = ()  # of `latent submit`
    saves: tuple = ()  # pairs of a flag of `latent get` and a file's name

    def job(self, precision):
        seed = {"seed": PRECISIONS.index(precision)}
        is_random = self.task not in ("encode", "decode", "reconstruct", "score")
        return (
            {"model": self.model, "task": self.task, "precision": precision} | self.fields | (seed if is_random else {})
        )


def book(length, edited=False):
    """Each paragraph is a segment, and the first sets the voice."""
    paragraphs = ["It was a bright cold day in the valley, and the red lake lay still under the hill."]
    paragraphs += [f"The fox ran {miles} miles." for miles in range(1, length)]
    if edited:
        paragraphs[length // 2] = f"Then it slept for {length} hours."  # which no other book can supply
    return {"prompt": "\n\n".join(paragraphs), "prose": True, "title": "The Fox", "max_tokens": 4}


SEEN, MASKED = {"images": ["in.png"]}, {"images": ["in.png"], "mask": "mask.png"}
WHY, FOX, NIGHT = {"prompt": "Why?"}, {"prompt": "a fox"}, {"prompt": "at night"}
STORY, KEPT = {"temperature": 1, "max_tokens": 200}, {"keep_tensors": True}
HARMON = {"steps": 16, "diffusion_steps": 4}
SQUARE = {"width": SIDE, "height": SIDE}
BAGEL_INPUT = {"vae_max_size": 96, "vit_max_size": 56}
VOICE = {"reference_audio": "in.wav", "reference_text": "Hi."}
TALE = "The fox ran far. " * 20  # which fills several pages of a KV cache
HISTORY = [{"role": "user", "content": TALE}, {"role": "assistant", "content": "Yes."}]

# These run side by side, and keep every node busy.
MIXED = {
    "starter's picture": Kind("starter", "imagine", {"prompt": "a red circle on white"}),
    "starter's answer": Kind("starter", "ask", {"prompt": "Describe the picture."} | SEEN),
    "Harmon's picture": Kind("harmon", "imagine", FOX | HARMON | {"width": 192, "height": 128, "steps": 32}),
    "Harmon's answer": Kind("harmon", "ask", WHY | SEEN | STORY | {"image_size": 64}),
    "Harmon's reconstruction": Kind("harmon", "reconstruct", SEEN),
    "Harmon's inpainting": Kind("harmon", "edit", NIGHT | MASKED | HARMON | {"image_size": 96}),
    "Harmon's variation": Kind("harmon", "edit", NIGHT | SEEN | HARMON | {"image_size": 96, "strength": 0.6}),
    "BAGEL's picture": Kind("bagel", "imagine", FOX | SQUARE | STORY | {"steps": 24, "think": True}),
    "BAGEL's edit": Kind("bagel", "edit", NIGHT | SEEN | BAGEL_INPUT | {"steps": 16}),
    "BAGEL's answer": Kind("bagel", "ask", WHY | SEEN | BAGEL_INPUT | STORY),
    "BAGEL's inpainting": Kind("bagel", "edit", NIGHT | MASKED | BAGEL_INPUT | {"steps": 16, "taylorseer": True}),
    "BAGEL's variation": Kind("bagel", "edit", NIGHT | SEEN | BAGEL_INPUT | {"steps": 16, "strength": 0.6}),
    "Chameleon's edit": Kind("chameleon", "edit", NIGHT | SEEN),
    "Chameleon's page": Kind("chameleon", "interleave", {"prompt": "How to fold a boat", "max_tokens": 30}),
    "picture of a class": Kind("classes", "imagine", {"class": 3}),
    "picture of a caption": Kind("captions", "imagine", {"prompt": "a fox under an oak"}),
    "speculated picture": Kind("classes", "imagine", {"class": 3, "width": 56, "temperature": 2, "window": 5}),
    "SmolVLM's answer": Kind("smolvlm", "ask", WHY | SEEN | STORY),
    "text model's answer": Kind("text", "ask", WHY | STORY),
    "answer in a conversation": Kind("text", "ask", WHY | STORY | {"messages": HISTORY}),
    # Autoencoders
    "encoded picture": Kind("vae", "encode", SEEN),
    "decoded latent": Kind("vae", "decode", {"tensors": "latent.safetensors"}),
    "reconstructed picture": Kind("vae", "reconstruct", SEEN),
    "encoded sound": Kind("breeze", "encode", {"audio": "in.wav"}),
    "decoded sound": Kind("breeze", "decode", {"tensors": "codes.safetensors"}),
    # Tensors
    "answer with tensors": Kind("text", "ask", WHY | STORY | KEPT, saves=("--tensors", "kept.safetensors")),
    "picture with tensors": Kind("captions", "imagine", FOX | KEPT),
    "scored answer": Kind("smolvlm", "score", WHY | SEEN | {"answer": "The fox ran far."}),
    "scored picture": Kind("captions", "score", FOX | {"picture": "in.png"}),
    # Adapters
    "answer with two adapters": Kind("text", "ask", WHY | STORY | {"lora": ["polite:0.5", "terse"]}),
    "Harmon's picture with an adapter": Kind("harmon", "imagine", FOX | SQUARE | HARMON | {"lora": "ink"}),
    # Batches
    "sweep of adapters, as a table": Kind(
        "text", "ask", WHY | STORY, ("--sweep", "lora=,polite,terse:0.5"), ("-o", "answers.csv")
    ),
    "sweep of guidance, as a grid": Kind(
        "harmon", "imagine", FOX | SQUARE | HARMON, ("--sweep", "cfg=1,3,5"), ("-o", "grid.png")
    ),
    "samples, as an array": Kind("classes", "imagine", {"class": 1}, ("--count", "4"), ("-o", "samples.npz")),
    # Speech
    "cloned voice": Kind("breeze", "speak", {"prompt": "Hello.", "max_tokens": 40} | VOICE),
    "book, as M4B": Kind("breeze", "speak", book(8), ("--fresh",), ("-o", "book.m4b")),
    "edited book, with subtitles": Kind("breeze", "speak", book(8, edited=True), saves=("--subtitles", "book.srt")),
    "book with a segment redone": Kind("breeze", "speak", book(8) | {"redo": "3"}),
}

# These run alone and in this order, so that each can take up what the one before has left. Only an idle node lends its
# workers, and the long jobs give it the time to.
GUIDED = {"steps": 500, "cfg_interval": [0, 1]}
LONE = {
    "long picture": Kind("bagel", "imagine", FOX | SQUARE | GUIDED | {"negative_prompt": "a dog", "lora": "chalk"}),
    "long edit": Kind("bagel", "edit", NIGHT | SEEN | BAGEL_INPUT | GUIDED | {"taylorseer": True}),
    "long book": Kind("breeze", "speak", book(120), ("--fresh",), ("--subtitles", "book.vtt")),
    "edited long book": Kind("breeze", "speak", book(120, edited=True)),
    "first question": Kind("text", "ask", {"prompt": TALE, "max_tokens": 10}),
    "follow-up question": Kind("text", "ask", WHY | {"messages": HISTORY, "max_tokens": 10}),
}


def install_models(folder):
    folder.mkdir()
    for name, recipe in RECIPES.items():
        (folder / name).symlink_to(checkpoint(*recipe))
    text_model(checkpoint("tiny"), folder / "text")
    for seed, (name, base) in enumerate(ADAPTER_BASES.items()):
        Adapter(folder / base, is_projection, seed=seed).save(folder / name)


def write_inputs(daemon):
    """Into the current folder."""
    random_picture(64, 48).save("in.png")
    mask = Image.new("L", (64, 48))
    mask.paste(255, (8, 8, 40, 32))
    mask.save("mask.png")
    write_wav("in.wav", chirp(1))
    daemon("encode", "in.png", "-m", "vae", "-o", "latent.safetensors")
    daemon("encode", "in.wav", "-m", "breeze", "-o", "codes.safetensors")
