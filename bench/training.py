"""Quicker training: how good the samples are after a fixed time."""

from functools import partial

import numpy as np
import torch

import sigmaspace as ss
from bench import data, peer
from bench.page import DEVICE, PICTURES, SCRATCH, Row, plot
from sigmaspace.data.pictures import channels_last, contact_sheet
from sigmaspace.scoring import features, metrics, wasserstein
from sigmaspace.training.run_folder import Run

COUNT, EVALS = 1000, 20


class Judge:
    """Distances from test images: Frechet's in DINOv2's features, and the sliced Wasserstein one between patches."""

    def __init__(self, test: np.ndarray, count: int) -> None:
        self.codec, self.real = ss.Codec.fit(test), torch.tensor(test[:count])
        self.extract = torch.no_grad(features.extractor(None, self.codec, DEVICE))
        self.features = self.extract(self.real)

    def __call__(self, samples: torch.Tensor) -> Row:
        frechet = metrics.frechet_distance(self.extract(samples), self.features)
        patches = wasserstein.distance(self.codec.encode(samples), self.codec.encode(self.real))
        return {"Frechet distance": f"{frechet:.0f}", "Patch distance": f"{patches:.4f}"}


def trained(name: str, images: np.ndarray, seconds: float, **options: object) -> tuple[ss.Model, int]:
    """The model, and how many examples it saw."""
    model = ss.train(images, SCRATCH / name, minutes=seconds / 60, overwrite=True, quiet=True, **options)
    return model, int(Run(SCRATCH / name).log.rows()[-1]["examples"])


def beside_diffusers() -> list[Row]:
    images, test = data.fashion()
    judge, rows, lines, shown = Judge(test, COUNT), [], {"sigmaspace": {}, "diffusers": {}}, []
    for name, seconds in [(name, seconds) for name in lines for seconds in (30, 300)]:
        if name == "diffusers":
            samples, seen = peer.train_and_sample(images, seconds, COUNT, EVALS)
        else:
            model, seen = trained(f"fashion-{seconds}", images, seconds)
            samples = model.sample(COUNT, evals=EVALS)
        rows.append(
            {"Trained by": f"{name}, {seconds} s", "Images a second": f"{seen / seconds:.0f}", **judge(samples)}
        )
        lines[name][seconds] = float(rows[-1]["Frechet distance"])
        shown.append(samples[:16])
    real = torch.tensor(images[:COUNT])
    plot("training", lines, "seconds of training", "Frechet distance in DINOv2's features")
    contact_sheet(channels_last(torch.cat([*shown, real[:16]]), judge.codec), 16).save(PICTURES / "trained.png")
    return [*rows, {"Trained by": "real training images", "Images a second": "", **judge(real)}]


def defaults(seconds: float = 60, count: int = 500) -> list[Row]:
    """One choice changed at a time, on colour data that the rules were not made on."""
    images, test = data.crops()
    judge, train = Judge(test, count), partial(trained, images=images, seconds=seconds)
    models = {"the defaults": train("crops")[0]}
    chosen = Run(SCRATCH / "crops").stored()
    rate, width = chosen["settings"]["lr"], chosen["model"]["network"]["options"]["width"]
    changes = {"lr": 2 * rate, "net": f"unet:width={width + 16}", "optimizer": "adam", "weight": "learned"}
    models |= {f"`--{flag} {value}`": train(f"crops-{flag}", **{flag: value})[0] for flag, value in changes.items()}
    models["`--ema 0.15`"] = ss.load(SCRATCH / "crops", ema=0.15)
    samples = {f"sigmaspace, {name}": model.sample(count, evals=EVALS) for name, model in models.items()}
    samples["diffusers"] = peer.train_and_sample(images, seconds, count, EVALS)[0]
    samples["real training images"] = torch.tensor(images[:count])
    return [{"Trained by": name, **judge(made)} for name, made in samples.items()]


def recipes(seconds: float = 60) -> list[Row]:
    images, test = data.fashion()
    models = {name: trained(name, images, seconds, recipe=name)[0] for name in ("edm", "vp", "ve", "iddpm", "flow")}
    results = ss.study(models, SCRATCH / "study", data=test, only=["quality"], n=400, overwrite=True)["quality"]
    rows = {result["model"]: {"Recipe": result["model"]} for result in results}
    for result in results:
        rows[result["model"]][f"{result['evaluations']} evaluations"] = f"{result['distance']:.4f}"
    return list(rows.values())
