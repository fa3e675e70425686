"""The errors of this package. redis-py's own, such as a refused password, pass through."""

import redis


class Error(redis.RedisError):
    """The base of them all."""


class NoSuchFilterError(Error):
    """The name means nothing to the daemon."""


class FilterLostError(Error):
    """Damage to the daemon's data took the filter, or may have taken one of this name."""


class FilterReplacedError(Error):
    """A filter of another key format took the name during the call, and the keys do not fit it."""


class WriteError(Error):
    """A write stopped, and was not sent again.

    The first `n_applied` keys, groups or records were applied. If the connection broke, later ones
    may have been too. `__cause__` is the first error.
    """

    def __init__(self, message: str, n_applied: int = 0) -> None:
        super().__init__(message)
        self.n_applied = n_applied


class ShardError(Error):
    """A shard is down, or does not hold the data that it should."""
