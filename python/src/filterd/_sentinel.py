"""Filters on whichever daemon Sentinel names as the primary."""

import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import redis
from redis.backoff import NoBackoff
from redis.exceptions import BusyLoadingError, MasterDownError, ReadOnlyError
from redis.retry import Retry

from ._client import Client
from ._packed import Argument

_LOOKUPS = ("FD.MEXISTS", "FD.INFO")
_RETRY_SECONDS = 0.1
_WATCH_SECONDS = 0.5

Address = tuple[str, int]


class _Primary(NamedTuple):
    address: Address
    client: Client


class SentinelClient(Client):
    """A Client that finds the primary of the group `name`, and follows it through a failover.

    For up to `failover_seconds`, it sends again a lookup that failed, and a write that certainly
    changed nothing. Any other write fails, since a second try could call its new keys seen.
    `options` go to Client, but those like `sentinel_password` go to redis.Redis for each Sentinel.
    """

    def __init__(
        self,
        sentinels: Sequence[Address],
        name: str = "filterd",
        *,
        failover_seconds: float = 60,
        **options: Any,
    ) -> None:
        given = {"failover_seconds": failover_seconds, **options}
        asking = {"socket_timeout": 1, "socket_connect_timeout": 1, "retry": Retry(NoBackoff(), 0)}
        for option in given:
            if option.startswith("sentinel_"):
                asking[option.removeprefix("sentinel_")] = options.pop(option)
        super().__init__(**options)
        self._settings: Any = ((sentinels, name), given)
        sentinel_class: Any = redis.Sentinel
        self._sentinels = sentinel_class(sentinels, sentinel_kwargs=asking)
        self._group = name
        self._failover_seconds = failover_seconds
        self._options = {**options, "redis_connect_func": _greet_primary}
        self._primary: _Primary | None = None
        self._finding = threading.Lock()

    def close(self) -> None:
        if self._primary:
            self._primary.client.close()
        for sentinel in self._sentinels.sentinels:
            sentinel.close()

    def _find_primary(self) -> _Primary:
        with self._finding:
            address = self._sentinels.discover_master(self._group)
            # The next Sentinel is asked next time, in case this one is behind the others.
            self._sentinels.sentinels.append(self._sentinels.sentinels.pop(0))
            if not self._primary or self._primary.address != address:
                self._primary = _Primary(address, Client(*address, **self._options))
            return self._primary

    def _send(self, command: Sequence[Argument]) -> Any:
        deadline = time.monotonic() + self._failover_seconds
        primary = self._primary
        while True:
            may_have_written = False
            try:
                primary = primary or self._find_primary()
                if command[0] not in _LOOKUPS:
                    self._while_primary(primary, _connect)
                    may_have_written = True
                return self._while_primary(primary, lambda client: client._send(command))
            except redis.RedisError as error:
                may_resend = _is_refusal(error) or (_is_outage(error) and not may_have_written)
                if not may_resend or time.monotonic() >= deadline:
                    raise
            primary = None
            time.sleep(_RETRY_SECONDS)

    def _while_primary(self, primary: _Primary, work: Callable[[Client], Any]) -> Any:
        """A daemon that is frozen or cut off closes no socket, so `work` gets a thread to hang."""
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(work(primary.client))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not wait([outcome], _WATCH_SECONDS).done:
            try:
                has_moved = self._find_primary().address != primary.address
            except redis.ConnectionError:
                continue
            if has_moved and not outcome.done():
                raise redis.ConnectionError("Sentinel replaced the primary before it answered")
        return outcome.result()


def _greet_primary(connection: Any) -> None:
    connection.on_connect()
    connection.send_command("ROLE")
    if connection.read_response(disable_decoding=True)[0] != b"master":
        raise redis.ConnectionError("the daemon that Sentinel named is a replica")


def _connect(client: Client) -> None:
    pool: Any = client._redis.connection_pool
    pool.release(pool.get_connection())


def _is_refusal(error: redis.RedisError) -> bool:
    """Whether the daemon did nothing, for a reason that a failover ends."""
    if re.search(r"applied [1-9]\d* of", str(error)):
        return False
    if isinstance(error, ReadOnlyError):
        return "replica" in str(error)  # and not a filter from --load
    is_unready = isinstance(error, BusyLoadingError | MasterDownError)
    return is_unready or str(error).startswith("NOREPLICAS ")


def _is_outage(error: redis.RedisError) -> bool:
    is_broken = isinstance(error, redis.ConnectionError | redis.TimeoutError)
    return is_broken and not isinstance(error, redis.AuthenticationError)
