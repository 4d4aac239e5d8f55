"""Only the command itself can name code to run."""

import re
import runpy
import shlex

import numpy as np
import pytest
from runs import assert_same_state
from tiny import TABLE

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")
PLUGIN = "import pathlib; pathlib.Path(__file__).with_suffix('.ran').touch()"
CONFIG = 'data = "data.npy"\nsteps = 2\nbatch = 8\nnet = "mlp:width=8"\npreconditioning = "edm"\n'


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "data.npy", TABLE)
    (tmp_path / "my plugin.py").write_text(PLUGIN)
    return tmp_path


@pytest.mark.parametrize("value", ['"my plugin.py"', '["my plugin.py"]'])
def test_a_config_files_plugin_runs_only_with_the_flag_that_the_message_gives(value, folder, run, refused):
    (config := folder / "config.toml").write_text(f"{CONFIG}plugin = {value}")
    command = ["train", "--config", config, "--out", folder / "run"]
    flags = shlex.split(re.search("add (.*) to the command", refused(*command))[1])
    with pytest.raises(ss.InputError, match=r"pass plugin=\[.*my plugin\.py'\]"):
        ss.train(config=config, out=folder / "run")
    assert not (folder / "my plugin.ran").exists()
    assert not (folder / "run").exists()
    run(*command, *flags)
    assert (folder / "my plugin.ran").exists()


def test_naming_one_plugin_does_not_run_the_config_files_others(folder, run):
    (folder / "other.py").touch()
    (config := folder / "config.toml").write_text(f'{CONFIG}plugin = ["other.py", "my plugin.py"]')
    run("train", "--config", config, "--out", folder / "run", "--plugin", folder / "other.py")
    assert not (folder / "my plugin.ran").exists()


def test_the_command_in_a_runs_config_file_repeats_it(folder, run, refused):
    (folder / "config.toml").write_text(CONFIG)
    run("train", "--config", folder / "config.toml", "--out", folder / "run", "--plugin", folder / "my plugin.py")
    own = folder / "run/config.toml"
    assert "--plugin" in refused("train", "--config", own, "--out", folder / "again")
    words = shlex.split(re.search("To repeat this run: sigmaspace (.*)", own.read_text())[1])
    run(*({"THIS_FILE": own, "NEW_RUN": folder / "again"}.get(word, word) for word in words))
    assert_same_state(folder / "again", folder / "run")


def test_a_plugin_that_the_program_has_imported_is_not_run_again(folder):
    plugin = folder / "imported_first.py"
    registering = "@ss.register('imported-first')\nclass Network(ss.networks.MLP): pass"
    plugin.write_text(f"{PLUGIN}\nimport sigmaspace as ss\n{registering}")
    runpy.run_path(str(plugin))
    plugin.with_suffix(".ran").unlink()
    (config := folder / "config.toml").write_text(f'{CONFIG}plugin = "imported_first.py"')
    ss.train(config=config, out=folder / "run", quiet=True)
    assert not plugin.with_suffix(".ran").exists()
