"""The pictures of the manual's task pages. `python -m bench.pictures` redraws them."""

import argparse
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure, FigureBase
from PIL import Image

import sigmaspace as ss
from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.cli.demo import CLOTHES

ROOT = Path(__file__).parents[1]
PICTURES, FASHION = ROOT / "docs/pictures", Path(str(files("sigmaspace") / "fashion"))
#: This many images are not trained on, so that the edits and the likelihoods are of new examples.
HELD_OUT = 200
COLUMNS, INCHES, DPI = 10, 0.56, 100
Rows = dict[str, np.ndarray | torch.Tensor]


def save(name: str, figure: Figure, colours: int = 32) -> None:
    figure.savefig(path := PICTURES / f"{name}.png", dpi=DPI, bbox_inches="tight")
    Image.open(path).convert("RGB").quantize(colours).save(path, optimize=True)


def draw(panel: FigureBase, title: str, rows: Rows) -> None:
    axes = panel.subplots()
    axes.imshow(np.vstack([np.hstack(list(np.asarray(row))) for row in rows.values()]), "gray", vmin=0, vmax=255)
    axes.set(xticks=[], yticks=28 * np.arange(len(rows)) + 14, yticklabels=list(rows), title=title)
    axes.tick_params(length=0)


def sheet(name: str, title: str, rows: Rows) -> None:
    """Rows of images, each with its label."""
    figure = Figure(figsize=(INCHES * COLUMNS, INCHES * len(rows)))
    figure.subplots_adjust(0, 0, 1, 1)
    draw(figure, title, rows)
    save(name, figure)


def sampling(model: ss.Model) -> None:
    rows = {f"{evals} NFE": model.sample(label=CLOTHES, evals=evals, seed=0) for evals in (1, 2, 4, 10, 20)}
    sheet("nfe", "The same noise with more function evaluations", rows)

    rows = {
        f"weight {weight}": model.sample(COLUMNS, label="sandal", guidance=weight, seed=0) for weight in (0, 1, 2, 4)
    }
    sheet("guidance", 'Classifier-free guidance towards the class "sandal"', rows)

    def brightness(images: torch.Tensor) -> torch.Tensor:
        return images.flatten(1).mean(1) / 255

    rewards = {"weight -40": -40, "no reward": 0, "weight 40": 40}
    rows = {
        name: model.sample(label=CLOTHES, guidance=ss.guidance.Reward(brightness, weight), evals=40, seed=0)
        for name, weight in rewards.items()
    }
    sheet("reward", "Guidance by a reward: the mean brightness", rows)


def editing(model: ss.Model, images: np.ndarray) -> None:
    mask = np.zeros((28, 28), bool)
    mask[:, 14:] = True
    made = model.inpaint(images, mask, n=2, seed=0)
    rows = {
        "original": images,
        "known half": np.where(mask, 128, images),
        "sample 1": made[::2],
        "sample 2": made[1::2],
    }
    sheet("inpainting", "Inpainting the right half", rows)

    rows = {f"strength {strength}": model.sdedit(images, strength, seed=0) for strength in (0.3, 0.5, 0.7)}
    sheet("sdedit", "Variations by SDEdit", {"original": images} | rows)

    pairs = {f"{CLOTHES[a]} to {CLOTHES[b]}": (images[[a]], images[[b]]) for a, b in ((7, 9), (0, 3), (1, 8))}
    rows = {name: model.interpolate(*ends, n=COLUMNS, seed=0) for name, ends in pairs.items()}
    sheet("interpolation", "Interpolation between two real images", rows)


def likelihood(model: ss.Model, images: np.ndarray, labels: list[str]) -> None:
    scores = ss.likelihood(model, images, labels=labels, rank=True, max_draws=64).per_example
    ranked = images[np.argsort([row["bits_per_dim"] for row in scores])]
    rows = {"most likely": ranked[:COLUMNS], "least likely": ranked[::-1][:COLUMNS]}
    sheet("likelihood", f"{len(images)} held-out images, ranked by their ELBO", rows)


def table(runs: Path) -> None:
    random = np.random.default_rng(0)
    angle = random.uniform(0, 2 * np.pi, 2000)
    real = np.stack([50 + 20 * np.sin(angle), 3 + np.sin(2 * angle)], 1) + random.normal(0, [0.8, 0.04], (2000, 2))
    made = ss.train(real, runs / "table", steps=1500).sample(len(real), seed=0).numpy()
    figure = Figure(figsize=(6.4, 2.7), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, rows, title, colour in zip(
        panels, (real, made), ("Real rows", "Sampled rows"), ("C0", "C1"), strict=True
    ):
        axes.scatter(*rows.T, s=3, c=colour, linewidths=0)
        axes.set(title=title, xlabel="first column", ylabel="second column")
        axes.label_outer()
    save("table", figure, colours=64)


def main() -> None:
    parser = argparse.ArgumentParser("bench.pictures", description=__doc__)
    parser.add_argument("--runs", type=Path, default=ROOT / "build/pictures", help="Where the models are kept.")
    runs = parser.parse_args().runs
    images = np.array(read_array(FASHION / "images-idx3-ubyte.gz"))
    labels = [CLOTHES[index] for index in read_array(FASHION / "labels-idx1-ubyte.gz")]
    model = ss.train(images[HELD_OUT:], runs / "fashion", labels=labels[HELD_OUT:], steps=1600, batch=64)
    sampling(model)
    editing(model, images[[labels.index(name) for name in CLOTHES]])
    likelihood(model, images[:HELD_OUT], labels[:HELD_OUT])
    table(runs)


if __name__ == "__main__":
    main()
