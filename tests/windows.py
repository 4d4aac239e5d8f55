"""Windows' rules for open files, on Linux: what this process has open or mapped cannot be renamed or removed."""

import errno
import os
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


def in_use():
    paths = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if descriptor.is_file():
                paths.add(str(descriptor.readlink()))
    return paths


def refuse_if_in_use(path, folder=None):
    path = os.path.realpath(path if folder is None else f"/proc/self/fd/{folder}/{path}")
    if any(other == path or other.startswith(path + os.sep) for other in in_use()):
        error = PermissionError(errno.EACCES, "The file is being used by another process", path)
        error.winerror = 32
        raise error


@contextmanager
def windows_rules():
    if sys.platform == "win32":
        yield
        return
    if sys.platform != "linux":
        pytest.skip("Windows' rules are emulated through /proc.")
    real_replace, real_unlink = os.replace, os.unlink

    def replace(source, target):
        refuse_if_in_use(source)
        refuse_if_in_use(target)
        real_replace(source, target)

    def rename(source, target):
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "The file already exists", target)
        replace(source, target)

    def unlink(path, *, dir_fd=None):
        refuse_if_in_use(path, dir_fd)
        real_unlink(path, dir_fd=dir_fd)

    with pytest.MonkeyPatch.context() as patch:
        for name, function in {"replace": replace, "rename": rename, "unlink": unlink, "remove": unlink}.items():
            patch.setattr(os, name, function)
        yield
