"""What filters offer, whether in this process, on one daemon or on a set of shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Error, FilterReplacedError
from ._inputs import Column, Key, Keys, is_single, plain, read
from ._key_types import format_of, pack, pack_records
from ._packed import Argument, Bools, Indices, Packed, join
from ._tensors import Tensor, on_card

Command = Literal["FD.MEXISTS", "FD.MADD", "FD.MDEL"]
Result = TypeVar("Result")
TensorT = TypeVar("TensorT", bound=Tensor)


@dataclass(frozen=True)
class Info:
    """The fields of FD.INFO."""

    kind: str
    key_type: str
    key_bytes: int
    capacity: int
    layers: int
    error_rate: float
    keys: int
    estimated_keys: int
    fill: float
    estimated_error_rate: float
    window_seconds: int
    host_bytes: int
    card_bytes: int
    placement: str
    passed_share: float
    read_only: bool
    window_norenew: bool = False
    max_keys: int = 0


class GroupAnswers(NamedTuple):
    """For each group: whether it was added, and how many of its keys were present before."""

    added: Bools
    hits: NDArray[np.int64]


class RecordCounts(NamedTuple):
    """For each record: how many of its keys are present, and how many it has."""

    hits: NDArray[np.int64]
    keys: NDArray[np.int64]


class RecordAnswers(NamedTuple):
    """For each record: whether it was added, and its RecordCounts before that."""

    added: Bools
    hits: NDArray[np.int64]
    keys: NDArray[np.int64]


class BaseFilter(ABC):
    """A filter. Threads may share it. One key gets a bool, and many get an array.

    Keys that do not fit the filter's key type raise TypeError or ValueError, before any is
    applied. Each request states the type, and the daemon checks it.
    """

    @abstractmethod
    def info(self) -> Info:
        """Describes the filter as it is now."""

    @abstractmethod
    def clear(self) -> None:
        """Removes every key."""

    def __contains__(self, key: Key) -> bool:
        return self._apply_one("FD.MEXISTS", key)

    @overload
    def contains(self, keys: Key) -> bool: ...
    @overload
    def contains(self, keys: NDArray[Any]) -> Bools: ...
    @overload
    def contains(self, keys: TensorT) -> TensorT: ...
    @overload
    def contains(self, keys: Keys) -> Bools: ...
    def contains(self, keys: Any) -> Any:
        """Whether each key may be present. False proves that it is absent."""
        return self._answer("FD.MEXISTS", keys)

    @overload
    def add(self, keys: Key) -> bool: ...
    @overload
    def add(self, keys: NDArray[Any]) -> Bools: ...
    @overload
    def add(self, keys: TensorT) -> TensorT: ...
    @overload
    def add(self, keys: Keys) -> Bools: ...
    def add(self, keys: Any) -> Any:
        """Adds the keys in order, and says which were new."""
        return self._answer("FD.MADD", keys)

    @overload
    def delete(self, keys: Key) -> bool: ...
    @overload
    def delete(self, keys: NDArray[Any]) -> Bools: ...
    @overload
    def delete(self, keys: TensorT) -> TensorT: ...
    @overload
    def delete(self, keys: Keys) -> Bools: ...
    def delete(self, keys: Any) -> Any:
        """Removes a copy of each key from a cuckoo filter, and says which were found."""
        return self._answer("FD.MDEL", keys)

    def count_groups(self, keys: Keys, offsets: ArrayLike) -> NDArray[np.int64]:
        """How many keys of each group are present. Group i is keys[offsets[i]:offsets[i + 1]]."""
        present = self.contains(plain(keys))
        return count_by_group(present, _check_offsets(offsets, len(present)))

    def add_groups(self, keys: Keys, offsets: ArrayLike, max_seen: float = 1.0) -> GroupAnswers:
        """Takes the groups in order, and adds one if at most `max_seen` of its keys are present."""
        share = check_share(max_seen)

        def add(parts: Sequence[Packed], key_format: str) -> GroupAnswers:
            packed = join(parts)
            bounds = _check_offsets(offsets, len(packed))
            return self._add_groups(packed, bounds, share, key_format)

        return self._with_packed(read(keys), add)

    def count_records(self, records: Keys) -> RecordCounts:
        """Cuts each text into keys, as the filter's type says, and counts them."""
        return self._count_records(pack_records(read(records)))

    def add_records(
        self, records: Keys, max_seen: float = 1.0, receipts: Keys | None = None
    ) -> RecordAnswers:
        """Takes the texts in order, and adds one if at most `max_seen` of its keys are present.

        `receipts` has an integer for each, such as a hash of where it came from. A record that was
        added with its receipt is reported as added whenever the two come again.
        """
        share, parts = check_share(max_seen), pack_records(read(records))
        numbers = None if receipts is None else _pack_receipts(receipts, sum(map(len, parts)))
        return self._add_records(parts, share, numbers)

    def _answer(self, command: Command, keys: Any) -> Any:
        if is_single(keys):
            return self._apply_one(command, keys)
        answers = self._apply_column(command, read(keys))
        return card.answer(answers) if (card := on_card(keys)) else answers

    def _apply_one(self, command: Command, key: Key) -> bool:
        return bool(self._apply_column(command, read([key]))[0])

    def _apply_column(self, command: Command, column: Column) -> Bools:
        return self._with_packed(column, partial(self._apply, command))

    def _pack(self, column: Column) -> tuple[Sequence[Packed], str]:
        info = self.info()
        parts = pack(column, info.key_type, info.key_bytes)
        return parts, format_of(parts, info.key_type)

    def _with_packed(
        self, column: Column, work: Callable[[Sequence[Packed], str], Result]
    ) -> Result:
        """Starts over, once, if a filter of another key format takes the name meanwhile."""
        parts, key_format = self._pack(column)
        try:
            return work(parts, key_format)
        except FilterReplacedError as replaced:
            try:
                parts, next_format = self._pack(column)
            except (TypeError, ValueError) as misfit:
                raise replaced from misfit
            if next_format == key_format:
                raise  # the first filter may be back, with part of a write already applied
            return work(parts, next_format)

    def _drop(self) -> None:
        raise TypeError("only a client's filter has a name to drop")

    @abstractmethod
    def _count_records(self, parts: Sequence[Packed]) -> RecordCounts: ...

    @abstractmethod
    def _add_records(
        self, parts: Sequence[Packed], max_seen: float, receipts: Packed | None
    ) -> RecordAnswers: ...

    @abstractmethod
    def _apply(self, command: Command, parts: Sequence[Packed], key_format: str) -> Bools: ...

    @abstractmethod
    def _add_groups(
        self, keys: Packed, offsets: Indices, max_seen: float, key_format: str
    ) -> GroupAnswers: ...


FilterT = TypeVar("FilterT", bound=BaseFilter, covariant=True)
ClientT = TypeVar("ClientT", bound="BaseClient[BaseFilter]")


class BaseClient(ABC, Generic[FilterT]):
    """Makes and opens filters. A `with` block closes it."""

    @abstractmethod
    def close(self) -> None:
        """Closes the connections."""

    def __enter__(self: ClientT) -> ClientT:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def filter(self, name: str) -> FilterT:
        """Opens a filter, or raises NoSuchFilterError."""
        named = self._named(name)
        named.info()
        return named

    def drop(self, name: str) -> None:
        """Removes a filter, if it exists."""
        self._named(name)._drop()

    def reserve(
        self,
        name: str,
        capacity: float,
        error_rate: float,
        *,
        key_type: str = "text",
        kind: Literal["bloom", "cuckoo"] = "bloom",
        scaling: bool = True,
        window_seconds: int = 0,
        renew: bool = True,
        exist_ok: bool = False,
    ) -> FilterT:
        """Makes a filter. With `exist_ok`, one of the same kind, type, rate and window will do.

        `key_type` is "text", "hex", "int", or for records "words:N" or "kmers:K".
        A window counts from a key's last add, or from its first if `renew` is false.
        """
        capacity = whole_number("the capacity", capacity)
        window_seconds = whole_number("window_seconds", window_seconds)
        options: list[Argument] = ["ERROR", float(error_rate), "KEYS", key_type]
        options += [] if scaling else ["NONSCALING"]
        options += ["WINDOW", window_seconds] if window_seconds else []
        options += [] if renew else ["NORENEW"]
        named = self._named(name)
        if self._create(name, kind, capacity, options):
            return named
        if not exist_ok:
            raise Error(f"the filter {name!r} exists")
        info = named.info()
        renews = not info.window_norenew
        found = (info.kind, info.key_type, info.error_rate, info.window_seconds, renews)
        if found != (kind, key_type, error_rate, window_seconds, renew):
            raise Error(f"{name!r} exists with another kind, key type, rate or window: {found}")
        return named

    @abstractmethod
    def _named(self, name: str) -> FilterT: ...

    @abstractmethod
    def _create(self, name: str, kind: str, capacity: int, options: list[Argument]) -> bool:
        """False if the name is taken."""


def whole_number(name: str, value: float) -> int:
    if not 0 <= value < 2**64 or value != int(value):
        raise ValueError(f"{name} must be a whole number from 0 to 2^64 - 1, not {value}")
    return int(value)


def _pack_receipts(receipts: Keys, n_records: int) -> Packed:
    column = read(receipts)
    if column.parts and column.form != "int":
        raise TypeError("receipts must be integers")
    numbers = join(column.parts)
    if len(numbers) != n_records:
        raise ValueError(f"there are {len(numbers)} receipts for {n_records} records")
    return numbers


def check_share(max_seen: float) -> float:
    if not 0 <= max_seen <= 1:
        raise ValueError(f"max_seen is a share from 0 to 1, not {max_seen}")
    return float(max_seen)


def count_by_group(flags: Bools, offsets: Indices) -> NDArray[np.int64]:
    counts = np.zeros(len(offsets) - 1, np.int64)
    filled = offsets[1:] > offsets[:-1]  # reduceat gives an empty group its neighbour's first key
    counts[filled] = np.add.reduceat(flags, offsets[:-1][filled], dtype=np.int64)
    return counts


def _check_offsets(offsets: ArrayLike, n_keys: int) -> Indices:
    bounds = np.asarray(offsets)
    if bounds.ndim != 1 or len(bounds) == 0 or bounds.dtype.kind not in "iu":
        raise TypeError("offsets must be integers, one more than there are groups")
    if bounds[0] != 0 or bounds[-1] != n_keys or np.any(bounds[1:] < bounds[:-1]):
        raise ValueError(f"offsets must rise from 0 to the number of keys, {n_keys}")
    return bounds.astype(np.int64, copy=False)
