"""Filters on one daemon."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.context import get_spawning_popen
from typing import Any, TypeVar

import numpy as np
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ._errors import FilterLostError, FilterReplacedError, NoSuchFilterError, WriteError
from ._inputs import Column
from ._interface import (
    BaseClient,
    BaseFilter,
    Command,
    GroupAnswers,
    Info,
    RecordAnswers,
    RecordCounts,
)
from ._key_types import format_of, pack
from ._packed import (
    Argument,
    Bools,
    Indices,
    Packed,
    Records,
    Varied,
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


def pickle_recipe(
    kind: type, arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Any, ...]:
    """A pickle may end up in a file, so a password goes only to a child that is being started."""
    secrets = [name for name, value in options.items() if "password" in name and value]
    if secrets and get_spawning_popen() is None:
        raise TypeError(
            f"a pickle of this client would hold its {secrets[0]}: pass it to a worker as that "
            "starts, make a client there, or use a credential_provider that looks the password up"
        )
    return partial(kind, **options), arguments


class Client(BaseClient["Filter"]):
    """A pool of connections to one daemon. Threads may share it.

    A `host` with a slash is the path of a Unix socket.

    A large input is cut into requests of about `request_bytes`. A lookup sends them on up to
    `connections` connections at once, and a write on one, in order. `options` go to redis.Redis:
    `password`, `ssl`, `ssl_ca_certs`, `socket_timeout` and so on.
    """

    def __init__(
        self,
        host: str | os.PathLike[str] = "127.0.0.1",
        port: int = 7379,
        *,
        connections: int = 4,
        request_bytes: int = 8 << 20,
        **options: Any,
    ) -> None:
        if connections < 1 or request_bytes < 1:
            raise ValueError("connections and request_bytes must be 1 or more")
        sizes = {"connections": connections, "request_bytes": request_bytes}
        self._settings = (host, port), {**sizes, **options}
        options = {"protocol": 2, "socket_timeout": 300, "retry": Retry(NoBackoff(), 0), **options}
        if not isinstance(host, str) or "/" in host:
            options["unix_socket_path"] = os.fspath(host)
        self._redis = redis.Redis(os.fspath(host), port, **options)
        self._n_connections = connections
        self._request_bytes = request_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_recipe(type(self), *self._settings)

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
        try:
            connection = pool.get_connection()
        except redis.ConnectionError as error:
            no_socket = FileNotFoundError if "path" in pool.connection_kwargs else ()
            if not isinstance(error.__context__, (ConnectionRefusedError, no_socket)):
                raise
            raise redis.ConnectionError(
                f"{error} Start a daemon with `filterd serve`, or use filterd.create(), "
                "which needs none."
            ) from error.__context__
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

    _last_info: Info | None = None

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self.name = name

    def info(self) -> Info:
        self._last_info = info = _parse_info(self._client._send(["FD.INFO", self.name]))
        return info

    def clear(self) -> None:
        self._client._send(["FD.CLEAR", self.name])

    def _count_records(self, parts: Sequence[Packed]) -> RecordCounts:
        counts = np.empty((2, sum(map(len, parts))), np.int64)

        def count(piece: tuple[slice, Packed]) -> None:
            place, texts = piece
            pairs = self._client._send(["FD.MEXISTS", self.name, *texts.arguments()])
            counts[:, place] = unpack_counts(pairs, len(texts))

        limit_bytes = min(self._client._request_bytes, _OFFSETS_LOOKUP_BYTES)
        in_parallel(count, split(parts, limit_bytes) or _NO_RECORDS, self._client._n_connections)
        return RecordCounts(*counts)

    def _add_records(
        self, parts: Sequence[Packed], max_seen: float, receipts: Packed | None
    ) -> RecordAnswers:
        n_records = sum(map(len, parts))
        added, counts = np.empty(n_records, np.bool_), np.empty((2, n_records), np.int64)
        for place, texts in split(parts, self._client._request_bytes) or _NO_RECORDS:
            command: list[Argument] = [
                "FD.MADD",
                self.name,
                *texts.arguments(),
                "MAXSEEN",
                max_seen,
            ]
            if receipts is not None:
                command += ["RECEIPTS", receipts.cut(place.start, place.stop).data.data]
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

    def _apply_column(self, command: Command, column: Column) -> Bools:
        """A lookup is safe to repeat, so it first tries the key format that was seen last."""
        if command == "FD.MEXISTS" and column.parts and (info := self._last_info):
            with suppress(TypeError, ValueError, FilterReplacedError):
                parts = pack(column, info.key_type, info.key_bytes)
                return self._apply(command, parts, format_of(parts, info.key_type))
        return super()._apply_column(command, column)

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


def _parse_info(reply: Any) -> Info:
    fields = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
    fields = {b"window_norenew": 0, b"max_keys": 0} | fields  # a daemon of 0.1.0 lacks them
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
