import numpy as np
import torch

import sigmaspace as ss
from sigmaspace.data.format import Format


def test_a_format_describes_the_data_and_its_codec_adds_the_transform():
    examples = np.random.default_rng(0).integers(0, 256, (5, 6, 7, 3), np.uint8)
    format = Format.from_examples(examples, channel_axis=None)
    assert (format.shape, format.data_shape, format.bounds) == ((3, 6, 7), (6, 7, 3), (0, 255))
    assert vars(format).items() < vars(ss.Codec.fit(examples)).items()
    assert np.array_equal(format.as_users(format.channels_first(torch.tensor(examples))), examples)
