"""Filters in this process, which libfilterd holds."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import parent_process
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import Error
from ._inputs import Column, Keys, is_single, plain, read
from ._interface import (
    BaseFilter,
    Command,
    GroupAnswers,
    Info,
    RecordAnswers,
    RecordCounts,
    whole_number,
)
from ._key_types import has_records, pack
from ._native import NativeKeys, core, native_keys, translating
from ._packed import (
    Bools,
    Digests,
    Fixed,
    Indices,
    Packed,
    Varied,
    join,
    split,
    unpack_bits,
    wire_offsets,
)
from ._tensors import CardKeys, on_card

Processor = Literal["auto", "cpu", "gpu"]
FilePath = str | os.PathLike[str]


class Engine(NamedTuple):
    """Filters that name equal engines share one, and its limits. A limit of 0 is the default."""

    processor: Processor = "auto"
    device: int = 0
    gpu_memory_bytes: int = 0
    max_memory_bytes: int = 0


# As in include/filterd/filter.h.
_ENGINES, _KINDS = ("auto", "cpu", "gpu"), ("bloom", "cuckoo", "static")
# Enough for 64 cores, and few enough that Ctrl-C is seen and that texts take little memory.
_SLICE_FIXED, _SLICE_TEXTS, _SLICE_RECORD_BYTES = 1 << 24, 1 << 20, 1 << 26

_Handle: Any = core.Handle if core else type("NoHandle", (), {})
_engines: dict[Engine, object] = {}
if core:
    os.register_at_fork(after_in_child=_engines.clear)


class LocalFilter(_Handle, BaseFilter):  # type: ignore[misc]
    """From create() or open(). Threads may share it, and a forked child may read it."""

    _engine: Engine
    _key_type: str
    _file: tuple[str, tuple[int, ...]] | None  # the path and stamp of one that is read-only

    def info(self) -> Info:
        kind, _, *middle, flags, max_keys = self._c_describe()
        last: list[Any] = [0.0, self._file is not None, bool(flags), max_keys]
        return Info(_KINDS[kind], self._key_type, *middle, *last)

    def clear(self) -> None:
        with translating():
            self._c_clear()

    def save(self, path: FilePath) -> None:
        """Replaces the file in one step. `filterd query` and `filterd serve --load` read it."""
        with translating():
            self._c_save(os.fsencode(path))

    def merge(self, *sources: "LocalFilter") -> None:
        """Adds the keys of filters that were made with the same arguments."""
        for source in sources:
            with translating():
                self._c_merge(source)

    def digests(self, keys: Keys) -> NDArray[np.uint64]:
        """Each key's XXH3-64 digest, for contains_digests()."""
        packed = join(self._pack(read(keys))[0])
        digests = np.empty(len(packed), np.uint64)
        for start, some in _slices(packed):
            with translating():
                self._c_digest_keys(some, digests[start:])
        return digests

    def contains_digests(self, digests: Any) -> Any:
        """As contains(), for an array or a tensor of 64-bit digests."""
        card = on_card(digests)
        found = card or np.asarray(digests)
        if str(found.dtype) not in ("int64", "uint64"):
            raise TypeError(f"digests must be an array of int64 or uint64, not {found.dtype}")
        if card and core.HAS_CUDA:
            return self._ask_card(card, _native.DIGESTS)
        parts = [Digests(part.data, 8) for part in read(digests).parts]
        answers = self._apply("FD.MEXISTS", parts, "")
        return card.answer(answers) if card else answers

    def __reduce__(self) -> tuple[Any, ...]:
        engine = _Travelling(self._engine)
        if self._file:
            return _reopen, (*self._file, engine)
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "filter"))
            return _from_bytes, (path.read_bytes(), engine)

    def _answer(self, command: Command, keys: Any) -> Any:
        if command == "FD.MADD" and (was_new := self._c_add_one(keys)) is not None:
            return was_new
        if is_single(keys):
            return keys in self if command == "FD.MEXISTS" else self._apply_one(command, keys)
        if card := on_card(keys):
            fits = card.has_integers and self._key_type == "int"
            if fits and command == "FD.MEXISTS" and core.HAS_CUDA:
                return self._ask_card(card, _native.WIDTH)
            return BaseFilter._answer(self, command, keys)
        keys = plain(keys)
        if isinstance(keys, list) and self._c_read_list(keys, words := np.empty(len(keys), "u8")):
            form = Digests if self._key_type == "text" else Fixed
            return self._apply(command, [form(words.view(np.uint8), 8)], self._key_type)
        return BaseFilter._answer(self, command, keys)

    def _ask_card(self, card: CardKeys, form: int) -> Any:
        """All of it is on the framework's stream, so its allocator need know nothing of ours."""
        with card.selected():
            words, flags = card.words(), card.new_flags()
            with translating():
                self._c_query_on_card(form, card.export(words), card.export(flags), card.stream())
        return flags

    def _pack(self, column: Column) -> tuple[Sequence[Packed], str]:
        if column.form == "str" and column.parts and self._key_type in ("hex", "int"):
            texts = join(column.parts)  # which the library decodes
            return [Varied(texts.data, texts.offsets) if isinstance(texts, Fixed) else texts], ""
        key_bytes = self.info().key_bytes if self._key_type == "hex" else 0
        return pack(column, self._key_type, key_bytes), ""

    def _apply(self, command: Command, parts: Sequence[Packed], key_format: str) -> Bools:
        unit = "" if command == "FD.MEXISTS" else "keys"
        n_before, n_keys, answers = 0, sum(map(len, parts)), []
        for part in parts:
            # Texts to decode go in one call, which checks all before it applies any.
            is_whole = self._key_type != "text" and isinstance(part, Varied)
            bits = np.empty((len(part) + 7) // 8, np.uint8)
            for start, keys in _slices(part, is_whole):
                with translating(unit, n_before + start, n_keys):
                    self._c_apply(command, keys, bits[start // 8 :])
            answers.append(unpack_bits(bits.data, len(part)))
            n_before += len(part)
        return answers[0] if len(answers) == 1 else np.concatenate([np.empty(0, bool), *answers])

    def _add_groups(
        self, keys: Packed, offsets: Indices, max_seen: float, key_format: str
    ) -> GroupAnswers:
        n_groups = len(offsets) - 1
        bits, hits = np.empty((n_groups + 7) // 8, np.uint8), np.empty(n_groups, np.uint32)
        with translating("groups", 0, n_groups):
            whole = native_keys(keys, 0, len(keys))
            self._c_add_groups(whole, wire_offsets(offsets), n_groups, max_seen, bits, hits)
        return GroupAnswers(unpack_bits(bits.data, n_groups), hits.astype(np.int64))

    def _record_slices(self, parts: Sequence[Packed]) -> Iterator[tuple[slice, NativeKeys]]:
        if not has_records(self._key_type):
            raise TypeError(f"a {self._key_type} filter takes keys, not records")
        for place, records in split(parts, _SLICE_RECORD_BYTES):
            yield place, native_keys(records, 0, len(records))

    def _count_records(self, parts: Sequence[Packed]) -> RecordCounts:
        counts = np.empty((sum(map(len, parts)), 2), np.uint32)
        for place, records in self._record_slices(parts):
            with translating():
                self._c_query_records(records, counts[place])
        return RecordCounts(*counts.T.astype(np.int64))

    def _add_records(
        self, parts: Sequence[Packed], max_seen: float, receipts: Packed | None
    ) -> RecordAnswers:
        n_records = sum(map(len, parts))
        added, counts = np.empty(n_records, np.bool_), np.empty((n_records, 2), np.uint32)
        for place, records in self._record_slices(parts):
            bits = np.empty((len(added[place]) + 7) // 8, np.uint8)
            own = receipts.cut(place.start, place.stop).data if receipts else None
            with translating("records", place.start, n_records):
                self._c_add_records(records, max_seen, own, bits, counts[place])
            added[place] = unpack_bits(bits.data, len(added[place]))
        return RecordAnswers(added, *counts.T.astype(np.int64))


def create(
    capacity: float,
    error_rate: float,
    *,
    key_type: str = "text",
    kind: Literal["bloom", "cuckoo"] = "bloom",
    scaling: bool = True,
    window_seconds: int = 0,
    renew: bool = True,
    engine: Processor | Engine = "auto",
) -> LocalFilter:
    """Makes an empty filter in this process. The arguments are those of Client.reserve."""
    window_ms = min(1000 * whole_number("window_seconds", window_seconds), 2**63)
    kind_number, type_number = _choice("kind", kind, _KINDS), _native.key_type_number(key_type)
    spec = (whole_number("capacity", capacity), float(error_rate), not scaling, window_ms)
    return _make(engine, None, not renew, kind_number, type_number, *spec)


def open(
    path: FilePath, *, read_only: bool = False, engine: Processor | Engine = "auto"
) -> LocalFilter:
    """Reads a file from save(), `filterd build` or `filterd pull`. Only save() changes a file."""
    stamp = _stamp(path)
    opened = _make(engine, os.fsencode(path), read_only)
    opened._file = (os.path.abspath(path), stamp) if read_only else None
    return opened


def _make(engine: Processor | Engine, *arguments: Any) -> LocalFilter:
    _native.require("a filter in this process")
    engine = engine if isinstance(engine, Engine) else Engine(engine)
    with translating():
        made = LocalFilter(_open_engine(engine), *arguments)
    made._engine, made._file = engine, None
    made._key_type = _native.key_type_name(made._c_describe()[1])
    return made


def _open_engine(engine: Engine) -> object:
    """A forked child needs its own. Of two threads that race here, both get the first."""
    if engine not in _engines:
        numbers = map(whole_number, engine._fields[1:], engine[1:])
        opened = core.open_engine(_choice("engine", engine.processor, _ENGINES), *numbers)
        _engines.setdefault(engine, opened)
    return _engines[engine]


@dataclass
class _Travelling:
    """An engine in a pickle. "auto" arrives in a worker as the CPU: else each of a DataLoader's
    would take a context and a copy of the filter from the card."""

    engine: Engine

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.engine, get_spawning_popen() is not None)


def _arrive(engine: Engine, starts_worker: bool) -> Engine:
    if core and engine.processor == "auto" and (starts_worker or parent_process()):
        _engines.setdefault(engine, _open_engine(engine._replace(processor="cpu")))
    return engine


def _choice(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


def _slices(part: Packed, is_whole: bool = False) -> Iterator[tuple[int, NativeKeys]]:
    step = len(part) if is_whole else _SLICE_FIXED if isinstance(part, Fixed) else _SLICE_TEXTS
    for start in range(0, len(part), max(step, 1)):
        yield start, native_keys(part, start, min(start + step, len(part)))


def _stamp(path: FilePath) -> tuple[int, ...]:
    found = os.stat(path)
    return found.st_ino, found.st_size, found.st_mtime_ns


def _reopen(path: str, stamp: tuple[int, ...], engine: Engine) -> LocalFilter:
    opened = open(path, read_only=True, engine=engine)
    if _stamp(path) != stamp:
        raise Error(f"{path} is no longer the file of the filter that was pickled")
    return opened


def _from_bytes(contents: bytes, engine: Engine) -> LocalFilter:
    with tempfile.NamedTemporaryFile() as file:
        file.write(contents)
        file.flush()
        return open(file.name, engine=engine)
