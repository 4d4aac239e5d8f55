import itertools

import numpy as np
import pytest
import torch
from runs import assert_same_weights, metrics, stopping_at, train

import sigmaspace as ss

SMALL = {"net": "mlp:width=32,blocks=1", "batch": 64}
#: An endless stream would otherwise lend the mixture tens of thousands of examples.
MIXTURE = "mixture:examples=512"
BRIEF = SMALL | {"preconditioning": MIXTURE}


class Simulator(ss.Source):
    """Makes each batch with a function of a random generator and the size."""

    def __init__(self, make):
        self.make = make

    def batches(self, size, seed, first_step, share):
        for step in itertools.count(first_step):
            yield self.make(np.random.default_rng([seed, step]), size).rows(share)


def test_a_stream_resumes_exactly_and_refuses_other_data(parts):
    whole = train(parts.Waves(), "whole", steps=10, **BRIEF)
    with stopping_at(5):
        train(parts.Waves(), "broken", steps=10, **BRIEF)
    assert_same_weights(train(parts.Waves(), "broken", steps=10, **BRIEF), whole)
    with pytest.raises(ss.InputError, match="other data"):
        train(parts.Waves(length=8), "broken", steps=10, **BRIEF)


@pytest.mark.slow
def test_a_registered_source_is_named_on_the_command_line_and_in_the_runs_config(parts, plugin, run):
    assert "a stream of examples of 8" in run(
        "train", "waves:length=8", "--out", "run", "--steps", 4, "--preconditioning", MIXTURE, "--plugin", plugin
    )
    run("train", "--config", "run/config.toml", "--out", "again")
    assert_same_weights(ss.load("run"), ss.load("again"))
    run("report", "run", "-n", 8)
    assert "Nothing is measured" not in (parts.home / "run/report.html").read_text()


def test_a_stream_has_classes_and_may_hold_examples_out(tmp_path):
    def make(random, size):
        labels = random.choice(["low", "high"], size)
        return ss.Batch(
            torch.tensor(random.normal(size=(size, 2)) + 10 * (labels == "high")[:, None]), {"label": labels}
        )

    class Validated(Simulator):
        def split(self, share, most):
            return self, Simulator(make)

    model = train(Validated(make), tmp_path, steps=100, lr=0.01, **BRIEF)
    assert model.sample(200, label="high").mean() == pytest.approx(10, abs=0.5)
    assert float(metrics(tmp_path)[-1]["held_out_loss"]) < 0.9


@pytest.mark.parametrize("flip", [False, True])
def test_masked_values_reach_neither_the_statistics_nor_the_loss(tmp_path, flip):
    def hiding(value):
        def make(random, size):
            y, mask = 288 + random.normal(size=(size, 1, 8)), random.random((size, 1, 8)) < 0.6
            return ss.Batch(np.where(mask, y, value), mask=mask)

        return Simulator(make)

    model, other = (train(hiding(one), tmp_path / str(one), steps=60, flip=flip, **SMALL) for one in (1e20, np.nan))
    assert_same_weights(model, other)
    assert model.codec.mean[0] == pytest.approx(288, abs=0.05)
    # With the loss taken over the mean that stands for a missing value, it would be near 0.77.
    assert model.sample(500, solver="heun").std() == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        (lambda size: itertools.repeat(np.eye(size, 2)), {}, "must give sigmaspace.Batch objects"),
        (lambda size: [ss.Batch(np.eye(size, 2))], {}, "came to an end"),
        (lambda size: itertools.repeat(ss.Batch(np.eye(5, 2))), {}, "gave 5 examples, where its `share` has 64"),
        (lambda size: [ss.Batch(np.eye(size, 2), {"label": [0]})], {}, "has 1 of 'label'"),
        (lambda size: [ss.Batch(np.eye(size, 2), mask=np.ones(size))], {}, "mask must have the shape"),
        (lambda size: [], {"crop": 2, "labels": [0]}, "Remove --labels, --crop"),
        (lambda size: [], {}, "gave no batch"),
        (lambda size: itertools.repeat(ss.Batch(np.eye(size, 2))), {"holdout": 0.1}, "holds nothing out"),
    ],
)
def test_a_source_that_breaks_its_contract_is_told_how(tmp_path, batches, options, message):
    source = type("Broken", (ss.Source,), {"batches": lambda self, size, *_: batches(size)})()
    with pytest.raises(ss.InputError, match=message):
        train(source, tmp_path, steps=3, **SMALL, **options)


def test_a_class_that_the_head_misses_can_be_declared(tmp_path):
    class Rare(Simulator):
        def head(self, count):
            return super().head(count)._replace(condition={"label": ["common"] * count})

    source = Rare(lambda random, size: ss.Batch(random.normal(size=(size, 2)), {"label": ["rare"] * size}))
    with pytest.raises(ss.InputError, match="Define its `class_names`"):
        train(source, tmp_path / "refused", steps=2, **BRIEF)
    source.class_names = lambda: ["common", "rare"]
    assert train(source, tmp_path / "run", steps=2, **BRIEF).classes.names == ["common", "rare"]


def test_any_json_is_an_identity(tmp_path):
    source = Simulator(lambda random, size: ss.Batch(random.normal(size=(size, 2))))
    source.identity = lambda: "first"
    assert_same_weights(*(train(source, tmp_path, steps=2, **BRIEF) for _ in range(2)))
    source.identity = lambda: "second"
    with pytest.raises(ss.InputError, match="was first, and is now second"):
        train(source, tmp_path, steps=2, **BRIEF)


def test_a_source_is_scored_by_its_head_and_must_fit_the_model_that_it_fine_tunes(parts):
    model, head = train(parts.Waves(), "run", steps=2, **BRIEF), parts.Waves().head(4096)
    options = {"n": 16, "evals": 2, "quiet": True}
    scores = ss.evaluate(model, parts.Waves(), **options).scores
    assert scores == ss.evaluate(model, head.y, condition=head.condition, **options).scores
    with pytest.raises(ss.InputError, match=r"shape \(16,\)"):
        train(parts.Waves(length=8), "short", init="run", steps=2)
    with pytest.raises(ss.InputError, match="needs the condition 'frequency'"):
        train(Simulator(lambda random, size: ss.Batch(np.zeros((size, 16)))), "bare", init="run", steps=2)
