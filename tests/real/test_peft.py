"""Adapters that PEFT itself has made for the trained SmolLM2, against PEFT's own logits."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import relative_error

pytestmark = pytest.mark.real

PROMPT = "What is the capital of France?"
CONFIGS = {
    "default": {},
    "all-linear": {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"},
    "patterns": {
        "target_modules": "all-linear",
        "use_rslora": True,
        "rank_pattern": {"down_proj": 3, r"^model.layers.1\d.self_attn.q_proj": 20},
        "alpha_pattern": {"layers.2.mlp.up_proj": 1, "v_proj": 12},
    },
    "saved-head": {"modules_to_save": ["lm_head", "norm"]},
    "saved-embeddings": {"modules_to_save": ["embed_tokens", "input_layernorm"]},
    "saved-and-tied": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "embeddings": {"target_modules": ["embed_tokens", "k_proj"]},
    "head": {"target_modules": ["lm_head", "o_proj"]},
    "embeddings-and-tied": {"target_modules": ["embed_tokens", "k_proj"], "ensure_weight_tying": True},
}


@pytest.fixture
def libraries():
    return [pytest.importorskip(name) for name in ("torch", "transformers", "peft")]


def trained(libraries, folder, config, added_tokens=0):
    """Noise on every trainable tensor stands for training."""
    torch, transformers, peft = libraries
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(folder).float()
    if added_tokens:
        base.resize_token_embeddings(base.config.vocab_size + added_tokens, mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(**config)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter) * parameter.requires_grad
    return model


def assert_same_logits(libraries, model, programs, *arguments):
    torch = libraries[0]
    traced = programs.trace("ask", PROMPT, *arguments, "--max-tokens", 1, "--precision", "f32")
    ids = torch.tensor(traced["prompt_ids"].reshape(1, -1))
    with torch.no_grad():
        expected = model(ids).logits[0, -1].numpy()
        with model.disable_adapter():
            plain = model(ids).logits[0, -1].numpy()
    got = traced["logits"].ravel()
    print(
        f"at most {np.abs(got - expected).max():.1e} from PEFT's, and {np.abs(got - plain).max():.2f} from the base's"
    )
    assert relative_error(plain, expected) > 0.01
    assert np.abs(got - expected).max() < 1e-4


@pytest.mark.parametrize("name", CONFIGS)
def test_a_saved_adapter_gives_peft_s_logits(name, libraries, pull, programs):
    folder = pull("smollm2")
    model = trained(libraries, folder, CONFIGS[name])
    model.save_pretrained("adapter")
    assert_same_logits(libraries, model, programs, "-m", folder, "--lora", "adapter")


def test_so_does_one_in_a_trainer_s_checkpoint(libraries, pull, programs):
    folder = pull("smollm2")
    model = trained(libraries, folder, CONFIGS["all-linear"] | CONFIGS["saved-head"])
    state = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    libraries[0].save({"epoch": 3, "state_dict": state}, "last.ckpt")
    Path("adapter_config.json").write_text(json.dumps({"lora_alpha": 32}))
    assert_same_logits(libraries, model, programs, "-m", folder, "--lora", "last.ckpt")


def test_one_with_added_tokens_is_installed_as_a_model(libraries, pull, programs):
    folder = pull("smollm2")
    model = trained(libraries, folder, {"modules_to_save": ["embed_tokens", "lm_head"]}, added_tokens=8)
    model.save_pretrained("adapter")
    assert "resized vocabulary" in programs.refusal("ask", PROMPT, "-m", folder, "--lora", "adapter", "-q")
    programs.run("models", "add", "mine", "adapter", "--base", folder)
    assert_same_logits(libraries, model, programs, "-m", "mine")


@pytest.mark.parametrize(
    ("method", "settings", "name"),
    [
        ("LoraConfig", {"use_dora": True}, "DoRA"),
        ("LoraConfig", {"init_lora_weights": "pissa_niter_1"}, "pissa_niter_1"),
        ("IA3Config", {}, "IA3"),
        ("LoKrConfig", {"target_modules": ["q_proj"]}, "LOKR"),
        ("PromptTuningConfig", {"num_virtual_tokens": 2, "task_type": "CAUSAL_LM"}, "PROMPT_TUNING"),
    ],
)
def test_other_methods_are_refused_by_name(method, settings, name, libraries, pull, programs):
    _, transformers, peft = libraries
    folder = pull("smollm2")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder).float()
    peft.get_peft_model(base, getattr(peft, method)(**settings)).save_pretrained("adapter")
    assert name in programs.refusal("ask", PROMPT, "-m", folder, "--lora", "adapter")
