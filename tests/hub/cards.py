"""Reading the card of a pushed model, as a browser shows it."""

from unittest import mock

import tiny
from hub_server import USER
from markdown_it import MarkdownIt

import sigmaspace as ss

REPO = f"{USER}/model"
SAMPLER = "model.samplers/evals-2.safetensors"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
QUICK = {"n": 2, "evals": 2}


def tune(model, evals=2, **options):
    with mock.patch("sigmaspace.tuning.teachers.TEACHER_STEPS", 5):  # its quality does not matter
        return ss.tune(model, evals, teachers=4, trials=1, quiet=True, **tiny.FLOAT32, **options)


def card(hub, name="README.md"):
    return hub.repositories[REPO].files()[name].decode()


def cells(text):
    """The rows of all the tables, as a browser shows them. A cell with any markup fails."""
    rows, tokens = [], MARKDOWN.parse(text)
    for before, token in zip(tokens, tokens[1:], strict=False):  # noqa: RUF007
        rows += [[]] * (token.type == "tr_open")
        if before.type in ("th_open", "td_open"):
            assert {child.type for child in token.children} <= {"text"}
            rows[-1] = [*rows[-1], "".join(child.content for child in token.children)]
    return rows
