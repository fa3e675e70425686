"""One filter, made of a part on each shard."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from .._client import Filter, in_parallel
from .._errors import FilterReplacedError, NoSuchFilterError, ShardError
from .._interface import (
    BaseFilter,
    Command,
    GroupAnswers,
    Info,
    RecordAnswers,
    RecordCounts,
    count_by_group,
)
from .._key_types import has_records
from .._native import cut_records
from .._packed import Bools, Digests, Fixed, Indices, Packed, Varied, split
from ._routing import Words, digest, mix, route
from ._shard import Shard

# Routing takes about 40 bytes a key, so a larger input goes a slice at a time.
_SLICE_KEYS = 1 << 20
_SLICE_RECORD_BYTES = 16 << 20
# A record has a receipt by chance once in 2^39 times, as on one daemon.
_RECEIPT_BITS, _MAX_RECEIPT_KEYS, _RECEIPT_SALT = 39, 64, np.uint64(0x5245434549505453)

Result = TypeVar("Result")


class ShardedFilter(BaseFilter):
    """From Cluster.reserve or Cluster.filter. It may be passed to Ray tasks."""

    def __init__(self, shards: Sequence[Shard], name: str) -> None:
        self._shards = shards
        self.name = name

    def shard_info(self) -> list[Info]:
        """Describes each shard's part."""
        found = self._find_parts()
        if not found:
            raise NoSuchFilterError(f"no such filter {self.name!r}")
        if len({(info.kind, info.key_type) for info in found}) > 1:
            raise FilterReplacedError(f"the parts of {self.name!r} differ in kind or key type")
        return found

    def info(self) -> Info:
        parts = self.shard_info()
        capacity = sum(part.capacity for part in parts)
        return Info(
            kind=parts[0].kind,
            key_type=parts[0].key_type,
            key_bytes=parts[0].key_bytes,
            capacity=capacity,
            layers=max(part.layers for part in parts),
            error_rate=parts[0].error_rate,
            keys=sum(part.keys for part in parts),
            estimated_keys=sum(part.estimated_keys for part in parts),
            fill=sum(part.fill * part.capacity for part in parts) / capacity,
            estimated_error_rate=sum(part.estimated_error_rate for part in parts) / len(parts),
            window_seconds=parts[0].window_seconds,
            host_bytes=sum(part.host_bytes for part in parts),
            card_bytes=sum(part.card_bytes for part in parts),
            placement=",".join(sorted({part.placement for part in parts})),
            passed_share=sum(part.passed_share for part in parts) / len(parts),
            read_only=any(part.read_only for part in parts),
            window_norenew=parts[0].window_norenew,
            max_keys=sum(part.max_keys for part in parts),
        )

    def clear(self) -> None:
        self.shard_info()
        self._on_each(lambda part, _: part.clear())

    def _drop(self) -> None:
        self._on_each(lambda part, _: part._drop())

    def _on(self, index: int, work: Callable[[Filter, int], Result]) -> Result:
        shard = self._shards[index]
        return shard.call(lambda client: work(Filter(client, shard.part_name(self.name)), index))

    def _on_each(self, work: Callable[[Filter, int], Result]) -> list[Result]:
        n_shards = len(self._shards)
        return in_parallel(lambda index: self._on(index, work), range(n_shards), n_shards)

    def _find_parts(self) -> list[Info]:
        """All of them, or none."""

        def describe(shard: Shard) -> Info | None:
            try:
                return shard.read(lambda client: Filter(client, shard.part_name(self.name)).info())
            except NoSuchFilterError:
                return None

        found = in_parallel(describe, self._shards, len(self._shards))
        if any(found) and None in found:
            raise ShardError(f"{self._shards[found.index(None)]} has no part of {self.name!r}")
        return [info for info in found if info]

    def _fix_hex_length(self, key_format: str) -> None:
        """Of two clients that add first keys of different lengths, the first shard picks one."""
        if key_format.startswith("hex:"):
            no_keys = Digests(np.empty(0, np.uint8), 8)
            self._on(0, lambda part, _: part._request("FD.MADD", no_keys, key_format))

    def _apply(self, command: Command, parts: Sequence[Packed], key_format: str) -> Bools:
        if command == "FD.MADD":
            self._fix_hex_length(key_format)
        return self._apply_digests(command, digest(parts), key_format)

    def _apply_digests(self, command: Command, digests: Words, key_format: str) -> Bools:
        answers = np.empty(len(digests), np.bool_)

        def answer_slice(start: int) -> None:
            words, out = digests[start : start + _SLICE_KEYS], answers[start : start + _SLICE_KEYS]
            places = route(words, len(self._shards))

            def answer(part: Filter, index: int) -> None:
                own = Fixed.of(words[places[index]].astype("<u8", copy=False))
                out[places[index]] = part._apply(
                    command, [Digests(own.data, own.width)], key_format
                )

            self._on_each(answer)

        starts = range(0, len(digests), _SLICE_KEYS)
        in_parallel(answer_slice, starts, 4 if command == "FD.MEXISTS" else 1)
        return answers

    def _add_groups(
        self, keys: Packed, offsets: Indices, max_seen: float, key_format: str
    ) -> GroupAnswers:
        self._fix_hex_length(key_format)
        return self._add_digest_groups(digest([keys]), offsets, max_seen, key_format)

    def _add_digest_groups(
        self,
        digests: Words,
        offsets: Indices,
        max_seen: float,
        key_format: str,
        receipts: Words | None = None,
    ) -> GroupAnswers:
        """`receipts` has a row of digests for each group.

        They go in before any key. So a group whose add was cut short is added again by a repeat,
        whatever share of it got in.
        """
        is_repeat = np.zeros(len(offsets) - 1, np.bool_)
        if receipts is not None:
            found = self._apply_digests("FD.MEXISTS", receipts.ravel(), key_format)
            is_repeat[:] = found.reshape(receipts.shape).all(axis=1)
        present = self._apply_digests("FD.MEXISTS", digests, key_format)
        answers = _choose_groups(digests, present, offsets, max_seen, is_repeat)
        if receipts is not None:
            self._apply_digests("FD.MADD", receipts[answers.added].ravel(), key_format)
        self._apply_digests(
            "FD.MADD", digests[np.repeat(answers.added, np.diff(offsets))], key_format
        )
        return answers

    def _records_info(self) -> Info:
        info = self.info()
        if not has_records(info.key_type):
            raise TypeError(f"a {info.key_type} filter takes keys, not records")
        return info

    def _count_records(self, parts: Sequence[Packed]) -> RecordCounts:
        key_type = self._records_info().key_type
        counts = np.zeros((2, sum(map(len, parts))), np.int64)
        for place, records in _slices(parts, key_type):
            digests, offsets = cut_records(records, key_type)
            present = self._apply_digests("FD.MEXISTS", digests, key_type)
            counts[:, place] += count_by_group(present, offsets), np.diff(offsets)
        return RecordCounts(*counts)

    def _add_records(
        self, parts: Sequence[Packed], max_seen: float, receipts: Packed | None
    ) -> RecordAnswers:
        info, n_records = self._records_info(), sum(map(len, parts))
        added, counts = np.empty(n_records, np.bool_), np.zeros((2, n_records), np.int64)
        for place, records in _slices(parts, info.key_type, whole=max_seen < 1):
            digests, offsets = cut_records(records, info.key_type)
            own = _receipt_digests(receipts.data.view("<u8")[place], info) if receipts else None
            answers = self._add_digest_groups(digests, offsets, max_seen, info.key_type, own)
            added[place] = answers.added
            counts[:, place] += answers.hits, np.diff(offsets)
        return RecordAnswers(added, *counts)


def _slices(
    parts: Sequence[Packed], key_type: str, whole: bool = False
) -> Iterator[tuple[slice, Packed]]:
    """A long record of bases comes in pieces, each of which has its place."""
    word, _, span = key_type.partition(":")
    for place, records in split(parts, _SLICE_RECORD_BYTES):
        if whole or word != "kmers" or len(records.data) <= _SLICE_RECORD_BYTES:
            yield place, records
            continue
        for start in range(0, len(records.data), _SLICE_RECORD_BYTES):
            piece = records.data[start : start + _SLICE_RECORD_BYTES + int(span) - 1]
            yield place, Varied(piece, np.array([0, len(piece)]))


def _receipt_digests(receipts: Words, info: Info) -> Words:
    """Stored shards depend on every bit."""
    n_keys = min(math.ceil(_RECEIPT_BITS / -math.log2(info.error_rate)), _MAX_RECEIPT_KEYS)
    return mix((mix(receipts) ^ _RECEIPT_SALT)[:, None] + np.arange(n_keys, dtype=np.uint64))


def _choose_groups(
    digests: Words, present: Bools, offsets: Indices, max_seen: float, is_repeat: Bools
) -> GroupAnswers:
    """As one daemon would: a group also sees the keys of the groups added before it."""
    sizes = np.maximum(np.diff(offsets), 1)
    hits = count_by_group(present, offsets)
    added = (hits / sizes <= max_seen) | is_repeat

    _, key_ids, n_copies = np.unique(digests, return_inverse=True, return_counts=True)
    is_shared = (n_copies[key_ids] > 1) & ~present
    is_taken = np.zeros(len(n_copies), np.bool_)
    for group in np.flatnonzero(count_by_group(is_shared, offsets)):
        span = slice(offsets[group], offsets[group + 1])
        shared = key_ids[span][is_shared[span]]
        hits[group] += np.count_nonzero(is_taken[shared])
        added[group] = hits[group] / sizes[group] <= max_seen or is_repeat[group]
        is_taken[shared] |= added[group]
    return GroupAnswers(added, hits)
