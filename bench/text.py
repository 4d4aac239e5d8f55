"""Following captions: Fashion-MNIST in three colours, and pairs of colour and garment that training never showed."""

import itertools

import numpy as np
import torch
from torch import nn

import sigmaspace as ss
from bench.data import FASHION
from bench.page import PICTURES, SCRATCH, Row
from sigmaspace.data.arrays import read_array
from sigmaspace.data.pictures import contact_sheet

GARMENTS = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
COLOURS = {"red": (1.0, 0.15, 0.15), "green": (0.15, 1.0, 0.15), "blue": (0.15, 0.15, 1.0)}
#: Each garment is never shown in one of the colours.
UNSEEN = [(garment % len(COLOURS), garment) for garment in range(len(GARMENTS))]
SEEN = [pair for pair in itertools.product(range(len(COLOURS)), range(len(GARMENTS))) if pair not in UNSEEN]
EACH, GUIDANCE = 50, 3


def caption(colour: int, garment: int) -> str:
    return f"a {[*COLOURS][colour]} {GARMENTS[garment]}"


def tinted(images: np.ndarray, colours: np.ndarray) -> np.ndarray:
    return (images[..., None] * np.array([*COLOURS.values()], np.float32)[colours, None, None]).round().astype(np.uint8)


def fashion(split: str) -> tuple[np.ndarray, np.ndarray]:
    return tuple(read_array(FASHION / f"{split}-{name}-ubyte.gz") for name in ("images-idx3", "labels-idx1"))


class Judge:
    """The colour is the brightest channel. The garment is what a small CNN, trained on grey images, sees in that."""

    def __init__(self, images: np.ndarray, garments: np.ndarray) -> None:
        torch.manual_seed(0)
        stages = [
            (nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
            for a, b in ((1, 16), (16, 32))
        ]
        self.network = nn.Sequential(
            *itertools.chain(*stages), nn.Flatten(), nn.Linear(32 * 49, 128), nn.ReLU(), nn.Linear(128, 10)
        )
        x, y = torch.tensor(images)[:, None] / 255, torch.tensor(garments).long()
        batches = torch.cat([torch.randperm(len(x)) for _ in range(2)]).split(128)
        optimizer = torch.optim.Adam(self.network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, len(batches))
        for rows in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(self.network(x[rows]), y[rows]).backward()
            optimizer.step()
            schedule.step()
        self.network.eval()

    @torch.no_grad()
    def __call__(self, pictures: torch.Tensor, pairs: np.ndarray) -> Row:
        colour = pictures.float().sum((1, 2)).argmax(1).numpy() == pairs[:, 0]
        garment = self.network(pictures.amax(-1)[:, None] / 255).argmax(1).numpy() == pairs[:, 1]
        found = {"Colour": colour, "Garment": garment, "Both": colour & garment}
        return {name: f"{right.mean():.1%}" for name, right in found.items()}


def trained(minutes: float, name: str = "tinted", **options: object) -> ss.Model:
    images, garments = fashion("train")
    colours = (garments + np.random.default_rng(0).integers(1, len(COLOURS), len(images))) % len(COLOURS)
    captions = {"text": [caption(*pair) for pair in zip(colours, garments, strict=True)]}
    options = {"text_encoder": "google-t5/t5-small", "overwrite": True, "quiet": True, "minutes": minutes} | options
    return ss.train(tinted(images, colours), SCRATCH / name, condition=captions, **options)


def sampled(model: ss.Model, pairs: np.ndarray, **options: object) -> torch.Tensor:
    return model.sample(prompt=[caption(*pair) for pair in pairs], seed=0, **options)


def measure() -> list[Row]:
    model, judge, (images, garments) = trained(5), Judge(*fashion("train")), fashion("t10k")
    unseen, seen = np.tile(UNSEEN, (EACH, 1)), np.tile(SEEN, (EACH // 2, 1))
    jobs = {
        f"unseen pairs, `--guidance {GUIDANCE}`": (unseen, GUIDANCE),
        "unseen pairs, unguided": (unseen, 1),
        f"seen pairs, `--guidance {GUIDANCE}`": (seen, GUIDANCE),
    }
    samples = {name: sampled(model, pairs, guidance=weight) for name, (pairs, weight) in jobs.items()}
    contact_sheet(next(iter(samples.values()))[: 4 * len(UNSEEN)].numpy(), len(UNSEEN)).save(
        PICTURES / "unseen-pairs.png"
    )
    rows = [{"Samples": name, **judge(samples[name], pairs)} for name, (pairs, _) in jobs.items()]
    real = np.array(UNSEEN)[garments]
    return [*rows, {"Samples": "real test images", **judge(torch.tensor(tinted(images, real[:, 0])), real)}]
