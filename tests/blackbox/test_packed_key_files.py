"""Compressed files, archives and UTF-16 give the keys of the plain file, and damage is an error."""

import bz2
import gzip
import io
import lzma
import os
import random
import subprocess
import tarfile
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

import pytest
from cli_support import build, count, feed, lines, read_line, started
from harness import TIMEOUT_S, run
from key_file_support import check, refuse, zstd

KEYS = [f"{random.Random(i).getrandbits(40):x} é😀".encode() for i in range(300)]


def lz4(data):
    return subprocess.run(["lz4", "-c"], input=data, capture_output=True, check=True).stdout


def tar(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            member.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def zip_(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def seven_zip(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "keys").write_bytes(data)
        subprocess.run(
            ["cmake", "-E", "tar", "cf", "a", "--format=7zip", "keys"], cwd=folder, check=True
        )
        return Path(folder, "a").read_bytes()


COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstd,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "lz4": lz4,
}
CHECKED = {
    **COMPRESSORS,
    "zip": lambda data: zip_({"keys": data}),
    "7z": seven_zip,
    "tar.gz": lambda data: gzip.compress(tar({"keys": data})),
    "tar.xz": lambda data: lzma.compress(tar({"keys": data})),
}
PACKERS = {
    **CHECKED,
    "tar": lambda data: tar({"keys": data}),
    "gzip in zip": lambda data: zip_({"keys.gz": gzip.compress(data)}),
    "zstd --long=31": lambda data: zstd(data, "--long=31"),
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "utf-16-be": lambda data: ("\ufeff" + data.decode()).encode("utf-16-be"),
    "utf-32": lambda data: data.decode().encode("utf-32"),
    "utf-16 in xz": lambda data: lzma.compress(data.decode().encode("utf-16")),
}


@pytest.mark.parametrize("name", PACKERS)
def test_as_a_file_and_in_a_pipe(tmp_path, name):
    packed = PACKERS[name](lines(KEYS))
    check(tmp_path, packed, KEYS)
    piped = run("query", tmp_path / "out.flt", stdin=packed, status=2 if name == "7z" else 0)
    assert b"a file of its own" in piped.stderr if name == "7z" else piped.stdout == lines(KEYS)
    (tmp_path / "empty").write_bytes(PACKERS[name](b""))
    assert count(tmp_path / "out.flt", tmp_path / "empty") == 0


@pytest.mark.parametrize("name", ["lz4", "zip", "tar.gz", "utf-16"])
def test_many_blocks(tmp_path, name):
    keys = [f"😀{i:030}".encode() for i in range(40_000)]
    check(tmp_path, PACKERS[name](lines(keys)), keys)


@pytest.mark.parametrize("name", [*COMPRESSORS, "tar", "tar.gz", "utf-16"])
def test_concatenated(tmp_path, name):
    pack = PACKERS[name]
    check(tmp_path, pack(lines(KEYS[:100])) + pack(lines(KEYS[100:])), KEYS)


@pytest.mark.parametrize("name", [*COMPRESSORS, "tar", "tar.gz"])
def test_what_follows_the_packed_data_is_not_dropped(tmp_path, name):
    assert "damaged" in refuse(tmp_path, PACKERS[name](lines(KEYS)) + b"more\n")


def test_concatenated_zips_are_not_read_in_part(tmp_path):
    both = zip_({"a": b"a\n"}) + zip_({"b": b"b\n"})
    assert "other data" in refuse(tmp_path, both)
    assert b"other data" in run("build", "-o", tmp_path / "f", stdin=both, status=1).stderr


@pytest.mark.parametrize("name", CHECKED)
def test_damage_never_gives_other_keys(tmp_path, name):
    packed, chance = CHECKED[name](lines(KEYS)), random.Random(1)
    for at in chance.sample(range(60, len(packed) - 130), 4):
        refuse(
            tmp_path, packed[:at] + bytes([packed[at] ^ 4]) + packed[at + 1 :], "--format", "lines"
        )
    for size in (20, len(packed) // 2, len(packed) - 1 - 100 * (name == "zip")):
        refuse(tmp_path, packed[:size], "--format", "lines")


def test_a_zip_in_a_pipe_loses_no_damaged_member(tmp_path):
    first, _, second = zip_({"a": b"a\n", "b": b"b\n"}).rpartition(b"PK\3\4")
    done = run("build", "-o", tmp_path / "f", stdin=first + b"PK\3\0" + second, status=1)
    assert b"damaged" in done.stderr


def test_the_checksum_behind_a_tar_is_verified(tmp_path):
    packed = gzip.compress(tar({"keys": b"apple\n"}), 0).replace(b"apple", b"apply")
    assert "checksum is wrong" in refuse(tmp_path, packed)


def test_a_tar_cut_between_members(tmp_path):
    assert "cut short" in refuse(tmp_path, tar({"a": b"a\n", "b": b"b\n"})[:1024])


def test_damaged_utf16(tmp_path):
    assert "cut short" in refuse(tmp_path, "a\nb\n".encode("utf-16")[:-1])
    assert "damaged" in refuse(tmp_path, "a\n\ud800b\n".encode("utf-16", "surrogatepass"))


@pytest.mark.parametrize("pack", [tar, zip_])
def test_each_member_is_a_file_of_its_own(tmp_path, pack):
    members = {
        "lists/": b"",
        "lists/é.csv": b"id,mail\n1,a@x",
        "__MACOSX/lists/._é.csv": b"\0\5\x16\7",
        "lists/.DS_Store": b"\0\0\0\1Bud1",
        "lists/empty": b"",
        "lists/b.csv": "mail;id\r\nb@x;2\r\n".encode("utf-16"),
    }
    check(tmp_path, pack(members), [b"a@x", b"b@x"], "--column", "mail")
    said = refuse(tmp_path, pack(members | {"c\n.csv": b"n,mail\n1\n"}), "--column", "mail")
    assert "in: 'c\\x0a.csv': line 2: " in said
    assert "hardly holds keys" in refuse(tmp_path, pack({"keys": b"a\n", "README.md": b"Keys\n"}))


def test_a_spreadsheet_is_not_taken_for_an_archive_of_lists(tmp_path):
    assert "export it as CSV" in refuse(tmp_path, zip_({"[Content_Types].xml": b"<?xml ?>"}))


def test_endless_packing_is_refused(tmp_path):
    packed = b"a\n"
    for _ in range(12):
        packed = gzip.compress(packed)
    assert "too many times" in refuse(tmp_path, packed)


@pytest.mark.parametrize(
    "first", [b"#mtree", b"BZh9", b"begin 644 x", b"!<arch>", b"a\1b", b"070707"]
)
def test_text_is_not_taken_for_an_archive(tmp_path, first):
    keys = [first, b"./a type=file", b"x" * 600]
    check(tmp_path, lines(keys), keys)


def test_gzip_is_answered_as_it_arrives(tmp_path):
    """With a name in the header, as gzip writes it, and a byte at a time."""
    packed = io.BytesIO()
    with (
        started("query", build(tmp_path / "f", [b"apple"])) as query,
        gzip.GzipFile("keys.txt", "wb", fileobj=packed) as writer,
    ):
        for _ in range(3):
            start = packed.tell() if writer.tell() else 0
            writer.write(b"apple\n")
            writer.flush(zlib.Z_SYNC_FLUSH)
            for byte in packed.getvalue()[start:]:
                feed(query, bytes([byte]))
            assert read_line(query) == b"apple\n"


@pytest.fixture(scope="module")
def parts():
    return [lines(b"%030d" % i for i in range(n, 150_000, 5)) for n in range(5)]


def write_parts(folder, parts):
    for number, part in enumerate(parts):
        (folder / f"{number}.gz").write_bytes(gzip.compress(part, 1))
    return sorted(folder.glob("*.gz"))


def threads(n_threads):
    return os.environ | {"OMP_NUM_THREADS": str(n_threads)}


def test_several_inputs_give_one_result_on_any_number_of_threads(tmp_path, parts):
    files = write_parts(tmp_path, parts)
    for n_threads in (1, 4):
        run("build", *files, "-o", tmp_path / f"f{n_threads}", env=threads(n_threads))
        assert run("query", tmp_path / "f1", *files, env=threads(n_threads)).stdout == b"".join(
            parts
        )
    assert run("query", tmp_path / "f4", "-c", *files, env=threads(4)).stdout == b"150000\n"


def test_the_earliest_input_decides_the_error(tmp_path, parts):
    files = write_parts(tmp_path, [parts[0] * 4 + b"xy\n", b"abcd\n", b"zz\n"])
    done = run("build", *files, "-k", "hex", "-o", tmp_path / "f", env=threads(4), status=1)
    assert b"0.gz: line 120001: " in done.stderr


def test_later_inputs_are_decompressed_while_the_first_is_unfinished(tmp_path, parts):
    """The second is too large to wait in memory for its turn, so it stays open."""
    (tmp_path / "large.gz").write_bytes(gzip.compress(parts[0], 1) * 100)
    path = build(tmp_path / "f", [b"a"])
    with started("query", path, "-", tmp_path / "large.gz", env=threads(16)) as query:
        feed(query, gzip.compress(b"a\n"))
        assert read_line(query) == b"a\n"
        deadline = time.monotonic() + TIMEOUT_S
        while tmp_path / "large.gz" not in map(
            Path.resolve, Path(f"/proc/{query.pid}/fd").iterdir()
        ):
            assert time.monotonic() < deadline
            time.sleep(0.01)
