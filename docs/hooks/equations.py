"""A mkdocs hook that turns LaTeX into MathML, which browsers draw with no script and no network."""

import html
import logging
import re

from latex2mathml.converter import convert

#: What pymdownx.arithmatex leaves in a page: a span for $...$, and a div for $$...$$.
EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
#: latex2mathml leaves no space around the name of a function.
FUNCTION = re.compile(r"<mi>(log|ln|exp)</mi>")
log = logging.getLogger("mkdocs.hooks.equations")


def on_page_content(content: str, *, page, **_) -> str:
    def as_mathml(found: re.Match[str]) -> str:
        latex = html.unescape(found[2]).strip()
        mathml = convert(latex, display="block" if found[1] == "div" else "inline")
        if "\\" in mathml:  # latex2mathml passes an unknown command through as text
            log.warning("%s has an equation with an unknown command: %s", page.file.src_uri, latex)
        return FUNCTION.sub(r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml)

    return EQUATION.sub(as_mathml, content)
