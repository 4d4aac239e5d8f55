"""Tables, labels, config files and betas give the same result however they were saved."""

from pathlib import Path

import pytest

from sigmaspace.errors import InputError, Notice
from sigmaspace.options import values
from sigmaspace.options.config_file import read_config
from sigmaspace.reading.labels import read_labels
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.writing import write_sheets
from sigmaspace.training.settings import OPTIONS

TABLE = "Größe;city;price\r\n1;Zürich;£2.50\r\n2;São Paulo;£3.00\r\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]


def saved(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_table_is_read_as_excel_saves_it(tmp_path, encoding):
    sheet = read_sheet(saved(tmp_path / "a.csv", TABLE, encoding))
    assert sheet.names == ["Größe", "city", "price"]
    assert sheet.column("city").tolist() == ["Zürich", "São Paulo"]
    assert [note.split(",")[0] for note in sheet.notes] == [f"the file is read as {encoding}"] * ("8" not in encoding)


def test_a_named_encoding_overrides_the_bytes(tmp_path):
    path = saved(tmp_path / "a.csv", "city,n\nŁódź,1\nKraków,2\n", "cp1250")
    assert read_sheet(path, encoding="windows-1250").column("city").tolist() == ["Łódź", "Kraków"]
    with pytest.raises(InputError, match=r"a\.csv is not utf-8 text"):
        read_sheet(path, encoding="utf-8")


@pytest.mark.parametrize(
    ("encoding", "written"),
    [("utf-8", "utf-8"), ("utf-8-sig", "utf-8-sig"), ("cp1252", "utf-8-sig"), ("utf-16", "utf-16")],
)
def test_a_table_is_written_back_so_that_excel_opens_it(tmp_path, encoding, written):
    write_sheets([read_sheet(saved(tmp_path / "a.csv", TABLE, encoding))], tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_bytes() == TABLE.encode(written)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_labels_and_config_files_are_read_and_their_encoding_is_named(tmp_path, encoding):
    labels = saved(tmp_path / "labels.csv", "file,label\r\na.png,café\r\nb.png,thé\r\n", encoding)
    with pytest.warns(Notice, match=f"read as {encoding}"):
        assert read_labels(labels, 2, [Path("a.png"), Path("b.png")]) == ["café", "thé"]
    config = saved(tmp_path / "a.toml", 'columns = ["Größe"]\r\nsteps = 5\r\n', encoding)
    with pytest.warns(Notice, match=f"read as {encoding}"):
        assert read_config(config, OPTIONS) == {"columns": ["Größe"], "steps": 5}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_betas_are_read(tmp_path, encoding):
    assert values.schedule(str(saved(tmp_path / "a.txt", "0.1\r\n0.2\r\n", encoding))) == "table:betas=[0.1, 0.2]"


@pytest.mark.parametrize("text", ["0.0\n12.0\n", "0.000e+00\n1.200e+01\n", "```csv\nlabel\n0\n12\n```\n"])
def test_whole_numbers_name_the_same_classes_in_any_spelling(tmp_path, text):
    assert read_labels(saved(tmp_path / "a.csv", text), 2, None) == ["0", "12"]


def test_labels_that_only_resemble_whole_numbers_are_kept(tmp_path):
    for labels in (["007", "012"], ["1.0", "1.5"], ["1,000", "1,0"]):
        text = "".join(f'"{label}"\n' for label in labels)
        assert read_labels(saved(tmp_path / "a.csv", text), 2, None) == labels


def test_an_error_of_a_spreadsheet_is_no_class(tmp_path):
    with pytest.raises(InputError, match=r"Line 2 .* has the error #N/A"):
        read_labels(saved(tmp_path / "a.csv", "cat\n#N/A\n"), 2, None)


def test_the_names_of_columns_may_hold_commas_quotes_and_line_breaks():
    assert values.names('a, "b, ""c""" ,unit\nprice,5" nail') == ["a", 'b, "c"', "unit\nprice", '5" nail']


def test_a_slip_in_a_label_makes_no_class_of_its_own(tmp_path):
    assert set(read_labels(saved(tmp_path / "a.csv", "DOG\n" + "dog\na\nA\n" * 4), 13, None)) == {"dog", "a", "A"}


def test_labels_may_be_in_a_workbook(tmp_path):
    write_sheets([read_sheet(saved(tmp_path / "a.csv", "file,label\nb.png,7\na.png,3\n"))], tmp_path / "a.xlsx")
    assert read_labels(tmp_path / "a.xlsx", 2, [Path("a.png"), Path("b.png")]) == ["3", "7"]


def test_full_width_digits_are_digits(tmp_path):
    assert read_sheet(saved(tmp_path / "a.csv", "a\n\uff11\uff0e\uff15\n2\n")).numbers().values.tolist() == [[1.5], [2]]
