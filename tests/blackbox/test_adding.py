"""add --print-new when its output fails or a signal comes, and add --filter."""

import fcntl
import json
import os
import random
import re
import resource
import signal
import socket
import time

import pytest
from cli_support import build, count, feed, info, lines, read_line, reserve, sha1s, started
from fake_clock import FakeClock
from harness import TIMEOUT_S, run

N_LINES = 200_000
MOST_AHEAD = 65_536
ROOMY = ["--capacity", 2 * N_LINES, "--error", "1e-9"]


def numbered(first, last):
    return (b"%08d" % number for number in range(first, last + 1))


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """A file whose every line is its own number."""
    path = tmp_path_factory.mktemp("keys") / "numbers"
    path.write_bytes(lines(numbered(1, N_LINES)))
    return path


@pytest.fixture(params=["server", "file"])
def seen(request, tmp_path):
    """The words that name an empty filter to add. Without --filter, they name it to query."""
    if request.param == "file":
        return ["--filter", build(tmp_path / "seen", [], *ROOMY)]
    return reserve(request.getfixturevalue("daemon"), "seen", capacity=2 * N_LINES)


def query_words(seen):
    return [word for word in seen if word != "--filter"]


def account(seen, numbers, said):
    """Checks what add said of the lines added. Returns how many it printed, by its word."""
    if named := re.search(rb"lines (\d+) to (\d+) were added but not printed", said):
        first, last = map(int, named.groups())
        assert last - first < MOST_AHEAD
    elif named := re.search(rb"line (\d+) and all those after it were added but not printed", said):
        first, last = int(named[1]), N_LINES
    else:
        first = int(re.search(rb"line (\d+) and those after it were not added", said)[1])
        last = first - 1
    assert run("query", *query_words(seen), numbers).stdout == lines(numbered(1, last))
    return first - 1


def test_a_reader_that_leaves_is_told_what_it_missed(seen, numbers):
    with started("add", *seen, numbers, "--print-new") as add:
        assert read_line(add) == lines(numbered(1, 1))
        add.stdout.close()
        assert add.wait(TIMEOUT_S) == 1
        said = add.stderr.read()
    unread_bytes = int(re.search(rb"the last (\d+) bytes printed still unread", said)[1])
    n_printed = account(seen, numbers, said)
    assert len(lines(numbered(2, n_printed))) == unread_bytes


def test_nothing_is_added_for_a_reader_that_has_left(seen):
    with started("add", *seen, "--print-new") as add:
        add.stdout.close()
        feed(add, b"a\n")
        add.stdin.close()
        assert add.wait(TIMEOUT_S) == 1
    assert count(*query_words(seen), stdin=b"a\n") == 0


def test_a_full_disk_names_the_line_that_it_cut(seen, numbers, tmp_path):
    limit, start = 100_000_000, 100_000_000 - 700_001
    with open(tmp_path / "out", "w+b", buffering=0) as out:
        out.seek(start)
        options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))}
        with started("add", *seen, numbers, "--print-new", stdout=out, **options) as add:
            assert add.wait(TIMEOUT_S) == 1
            said = add.stderr.read()
        out.seek(start)
        assert out.read().count(b"\n") == account(seen, numbers, said)
    assert b"File too large" in said


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_names_the_lines_behind_a_full_pipe(seen, numbers, stop):
    options = {"preexec_fn": lambda: signal.signal(stop, signal.SIG_DFL), "pipesize": 4096}
    with started("add", *seen, numbers, "--print-new", **options) as add:
        first = read_line(add)  # the rest of the first request is more than the pipe takes
        add.send_signal(stop)
        assert add.wait(TIMEOUT_S) == -stop
        n_printed = account(seen, numbers, add.stderr.read())
        assert first + add.stdout.read() == lines(numbered(1, n_printed))


def test_a_signal_loses_nothing_while_the_output_flows(daemon, numbers):
    seen = reserve(daemon, "seen", capacity=N_LINES)
    with started("add", *seen, "--print-new", numbers, "-") as add:
        first = read_line(add)
        add.terminate()
        printed = first + add.stdout.read()
        assert add.wait(TIMEOUT_S) == -signal.SIGTERM
        said = add.stderr.read()
    assert said == b"" and run("query", *seen, numbers).stdout == printed


def test_a_signal_ends_the_wait_for_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT_S)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with started("add", "-s", address, "f", "--print-new") as add, listener.accept()[0] as peer:
            feed(add, b"a\nb\n")
            heard = b""
            for command, reply in [
                (b"FD.INFO", b"*2\r\n+key_type\r\n+text\r\n"),
                (b"FD.MEXISTS", b"$1\r\n\0\r\n"),
                (b"FD.MADD", b""),
            ]:
                while command not in heard:
                    assert (more := peer.recv(4096))
                    heard += more
                peer.sendall(reply)
            add.terminate()
            assert add.wait(TIMEOUT_S) == -signal.SIGTERM
            assert b"lines 1 to 2 may have been added without being printed" in add.stderr.read()


def test_an_ignored_signal_stays_ignored(daemon):
    options = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    with started("add", *reserve(daemon, "seen"), "--print-new", **options) as add:
        for key in (b"a\n", b"b\n"):
            feed(add, key)
            assert read_line(add) == key
            add.send_signal(signal.SIGHUP)
        add.stdin.close()
        assert add.wait(TIMEOUT_S) == 0


def test_a_closed_output_is_not_mistaken_for_a_file_or_socket(seen):
    done = run("add", *seen, "--print-new", stdin=b"a\n", preexec_fn=lambda: os.close(1), status=1)
    assert b"added but not printed" in done.stderr
    assert count(*query_words(seen), stdin=b"a\n") == 1


def test_named_lines_count_those_that_were_not_new(seen, tmp_path):
    run("add", *seen, stdin=b"a\nb\n")
    (tmp_path / "old").write_bytes(b"a\n")
    (tmp_path / "new").write_bytes(b"a\n\nb\nc\na\nd\n")
    words = ["add", *seen, tmp_path / "old", tmp_path / "new", "--print-new"]
    with open("/dev/full", "wb") as full, started(*words, stdout=full) as add:
        assert add.wait(TIMEOUT_S) == 1
        assert re.search(rb"/new: lines? 4 .* added but not printed", add.stderr.read())


def pulled(daemon, path, *words, **shape):
    run("pull", *reserve(daemon, "pulled", *words, **shape), path)
    return path


@pytest.mark.parametrize(
    ("kind", "words"), [("BLOOM", []), ("CUCKOO", []), ("BLOOM", ["WINDOW", 3600])]
)
def test_a_file_takes_keys_as_a_server_does(daemon, tmp_path, kind, words):
    path = pulled(daemon, tmp_path / "f", *words, kind=kind, capacity=5000)
    server, chance, known = ["--server", daemon.address, "pulled"], random.Random(12), set()
    for _ in range(3):
        keys = [b"%032d" % chance.randrange(40_000) for _ in range(20_000)] + [b"long" * 2000]
        new = lines(key for key in dict.fromkeys(keys) if key not in known)
        known.update(keys)
        for target in (["--filter", path], server):
            assert run("add", *target, "--print-new", stdin=lines(keys)).stdout == new
    assert count(path, stdin=lines(known)) == len(known)
    theirs = daemon.connect().fields("FD.INFO", "pulled")
    assert (info(path)["keys"], info(path)["layers"]) == (theirs["keys"], theirs["layers"])
    assert theirs["layers"] > 1


@pytest.mark.parametrize("renews", [True, False])
def test_a_windowed_file_forgets(daemon, tmp_path, renews):
    path = pulled(daemon, tmp_path / "f", "WINDOW", 3600, *([] if renews else ["NORENEW"]))
    clock = FakeClock(tmp_path)

    def printed(*args, keys=()):
        return run(*args, stdin=lines(keys), env=os.environ | clock.env(), status=None).stdout

    add = ["add", "--filter", path, "--print-new"]
    assert printed(*add, keys="ab") == lines("ab")
    clock.skip(3500)
    assert printed(*add, keys="bc") == lines("c")
    clock.skip(3500)
    kept = "bc" if renews else "c"
    assert printed("query", path, keys="abc") == lines(kept)
    described = json.loads(printed("info", "--json", path))
    assert (described["keys"], described["window_norenew"]) == (len(kept), not renews)
    clock.skip(3500)
    assert printed(*add, keys="abc") == lines("abc")


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_a_failed_add_leaves_the_file_and_prints_nothing(tmp_path, kind):
    shape = ["--kind", kind, "--keys", "int", "--capacity", 1000, "--error", "1e-6"]
    path = build(tmp_path / "f", range(10), *shape)
    before = path.read_bytes()
    no_room = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))}
    for keys, options, cause in [
        (range(10, 1001), {}, b"line 991: "),
        ([10, "x"], {}, b"line 2: "),
        ([10], no_room, b"File too large"),
    ]:
        done = run("add", "--filter", path, "--print-new", stdin=lines(keys), status=1, **options)
        assert cause in done.stderr and b"nothing was added" in done.stderr
        assert (done.stdout, path.read_bytes(), os.listdir(tmp_path)) == (b"", before, ["f"])
    assert b"990 keys, 990 new" in run("add", "--filter", path, stdin=lines(range(10, 1000))).stderr
    assert count(path, stdin=lines(range(1000))) == 1000


def test_a_first_add_fixes_the_length_of_a_file_s_hex_keys(tmp_path):
    path = build(tmp_path / "f", [], "--keys", "hex", "--capacity", 10)
    run("add", "--filter", path, stdin=lines(sha1s(0, 3)))
    assert info(path)["key_bytes"] == 20
    run("add", "--filter", path, stdin=b"abcd\n", status=1)


def start_holding(add, path):
    """Feeds add a key, and waits until it has the file's lock."""
    feed(add, b"first\n")
    deadline = time.monotonic() + TIMEOUT_S
    with open(path, "r+b") as file:
        while True:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            fcntl.lockf(file, fcntl.LOCK_UN)
            assert time.monotonic() < deadline
            time.sleep(0.005)


def test_writers_of_one_file_take_turns(tmp_path):
    path, other = build(tmp_path / "f", [], *ROOMY), build(tmp_path / "g", ["merged"], *ROOMY)
    (tmp_path / "keys").write_bytes(b"first\nsecond\n")
    (tmp_path / "link").symlink_to(path)
    with started("add", "--filter", path, "--print-new") as first:
        start_holding(first, path)
        with (
            started("add", "--filter", tmp_path / "link", tmp_path / "keys", "--print-new") as add,
            started("merge", path, other, "-o", path) as merge,
        ):
            assert b"waiting" in add.stderr.readline() and b"waiting" in merge.stderr.readline()
            assert first.communicate(timeout=TIMEOUT_S)[0] == b"first\n"
            assert add.communicate(timeout=TIMEOUT_S)[0] == b"second\n"
            assert merge.wait(TIMEOUT_S) == 0
    assert count(path, stdin=b"first\nsecond\nmerged\n") == 3


def test_a_file_that_was_moved_over_is_not_written_back(tmp_path):
    path = build(tmp_path / "f", [], *ROOMY)
    with started("add", "--filter", path, "--print-new") as add:
        start_holding(add, path)
        build(tmp_path / "g", ["moved"]).rename(path)
        printed, said = add.communicate(timeout=TIMEOUT_S)
        assert (add.returncode, printed) == (1, b"") and b"nothing was added" in said
    assert count(path, stdin=b"moved\n") == 1


def test_a_file_that_gets_another_key_type_stops_the_add(tmp_path):
    path = build(tmp_path / "f", [], *ROOMY)
    os.mkfifo(tmp_path / "keys")
    with started("add", "--filter", path, tmp_path / "keys") as add:
        with open(tmp_path / "keys", "wb") as keys:  # opens once add has read the key type
            build(path, [], "--keys", "int", *ROOMY)
            keys.write(b"17\n")
        assert add.wait(TIMEOUT_S) == 1 and b"now holds int keys" in add.stderr.read()


def test_add_needs_one_filter(tmp_path):
    assert b"--filter FILE" in run("add", status=2).stderr
    assert b"not both" in run("add", "--filter", "f", "--server", "127.0.0.1", status=2).stderr
    assert b"filterd build" in run("add", "--filter", tmp_path / "f", status=1).stderr
    assert os.listdir(tmp_path) == []
