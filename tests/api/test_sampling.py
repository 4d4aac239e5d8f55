"""A count that would drop some conditions is refused, and so is an option that would change nothing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from runs import VECTORS, train


@pytest.fixture(scope="module")
def project(tmp_path_factory, pictures, blank_previews):
    folder = tmp_path_factory.mktemp("project")
    table = pd.DataFrame({"size": VECTORS[:, 0].round(2), "town": np.resize(["Łódź", "Plzeň"], len(VECTORS))})
    train(table, folder / "table", steps=2, net="table:width=8,blocks=1")
    train(VECTORS, folder / "conditional", condition=VECTORS[:, :1], steps=1, net="mlp:width=32,blocks=1")
    table[["size"]].head(3).to_csv(folder / "given.csv", index=False)
    (folder / "gaps.csv").write_text("size,town\n,Łódź\n,Plzeň\n", "cp1250")
    np.save(folder / "conditions.npy", VECTORS[:3, :1])
    np.save(folder / "noise.npy", np.zeros((3, 1, 8, 8), np.float32))
    Image.fromarray(pictures[0]).save(folder / "photo.png")
    return folder


@pytest.fixture
def words(project, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    return lambda line: [word.format(pictures=trained, out=tmp_path / "out") for word in line.split()]


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("sample table --given given.csv -n 2 --out {out}.csv", "Raise -n to 3"),
        ("sample conditional --condition conditions.npy -n 2 --out {out}.npy", "Raise -n to 3"),
        ("export conditional --with-sampler --condition conditions.npy -n 2 --out {out}.npz", "Raise -n to 3"),
        ("sample {pictures} --noise noise.npy -n 2 --out {out}.npy", "Remove -n"),
        ("edit table gaps.csv --encoding cp1250 --step-size 2 --out {out}.csv", "Remove --step-size"),
        ("edit table gaps.csv --keep-size --out {out}.csv", "Remove --keep-size"),
        ("sample {pictures} --no-gaps --out {out}.npy", "Remove --gaps or --no-gaps"),
        ("sample {pictures} --cuda-graphs --out {out}.npy", "Remove --cuda-graphs"),
        ("sample table --encoding cp1250 --out {out}.csv", "Remove --encoding"),
        ("edit {pictures} photo.png --strength 0.5 --encoding cp1250 --out {out}.npy", "Remove --encoding"),
        ("edit {pictures} photo.png --towards photo.png -n 3 --noise noise.npy --out {out}.npy", "Remove --noise"),
        ("restore {pictures} photo.png --size 8 --out {out}.npy", "Remove --size"),
        ("restore {pictures} photo.png --blur 1 --noise-std 2 --compile --out {out}.npy", "cannot use --compile"),
    ],
)
def test_it_is_refused_with_a_remedy(refused, words, tmp_path, line, remedy):
    assert remedy in refused(*words(line))
    assert not list(tmp_path.iterdir())


def test_first_asks_for_some_of_the_given_rows(run, words, tmp_path):
    run(*words("sample table --given given.csv --out {out}-all.csv"))
    run(*words("sample table --given given.csv -n 2 --first 1 --out {out}.csv"))
    whole, part = (Path(tmp_path, name).read_text("utf-8").splitlines() for name in ("out-all.csv", "out.csv"))
    assert part == [whole[0], *whole[2:]]


@pytest.mark.parametrize("line", ["sample table --given gaps.csv", "edit table gaps.csv"])
def test_a_named_encoding_is_used_and_printed(run, words, tmp_path, line):
    assert "cp1250" in run(*words(line + " --encoding cp1250 --out {out}.csv"))
    assert pd.read_csv(tmp_path / "out.csv")["town"].tolist() == ["Łódź", "Plzeň"]
