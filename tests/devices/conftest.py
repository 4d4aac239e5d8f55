import functools

import pytest
import tiny


@pytest.fixture(scope="module", autouse=True)
def less_work(brief_validation):
    """Shrinks a bound's pilot estimate, whose size has no option."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sigmaspace.scoring.bound.PILOT_ELEMENTS", 2**7)
        yield


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """`saved(name)` is the folder of a model that was made on the CPU: a recipe's, or "ddpm" for an imported one."""

    @functools.cache
    def saved(name, table=False):
        folder = tmp_path_factory.mktemp(name)
        if name == "ddpm":
            pytest.importorskip("diffusers")
            tiny.save_ddpm(folder)
        else:
            tiny.train(tiny.TABLE if table else tiny.IMAGES, folder, recipe=name, device="cpu")
        return folder

    return saved
