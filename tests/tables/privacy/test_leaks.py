"""Nothing private is in what a table's model gives out: samples, variations, its file, exports, report and card."""

import html
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from faker import Faker
from hub_server import USER, running_hub

import sigmaspace as ss

PRIVATE = ["Guest", "Anschrift", "email", "remark"]
RARE, HIGHEST = "Zanzibari", 987654


@pytest.fixture(scope="module")
def stays():
    faker, random = Faker(), np.random.default_rng(0)
    faker.seed_instance(0)
    guests = pd.DataFrame(
        [(faker.name(), faker.street_address(), faker.email()) for _ in range(60)], columns=PRIVATE[:3]
    )
    table = guests.loc[guests.index.repeat(5)].reset_index(drop=True)
    return table.assign(
        remark=[faker.sentence(9) for _ in range(300)],
        language=[RARE, *random.choice(["French", "Hindi"], 299)],
        paid=[HIGHEST, *random.integers(100, 9000, 299)],
        weight=random.normal(70, 9, 300).round(3),
    )


@pytest.fixture(scope="module")
def folder(stays, tmp_path_factory, brief_validation):
    folder = tmp_path_factory.mktemp("private place")
    stays.to_csv(folder / "stays.csv", index=False)
    ss.train(folder / "stays.csv", folder / "run", steps=4, net="table:width=8,blocks=1", quiet=True)
    return folder


@pytest.fixture
def assert_clean(stays, folder):
    def assert_clean(content):
        secrets = [*stays[PRIVATE].to_numpy().ravel(), RARE, str(folder)]
        assert [secret for secret in secrets if secret.encode() in content] == []
        assert not re.search(rb"(?<![\w.+/])98765\d", content)

    return assert_clean


def test_the_samples_and_the_model_file(folder, run, assert_clean, tmp_path):
    run("sample", folder / "run", "--out", tmp_path / "new.csv", "-n", 300, "--evals", 8)
    assert_clean((tmp_path / "new.csv").read_bytes())
    assert_clean((folder / "run/model.safetensors").read_bytes())
    assert pd.read_csv(tmp_path / "new.csv").Guest.value_counts().tolist() == [5] * 60


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_variations(folder, stays, run, assert_clean, tmp_path, ending):
    table = stays.assign(login=stays.Guest.astype("category"))  # which the model does not know
    table.to_csv(tmp_path / "in.csv", index=False)
    table.to_parquet(tmp_path / "in.parquet")
    out = tmp_path / f"out{ending}"
    printed = run("edit", folder / "run", tmp_path / f"in{ending}", "--strength", 1, "--evals", 8, "--out", out)
    varied = pd.read_csv(out) if ending == ".csv" else pd.read_parquet(out)
    assert_clean(f"{varied.to_csv()}{varied.dtypes.tolist()!r}".encode())
    assert varied[PRIVATE[:3]].notna().all(axis=None) and varied[["remark", "login"]].isna().all(axis=None)
    assert "left empty" in printed


@pytest.mark.filterwarnings("ignore:The model cannot vary")
def test_variations_lose_an_index_of_people(folder, stays, assert_clean):
    varied = ss.load(folder / "run").sdedit(stays.set_index(stays.email.rename(None)), 1, evals=4, seed=0)
    assert_clean(varied.to_csv().encode())


def test_a_given_row_may_hold_a_rare_category(folder, stays):
    with pytest.warns(ss.Notice, match="--min-count"):
        made = ss.load(folder / "run").sample(condition=stays[["language"]][:3], evals=4, seed=0)
    assert made.language.tolist() == stays.language[:3].tolist()


@pytest.mark.slow
def test_the_report_has_real_rows_only_on_request(folder, stays, run, assert_clean, tmp_path):
    def real_rows_in(page):
        rows = re.findall(r"<td>(\d+)</td><td>([\d.]+)</td>", page.read_text("utf-8"))
        return len(
            {(int(paid), float(weight)) for paid, weight in rows} & set(zip(stays.paid, stays.weight, strict=True))
        )

    run("report", folder / "run", "--out", tmp_path / "shared.html", "-n", 50)
    run("report", folder / "run", "--out", tmp_path / "own.html", "-n", 50, "--real-examples")
    assert_clean(shared := (tmp_path / "shared.html").read_bytes())
    assert real_rows_in(tmp_path / "shared.html") == 0 and real_rows_in(tmp_path / "own.html") >= 5
    assert b"exact copies" in shared and b"sigmaspace train stays.csv --out run-again" in shared


def test_the_card(folder, assert_clean, monkeypatch, tmp_path):
    with running_hub(monkeypatch, tmp_path / "home") as hub:
        with pytest.warns(ss.Notice, match="is private"):
            ss.load(folder / "run").push_to_hub(f"{USER}/stays", n=20, evals=4)
        files = hub.repositories[f"{USER}/stays"].files()
    card = html.unescape(files["README.md"].decode())
    assert "@example.invalid" in card
    assert_clean(b"".join([card.encode(), *files.values()]))


@pytest.mark.slow
def test_the_exported_sampler(folder, run, assert_clean, tmp_path):
    run("export", folder / "run", "--out", tmp_path / "sampler.onnx", "--with-sampler", "--evals", 4)
    content = (tmp_path / "sampler.onnx").read_bytes()
    assert b"Hindi" in content
    assert_clean(content)


@pytest.mark.slow
def test_people_with_five_equal_rows_are_not_learnt_by_heart(tmp_path):
    random = np.random.default_rng(0)
    people = pd.DataFrame({name: random.choice(list("abcdefgh"), 100) for name in "uvwxyz"})
    samples = ss.train(pd.concat([people] * 5), tmp_path, steps=500, quiet=True).sample(1000, seed=0)
    assert len(samples.merge(people)) <= 10


def test_a_run_of_format_version_2_resumes_with_the_columns_and_the_rows_that_it_had(tmp_path, monkeypatch):
    """Today its table would be too small, and its names, its rare region and its amounts would be read otherwise."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("version-2"), tmp_path / "saved"))
    samples = ss.train("guests.csv", "run", device="cpu", quiet=True).sample(6, solver="heun", seed=0)
    assert samples.to_csv(index=False, lineterminator="\n") == Path("expected.csv").read_text()


@pytest.mark.slow
def test_the_report_of_a_run_of_format_version_2_shows_none_of_its_names(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("version-2"), tmp_path / "saved"))
    shared, own = (
        ss.report("run", f"{real}.html", data="guests.csv", real_examples=real, quiet=True).read_text("utf-8")
        for real in (False, True)
    )
    assert "Ann Ray" in own and "Histograms" in own
    assert not re.search("Ann Ray|Bob Lee|Cyd Fox|Histograms", shared) and "exact copies" in shared
