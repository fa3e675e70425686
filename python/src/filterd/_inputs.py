"""Reading lists, NumPy arrays and Arrow arrays, without regard to any filter."""

import array
import binascii
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from ._packed import Fixed, Packed, Varied, Views, join
from ._tensors import on_card

Key = str | bytes | bytearray | int | np.integer[Any] | UUID
Keys = Iterable[Any]

_KEY_CLASSES = (str, bytes, bytearray, int, np.integer, UUID)
_NULLS = "some keys are null: drop or fill them first"

# Arrow chunks shorter than this, on average, cost less to copy than to send one by one.
_MIN_CHUNK_KEYS = 16384


@dataclass(frozen=True)
class Column:
    """Keys and what they were. Only NumPy's 'S' is "padded": its NULs may be padding or data."""

    form: Literal["int", "str", "bytes", "padded"]
    parts: Sequence[Packed]  # none is empty


_NO_KEYS = Column("bytes", [])


def is_single(keys: object) -> bool:
    return isinstance(keys, _KEY_CLASSES)


def plain(keys: Keys) -> Any:
    """The same keys as a list, a NumPy array or an Arrow array."""
    if is_single(keys) or isinstance(keys, memoryview):
        raise TypeError("this call takes an array or a list: put a single key or record in a list")
    if isinstance(keys, list):
        return keys
    if hasattr(keys, "readline"):
        raise TypeError(
            "a file's lines would keep their line ends: "
            "pass file.read().splitlines(), or use `filterd build` or `filterd add`"
        )
    # Whoever has an array of one of these has imported it.
    arrow, polars = sys.modules.get("pyarrow"), sys.modules.get("polars")
    if arrow and isinstance(keys, arrow.Array | arrow.ChunkedArray):
        return keys
    if polars and isinstance(keys, polars.Series):
        return _from_polars(polars, keys)
    if card := on_card(keys):
        return card.read()
    values: Any = getattr(keys, "array", keys)  # of a pandas series or index
    if arrow and hasattr(values, "__arrow_array__"):
        return values.__arrow_array__()
    if not hasattr(keys, "__array__"):
        if hasattr(keys, "__dlpack__"):
            raise TypeError("pass this through the from_dlpack of PyTorch, CuPy or NumPy first")
        return list(keys)
    found = np.asanyarray(keys)
    if isinstance(found, np.ma.MaskedArray) and np.any(found.mask):
        raise ValueError("some keys are masked: drop or fill them first")
    if found.dtype.kind == "f" and np.isnan(found).any():  # as pandas gives integers with nulls
        raise ValueError(_NULLS)
    return found.tolist() if found.dtype.kind == "O" and found.ndim == 1 else np.asarray(found)


def _from_polars(polars: Any, series: Any) -> Any:
    """NumPy would pad its strings to the longest, and take their last NULs for padding."""
    if series.null_count() > 0:
        raise ValueError(_NULLS)
    if series.dtype not in (polars.String, polars.Binary, polars.Categorical, polars.Enum):
        return plain(series.to_numpy())
    try:
        import pyarrow
    except ImportError:
        return series.to_list()
    return pyarrow.chunked_array(series)


def read(keys: Keys) -> Column:
    found = plain(keys)
    if isinstance(found, list):
        return _read_list(found)
    if isinstance(found, np.ndarray):
        return _read_numpy(found)
    return _read_arrow(sys.modules["pyarrow"], found)


def pack_ints(numbers: list[int]) -> Fixed:
    """Negative numbers are two's complement. np.array() would turn some lists into floats."""
    for code in "qQ":
        with suppress(OverflowError):
            return _widen(np.asarray(array.array(code, numbers)))
    lowest, highest = min(numbers), max(numbers)
    if lowest < -(2**63) or highest >= 2**64:
        wrong = highest if highest >= 2**64 else lowest
        raise ValueError(f"keys[{numbers.index(wrong)}] is not from -2^63 to 2^64 - 1")
    return pack_ints([number % 2**64 for number in numbers])


def strip_padding(keys: Packed) -> Varied:
    assert isinstance(keys, Fixed)
    lengths = np.char.str_len(keys.data.view(f"S{keys.width}"))
    rows = keys.data.reshape(-1, keys.width)
    return Varied.of(rows[np.arange(keys.width) < lengths[:, None]], lengths)


def _widen(numbers: NDArray[Any]) -> Fixed:
    return Fixed.of(numbers.astype("<i8" if numbers.dtype.kind == "i" else "<u8", copy=False))


def _concatenate(keys: list[Any], data: bytes) -> list[Packed]:
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    return [Varied.of(np.frombuffer(data, np.uint8), lengths)]


def _read_list(keys: list[Any]) -> Column:
    if not keys:
        return _NO_KEYS
    with suppress(TypeError):  # unless all are str
        text = "".join(keys)
        if text.isascii():
            return Column("str", _concatenate(keys, text.encode()))
        keys = list(map(str.encode, keys))
        return Column("str", _concatenate(keys, b"".join(keys)))
    types = set(map(type, keys))
    if all(issubclass(each, bytes | bytearray) for each in types):
        return Column("bytes", _concatenate(keys, b"".join(keys)))
    if all(issubclass(each, int | np.integer) for each in types) and types.isdisjoint(
        (bool, np.timedelta64)
    ):
        return Column("int", [pack_ints(keys if types == {int} else list(map(int, keys)))])
    if all(issubclass(each, UUID) for each in types):
        return _read_uuids(Fixed(np.frombuffer(b"".join(key.bytes for key in keys), np.uint8), 16))
    names = sorted(each.__name__ for each in types)
    has_nan = any(isinstance(key, float) and key != key for key in keys)
    hint = f"; {_NULLS}" if has_nan or {"NoneType", "NAType"}.intersection(names) else ""
    raise TypeError(
        f"keys must be all str, all bytes, all int or all UUID, but these are: "
        f"{', '.join(names)}{hint}"
    )


def _read_uuids(uuids: Fixed) -> Column:
    """A UUID is the key that its usual spelling is, on a text filter and on a hex filter."""
    digits = np.frombuffer(binascii.hexlify(uuids.data.data), np.uint8).reshape(-1, 32)
    return Column("str", [Fixed(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).ravel(), 36)])


def _read_numpy(keys: NDArray[Any]) -> Column:
    if keys.ndim == 2 and keys.dtype == np.uint8 and keys.shape[1] > 0:
        keys = np.ascontiguousarray(keys).view(f"V{keys.shape[1]}")[:, 0]
    if keys.ndim != 1:
        raise TypeError(f"keys must have one dimension, or be rows of uint8, not {keys.shape}")
    if len(keys) == 0:
        return _NO_KEYS
    kind = keys.dtype.kind
    if kind in "iu":
        return Column("int", [_widen(keys)])
    if kind in "SV" and keys.dtype.names is None and keys.itemsize > 0:
        return Column("padded" if kind == "S" else "bytes", [Fixed.of(keys)])
    if kind == "U" and keys.itemsize > 0:
        points = np.ascontiguousarray(keys, keys.dtype.newbyteorder("=")).view(np.uint32)
        if points.max() < 128:
            narrow = Fixed(points.astype(np.uint8), keys.itemsize // 4)
            return Column("str", [strip_padding(narrow)])
    if kind in "SUT":
        return _read_list(keys.tolist())
    raise _not_keys(keys.dtype)


def _not_keys(type_name: object) -> TypeError:
    return TypeError(f"{type_name} values cannot be keys: use integers, strings or bytes")


def _read_arrow(arrow: Any, keys: Any) -> Column:
    chunks = keys.chunks if isinstance(keys, arrow.ChunkedArray) else [keys]
    columns = [_read_chunk(arrow, chunk) for chunk in chunks if len(chunk) > 0]
    if not columns:
        return _NO_KEYS
    parts = [column.parts[0] for column in columns]
    is_fragmented = len(keys) < _MIN_CHUNK_KEYS * len(parts)
    return Column(columns[0].form, [join(parts)] if is_fragmented else parts)


def _read_chunk(arrow: Any, chunk: Any) -> Column:
    name = str(chunk.type)
    if chunk.null_count > 0:
        raise ValueError(_NULLS)
    if arrow.types.is_dictionary(chunk.type):
        values, value_name = chunk.dictionary, str(chunk.type.value_type)
        if value_name in ("string_view", "binary_view"):  # Arrow cannot take from views
            values = values.cast("large_" + value_name.removesuffix("_view"))
        return _read_chunk(arrow, values.take(chunk.indices))
    if arrow.types.is_integer(chunk.type):
        return Column("int", [_widen(chunk.to_numpy())])
    if name == "extension<arrow.uuid>":
        return _read_uuids(_fixed_binary(chunk.storage))
    if name.startswith("fixed_size_binary") and chunk.type.byte_width > 0:
        return Column("bytes", [_fixed_binary(chunk)])
    base = name.removeprefix("large_").removesuffix("_view")
    if base not in ("string", "binary"):
        raise _not_keys(name)
    keys = Views(chunk) if name.endswith("_view") else Varied.of_arrow(chunk)
    return Column("str" if base == "string" else "bytes", [keys])


def _fixed_binary(chunk: Any) -> Fixed:
    whole = Fixed(np.frombuffer(chunk.buffers()[1], np.uint8), chunk.type.byte_width)
    return whole.cut(chunk.offset, chunk.offset + len(chunk))
