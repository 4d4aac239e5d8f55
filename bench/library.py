"""What a program that builds on the library gets. Budgets are in steps, so no figure depends on speed."""

import contextlib
import re
from itertools import product

import numpy as np
from scipy import stats

import sigmaspace as ss
from bench import data
from bench.page import ROOT, SCRATCH, Row
from bench.training import COUNT, EVALS, Judge

WINDOW = 32
SHARE_MISSING = 0.3


def own_loop() -> list[Row]:
    """The first example of the manual's page is run as it stands."""
    images, test = data.fashion()
    example = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/own-loop.md").read_text("utf-8"))[0]
    folder = SCRATCH / "own-loop"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mine.safetensors").unlink(missing_ok=True)
    np.save(folder / "images.npy", images)
    names = {}
    with contextlib.chdir(folder):
        exec(example, names)
    plan = names["model"].plan
    options = {"steps": plan.steps, "batch": plan.batch, "net": plan.sized_parts["net"]}
    models = {
        "`ss.train`": ss.train(images, folder / "run", overwrite=True, quiet=True, **options),
        "the manual's loop": ss.load(folder / "mine.safetensors"),
    }
    judge = Judge(test, COUNT)
    return [{"Trained by": name, **judge(model.sample(COUNT, evals=EVALS, seed=0))} for name, model in models.items()]


def gaps(count: int = 10_000, steps: int = 3000, draws: int = 3) -> list[Row]:
    lags = abs(np.arange(WINDOW)[:, None] - np.arange(WINDOW))
    kernels = {"Smooth": np.exp(-((lags / 4) ** 2) / 2) + 1e-4 * np.eye(WINDOW), "Rough": np.exp(-lags / 8)}
    rows = []
    for (name, covariance), seed in product(kernels.items(), range(draws)):
        random = np.random.default_rng(seed)
        whole = random.multivariate_normal(np.zeros(WINDOW), covariance, count)
        windows = np.where(random.random(whole.shape) < SHARE_MISSING, np.nan, whole)
        sets = {
            "sigmaspace": ss.train(windows, steps=steps, quiet=True).sample(2 * count, seed=0).numpy(),
            "The mean in each gap": np.nan_to_num(windows),
            "The windows with no gaps": whole,
        }
        errors = {source: abs(np.corrcoef(values.T) - covariance).max() for source, values in sets.items()}
        figures = {source: f"{error:.3f}" for source, error in errors.items()}
        rows.append({"Process": name, "Seed": str(seed)} | figures)
    return rows


def densities(count: int = 10_000, steps: int = 1000) -> list[Row]:
    rows = []
    for dimensions in (2, 5, 10):
        random = np.random.default_rng(dimensions)
        correlations = stats.wishart(2 * dimensions, np.eye(dimensions)).rvs(random_state=random)
        units = np.geomspace(0.1, 100, dimensions) / np.sqrt(np.diag(correlations))
        # scipy would take so wide a range of variances for a singular matrix.
        covariance = stats.Covariance.from_cholesky(np.linalg.cholesky(units[:, None] * correlations * units))
        gaussian = stats.multivariate_normal(100 * random.normal(size=dimensions), covariance)
        model = ss.train(gaussian.rvs(count, random), steps=steps, quiet=True)
        fresh = gaussian.rvs(200, random)
        errors = model.log_prob(fresh).numpy() - gaussian.logpdf(fresh)
        figures = {"Mean error": errors.mean(), "Mean absolute error": abs(errors).mean(), "Worst": abs(errors).max()}
        rows.append({"Dimensions": str(dimensions)} | {name: f"{value:.3f}" for name, value in figures.items()})
    return rows
