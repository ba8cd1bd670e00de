"""The tokens, logprobs and latents that jobs keep, and the `score` task, in every family."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conformance.conform import read_tensors
from harness import CONFORMANCE, SMALL, checkpoint, random_picture, read_stored, write_stored
from harness.checkpoints import text_model
from harness.logprobs import kept, kept_and_traced, log_softmax, logprobs_of, scored
from harness.sounds import FRAME, HEADER, samples_of, without_eos
from models.test_batching import large_chameleon

pytestmark = pytest.mark.shared_daemon

SAMPLING = ["--temperature", 1.5, "--top-k", 20, "--top-p", 0.9, "--seed", 1]
QUESTIONS = {
    "llama": lambda: ["Why?", "-m", text_model(checkpoint("tiny"), "qwen")],
    "harmon": lambda: ["Why?", "-m", checkpoint("tiny"), "--image=in.png", "--image-size=32"],
    "smolvlm": lambda: ["Why?", "-m", checkpoint("tiny", "smolvlm"), "--image=in.png"],
    "bagel": lambda: ["Why?", "-m", checkpoint("tiny", "bagel"), "--image=in.png", "--vit-max-size=28"],
    "chameleon": lambda: ["Why?", "-m", checkpoint("tiny", "chameleon"), "--image=in.png"],
}
CONDITIONS = {
    "class": lambda: ["3", "-m", checkpoint("tiny", "llamagen")],
    "left-padded caption": lambda: ["a fox", "-m", checkpoint("tiny-t2i", "llamagen")],
    "right-padded caption": lambda: ["a fox", "-m", checkpoint("tiny-t2i-grpo", "llamagen")],
}


@pytest.fixture(autouse=True)
def picture(isolated):
    random_picture(40, 30).save("in.png")


def assert_same(got, want, *names):
    for name in names:
        assert (got[name].dtype, got[name].tobytes()) == (want[name].dtype, want[name].tobytes()), name


def weight(model, name):
    """By its name without any prefix of the family's."""
    stored = [each for path in model.glob("*.safetensors") for each in read_stored(path).items()]
    ((dtype, shape, data),) = [tensor for full, tensor in stored if full.removeprefix("gpt_model.") == name]
    values = np.frombuffer(data, np.uint16).astype(np.uint32) << 16 if dtype == "BF16" else data
    return np.frombuffer(values, np.float32).reshape(shape)


def pixels(path):
    return np.asarray(Image.open(path), int)


@pytest.mark.parametrize("family", QUESTIONS)
def test_an_answers_logprobs_are_the_raw_models_and_scoring_it_gives_their_bytes(family, programs):
    question = QUESTIONS[family]()
    job = ["ask", *question, *SAMPLING, "--max-tokens=12", *["--repetition-penalty=1.3"] * (family != "bagel")]
    tensors, trace = kept_and_traced(programs, *job, "--top-logprobs", 3, "-o", "kept.txt")
    assert programs.run(*job).stdout == Path("kept.txt").read_bytes()
    assert tensors["tokens"].tolist() == trace["text_ids"].tolist()
    expected = log_softmax(trace["logits"])
    rows = len(expected)
    assert tensors["logprobs"][:rows] == pytest.approx(logprobs_of(tensors["tokens"], trace["logits"]), abs=1e-5)
    assert tensors["top_tokens"][:rows].tolist() == np.argsort(-expected, kind="stable")[:, :3].tolist()
    assert tensors["top_logprobs"][:rows] == pytest.approx(-np.sort(-expected)[:, :3], abs=1e-5)
    assert_same(scored(programs, *question, "--tensor-file", "kept.safetensors"), tensors, "tokens", "logprobs")


def test_a_long_answer_is_scored_in_several_passes_and_among_other_jobs(start_daemon):
    daemon, question = start_daemon(), QUESTIONS["llama"]()
    daemon("ask", *question, "--max-tokens", 600, "--tensors", "kept.safetensors")
    tensors = read_tensors(Path("kept.safetensors"))
    assert len(tensors["tokens"]) == 600
    daemon("pause")
    others = daemon.submit("the red lake 12 " * 100, *question[1:], "--temperature", 1, "--max-tokens", 9, "--count", 3)
    scores = [daemon.submit(*question, "--task=score", "--tensor-file=kept.safetensors") for _ in range(3)]
    daemon("resume")
    for job in scores:
        daemon("wait", job)
        daemon("get", job, "-o", "scored.safetensors")
        assert_same(read_tensors(Path("scored.safetensors")), tensors, "tokens", "logprobs")
    daemon("wait", others)


@pytest.mark.parametrize("family", ["harmon", "smolvlm", "chameleon"])
def test_a_given_answer_is_text_and_ends_unless_it_is_only_a_start(family, sanitized):
    question = QUESTIONS[family]()[:3]
    whole = scored(sanitized, *question, "--answer", "The red lake.<|im_end|></s>")
    start = scored(sanitized, *question, "--answer", "The red lake.<|im_end|></s>", "--answer-ends=false")
    assert_same(start, {name: values[:-1] for name, values in whole.items()}, "tokens", "logprobs")
    (end,) = scored(sanitized, *question, "--answer=")["tokens"]
    assert (whole["tokens"][-1], end in start["tokens"]) == (end, False)


def test_the_end_token_is_kept_when_it_is_sampled(programs):
    question = QUESTIONS["chameleon"]()[:3]
    (end,) = scored(programs, *question, "--answer=")["tokens"]
    programs.run("ask", *question, "--temperature=10", "--top-p=1", "--seed=1", "--count=8", "--tensors", "kept/")
    answers = [read_tensors(path) for path in Path("kept").glob("ask-*.safetensors")]
    assert len(answers) == 8
    assert any(answer["tokens"][-1] == end for answer in answers)
    assert all(len(answer["tokens"]) == len(answer["logprobs"]) for answer in answers)


@pytest.mark.parametrize("kind", CONDITIONS)
@pytest.mark.slow
def test_llamagens_logprobs_are_the_conditional_branchs_whatever_the_window(kind, programs):
    condition = CONDITIONS[kind]()
    job = ["imagine", *condition, *SAMPLING, "--width=72", "--cfg=3", "--cfg-interval=40", "-o", "out.png"]
    exact, trace = kept_and_traced(programs, *job, "--precision=f32")
    expected = logprobs_of(exact["tokens"], trace["hidden"] @ weight(condition[-1], "output.weight").T)
    assert exact["logprobs"][: len(expected)] == pytest.approx(expected, abs=1e-4)
    assert exact["tokens"].tolist() == exact["codes"].ravel().tolist() == trace["image_ids.0"].tolist()

    plain = kept(programs, *job, "--window=1")
    assert_same(kept(programs, *job, "--window=5"), plain, "tokens", "logprobs", "codes")
    assert programs.run(*job[:-2], "--window=5").stdout == Path("out.png").read_bytes()
    assert_same(scored(programs, *condition, "--tensor-file", "kept.safetensors"), plain, "tokens", "logprobs")
    programs.run("decode", "kept.safetensors", *condition[1:], "-o", "decoded.png")
    assert np.array_equal(pixels("decoded.png"), pixels("out.png"))


def test_chameleons_codes_have_logprobs_over_the_codebook(programs):
    question = QUESTIONS["chameleon"]()
    job = ["edit", *question, *SAMPLING, "-o", "out.png"]
    plain, trace = kept_and_traced(programs, *job)
    codes = plain["codes"].ravel()
    assert plain["logprobs"][0] == pytest.approx(logprobs_of(codes, trace["branch_logits.0"][0])[0], abs=1e-5)
    assert (codes.tolist(), len(set(plain["tokens"] - codes))) == (trace["codes.0"].ravel().tolist(), 1)
    assert_same(kept(programs, *job, "--window=5"), plain, "tokens", "logprobs", "codes")
    assert_same(scored(programs, *question, "--tensor-file", "kept.safetensors"), plain, "tokens", "logprobs")


@pytest.mark.parametrize("kind", ["class", "right-padded caption", "chameleon"])
def test_a_picture_is_scored_as_its_codes_are(kind, sanitized):
    condition, size = (QUESTIONS[kind](), []) if kind == "chameleon" else (CONDITIONS[kind](), ["--width=24"])
    random_picture(50, 70, seed=1).save("other.png")
    sanitized.run("encode", "other.png", *condition[1:3], *size, "-o", "codes.safetensors")
    from_codes = scored(sanitized, *condition, "--tensor-file", "codes.safetensors")
    assert_same(scored(sanitized, *condition, *size, "--picture", "other.png"), from_codes, "tokens", "logprobs")


@pytest.mark.parametrize(("family", "levels"), [("harmon", 0), ("bagel", 1)])
def test_a_kept_latent_decodes_to_the_picture(family, levels, sanitized):
    """BAGEL's `imagine` truncates to bytes, and `decode` rounds."""
    model = ["-m", checkpoint("tiny", family)]
    size = SMALL if family == "harmon" else ["--width=48", "--height=32", "--steps=3"]
    assert list(kept(sanitized, "imagine", "x", *model, *size, "-o", "out.png")) == ["latent"]
    sanitized.run("decode", "kept.safetensors", *model, "-o", "decoded.png")
    assert np.abs(pixels("decoded.png") - pixels("out.png")).max() == levels


def killed_and_undisturbed(daemon, job, role, held, once):
    job = [*job, "--keep-tensors", "--seed=1"]
    expected = daemon.hashes(daemon.submit(*job))
    killed = daemon.submit(*job)
    with daemon.stopped(held, once=lambda: once(daemon.job(killed))):
        daemon.kill_worker(role)
    assert (daemon.hashes(killed), daemon.job(killed)["attempts"]) == (expected, 2)
    return [result["kind"] for result in daemon.job(killed)["results"]]


@pytest.mark.parametrize("family", [pytest.param("llamagen", marks=pytest.mark.slow), "chameleon"])
def test_a_killed_picture_keeps_the_same_tensors(family, start_daemon):
    job = [*CONDITIONS["class"](), "--width=160"] if family == "llamagen" else ["a fox", "-m", large_chameleon()]
    job += ["--window=5", "--temperature=2"]
    kinds = killed_and_undisturbed(start_daemon(), job, "text", "vae", lambda job: job["progress"] > 0.2)
    assert kinds == ["png", "tensors"]


def test_where_the_tensors_are_saved(sanitized, tiny):
    job = ["imagine", "x", "-m", tiny, *SMALL, "--seed=1"]
    sanitized.run(*job, "--count=2", "-o", "pictures/", "--tensors", "latents/")
    assert {path.stem for path in Path("latents").iterdir()} == {path.stem for path in Path("pictures").iterdir()}
    assert len({path.read_bytes() for path in Path("latents").iterdir()}) == 2
    sanitized.run(*job, "--keep-tensors", "-o", "beside/one.png")
    assert Path("beside/one.safetensors").read_bytes() == Path("latents/imagine-1.safetensors").read_bytes()
    assert "give --tensors DIR/" in sanitized.refusal(*job, "--count=2", "-o", "out/", "--tensors", "t.safetensors")
    assert "must end in .safetensors" in sanitized.refusal(*job, "--tensors", "t.npz")
    assert "named for two outputs" in sanitized.refusal(*job, "--tensors", "t.safetensors", "--trace", "t.safetensors")
    assert "has no tensors to keep" in sanitized.refusal("reconstruct", "in.png", "-m", tiny, "--tensors", "t/")
    assert "give -o in place of" in sanitized.refusal("score", "x", "--answer=y", "-m", tiny, "--tensors", "t/")


def test_what_cannot_be_scored_is_refused(sanitized, tiny):
    def refusal(*job, **tensors):
        stored = {name: ("I64", np.shape(ids), np.array(ids, np.int64).tobytes()) for name, ids in tensors.items()}
        write_stored("t.safetensors", stored)
        return sanitized.refusal("score", *job, *["--tensor-file", "t.safetensors"] * bool(tensors), "-q")

    text, both, pictures = ["x", "-m", tiny], QUESTIONS["chameleon"]()[:3], CONDITIONS["class"]()
    assert "score needs the field answer" in refusal(*text)
    assert "nothing to score" in refusal(*text, "--answer=", "--answer-ends=false")
    assert "tokens[1] is -1, but this model's tokens are 0 to" in refusal(*text, tokens=[1, -1])
    assert "no tensor called tokens, which is what this model scores" in refusal(*text, codes=[[1]])
    assert "answer and a tensor file are both given" in refusal(*text, "--answer=y", tokens=[1])
    assert "answer_ends is only for an answer" in refusal(*text, "--answer-ends=false", tokens=[1])
    assert "past the model's context" in refusal(*both, "--answer", "the red lake 12 " * 2000)
    assert "needs an answer, a picture or a tensor file" in refusal(*both)
    assert "answer and picture are both given" in refusal(*both, "--answer=y", "--picture=in.png")
    assert "has shape [1, 1], but this model scores" in refusal(*both, codes=[[1]])
    assert "pictures are square" in refusal(*pictures, codes=[[1, 2]])
    assert "codes have their own size" in refusal(*pictures, "--width=16", codes=[[1]])
    assert "codes[0, 0] is 99999" in refusal(*pictures, codes=[[99999]])


def test_a_page_keeps_all_that_it_sampled(sanitized):
    story = CONFORMANCE / "chameleon/cases/interleave/job.json"
    job = ["run", "--job", story, "-m", checkpoint("tiny", "chameleon"), "--precision=f32", "-o", "page.md"]
    tensors, trace = kept_and_traced(sanitized, *job)
    assert tensors["codes"].tolist() == [trace["codes.0"].tolist(), trace["codes.1"].tolist()]
    (picture_end,) = set(trace["text_ids"]) - set(tensors["tokens"])  # which is not sampled
    assert tensors["tokens"].tolist() == [token for token in trace["text_ids"] if token != picture_end]
    assert tensors["logprobs"][0] == pytest.approx(logprobs_of(tensors["tokens"], trace["logits"])[0], abs=1e-5)
    assert sorted(path.name for path in Path().glob("page*")) == ["page.1.png", "page.2.png", "page.md"]


def test_the_sum_and_the_count_are_shown_and_are_members_of_the_job(daemon, tiny):
    job = ["Why?", "-m", tiny, "--answer", "The red lake."]
    shown = daemon.programs.run("score", *job, "-o", "scored.safetensors", "--state", daemon.state).stderr.decode()
    logprobs = read_tensors(Path("scored.safetensors"))["logprobs"].astype(np.float64)
    assert f"logprob {logprobs.sum():.4f} over {len(logprobs)} tokens\n" in shown
    daemon("wait", number := daemon.submit(*job, "--task=score"))
    done = daemon.job(number)
    assert (done["logprob_sum"], done["token_count"]) == (pytest.approx(logprobs.sum(), abs=1e-9), len(logprobs))
    assert [set(result) for result in done["results"]] == [{"kind", "size", "sha256"}]


def test_a_thoughts_tokens_are_kept_with_the_latent(sanitized):
    job = ["imagine", "x", "-m", checkpoint("tiny", "bagel"), "--width=32", "--height=32", "--steps=3", *SAMPLING]
    tensors, trace = kept_and_traced(sanitized, *job, "--think", "--max-tokens=8", "-o", "out.png")
    assert (tensors["tokens"].tolist(), tensors["latent"].shape[1:]) == (trace["text_ids"].tolist(), (4, 4))
    assert tensors["logprobs"] == pytest.approx(logprobs_of(tensors["tokens"], trace["logits"]), abs=1e-5)


@pytest.mark.parametrize("role", ["head", pytest.param("text", marks=pytest.mark.slow)])
def test_a_killed_flow_keeps_its_thoughts_logprobs(role, start_daemon):
    job = ["x", "-m", checkpoint("tiny", "bagel"), "--width=32", "--height=32", "--steps=300", "--think"]
    job += ["--temperature=1", "--max-tokens=8"]
    kinds = killed_and_undisturbed(start_daemon(), job, role, "vae", lambda job: job["progress"] > 0.3)
    assert kinds == ["png", "text", "tensors"]


@pytest.mark.slow
def test_speech_keeps_every_code_of_every_frame(sanitized):
    model = checkpoint("tiny", "breeze")
    job = ["speak", "Hello.", "-m", model, "--seed=1"]
    tensors, trace = kept_and_traced(sanitized, *job, "--max-tokens=300", "-o", "out.wav")
    frames, codebooks = tensors["codes"].shape
    end = trace["logits"].shape[1] - 1
    assert tensors["tokens"].tolist() == [*trace["codes"].ravel(), end]
    firsts, others = slice(None, None, codebooks), slice(1, codebooks)
    for part, logits in (firsts, trace["logits"]), (others, trace["depth_logits"]):
        assert tensors["logprobs"][part] == pytest.approx(logprobs_of(tensors["tokens"][part], logits), abs=1e-5)
    decoded = sanitized.run("decode", "kept.safetensors", "-m", model).stdout
    assert decoded[HEADER:] == samples_of(Path("out.wav").read_bytes()).tobytes()
    assert len(decoded) == HEADER + 2 * FRAME * frames

    guided, trace = kept_and_traced(
        sanitized, *job, "--max-tokens=4", "--precision=f32", "--instruction=Slow", "--cfg=4"
    )
    expected = logprobs_of(guided["tokens"][firsts], trace["backbone_hidden"] @ weight(model, "lm_head.weight").T)
    assert guided["logprobs"][firsts] == pytest.approx(expected, abs=1e-4)
    book = ["speak", "The fox ran. " * 200, "-m", model, "--tensors", "kept.safetensors", "-q"]
    assert "tensors are kept for one segment" in sanitized.refusal(*book)


def test_a_batch_of_speech_is_collected_and_removed_with_its_tensors(daemon):
    batch = daemon.submit("Hello.", "-m", checkpoint("tiny", "breeze"), "--max-tokens=3", "--keep-tensors", "--count=2")
    daemon("wait", batch)
    daemon("get", batch, "-o", "out/", "--name", "{sample}.wav")
    jobs = daemon.jobs(batch)
    daemon("remove", batch)
    for job in jobs:
        assert HEADER + samples_of(Path(f"out/{job['sample']}.wav").read_bytes()).nbytes == job["results"][0]["size"]
        assert len(read_tensors(Path(f"out/{job['sample']}.safetensors"))["tokens"]) == job["token_count"]
        assert not list(daemon.state.glob(f"results/{job['id']}-*"))


@pytest.mark.parametrize("role", ["head", *(pytest.param(role, marks=pytest.mark.slow) for role in ("text", "vae"))])
def test_killed_speech_keeps_the_same_tensors(role, start_daemon):
    job = ["Hello.", *without_eos()[:-2], "--max-tokens=100"]
    held = "head" if role == "vae" else "vae"
    kinds = killed_and_undisturbed(start_daemon(), job, role, held, lambda job: job["progress"] > 0)
    assert kinds == ["sound", "tensors"]
