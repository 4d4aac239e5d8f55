"""Synthetic tables: sigmaspace beside its peers, given the same time.

TABLES names the folder of the data, and TABLES_MINUTES the budget. Each method's samples and times are kept, so that
a stopped run goes on. TABLES_AFRESH names the methods to run again, such as "sigmaspace", or is "all".
"""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

import sigmaspace as ss
from bench.page import ROOT, SCRATCH, Row
from sigmaspace.api.sampling import destination_for, plan_samples
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.metrics import distances, trees
from sigmaspace.tables.metrics.features import derived_features
from sigmaspace.tables.metrics.measures import measured_columns
from sigmaspace.tables.metrics.records import Space, nearer_share
from sigmaspace.tables.privacy.protection import MIN_COUNT
from sigmaspace.tables.rules.search.finding import find_rules

MINUTES = float(os.environ.get("TABLES_MINUTES", 2))
PEERS, PEERS_PYTHON = ("TabularARGN", "ARF"), ROOT / "build/peers/bin/python"
#: Each table's target and peers.
TABLES = {
    "Adult": ("income", PEERS),
    "Shoppers": ("Revenue", PEERS),
    "California": ("median_house_value", PEERS),
    "Titanic": ("survived", ()),
}
FILES = ("adult-train.csv", "adult-test.csv", "shoppers.csv", "california.csv", "titanic.csv")
MAX_QUERIES = 5000


def data_folder() -> Path | None:
    folder = Path(os.environ.get("TABLES", ""))
    if os.environ.get("TABLES") and all((folder / name).is_file() for name in FILES):
        return folder
    print(f"This part is left out. Set TABLES to a folder that holds {', '.join(FILES)}.")
    return None


def write_halves(data: Path, name: str, folder: Path) -> None:
    """Adult has its own. All go through pandas, so that they are spelt as the peers spell their samples."""
    if name == "Adult":
        halves = [pd.read_csv(data / f"adult-{half}.csv") for half in ("train", "test")]
    else:
        table = pd.read_csv(data / f"{name.lower()}.csv").sample(frac=1, random_state=0)
        halves = [table[: len(table) // 2], table[len(table) // 2 :]]
    folder.mkdir(parents=True, exist_ok=True)
    for half, rows in zip(("train", "test"), halves, strict=True):
        rows.to_csv(folder / f"{half}.csv", index=False)


def run_sigmaspace(train: Path, out: Path, minutes: float) -> dict:
    count, began = len(pd.read_csv(train)), time.monotonic()
    model = ss.train(train, out.with_name("run"), minutes=minutes, overwrite=True, quiet=True)
    trained = time.monotonic()
    destination_for(model, out, overwrite=True).write([plan_samples(model, count, {})[0].pending])
    return {"name": "sigmaspace", "training": trained - began, "sampling": time.monotonic() - trained}


def run_peer(peer: str, train: Path, out: Path, minutes: float) -> dict:
    command = [PEERS_PYTHON, "-m", "bench.tables_peers", peer, train, out, str(minutes)]
    printed = subprocess.run(command, cwd=ROOT, check=True, text=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed.splitlines()[-1])


def synthesised(method: str, folder: Path, minutes: float) -> dict:
    """A method's name and times, once its samples are in METHOD.csv."""
    record, job = folder / f"{method}.json", (folder / "train.csv", folder / f"{method}.csv", minutes)
    afresh = {method, "all"} & set(os.environ.get("TABLES_AFRESH", "").replace(",", " ").split())
    if afresh or not record.exists() or json.loads(record.read_text())["minutes"] != minutes:
        record.unlink(missing_ok=True)
        times = run_sigmaspace(*job) if method == "sigmaspace" else run_peer(method, *job)
        record.write_text(json.dumps({**times, "minutes": minutes}))
    return json.loads(record.read_text())


class Judge:
    """Distances are taken from the training half. The detector and the usefulness are tested on the other."""

    def __init__(self, folder: Path, target: str) -> None:
        self.schema = Schema.infer(sheet := read_sheet(folder / "train.csv"))
        self.kept = measured_columns(self.schema, self.schema.values(sheet))
        self.ordered = [self.schema.columns[index].ordered for index in self.kept]
        self.target = self.kept.index(self.schema.find(target))
        self.train, self.test = self.read(folder / "train.csv"), self.read(folder / "test.csv")
        measured = Schema(tuple(self.schema.columns[index] for index in self.kept), min_count=MIN_COUNT)
        self.features = derived_features(measured.columns, self.train, find_rules(measured, self.train))

    def read(self, path: Path) -> np.ndarray:
        return np.random.default_rng(0).permutation(self.schema.values(read_sheet(path))[:, self.kept])

    def fidelity(self, rows: np.ndarray) -> Row:
        columns = list(map(distances.column_distance, rows.T, self.train.T, self.ordered))
        pairs, _ = distances.pair_distances(rows, self.train, self.ordered, distances.bins_for(len(self.train)))
        return {"Column distance, %": f"{100 * np.mean(columns):.2f}", "Pair distance, %": f"{100 * pairs.mean():.2f}"}

    def by_trees(self, rows: np.ndarray) -> Row:
        kind = "AUC" if trees.has_classes(self.test[:, self.target], self.ordered[self.target]) else "R²"
        detector = trees.detector_auc(rows, self.test, self.ordered, range(len(self.kept)), self.features)
        return {
            "Detector AUC": f"{detector:.3f}",
            "Usefulness": f"{kind} {trees.usefulness(rows, self.test, self.ordered, self.target):.3f}",
        }

    def nearer(self, rows: np.ndarray) -> float:
        count, space = min(len(self.train), len(self.test)), Space(self.train, self.ordered)
        return nearer_share(space, rows[:MAX_QUERIES], self.train[:count], self.test[:count])


def measure(minutes: float = MINUTES) -> list[Row]:
    if not (data := data_folder()):
        return []
    rows = []
    for name, (target, peers) in TABLES.items():
        write_halves(data, name, folder := SCRATCH / "tables" / name.lower())
        judge = Judge(folder, target)
        for method in ("sigmaspace", *peers):
            run, samples = synthesised(method, folder, minutes), judge.read(folder / f"{method}.csv")
            times = {"Training, s": f"{run['training']:.0f}", "Sampling, s": f"{run['sampling']:.1f}"}
            nearer = {"Nearer to training, %": f"{100 * judge.nearer(samples):.1f}"}
            figures = judge.fidelity(samples) | judge.by_trees(samples) | nearer
            rows.append({"Table": name, "Made by": run["name"], **times, **figures})
            print(*rows[-1].values(), sep=" | ", flush=True)
        # Each half stands in for the samples where the other is the reference.
        figures = judge.fidelity(judge.test) | judge.by_trees(judge.train)
        rows.append(dict.fromkeys(rows[-1], "") | {"Table": name, "Made by": "real data", **figures})
    return rows
