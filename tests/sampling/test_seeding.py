"""A sample depends only on the seed and its number, and a job with no seed draws one."""

import re

import numpy as np
import pytest
import torch
from exact import ORACLE
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.sampling.noise import generators_for

pytestmark = pytest.mark.usefixtures("new_seeds")
MODEL = ss.Model(ORACLE, ss.Codec((4,)))
ROWS = np.array([[0.1, np.nan, 0.3, np.nan]], np.float32)
CALLS = {
    "sample": lambda **options: MODEL.sample(3, evals=4, **options),
    "inpaint": lambda **options: MODEL.inpaint(ROWS, n=3, evals=8, **options),
    "sdedit": lambda **options: MODEL.sdedit(np.nan_to_num(ROWS), n=3, evals=4, **options),
    "restore": lambda **options: MODEL.restore(ROWS, n=3, noise_std=0.1, evals=8, **options).samples,
}


def test_no_two_seeds_share_a_sample():
    seeds = [0, 1, 2, 2**32, 2**32 + 1, 2**63 - 1]
    samples = torch.cat([MODEL.sample(200, seed=seed, evals=4) for seed in seeds])
    assert len(samples.unique(dim=0)) == len(samples)


def test_seed_zero_has_torchs_own_streams():
    noise = torch.stack([torch.randn(4, generator=torch.Generator().manual_seed(number)) for number in range(3)])
    options = {"seed": 0, "solver": "heun", "sigma_max": 80}
    assert_close(MODEL.sample(3, **options), MODEL.sample(noise=noise, **options))


def test_another_seeds_stream_is_none_that_32_bits_reach():
    """The oracle is NumPy's Mersenne Twister, given the words that torch's holds."""
    (generator,) = generators_for(7, [3])
    words = generator.get_state().numpy().view(np.uint64)[3:627].astype(np.uint32)
    reachable = torch.Generator().manual_seed(int(words[0])).get_state().numpy().view(np.uint64)[3:627]
    assert (words[1:] != reachable[1:]).all()
    twister = np.random.MT19937()
    twister.state = {"bit_generator": "MT19937", "state": {"key": words, "pos": 624}}
    assert torch.randint(2**16, (700,), generator=generator).tolist() == (twister.random_raw(700) % 2**16).tolist()


@pytest.mark.parametrize("seed", [0, 2**40])
def test_first_starts_at_that_sample_whatever_the_batch(seed):
    whole = MODEL.sample(9, seed=seed, solver="ddpm")
    assert_close(MODEL.sample(4, seed=seed, first=5, batch=3, solver="ddpm"), whole[5:])


def test_a_later_first_keeps_each_samples_given_row(tmp_path):
    given = tmp_path / "given.csv"
    given.write_text("a\n1\n2\n3\n")
    model = ss.Model(ORACLE, ss.Codec((2,), names=("a", "b")))
    options = {"seed": 5, "given": given, "evals": 8}
    assert_close(model.sample(4, first=4, **options), model.sample(8, **options)[4:])
    assert model.sample(first=4, **options)[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_with_no_seed_draws_one_and_says_which(call):
    state = torch.get_rng_state()
    with pytest.warns(ss.Notice, match="seed=") as said:
        one, other = call(), call()
    assert not torch.equal(one, other)
    assert torch.equal(call(seed=int(re.search(r"seed=(\d+)", str(said[0].message))[1])), one)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.filterwarnings("error::sigmaspace.Notice")
def test_inverted_noise_needs_no_seed_to_draw_the_same_classes(trained):
    model, options = ss.load(trained), {"solver": "heun", "steps": 3, "clamp": False}
    noise = torch.randn(6, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    assert torch.equal(model.sample(noise=noise, **options), model.sample(noise=noise, seed=0, **options))


def test_a_first_past_the_last_sample_is_refused():
    with pytest.raises(ss.InputError, match="Lower --first"):
        MODEL.sample(2, seed=1, first=2**32 - 1)
