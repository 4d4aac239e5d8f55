"""Workbooks are read as they look in a spreadsheet, and refused before they open to something huge."""

import datetime as dt
import zipfile

import openpyxl
import pytest
import python_calamine
import xlsxwriter

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.filling import with_natural_types
from sigmaspace.tables.io import limits, workbooks
from sigmaspace.tables.io.reading import read_sheet

ROWS = [["region", "q1", "q2"], ["North", 1, 2], [None, 3, 5], [None, 8, None], ["South", 4, 9], [None, 6, 7]]
MERGED = {"region": ["North"] * 3 + ["South"] * 2, "q1": [1, 3, 8, 4, 6], "q2": [2, 5, 8, 9, 7]}


def book(path, rows, merged=(), **cells):
    made = openpyxl.Workbook()
    for row in rows:
        made.active.append(row)
    for span in merged:
        made.active.merge_cells(span)
    for name, value in cells.items():
        made.active[name] = value
    made.save(path)
    return path


def columns(path):
    sheet = read_sheet(path)
    return {name: sheet.cells(name).raw.to_pylist() for name in sheet.names}


def open_document(path, rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    table = f'<table:table table:name="Sheet1">{"".join(rows)}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>{table}"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def ods_row(*cells, repeated=1):
    return f'<table:table-row table:number-rows-repeated="{repeated}">{"".join(cells)}</table:table-row>'


def ods_cell(text, more=""):
    return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'


def with_formulas(path, results):
    with xlsxwriter.Workbook(path) as made:
        page = made.add_worksheet()
        page.write_row(0, 0, ["a", "twice"])
        for row, result in enumerate(results, 1):
            page.write(row, 0, row - 1)
            page.write_formula(row, 1, f"=2*A{row + 1}", None, result)
    return path


@pytest.fixture
def no_sheet_is_built(monkeypatch):
    monkeypatch.setattr(workbooks, "_page", lambda *_: pytest.fail("The sheet was built."))


def test_a_workbook_with_a_cover_a_title_and_totals(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    page = book.create_sheet("Sales")
    rows = [["day", "units", "paid"], [dt.date(2024, 1, 31), 2, True], [dt.date(2024, 2, 1), "n/a", False]]
    for row in [[], ["Sales in 2024"], [], *rows, [dt.date(2024, 2, 2), 5, True], ["Total", 7]]:
        page.append([None, *row])
    book.create_sheet("Costs").append(["x"])
    book["Costs"].append([1.5])
    book.save(path := tmp_path / "book.xlsx")
    sheet = read_sheet(path)
    assert with_natural_types(sheet).frame("polars").to_dict(as_series=False) == {
        "day": [dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 2, 2)],
        "units": [2, None, 5],
        "paid": [True, False, True],
    }
    assert sheet.notes == [
        "the sheet 'Sales' is read, and not Sheet, Costs (name another as book.xlsx:SHEET)",
        "the text above row 4 is taken for a title, and is left out",
        "row 8 holds totals, and is left out",
    ]
    assert read_sheet(f"{path}:costs").numbers().values.tolist() == [[1.5]]
    with pytest.raises(InputError, match=r"no sheet 'x'\. Its sheets: Sheet, Sales, Costs"):
        read_sheet(f"{path}:x")


def test_a_merged_cell_holds_its_value_in_every_row_and_column(tmp_path):
    assert columns(book(tmp_path / "a.xlsx", ROWS, ["A2:A4", "A5:A6", "B4:C4"])) == MERGED


def test_merged_titles_headers_and_totals_are_not_rows(tmp_path):
    rows = [["Sales in 2024"], ["region", "Quarter"], [None, "q1", "q2"], *ROWS[1:], ["Total", None, 31]]
    merged = ["B1:D1", "B2:B3", "C2:D2", "B4:B6", "B7:B8", "C6:D6", "B9:C9"]
    assert columns(book(tmp_path / "a.xlsx", [[None, *row] for row in rows], merged)) == MERGED


def test_a_record_that_is_merged_over_two_rows_is_one_row(tmp_path):
    merged = [f"{column}{row}:{column}{row + 1}" for column in "AB" for row in (1, 3, 5)]
    rows = [["a", "b"], [], [1, 5], [], [2, 7]]
    assert columns(book(tmp_path / "a.xlsx", rows, merged)) == {"a": [1, 2], "b": [5, 7]}


def test_merged_cells_of_open_document(tmp_path):
    rows = [
        ods_row(ods_cell("region"), ods_cell("sales")),
        ods_row(ods_cell("North", 'table:number-rows-spanned="2"'), ods_cell(3)),
        ods_row("<table:covered-table-cell/>", ods_cell(5)),
        ods_row('<table:table-cell table:number-columns-repeated="1024"/>', repeated=1_000_000),
    ]
    assert columns(open_document(tmp_path / "a.ods", rows)) == {"region": ["North"] * 2, "sales": ["3", "5"]}


def test_formulas_that_were_never_computed_are_refused(tmp_path):
    without_results = book(tmp_path / "a.xlsx", [["a", "twice"], [1, "=2*A2"], [2, "=2*A3"]])
    for path in (without_results, with_formulas(tmp_path / "b.xlsx", [0, 0, 0])):
        with pytest.raises(InputError, match=r"formula in cell B2 .* no result.* Excel and save"):
            read_sheet(path)


def test_computed_formulas_are_read_though_some_are_zero(tmp_path):
    assert columns(with_formulas(tmp_path / "a.xlsx", [0, 2, 4])) == {"a": [0, 1, 2], "twice": [0, 2, 4]}


def test_totals_that_were_never_computed_are_only_left_out(tmp_path):
    rows = [["k", "a"], ["x", 1], ["y", 2], ["Total", "=SUM(B2:B3)"]]
    assert columns(book(tmp_path / "a.xlsx", rows)) == {"k": ["x", "y"], "a": [1, 2]}


@pytest.mark.parametrize("far", ["Z1048576", "XFD1048576", "A1048576", "XFD500"])
def test_a_stray_cell_far_from_the_table_is_named(tmp_path, far, no_sheet_is_built):
    with pytest.raises(InputError, match=f"as far as {far}.* Delete the stray cells"):
        read_sheet(book(tmp_path / "a.xlsx", ROWS, **{far: "x"}))


def test_far_formatting_and_other_sheets_do_not_count(tmp_path):
    made = openpyxl.load_workbook(book(tmp_path / "a.xlsx", [["a", "b"], [1, 2]]))
    made.active["XFD1048576"].number_format = "0.0"
    notes = made.create_sheet("Notes")
    notes["A1"] = notes["XFD1048576"] = "x"
    made.save(tmp_path / "a.xlsx")
    assert columns(tmp_path / "a.xlsx") == {"a": [1], "b": [2]}


def test_repeated_cells_of_open_document_are_counted_before_it_is_opened(tmp_path, monkeypatch):
    monkeypatch.delattr(python_calamine, "CalamineWorkbook")
    row = ods_row(ods_cell("x", 'table:number-columns-repeated="1000"'), repeated=1_000_000)
    with pytest.raises(InputError, match="past the limit of 67,108,864 cells"):
        read_sheet(open_document(tmp_path / "a.ods", [row]))


def test_a_shared_text_counts_in_every_cell(tmp_path, monkeypatch, no_sheet_is_built):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10**6)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as made:
        made.add_worksheet().write_column(0, 0, ["x" * 30_000] * 40)
    with pytest.raises(InputError, match="opens to more than the limit"):
        read_sheet(tmp_path / "a.xlsx")


def test_a_member_may_not_be_larger_than_the_limit_or_than_it_says(tmp_path, monkeypatch, no_sheet_is_built):
    monkeypatch.setattr(workbooks, "MAX_BYTES", 10**5)
    for claimed, message in [(10**6, "when unpacked"), (10, "is damaged")]:
        with zipfile.ZipFile(book(tmp_path / "a.xlsx", ROWS), "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/more.xml", b" " * 10**6)
            archive.getinfo("xl/more.xml").file_size = claimed
        with pytest.raises(InputError, match=message):
            read_sheet(tmp_path / "a.xlsx")
