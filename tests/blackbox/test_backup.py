"""`filterd backup`, and FD.BACKUP beneath it."""

import shutil
import socket
import subprocess
import time

import pytest
from churn import SPECS, Churn, n_present, repeating
from cli_support import build
from crash_model import FAR_FUTURE_MS, packed, transact
from fake_clock import FakeClock
from faults import SmallDisk
from harness import FILTERD, TIMEOUT_S, ReplyError, run

MIB = 1 << 20


def back_up(daemon, path, *args, status=0):
    return run("backup", "--server", daemon.address, path, *args, status=status).stderr.decode()


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def names(folder):
    return {path.name for path in folder.glob("[!.]*")}


def wait_until(is_true):
    deadline = time.monotonic() + TIMEOUT_S
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def read(call, backup_id, name):
    role, _, number = name.partition("-")
    whole = b""
    while block := call("FD.BACKUP", "READ", backup_id, role, int(number or 0), len(whole)):
        whole += block
    return whole


def create_large(call, name, keys=range(1000)):
    call("FD.RESERVE", name, "BLOOM", "CAPACITY", 1_000_000, "ERROR", 0.001, "KEYS", "int")
    call("FD.MADD", name, *packed(keys))


def test_a_backup_under_writes_renames_and_snapshots_holds_all_that_came_before(
    serve, daemon, call, tmp_path
):
    churns = [Churn(daemon, kind) for kind in SPECS]
    for i in range(200):
        call("BF.ADD", f"small{i}", i)
    call("PEXPIREAT", "small7", FAR_FUTURE_MS)
    call("BF.ADD", "left", "l")
    call("BF.ADD", "right", "r")
    swap = [["RENAME", "left", "x"], ["RENAME", "right", "left"], ["RENAME", "x", "right"]]
    saver, marks = daemon.connect(), []
    with (
        repeating(*(churn.step for churn in churns), lambda: transact(call, swap)),
        repeating(lambda: saver("SAVE")),
    ):
        for i in range(3):
            marks.append([len(churn.kept) for churn in churns])
            assert "205 filters" in back_up(daemon, tmp_path / f"backup{i}")

    for i, counts in enumerate(marks):
        assert b"is sound: 205 filters" in run("check", tmp_path / f"backup{i}").stdout
        copy = serve("--data-dir", tmp_path / f"backup{i}", "--engine", "cpu").connect()
        for churn, count in zip(churns, counts, strict=True):
            assert n_present(copy, churn.name, churn.kept[:count]) == count
        assert copy("BF.EXISTS", "small199", 199) == 1
        assert copy("PEXPIRETIME", "small7") == FAR_FUTURE_MS
        pair = [copy("BF.MEXISTS", name, "l", "r") for name in ("left", "right")]
        assert sorted(pair) == [[0, 1], [1, 0]]


def test_a_backup_keeps_its_moment_and_its_files_go_when_it_ends(serve, call, tmp_path):
    data, copy = tmp_path / "data", tmp_path / "copy"
    create_large(call, "f")
    call("SAVE")
    call("FD.MADD", "f", *packed(range(1000, 2000)))
    backup_id, *_ = call("FD.BACKUP", "BEGIN")
    before = names(data)
    for later in range(3):
        call("FD.MADD", "f", *packed([5000 + later]))
        call("SAVE")
        assert len(names(data)) == len(before) + 2  # one more segment and filter file, no others
    later_id, *_ = call("FD.BACKUP", "BEGIN")
    call("DEL", "f")
    call("SAVE")

    copy.mkdir()
    for name in before:
        (copy / name).write_bytes(read(call, backup_id, name))
    copied = serve("--data-dir", copy, "--engine", "cpu").connect()
    assert n_present(copied, "f", range(6000)) == 2000
    call("FD.BACKUP", "END", backup_id)
    wait_until(lambda: names(data) & before == {"snapshot"})
    with pytest.raises(ReplyError, match="the backup was given up"):
        read(call, backup_id, "snapshot")
    call("FD.BACKUP", "END", later_id)
    wait_until(lambda: len(names(data)) == 2)


def test_a_vanished_reader_is_given_up(serve, tmp_path):
    clock, data = FakeClock(tmp_path), tmp_path / "data"
    call = serve("--data-dir", data, "--engine", "cpu", env=clock.env()).connect()
    create_large(call, "f")
    first, *_, last = (call("FD.BACKUP", "BEGIN")[0] for _ in range(17))
    with pytest.raises(ReplyError, match="too many"):
        read(call, first, "snapshot")
    call("SAVE")
    clock.skip(290)
    assert read(call, last, "log-1")
    clock.skip(301)
    wait_until(lambda: "log-0000000001" not in names(data))
    with pytest.raises(ReplyError, match="idle for 5 minutes"):
        read(call, last, "log-1")


def test_a_slow_reader_gives_way_on_a_disk_that_is_short(serve, tmp_path):
    disk = SmallDisk(tmp_path)
    disk.resize(16 * MIB)
    call = serve("--data-dir", disk.root, "--engine", "cpu", env=disk.environment()).connect()
    create_large(call, "f")
    call("SAVE")
    backup_id, *_ = call("FD.BACKUP", "BEGIN")
    [kept] = disk.root.glob("filter-*")
    call("FD.MADD", "f", *packed([5000]))
    call("SAVE")
    assert kept.exists()
    disk.resize(MIB)
    call("FD.MADD", "f", *packed([5001]))
    with pytest.raises(ReplyError, match="No space"):
        call("SAVE")
    wait_until(lambda: not kept.exists())
    with pytest.raises(ReplyError, match="the disk needed its room"):
        read(call, backup_id, "snapshot")


def test_a_cut_backup_is_refused_and_an_earlier_one_is_left_alone(serve, daemon, call, tmp_path):
    whole = tmp_path / "whole"
    create_large(call, "f")
    call("SAVE")
    call("BF.ADD", "g", 1)
    back_up(daemon, whole)
    earlier = files(whole)
    assert "name a new directory" in back_up(daemon, whole, status=1)
    assert files(whole) == earlier
    assert "in use by another filterd" in back_up(daemon, tmp_path / "data", status=1)
    assert {path.stat().st_mode & 0o077 for path in (whole, *whole.iterdir())} == {0}

    # Files arrive whole, the log first and the filters' last.
    for missing in ("filter-*", "[fs]*"):
        cut = shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns(missing))
        run("check", cut, status=1)
        run("serve", "--data-dir", cut, "--port", 0, "--engine", "cpu", status=1)
        shutil.rmtree(cut)


@pytest.mark.parametrize("pattern", ["filter-*", "log-*", "snapshot"])
def test_damage_on_the_servers_disk_is_not_backed_up(daemon, call, tmp_path, pattern):
    create_large(call, "f")
    call("SAVE")
    call("FD.MADD", "f", *packed(range(2000)))
    [path] = (tmp_path / "data").glob(pattern)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size - 60)
        file.write(b"damage")
    assert "damaged at offset" in back_up(daemon, tmp_path / "backup", status=1)
    assert files(tmp_path / "backup") == {"unfinished": b""}


def test_a_backup_that_is_killed_before_any_data_is_refused(daemon, tmp_path):
    path = tmp_path / "backup"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        process = subprocess.Popen([FILTERD, "backup", "--server", address, path])
        with silent.accept()[0]:
            process.kill()
            process.wait()
    for command in (("check", path), ("serve", "--data-dir", path, "--port", 0, "--salvage")):
        assert b"did not finish" in run(*command, status=1).stderr
    back_up(daemon, path)
    run("check", path)


def test_loaded_files_are_left_out_and_lost_names_stay_lost(serve, daemon, call, tmp_path):
    create_large(call, "f")
    call("SAVE")
    daemon.stop()
    next((tmp_path / "data").glob("filter-*")).unlink()
    loaded = f"words={build(tmp_path / 'words', ['ash'])}"
    salvaged = serve("--data-dir", tmp_path / "data", "--salvage", "--load", loaded)
    assert "1 more had been lost" in back_up(salvaged, tmp_path / "backup")
    copy = serve("--data-dir", tmp_path / "backup", "--engine", "cpu").connect()
    assert copy("KEYS", "*") == [b"f"]
    with pytest.raises(ReplyError, match="^LOST"):
        copy("BF.EXISTS", "f", 1)
    assert "no data directory" in back_up(serve("--load", loaded), tmp_path / "none", status=1)


def test_bad_reads_are_refused(call):
    backup_id, _, last = call("FD.BACKUP", "BEGIN")
    for words in (f"LOG {last + 1} 0", "FILTER 99 0", "LOCK 0 0", "LOG 1 -1", "../x 1 0"):
        with pytest.raises(ReplyError, match="^ERR"):
            call("FD.BACKUP", "READ", backup_id, *words.split())
    assert call("FD.BACKUP", "READ", backup_id, "LOG", last, 2**64 - 1) == b""
