"""The data directory: its lock, files that go missing, and a start on what damage has left."""

import fcntl
import os
import random
import shutil

import pytest
from crash_model import BLOOM, copy_filter, holds_all, packed, reserve
from harness import ReplyError, run
from test_metrics import request

UNKNOWN_NAMES = "filterd:unknown-names"
LARGE = 70_000  # has a file of its own


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def start(serve, data):
    return lambda *args: serve("--data-dir", data, "--engine", "cpu", "--threads", 1, *args)


def create(call, name, capacity, keys):
    call(*reserve(name, BLOOM, capacity), "KEYS", "int")
    call("FD.MADD", name, *packed(keys))


def flip(path, offset):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 16]), offset)


def refused_start(data):
    return run("serve", "--port", 0, "--engine", "cpu", "--data-dir", data, status=1).stderr


def verdicts(data, status=1):
    lines = run("check", data, status=status).stdout.decode().splitlines()
    return {line.split("'")[1]: line.split()[0] for line in lines if "'" in line}


def assert_lost(call, name):
    for command in [
        ("BF.EXISTS", name, 1),
        ("FD.MEXISTS", name, *packed([1])),
        ("BF.ADD", name, 1),
    ]:
        with pytest.raises(ReplyError, match="^LOST"):
            call(*command)


def replace_by_another(path):
    run("build", "-o", path.with_name("another"), stdin=b"a\n")
    path.with_name("another").replace(path)


@pytest.mark.parametrize("pattern", ["filter-*", "log-*", "snapshot"])
@pytest.mark.parametrize(
    "harm", [os.unlink, lambda path: os.truncate(path, 20), replace_by_another]
)
def test_save_writes_again_what_was_deleted_cut_or_replaced(start, data, pattern, harm):
    daemon = start()
    call = daemon.connect()
    create(call, "f", LARGE, range(100))
    call("SAVE")
    harm(next(data.glob(pattern)))
    call("SAVE")
    daemon.kill()
    assert holds_all(start().connect(), "f", range(100))


def test_a_damaged_file_loses_its_filter_alone_until_that_is_replaced(start, data):
    daemon = start()
    call = daemon.connect()
    for name in ("altered", "deleted", "zeroed", "large"):
        create(call, name, LARGE, range(100))
    create(call, "small", 100, range(100))
    call("SAVE")
    call("FD.MADD", "altered", *packed([500]))
    call("FD.MADD", "large", *packed([500]))
    daemon.stop()
    altered, deleted, zeroed, _ = sorted(data.glob("filter-*"))
    flip(altered, 5000)
    deleted.unlink()
    zeroed.write_bytes(bytes(4096))
    files = {path.name: path.read_bytes() for path in data.glob("[!.]*")}
    assert b"--salvage" in refused_start(data)
    expected = dict.fromkeys(["altered", "deleted", "zeroed"], "lost")
    expected |= dict.fromkeys(["large", "small"], "sound")
    assert verdicts(data) == expected

    for options in (["--salvage"], []):
        daemon = start(*options, "--metrics-port", 0)
        call = daemon.connect()
        for name in ("altered", "deleted", "zeroed"):
            assert_lost(call, name)
        for command in [("FD.DUMP", "zeroed", 0), ("FD.MERGE", "large", "zeroed")]:
            with pytest.raises(ReplyError, match="lost"):
                call(*command)
        assert holds_all(call, "large", [*range(100), 500]) and holds_all(call, "small", range(100))
        assert call("BF.EXISTS", "never made", 1) == 0
        page = request(daemon.log(), "/metrics")[1]
        assert "\nfilterd_filters_lost 3\n" in page and 'filter="zeroed"' not in page
        daemon.kill()
    assert verdicts(data, status=0) == expected
    assert {
        path.name: path.read_bytes() for path in next(data.glob("damaged-*")).iterdir()
    } == files

    daemon = start()
    call = daemon.connect()
    call("DEL", "deleted")
    copy_filter(call, "small", "altered")
    daemon.kill()
    call = start().connect()
    assert call("BF.EXISTS", "deleted", 1) == 0 and holds_all(call, "altered", range(100))
    assert_lost(call, "zeroed")


def test_a_gap_in_the_log_loses_all_before_it_and_any_name(start, data):
    daemon = start()
    call = daemon.connect()
    create(call, "before", 100, [1])
    log = next(data.glob("log-*"))
    gap = log.stat().st_size
    create(call, "hidden", 100, [1])
    create(call, "after", 100, [1])
    daemon.stop()
    flip(log, gap + 9)
    assert verdicts(data) == {"before": "lost", UNKNOWN_NAMES: "lost", "after": "sound"}

    start("--salvage").kill()
    call = start().connect()
    assert_lost(call, "before")
    assert_lost(call, "hidden")
    assert holds_all(call, "after", [1])
    call("DEL", UNKNOWN_NAMES)
    assert call("BF.EXISTS", "hidden", 1) == 0
    assert_lost(call, "before")


def test_no_damage_makes_a_key_absent(start, data, tmp_path):
    daemon = start()
    call = daemon.connect()
    held = {}

    def write(prefix):
        for i in range(12):
            held[f"{prefix}{i}"] = [i]
            create(call, f"{prefix}{i}", LARGE if i == 0 else 100, [i])
        call("RENAME", f"{prefix}1", f"{prefix}2")
        held[f"{prefix}2"] = held.pop(f"{prefix}1")
        for name, keys in held.items():
            keys.append(1000 + len(keys))
            call("FD.MADD", name, *packed(keys[-1:]))

    write("saved")
    call("SAVE")
    write("logged")
    daemon.stop()
    whole = shutil.move(data, tmp_path / "whole")
    rng, outcomes = random.Random(1), set()
    for _ in range(int(os.environ.get("FILTERD_CRASH_ROUNDS", 20))):
        shutil.rmtree(data, ignore_errors=True)
        shutil.copytree(whole, data)
        for path in rng.sample(sorted(data.glob("[!.]*")), rng.choice([1, 1, 2])):
            content = path.read_bytes()
            at = rng.choice([rng.randrange(100), *rng.sample(range(len(content)), 3)])
            zeroed = content[:at] + bytes(min(512, len(content) - at)) + content[at + 512 :]
            harm = rng.choice(["flip", "flip", zeroed, zeroed, content[:at], None])
            if harm == "flip":
                flip(path, at)
            elif harm is None:
                path.unlink()
            else:
                path.write_bytes(harm)
        start("--salvage").kill()
        daemon = start()
        call = daemon.connect()
        for name, keys in held.items():
            try:
                assert call("BF.MEXISTS", name, *keys) == [1] * len(keys), name
                outcomes.add("sound")
            except ReplyError as error:
                assert "lost" in str(error)
                outcomes.add("lost")
        daemon.kill()
    assert outcomes == {"sound", "lost"}


def is_locked(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


def test_the_lock_holds_where_a_directory_cannot_be_locked(start, data, tmp_path):
    """Another machine sees the same files in a directory that it can lock."""
    daemon = start()
    call = daemon.connect()
    call("BF.ADD", "f", "a")
    call("SAVE")
    assert is_locked(data)  # against filterd 0.1
    elsewhere = shutil.copytree(data, tmp_path / "elsewhere", copy_function=os.link)
    for _ in range(2):
        assert b"in use by another filterd" in refused_start(elsewhere)
        assert b"in use by another filterd" in run("check", elsewhere, status=1).stderr
        (elsewhere / ".lock").unlink()
    daemon.stop()
    elsewhere.chmod(0o500)
    assert b"is sound" in run("check", elsewhere).stdout
    assert not (elsewhere / ".lock").exists()


def test_the_start_tells_a_new_directory_from_a_recovered_one(start):
    daemon = start()
    assert "is a new data directory" in daemon.log()
    daemon.connect()("BF.ADD", "f", "a")
    daemon.stop()
    log = start().log()
    assert "recovered 1 filter from" in log and "new data directory" not in log


def test_load_alone_names_the_directory_that_it_passes_over(serve, tmp_path):
    run("build", "-o", tmp_path / "x.flt", stdin=b"a\n")
    options = ["--engine", "cpu", "--load", f"x={tmp_path / 'x.flt'}"]
    assert "warning" not in serve(*options).log()
    daemon = serve("--engine", "cpu")
    daemon.connect()("BF.ADD", "stored", "key")
    daemon.stop()
    daemon = serve(*options)
    assert f"what is stored in {tmp_path / 'filterd'} is not served" in daemon.log()
    with pytest.raises(ReplyError):
        daemon.connect()("BF.EXISTS", "stored", "key")


@pytest.mark.parametrize("dismissal", [("DEL", UNKNOWN_NAMES), ("PEXPIRE", UNKNOWN_NAMES, 500_000)])
def test_dismissing_one_salvages_doubt_does_not_dismiss_the_next(start, data, dismissal):
    start().stop()
    flip(data / "snapshot", 110)
    daemon = start("--salvage")
    call = daemon.connect()
    create(call, "f", 100, [1])
    call("SAVE")
    call(*dismissal)
    daemon.stop()
    flip(data / "snapshot", 110)
    call = start("--salvage").connect()
    assert_lost(call, "f")
    assert call("TTL", UNKNOWN_NAMES) == -1
    with pytest.raises(ReplyError, match="^LOST"):
        call("BF.CARD", "f")
