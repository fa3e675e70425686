"""Binary keys in the two layouts of the wire protocol, and cutting them into requests."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Argument = str | bytes | int | float | memoryview
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Indices = NDArray[np.signedinteger[Any]]


@dataclass(frozen=True)
class Fixed:
    """Keys of one length, back to back."""

    data: Bytes
    width: int

    @staticmethod
    def of(array: NDArray[Any]) -> "Fixed":
        """Each element is a key."""
        return Fixed(np.ascontiguousarray(array).view(np.uint8), array.itemsize)

    def __len__(self) -> int:
        return len(self.data) // self.width

    @property
    def offsets(self) -> Indices:
        return np.arange(0, len(self.data) + 1, self.width, dtype=np.int64)

    def cut(self, start: int, end: int) -> "Fixed":
        return type(self)(self.data[start * self.width : end * self.width], self.width)

    def wire_bytes(self, start: int, end: int) -> int:
        return (end - start) * self.width

    def arguments(self) -> list[Argument]:
        return ["WIDTH", self.width, self.data.data]

    def items(self) -> list[bytes]:
        keys: list[bytes] = self.data.view(f"V{self.width}").tolist()
        return keys


class Digests(Fixed):
    """Keys that are already hashed."""

    def arguments(self) -> list[Argument]:
        return ["DIGESTS", self.data.data]


@dataclass(frozen=True)
class Varied:
    """Key i is buffer[offsets[i]:offsets[i + 1]], as in Arrow."""

    buffer: Bytes
    offsets: Indices

    @staticmethod
    def of(data: Bytes, lengths: NDArray[np.integer[Any]]) -> "Varied":
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return Varied(data, offsets)

    @staticmethod
    def of_arrow(array: Any) -> "Varied":
        _, offsets, data = array.buffers()
        offset_type = np.int64 if str(array.type).startswith("large") else np.int32
        bounds: Any = np.frombuffer(offsets, offset_type, array.offset + len(array) + 1)
        return Varied(np.frombuffer(data or b"", np.uint8), bounds[array.offset :])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def data(self) -> Bytes:
        return self.buffer[self.offsets[0] : self.offsets[-1]]

    def cut(self, start: int, end: int) -> "Varied":
        return type(self)(self.buffer, self.offsets[start : end + 1])

    def wire_bytes(self, start: int, end: int) -> int:
        return int(self.offsets[end]) - int(self.offsets[start]) + 4 * (end - start)

    def arguments(self) -> list[Argument]:
        return ["OFFSETS", wire_offsets(self.offsets), self.data.data]

    def items(self) -> list[bytes]:
        data, bounds = self.data.tobytes(), (self.offsets - self.offsets[0]).tolist()
        return [data[start:end] for start, end in zip(bounds, bounds[1:], strict=False)]


class Records(Varied):
    """Texts that the daemon cuts into keys."""

    def arguments(self) -> list[Argument]:
        return ["RECORDS", *super().arguments()[1:]]


class Views(Varied):
    """Arrow's string views. The library reads them in place, and a request needs a copy."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @cached_property
    def _copy(self) -> Varied:
        return Varied.of_arrow(self.array.cast("large_binary"))

    @property
    def buffer(self) -> Bytes:
        return self._copy.buffer

    @property
    def offsets(self) -> Indices:
        return self._copy.offsets

    def __len__(self) -> int:
        return len(self.array)

    def cut(self, start: int, end: int) -> Varied:
        return self._copy.cut(start, end)


Packed = Fixed | Varied


def wire_offsets(offsets: Indices) -> memoryview:
    if int(offsets[-1]) - int(offsets[0]) >= 2**32:
        raise ValueError("one key, group or record is too large for a request")
    return Fixed.of((offsets - offsets[0]).astype("<u4")).data.data


def join(parts: Sequence[Packed]) -> Packed:
    """The parts come from one input, so they share a layout."""
    if len(parts) == 1:
        return parts[0]
    data = np.concatenate([np.empty(0, np.uint8), *(part.data for part in parts)])
    if not parts:
        return Varied(data, np.zeros(1, np.int64))
    if isinstance(parts[0], Fixed):
        return Fixed(data, parts[0].width)
    return Varied.of(data, np.concatenate([np.diff(part.offsets) for part in parts]))


def spans(
    n_items: int, size_bytes: Callable[[int, int], int], limit_bytes: int
) -> Iterator[tuple[int, int]]:
    """Cuts [0, n_items) into the longest runs that fit. An item that does not fit goes alone."""
    start = 0
    while start < n_items:
        fits, end = start + 1, n_items
        if size_bytes(start, end) > limit_bytes:
            while end - fits > 1:
                middle = (fits + end) // 2
                if size_bytes(start, middle) > limit_bytes:
                    end = middle
                else:
                    fits = middle
            end = fits
        yield start, end
        start = end


def split(parts: Sequence[Packed], limit_bytes: int) -> list[tuple[slice, Packed]]:
    """The keys of each request, and their place among all."""
    pieces, n_keys = [], 0
    for part in parts:
        for start, end in spans(len(part), part.wire_bytes, limit_bytes):
            pieces.append((slice(n_keys + start, n_keys + end), part.cut(start, end)))
        n_keys += len(part)
    return pieces


def unpack_counts(reply: bytes, n_records: int) -> NDArray[np.uint32]:
    """A row of hits, and a row of keys."""
    return np.frombuffer(reply, "<u4").reshape(n_records, 2).T


def unpack_bits(bitmap: bytes | memoryview, n_bits: int) -> Bools:
    if len(bitmap) != (n_bits + 7) // 8:  # NumPy would pad it with "absent"
        raise ValueError(f"a reply of {len(bitmap)} bytes cannot answer {n_bits} keys")
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=n_bits, bitorder="little")
    return bits.view(np.bool_)
