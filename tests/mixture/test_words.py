"""The mean that a caption gives the closed form, against the true means of pairs of words that it never saw."""

import itertools

import pytest
import torch
from exact import seeded
from torch.nn import functional
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.mixture import fitting, words

WIDTH, NOISE = 24, 0.1
PAIRS = list(itertools.product(range(3), range(4)))
UNSEEN = torch.tensor([(0, 0), (1, 1), (2, 2)])
SEEN = torch.tensor([pair for pair in PAIRS if list(pair) not in UNSEEN.tolist()])
FIRST_WORDS, SECOND_WORDS = torch.randn(7, WIDTH, generator=seeded(1)).split([3, 4])
MASKS = (torch.rand(4, 1, 6, 6, generator=seeded(2)) < 0.5).float()
TINTS = torch.tensor([(1.0, 0.1, 0.1), (0.1, 0.9, 0.3), (0.0, 0.2, 0.7)])[:, :, None, None]
PICTURES = torch.randn(7, 3, 6, 6, generator=seeded(3))
MEANS = {
    "a tint on black": lambda first, second: TINTS[first] * MASKS[second],
    "a tint on white": lambda first, second: 1 + (TINTS[first] - 1) * MASKS[second],
    "a tint on grey": lambda first, second: 0.5 + (TINTS[first] - 0.5) * MASKS[second],
    "a tint on a picture": lambda first, second: PICTURES[0] / 3 + TINTS[first] * MASKS[second],
    "a sum of pictures": lambda first, second: PICTURES[first] + PICTURES[3 + second],
    "a sum of vectors": lambda first, second: (PICTURES[first] + PICTURES[3 + second]).flatten(1)[:, :5],
}


def tokens_of(pairs):
    embeddings = torch.stack([FIRST_WORDS[pairs[:, 0]], SECOND_WORDS[pairs[:, 1]]], dim=1)
    return functional.pad(embeddings, (0, 1), value=1.0)


def examples(mean, pairs=SEEN, count=2700):
    pairs = pairs.repeat(count // len(pairs), 1)
    y = mean(*pairs.T)
    return y + NOISE * torch.randn(y.shape, generator=seeded()), pairs


def fitted(y, **condition):
    """A prior has the same density as a preconditioning, without the time that its shrinkage takes."""
    return ss.MixturePrior().fit(ss.Batch(y, condition))


def mean_under(mixture, shape, **condition):
    """Where noise hides everything, the denoiser gives the mean."""
    count = len(condition["tokens"])
    return mixture.double().denoised(torch.zeros(count, *shape).double(), torch.full([count], 1e3), **condition).float()


@pytest.mark.parametrize("kind", MEANS)
def test_words_that_were_never_together_get_their_true_mean(kind):
    y, pairs = examples(MEANS[kind])
    found = mean_under(fitted(y, tokens=tokens_of(pairs)), y.shape[1:], tokens=tokens_of(UNSEEN))
    assert_close(found, MEANS[kind](*UNSEEN.T), atol=0.08, rtol=0)


@pytest.mark.parametrize("seed", range(8))
def test_no_local_minimum_is_taken_for_tints_on_either_side_of_their_background(seed):
    boxes = torch.zeros(4, 1, 6, 6)
    boxes[0, :, :3, :3] = boxes[1, :, 3:] = boxes[2, :, :, 3:] = boxes[3, :, 1:4, 1:4] = 1
    boxes = boxes[torch.randperm(4, generator=seeded(seed))]
    tints = torch.tensor([(2.0, -1.4, -1.4), (-1.4, -1.4, 2.0), (2.0, 2.0, -1.4)])[:, :, None, None]

    def mean(first, second):
        return tints[first] * boxes[second]

    y, pairs = examples(mean, count=180)
    found = mean_under(fitted(y, tokens=tokens_of(pairs)), y.shape[1:], tokens=tokens_of(UNSEEN))
    assert (found - mean(*UNSEEN.T)).norm() < 0.2 * mean(*UNSEEN.T).norm()


def test_a_word_that_was_seen_beside_only_one_other_is_nearest_its_true_mean():
    """The one pair cannot tell which word gave it its tint, so the truth is only approached."""
    mean, unseen = MEANS["a tint on black"], torch.tensor([(1, 0), (2, 0)])
    y, pairs = examples(mean, torch.tensor([pair for pair in PAIRS if list(pair) not in unseen.tolist()]))
    found = mean_under(fitted(y, tokens=tokens_of(pairs)), y.shape[1:], tokens=tokens_of(unseen))
    distances = torch.cdist(found.flatten(1), mean(*torch.tensor(PAIRS).T).flatten(1))
    assert [PAIRS[index] for index in distances.argmin(1)] == [(1, 0), (2, 0)]


def test_a_captions_own_bag_is_read_in_place_of_tokens_that_mix_its_words():
    def mixed(pairs):
        whole = torch.randn(3, 4, 2, WIDTH, generator=seeded(4))[pairs[:, 0], pairs[:, 1]]
        bag = functional.pad(words.bag_of_words(tokens_of(pairs)), (0, 1))
        return torch.cat([functional.pad(whole, (0, 1), value=1.0), bag[:, None]], dim=1)

    y, pairs = examples(MEANS["a tint on black"])
    found = mean_under(fitted(y, tokens=mixed(pairs)), y.shape[1:], tokens=mixed(UNSEEN))
    assert_close(found, MEANS["a tint on black"](*UNSEEN.T), atol=0.08, rtol=0)


def test_examples_without_a_caption_count_only_towards_the_mean_of_none():
    y, pairs = examples(MEANS["a tint on black"])
    tokens = tokens_of(pairs)
    y[::4] += 2
    tokens[::4] = 0
    mixture = fitted(y, tokens=tokens)
    found = mean_under(mixture, y.shape[1:], tokens=torch.cat([tokens_of(UNSEEN), tokens[:1]]))
    assert_close(found, torch.cat([MEANS["a tint on black"](*UNSEEN.T), y.mean(0)[None]]), atol=0.08, rtol=0)
    assert mixture.density.residual.spectrum.mean() == pytest.approx(NOISE**2, rel=0.05)


@pytest.mark.parametrize("count", [90, 2700])
def test_no_caption_is_in_no_direction_more_certain_than_a_caption(count):
    """Otherwise guidance would amplify the noise in that direction."""
    y, pairs = examples(MEANS["a tint on black"], count=count)
    y = y.lerp(MEANS["a tint on black"](*pairs.T), 0.9) + torch.randn(len(y), 1, 1, 1, generator=seeded(7)) / 10
    density, tokens = fitted(y, tokens=tokens_of(pairs)).density.double(), tokens_of(pairs[:1])

    def precision(tokens):
        x, sigma = torch.eye(y[0].numel()).double().view(-1, *y.shape[1:]), torch.tensor([0.002]).double()
        tokens = tokens.expand(len(x), -1, -1)
        return (density.score(0 * x, sigma, tokens=tokens) - density.score(x, sigma, tokens=tokens)).flatten(1)

    assert torch.linalg.eigvals(precision(0 * tokens) @ precision(tokens).inverse()).real.max() < 1.01


def test_without_a_caption_a_class_still_has_its_own_mean():
    y, pairs = examples(MEANS["a tint on black"])
    mixture = fitted(y, tokens=tokens_of(pairs), label=pairs[:, 1])
    found = mean_under(mixture, y.shape[1:], tokens=0 * tokens_of(pairs[:4]), label=torch.arange(4))
    assert_close(found, torch.stack([y[pairs[:, 1] == label].mean(0) for label in range(4)]), atol=0.08, rtol=0)


def test_a_caption_and_a_vector_both_move_the_mean():
    y, pairs = examples(MEANS["a tint on black"])
    values = functional.pad(torch.randn(len(y), 1, generator=seeded(5)), (0, 1), value=1.0)
    mixture = fitted(y + values[:, 0, None, None, None] * PICTURES[0], tokens=tokens_of(pairs), values=values)
    found = mean_under(mixture, y.shape[1:], tokens=tokens_of(UNSEEN), values=torch.ones(3, 2))
    assert_close(found, MEANS["a tint on black"](*UNSEEN.T) + PICTURES[0], atol=0.08, rtol=0)


def test_no_component_is_chosen_behind_the_back_of_a_caption_that_no_regression_can_read():
    y, _ = examples(MEANS["a sum of pictures"])
    tokens = functional.pad(torch.randn(len(y), 2, WIDTH, generator=seeded(6)), (0, 1), value=1.0)
    assert fitted(y).density.sizes["components"] > 1
    sizes = fitted(y, tokens=tokens).density.sizes
    assert sizes["components"] == 1 and "regression" not in sizes


def test_a_stream_of_different_captions_is_fitted_from_its_start_and_to_a_bounded_size(monkeypatch):
    monkeypatch.setattr(fitting, "EXAMPLES_FOR_WORDS", 600)
    monkeypatch.setattr(words, "MAX_FEATURES", 8)
    spreads, counts, fit = 0.7 ** torch.arange(WIDTH), [], words.WordRegression.fit
    monkeypatch.setattr(words.WordRegression, "fit", lambda y, tokens: counts.append(len(y)) or fit(y, tokens))

    def batch(seed):
        embeddings = spreads * torch.randn(200, 3, WIDTH, generator=seeded(seed))
        y = embeddings.sum(1)[:, 0, None, None, None] * PICTURES[0]
        return ss.Batch(y, {"tokens": functional.pad(embeddings, (0, 1), value=1.0)})

    mixture, new = ss.MixturePreconditioning().fit_stream(map(batch, range(10))), batch(10)
    assert counts == [540]
    assert mixture.density.sizes["regression"]["words"] == {"width": WIDTH, "features": 8}
    assert_close(mean_under(mixture, new.y.shape[1:], **new.condition), new.y, atol=0.08, rtol=0.01)


def test_tokens_that_are_not_embeddings_are_left_to_the_network():
    y, pairs = examples(MEANS["a sum of vectors"], count=90)
    assert "regression" not in fitted(y, tokens=pairs).density.sizes
