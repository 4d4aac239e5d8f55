"""Shards as a source of batches."""

import hashlib
import itertools
import json
import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Self

import numpy as np

from sigmaspace.data.codec import as_tensor
from sigmaspace.data.conditioners import Classes
from sigmaspace.data.dataset import FULL_WEIGHT, Dataset
from sigmaspace.data.layout import cut
from sigmaspace.data.source import HEAD_ELEMENTS, LAYOUT, MAX_IN_HEAD, MIN_IN_HEAD, ArraySource, Fetching, Source
from sigmaspace.data.statistics import fingerprint
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.shards.attempts import attempt, required
from sigmaspace.shards.choices import Choices
from sigmaspace.shards.classes import Place, take_census
from sigmaspace.shards.examples import Decoder, Example, stacked
from sigmaspace.shards.finding import Found
from sigmaspace.shards.journal import Journal
from sigmaspace.shards.objects import IndexedShard
from sigmaspace.shards.outages import MissingFile, Unreachable
from sigmaspace.shards.records import Record, Shard
from sigmaspace.shards.stream import Buffer, Stream
from sigmaspace.shards.survey import MAX_AXES
from sigmaspace.shards.tars import TarShard

#: Statistics come from this many examples at most, and a mixture from records that decode to this many values.
MAX_DECODED = 1024
STORED_VALUES_TO_FIT = 2**30
#: In place of a damaged record, this many others of its buffer are tried before one that is known to be sound.
SUBSTITUTES = 16
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True, eq=False)
class Shards(Source):
    """Records that are decoded as they are needed. Each epoch holds each of them once.

    Every process follows the whole stream, and decodes only its share of each batch. So a batch is the same for any
    count of processes.

    Attributes:
        sample, is_whole: records from evenly spaced shards, and whether those are all that there are.
        decoded, data: the first of the sample that are sound, with their examples; and those as a data set.
        counted: the records that the classes' counts come from, if training is to add the others.
        holdout: the arguments of the `split` that made `stream` leave some records out.
    """

    stream: Stream
    decoder: Decoder
    sample: Buffer
    is_whole: bool
    decoded: Sequence[tuple[Record, Example]]
    data: Dataset
    fingerprint: dict[str, Any]
    counted: Collection[Place] | None = None
    holdout: tuple[float, int | None] = (0, None)
    fetching: Fetching = field(default_factory=Fetching)
    _held_out: dict[Any, Dataset] = field(default_factory=dict)
    _new_labels: dict[int, Counter[str | None]] = field(default_factory=dict)

    @classmethod
    def open(cls, found: Found, choices: Choices, classes: Classes | None = None) -> Self:
        """`classes` are those of a model that exists, or that the user named."""
        stream = Stream.of(found.shards)
        journal = stream.journal
        sample, is_whole = stream.sample()
        decoder = Decoder.fit(sample, choices, journal)
        notes = [_extent(found.shards), *found.notes, *decoder.notes]

        counted = None
        if decoder.choices.classes:
            classes, counted = _counted_classes(found.shards, sample, is_whole, classes, notes)
            decoder = replace(decoder, known=frozenset(classes.names))

        decoded = required(decoder.decoded(sample, _head_count(decoder), journal), journal)
        data = decoder.dataset(decoded)
        if classes:
            data = data.with_classes(classes)
        data.notes = [*notes, *_caption_notes(decoded, choices), *_mask_notes(decoded), *journal.totals()]
        # The examples become views of the data set's, so that they are held once.
        decoded = [
            (record, example._replace(values=row))
            for (record, example), row in zip(decoded, data.examples, strict=True)
        ]
        return cls(stream, decoder, sample, is_whole, decoded, data, _fingerprint(found.shards, data, choices), counted)

    @property
    def max_examples_to_fit(self) -> float:
        count = min(max(STORED_VALUES_TO_FIT // self.decoder.stored_values, len(self.data)), MAX_IN_HEAD)
        if self.is_whole:
            return min(count, sum(map(self.stream.keeps, self.sample)))
        return count

    def fetched_as(self, fetching: Fetching) -> Self:
        return replace(self, fetching=fetching)

    def batches(self, size: int, seed: int, first_step: int, share: slice) -> Iterator[Batch]:
        stream = replace(self.stream, stop=Event())
        spare = [self.decoded[row][1] for row in self._rows()]
        workers = self.fetching.workers

        def fetch(step: int, places: Sequence[tuple[Buffer, int]]) -> Batch:
            draws = np.random.default_rng([seed, 4, step]).random((size, MAX_AXES + SUBSTITUTES + 1))[share]
            examples = [self._example(stream, *place, own, spare) for place, own in zip(places, draws, strict=True)]
            return self._batch(examples, draws)

        with closing(stream.places(seed, first_step * size)) as places, ThreadPoolExecutor(workers) as pool:
            upcoming = deque[Future[Batch]]()
            try:
                for step in itertools.count(first_step):
                    of_step = list(itertools.islice(places, size))
                    self._note_labels(step, [buffer[index] for buffer, index in of_step])
                    upcoming.append(pool.submit(fetch, step, of_step[share]))
                    if len(upcoming) > workers:
                        yield upcoming.popleft().result()
            finally:
                stream.stop.set()

    def _batch(self, examples: Sequence[Example], draws: np.ndarray) -> Batch:
        """The examples, each cropped where its first draws say."""
        whole, conditions, masks = stacked(examples)
        if masks is None and self.data.masks is not None:  # so that every step has the same form
            masks = np.full((len(whole), *self.data.masks.shape[1:]), FULL_WEIGHT, np.uint8)
        rows = np.arange(len(whole))
        window = self.fetching.window or whole.shape[1:]
        corners = draws[:, : whole.ndim - 1]
        y = as_tensor(cut(whole, rows, window, corners), copy=False)
        if self.fetching.pinned:
            y = y.pin_memory()
        return Batch(y, conditions, weight=Dataset(whole, masks=masks).weights(rows, window, corners))

    def new_labels(self, step: int) -> Counter[str | None]:
        return self._new_labels.pop(step, Counter())

    def _note_labels(self, step: int, records: Sequence[Record]) -> None:
        """Every process notes the whole batch. Shards that are counted so hold their labels in memory."""
        if self.counted is None:
            return
        positions = enumerate(records, step * len(records))
        first_seen = [record for position, record in positions if self.stream.is_in_first_epoch(position)]
        new = [record for record in first_seen if (record.shard, record.number) not in self.counted]
        self._new_labels[step] = Counter(record.label_if_sound() for record in new)

    def _example(self, stream: Stream, buffer: Buffer, index: int, draws: np.ndarray, spare: list[Example]) -> Example:
        """The draws alone choose a damaged record's substitute, so no other process needs to know of the damage."""
        decode = partial(self._decoded, corner=draws[:MAX_AXES])
        substitutes = (int(draw * len(buffer)) for draw in draws[MAX_AXES:-1])
        for place in itertools.chain([index], substitutes):
            if stream.stop.is_set():
                raise CancelledError
            example = attempt(decode, buffer[place], stream.journal)
            if example:
                if example.caption == "":
                    stream.journal.lacks_caption(buffer[place].name)
                return example
        return spare[int(draws[-1] * len(spare))]

    def _decoded(self, record: Record, corner: np.ndarray) -> Example:
        """A file is taken to be missing only while one that was read before is still there."""
        with suppress(MissingFile):
            return self.decoder(record, corner)
        sound, _ = self.decoded[0]
        try:
            sound.example(self.decoder.choices.column)
        except MissingFile as error:
            raise Unreachable(sound.name, error) from error
        return self.decoder(record, corner)

    def head(self, count: int) -> Batch:
        return ArraySource(self.data, self._rows(), self.fetching).head(count)

    def class_names(self) -> Sequence[str]:
        return self.data.classes.names

    def identity(self) -> dict[str, Any]:
        return self.fingerprint

    def dataset(self) -> Dataset:
        return self.data

    def split(self, fraction: float, max_count: int | None) -> "tuple[Shards, ArraySource | None]":
        """The same records whatever the seed. Those that are validated on come from the sample, and are decoded now."""
        is_held = self._is_held(fraction, max_count)
        stream = replace(self.stream, keeps=lambda record: not is_held(record))
        training = replace(self, stream=stream, holdout=(fraction, max_count))
        stream.journal.lengths.clear()  # they count only the records that are kept
        if not len(training._rows()):
            raise InputError(f"A --holdout of {fraction:g} leaves none of these records to train on. Lower it.")
        if (fraction, max_count) not in self._held_out:
            decoded = self.decoder.decoded(filter(is_held, self.sample), _head_count(self.decoder), stream.journal)
            if not decoded:
                return training, None
            self._held_out[fraction, max_count] = self.decoder.dataset(decoded).with_classes(self.data.classes)
        data = self._held_out[fraction, max_count]
        return training, ArraySource(data, np.arange(len(data)), Fetching(self.fetching.window))

    @contextmanager
    def attach(self, run: Path, say: Callable[[str], object]) -> Iterator[None]:
        """What streaming finds out is kept in the run, and its totals are said at the end."""
        journal = self.keep_journal_in(run)
        try:
            yield
        finally:
            for total in journal.totals():
                say(f"{total}.")

    def keep_journal_in(self, run: Path) -> Journal:
        """Its folder is named for all that shapes it, so that a run never reads one that other data left."""
        name = hashlib.sha256(json.dumps([self.fingerprint, self.holdout, repr(self.decoder.choices)]).encode())
        self.stream.journal.keep_in(run / f"shards-{name.hexdigest()[:8]}")
        return self.stream.journal

    def _is_held(self, fraction: float, max_count: int | None) -> Callable[[Record], bool]:
        if max_count is None:
            # Multiples of the golden ratio spread evenly, and fall in with no cycle of classes.
            phases = {shard: index * math.sqrt(2) for index, shard in enumerate(self.stream.shards, 1)}
            return lambda record: (phases[record.shard] + record.number * GOLDEN_RATIO) % 1 < fraction
        total = len(self.sample) * max(len(self.stream.shards) / self.stream.width, 1)
        count = min(int(fraction * total), max_count, _head_count(self.decoder), len(self.sample) // 4)
        held = {(record.shard, record.number) for record in self.sample[len(self.sample) - count :]}
        return lambda record: (record.shard, record.number) in held

    def _rows(self) -> np.ndarray:
        """The rows of `data` that are trained on."""
        return np.flatnonzero([self.stream.keeps(record) for record, _ in self.decoded])


def _extent(shards: Sequence[Shard]) -> str:
    first = shards[0]
    if isinstance(first, IndexedShard):
        return f"A Dataset of {len(first.dataset):,} rows"
    noun = "shards" if len(shards) > 1 else "shard"
    return f"{len(shards):,} {first.kind} {noun}"


def _counted_classes(
    shards: Sequence[Shard], sample: Buffer, is_whole: bool, known: Classes | None, notes: list[str]
) -> tuple[Classes, Collection[Place] | None]:
    """The classes with their counts, and the records that were counted if those are not all. Adds to the `notes`."""
    if known:
        labels = {record.label_if_sound() for record in sample} - {None}
        known.encode(np.array(list(labels)))  # which refuses a class that the model lacks
        if known.has_counts:
            return known, None
    census = take_census(shards, sample, is_whole)
    if known:
        return census.classes(known.names), census.counted
    if not (census.is_exact or census.declared):
        notes.append("The classes come from a sample of each shard. A record of any other class is skipped")
    return census.classes(()), census.counted


def _caption_notes(decoded: Sequence[tuple[Record, Example]], choices: Choices) -> list[str]:
    if not choices.captions:
        has_captions = any(record.has_caption() for record, _ in decoded[:MIN_IN_HEAD])
        return ["The captions are not used (--text-encoder)"] if has_captions else []
    if not any(example.caption for _, example in decoded):
        raise InputError(
            f"None of the first {len(decoded):,} records has a caption. Give each a .txt or .caption file in its tar, "
            "or a column or a key of its JSON named text or caption."
        )
    by_encoding: dict[str, list[str]] = {}
    for record, _ in decoded:
        caption = record.decoded_caption()
        if caption:
            by_encoding.setdefault(caption.encoding, caption.notes(f"The caption of {record.name}"))
    return [note for notes in by_encoding.values() for note in notes]


def _mask_notes(decoded: Sequence[tuple[Record, Example]]) -> list[str]:
    weights = [example.weights for _, example in decoded if example.weights is not None]
    if len(weights) == len(decoded) and not any(mask.any() for mask in weights):
        raise InputError("Every mask is black, which leaves nothing to learn. Paint white what is to be learnt.")
    note = f"{len(weights):,} of the first {len(decoded):,} records have a mask, which weights their loss (--no-masks)"
    return [note] if weights else []


def _head_count(decoder: Decoder) -> int:
    return min(max(HEAD_ELEMENTS // math.prod(decoder.shape), MIN_IN_HEAD), MAX_DECODED)


def _fingerprint(shards: Sequence[Shard], head: Dataset, choices: Choices) -> dict[str, Any]:
    """Of files, pieces of each. Of an object, its first examples."""
    first = shards[0]
    identity: dict[str, Any] = {"shards": len(shards)}
    with ThreadPoolExecutor() as pool:
        digests = list(pool.map(lambda shard: shard.digest(), shards))
    if all(digests):
        identity["values"] = fingerprint(np.array(digests, object))
    else:
        if isinstance(first, IndexedShard):
            identity["count"] = len(first.dataset)
        identity["values"] = fingerprint(head.examples, *head.conditions_of(slice(None)).values())
    is_laid_out = isinstance(first, TarShard) and first.left_out is not None
    if choices.masks is not False or is_laid_out:  # a run that reads its data flat has neither
        identity[LAYOUT] = "masks"
    return identity
