"""Compares a job's tensors at a lower precision with the same job's at f32.

A limit is twice the drift of Harmon's published code from f32 to bf16. On the emulated GPU the tiny cases come to 0.9
of that drift, and a card sums in another order, which rounds other values. The operations' tests find smaller errors.

Rounding may turn a near-tie into another token or code, and what follows from that differs for good reason. So the
comparison ends at the first choice that differs.
"""

import numpy as np

from conformance.conform import UPSTREAM_DRIFT, relative_error

MARGIN = 2
# Where upstream's drift is not known, a tensor takes that of a transformer's output, or of a guided one.
DEFAULT_KIND = "llm_out"
LIKE = {"v_guided": "head_out", "guided_logits": "head_out"}

CHOSEN_INPUTS = {"input_codes", "reference_codes", "thought_ids"}
CHOSEN_STEPWISE = {"text_ids", "image_ids", "codes"}
BEFORE_ANY_CHOICE = {
    "pixels", "vae_pixels", "vae_moments", "vit_out", "vit_embeds", "vq_latent", "encoder", "encoder_conv",
    "encoder_latent", "text_hidden", "text_features", "prefix", "enc", "llm_in", "input_latent",
}  # fmt: skip
# These follow from the prompt alone.
BEFORE_THE_FIRST_STEP = {"layer0", "layer0_q", "layer0_k", "logits.first", "probs.first", "prompt_embeds"}
# Row i of these follows from the choices before step i.
BY_STEP = {"hidden", "hidden_uncond", "backbone_hidden", "negative_hidden", "logits"}


def kind_of(name):
    return name.split(".")[0].removesuffix("_neg")


def limit_of(name):
    kind = kind_of(name)
    return MARGIN * UPSTREAM_DRIFT.get(LIKE.get(kind, kind), UPSTREAM_DRIFT[DEFAULT_KIND])


def equal_steps(got, want):
    count = min(len(got), len(want))
    return next((step for step in range(count) if not np.array_equal(got[step], want[step])), count)


def comparable(traced, exact):
    """{name: the rows of it that no differing choice has reached}"""
    choices = {name: want for name, want in exact.items() if kind_of(name) in CHOSEN_INPUTS | CHOSEN_STEPWISE}
    differing = {name for name, want in choices.items() if not np.array_equal(traced.get(name), want)}
    if not differing:
        return dict.fromkeys(exact, slice(None))
    rows = {name: slice(None) for name in exact if kind_of(name) in BEFORE_ANY_CHOICE}
    if any(kind_of(name) in CHOSEN_INPUTS for name in differing):
        return rows
    steps = min(equal_steps(traced.get(name, ()), exact[name]) for name in differing)
    for name, want in exact.items():
        if name in BEFORE_THE_FIRST_STEP or (name == "hidden" and "layer0" in exact):  # Chameleon's is of its prompt
            rows[name] = slice(None)
        elif name in BY_STEP and want.ndim == 2:
            rows[name] = slice(min(steps + 1, len(want), len(traced.get(name, want))))
    return rows


def errors_of(traced, exact):
    """{name: relative error}, which is infinite for a tensor that is missing, misshapen or not finite."""
    errors = {}
    for name, rows in comparable(traced, exact).items():
        if name not in traced or traced[name][rows].shape != exact[name][rows].shape:
            errors[name] = np.inf
        else:
            errors[name] = relative_error(traced[name][rows], exact[name][rows])
    return errors | {name: np.inf for name, values in traced.items() if not np.isfinite(values).all()}


def judge(traced, exact):
    """Returns the faults, and a note on the tensor that came nearest to its limit."""
    errors = errors_of(traced, exact)
    if not errors:
        return ["there is nothing to compare"], ""
    faults = [
        f"{name}: error {error:.1e} > {limit_of(name)}" for name, error in errors.items() if not error <= limit_of(name)
    ]
    worst = max(errors, key=lambda name: errors[name] / limit_of(name))
    return faults, f"{len(errors)} of {len(exact)} tensors, at worst {worst} {errors[worst]:.1e} of {limit_of(worst)}"
