"""A model of an autoencoder's latents beside one of pixels, on Noto's colour emoji and their Unicode names."""

import json
import re
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import sigmaspace as ss
from bench.page import PICTURES, SCRATCH, Row
from bench.training import Judge
from sigmaspace.arrays.pictures import contact_sheet
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.text.captions import read_captions
from sigmaspace.training.run_folder import RunFolder

#: Where Debian's fonts-noto-color-emoji and unicode-data put their files.
FONT, NAMES = Path("/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf"), Path("/usr/share/unicode/emoji/emoji-test.txt")
AUTOENCODER, TEXT_ENCODER, SIDE = "stabilityai/sd-vae-ft-mse", "google-t5/t5-small", 64
COUNT, GUIDANCE = 96, 3
PROMPTS = [
    *("grinning face", "red heart", "thumbs up: medium skin tone", "woman teacher", "man running: dark skin tone"),
    *("flag: Italy", "flag: Japan", "three o\u2019clock", "cat face", "red apple", "bus", "family: man, woman, girl"),
]


def emoji() -> Path:
    """A folder with a picture of each emoji, and its name in a metadata file."""
    if not (metadata := (folder := SCRATCH / "emoji") / "metadata.jsonl").exists():
        folder.mkdir(parents=True, exist_ok=True)
        font, lines = ImageFont.truetype(FONT, 109), []
        for codes, name in re.findall(
            r"(?m)^([0-9A-F ]+?) +; fully-qualified +# \S+ E\S+ (.+)$", NAMES.read_text("utf-8")
        ):
            picture, file = Image.new("RGB", (136, 136), "white"), f"{codes.replace(' ', '-')}.png"
            text = "".join(chr(int(code, 16)) for code in codes.split())
            ImageDraw.Draw(picture).text((0, 4), text, font=font, embedded_color=True)
            picture.save(folder / file)
            lines.append(json.dumps({"file_name": file, "text": name}))
        metadata.write_text("\n".join(lines))
    return folder


def trained(name: str, **options: object) -> tuple[ss.Model, Row, dict]:
    """The model, the speed of its steps, and its run's settings."""
    options = {"size": SIDE, "text_encoder": TEXT_ENCODER, "overwrite": True, "quiet": True} | options
    model, run = ss.train(emoji(), SCRATCH / name, **options), RunFolder(SCRATCH / name)
    settings = run.read_record().settings
    speed = statistics.median(row["examples_per_second"] for row in run.log.rows())
    row = {
        "Network": f"`{settings['net'].partition(':')[2]}`",
        "Batch": str(settings["batch"]),
        "ms for a step": f"{1000 * settings['batch'] / speed:,.0f}",
        "Examples a second": f"{speed:,.0f}",
    }
    return model, row, settings


def speckle(pictures: torch.Tensor | np.ndarray) -> str:
    """The mean distance in grey levels of a value from the median of the 3x3 round it, which an edge does not move."""
    pictures = np.asarray(pictures)
    medians = np.stack([Image.fromarray(picture).filter(ImageFilter.MedianFilter(3)) for picture in pictures])
    return f"{np.abs(pictures.astype(int) - medians).mean():.1f}"


def measure() -> list[Row]:
    data = read_dataset(emoji(), size=SIDE)
    order = np.random.default_rng(0).permutation(len(data))
    judge, names = Judge(data.examples[order[-COUNT:]], COUNT), read_captions(emoji(), data.files).texts
    latent, *chosen = trained("emoji-latents", autoencoder=AUTOENCODER, minutes=5)
    same = {name: chosen[1][name] for name in ("net", "batch")}
    rows = [{"Model": "pixels, with the same network", **trained("emoji-same", steps=40, **same)[1]}]
    rows[0] |= {"Seconds for a sample": "", "Frechet distance": "", "Speckle": "", "Speckle, unguided": ""}
    shown = []
    for name, (model, row, _) in {"latents": (latent, *chosen), "pixels": trained("emoji-pixels", minutes=5)}.items():
        began = time.monotonic()
        samples = model.sample(prompt=names[order[:COUNT]].tolist(), guidance=GUIDANCE, seed=0)
        row |= {"Seconds for a sample": f"{(time.monotonic() - began) / COUNT:.2f}"}
        row["Frechet distance"] = judge(samples)["Frechet distance"]
        row["Speckle"] = speckle(samples)
        row["Speckle, unguided"] = speckle(model.sample(prompt=names[order[:COUNT]].tolist(), seed=0))
        rows.append({"Model": f"{name}, 5 minutes", **row})
        shown.append(model.sample(prompt=PROMPTS, guidance=GUIDANCE, seed=0))
    passed = latent.codec.decode(latent.codec.encode(data.examples[order[:COUNT]]))
    for name, pictures in {"real, through the autoencoder": passed, "real": data.examples[order[:COUNT]]}.items():
        found = {"Model": name, "Frechet distance": judge(torch.as_tensor(pictures))["Frechet distance"]}
        rows.append(dict.fromkeys(rows[0], "") | found | {"Speckle": speckle(pictures)})
    real = data.examples[[names.tolist().index(prompt) for prompt in PROMPTS]]
    sheet = torch.cat([*shown, latent.codec.decode(latent.codec.encode(real))])
    contact_sheet(sheet.numpy(), len(PROMPTS)).save(PICTURES / "emoji.png")
    return [rows[1], rows[0], *rows[2:]]
