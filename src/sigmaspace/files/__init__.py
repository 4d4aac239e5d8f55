"""Paths, atomic writes and file locks. `outputs` has the rule for what may be replaced."""

from sigmaspace.files.ledger import Ledger, not_ours, sha256_of
from sigmaspace.files.locks import lock
from sigmaspace.files.paths import RUN_FILE, cache_folder, file_of, is_pattern, matching, names_a_path, paths_among
from sigmaspace.files.writes import NoRoom, atomic, copy_beside, move, remove_partials, require_disk, writing

__all__ = [
    "RUN_FILE",
    "Ledger",
    "NoRoom",
    "atomic",
    "cache_folder",
    "copy_beside",
    "file_of",
    "is_pattern",
    "lock",
    "matching",
    "move",
    "names_a_path",
    "not_ours",
    "paths_among",
    "remove_partials",
    "require_disk",
    "sha256_of",
    "writing",
]
