"""query --server, add, push and pull."""

import os
import re
import signal
import socket
import subprocess

import pytest
from cli_support import build, count, feed, info, lines, read_line, reserve, sha1s, started
from harness import TIMEOUT_S, run


def test_query_gives_what_the_file_gives(serve, tmp_path):
    keys = sha1s(0, 100_000)
    path = build(tmp_path / "f", keys[::2], "--keys", "hex", "--error", "0.1")
    server = ["--server", serve("--load", f"f={path}", "--engine", "cpu").address]
    data = lines(keys).upper()
    for options in ([], ["-v"], ["-c"]):
        expected = run("query", path, *options, stdin=data).stdout
        assert run("query", *server, "f", *options, stdin=data).stdout == expected

    failed = run("query", *server, "f", stdin=data + b"abcd\n", status=2)
    assert b"line 100001: " in failed.stderr
    assert failed.stdout == run("query", path, stdin=data).stdout
    run("query", *server, "f", status=1)
    assert b"other" in run("query", *server, "other", stdin=b"a\n", status=2).stderr
    assert b"line 1 and those after" in run("add", *server, "f", stdin=data, status=1).stderr


@pytest.mark.parametrize("kind", ["BLOOM", "CUCKOO"])
def test_add_is_uniq(daemon, kind):
    seen = reserve(daemon, "seen", kind=kind)
    keys = [b"https://example.org/%d" % (i * i % 30_011) for i in range(60_000)]
    assert run("add", *seen, "--print-new", stdin=lines(keys)).stdout == lines(dict.fromkeys(keys))
    done = run("add", *seen, stdin=lines([keys[0], b"other", b"other"]))
    assert done.stdout == b"" and b"3 keys, 1 new" in done.stderr
    assert count(*seen, stdin=lines([*keys, b"other"])) == len(keys) + 1


def test_add_fixes_the_length_of_hex_keys(daemon):
    hashes = reserve(daemon, "hashes", "KEYS", "hex")
    run("add", *hashes, stdin=lines(sha1s(0, 3)))
    client = daemon.connect()
    assert client.fields("FD.INFO", "hashes")["key_bytes"] == 20
    assert client("BF.EXISTS", "hashes", sha1s(0, 1)[0].upper()) == 1
    assert b"line 1: " in run("add", *hashes, stdin=b"ab" * 16, status=1).stderr


def test_add_needs_a_filter(daemon):
    done = run("add", "--server", daemon.address, "typo", stdin=b"a\n", status=1)
    assert b"FD.RESERVE" in done.stderr and daemon.connect()("DBSIZE") == 0


def test_a_full_filter_loses_no_line(daemon):
    seen = reserve(daemon, "seen", "NONSCALING", capacity=1000)
    run("add", *seen, stdin=lines(range(10)))
    keys = [i // 2 for i in range(4000)]
    done = run("add", *seen, "--print-new", stdin=lines(keys), status=1)
    assert done.stdout == lines(range(10, 1000))
    assert b"line 2001 and those after it were not added" in done.stderr
    assert run("query", *seen, stdin=lines(range(2000))).stdout == lines(range(1000))


def test_slow_pipes_are_answered_line_by_line(daemon):
    seen = reserve(daemon, "seen")
    with started("add", *seen, "--print-new") as add, started("query", *seen) as query:
        for key in (b"a\n", b"b\n", b"c\n"):
            feed(add, b"a\n" + key)
            assert read_line(add) == key
            feed(query, b"absent\n" + key)
            assert read_line(query) == key


def test_add_prints_nothing_that_was_not_acknowledged(daemon):
    with started("add", *reserve(daemon, "seen"), "--print-new") as add:
        feed(add, b"a\n")
        assert read_line(add) == b"a\n"
        daemon.kill()
        printed, said = add.communicate(b"b\nc\n", TIMEOUT_S)
        assert (add.returncode, printed) == (1, b"")
        assert b"lines 2 to 3 may have been added without being printed" in said


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_push_and_pull(daemon, tmp_path, kind):
    shape = ["--kind", kind, "--keys", "int", "--capacity", "3M"]
    path = build(tmp_path / "f", range(20_000), *shape)
    name = ["--server", daemon.address, "ids"]
    run("push", *name, path)
    run("pull", *name, "-o", tmp_path / "same")
    assert info(tmp_path / "same") == info(path)
    run("add", *name, stdin=b"-1\n")
    run("pull", *name, path)
    assert count(path, stdin=lines(range(-1, 20_000))) == 20_001


def test_a_failed_push_or_pull_changes_nothing(daemon, tmp_path):
    name = ["--server", daemon.address, "f"]
    folder = tmp_path / "files"
    folder.mkdir()
    path = build(folder / "f", [b"old"])
    run("push", *name, path)

    damaged = bytearray(build(tmp_path / "new", [b"new"], "--capacity", "3M").read_bytes())
    damaged[len(damaged) * 3 // 4] ^= 1
    (tmp_path / "new").write_bytes(damaged)
    run("push", *name, tmp_path / "new", status=1)
    assert run("query", *name, stdin=b"old\nnew\n").stdout == b"old\n"

    run("pull", "--server", daemon.address, "absent", path, status=1)
    assert os.listdir(folder) == ["f"] and count(path, stdin=b"old\n") == 1


@pytest.fixture
def silent_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT_S)
        yield listener, f"127.0.0.1:{listener.getsockname()[1]}"


def test_an_interrupted_pull_leaves_no_file(silent_server, tmp_path):
    listener, address = silent_server
    with started("pull", "--server", address, "f", tmp_path / "f") as pull:
        with listener.accept()[0] as peer:
            assert peer.recv(1) == b"*"
            pull.terminate()
            assert pull.wait(TIMEOUT_S) == -signal.SIGTERM
        assert os.listdir(tmp_path) == []


def test_timeout(silent_server):
    done = run("query", "--server", silent_server[1], "--timeout", "0.05", "f", status=2)
    assert re.search(rb"time|within", done.stderr)


@pytest.mark.parametrize("address", ["127.0.0.1:0", "127.0.0.1:65536", "[::1]:x"])
def test_a_bad_port_is_refused(address):
    assert b"--server takes" in run("query", "--server", address, "f", status=2).stderr


def test_password_and_tls(serve, tmp_path):
    cert, key, password = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "password"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=filterd -addext"
    command = [*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    password.write_bytes(b"open sesame\n")
    daemon = serve(
        *("--data-dir", tmp_path / "data", "--engine", "cpu", "--password-file", password),
        *("--tls-cert", cert, "--tls-key", key),
    )
    password.write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    server, trust = ["--server", daemon.address], ["--tls-ca", cert]
    access = [*server, *trust, "--password-file", password]

    run("push", *access, "f", build(tmp_path / "f", [b"a"], "--capacity", 100))
    run("add", *access, "f", stdin=b"b\n")
    run("pull", *access, "f", tmp_path / "f")
    assert count(*access, "f", stdin=b"a\nb\n") == count(tmp_path / "f", stdin=b"a\nb\n") == 2
    assert b"NOAUTH" in run("query", *server, *trust, "f", status=2).stderr
    assert b"certificate" in run("query", *server, "--tls", "f", status=2).stderr
