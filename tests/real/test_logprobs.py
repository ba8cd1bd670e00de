"""Log-probabilities on trained weights, against transformers'. The files are read by the safetensors library."""

import numpy as np
import pytest
from PIL import Image

from harness.photographs import FOLDER

pytestmark = pytest.mark.real

EXCHANGES = [
    ("What is the capital of France?", "The capital of France is Paris."),
    ("What is the capital of France?", "The capital of France is Lyon."),
    ("Write a Python function that reverses a string.", "def reverse(text):\n    return text[::-1]\n"),
    ("猫はなぜ寝るの?", "眠いからです 🐈"),
    ("Count to 120.", ", ".join(map(str, range(1, 121)))),  # more tokens than one pass takes
]
TOLERANCE = 1e-4


def load(path):
    return pytest.importorskip("safetensors.numpy").load_file(path)


def log_softmax_after(model, prompt, tokens):
    """A row for each of the tokens, which follow the prompt."""
    torch = pytest.importorskip("torch")
    ids = torch.cat([prompt["input_ids"], torch.tensor(tokens)[None].long()], 1)
    pixels = {name: values for name, values in prompt.items() if name.startswith("pixel")}
    with torch.no_grad():
        return model(input_ids=ids, **pixels).logits[0, -len(tokens) - 1 : -1].double().log_softmax(-1).numpy()


def largest_error(tensors, rows):
    assert (tensors["tokens"].dtype, tensors["logprobs"].dtype) == (np.int32, np.float32)
    return np.abs(tensors["logprobs"] - rows[np.arange(len(rows)), tensors["tokens"]]).max()


@pytest.fixture
def smollm2(pull):
    """Its folder, its tokenizer, and a function that gives the log-softmax for each token of an answer."""
    transformers = pytest.importorskip("transformers")
    folder = pull("smollm2")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).float()

    def rows_of(question, tokens):
        turns = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt", return_dict=True)
        return log_softmax_after(model, prompt, tokens)

    return folder, tokenizer, rows_of


def test_smollm2_s_scores_equal_the_transformers_library_s(smollm2, programs):
    folder, tokenizer, rows_of = smollm2
    errors = []
    for question, answer in EXCHANGES:
        programs.run("score", question, "--answer", answer, "-m", folder, "--precision=f32", "-o", "s.safetensors")
        ours = load("s.safetensors")
        assert ours["tokens"].tolist() == tokenizer.encode(answer + tokenizer.eos_token)
        errors.append(largest_error(ours, rows_of(question, ours["tokens"])))
        print(f"{errors[-1]:.1e} on {len(ours['tokens'])} tokens")
    assert max(errors) < TOLERANCE


def test_smollm2_s_sampled_logprobs_equal_the_transformers_library_s(smollm2, programs):
    folder, _, rows_of = smollm2
    question, sampling = "Write a haiku about rain.", ["--temperature=0.7", "--top-p=0.9", "--seed=1"]
    flags = ["--precision=f32", "--max-tokens=48", "--top-logprobs=5", "--tensors", "kept.safetensors"]
    programs.run("ask", question, "-m", folder, *sampling, *flags)
    ours = load("kept.safetensors")
    rows = rows_of(question, ours["tokens"])
    error = largest_error(ours, rows)
    print(f"{error:.1e} on {len(rows)} tokens")
    assert error < TOLERANCE
    assert ours["top_tokens"].tolist() == np.argsort(-rows)[:, :5].tolist()
    assert ours["top_logprobs"] == pytest.approx(-np.sort(-rows)[:, :5], abs=TOLERANCE)


def test_smolvlm_s_score_equals_the_transformers_library_s(pull, programs):
    transformers = pytest.importorskip("transformers")
    folder, picture = pull("smolvlm"), FOLDER / "chelsea.png"
    question, answer = "What animal is this?", "It is a tabby cat with green eyes."
    flags = ["--image", picture, "--image-size=512", "--precision=f32", "-o", "s.safetensors"]
    programs.run("score", question, "--answer", answer, "-m", folder, *flags)
    ours = load("s.safetensors")

    processor = transformers.AutoProcessor.from_pretrained(folder, size={"longest_edge": 512}, backend="pil")
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    prompt = processor(text=text, images=[Image.open(picture)], return_tensors="pt")
    assert ours["tokens"].tolist() == processor.tokenizer.encode(f" {answer}<end_of_utterance>")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder).float()
    error = largest_error(ours, log_softmax_after(model, prompt, ours["tokens"]))
    print(f"{error:.1e} on {len(ours['tokens'])} tokens")
    assert error < TOLERANCE
