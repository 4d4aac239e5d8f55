import numpy as np
import torch

import sigmaspace as ss
from sigmaspace.data.format import Format


def test_a_format_describes_the_data_and_its_codec_adds_the_transform():
    examples = np.random.default_rng(0).integers(0, 256, (5, 6, 7, 3), np.uint8)
    format = Format.from_examples(examples, channel_axis=None)
    assert (format.shape, format.data_shape, format.bounds) == ((3, 6, 7), (6, 7, 3), (0, 255))
    assert ss.Codec.fit(examples).format == format
    assert np.array_equal(format.as_users(format.channels_first(torch.tensor(examples))), examples)


def test_a_transform_has_a_plain_format_and_measures_distances_in_the_datas_own_values():
    class Log(ss.TransformCodec):
        def transform(self, values):
            return values.log()

        def inverse(self, z):
            return z.exp()

    examples = np.random.default_rng(0).lognormal(size=(50, 2))
    codec = Log().fitted_to(examples)
    assert type(codec.format) is Format
    assert torch.equal(codec.standardise(examples), ss.Codec.fit(examples).encode(examples))
    assert not torch.allclose(codec.standardise(examples), codec.encode(examples))
