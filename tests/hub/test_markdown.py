from html import unescape

from hub.cards import cells
from hypothesis import example, given
from hypothesis import strategies as st

from sigmaspace.errors import printable
from sigmaspace.hub import markdown


@given(st.text(st.sampled_from("\\`*_[]()<>|&~$#!:/;-=.awx1 \n\t\x1b\u202e"), max_size=30))
@example("www.a.org http://a.org &amp; _a_ a_b :smile:")
def test_any_text_comes_back_from_a_cell(text):
    assert cells(markdown.table(["a"], [[text]]))[1] == [" ".join(printable(text).split())]
    assert unescape(markdown.escape(text)) == " ".join(printable(text).split())
    assert not any(link in markdown.escape(text) for link in ("://", "www.", "$"))
