"""The second wheel, if it is installed, and how keys and errors cross to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error, WriteError
from ._packed import Digests, Fixed, Indices, Packed, Views

VERSION = "0.1.0"

core: Any = import_module("filterd_native._core") if find_spec("filterd_native") else None

# As in include/filterd/.
WIDTH, DIGESTS, TEXTS = 0, 2, 3
_KEY_TYPES, _RECORD_BASES = ("text", "hex", "int"), {"kmers": 0x200, "words": 0x100}

NativeKeys = tuple[int, NDArray[Any], int]


def require(purpose: str) -> None:
    if core is None or core.VERSION != VERSION:
        raise ImportError(
            f"{purpose} needs the filterd-native wheel of version {VERSION}, "
            "which scripts/build-wheels makes"
        )


def key_type_number(name: str) -> int:
    word, _, span = name.lower().partition(":")
    if word in _RECORD_BASES and span.isdecimal() and len(span) < 3:
        return _RECORD_BASES[word] + int(span)
    if name.lower() not in _KEY_TYPES:
        raise ValueError(f"the key type must be text, hex, int, words:N or kmers:K, not {name!r}")
    return _KEY_TYPES.index(word)


def key_type_name(number: int) -> str:
    for word, base in _RECORD_BASES.items():
        if number > base:
            return f"{word}:{number - base}"
    return _KEY_TYPES[number]


def native_keys(keys: Packed, start: int, end: int) -> NativeKeys:
    """Fixed keys are binary, and the others text. The result points into `keys`."""
    if isinstance(keys, Fixed):
        form = DIGESTS if isinstance(keys, Digests) else WIDTH
        return form, keys.cut(start, end).data, keys.width
    texts = np.empty((end - start, 2), np.uintp)
    if isinstance(keys, Views):
        _, views, *buffers = keys.array.buffers()
        places = np.array([(each.address, each.size) for each in buffers], np.uintp)
        core.point_at_views(texts, views[16 * keys.array.offset :][16 * start : 16 * end], places)
    else:
        offsets = keys.offsets[start : end + 1]
        core.point_at_offsets(texts, offsets, offsets.itemsize, keys.buffer)
    return TEXTS, texts, 2 * texts.itemsize


def cut_records(records: Packed, key_type: str) -> tuple[NDArray[np.uint64], Indices]:
    """The digests of the records' keys, and where those of each record start."""
    require(f"a sharded {key_type} filter")
    digests = np.empty(len(records.data), np.uint64)  # pages that stay untouched cost nothing
    offsets = np.empty(len(records) + 1, np.int64)
    with translating():
        texts = native_keys(records, 0, len(records))
        core.digest_records(key_type_number(key_type), texts, digests, offsets)
    return digests[: offsets[-1]], offsets


@contextmanager
def translating(unit: str = "", n_before: int = 0, n_given: int = 0) -> Iterator[None]:
    """Raises the library's failures as ours. With a `unit`, as those of a write."""
    try:
        yield
    except core.Failure as failure:
        status, message, n_applied = failure.args
        cause, n_applied = message.decode(errors="replace"), n_before + n_applied
        if unit and (status != "INVALID" or n_applied > 0):
            message = f"applied {n_applied} of {n_given} {unit}: {cause}"
            raise WriteError(message, n_applied) from None
        errors = {"INVALID": ValueError, "IO": OSError, "NO_MEMORY": MemoryError}
        raise errors.get(status, Error)(cause) from None
