"""A model card: how to use a model, its samples, its figures and its settings.

All that it shows is chosen by name, so that no path and no training example reaches it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sigmaspace.arrays.modality import Arrays
from sigmaspace.arrays.pictures import is_picture
from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.data.wording import abbreviate, shape_text
from sigmaspace.errors import notify
from sigmaspace.hub.card_evaluation import evaluation_section
from sigmaspace.hub.card_samples import (
    PICTURE_FILE,
    card_job,
    guidance_in_words,
    is_tabular,
    samples_section,
)
from sigmaspace.hub.markdown import escape, number, table
from sigmaspace.modality import modality_of
from sigmaspace.model import summary
from sigmaspace.model.base import BaseModel
from sigmaspace.model.identity import run_of
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import declared
from sigmaspace.options.sharing import CardOptions
from sigmaspace.options.training import TrainOptions
from sigmaspace.registry import plugins_in
from sigmaspace.store.run_record import RunRecord, last_figures

#: The only settings of a run that are shown as text. Other text may name a file.
TEXT_SETTINGS = ("recipe", "optimizer", "precision")
#: The columns of a run's log that are shown, and their titles.
LOGGED_FIGURES = {
    "step": "steps",
    "examples": "examples seen",
    "seconds": "seconds of training",
    "loss": "training loss",
    "held_out_loss": "held-out loss",
}


class Card:
    """It checks its options at once, and samples only when it is written. Each section is a list of paragraphs."""

    def __init__(
        self, model: BaseModel, description: Mapping[str, Any], samplers: Sequence[TunedSampler], options: CardOptions
    ) -> None:
        self.model = model
        self.description = description
        self.samplers = samplers
        self.license = options.get("license")
        self.evaluation: list[str] = []
        if "evaluation" in options:
            self.evaluation, found_copies = evaluation_section(options["evaluation"])
            if found_copies and "n" not in options:
                notify("The card has no samples, since the evaluation found that they copy training examples.")
                options = options | {"n": 0}
        self.job = card_job(model, options)
        self.plugins = plugins_in(description)
        if self.plugins:
            notify(f"The model needs {abbreviate(self.plugins)} to open, and no code is pushed. Share that too.")

    @property
    def attachments(self) -> list[str]:
        """The other files that `write` puts beside the card."""
        if self.job is None or is_tabular(self.model):
            return []
        return [PICTURE_FILE]

    def write(self, path: Path, source: str) -> None:
        """`source` is what `load` will be given, such as "user/name@branch"."""
        sections = {
            "Use": self._use_section(source),
            "Samples": samples_section(self.job, path.parent),
            "Evaluation": self.evaluation,
            "Tuned samplers": _samplers_section(self.samplers),
            "Model": _model_section(self.model),
            "Training": _training_section(self.model),
        }
        name = source.partition("@")[0].partition("/")[2]
        front_matter = f"---\n{self._metadata()}\n---"
        paragraphs = [front_matter, f"# {escape(name)}", "A diffusion model, for the library sigmaspace."]
        for heading, body in sections.items():
            if body:
                paragraphs += [f"## {heading}", *body]
        path.write_bytes(("\n\n".join(paragraphs) + "\n").encode())

    def _metadata(self) -> str:
        from huggingface_hub import ModelCardData

        tags = ["diffusion"]
        if is_tabular(self.model):
            tags += ["tabular", "synthetic-data"]
        task = _hub_task(self.model)
        return ModelCardData(library_name="sigmaspace", pipeline_tag=task, tags=tags, license=self.license).to_yaml()

    def _use_section(self, source: str) -> list[str]:
        """Each value is written as its `repr`, which is one line and so cannot end the block of code."""
        load_arguments = [repr(source)]
        notes = []
        if self.plugins:
            load_arguments.append(f"plugin={self.plugins!r}")
            notes.append(f"It needs its author's code in {escape(', '.join(self.plugins))}, which is not here.")
        own_class = self.description["network"].get("class")
        if own_class:
            load_arguments.append("network=network")
            notes.append(
                f"The network must be an instance of its author's class {escape(own_class)}, which is not here."
            )
        for encoder in self.model.pretrained:
            notes.append(f"It fetches its {encoder.title}, {escape(encoder.reference.place)}, from the Hub.")
        code = [
            "```python",
            "import sigmaspace as ss",
            "",
            f"model = ss.load({', '.join(load_arguments)})",
            f"samples = model.sample({', '.join(self._sample_arguments())})",
            "```",
        ]
        return ["\n".join(code), *notes]

    def _sample_arguments(self) -> list[str]:
        model = self.model
        arguments = ["4"]
        if model.classes:
            arguments.append(f"label={model.classes.names[0]!r}")
        keywords = {model.conditioners[name].option for name in model.conditioners.from_data if name != LABEL}
        for keyword in sorted(keywords):
            if keyword == "prompt":
                arguments.append(f"prompt={self._example_prompt()!r}")
            else:
                arguments.append(f"{keyword}={keyword}")
        return arguments

    def _example_prompt(self) -> str:
        if self.job and TEXT in self.job.conditioning.given:
            return str(self.job.conditioning.given[TEXT][0])
        return "your prompt"


def _hub_task(model: BaseModel) -> str | None:
    """Return the Hub's name for what the model does, if it has one."""
    if not isinstance(modality_of(model), Arrays) or not is_picture(model.codec.format):
        return None
    conditions = [name for name in model.conditioners.from_data if name != LABEL]
    if not conditions:
        return "unconditional-image-generation"
    if conditions == [TEXT]:
        return "text-to-image"
    return None


def _samplers_section(samplers: Sequence[TunedSampler]) -> list[str]:
    if not samplers:
        return []
    rows = []
    for sampler in sorted(samplers, key=lambda sampler: sampler.evals):
        errors = [f"{sampler.report[name]['error']:.4f}" for name in ("tuned", "untuned")]
        rows.append([sampler.evals, guidance_in_words(sampler.purpose["guidance"]), *errors])
    return [
        "`sample(evals=...)` uses these. The error is the distance from the converged ODE's sample.",
        table(["Evaluations (NFE)", "Guidance", "Error", "Error untuned"], rows),
    ]


def _model_section(model: BaseModel) -> list[str]:
    format = model.codec.format
    if format.names:
        rows = {"data": f"{len(format.names)} columns: {abbreviate(format.names)}"}
    else:
        rows = {"data": format.data_summary()}
    if isinstance(model.codec, TransformCodec):
        rows["codec"] = f"{model.codec.summary()}, to {shape_text(model.codec.shape)}"
    for name in model.conditioners.from_data:
        rows[name] = model.conditioners[name].summary()
    rows["network"] = summary.network(model)
    choices = {"schedule": model.schedule, "objective": model.objective, "preconditioning": model.preconditioning}
    for name, choice in choices.items():
        if choice is not None:
            rows[name] = summary.choice(choice)
    rows["sampler"] = str(model.sampler)
    if model.guidance is not None:
        rows["guidance"] = summary.guidance(model.guidance)
    if model.ema is not None:
        rows["post-hoc EMA length"] = f"{model.ema:g}"
    return [table(["Part", "Choice"], rows.items())]


def _training_section(model: BaseModel) -> list[str]:
    run = run_of(model)
    if run is None:
        return []
    record = RunRecord.find(run)
    if record is None:
        return []
    paragraphs = []
    logged = last_figures(run)
    figures = [(title, number(logged[name])) for name, title in LOGGED_FIGURES.items() if name in logged]
    if figures:
        paragraphs.append(table(["At the end", "Value"], figures))

    settings: dict[str, object] = {}
    for name in declared(TrainOptions):
        value = record.settings.get(name)
        if isinstance(value, float):
            settings[name] = number(value)
        elif isinstance(value, int) or (name in TEXT_SETTINGS and isinstance(value, str)):
            settings[name] = value
    paragraphs.append(table(["Setting", "Value"], settings.items()))
    return paragraphs
