"""--sweep, --suffix and --label, and the listings that show models and batches."""

import itertools
import json
from pathlib import Path

import pytest

from harness import SMALL, checkpoint, random_picture

pytestmark = pytest.mark.shared_daemon


def fields_of(daemon, batch, name):
    return [job["record"]["job"].get(name) for job in daemon.jobs(batch, full=True)]


def test_every_setting_gets_the_jobs_that_its_flags_alone_would(paused, tiny, model_copy):
    Path("rows.csv").write_text("prompt,seed,tag\na fox,,x\na hen,9,y\nan ox,,z\n")
    common = ["--batch", "rows.csv", "--keep-extra", "--count", 2, "--seed", 5]
    sweep = {"diffusion_steps": ["2", "03"], "model": [str(tiny), "./model"]}
    batch = paused.submit(*common, "--sweep", "Diffusion-Steps=2,03", "--sweep", f"model={tiny},./model")
    jobs = paused.jobs(batch, full=True)
    assert list(paused.client.ask("list", id=batch)["sweep"].items()) == list(sweep.items())
    settings = list(itertools.product(*sweep.values()))
    assert [(job["source_row"], tuple(job["sweep"].values()), job["sample"]) for job in jobs] == list(
        itertools.product(range(3), settings, range(2))
    )
    for steps, model in settings:
        alone = paused.jobs(paused.submit(*common, "--diffusion-steps", steps, "-m", model), full=True)
        swept = [job for job in jobs if job["sweep"] == {"diffusion_steps": steps, "model": model}]
        for member in "record", "model", "source", "source_row":
            assert [job[member] for job in swept] == [job[member] for job in alone]
    assert {job["model"] for job in jobs} == {str(tiny), str(model_copy)}


def test_values_of_every_kind(paused, tiny):
    def swept(name, *arguments, model=tiny):
        return fields_of(paused, paused.submit("-m", model, *arguments), name)

    assert swept("prompt", "--sweep", 'prompt=["a fox, asleep", "[b]"]') == ["a fox, asleep", "[b]"]
    assert swept("prompt", "--sweep", "prompt=[a] fox,x=y ", "--suffix", ".") == ["[a] fox.", "x=y."]
    assert swept("negative_prompt", "x", "--sweep", "negative_prompt=,blurry") == ["", "blurry"]
    assert swept("seed", "x", "--sweep", "cfg=1,2", "--sweep", f"seed=7,{2**64 - 1}") == [7, str(2**64 - 1)] * 2
    assert swept("task", "x", "--sweep", "task=imagine,ask") == ["imagine", "ask"]
    intervals = swept("cfg_interval", "x", "--sweep", "cfg_interval=[[0,1],[0.4,1]]", model=checkpoint("tiny", "bagel"))
    assert intervals == [[0, 1], [0.4, 1]]
    for name in "abc":
        random_picture(16, 16).save(f"{name}.png")
    pictures = swept("images", "x", "--task", "ask", "--image", "a.png", "--sweep", "image=b.png,c.png")
    assert pictures == [["a.png", "b.png"], ["a.png", "c.png"]]
    Path("own.csv").write_text("prompt,cfg\na,7\n")
    assert swept("cfg", "--batch", "own.csv", "--carry", "cfg", "--sweep", "cfg=1,2") == [1, 2]
    for sweep, expected in ("precision=f32,int8", ["f32", "int8"]), ("preset=fast,best", ["int8", "bf16"]):
        assert [job["precision"] for job in paused.jobs(paused.submit("x", "-m", tiny, "--sweep", sweep))] == expected


def test_a_sweep_from_a_picture_makes_it_again_among_the_others(daemon, tiny):
    daemon("imagine", "x", "-m", tiny, *SMALL, "--cfg", 2, "-o", "first.png")
    batch = daemon.submit("--from", "first.png", "-m", tiny, "--sweep", "cfg=5,2")
    daemon("wait", batch)
    assert [daemon("get", job["id"]) == Path("first.png").read_bytes() for job in daemon.jobs(batch)] == [False, True]


def test_a_bad_sweep_is_refused_with_its_setting(paused, tiny):
    classes = checkpoint("tiny", "llamagen")
    Path("own.csv").write_text("prompt,CFG\na,\nb,7\n")
    Path("junk.png").write_text("no picture")
    random_picture(16, 16).save("a.png")
    for arguments, expected in [
        (["--sweep", "cfg"], "as in cfg=1,3,5"),
        (["--sweep", "cfg="], "as in cfg=1,3,5"),
        (["--sweep", "cfg=1,x"], "with cfg=x: cfg must be a number"),
        (["--sweep", "cgf=1,2"], 'has no field "cgf"'),
        (["--sweep", "cfg=1,2,1"], 'the value "1" twice'),
        (["--sweep", "cfg=1", "--sweep", "CFG=2"], "cfg is swept twice"),
        (["--sweep", "cfg=1,2", "--cfg", 3], "cfg is given twice"),
        (["--sweep", "seed=1,2", "--seed", 3], "each give the seed"),
        (["--sweep", "seed=1,-1"], "not -1"),
        (["--sweep", "negative_prompt=dark, blurry"], "give a JSON list"),
        (["--sweep", 'negative_prompt=["a",b]'], "start like a JSON list"),
        (["--sweep", "precision=f32,f8"], "with precision=f8: precision must be"),
        (["--sweep", "model=a,b"], "each give the model"),
        (["--sweep", "kernels=avx2,portable"], "one kernel set"),
        (["--sweep", "cfg=1,2", "--count", 250_001], "limit of 500000 jobs"),
        (["--sweep", "cfg=1,2", "--batch", "own.csv"], "line 3: with cfg=1: the row has its own CFG; give --carry CFG"),
        (["--sweep", "image=a.png,junk.png", "--task", "ask"], "with image=junk.png: "),
        (["--label", "x"], "give --count 1"),
    ]:
        assert expected in paused.refusal("submit", "x", "-m", tiny, *arguments)
    assert f'with model={classes}: imagine has no field "prompt"' in paused.refusal(
        "submit", "--prompt", "x", "--sweep", f"model={tiny},{classes}"
    )
    assert "has none" in paused.refusal("submit", "-m", classes, "--class", 1, "--suffix", ".")
    assert "`latent submit --task imagine`" in paused.refusal("imagine", "x", "--sweep", "cfg=1,2")
    assert paused.jobs() == []


def test_listings_show_labels_and_models(paused, tiny, model_copy):
    Path("set").mkdir()
    Path("set/rows.csv").write_text(f"prompt,model\na,\nb,../model\nc,{tiny.name}\n")
    first = paused.submit("--batch", "set/rows.csv", "-m", tiny, "--label", "run 7\x1b[2J")
    second = paused.submit("x", "-m", model_copy, "--count", 2)
    paused("cancel", second)
    header, *lines = paused("batches").decode().splitlines()
    assert header.split() == ["ID", "AGE", "MODELS", "JOBS", "LABEL"]
    assert [line.split()[:1] + line.split(" s ")[1].split() for line in lines] == [
        [first, f"{tiny.name},", "model", "3", "queued", "run", "7\\x1b[2J"],
        [second, "model", "2", "cancelled"],
    ]
    assert [batch.get("label") for batch in json.loads(paused("batches", "--json"))] == ["run 7\x1b[2J", None]
    assert [batch["id"] for batch in json.loads(paused("batches", "--json", "--limit", 1))] == [second]
    models = [line.split()[-2] for line in paused("jobs", first).decode().splitlines()]
    assert models == ["MODEL", tiny.name, "model", tiny.name]
