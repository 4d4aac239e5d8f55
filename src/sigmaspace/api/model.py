"""`Model`: what is trained, saved, loaded and sampled."""

import os
from pathlib import Path
from typing import Any, Self, Unpack

import torch
from torch import Tensor

from sigmaspace.api import own_loop, sampling
from sigmaspace.api.log_prob import log_prob
from sigmaspace.editing import edits
from sigmaspace.editing.sizes import groups_to_edit
from sigmaspace.files.outputs import require_writable
from sigmaspace.hub.pushing import push
from sigmaspace.maths.ema import DEFAULT_SIGMA_REL
from sigmaspace.maths.objectives import TrainingState
from sigmaspace.modality import Modality
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import save_model
from sigmaspace.model.summary import model_summary
from sigmaspace.options.declaration import accepts
from sigmaspace.options.restoring import RestoreOptions
from sigmaspace.options.sampling import EditOptions, InpaintOptions, InvertOptions, SampleOptions
from sigmaspace.options.sharing import PushOptions
from sigmaspace.options.training import TrainOptions
from sigmaspace.reading.kinds import modality_for_format
from sigmaspace.reading.sizes import only_group
from sigmaspace.restoring.restoration import Restoration, restore
from sigmaspace.sampling.seeding import with_seed
from sigmaspace.training.plan import Plan


class Model(BaseModel):
    """A denoiser with all that is needed to use it: a codec, conditioners, a prior and a default sampler.

    `train` and `load` return one, and `Model.for_data` makes one for a training loop of your own. To put one together
    by hand, give its parts, or their names. Each is then an attribute of the same name.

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
        coupling: what paired its examples with their noise, if that was not independent.
        guidance: what sampling is guided by when it is given no `guidance`.
        modality: the kind of its data. The default is the built-in kind that suits the codec.
    """

    #: What `for_data` chose for its training, such as the `batch`, the `lr` and the `label_dropout`.
    plan: Plan | None = None

    @classmethod
    @accepts(TrainOptions)
    def for_data(cls, data: Any, **options: Unpack[TrainOptions]) -> Self:
        """Return the untrained model that `train` would start from, for a training loop of your own.

        Its codec, its conditioners and its mixture are fitted to the data. The network and the learning rate are sized
        for the budget, so give the `steps` and the `batch` of your loop. Options for saving, and those that change how
        `train`'s own loop runs, are refused.

        Args:
            data: anything that `train` reads.
        """
        model, plan = own_loop.model_for_data(cls, data, options)
        model.plan = plan
        return model

    @property
    def planned_ema_length(self) -> float:
        """The default of `EMA`."""
        return self.plan.ema if self.plan else DEFAULT_SIGMA_REL

    def loss(
        self,
        examples: Any,
        label: Any = None,
        condition: Any = None,
        generator: torch.Generator | None = None,
        state: TrainingState | None = None,
    ) -> Tensor:
        """Return the objective's mean loss for a batch, as a scalar on the model's device. So does calling the model.

        In training mode, conditions are dropped and examples are flipped and augmented, as in `train`. In eval mode
        they are not.

        Args:
            examples: a tensor or an array [B, ...] in the data's own units and layout, a DataFrame, or a `Batch`.
            label: each example's class, as in the data.
            condition: each example's condition, or a dict of several.
            generator: the source of the noise. The default is torch's global one.
            state: for an objective that needs the EMA, a teacher or the progress.
        """
        return own_loop.loss(self, own_loop.as_batch(self, examples, label, condition), generator, state)

    forward = loss

    def calibrate(self, held_out: Any, label: Any = None, condition: Any = None) -> None:
        """Fit the default sampler to what the network has learnt, in place, as `train` does after its last step.

        Beside a mixture, that chooses the first noise level and the boost. For a new model of a table, it corrects how
        often each value is sampled. Others have nothing to fit. Call it on the model that you sample, `ema.average`.

        Args:
            held_out: examples that it was not trained on, in any form that `loss` takes. A boost needs 8.
            label, condition: theirs.
        """
        own_loop.calibrate(self, own_loop.as_batch(self, held_out, label, condition))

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

        The rows of a table are a DataFrame, unless every column holds plain numbers. For use in a program, see
        `generator`, `on_device` and `grad`.

        Args:
            n: how many. The default is 16, or one for each of the conditions or noises that are given.
        """
        seeded = with_seed(self, options)
        if options.get("grad") or options.get("on_device"):
            return sampling.by_condition(sampling.sample_floats(self, n, seeded), options)
        if options.get("trajectory"):
            return sampling.by_condition(sampling.sample_trajectory(self, n, seeded), options, axis=1)
        plan = only_group(sampling.plan_samples(self, n, seeded))
        return sampling.by_condition(sampling.collect(self, plan.pending, options.get("frame")), options)

    def log_prob(self, examples: Any, condition: Any = None, label: Any = None, *, seed: int = 0) -> Tensor:
        """Return ln p(example | condition) for each example, in nats, for the data's own units: [B], on the CPU.

        It is the density of the probability-flow ODE. Up to 256 values in an example, the ODE's divergence is exact.
        Beyond that it is an unbiased estimate. Integers are spread over their bins, so that the figure estimates a
        lower bound on their probability. An example well outside the model's bounds gets minus infinity.

        Args:
            examples: an array, a tensor, a DataFrame or a path.
            condition: one for each example, or one for all. Several are given as a dict.
            label: the class of each example, or one for all.
            seed: that of the estimates, where they are random.
        """
        return log_prob(self, examples, condition, label, seed)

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
