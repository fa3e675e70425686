"""Running filterd over the libraries in tests/faults, and cutting the power under it."""

import contextlib
import os
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import BUILD

SECTOR_BYTES = 512


def preload(*libraries: str, **settings: object) -> dict[str, str]:
    """The environment for these libraries, with each setting as FAULT_NAME."""
    return {
        "LD_PRELOAD": " ".join(str(BUILD / "tests" / f"lib{name}.so") for name in libraries),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        **{f"FAULT_{name.upper()}": str(value) for name, value in settings.items()},
    }


def tear(synced: bytes, live: bytes, rng: random.Random) -> bytes:
    """What a power cut may leave of a file: any size from one to the other, with each changed
    sector written, not written or garbled. Bytes that were not being changed are safe."""
    if synced == live:
        return live
    low, high = sorted((len(synced), len(live)))
    size = rng.choice([low, high, high, rng.randint(low, high)])
    old, new = synced.ljust(high, b"\0"), live + synced[len(live) :]
    loss = rng.choice([0.05, 0.5, 1.0])
    sectors = []
    for start in range(0, size, SECTOR_BYTES):
        before, after = old[start : start + SECTOR_BYTES], new[start : start + SECTOR_BYTES]
        if before == after or rng.random() >= loss:
            sectors.append(after)
        elif rng.random() < 0.5:
            sectors.append(before)
        else:
            noise = zip(before, after, rng.randbytes(len(after)), strict=True)
            sectors.append(bytes(a if a == b else garbled for a, b, garbled in noise))
    return b"".join(sectors)[:size]


class Disk:
    """The data directory `root`, and what tests/faults/power_cut.c knows to be synced in it."""

    def __init__(self, folder: Path) -> None:
        self.root, self.promises = folder.resolve() / "data", folder.resolve() / "promises"
        self.reset({})

    def environment(self, *libraries: str, **settings: object) -> dict[str, str]:
        return preload(*libraries, "power_cut", root=self.root, disk=self.promises, **settings)

    def files(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.root.iterdir()}

    def reset(self, files: dict[str, bytes]) -> None:
        """Leaves exactly these files, all synced."""
        for folder in (self.root, self.promises):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        names = ""
        for name, content in files.items():
            (self.root / name).write_bytes(content)
            inode = (self.root / name).stat().st_ino
            (self.promises / f"synced-{inode}").write_bytes(content)
            os.link(self.root / name, self.promises / f"live-{inode}")
            names += f"{inode} {name}\n"
        (self.promises / "names").write_text(names)

    def cut_power(self, rng: random.Random) -> None:
        """Each name that changed since the directory's last sync is old or new, by itself."""
        lines = (line.split() for line in (self.promises / "names").read_text().splitlines())
        old = {name: self.promises / f"live-{inode}" for inode, name in lines}
        new = {path.name: path for path in self.root.iterdir()}
        files = {}
        for name in sorted(old | new):
            live = rng.choice([old, new]).get(name)
            if live and live.exists():
                synced = self.promises / f"synced-{live.stat().st_ino}"
                promised = synced.read_bytes() if synced.exists() else b""
                files[name] = tear(promised, live.read_bytes(), rng)
        self.reset(files)


class SmallDisk:
    """The data directory `root` on tests/faults/small_disk.c, with no limit until it is resized."""

    def __init__(self, folder: Path) -> None:
        self.root = folder.resolve() / "data"
        self.size_file, self.stall_file = folder / "disk-size", folder / "disk-stall"

    def environment(self, *libraries: str, **settings: object) -> dict[str, str]:
        files = {"size_file": self.size_file, "stall_if": self.stall_file}
        return preload("small_disk", *libraries, root=self.root, **files, **settings)

    def resize(self, size_bytes: int) -> None:
        """0 is a disk that something else has filled."""
        draft = self.size_file.with_suffix(".new")
        draft.touch()
        os.truncate(draft, size_bytes)
        draft.replace(self.size_file)

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        """The daemon's log gets "fault: stalled" when a write or a sync begins to wait."""
        self.stall_file.touch()
        try:
            yield
        finally:
            self.stall_file.unlink()
