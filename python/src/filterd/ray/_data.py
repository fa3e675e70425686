"""A Ray Data step that drops rows already seen, and is safe to run twice.

Add-if-absent alone loses rows: a second attempt finds the keys that the first one added. So a row
claims its key, in a second filter, before it adds it. Whichever row did add a key has a claim, and
every later attempt keeps it. A false positive among the claims only keeps a duplicate.
"""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import ShardError
from .._inputs import read
from .._packed import Bools, Indices
from ._cluster import Cluster
from ._routing import Words, digest, mix
from ._sharded import ShardedFilter

if TYPE_CHECKING:
    from ray.data import Dataset

_CLAIMS_ERROR_RATE = 1e-4
# Claims last for one job, so their filter starts smaller than that of the keys, and grows. Four
# layers, of 1 + 2 + 4 + 8 shares, then hold a claim for every key, with none to spare.
_KEYS_PER_CLAIM = 15
_RETRY_PAUSE_S = 0.2


def drop_seen(
    rows: "Dataset",
    seen: ShardedFilter,
    key_column: str,
    *,
    id_column: str,
    batch_size: int = 65536,
    patience_s: float = 600,
) -> "Dataset":
    """Keeps the rows whose key is new to `seen`, and adds their keys.

    `id_column` tells rows with one key apart, and must be the same each time a row is computed.
    Until commit(), a row that was kept is kept again. A batch waits `patience_s` for a shard.
    """
    claims = Cluster(seen._shards).reserve(
        _claims_of(seen).name,
        seen.info().capacity // _KEYS_PER_CLAIM + 1,
        _CLAIMS_ERROR_RATE,
        key_type="int",
        exist_ok=True,
    )

    def drop_seen_rows(batch: Any) -> Any:
        deadline = time.monotonic() + patience_s
        while True:
            try:
                return batch.take(_kept_rows(seen, claims, batch[key_column], batch[id_column]))
            except ShardError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(_RETRY_PAUSE_S)

    kept: Dataset = rows.map_batches(drop_seen_rows, batch_format="pyarrow", batch_size=batch_size)
    return kept


def commit(seen: ShardedFilter) -> None:
    """Makes the rows kept so far count as seen. Call it once all drop_seen output is stored."""
    seen.info()
    _claims_of(seen)._drop()


def _claims_of(seen: ShardedFilter) -> ShardedFilter:
    return ShardedFilter(seen._shards, f"{seen.name}:claims")


def _first_of_each(digests: Words, eligible: Bools) -> Indices:
    places = np.flatnonzero(eligible)
    return np.sort(places[np.unique(digests[places], return_index=True)[1]])


def _kept_rows(seen: ShardedFilter, claims: ShardedFilter, keys: Any, ids: Any) -> Indices:
    parts, key_format = seen._pack(read(keys))
    seen._fix_hex_length(key_format)
    digests = digest(parts)
    tickets = mix(digests ^ mix(digest(read(ids).parts)))
    contenders = _first_of_each(digests, ~seen._apply_digests("FD.MEXISTS", digests, key_format))

    # A contender that finds its key just added has lost to another row, unless that was another
    # live attempt at this row. One of two such attempts finds the claim made, and makes a second.
    is_first_attempt = claims.add(tickets[contenders])
    tickets[contenders] = ~tickets[contenders]
    claims.add(tickets[contenders[~is_first_attempt]])
    has_won = seen._apply_digests("FD.MADD", digests[contenders], key_format)

    keep = np.zeros(len(digests), np.bool_)
    keep[contenders] = has_won
    keep[~keep] = claims.contains(tickets[~keep])
    return _first_of_each(digests, keep)
