"""SmolLM2 as PyTorch and the trainers' own libraries save it, against the same weights in a plain file."""

import json

import pytest

pytestmark = pytest.mark.real


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def base(pull):
    return pull("smollm2")


@pytest.fixture
def model(base):
    return pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained(base)


@pytest.fixture
def scores(programs, base):
    """Gives an answer's log-probabilities under a checkpoint. The base lends no weights, which would hide a mistake."""

    def of(path, *flags):
        programs.run("models", "add", "tuned", path, "--base", base, "--copy", "--replace", *flags)
        assert not json.loads(programs.run("inspect", "tuned", "--json").stdout)["base"]["borrowed"]
        question = ["What is the capital of France?", "--answer", "The capital of France is Paris."]
        programs.run("score", *question, "-m", "tuned", "--precision=f32", "-o", "s.safetensors")
        return pytest.importorskip("safetensors.numpy").load_file("s.safetensors")["logprobs"].tolist()

    return of


@pytest.fixture
def plain(scores, torch):
    def of(model):
        torch.save(model.state_dict(), "plain.pt")
        return scores("plain.pt")

    return of


def train(model):
    model.model.norm.weight.data *= 1.25


def test_a_compiled_model_beside_its_average(model, scores, plain, torch):
    average = torch.optim.swa_utils.AveragedModel(model)
    train(model)
    torch.save({"model": torch.compile(model).state_dict(), "ema": average.state_dict(), "epoch": 3}, "last.pt")
    assert scores("last.pt") == plain(model) != scores("last.pt", "--weights", "ema") == plain(average.module)


def test_lightning_s_checkpoint_with_ema_pytorch_s_average(model, scores, plain):
    lightning, ema = pytest.importorskip("lightning"), pytest.importorskip("ema_pytorch")
    module = lightning.LightningModule()
    module.net, module.ema = model, ema.EMA(model, include_online_model=False)
    train(model)
    trainer = lightning.Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(module)
    trainer.save_checkpoint("last.ckpt")
    averaged = scores("last.ckpt", "--weights", "ema.ema_model")
    assert scores("last.ckpt") == plain(model) != averaged == plain(module.ema.ema_model)


def test_a_vocabulary_with_more_rows(model, scores, plain, torch):
    """The new rows repeat a token that is unlikely throughout."""
    expected, rows = plain(model), model.config.vocab_size
    table = model.resize_token_embeddings(rows + 3, mean_resizing=False).weight
    table.data[rows:] = table.data[rows - 1]
    assert plain(model) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_with_a_scale_for_each_channel(dtype, model, scores, plain, torch):
    dtype, state = getattr(torch, dtype), model.state_dict()
    for name, weight in model.named_parameters():
        if name.endswith("proj.weight"):
            scale = weight.data.float().abs().amax(1, keepdim=True) / torch.finfo(dtype).max
            state[name], state[f"{name}_scale"] = (weight.data / scale).to(dtype), scale
            weight.data.copy_(state[name].float() * scale)
    torch.save(state, "fp8.pt")
    assert scores("fp8.pt") == plain(model)
