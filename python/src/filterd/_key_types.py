"""Turning keys into the binary form of a filter's key type, or refusing them."""

import binascii
import contextlib
import re
from collections.abc import Sequence

import numpy as np

from ._inputs import Column, pack_ints, strip_padding
from ._packed import Fixed, Packed, Records, Varied, join

_DECIMAL = re.compile(rb"-?[0-9]+")
_MARKED_DECIMAL = re.compile(rb"([-+]?[0-9]+)(\.0+)?")
# A double that has reached this may stand for a neighbour of the key that was meant.
_FIRST_INEXACT_FLOAT = 2**53
_UUID_DASHES, _UUID_LENGTH = np.array([8, 13, 18, 23]), 36
_HEX_DIGITS = re.compile(rb"[0-9a-fA-F]*")
# The chance that this many random bytes are all hex digits is 1e-17.
_SURE_HEX_DIGITS = 16


def has_records(key_type: str) -> bool:
    return key_type.lower().startswith(("words:", "kmers:"))


def pack(column: Column, key_type: str, key_bytes: int) -> Sequence[Packed]:
    """`key_bytes` is 0 for a hex filter that no key has fixed yet."""
    if has_records(key_type):
        raise TypeError(f"a {key_type} filter takes records: see count_records and add_records")
    if not column.parts or (column.form == "int" and key_type == "int"):
        return column.parts
    if column.form == "int":
        raise TypeError(f"the keys are integers, but the filter has {key_type} keys")
    if key_type == "hex":
        return _pack_hex(column, key_bytes)
    parts = [_unpad(column.parts[0])] if column.form == "padded" else column.parts
    return [_parse_decimals(join(parts))] if key_type == "int" else parts


def pack_records(column: Column) -> list[Records]:
    if column.form == "int":
        raise TypeError("records must be strings or bytes, not integers")
    return [
        Records(part.buffer if isinstance(part, Varied) else part.data, part.offsets)
        for part in pack(column, "text", 0)
    ]


def format_of(parts: Sequence[Packed], key_type: str) -> str:
    """What a request states about keys from pack(), for the daemon to check."""
    if key_type == "hex" and parts and isinstance(parts[0], Fixed):
        return f"hex:{parts[0].width}"
    return key_type


def _unpad(keys: Packed) -> Packed:
    """Only text is safe to strip: one binary digest in 256 ends in a NUL of its own."""
    assert isinstance(keys, Fixed)
    rows = keys.data.reshape(-1, keys.width)
    if rows[:, -1].all():
        return keys
    try:
        str(keys.data.data, "utf-8")  # every key: a few short digests may pass for text by chance
        is_text = not np.any((rows[:, :-1] == 0) & (rows[:, 1:] != 0))
    except UnicodeDecodeError:
        is_text = False
    if not is_text:
        raise ValueError(
            "these 'S' keys are not text, so their trailing NULs may be padding or data: "
            f"pass keys.view('V{keys.width}') to keep them, or keys.tolist() to drop them"
        )
    return strip_padding(keys)


def _parse_decimals(keys: Packed) -> Fixed:
    texts = keys.items()
    for index, text in enumerate(texts):
        if not _DECIMAL.fullmatch(text):
            texts[index] = _whole_part(text, f"keys[{index}]")
    return pack_ints(list(map(int, texts)))


def _whole_part(text: bytes, place: str) -> bytes:
    """Of +17 or 17.0."""
    match = _MARKED_DECIMAL.fullmatch(text)
    if not match:
        raise ValueError(f"{place}, {text[:40]!r}, is not a decimal integer")
    if match[2] and abs(int(match[1])) >= _FIRST_INEXACT_FLOAT:
        raise ValueError(f"{place}, {text[:40]!r}, may have been rounded: write it as an integer")
    return match[1]


def _bare_digits(keys: Packed) -> Varied:
    """Takes the 0x from the keys that have one, and the dashes from UUIDs."""
    data, lengths = keys.data, np.diff(keys.offsets)
    starts = keys.offsets[:-1] - keys.offsets[0]
    prefixed = np.flatnonzero(lengths >= 2)
    at = starts[prefixed]
    prefixed = prefixed[(data[at] == ord("0")) & (data[at + 1] | 0x20 == ord("x"))]
    lengths[prefixed] -= 2
    is_uuid = lengths == _UUID_LENGTH
    is_uuid[prefixed] = False
    is_uuid[is_uuid] = np.all(data[starts[is_uuid, None] + _UUID_DASHES] == ord("-"), axis=1)
    lengths[is_uuid] -= len(_UUID_DASHES)
    is_kept = np.ones(len(data), np.bool_)
    is_kept[starts[prefixed, None] + [0, 1]] = False
    is_kept[starts[is_uuid, None] + _UUID_DASHES] = False
    return Varied.of(data[is_kept], lengths)


def _one_length(keys: Packed) -> Fixed:
    if isinstance(keys, Fixed):
        return keys
    lengths = np.diff(keys.offsets)
    if lengths.min() != lengths.max():
        index = np.argmax(lengths != lengths[0])
        raise ValueError(
            f"hex keys have one length, but keys[0] has {lengths[0]} "
            f"and keys[{index}] has {lengths[index]}"
        )
    if lengths[0] == 0:
        raise ValueError("a hex key cannot be empty")
    return Fixed(keys.data, int(lengths[0]))


def _spells_hex(column: Column, key_bytes: int) -> bool:
    """Whether the keys are hex digits, and not the bytes that those stand for."""
    if column.form == "str":
        return True
    head = column.parts[0].cut(0, 1)
    first = _bare_digits(strip_padding(head) if column.form == "padded" else head).items()[0]
    if len(first.strip()) >= _SURE_HEX_DIGITS:  # digits with a line end are no binary key either
        first = first.strip()
    if not first or len(first) % 2 != 0 or not _HEX_DIGITS.fullmatch(first):
        return False
    if len(first) >= _SURE_HEX_DIGITS or len(first) == 2 * key_bytes:
        return True
    if key_bytes == 0 and not bytes(join(column.parts).data).strip(b"0123456789abcdefABCDEFxX\0"):
        raise ValueError("these bytes may be hex digits or binary: pass hex digits as str")
    return False


def _decode_hex(digits: Fixed) -> Fixed:
    if digits.width % 2 != 0:
        raise ValueError(f"a hex key has an even number of digits, not {digits.width}")
    try:
        return Fixed(
            np.frombuffer(binascii.unhexlify(digits.data.data), np.uint8), digits.width // 2
        )
    except binascii.Error:
        valid = _HEX_DIGITS.match(digits.data.data)
        index = valid.end() // digits.width if valid else 0
        text = digits.cut(index, index + 1).items()[0]
        raise ValueError(f"keys[{index}], {text[:80]!r}, is not hex") from None


def _parse_hex(keys: Packed) -> Fixed:
    with contextlib.suppress(ValueError):  # bare digits are the usual form, and the fastest
        return _decode_hex(_one_length(keys))
    return _decode_hex(_one_length(_bare_digits(keys)))


def _pack_hex(column: Column, key_bytes: int) -> Sequence[Packed]:
    if _spells_hex(column, key_bytes):
        digits = join(column.parts)
        digits = strip_padding(digits) if column.form == "padded" else digits
        parts = [_parse_hex(digits)]
    elif isinstance(column.parts[0], Fixed):
        parts = [_one_length(part) for part in column.parts]
    else:
        parts = [_one_length(join(column.parts))]
    if key_bytes not in (0, parts[0].width):
        raise ValueError(
            f"the keys have {parts[0].width} bytes, but the filter's hex keys have {key_bytes}"
        )
    return parts
