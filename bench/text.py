"""Following captions: Fashion-MNIST in three colours, and pairs of colour and garment that training never showed."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

import sigmaspace as ss
from bench.data import FASHION
from bench.page import PICTURES, SCRATCH, Row
from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.arrays.pictures import contact_sheet

GARMENTS = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
COLOURS = {"red": (1.0, 0.15, 0.15), "green": (0.15, 1.0, 0.15), "blue": (0.15, 0.15, 1.0)}
COUNT, BUDGET = 500, {"minutes": 5}


class Design:
    """The garments that training shows, and the pairs that it leaves out. A pair is (colour, garment), by index."""

    def __init__(self, garments: Sequence[str], unseen: Sequence[str]) -> None:
        self.garments = [GARMENTS.index(garment) for garment in garments]
        self.unseen_names = unseen
        pairs = {
            f"{name} {GARMENTS[garment]}": (colour, garment)
            for colour, name in enumerate(COLOURS)
            for garment in self.garments
        }
        self.unseen = np.array([pairs[name] for name in unseen])
        self.seen = np.array([pair for name, pair in pairs.items() if name not in unseen])


TEN_GARMENTS = Design(GARMENTS, [f"{colour} {garment}" for colour, garment in zip(itertools.cycle(COLOURS), GARMENTS)])
FOUR_GARMENTS = [
    Design(["trouser", "dress", "bag", "ankle boot"], ["red trouser", "green ankle boot", "blue bag"]),
    Design(["t-shirt", "trouser", "sneaker", "bag"], ["red t-shirt", "green sneaker", "blue trouser"]),
    Design(["pullover", "dress", "sandal", "bag"], ["red sandal", "green pullover", "blue dress"]),
]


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


def trained(design: Design, **options: object) -> ss.Model:
    """Each image of the design's garments gets one of the colours that its garment is seen in."""
    images, garments = fashion("train")
    rows = np.flatnonzero(np.isin(garments, design.garments))
    colours_of = {garment: design.seen[design.seen[:, 1] == garment, 0] for garment in design.garments}
    generator = np.random.default_rng(0)
    colours = np.array([generator.choice(colours_of[garment]) for garment in garments[rows]])
    captions = {"text": [caption(*pair) for pair in zip(colours, garments[rows], strict=True)]}
    options = {"text_encoder": "google-t5/t5-small", "overwrite": True, "quiet": True} | options
    return ss.train(tinted(images[rows], colours), SCRATCH / "tinted", condition=captions, **options)


def sampled(model: ss.Model, pairs: np.ndarray, guidance: float) -> tuple[torch.Tensor, np.ndarray]:
    """Samples of the pairs in turn, and each one's pair."""
    pairs = np.resize(pairs, (COUNT, 2))
    return model.sample(prompt=[caption(*pair) for pair in pairs], guidance=guidance, seed=0), pairs


def measure() -> list[Row]:
    model, judge = trained(TEN_GARMENTS, **BUDGET), Judge(*fashion("train"))
    guided, pairs = sampled(model, TEN_GARMENTS.unseen, 3)
    contact_sheet(guided[: 4 * len(GARMENTS)].numpy(), len(GARMENTS)).save(PICTURES / "unseen-pairs.png")
    images, garments = fashion("t10k")
    real = TEN_GARMENTS.unseen[garments]
    return [
        {"Samples": "unseen pairs, `--guidance 3`", **judge(guided, pairs)},
        {"Samples": "unseen pairs, unguided", **judge(*sampled(model, TEN_GARMENTS.unseen, 1))},
        {"Samples": "seen pairs, `--guidance 3`", **judge(*sampled(model, TEN_GARMENTS.seen, 3))},
        {"Samples": "real test images", **judge(torch.tensor(tinted(images, real[:, 0])), real)},
    ]


def with_few_captions() -> list[Row]:
    judge, rows = Judge(*fashion("train")), []
    for design in FOUR_GARMENTS:
        model = trained(design, **BUDGET)
        row = {
            "Garments": ", ".join(GARMENTS[garment] for garment in design.garments),
            "Unseen pairs": ", ".join(design.unseen_names),
            "Those, `--guidance 2`": judge(*sampled(model, design.unseen, 2))["Both"],
            "Those, unguided": judge(*sampled(model, design.unseen, 1))["Both"],
            "Seen pairs, `--guidance 2`": judge(*sampled(model, design.seen, 2))["Both"],
        }
        rows.append(row)
    return rows
