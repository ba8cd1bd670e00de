"""A small Qwen2 under its tensor names, and a tokenizer of Qwen2's kind for the starter's few words."""

from collections.abc import Iterable

import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS = 128, 320, 3, 4, 2
HEAD_SIZE = WIDTH // HEADS
VOCABULARY = 512
ROPE_BASE = 1000.0
EPSILON = 1e-6

CONFIG = {
    "model_type": "qwen2",
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "vocab_size": VOCABULARY,
    "rope_theta": ROPE_BASE,
    "rms_norm_eps": EPSILON,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": False,
}

USER, END, ASSISTANT = "<|im_start|>user\n", "<|im_end|>", "\n<|im_start|>assistant\n"
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def train_tokenizer(texts: Iterable[str]) -> Tokenizer:
    special = ["<|endoftext|>", "<|im_start|>", END]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=VOCABULARY - len(special), initial_alphabet=alphabet, show_progress=False)
    )
    tokenizer.add_special_tokens(special)
    return tokenizer


def split_heads(x: Tensor, size: int) -> Tensor:
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def rotated(x: Tensor) -> Tensor:
    angles = torch.arange(x.shape[2])[:, None] * ROPE_BASE ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    cosines, sines = angles.cos(), angles.sin()
    first, second = x.chunk(2, -1)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], -1)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_layernorm, self.post_attention_layernorm = nn.RMSNorm(WIDTH, EPSILON), nn.RMSNorm(WIDTH, EPSILON)
        self.self_attn = nn.ModuleDict(
            {
                "q_proj": nn.Linear(WIDTH, WIDTH),
                "k_proj": nn.Linear(WIDTH, KEY_HEADS * HEAD_SIZE),
                "v_proj": nn.Linear(WIDTH, KEY_HEADS * HEAD_SIZE),
                "o_proj": nn.Linear(WIDTH, WIDTH, bias=False),
            }
        )
        self.mlp = nn.ModuleDict(
            {
                "gate_proj": nn.Linear(WIDTH, HIDDEN, bias=False),
                "up_proj": nn.Linear(WIDTH, HIDDEN, bias=False),
                "down_proj": nn.Linear(HIDDEN, WIDTH, bias=False),
            }
        )

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        normed = self.input_layernorm(x)
        q, k, v = (split_heads(self.self_attn[f"{name}_proj"](normed), HEAD_SIZE) for name in "qkv")
        mixed = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, visible, enable_gqa=True)
        x = x + self.self_attn["o_proj"](join_heads(mixed))
        normed = self.post_attention_layernorm(x)
        return x + self.mlp["down_proj"](functional.silu(self.mlp["gate_proj"](normed)) * self.mlp["up_proj"](normed))


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = nn.ModuleDict(
            {
                "embed_tokens": nn.Embedding(VOCABULARY, WIDTH),
                "layers": nn.ModuleList(Layer() for _ in range(LAYERS)),
                "norm": nn.RMSNorm(WIDTH, EPSILON),
            }
        )
        self.lm_head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        nn.init.normal_(self.model["embed_tokens"].weight, std=0.5)

    def embed(self, ids: Tensor) -> Tensor:
        """-1 is padding."""
        return self.model["embed_tokens"](ids.clamp(min=0))

    def forward(self, x: Tensor, padding: Tensor | None = None) -> Tensor:
        """The first `padding` rows of each sequence are hidden from the rest. Rotary positions do not notice them."""
        rows = torch.arange(x.shape[1])
        visible = rows <= rows[:, None]
        if padding is not None:
            visible = visible & ((rows >= padding[:, None, None, None]) | (rows == rows[:, None]))
        for layer in self.model["layers"]:
            x = layer(x, visible)
        return self.model["norm"](x)
