"""Which files of which tars are read, and which of them make a record."""

import gzip
import io
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from sharding import batches, encoded, numbers, opened, picture, png, saved, skipped, write_files

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_training import identity_of, open_source

TARS = ["0.tar", "0.tar.gz"]


def captions(path, **options):
    data = read_dataset(path, condition_names=["text"], **options)
    return dict(zip(numbers(data.examples), data.conditions["text"].examples, strict=True))


def link(name, target, kind):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


@pytest.mark.parametrize("with_captions", [False, True])
@pytest.mark.parametrize(
    "names",
    [
        ["cat.1", "cat.2", "dog.1", "dog.2"],
        ["2024.01.05", "2024.01.06", "2024.02.01"],
        ["john.doe", "john.smith", "mary.major"],
        ["a_jpg.rf.0f3a", "a_jpg.rf.77c1", "b_jpg.rf.9d2e"],
        ["photo", "photo.v2", "zebra"],
        ["v1.0/a.b", "v1.0/c.d"],
        [f"frame.{number}" for number in range(300)],
    ],
    ids=lambda names: names[1],
)
def test_names_with_dots_are_records_of_their_own(tmp_path, names, with_captions):
    files = {f"{name}.png": png(number) for number, name in enumerate(names)}
    files |= {f"{name}.txt": name for name in names if with_captions}
    write_files(tmp_path / "0.tar", dict(sorted(files.items())))
    assert captions(tmp_path) == {number: name * with_captions for number, name in enumerate(names)}


def test_fields_with_dots_stay_in_their_record(tmp_path):
    files = {}
    for number in range(3):
        files |= {f"{number}.depth.png": png(9), f"{number}.png": png(number), f"{number}.png.txt": f"n{number}"}
    write_files(tmp_path / "0.tar", files)
    assert captions(tmp_path) == {0: "n0", 1: "n1", 2: "n2"}
    assert numbers(read_dataset(tmp_path, columns=["depth.png"]).examples) == [9, 9, 9]


@pytest.mark.parametrize("fields", [["left.png", "right.png"], ["0.png", "1.png", "json"]])
@pytest.mark.usefixtures("skips_records")
def test_views_of_one_thing_need_one_named(tmp_path, fields):
    write_files(tmp_path / "0.tar", {f"{key}.{field}": png(0) for key in "ab" for field in fields})
    with pytest.raises(ss.InputError, match="name one with --columns"):
        opened(tmp_path)


@pytest.mark.parametrize("name", TARS)
def test_gzipped_members_are_read(tmp_path, name):
    files = {}
    for number in range(3):
        fields = {"npy": saved(picture(number)), "txt": f"n{number}".encode(), "json": b'{"label": "cat"}'}
        files |= {f"{number}.{field}.gz": gzip.compress(content) for field, content in fields.items()}
    write_files(tmp_path / name, files)
    assert captions(tmp_path) == {0: "n0", 1: "n1", 2: "n2"}
    assert opened(tmp_path).class_names() == ["cat"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_caption_is_read_in_the_encoding_that_it_was_saved_in(tmp_path, encoding):
    text = "un café à Zürich"
    write_files(tmp_path / "0.tar", {"0.png": png(0), "0.caption": text.encode(encoding)})
    assert captions(tmp_path) == {0: text}
    notes = opened(tmp_path, text_encoder="any").data.notes
    assert any(f"read as {encoding}" in note for note in notes) == (not encoding.startswith("utf-8"))


def test_the_encoding_can_be_named(tmp_path):
    write_files(tmp_path / "0.tar", {"0.png": png(0), "0.txt": "кошка".encode("cp1251")})
    assert captions(tmp_path, encoding="cp1251") == {0: "кошка"}


def masked_tar(folder, mask_name):
    """Each mask is its picture's bright half. In order of name, `n1-masklabel` is not next to `n1`."""
    files = {}
    for number, name in enumerate(["n1", "n1-x2", "n3"]):
        pixels = np.random.default_rng(number).integers(0, 2, (8, 12), np.uint8) * 255
        files |= {f"{name}.png": encoded(pixels), mask_name.format(name): encoded(pixels)}
    write_files(folder / "0.tar", dict(sorted(files.items())))
    return folder


@pytest.mark.parametrize("options", [{}, {"crop": 4}, {"size": 8, "resample": "nearest"}, {"channels": 3}])
@pytest.mark.parametrize("mask_name", ["{}-masklabel.png", "{}.mask.png"])
def test_a_mask_weights_its_own_picture_and_is_no_example(tmp_path, mask_name, options):
    source = opened(masked_tar(tmp_path, mask_name), **options)
    assert len(source.data) == 3 and not skipped(source)
    for batch in [*batches(source, 2), source.head(3)]:
        np.testing.assert_array_equal(np.broadcast_to(batch.weight, batch.y.shape), batch.y / 255)


def test_a_record_without_a_mask_counts_in_full_and_masks_can_be_ignored(tmp_path):
    grey = encoded(np.full((6, 6), 51, np.uint8))
    write_files(
        tmp_path / "0.tar", {"0-condlabel.png": grey, "0-masklabel.png": grey, "0.png": png(0), "1.png": png(1)}
    )
    (batch,) = batches(source := opened(tmp_path), 1, size=2)
    assert dict(zip(numbers(batch.y), batch.weight.mean((1, 2)), strict=True)) == {0: pytest.approx(0.2), 1: 1}
    assert not skipped(source)
    assert batches(opened(tmp_path, masks=False), 1)[0].weight is None


def test_a_run_resumes_with_masks_only_if_it_started_with_them(tmp_path):
    now = identity_of(opened(masked_tar(tmp_path, "{}.mask.png")))
    older = {name: now[name] for name in ("shards", "values")}
    for recorded, ignores_layout, has_weights in ((now, False, True), (older, True, False)):
        source = open_source(tmp_path, None, None, {}, None, ignores_layout=ignores_layout)
        assert identity_of(source) == recorded
        assert (batches(source, 1)[0].weight is not None) == has_weights


def test_a_mask_that_may_be_a_segmentation_needs_a_choice(tmp_path):
    write_files(tmp_path / "0.tar", {"0.png": png(0), "0_mask.png": png(1), "face_mask.png": png(2)})
    with pytest.raises(ss.InputError, match="--no-masks"):
        opened(tmp_path)
    assert sorted(numbers(opened(tmp_path, masks=False).data.examples)) == [0, 2]
    assert opened(tmp_path, masks=True).data.masks is not None


def test_an_array_has_an_array_as_its_mask(tmp_path):
    write_files(tmp_path / "0.tar", {"0.mask.npy": saved(np.array([True, False])), "0.npy": saved(np.ones(2))})
    assert batches(opened(tmp_path), 1, size=1)[0].weight.tolist() == [[1, 0]]


@pytest.mark.parametrize(
    "option", [{"masks": True}, {"classes": True}, {"resample": "area"}, {"encoding": "utf-8"}, {"min_count": 2}]
)
def test_an_option_that_would_change_nothing_is_refused(tmp_path, option):
    write_files(tmp_path / "0.tar", {"0.npy": saved(np.ones(2))})
    with pytest.raises(ss.InputError, match=f"emove --{next(iter(option)).replace('_', '-')}"):
        opened(tmp_path, **option)


@pytest.mark.parametrize("name", TARS)
@pytest.mark.usefixtures("skips_records")
def test_links_are_read_as_the_files_that_they_stand_for(tmp_path, name):
    links = [
        link("a/1.png", "a/0.png", tarfile.LNKTYPE),
        link("a/2.png", "../store/later", tarfile.SYMTYPE),
        link("a/3.png", "2.png", tarfile.SYMTYPE),
        link("a/4.png", "../../outside.png", tarfile.SYMTYPE),
        link("a/5.png", "5.png", tarfile.SYMTYPE),
    ]
    (tmp_path / "outside.png").write_bytes(png(8))
    write_files(tmp_path / "set" / name, {"a/0.png": png(0), **{one.name: one for one in links}, "store/later": png(7)})
    source = opened(tmp_path / "set")
    assert sorted(numbers(source.data.examples)) == [0, 0, 7, 7]
    assert sorted(skipped(source)) == [f"{name}/a/4", f"{name}/a/5"]


@pytest.mark.parametrize("name", TARS)
def test_a_global_header_is_no_damage(tmp_path, name):
    write_files(tmp_path / name, {"0.png": png(0)}, pax_headers={"comment": "as git archive writes"})
    assert len((source := opened(tmp_path)).data) == 1 and not skipped(source)


@pytest.mark.parametrize("name", TARS)
@pytest.mark.parametrize(
    "flags", [["--format=gnu"], *(["--format=pax", f"--sparse-version={v}"] for v in (0.0, 0.1, 1.0))]
)
def test_sparse_members_get_their_zeros_back(tmp_path, name, flags):
    if not shutil.which("tar") or b"GNU" not in subprocess.run(["tar", "--version"], capture_output=True).stdout:
        pytest.skip("GNU tar writes the sparse files.")
    arrays = np.zeros((2, 40, 2048), np.float32)
    arrays[:, ::5, 7] = np.arange(1, 17).reshape(2, 8)
    for number, array in enumerate(arrays):
        with (tmp_path / f"{number}.npy").open("wb") as file:
            content = io.BytesIO(saved(array))
            while block := content.read(4096):
                file.write(block) if any(block) else file.seek(len(block), 1)
            file.truncate()
    subprocess.run(["tar", "-caf", name, "--sparse", *flags, "0.npy", "1.npy"], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / name) as tar:
        if not tar.next().issparse():
            pytest.skip("This file system has no holes.")
    np.testing.assert_array_equal(read_dataset(tmp_path / name).examples, arrays)
