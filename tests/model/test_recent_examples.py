"""The examples that a model keeps from a loop of one's own."""

import numpy as np
import torch

import sigmaspace as ss
from sigmaspace.model.recent_examples import RecentExamples


def test_the_last_batches_are_kept_with_their_classes_though_the_loop_reuses_its_buffer():
    recent = RecentExamples()
    buffer = torch.zeros(4, 3)
    for step in range(10):
        recent.add(ss.Batch(buffer.fill_(step), {"label": [f"class {step}"] * 4}), wanted=10)
    data = recent.source().data
    assert data.examples[:, 0].tolist() == [7] * 4 + [8] * 4 + [9] * 4
    assert [data.classes.names[index] for index in data.labels[::4]] == ["class 7", "class 8", "class 9"]


def test_batches_that_cannot_be_joined_to_the_last_are_left_out():
    recent = RecentExamples()
    recent.add(ss.Batch(np.zeros((2, 3))), wanted=10)
    recent.add(ss.Batch(np.ones((2, 5))), wanted=10)
    recent.add(ss.Batch(np.ones((2, 3)), {"label": [0, 1]}), wanted=10)
    recent.add(ss.Batch(np.full((1, 3), 2.0)), wanted=10)
    assert recent.source().data.examples[:, 0].tolist() == [0, 0, 2]


def test_no_more_of_a_batch_is_kept_than_is_wanted():
    recent = RecentExamples()
    recent.add(ss.Batch(np.zeros((100, 3))), wanted=0)
    assert recent.source() is None
    recent.add(ss.Batch(np.zeros((100, 3))), wanted=10)
    assert recent.source().example_count == 10
