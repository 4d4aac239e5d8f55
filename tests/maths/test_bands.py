import pytest
from exact import normal
from torch.testing import assert_close

from sigmaspace.maths.bands import Bands


@pytest.mark.parametrize("shape", [(5,), (2, 9), (3, 6, 7), (1, 4, 4, 5)])
def test_the_bands_are_an_orthogonal_basis(shape):
    x = normal(20, *shape).float()
    bands = Bands.fit(x)
    assert_close(bands.analyse(x).norm(dim=1), x.flatten(1).norm(dim=1))
    assert_close(bands.synthesise(bands.analyse(x)), x)
