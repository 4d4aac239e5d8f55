"""`Model`: what is trained, saved, loaded and sampled."""

import os
from pathlib import Path
from typing import Any, Unpack

from torch import Tensor

from sigmaspace.api import sampling
from sigmaspace.editing import edits
from sigmaspace.editing.sizes import groups_to_edit
from sigmaspace.files.outputs import require_writable
from sigmaspace.hub.pushing import push
from sigmaspace.modality import Modality
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import save_model
from sigmaspace.model.summary import model_summary
from sigmaspace.options.declaration import accepts
from sigmaspace.options.restoring import RestoreOptions
from sigmaspace.options.sampling import EditOptions, InpaintOptions, InvertOptions, SampleOptions
from sigmaspace.options.sharing import PushOptions
from sigmaspace.reading.kinds import modality_for_format
from sigmaspace.reading.sizes import only_group
from sigmaspace.restoring.restoration import Restoration, restore
from sigmaspace.sampling.seeding import with_seed


class Model(BaseModel):
    """A denoiser with all that is needed to use it: a codec, conditioners, a prior and a default sampler.

    `train` and `load` return one. Build one yourself only for a training loop of your own. Each
    argument is then an attribute of the same name.

    Args:
        denoiser: D(x, sigma, **condition), in the model's space. Only a `Denoiser` can be saved.
        codec: the map between the user's data and the model's space.
        conditioners: the conditioner of each condition, by its name. That of the class is "label".
        prior: the distribution that sampling starts from. The default is isotropic.
        sigma_data: the root mean square of the standardised data.
        sampler: the default sampler.
        paper_sampler: the sampler of the paper that the model follows.
        schedule: the noise schedule that it was trained on, if that is known.
        objective: the loss that it was trained with, if that is known.
        guidance: what sampling is guided by when it is given no `guidance`.
        modality: the kind of its data. The default is the built-in kind that suits the codec.
    """

    @property
    def modality(self) -> Modality:
        """The kind of its data. Unless one was given, it is the built-in kind that suits the codec."""
        return self._modality or modality_for_format(self.codec.format)

    @modality.setter
    def modality(self, modality: Modality | None) -> None:
        self._modality = modality

    @accepts(SampleOptions)
    def sample(self, n: int | None = None, **options: Unpack[SampleOptions]) -> Any:
        """Draw samples, and return them as a tensor on the CPU, in the data's own units, type and layout.

        The rows of a table are a DataFrame, unless every column holds plain numbers.

        Args:
            n: how many. The default is 16, or one for each of the conditions or noises that are given.
        """
        seeded = with_seed(self, options)
        if options.get("trajectory"):
            return sampling.sample_trajectory(self, n, seeded)
        plan = only_group(sampling.plan_samples(self, n, seeded))
        return sampling.collect(self, plan.pending, options.get("frame"))

    @accepts(InvertOptions)
    def invert(self, examples: Any, **options: Unpack[InvertOptions]) -> Tensor:
        """Return the unit noise that the probability-flow ODE turns into these examples (as in DDIM inversion).

        The solver is heun unless another is given. With the same options,
        `sample(noise=noise, solver="heun", clamp=False)` gives the examples back. The default seed of both is 0.
        """
        return sampling.invert(self, examples, options)

    @accepts(RestoreOptions)
    def restore(self, measurement: Any, **options: Unpack[RestoreOptions]) -> Restoration:
        """Denoise, deblur, enlarge or fill in measurements of any size, by sampling their posterior.

        A measurement is A(y) + noise_std * noise, where the options say what A is. The result has the `samples`,
        their `mean` and `std`, and their `misfit` to the measurement.

        Args:
            measurement: an array [N, ...] in the data's own units and layout, which may be floats, or a path.
                Values that are NaN were not measured.
        """
        return restore(self, measurement, with_seed(self, options))

    @accepts(InpaintOptions)
    def inpaint(self, examples: Any, mask: Any = None, **options: Unpack[InpaintOptions]) -> Any:
        """Inpaint images, or impute the missing cells of a table. The known values come back unchanged.

        The result holds `n` samples for the first example, then `n` for the second, and so on.

        Args:
            examples: an array, a DataFrame or a path. Values that are NaN or empty are sampled.
            mask: an array or an image that is true or white where further values are to be sampled.
        """
        model, source, chosen = only_group(groups_to_edit(self, examples, with_seed(self, options)))
        return sampling.collect(self, edits.inpaint(model, source, mask, chosen), options.get("frame"))

    @accepts(EditOptions)
    def sdedit(self, examples: Any, strength: float = 0.5, **options: Unpack[EditOptions]) -> Any:
        """Make variations of examples by adding noise and denoising (SDEdit; Meng et al. 2022, arXiv 2108.01073).

        Args:
            examples: an array, or a path.
            strength: how far up the range of ln(sigma) the noise reaches, from near 0 to 1.
        """
        model, source, chosen = only_group(groups_to_edit(self, examples, with_seed(self, options)))
        return sampling.collect(self, edits.sdedit(model, source, strength, chosen), options.get("frame"))

    @accepts(EditOptions)
    def interpolate(self, first: Any, last: Any, **options: Unpack[EditOptions]) -> Any:  # type: ignore[misc]
        """Invert both ends to noise, and sample from `n` points on the arc between them, the ends included."""
        model, source, chosen = only_group(groups_to_edit(self, first, with_seed(self, options)))
        return sampling.collect(self, edits.interpolate(model, source, last, chosen), options.get("frame"))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to one safetensors file, which `load` opens.

        With `overwrite` it may replace the file that it was loaded from, but never a run's files or its data.
        """
        require_writable(Path(path), overwrite, self._other_inputs)
        save_model(self, Path(path))

    @accepts(PushOptions)
    def push_to_hub(self, repo_id: str, **options: Unpack[PushOptions]) -> str:
        """Upload the model, its tuned samplers and a model card to the Hugging Face Hub, and return the address.

        `load(repo_id)` then opens it. The card shows its settings, its run's figures and new samples.

        Args:
            repo_id: the repository, as "user/name", or as "name" for one of your own. It is made if it is missing.
        """
        return push(self, repo_id, options)

    def __repr__(self) -> str:
        return model_summary(self)
