"""TLS, client certificates, and the limits before AUTH."""

import random
import socket
import ssl
import subprocess
import threading
import time

import pytest
from foreign_filters import Bloom, Source
from harness import ReplyError, encode, run


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Three unrelated self-signed certificates, each with its key in the same file."""
    folder = tmp_path_factory.mktemp("certificates")
    for name in ("server", "client", "stranger"):
        subprocess.run(
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
            f" -addext subjectAltName=IP:127.0.0.1 -keyout {name} -out {name}".split(),
            cwd=folder,
            check=True,
            capture_output=True,
        )
    return folder


def tls_args(pem):
    return ["--engine", "cpu", "--tls-cert", pem / "server", "--tls-key", pem / "server"]


def connect(daemon, pem, identity=None):
    context = ssl.create_default_context(cafile=pem / "server")
    if identity:
        context.load_cert_chain(pem / identity)
    return daemon.connect(wrap=lambda s: context.wrap_socket(s, server_hostname="127.0.0.1"))


def test_large_and_small_requests_pass_through_tls(serve, pem):
    client = connect(serve(*tls_args(pem)), pem)
    keys = b"".join(i.to_bytes(8, "little") for i in range(80_000))
    client("FD.RESERVE", "f", "BLOOM", "CAPACITY", 80_000, "ERROR", 1e-9)
    client("FD.MADD", "f", "WIDTH", 8, keys[:320_000])
    client.socket.sendall((encode("FD.MEXISTS", "f", "WIDTH", 8, keys) + encode("PING")) * 5)
    for _ in range(5):
        assert [client.read(), client.read()] == [b"\xff" * 5000 + bytes(5000), b"PONG"]
    assert client("ECHO", keys * 20) == keys * 20


def random_pieces(rng, data):
    while data:
        size = rng.choice([1, 3, 7, 100, 5000, 16_384])
        yield data[:size]
        data = data[size:]


def connect_by_hand(daemon, pem):
    """A socket, the TLS session on it, and that session's unread and unsent records."""
    context = ssl.create_default_context(cafile=pem / "server")
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = context.wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")
    plain = daemon.connect().socket
    while not tls.version():
        try:
            tls.do_handshake()
        except ssl.SSLWantReadError:
            plain.sendall(outgoing.read())
            incoming.write(plain.recv(65536))
    return plain, tls, incoming, outgoing


def test_records_cut_anywhere_and_a_half_close_lose_no_reply(serve, pem):
    plain, tls, incoming, outgoing = connect_by_hand(serve(*tls_args(pem)), pem)
    rng = random.Random(1)
    lookup = encode("FD.MEXISTS", "f", "WIDTH", 8, b"oak tree" * 8000)
    for piece in random_pieces(rng, (encode("CF.ADD", "f", "oak tree") * 3 + lookup) * 10):
        tls.write(piece)
    for piece in random_pieces(rng, outgoing.read()):
        plain.sendall(piece)
    plain.shutdown(socket.SHUT_WR)
    incoming.write(plain.makefile("rb").read())
    replies = b"".join(iter(tls.read, b""))
    assert replies == (b":1\r\n" * 3 + b"$1000\r\n" + b"\xff" * 1000 + b"\r\n") * 10


def test_a_fast_sender_takes_turns_with_other_clients(serve, pem):
    daemon = serve(*tls_args(pem), "--threads", 1)
    other = connect(daemon, pem)
    hog, tls, _, outgoing = connect_by_hand(daemon, pem)
    # Every read ends inside a record, so OpenSSL always holds more. Blank lines get no replies.
    for _ in range(500):
        tls.write(b"\n" * 16_001)
    sender = threading.Thread(target=hog.sendall, args=[outgoing.read()])
    sender.start()
    received = [0]
    while received[-1] < 500 * 16_001:
        received.append(int(other.info()["total_net_input_bytes"]))
    sender.join()
    assert any(1_000_000 < n_bytes < 8_000_000 for n_bytes in received)


@pytest.mark.parametrize("identity", [None, "stranger"])
def test_only_a_signed_client_certificate_gets_in(serve, pem, identity):
    daemon = serve(*tls_args(pem), "--tls-client-ca", pem / "client")
    with pytest.raises(OSError):
        connect(daemon, pem, identity)("BF.ADD", "f", "oak")
    with pytest.raises(OSError):
        daemon.connect()("BF.ADD", "f", "oak")
    assert connect(daemon, pem, "client")("EXISTS", "f") == 0


def test_a_key_that_does_not_match_stops_the_start(pem, tmp_path):
    args = ["--tls-cert", pem / "server", "--tls-key", pem / "client", "--data-dir", tmp_path]
    done = run("serve", "--port", 0, *args, status=None)
    assert done.returncode != 0 and b"--tls-key" in done.stderr


def test_a_stranger_gets_little_room_and_time(serve, tmp_path):
    (tmp_path / "password").write_text("sesame\n")
    daemon = serve(
        "--engine", "cpu", "--password-file", tmp_path / "password", "--stall-timeout", 1
    )
    member, large, silent = daemon.connect(), daemon.connect(), daemon.connect()
    member.socket.sendall(encode("AUTH", "sesame") + encode("ECHO", bytes(100_000)))
    assert [member.read(), member.read()] == [b"OK", bytes(100_000)]
    with pytest.raises(ReplyError, match="limit of 4096 bytes"):
        large("ECHO", bytes(5000))
    assert "no AUTH" in str(silent.read())
    assert member("PING") == b"PONG"

    # The time to log in starts again with RESET, as when a pool hands on an old connection.
    started = time.monotonic()
    assert member("RESET") == b"RESET"
    assert "no AUTH" in str(member.read())
    assert time.monotonic() - started >= 1


def test_an_import_shows_its_source_a_certificate(daemon, call, pem):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem / "client")
    context.load_cert_chain(pem / "server")
    context.verify_mode = ssl.CERT_REQUIRED
    with Source({b"f": Bloom([b"oak"])}) as source:
        source.wrap = lambda plain: context.wrap_socket(plain, server_side=True)
        tls = "--from-tls-ca", pem / "server", "--from-tls-cert", pem / "client"
        tls += "--from-tls-key", pem / "client"
        run("import", "--from", source.address, "--server", daemon.address, *tls)
    assert call("BF.EXISTS", "f", "oak") == 1


def test_the_unix_socket_has_no_tls(serve, pem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert serve(*tls_args(pem), "--unixsocket", "socket").connect()("PING") == b"PONG"
