"""The reference is up to date and complete, and all that it names is documented."""

import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sigmaspace as ss
from sigmaspace import interop, registry
from sigmaspace.cli import app

DOCS = Path(__file__).parents[1] / "docs"
PAGE = (DOCS / "reference.md").read_text("utf-8")


def public_names(prefix, module):
    for name in module.__all__:
        yield f"{prefix}.{name}", (one := getattr(module, name))
        if inspect.ismodule(one):
            yield from public_names(f"{prefix}.{name}", one)


PUBLIC = dict([*public_names("ss", ss), *public_names("sigmaspace.interop", interop)])


def section(title):
    return re.search(rf"(?ms)^#+ {re.escape(title)}$(.*?)(?=^#|\Z)", PAGE)[1]


def test_the_committed_page_is_what_the_script_generates(tmp_path):
    copy = shutil.copy(DOCS / "reference.md", tmp_path)
    # A new process has none of the plugins that other tests register.
    subprocess.run([sys.executable, DOCS / "hooks" / "reference.py", copy], check=True)
    if Path(copy).read_text("utf-8") != PAGE:
        pytest.fail("docs/reference.md is out of date. Run `make reference`, and commit the result.")


def test_every_public_name_has_a_heading_or_points_to_one():
    headings = re.findall(r"(?m)^#+ (?:class )?(\S+)$", PAGE)
    aliases = re.findall(r"(?m)^`(\S+)` is another name for", PAGE)
    assert PUBLIC.keys() - {*headings, *aliases} == set()


def test_every_command_is_listed():
    listed = re.findall(r"(?m)^\| `(\w+)", section("Commands"))
    assert {command.callback.__name__ for command in app.registered_commands} <= set(listed)


def test_every_option_is_listed_with_its_function():
    functions = {path: one for path, one in PUBLIC.items() if hasattr(one, "options")}
    methods = [("class ss.Model", one) for one in vars(ss.Model).values() if hasattr(one, "options")]
    assert functions and methods
    for title, function in [*functions.items(), *methods]:
        text = section(title)
        text += section("Sampling options") if "(#sampling-options)" in text else ""
        for name, option in function.options.items():
            row = re.search(rf"(?m)^\| `{name}` \| (`-|Python only).*", text)
            assert row, f"{title} lacks {name}"
            assert all(f"`{other}`" in row[0] for other in [*option.aliases, *(option.flags or ())])


def test_every_public_choice_is_listed_with_its_options():
    for cls, names in registry.NAMES.items():
        if cls in PUBLIC.values():
            rows = section(f"{registry.kind_of(cls).capitalize()} choices")
            row = re.search(rf"(?m)^\| [^|]*`{names['name']}`.*", rows)
            assert row, f"{names['name']} is missing"
            assert all(f"`{option}" in row[0] for option in inspect.signature(cls).parameters)


def test_every_public_name_has_a_docstring_of_its_own():
    # A dataclass or a named tuple that has none is given its signature as one.
    bare = [path for path, one in PUBLIC.items() if not one.__doc__ or one.__doc__.startswith(f"{one.__name__}(")]
    assert bare == []


def test_methods_that_serve_only_the_package_are_not_promised():
    assert "`Codec.encode(" in PAGE
    assert "`Modality.read(" in PAGE
    assert [name for name in ("Codec.refit_bounds", "Sampler.inside", "Source.dataset") if name in PAGE] == []
