"""TEMPORARY: for training/given_options.py."""

from sigmaspace.store.config_file import read_config as read_config
