"""Bytes become the text that was saved, in whichever encoding."""

import pytest

from sigmaspace.errors import InputError
from sigmaspace.files.text import decode, read_text

WESTERN = ["café", "£12.50", "9,99 €", "Zürich", "São Paulo", "Tromsø", "España", "O\u2019Brien", "25°C", "Città"]
WESTERN += ["naïve", "£5", "Ångström", "Muñoz", "Søren"]


def table(words, plain_rows=0):
    cells = ["Leeds"] * plain_rows + list(words)
    return "id,place\r\n" + "".join(f"{row},{cell}\r\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("word", WESTERN)
def test_one_western_word_is_read_in_a_caption_or_anywhere_in_a_table(word, encoding):
    for text in (f"a photo of {word}", table([word]), table([word] * 50), table([word], 30_000), table(WESTERN)):
        assert decode(text.encode(encoding)).text == text


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Gdańsk Częstochowa Białystok Wrocław"),
        ("cp1251", "Омск Пермь Казань"),
        ("cp1253", "Αθήνα Πάτρα Λάρισα"),
        ("cp932", "東京 大阪 名古屋 さいたま 札幌"),
        ("gbk", "北京 上海 广州 深圳 成都"),
        ("cp949", "서울 부산 인천 대구"),
    ],
)
def test_other_code_pages_are_found(encoding, words):
    text = table(words.split() * 2)
    assert decode(text.encode(encoding)).text == text


@pytest.mark.parametrize(
    "text",
    ["", "é", "BMI,age\n", "GIF89a,é\n", "+/v8 x", "~{ab~}", "\x1b[31mname,b\n", '<meta charset="windows-1252">café'],
)
def test_utf8_that_resembles_something_else_is_still_utf8(text):
    decoded = decode(text.encode())
    assert (decoded.text, decoded.notes()) == (text, [])


def test_the_note_names_the_encoding_and_shows_its_letters():
    (note,) = decode(table(["café", "£5"]).encode("cp1252")).notes("a.csv")
    assert note.startswith("a.csv is read as cp1252, with £ é")
    assert "--encoding" in note


@pytest.mark.parametrize(("name", "text"), [("Windows-1250", "Łódź"), ("cp1251", "Омск"), ("macroman", "café")])
def test_a_named_encoding_is_used(name, text):
    assert decode(text.encode(name), name).text == text


def test_a_byte_order_mark_is_no_part_of_the_text():
    assert decode("é".encode("utf-8-sig"), "utf-8").text == "é"


@pytest.mark.parametrize("name", ["klingon", "hex", "", "utf\0"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(InputError, match="no encoding named"):
        decode(b"a", name)


def test_bytes_that_are_not_text_are_refused_by_the_file_name(tmp_path):
    (tmp_path / "a.txt").write_bytes("café au lait".encode("cp1252"))
    with pytest.raises(InputError, match=r"a\.txt is not utf-8 text .*--encoding"):
        read_text(tmp_path / "a.txt", "utf-8")
    with pytest.raises(InputError, match="is not utf-8 text"):
        decode(bytes(range(256)) * 4)
    with pytest.raises(InputError, match=r"b\.txt cannot be read"):
        read_text(tmp_path / "b.txt")
