import ast
from pathlib import Path
from types import SimpleNamespace

import pytest
from manual import examples

from sigmaspace.registry import load_plugin

PAGE = Path(__file__).parents[2] / "docs/extending.md"


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """A file with every class and function that the manual's page on extending defines."""
    tree = ast.parse("\n".join(code for language, code in examples(PAGE) if language == "python"))
    tree.body = [
        node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef | ast.FunctionDef)
    ]
    (path := tmp_path_factory.mktemp("plugin") / "parts.py").write_text(ast.unparse(tree))
    return path


@pytest.fixture
def parts(plugin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return SimpleNamespace(home=tmp_path, **load_plugin(plugin))
