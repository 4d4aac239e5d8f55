"""Data keeps its nature: its size, its bounds, its exact zeros and its labels."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import train
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace import registry

pytestmark = pytest.mark.usefixtures("blank_previews")
TINY = {"net": "mlp:width=32,blocks=2", "batch": 128}


def random():
    return np.random.default_rng(0)


def rain(*shape):
    generator = random()
    return generator.gamma(0.7, 4, shape) * (generator.random(shape) > 0.78)


def everything(codec):
    """What any sampler could give."""
    return codec.decode(3 * torch.randn(4000, *codec.shape, generator=torch.Generator().manual_seed(0))).numpy()


def ideal(data, count=2000):
    """Samples of a model that has learnt these examples perfectly, but for a little blur."""
    codec = ss.Codec.fit(data)
    y = codec.encode(data[random().integers(len(data), size=count)])
    noise = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    return codec.decode(codec.clamp(y + 0.01 * noise)).numpy()


@given(
    dtype=st.sampled_from(["int64", "uint64"]),
    place=st.floats(0, 1),
    spread=st.sampled_from([3, 1000, 10**6]),
    shape=st.sampled_from([(2,), (5, 6), (5, 6, 3)]),
)
def test_large_integers_come_back_exactly_and_never_wrap_round(dtype, place, spread, shape):
    limits = np.iinfo(dtype)
    start = min(limits.min + int(place * 2**64), limits.max - spread)
    examples = random().integers(start, start + spread, (9, *shape), dtype)
    codec = ss.Codec.fit(examples, bounds=(None, None), discrete=False)
    assert np.array_equal(codec.decode(codec.encode(examples)).numpy(), examples)
    low, high = (codec.decode(torch.full((1, *codec.shape), far)).numpy() for far in (-1e30, 1e30))
    assert (low <= examples).all()
    assert (high >= examples).all()


@pytest.mark.parametrize("recipe", ["edm", "vdm"])
def test_timestamps_in_nanoseconds_are_sampled_where_they_are(tmp_path, recipe):
    start, spreads = 1_700_000_000_000_000_000, np.array([40, 1e15])
    data = start + (spreads * random().normal(size=(2000, 2))).astype(np.int64)
    train(data, tmp_path, steps=10, recipe=recipe, **TINY)
    offsets = ss.load(tmp_path).sample(1000, solver="heun", evals=35).numpy() - start
    assert offsets.mean(0) / spreads == pytest.approx([0, 0], abs=0.15)
    assert offsets.std(0) == pytest.approx(spreads, rel=0.15)
    assert len(set(offsets[:, 0])) > 100


@pytest.mark.slow
def test_any_unit_gives_the_same_samples_and_a_likelihood_to_match(tmp_path):
    data = random().normal(size=(64, 2))

    def samples_and_bits(unit):
        model = train(unit * data, tmp_path / str(unit), steps=5, **TINY)
        return model.sample(8) / unit, ss.likelihood(model, unit * data[:4], "ode", quiet=True).bits_per_dim

    plain_samples, plain_bits = samples_and_bits(1)
    for unit in (1e-200, 1e200):
        samples, bits = samples_and_bits(unit)
        assert_close(samples, plain_samples, rtol=0, atol=1e-3)
        assert bits == pytest.approx(plain_bits + np.log2(unit), abs=1e-3)


def test_values_that_would_overflow_are_refused():
    with pytest.raises(ss.InputError, match="past the limit of 1e"):
        ss.Codec.fit(np.array([[-1.7e308], [1.7e308]]))


@pytest.mark.slow
def test_rain_is_learnt_with_its_exact_zeros_and_is_never_negative(tmp_path, run):
    np.save(tmp_path / "rain.npy", data := rain(2000, 3).astype(np.float32))
    printed = run("train", tmp_path / "rain.npy", "--out", tmp_path / "run", "--steps", 300, "--net", TINY["net"])
    assert "--bounds           x0: 0 to inf (with a point mass on a bound)" in printed
    for clamp in (True, False):
        samples = ss.load(tmp_path / "run").sample(2000, clamp=clamp).numpy()
        assert samples.min() == 0
        assert (samples == 0).mean() == pytest.approx(0.78, abs=0.04)
        assert samples[samples > 0].mean() == pytest.approx(data[data > 0].mean(), rel=0.2)


@pytest.mark.parametrize(
    ("data", "masses"),
    [
        (rain(300, 1), [0]),
        (-rain(300, 1), [0]),
        (273.15 + rain(300, 1).astype(np.float32), [np.float32(273.15)]),
        ((300 * rain(300, 1)).astype(np.uint16), [0]),
        ((8 * rain(300, 1)).clip(0, 250).astype(np.uint8), [0]),
        ((4 * rain(300, 1)).clip(0, 120).astype(np.int8), [0]),
        (random().normal(50, 60, (300, 1)).clip(0, 100), [0, 100]),
    ],
    ids=["floor", "ceiling", "not-at-zero", "integers", "uint8", "int8", "both-ends"],
)
def test_a_point_mass_on_a_bound_keeps_its_share(data, masses):
    samples = ideal(data)
    for mass in masses:
        assert mass in (samples.min(), samples.max())
        assert (samples == mass).mean() == pytest.approx((data == mass).mean(), abs=0.03)
    codec = ss.Codec.fit(data)
    assert codec.decode(codec.encode(data)).numpy() == pytest.approx(data, abs=1e-4)
    assert_close(codec.clamp(codec.encode(data)), codec.encode(data))
    assert float(codec.encode(data).square().mean().sqrt()) == pytest.approx(0.5)


def test_each_column_keeps_its_own_bounds_and_no_others():
    generator = random()
    columns = [generator.normal(size=999), generator.lognormal(size=999), generator.beta(2, 2, 999)]
    samples = everything(ss.Codec.fit(data := np.stack([*columns, generator.uniform(5, 7, 999)], axis=1)))
    assert samples[:, 0].min() < -10
    assert samples.min(0)[1:].tolist() == [data[:, 1].min(), 0, data[:, 3].min()]
    assert samples.max(0)[2:].tolist() == [1, data[:, 3].max()]
    assert samples[:, :2].max(0).min() > 10


def test_counts_are_never_negative():
    assert everything(ss.Codec.fit(random().negative_binomial(3, 0.05, (500, 2)))).min() >= 0


def test_bounds_can_be_given_or_turned_off():
    data = rain(500, 1)
    assert everything(ss.Codec.fit(data, bounds=(None, None))).min() < 0
    samples = everything(ss.Codec.fit(data, bounds=(-1, data.max() + 1)))
    assert (samples.min(), samples.max()) == (-1, data.max() + 1)
    for bounds, message in [((1, None), "outside --bounds"), ((3, 2), "a higher one"), ((0,), "a higher one")]:
        with pytest.raises(ss.InputError, match=message):
            ss.Codec.fit(data, bounds=bounds)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float32"])
@pytest.mark.parametrize("labels", [[0, 1, 2, 4], [0, 1, 2, 255], [3, 4, 5]], ids=str)
def test_label_maps_keep_their_labels_and_each_is_as_easy_to_tell_apart(labels, dtype):
    codec = ss.Codec.fit(data := random().choice(labels, (20, 6, 6)).astype(dtype))
    assert np.unique(everything(codec)).tolist() == labels
    assert np.array_equal(codec.decode(codec.encode(data)).numpy(), data)
    steps = codec.encode(data).unique().diff()
    assert_close(steps, steps[:1].expand_as(steps))
    assert len(np.unique(everything(ss.Codec.fit(data, bounds=(None, None), discrete=False)))) > len(labels)


@pytest.mark.parametrize(
    ("dtype", "first"), [("int64", 17 * 10**17 + 1), ("int64", -(2**62) - 1), ("uint64", 2**63 + 1)]
)
def test_labels_too_large_for_a_float_come_back_exactly(dtype, first):
    labels = [first, 18 * 10**17 + 3, 19 * 10**17 + 7]
    codec = ss.Codec.fit(random().choice(np.array(labels, dtype), (300, 2)))
    loaded = registry.create("codec", json.loads(json.dumps(registry.describe(codec))))
    assert set(everything(loaded).ravel().tolist()) == set(labels)


def test_bounds_are_rounded_as_the_data_was():
    data = random().normal(size=(500, 1)).clip(-0.3, 0.3).astype(np.float32)
    samples = everything(ss.Codec.fit(data, bounds=(-0.3, 0.3)))
    assert (samples.min(), samples.max()) == (data.min(), data.max())


def test_a_colour_label_map_keeps_its_colours():
    colours = np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0], [224, 224, 192]], np.uint8)
    codec = ss.Codec.fit(data := colours[random().integers(0, 4, (20, 6, 6))])
    assert np.array_equal(np.unique(everything(codec)[:50].reshape(-1, 3), axis=0), colours)
    assert np.array_equal(codec.decode(codec.encode(data)).numpy(), data)


def test_a_label_channel_beside_an_image_is_kept_and_the_image_is_left_free():
    data = np.stack([random().normal(size=(20, 6, 6)), random().choice([0, 1, 7], (20, 6, 6))], axis=1)
    samples = everything(ss.Codec.fit(data))
    assert np.unique(samples[:, 1]).tolist() == [0, 1, 7]
    assert len(np.unique(samples[:, 0])) > 10_000


def test_many_labels_can_be_declared():
    data = 3 * random().integers(1, 150, (20, 6, 6), np.int32)
    assert set(np.unique(everything(ss.Codec.fit(data, discrete=True)))) == set(np.unique(data))
    with pytest.raises(ss.InputError, match="too many for --discrete"):
        ss.Codec.fit(random().normal(size=(999, 1)), discrete=True)


def test_fine_tuning_is_not_held_to_the_first_datas_labels_or_bounds(tmp_path):
    first = np.stack([rain(400), random().choice([0.0, 1.0], 400)], axis=1)
    before = train(first, tmp_path / "first", steps=1, **TINY).codec
    assert train(first[::2], tmp_path / "alike", init=tmp_path / "first", steps=1).codec == before
    samples = everything(train(first - 0.5, tmp_path / "other", init=tmp_path / "first", steps=1).codec)
    assert samples[:, 0].min() == -0.5
    assert np.unique(samples[:, 1]).tolist() == [-0.5, 0.5]
    samples = everything(train(rain(400, 2), tmp_path / "rain", init=tmp_path / "first", steps=1).codec)
    assert samples.min(0).tolist() == [0, 0]
    assert len(np.unique(samples[:, 1])) > 2
