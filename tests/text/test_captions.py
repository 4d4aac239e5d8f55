import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.text.captions import captions_in, read_captions

NAMES = [Path("a.png"), Path("sub/b.c.JPG"), Path("é.png")]
TEXTS = ['a cat, 5" tall; asleep', "=1+1", "ünï"]
ROWS = [{"file_name": name.as_posix(), "text": text} for name, text in zip(NAMES, TEXTS, strict=True)]
QUOTED = '"a cat, 5"" tall; asleep"'
FORMS = {
    "beside": {"a.txt": TEXTS[0], "sub/b.c.txt": TEXTS[1], "é.txt": TEXTS[2]},
    "from Notepad": {"a.TXT": f"\ufeff{TEXTS[0]}\r\n", "sub/b.c.JPG.txt": f" {TEXTS[1]}\n\n", "e\u0301.txt": TEXTS[2]},
    "as .caption": {"a.caption": TEXTS[0], "sub/b.c.jpg.CAPTION": TEXTS[1], "é.Caption": TEXTS[2]},
    "jsonl": {"metadata.jsonl": "\n".join(map(json.dumps, ROWS))},
    "jsonl with blank lines": {"Metadata.JSONL": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS[::-1])) + "\r\n"},
    "csv": {"metadata.csv": f"file_name,text\na.png,{QUOTED}\nsub/b.c.JPG,=1+1\né.png,ünï\n"},
    "csv from Excel": {
        "metadata.csv": f"\ufeffMy pictures;;\r\n;;\r\nid;Caption;File_Name\r\n1;{QUOTED};./a.png\r\n;;\r\n"
        "2;=1+1;sub\\b.c.jpg\r\n3;ünï;é.png\r\n"
    },
    "in each folder": {
        "metadata.csv": f"file_name\ttext\na.png\t{QUOTED}\né.png\t\n",
        "sub/metadata.jsonl": '{"file_name": "b.c.JPG", "text": "=1+1"}',
        "é.txt": TEXTS[2],
    },
}


def folder_with(root, files):
    (root / "sub").mkdir(parents=True)
    for name in NAMES:
        Image.new("L", (2, 2)).save(root / name)
    for name, content in files.items():
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("zipped", [False, True])
def test_every_way_of_saving_captions_gives_the_same(tmp_path, form, zipped):
    path = folder_with(tmp_path / "photos", FORMS[form])
    path = Path(shutil.make_archive(tmp_path / "all", "zip", tmp_path, "photos")) if zipped else path
    texts, notes = read_captions(path, NAMES)
    assert texts.tolist() == TEXTS and not notes


FRENCH = ["un café crème", "Noël à l’hôtel", "£5 – ça va"]  # noqa: RUF001


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("form", ["beside", "csv", "jsonl"])
def test_captions_from_windows_are_read_and_their_encoding_is_said_once(tmp_path, form, encoding):
    pairs = [(name.as_posix(), text) for name, text in zip(NAMES, FRENCH, strict=True)]
    lines = [json.dumps({"file_name": name, "text": text}, ensure_ascii=False) for name, text in pairs]
    files = {
        "beside": {f"{name}.txt": f"{text}\r\n" for name, text in pairs},
        "csv": {"metadata.csv": "\r\n".join(map("\t".join, [("file_name", "text"), *pairs]))},
        "jsonl": {"metadata.jsonl": "\r\n".join(lines)},
    }[form]
    texts, notes = read_captions(
        folder_with(tmp_path, {name: one.encode(encoding) for name, one in files.items()}), NAMES
    )
    assert texts.tolist() == FRENCH
    assert len(notes) == 1 and f"is read as {encoding}" in notes[0]


def test_a_named_encoding_is_used(tmp_path):
    folder_with(tmp_path, {"a.txt": "kočka\r\nspí".encode("cp1250")})
    assert read_captions(tmp_path, NAMES[:1], "cp1250").texts.tolist() == ["kočka\nspí"]


def test_a_zips_metadata_may_lie_above_its_images(tmp_path):
    folder_with(tmp_path / "set/images", {})
    rows = (json.dumps(row | {"file_name": f"images/{row['file_name']}"}) for row in ROWS)
    (tmp_path / "set/metadata.jsonl").write_text("\n".join(rows))
    assert (
        read_captions(Path(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")), NAMES)[0].tolist() == TEXTS
    )


def test_what_lacks_its_partner_is_named(tmp_path):
    rows = [ROWS[0], ROWS[1] | {"text": None}, {"file_name": "gone.png", "text": "lost"}]
    texts, notes = read_captions(folder_with(tmp_path, {"metadata.jsonl": "\n".join(map(json.dumps, rows))}), NAMES)
    assert texts.tolist() == [TEXTS[0], "", ""]
    assert [note.partition(": ")[2] for note in notes] == ["sub/b.c.JPG, é.png", "gone.png"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "one", "metadata.csv": "file_name,text\na.png,two"}, "a.png has two captions"),
        ({"metadata.csv": "file_name,text\na.png,one\na.png,two"}, "a.png has two captions"),
        ({"metadata.csv": "file_name,text\na.png,a cat, asleep"}, "Line 2 of metadata.csv has more cells"),
        ({"metadata.csv": "image,text\na.png,a cat"}, "Line 2 of metadata.csv has no file_name"),
        ({"a.txt": "one", "a.caption": "two"}, "a.png has two captions"),
        ({"metadata.jsonl": '{"file_name": "a.png", "text": ["one", "two"]}'}, "must have one text"),
        ({"metadata.jsonl": '\n{"file_name": '}, "Line 2 of metadata.jsonl is not a JSON object"),
        ({"a.txt": bytes(range(256))}, "^a.txt is not .* text"),
        ({"a.txt": "a" * 70_000}, "past the limit of 65,536 bytes"),
    ],
)
def test_captions_that_are_ambiguous_or_unreadable_are_refused(tmp_path, files, message):
    with pytest.raises(ss.InputError, match=message):
        read_captions(folder_with(tmp_path, files), NAMES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.csv", "text,file_name\ntwo,sub/b.c.JPG\none,a.png\n"),
        ("list.jsonl", '{"file_name": "sub/b.c.JPG", "text": "two"}\n{"file_name": "a.png", "text": "one"}'),
        ("list.csv", "id,caption\n1,one\n2,two\n3,\n"),
        ("list.txt", "one\r\ntwo\r\n\r\n"),
        ("list.txt", "one\ntwo\n\n\n\n"),
    ],
)
def test_a_file_of_captions_pairs_by_name_or_else_by_place(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    data = read_dataset(folder_with(tmp_path / "photos", {}), classes=False)
    assert captions_in(tmp_path / name, data).examples.tolist() == ["one", "two", ""]
    assert data.notes[-1].endswith("unconditional: é.png")


def test_one_image_finds_the_metadata_beside_it(tmp_path):
    texts, notes = read_captions(folder_with(tmp_path, FORMS["jsonl"]) / "a.png", NAMES[:1])
    assert texts.tolist() == TEXTS[:1] and not notes
