import functools

import pytest
import tiny
from emulation import suspended

from sigmaspace.scoring.bound import PilotEstimate


@pytest.fixture(scope="module", autouse=True)
def less_work(brief_validation):
    """Shrinks what has no option, and only repeats the same operators: a bound's pilot, a calibration, a study."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sigmaspace.scoring.bound.PILOT_ELEMENTS", 2**7)
        patch.setattr("sigmaspace.scoring.bound_choice.PilotEstimate", functools.partial(PilotEstimate, levels=6))
        patch.setattr("sigmaspace.mixture.calibration.LEVELS", 4)
        patch.setattr("sigmaspace.studies.processes.PATH_STEPS", 16)
        patch.setattr("sigmaspace.studies.quality.LOSS_LEVELS", 8)
        yield


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """`saved(name)` is the folder of a model that was made on the CPU: a recipe's, or "ddpm" for an imported one."""

    @functools.cache
    @suspended()
    def saved(name, table=False):
        folder = tmp_path_factory.mktemp(name)
        if name == "ddpm":
            pytest.importorskip("diffusers")
            tiny.save_ddpm(folder)
        else:
            tiny.train(tiny.TABLE if table else tiny.IMAGES, folder, recipe=name, device="cpu")
        return folder

    return saved
