from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from runs import train
from torch import nn

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")

RANDOM = np.random.default_rng(0)
SIGNS = RANDOM.choice([-1, 1], (512, 2))
POINTS = 3.0 * SIGNS + 0.3 * RANDOM.normal(size=SIGNS.shape)
CAPTIONS = [f"{'right' if x > 0 else 'left'} {'up' if y > 0 else 'down'}" for x, y in SIGNS]
SMALL = {"net": "mlp:width=32,blocks=2", "batch": 128, "lr": 0.01}


def share_in(samples, *signs):
    return float((samples.sign() == torch.tensor(signs)).all(1).float().mean())


def test_captions_steer_a_loaded_model_and_no_caption_gives_every_corner(parts):
    train(POINTS, "run", condition=CAPTIONS, conditioner="words", steps=250, **SMALL)
    model = ss.load("run", device="cpu")
    assert model.conditioners["condition"].vocabulary == ["down", "left", "right", "up"]
    assert share_in(model.sample(200, condition="left up"), -1, 1) > 0.95
    assert share_in(model.sample(200, condition="right down", guidance=2), 1, -1) > 0.99
    assert share_in(model.sample(400, condition="left up", guidance=0), -1, 1) == pytest.approx(0.25, abs=0.1)
    right, wrong = (
        ss.likelihood(model, POINTS[:64], condition=one, max_draws=8, quiet=True)
        for one in (CAPTIONS[:64], CAPTIONS[64:128])
    )
    assert right.bits_per_dim < wrong.bits_per_dim - 0.3


@pytest.mark.slow
def test_a_class_and_several_named_conditions_work_together(parts):
    sides = [caption.split()[0] for caption in CAPTIONS]
    condition, labels = {"side": sides, "height": POINTS[:, 1:]}, RANDOM.choice(["a", "b"], len(POINTS))
    train(POINTS, "run", labels=labels, condition=condition, conditioner={"side": "words"}, steps=200, **SMALL)
    model = ss.load("run", device="cpu")
    assert share_in(model.sample(100, label="a", condition={"side": "left", "height": [[3.0]]}), -1, 1) > 0.95
    with pytest.raises(ss.InputError, match=r"no condition named 'hieght'\. Did you mean 'height'"):
        model.sample(condition={"side": "left", "hieght": [[3.0]]})
    with pytest.raises(ss.InputError, match="must be given the condition 'side'"):
        model.sample(condition={"height": [[3.0]]})


@pytest.mark.slow
def test_the_command_reads_captions_from_a_file_or_a_flag(parts, plugin, run):
    np.save("points.npy", POINTS[:16])
    Path("captions.txt").write_text("\n".join(CAPTIONS[:16]) + "\n")
    Path("two.txt").write_text("left up\nright down\n")
    flags = ["--condition", "captions.txt", "--conditioner", "words", "--plugin", plugin]
    run("train", "points.npy", "--out", "run", "--steps", 20, "--lr", 0.01, *flags)
    run("sample", "run", "--out", "both.npy", "--condition", "two.txt", "--plugin", plugin)
    run("sample", "run", "--out", "one.npy", "--condition", "right down", "--first", 1, "--plugin", plugin)
    assert np.load("both.npy")[1:] == pytest.approx(np.load("one.npy"), abs=1e-4)
    run("edit", "run", "points.npy", "--strength", 0.3, "--out", "edited.npy", "--condition", "captions.txt")
    run("report", "run", "-n", 8)
    assert "Nothing is measured" not in Path("run/report.html").read_text()


def test_a_sequence_of_tokens_reaches_a_network_under_its_own_keyword(tmp_path):
    @ss.register("characters")
    @dataclass(frozen=True)
    class Characters(ss.Conditioner):
        argument = "tokens"

        def encode(self, words):
            return torch.tensor([list(word.ljust(10).encode()) for word in words])

        def null(self):
            return torch.zeros(10, dtype=torch.long)

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.seen = nn.Embedding(128, 2), []

        def forward(self, x, c_noise, tokens):
            self.seen.append(tokens)
            return self.embedding(tokens).mean(1)

    class Unconditional(nn.Linear):
        def forward(self, x, c_noise):
            return super().forward(x)

    options = {"condition": CAPTIONS, "conditioner": Characters(), "steps": 2, "batch": 4}
    with pytest.raises(ss.InputError, match=r"Unconditional\.forward takes no `tokens`"):
        train(POINTS, tmp_path / "refused", net=Unconditional(2, 2), **options)
    train(POINTS, tmp_path / "run", net=Reader(), **options)
    ss.load(tmp_path / "run", network=(network := Reader()), device="cpu").sample(1, condition="up", guidance=2)
    assert network.seen[-1].tolist() == [list(b"up        "), [0] * 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": CAPTIONS}, "does not hold numbers. Give it a conditioner"),
        ({"conditioner": "words"}, "no condition 'condition' for that conditioner"),
        ({"condition": CAPTIONS[1:], "conditioner": "words"}, "512 examples, but 511 conditions"),
        ({"condition": CAPTIONS, "conditioner": "word"}, "Did you mean 'words'"),
    ],
)
def test_conditions_that_cannot_be_encoded_are_refused(parts, options, message):
    with pytest.raises(ss.InputError, match=message):
        train(POINTS, "run", steps=1, **options)


def test_a_null_of_the_wrong_shape_is_named(parts):
    parts.Words.null = lambda self: torch.zeros(1)
    with pytest.raises(ss.InputError, match=r"must give a tensor of shape \[2, 1\], to match its `null`"):
        train(POINTS, "run", steps=1, condition=CAPTIONS, conditioner="words")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["table", "items"])
def test_columns_with_a_conditioner_keep_their_names_and_are_found_again(parts, plugin, run, form):
    rows = [{"x": x, "caption": text, "y": y} for (x, y), text in zip(POINTS.tolist(), CAPTIONS, strict=True)]
    Path("points.csv").write_text("x,Caption,y\n" + "".join("{x},{caption},{y}\n".format(**row) for row in rows))
    data = "points.csv" if form == "table" else torch.utils.data.DataLoader(rows, 32)
    options = {"condition_columns": ["caption", "y"], "conditioner": {"caption": "words"}}
    model = train(data, "run", steps=100, holdout=0, **options, **SMALL)
    assert (list(model.conditioners), model.codec.format.names) == (["caption", "y"], ("x",))
    run("sample", "run", "--out", "left.npy", "-n", 50, "--condition", "caption=left up", "--condition", "y=3")
    assert np.load("left.npy").mean() == pytest.approx(-3, abs=0.3)
    samples = model.sample(condition={"caption": "points.csv", "y": "points.csv"})
    assert (samples[:, 0].sign().numpy() == SIGNS[:, 0]).mean() > 0.98
    pd.DataFrame(rows).to_excel("points.xlsm", sheet_name="rows")
    assert torch.equal(model.sample(condition={"caption": "points.xlsm:rows", "y": "points.xlsm"}), samples)
    scores = ss.evaluate(model, data, n=16, evals=2, quiet=True).scores
    condition = {"caption": CAPTIONS, "y": POINTS[:, 1]}
    assert scores == ss.evaluate(model, POINTS[:, :1], condition=condition, n=16, evals=2, quiet=True).scores


def test_one_conditioner_is_for_the_one_condition_column(parts):
    items = [{"image": point, "text": text} for point, text in zip(POINTS, CAPTIONS, strict=True)]
    model = train(items, "run", condition_columns=["text"], conditioner="classes", steps=2)
    assert model.conditioners["text"].names == sorted(set(CAPTIONS))
    assert torch.equal(model.sample(2, condition="left up"), model.sample(2, condition={"text": "left up"}))


@pytest.mark.slow
@pytest.mark.parametrize("ages", [np.arange(512) % 90, np.arange(512)[:, None] % 90, np.linspace(0, 90, 512)])
def test_a_single_number_is_a_condition_however_it_is_written(tmp_path, ages):
    model = train(POINTS, tmp_path, condition={"age": ages}, steps=20, **SMALL)
    first, *others = (model.sample(2, condition={"age": age}) for age in (30, "30", [[30 + 0 * ages.max()]]))
    assert all(torch.equal(first, other) for other in others)
    assert not torch.equal(first, model.sample(2, condition=60))


def test_a_column_that_is_named_condition_is_read_like_any_other(parts):
    np.savetxt("points.csv", POINTS, delimiter=",", header="x,condition", comments="")
    model = train("points.csv", "run", condition_columns=["condition"], steps=2)
    assert torch.equal(model.sdedit("points.csv"), model.sdedit(POINTS[:, :1], condition=POINTS[:, 1:]))
