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
from ._interface import BaseClient, BaseFilter, Command, GroupAnswers, Info
from ._packed import Argument, Bools, Indices, Packed, Varied, spans, unpack_bits, wire_offsets

# The daemon hands a longer OFFSETS lookup to a worker thread, and not to its batcher.
_OFFSETS_LOOKUP_BYTES = 1_000_000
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
        pieces, n_keys = [], 0
        for part in parts:
            for start, end in spans(len(part), part.wire_bytes, limit_bytes):
                pieces.append((n_keys + start, part.cut(start, end)))
            n_keys += len(part)
        answers = np.empty(n_keys, np.bool_)

        def answer(piece: tuple[int, Packed]) -> None:
            start, keys = piece
            bitmap = self._request(command, keys, key_format)
            answers[start : start + len(keys)] = unpack_bits(bitmap, len(keys))

        if command == "FD.MEXISTS":
            in_parallel(answer, pieces, self._client._n_connections)
        else:
            for piece in pieces:
                with _writing(piece[0], n_keys, "keys"):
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
