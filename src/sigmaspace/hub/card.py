"""A model card: how to use a model, its samples, its figures and its settings.

All that it shows is chosen by name, so that no path and no training example reaches it.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sigmaspace.arrays.pictures import is_picture
from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.errors import InputError, notify
from sigmaspace.hub.card_samples import (
    PICTURE,
    card_job,
    guidance_in_words,
    has_picture,
    keyword_of,
    samples_section,
)
from sigmaspace.hub.markdown import table, text
from sigmaspace.model import summary
from sigmaspace.model.base import BaseModel
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import declared
from sigmaspace.options.scoring import measure_title
from sigmaspace.options.sharing import CardOptions
from sigmaspace.options.training import TrainOptions
from sigmaspace.registry import plugins_in
from sigmaspace.store import tensorfile
from sigmaspace.store.run_record import last_figures, read_record, run_of

#: The only settings of a run that are shown as text. Other text may name a file.
NAMED_SETTINGS = ("recipe", "optimizer", "precision")
LOGGED = {
    "step": "steps",
    "examples": "examples seen",
    "seconds": "seconds of training",
    "loss": "training loss",
    "held_out_loss": "held-out loss",
}


class Card:
    """It checks its options at once, and samples only when it is written."""

    def __init__(
        self, model: BaseModel, description: Mapping[str, Any], samplers: Sequence[TunedSampler], options: CardOptions
    ) -> None:
        self.model, self.description, self.samplers = model, description, samplers
        self.license, self.run = options.get("license"), run_of(model)
        self.evaluation, copies = _evaluation(options["evaluation"]) if "evaluation" in options else ([], False)
        if copies and "n" not in options:
            notify("The card has no samples, since the evaluation found that they copy training examples.")
            options = options | {"n": 0}
        self.job = card_job(model, options)
        self.plugins = plugins_in(description)
        if self.plugins:
            notify(f"The model needs {summary.some(self.plugins)} to open, and no code is pushed. Share that too.")
        #: The other files that `write` puts beside the card.
        self.attachments = [PICTURE] if self.job and has_picture(self.job) else []

    def write(self, path: Path, source: str) -> None:
        """`source` is what `load` will be given."""
        sections = {
            "Use": self._use(source),
            "Samples": samples_section(self.job, path.parent) if self.job else [],
            "Evaluation": self.evaluation,
            "Tuned samplers": self._tuned(),
            "Model": [table(["Part", "Choice"], self._parts())],
            "Training": self._training(),
        }
        title = text(source.partition("@")[0].partition("/")[2])
        paragraphs = [f"---\n{self._metadata()}\n---", f"# {title}", "A diffusion model, for the library sigmaspace."]
        paragraphs += [one for heading, body in sections.items() if body for one in (f"## {heading}", *body)]
        path.write_bytes(("\n\n".join(paragraphs) + "\n").encode())

    def _metadata(self) -> str:
        from huggingface_hub import ModelCardData

        format, conditions = self.model.codec.format, self.model.conditioners.from_data
        tasks: dict[tuple[str, ...], str] = (
            {(): "unconditional-image-generation", (TEXT,): "text-to-image"} if is_picture(format) else {}
        )
        task = tasks.get(tuple(name for name in conditions if name != LABEL))
        tags = ["diffusion", *["tabular", "synthetic-data"] * (len(format.shape) == 1)]
        return ModelCardData(library_name="sigmaspace", pipeline_tag=task, tags=tags, license=self.license).to_yaml()

    def _use(self, source: str) -> list[str]:
        """A `repr` is one line, so it cannot end the block of code."""
        loading, sampling, notes = [repr(source)], ["4"], []
        if self.plugins:
            loading.append(f"plugin={self.plugins!r}")
            notes.append(f"It needs its author's code in {text(', '.join(self.plugins))}, which is not here.")
        if name := self.description["network"].get("class"):
            loading.append("network=network")
            notes.append(f"The network must be an instance of its author's class {text(name)}, which is not here.")
        if self.model.classes:
            sampling.append(f"label={self.model.classes.names[0]!r}")
        given = self.job.conditioning.given if self.job else {}
        keywords = {keyword_of(self.model, name) for name in self.model.conditioners.from_data if name != LABEL}
        for keyword in sorted(keywords):
            value = repr(str(given.get(TEXT, ["your prompt"])[0])) if keyword == "prompt" else keyword
            sampling.append(f"{keyword}={value}")
        notes += [
            f"It fetches its {part.title}, {text(part.reference.place)}, from the Hub."
            for part in self.model.pretrained
        ]
        code = f"model = ss.load({', '.join(loading)})\nsamples = model.sample({', '.join(sampling)})"
        return [f"```python\nimport sigmaspace as ss\n\n{code}\n```", *notes]

    def _tuned(self) -> list[str]:
        rows = [
            (
                one.evals,
                guidance_in_words(one.purpose["guidance"]),
                *(f"{one.report[kind]['error']:.4f}" for kind in ("tuned", "untuned")),
            )
            for one in sorted(self.samplers, key=lambda one: one.evals)
        ]
        about = "`sample(evals=...)` uses these. The error is the distance from the converged ODE's sample."
        return [about, table(["Evaluations (NFE)", "Guidance", "Error", "Error untuned"], rows)] if rows else []

    def _parts(self) -> list[tuple[str, str]]:
        model, format = self.model, self.model.codec.format
        choices = {name: getattr(model, name) for name in ("schedule", "objective")}
        choices["preconditioning"] = model.denoiser.preconditioning
        parts = {
            "data": f"{len(format.names)} columns: {summary.some(format.names)}"
            if format.names
            else f"{summary.by(format.data_shape)} {format.dtype}",
            "codec": model.codec is not format and f"{summary.choice(model.codec)}, to {summary.by(model.codec.shape)}",
            **{name: summary.conditioner(model.conditioners[name]) for name in model.conditioners.from_data},
            "network": summary.network(model),
            **{name: summary.choice(choice) for name, choice in choices.items() if choice is not None},
            "sampler": str(model.sampler),
            "guidance": model.guidance is not None and summary.guidance(model.guidance),
            "post-hoc EMA length": model.ema is not None and f"{model.ema:g}",
        }
        return [(name, words) for name, words in parts.items() if isinstance(words, str)]

    def _training(self) -> list[str]:
        if not self.run:
            return []
        logged, settings = last_figures(self.run), read_record(self.run)["settings"]
        figures = [(title, _number(logged[name])) for name, title in LOGGED.items() if name in logged]
        shown = [
            (name, _number(value) if isinstance(value, float) else value)
            for name in declared(TrainOptions)
            if isinstance(value := settings.get(name), int | float)
            or (name in NAMED_SETTINGS and isinstance(value, str))
        ]
        return [*([table(["At the end", "Value"], figures)] if figures else []), table(["Setting", "Value"], shown)]


def _evaluation(given: Any) -> tuple[list[str], bool]:
    """The paragraphs, and whether the model copies its data. Notes are left out, since they may name files."""
    try:
        result = json.loads(Path(given).read_bytes()) if isinstance(given, str | os.PathLike) else given.as_json()
        extractor = _without_folders(result["extractor"])

        def counts(of: Mapping[str, Any]) -> str:
            return f"{of['samples']:,} samples against {of['real_examples']:,} real examples, in {extractor}."

        paragraphs = []
        if standard := result.get("standard"):
            headline = f"**{text(standard['measure'])} {standard['value']:.2f}**, from {text(counts(standard))}"
            paragraphs.append(" ".join([headline, *map(text, standard["warnings"])]))
        rows = [
            (measure_title(key), _number(one), _number(result["floor"][key])) for key, one in result["scores"].items()
        ]
        paragraphs += [
            f"From {text(counts(result))} Beside each figure is what as many other real examples score.",
            table(["Measure", "Model", "Real data"], rows),
        ]
        copies = bool(result["memorising"] and result["memorising"]["flagged"])
    except (OSError, *tensorfile.MALFORMED) as error:
        raise InputError(
            f"--evaluation must be the result of evaluate, or a file of what evaluate --json printed ({error!r})."
        ) from error
    return paragraphs + ["The check for memorisation found copies of training examples."] * copies, copies


def _without_folders(extractor: str) -> str:
    """An extractor may be a file or a folder of the user's, unless it is one of the published DINOv2 models."""
    if re.fullmatch(r"facebook/[\w.-]+ at \d+ pixels", extractor):
        return extractor
    return re.split(r"[/\\]", re.sub(r"[/\\]+ at ", " at ", extractor))[-1]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
