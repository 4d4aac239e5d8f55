"""Defaults that suit the data and the other choices. Budgets are in steps, so no figure depends on speed."""

import numpy as np
from scipy import stats
from sklearn.neighbors import KNeighborsClassifier

import sigmaspace as ss
from bench import data
from bench.page import SCRATCH, Row
from sigmaspace.arrays.formats.array_files import read_array

PREDICTIONS = ("edm", "v", "flow", "epsilon", "score", "scaled-score", "x0")
NOISE = 0.3


def trained(name: str, examples: np.ndarray, **options: object) -> ss.Model:
    return ss.train(examples, SCRATCH / name, overwrite=True, quiet=True, snapshots=0, **options)


def bounds(steps: int = 1000, count: int = 10_000) -> list[Row]:
    """A uniform parameter is observed with Gaussian noise, so its posterior is a truncated Gaussian."""
    random = np.random.default_rng(0)
    theta = random.uniform(-1, 1, (count, 5))
    model = trained("bounds", theta, condition=theta + NOISE * random.normal(size=theta.shape), steps=steps)
    rows = []
    for observed in (0.7, 1.0, 1.3):
        samples = model.sample(count, condition=np.array([[observed, 0, 0, 0, 0]]), seed=0)[:, 0].numpy()
        truth = stats.truncnorm((-1 - observed) / NOISE, (1 - observed) / NOISE, observed, NOISE)
        rows.append(
            {
                "Observed": f"{observed}",
                "On the bound": f"{(samples >= theta[:, 0].max()).mean():.1%}",
                "Above 0.95": f"{(samples > 0.95).mean():.1%}",
                "Truly above 0.95": f"{truth.sf(0.95):.1%}",
            }
        )
    return rows


def fine_tuning(steps: int = 300) -> list[Row]:
    """A model of crops of four photographs is tuned on crops of stained tissue."""
    import skimage.data

    random = np.random.default_rng(0)

    def crops(name: str, count: int) -> np.ndarray:
        picture = getattr(skimage.data, name)()
        corners = random.integers(np.array(picture.shape[:2]) - data.SIDE, size=(count, 2))
        return np.stack([picture[top : top + data.SIDE, left : left + data.SIDE] for top, left in corners])

    *others, stained = data.PHOTOGRAPHS
    base = trained("before-tuning", np.concatenate([crops(name, 1000) for name in others]), steps=steps, batch=8)
    tissue = crops(stained, 1000)
    models = {"Before fine-tuning": base}
    for count in (10, 1000):
        models[f"Tuned on {count:,} crops"] = trained("tuned", tissue[:count], init=base, steps=steps // 3, batch=8)
    pictures = {name: model.sample(64, seed=0).numpy() for name, model in models.items()} | {"The tissue": tissue}
    return [
        {"Pictures": name, "Green-magenta spread": f"{(some @ [-0.5, 1, -0.5]).std():.1f}"}
        for name, some in pictures.items()
    ]


def predictions(steps: int = 600) -> list[Row]:
    """How often a sample is of the class that was asked for, among five garments at 14x14."""
    images = data.fashion()[0][:12_000].reshape(-1, 14, 2, 14, 2).mean((2, 4)).round().astype(np.uint8)
    labels = np.array(read_array(data.FASHION / "train-labels-idx1-ubyte.gz"))[: len(images)]
    is_kept = np.isin(labels, garments := [0, 1, 7, 8, 9])
    images, labels = images[is_kept], labels[is_kept]
    classifier = KNeighborsClassifier().fit(images.reshape(len(images), -1), labels)
    asked, rows = np.repeat(garments, 40), []
    for name in PREDICTIONS:
        model = trained(name, images, labels=labels, preconditioning=name, steps=steps, batch=16, net="unet:width=16")
        samples = model.sample(len(asked), label=list(map(str, asked)), seed=0).flatten(1).numpy()
        rows.append({"`--preconditioning`": name, "Right class": f"{classifier.score(samples, asked):.0%}"})
    return rows
