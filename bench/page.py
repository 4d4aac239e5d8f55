"""Where results go."""

import os
import platform
import re
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch
from matplotlib.figure import Figure

from sigmaspace.devices import find_device, find_precision

ROOT = Path(__file__).parents[1]
PAGE, PICTURES, SCRATCH = ROOT / "docs/benchmarks.md", ROOT / "docs/pictures", ROOT / "build/bench"
DEVICE = find_device()
PRECISION = find_precision(None, DEVICE, (3, 32, 32))
Row = dict[str, str]


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", described)), platform.processor())
    cpu = f"{os.cpu_count()} cores of an {name} ({torch.backends.cpu.get_cpu_capability()})"
    where = torch.cuda.get_device_name() if DEVICE.type == "cuda" else cpu if DEVICE.type == "cpu" else "an Apple GPU"
    installed = filter(find_spec, ("torch", "diffusers", "azula"))
    versions = ", ".join(f"{package} {version(package)}" for package in installed)
    return f"Measured on {where}, where the quickest precision is {PRECISION}, with {versions}."


def table(rows: list[Row]) -> str:
    """The rows in Markdown, and the machine that measured them."""
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(["", *(f"| {' | '.join(line)} |" for line in lines), "", machine(), ""])


def publish(part: str, rows: list[Row]) -> None:
    """Replace what lies between the page's two marks for this part."""
    section = table(rows)
    print(section, flush=True)
    before, _, after = PAGE.read_text("utf-8").split(mark := f"<!-- {part} -->")
    PAGE.write_text(f"{before}{mark}\n{section}\n{mark}{after}", "utf-8")


def plot(name: str, lines: dict[str, dict[int, float]], x: str, y: str) -> None:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for label, points in lines.items():
        axes.loglog(list(points), list(points.values()), "o-" if "sigmaspace" in label else ".:", label=label)
    ticks = sorted({tick for points in lines.values() for tick in points})
    axes.set_xticks([], minor=True)
    axes.set(xlabel=x, ylabel=y, xticks=ticks, xticklabels=ticks)
    axes.grid(alpha=0.25, which="both")
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    figure.savefig(PICTURES / f"{name}.png", dpi=110)
