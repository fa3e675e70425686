"""Filters on one daemon."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ._errors import FilterLostError, FilterReplacedError, NoSuchFilterError, WriteError
from ._inputs import Keys, read
from ._interface import (
    BaseClient,
    BaseFilter,
    Command,
    GroupAnswers,
    Info,
    RecordAnswers,
    RecordCounts,
    check_share,
)
from ._key_types import pack_records
from ._packed import (
    Argument,
    Bools,
    Indices,
    Packed,
    Records,
    Varied,
    join,
    spans,
    split,
    unpack_bits,
    unpack_counts,
    wire_offsets,
)

# The daemon hands a longer OFFSETS lookup to a worker thread, and not to its batcher.
_OFFSETS_LOOKUP_BYTES = 1_000_000
# Sent for an empty input, so that a filter that is missing or of another type is still an error.
_NO_RECORDS: list[tuple[slice, Packed]] = [
    (slice(0, 0), Records(np.empty(0, np.uint8), np.zeros(1, np.int64)))
]
_PARSERS: dict[object, Any] = {str: bytes.decode, bool: bool, int: int, float: float}
_INFO_PARSERS = {field.name: _PARSERS[field.type] for field in dataclasses.fields(Info)}

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    if min(len(items), n_threads) <= 1:
        return list(map(work, items))
    with ThreadPoolExecutor(n_threads) as threads:
        return list(threads.map(work, items))


class Client(BaseClient["Filter"]):
    """A pool of connections to one daemon. Threads may share it.

    A large input is cut into requests of about `request_bytes`. A lookup sends them on up to
    `connections` connections at once, and a write on one, in order. `options` go to redis.Redis:
    `password`, `ssl`, `ssl_ca_certs`, `socket_timeout` and so on.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 7379,
        *,
        connections: int = 4,
        request_bytes: int = 8 << 20,
        **options: Any,
    ) -> None:
        if connections < 1 or request_bytes < 1:
            raise ValueError("connections and request_bytes must be 1 or more")
        options = {"protocol": 2, "socket_timeout": 300, "retry": Retry(NoBackoff(), 0), **options}
        self._redis = redis.Redis(host, port, **options)
        self._n_connections = connections
        self._request_bytes = request_bytes

    def close(self) -> None:
        self._redis.close()

    def _named(self, name: str) -> "Filter":
        return Filter(self, name)

    def _create(self, name: str, kind: str, capacity: int, options: list[Argument]) -> bool:
        try:
            self._send(["FD.RESERVE", name, kind, "CAPACITY", capacity, *options])
        except redis.ResponseError as error:
            if str(error) == "item exists":
                return False
            raise
        return True

    def _send(self, command: Sequence[Argument]) -> Any:
        """Sends it once. Redis.execute_command would resend it after a failure."""
        pool: Any = self._redis.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_packed_command(connection.pack_commands([command]))
            return connection.read_response(disable_decoding=True)
        except BaseException as error:
            connection.disconnect()  # the next caller must not read a reply that is left
            if isinstance(error, redis.ResponseError) and str(error).startswith("no such filter"):
                raise NoSuchFilterError(str(error)) from None
            if isinstance(error, redis.ResponseError) and str(error).startswith("LOST "):
                raise FilterLostError(str(error)) from None
            raise
        finally:
            pool.release(connection)


class Filter(BaseFilter):
    """A filter on one daemon, from Client.reserve or Client.filter."""

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self.name = name

    def info(self) -> Info:
        return _parse_info(self._client._send(["FD.INFO", self.name]))

    def clear(self) -> None:
        self._client._send(["FD.CLEAR", self.name])

    def count_records(self, records: Keys) -> RecordCounts:
        """The daemon cuts each text into keys, as the filter's type says, and counts them."""
        parts = pack_records(read(records))
        counts = np.empty((2, sum(map(len, parts))), np.int64)

        def count(piece: tuple[slice, Packed]) -> None:
            place, texts = piece
            pairs = self._client._send(["FD.MEXISTS", self.name, *texts.arguments()])
            counts[:, place] = unpack_counts(pairs, len(texts))

        limit_bytes = min(self._client._request_bytes, _OFFSETS_LOOKUP_BYTES)
        in_parallel(count, split(parts, limit_bytes) or _NO_RECORDS, self._client._n_connections)
        return RecordCounts(*counts)

    def add_records(
        self, records: Keys, max_seen: float = 1.0, receipts: Keys | None = None
    ) -> RecordAnswers:
        """Takes the texts in order, and adds one if at most `max_seen` of its keys are present.

        `receipts` has an integer for each, such as a hash of where it came from. A record that was
        added with its receipt is reported as added whenever the two come again.
        """
        share = check_share(max_seen)
        parts = pack_records(read(records))
        n_records = sum(map(len, parts))
        numbers = None if receipts is None else _pack_receipts(receipts, n_records)
        added, counts = np.empty(n_records, np.bool_), np.empty((2, n_records), np.int64)
        for place, texts in split(parts, self._client._request_bytes) or _NO_RECORDS:
            command: list[Argument] = ["FD.MADD", self.name, *texts.arguments(), "MAXSEEN", share]
            if numbers is not None:
                command += ["RECEIPTS", numbers.cut(place.start, place.stop).data.data]
            with _writing(place.start, n_records, "records"):
                bitmap, pairs = self._client._send(command)
            added[place] = unpack_bits(bitmap, len(texts))
            counts[:, place] = unpack_counts(pairs, len(texts))
        return RecordAnswers(added, *counts)

    def _drop(self) -> None:
        self._client._send(["DEL", self.name])

    def _request(
        self, command: Command, keys: Packed, key_format: str, groups: Sequence[Argument] = ()
    ) -> Any:
        try:
            return self._client._send(
                [command, self.name, *groups, "KEYS", key_format, *keys.arguments()]
            )
        except redis.ResponseError as error:
            code, _, cause = str(error).partition(" ")
            if code == "WRONGKEYS":
                raise FilterReplacedError(f"{self.name!r} was replaced: {cause}") from None
            raise

    def _apply(self, command: Command, parts: Sequence[Packed], key_format: str) -> Bools:
        limit_bytes = self._client._request_bytes
        if command == "FD.MEXISTS" and parts and isinstance(parts[0], Varied):
            limit_bytes = min(limit_bytes, _OFFSETS_LOOKUP_BYTES)
        pieces = split(parts, limit_bytes)
        answers = np.empty(sum(map(len, parts)), np.bool_)

        def answer(piece: tuple[slice, Packed]) -> None:
            place, keys = piece
            answers[place] = unpack_bits(self._request(command, keys, key_format), len(keys))

        if command == "FD.MEXISTS":
            in_parallel(answer, pieces, self._client._n_connections)
        else:
            for piece in pieces:
                with _writing(piece[0].start, len(answers), "keys"):
                    answer(piece)
        return answers

    def _add_groups(
        self, keys: Packed, offsets: Indices, max_seen: float, key_format: str
    ) -> GroupAnswers:
        def size_bytes(start: int, end: int) -> int:
            return keys.wire_bytes(int(offsets[start]), int(offsets[end])) + 4 * (end - start)

        n_groups = len(offsets) - 1
        answers = GroupAnswers(np.empty(n_groups, np.bool_), np.empty(n_groups, np.int64))
        for start, end in spans(n_groups, size_bytes, self._client._request_bytes):
            bounds = wire_offsets(offsets[start : end + 1])
            packed = keys.cut(int(offsets[start]), int(offsets[end]))
            with _writing(start, n_groups, "groups"):
                added, hits = self._request(
                    "FD.MADD", packed, key_format, ["GROUPS", bounds, "MAXSEEN", max_seen]
                )
            answers.added[start:end] = unpack_bits(added, end - start)
            answers.hits[start:end] = np.frombuffer(hits, "<u4")
        return answers


def _pack_receipts(receipts: Keys, n_records: int) -> Packed:
    column = read(receipts)
    if column.parts and column.form != "int":
        raise TypeError("receipts must be integers")
    numbers = join(column.parts)
    if len(numbers) != n_records:
        raise ValueError(f"there are {len(numbers)} receipts for {n_records} records")
    return numbers


def _parse_info(reply: Any) -> Info:
    fields = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
    fields.setdefault(b"window_norenew", 0)  # a daemon of 0.1.0 lacks it
    return Info(**{name: parse(fields[name.encode()]) for name, parse in _INFO_PARSERS.items()})


@contextmanager
def _writing(n_before: int, n_given: int, unit: str) -> Iterator[None]:
    """Restates the failure of one request as that of the whole write."""
    try:
        yield
    except (FilterLostError, FilterReplacedError, NoSuchFilterError):
        raise  # what was applied has gone with the filter
    except redis.RedisError as error:
        partial = re.match(r"(?:[A-Z]+ )?applied (\d+) of \d+ \w+: (.*)", str(error))
        n_applied = n_before + (int(partial[1]) if partial else 0)
        bound = "" if isinstance(error, redis.ResponseError) else "at least "
        cause = partial[2] if partial else error
        raise WriteError(
            f"applied {bound}{n_applied} of {n_given} {unit}: {cause}", n_applied
        ) from error
