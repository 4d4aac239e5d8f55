"""Quicker training: how good the samples are after a fixed time."""

from functools import partial

import numpy as np
import torch

import sigmaspace as ss
from bench import data, peer
from bench.page import DEVICE, PICTURES, SCRATCH, Row, plot
from sigmaspace.arrays.metrics import features
from sigmaspace.arrays.pictures import channels_last, contact_sheet
from sigmaspace.scoring import metrics, wasserstein
from sigmaspace.training.run_folder import RunFolder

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
    return model, int(RunFolder(SCRATCH / name).log.rows()[-1]["examples"])


def race(name: str, images: np.ndarray, test: np.ndarray) -> list[Row]:
    judge, rows, lines, shown = Judge(test, COUNT), [], {"sigmaspace": {}, "diffusers": {}}, []
    for program, seconds in [(program, seconds) for seconds in (30, 300) for program in lines]:
        if program == "diffusers":
            samples, seen = peer.Peer(peer.FOR_SMALL_PICTURES, DEVICE).train_and_sample(images, seconds, COUNT, EVALS)
        else:
            model, seen = trained(f"{name}-{seconds}", images, seconds)
            samples = model.sample(COUNT, evals=EVALS, seed=0)
        rows.append({"Trained by": f"{program}, {seconds} s", "Images seen": f"{seen:,}", **judge(samples)})
        lines[program][seconds] = float(rows[-1]["Frechet distance"])
        shown.append(samples[:16])
    real = torch.tensor(images[:COUNT])
    plot(f"training-{name}", lines, "seconds of training", "Frechet distance in DINOv2's features")
    pixels = channels_last(torch.cat([*shown, real[:16]]), judge.codec.format)
    contact_sheet(pixels, 16).save(PICTURES / f"trained-{name}.png")
    return [*rows, {"Trained by": "real training images", "Images seen": "", **judge(real)}]


def beside_diffusers() -> list[Row]:
    return race("grey", *data.fashion())


def in_colour() -> list[Row]:
    return race("colour", *data.crops())


def on_flowers(count: int = 400) -> list[Row]:
    """The picture has each model's first samples, and no real photograph, since those are their photographers'."""
    photographs = data.flowers()
    if photographs is None:
        return []
    images, test = photographs
    judge = Judge(test, len(test))
    rows = []
    shown = []
    for seconds in (60, 300):
        model, _ = trained(f"flowers-{seconds}", images, seconds, flip=True)
        ours = model.sample(count, evals=EVALS, seed=0)
        theirs, _ = peer.Peer(peer.FOR_PHOTOGRAPHS, DEVICE, flip=True).train_and_sample(images, seconds, count, EVALS)
        for program, samples in {"sigmaspace": ours, "diffusers": theirs}.items():
            rows.append({"Trained by": f"{program}, {seconds} s", **judge(samples)})
            shown.append(samples[:8])
    contact_sheet(torch.cat(shown).numpy(), 8).save(PICTURES / "trained-flowers.jpg", quality=92, subsampling=0)
    return [*rows, {"Trained by": "real training images", **judge(torch.tensor(images[:count]))}]


def distilling(seconds: float = 300) -> list[Row]:
    """The teacher is that of the race on grey images, if that has been run."""
    images, test = data.fashion()
    teacher = ss.train(images, SCRATCH / f"grey-{seconds}", minutes=seconds / 60, quiet=True)
    student = ss.distill(teacher, out=SCRATCH / "distilled", minutes=seconds / 60, overwrite=True, quiet=True)
    flow_map, _ = trained("meanflow", images, 2 * seconds, recipe="meanflow")
    samples = {f"trained, {evals} NFE": teacher.sample(COUNT, evals=evals, seed=0) for evals in (1, 2, 4)}
    samples |= {f"distilled, {evals} NFE": student.sample(COUNT, evals=evals, seed=0) for evals in (1, 2)}
    samples |= {f"MeanFlow, {evals} NFE": flow_map.sample(COUNT, evals=evals, seed=0) for evals in (1, 2)}
    judge, shown = Judge(test, COUNT), torch.cat([made[:16] for made in samples.values()])
    contact_sheet(channels_last(shown, judge.codec.format), 16).save(PICTURES / "distilled.png")
    return [{"Model": name, **judge(made)} for name, made in samples.items()]


def defaults(seconds: float = 60, count: int = 500) -> list[Row]:
    """One choice changed at a time, on colour data that the rules were not made on."""
    images, test = data.crops()
    judge, train = Judge(test, count), partial(trained, images=images, seconds=seconds)
    models = {"the defaults": train("crops")[0]}
    chosen = RunFolder(SCRATCH / "crops").read_record()
    rate = chosen.settings["lr"]
    changes = {"preconditioning": "edm", "lr": 2 * rate, "net": "unet", "optimizer": "adam"}
    models |= {f"`--{flag} {value}`": train(f"crops-{flag}", **{flag: value})[0] for flag, value in changes.items()}
    samples = {f"sigmaspace, {name}": model.sample(count, evals=EVALS, seed=0) for name, model in models.items()}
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
