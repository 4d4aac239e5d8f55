"""Telling the shards of the training split from those of others, by their names and folders."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice

from sigmaspace.arrays.split_names import SPLIT_WORDS, Split, words_in
from sigmaspace.errors import notify
from sigmaspace.shards.archives import Archive
from sigmaspace.shards.stream import spread

HELD_OUT = ("validation", "test")
#: A folder named train is looked for at the starts of this many tars, and then among their first files.
MAX_TARS_SEARCHED = 64
MAX_FILES_SEARCHED = 2**18


def split_of(parts: Iterable[Collection[str]]) -> Split | None:
    """The split that the words in a path's parts name. The outermost decides: `test/train` may show trains."""
    for words in parts:
        splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
        if splits == {"train"} or (splits and "train" not in splits):
            return min(splits)
    return None


def for_training(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The names that are of no other split, and a note on the rest. If all are of other splits, they were meant."""
    words = {name: [set(words_in(part)) for part in name.split("/")] for name in names}
    # A word in every file's name, as in `flux-dev-000.tar`, is part of the data set's own name.
    shared = set.intersection(*(parts[-1] for parts in words.values()))
    others = [name for name, parts in words.items() if split_of([*parts[:-1], parts[-1] - shared]) in HELD_OUT]
    if len(others) in (0, len(names)):
        return list(names), []
    note = f"Shards of other splits than train were skipped: {others[0]}"
    if len(others) > 1:
        note += f" and {len(others) - 1:,} more"
    return sorted(set(names) - set(others)), [note]


class InnerSplits:
    """The splits that folders inside some tars name, as when a folder with `train` and `test` in it was packed."""

    def __init__(self, archives: Sequence[Archive]) -> None:
        self.archives = archives

    def leaves_out(self, path: str) -> bool:
        return _inner_split(path.rpartition("/")[0]) in HELD_OUT and self._has_training_folder

    @cached_property
    def _has_training_folder(self) -> bool:
        """Without one, the other splits were meant. Only tars that have such a split pay for this search."""
        archives = spread(self.archives, MAX_TARS_SEARCHED)
        starts = chain.from_iterable(islice(archive.paths(), 1) for archive in archives)
        paths = chain(starts, chain.from_iterable(archive.paths() for archive in archives))
        found = any(_inner_split(path.rpartition("/")[0]) == "train" for path in islice(paths, MAX_FILES_SEARCHED))
        if found:
            notify("The tars have folders of other splits than train, whose files are skipped.")
        return found


@lru_cache(maxsize=1024)
def _inner_split(folder: str) -> Split | None:
    """Only a part that says nothing else counts, since `test_tube` and `freight_train` may be classes."""
    parts = [set(words_in(part)) for part in folder.split("/")]
    return split_of(words for words in parts if words <= SPLIT_WORDS.keys())
