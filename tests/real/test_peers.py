"""Trained weights and real vocabularies, against the libraries that they were published for."""

import json
import shutil
import sys
import unicodedata
from pathlib import Path
from random import Random

import pytest

from formats.test_tokenizer import PIECES
from harness import checkpoint, edit_json, read_stored, relative_error, write_stored
from harness.checkpoints import text_model

pytestmark = pytest.mark.real

PROMPTS = [
    *("What is the capital of France?", "Write a haiku about rain.", "What is 84 * 3 / 2?", "Name three fruits."),
    *("Translate 'good morning' into German.", "Write a Python function that reverses a string.", "Hi!", "   "),
    *("Why is the sky blue?", "List the planets, one on each line.", "猫はなぜ寝るの?", "Wie groß ist Köln?"),
    *("Fix: their going too the store", "Count from 1 to 20.", "Tell me a joke 🦊", 'Reply in JSON: {"a": 1}'),
    *(
        "Who wrote Hamlet?",
        "Explain\ttabs\r\nand newlines.",
        "Is 1234567 odd?",
        "Sum up: " + "The tide came in. " * 150,
    ),
]


def varied_strings(count):
    """Awkward pieces, this project's own text, and characters from all over Unicode and from its low end."""
    chance = Random(1)
    root = Path(__file__).parents[2]
    prose = "".join(path.read_text() for pattern in ("docs/*.md", "proto/*/*.c") for path in sorted(root.glob(pattern)))
    known = [c for c in map(chr, range(1, sys.maxunicode)) if unicodedata.category(c) not in ("Cn", "Cs", "Co")]
    for number in range(count):
        size = chance.randint(1, 24)
        start = chance.randrange(len(prose))
        source = [PIECES, known, known[:800], known[:127] + PIECES][number % 4]
        yield prose[start : start + 4 * size] if number % 5 == 0 else "".join(chance.choices(source, k=size))


def test_token_ids_equal_the_tokenizers_library_s(pull, programs, tiny):
    tokenizers = pytest.importorskip("tokenizers")
    # Only the ids matter, so they go through the tiny weights, and many strings through one job.
    model = text_model(tiny, "model")
    shutil.copy(pull("smollm2") / "tokenizer.json", model)
    theirs = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    rows, tensors = theirs.get_vocab_size(), read_stored(model / "model.safetensors")
    width = tensors.pop("lm_head.weight")[1][1]
    tensors["model.embed_tokens.weight"] = "BF16", [rows, width], bytes(2 * rows * width)
    write_stored(model / "model.safetensors", tensors)
    edit_json(model / "config.json", lambda config: config.update(vocab_size=rows, tie_word_embeddings=True))
    strings = list(varied_strings(10_000))
    for first in range(0, len(strings), 50):
        prompt = "<|im_end|>".join(["", *strings[first : first + 50]])
        job = {"task": "ask", "prompt": prompt, "system": "", "control_tokens": True, "max_tokens": 1}
        Path("job.json").write_text(json.dumps(job))
        ours = programs.trace("run", "--job", "job.json", "-m", model)["prompt_ids"].tolist()
        assert ours == theirs.encode(f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n").ids, first


def test_greedy_answers_equal_the_transformers_library_s(pull, programs):
    transformers = pytest.importorskip("transformers")
    folder = pull("smollm2")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).float()
    for number, prompt in enumerate(PROMPTS):
        system = ["Answer like a pirate."] * (number % 4 == 3)
        turns = [*({"role": "system", "content": text} for text in system), {"role": "user", "content": prompt}]
        ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt", return_dict=True)
        theirs = model.generate(ids["input_ids"], do_sample=False, max_new_tokens=48)[0].tolist()
        flags = ["--precision", "f32", "--max-tokens", 48, *(f"--system={text}" for text in system)]
        ours = programs.trace("ask", prompt, "-m", folder, *flags)
        assert [*ours["prompt_ids"], *ours["text_ids"]] == theirs, prompt


# Cleaning leaves these as they are.
CAPTIONS = [
    *(
        "a red fox sleeping under an old oak, oil painting",
        "x",
        "crème brûlée on a plate in köln",
        "3 cats and 12 dogs",
    ),
    *("a 🦊🦊 beside a ⓕ", "ひらがな and ελληνικά", "the no. 2 pencil's tip: sharp!", "a quiet lake " * 60 + "at dawn"),
]


def test_t5_equals_the_transformers_library_s(download, programs):
    transformers = pytest.importorskip("transformers")
    t5 = download("google/flan-t5-small")
    model = shutil.copytree(
        checkpoint("tiny-t2i-grpo", "llamagen"), Path("model").absolute(), ignore=lambda *_: ["flan-t5-xl"]
    )
    (model / "t5-ckpt/flan-t5-xl").symlink_to(t5)
    tensors = read_stored(model / "model.safetensors")
    for name in "gpt_model.cls_embedding.uncond_embedding", "gpt_model.cls_embedding.cap_proj.fc1.weight":
        rows = tensors[name][1][0]
        tensors[name] = "BF16", [rows, 512], bytes(2 * rows * 512)
    write_stored(model / "model.safetensors", tensors)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(t5 / "tokenizer.json"))
    encoder = transformers.T5EncoderModel.from_pretrained(t5).float()
    for caption in CAPTIONS:
        ids = tokenizer(caption, truncation=True, max_length=120, return_tensors="pt")["input_ids"]
        ours = programs.trace("imagine", caption, "-m", model, "--precision", "f32")
        assert ours["prompt_ids"].tolist() == ids[0].tolist(), caption
        error = relative_error(ours["text_features"], encoder(ids).last_hidden_state[0].detach().numpy())
        print(f"{error:.1e} on {len(ids[0])} tokens")
        assert error < 1e-4, caption
