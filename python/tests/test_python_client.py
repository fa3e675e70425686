"""The client's commands, splitting, failures and access."""

import contextlib
import pickle
import socket
import subprocess
import threading
from pathlib import Path

import filterd
import numpy as np
import pytest
import redis
from harness import Daemon


@contextlib.contextmanager
def proxy(port, trigger, before=lambda: None, cuts=0):
    """Calls `before` ahead of each request that holds `trigger`, and cuts the first replies."""
    listener, n_seen = socket.create_server(("127.0.0.1", 0)), [0]

    def pump(source, sink, doomed, is_request):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and (is_request or not doomed.is_set()):
                if is_request and trigger in data:
                    before()
                    n_seen[0] += 1
                    if n_seen[0] <= cuts:
                        doomed.set()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.ExitStack() as sockets, contextlib.suppress(OSError):
            while True:
                near, doomed = sockets.enter_context(listener.accept()[0]), threading.Event()
                far = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
                for args in ((near, far, doomed, True), (far, near, doomed, False)):
                    threading.Thread(target=pump, args=args, daemon=True).start()

    acceptor = threading.Thread(target=accept)
    acceptor.start()
    with listener:
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()


@pytest.mark.parametrize("options", [{}, {"protocol": 3}, {"decode_responses": True}])
def test_reserve_add_delete_and_info(shared_daemon, raw, options):
    with filterd.Client(port=shared_daemon.port, **options) as client:
        trees = client.reserve("my trees", 1e3, 1e-6, kind="cuckoo")
        assert trees.add(["oak", "ash", "oak"]).tolist() == [True, True, False]
        assert trees.delete(["ash", "elm", "oak"]).tolist() == [True, False, True]
        assert trees.contains(["oak", "ash"]).tolist() == [True, False]
        info = trees.info()
        assert (info.kind, info.keys, info.error_rate, info.read_only) == ("cuckoo", 1, 1e-6, False)
        trees.clear()
        assert not trees.contains(["oak"])[0]
        client.drop("my trees")
        for call in (lambda: trees.contains([]), lambda: client.filter("my trees")):
            with pytest.raises(filterd.NoSuchFilterError):
                call()


def test_a_window_that_does_not_renew(client):
    assert not client.reserve("renews", 100, 0.01, window_seconds=60).info().window_norenew
    assert client.reserve("f", 100, 0.01, window_seconds=60, renew=False).info().window_norenew
    client.reserve("f", 100, 0.01, window_seconds=60, renew=False, exist_ok=True)
    with pytest.raises(filterd.Error, match="another kind"):
        client.reserve("f", 100, 0.01, window_seconds=60, exist_ok=True)


def test_a_filter_that_damage_took(tmp_path):
    args = ("--data-dir", tmp_path / "data", "--engine", "cpu")
    daemon = Daemon(tmp_path, *args)
    with filterd.Client(port=daemon.port) as client:
        client.reserve("f", 1e6, 0.01).add(["oak"])
        daemon.connect()("SAVE")
    assert daemon.stop() == 0
    next((tmp_path / "data").glob("filter-*")).unlink()
    daemon = Daemon(tmp_path, *args, "--salvage")
    try:
        with filterd.Client(port=daemon.port) as client, pytest.raises(filterd.FilterLostError):
            client.filter("f").contains(["oak"])
    finally:
        assert daemon.stop() == 0


def test_a_taken_name(client):
    client.reserve("f", 100, 0.01, window_seconds=60).add(["oak"])
    assert client.reserve("f", 100, 0.01, window_seconds=60, exist_ok=True).contains(["oak"])[0]
    with pytest.raises(filterd.Error, match="exists$"):
        client.reserve("f", 100, 0.01, window_seconds=60)
    with pytest.raises(filterd.Error, match="another kind"):
        client.reserve("f", 100, 0.01, window_seconds=60, key_type="int", exist_ok=True)


@pytest.mark.parametrize("request_bytes", [1, 100, 1 << 20])
@pytest.mark.parametrize("key_type", ["int", "text"])
def test_any_split_answers_as_a_set_would(shared_daemon, raw, key_type, request_bytes):
    rng = np.random.default_rng(request_bytes)
    offsets = np.cumsum([0, 0, *rng.integers(0, 6, 40), 0])
    grouped, added, asked = (
        rng.integers(0, 150, offsets[-1]).astype(int if key_type == "int" else str)
        for _ in range(3)
    )
    with filterd.Client(port=shared_daemon.port, request_bytes=request_bytes) as client:
        target, model = client.reserve("f", 1000, 1e-9, key_type=key_type), set()
        answers = target.add_groups(grouped, offsets, max_seen=0.4)
        for group, *answer in zip(np.split(grouped, offsets[1:-1]), *answers, strict=True):
            hits = sum(key in model for key in group)
            assert answer == [hits / max(len(group), 1) <= 0.4, hits]
            model.update(group if answer[0] else [])
        assert not answers.added.all()
        for key, is_new in zip(added, target.add(added), strict=True):
            assert is_new == (key not in model)
            model.add(key)
        assert target.contains(asked).tolist() == [key in model for key in asked]
        counts = [sum(key in model for key in group) for group in np.split(asked, offsets[1:-1])]
        assert target.count_groups(asked, offsets).tolist() == counts


@pytest.mark.parametrize("offsets", [[], [1, 2], [0, 1], [0, 2, 1, 2], [0.0, 2.0], [0, 2**32 + 2]])
def test_bad_group_offsets(client, offsets):
    target = client.reserve("f", 100, 0.01)
    for call in (target.count_groups, target.add_groups):
        with pytest.raises((TypeError, ValueError), match="offsets must"):
            call(["a", "b"], offsets)


def test_a_full_filter_counts_what_all_requests_applied(shared_daemon, raw):
    with filterd.Client(port=shared_daemon.port, request_bytes=240) as client:
        target = client.reserve("f", 100, 1e-9, key_type="int", scaling=False)
        with pytest.raises(filterd.WriteError, match="applied 100 of 500 keys: .*full") as caught:
            target.add(np.arange(500))
        assert target.contains(np.arange(500)).sum() == caught.value.n_applied == 100


def test_a_write_is_never_sent_twice(client, shared_daemon, raw):
    client.reserve("f", 100, 1e-6, kind="cuckoo")
    with (
        proxy(shared_daemon.port, b"CF.ADD", cuts=1) as port,
        redis.Redis("127.0.0.1", port) as plain,
    ):
        plain.execute_command("CF.ADD", "f", "ash")
    assert raw("CF.COUNT", "f", "ash") == 2, "redis-py alone resends, so the proxy does its job"

    eager = {"retry": redis.retry.Retry(redis.backoff.NoBackoff(), 5)}
    for trigger, write, key, n_copies in [
        (b"FD.MADD", lambda f: f.add(["oak"]), "oak", 1),
        (b"FD.MADD", lambda f: f.add_groups(["elm"], [0, 1]), "elm", 1),
        (b"FD.MDEL", lambda f: f.delete(["ash"]), "ash", 1),
    ]:
        with (
            proxy(shared_daemon.port, trigger, cuts=1) as port,
            filterd.Client(port=port, **eager) as cut,
        ):
            with pytest.raises(filterd.WriteError, match="at least 0 of 1"):
                write(cut.filter("f"))
            assert raw("CF.COUNT", "f", key) == n_copies
            assert cut.filter("f").contains([key])[0]


def test_a_filter_replaced_between_calls(client, raw):
    target = client.reserve("f", 100, 1e-9, key_type="int")
    target.add([7])
    raw("DEL", "f")
    raw("BF.ADD", "f", "7")
    assert target.contains(["7"])[0]
    with pytest.raises(TypeError, match="has text keys"):
        target.contains([7])


def test_a_lookup_is_one_request(client, shared_daemon):
    client.reserve("f", 100, 1e-9).add("oak")
    requests = []
    with (
        proxy(shared_daemon.port, b"FD.", lambda: requests.append(1)) as port,
        filterd.Client(port=port) as counted,
    ):
        target = counted.filter("f")
        assert "oak" in target and "elm" not in target
    assert len(requests) == 3


@pytest.mark.parametrize(
    ("key_type", "key", "next_type", "next_key"),
    [("text", "a", "int", 7), ("hex", "abcd", "hex", "abcdef"), ("hex", "ab", "text", "ab")],
)
def test_a_lookup_follows_a_name(client, key_type, key, next_type, next_key):
    target = client.reserve("f", 100, 1e-9, key_type=key_type)
    assert target.add(key) and target.info().keys == 1
    client.drop("f")
    client.reserve("f", 100, 1e-9, key_type=next_type).add(next_key)
    assert next_key in target


@contextlib.contextmanager
def racing(daemon, steps, **options):
    """A filter "f" whose next packed request or FD.INFO is each preceded by one of the steps."""
    steps = iter(steps)
    with (
        proxy(daemon.port, b"FD.", lambda: next(steps, int)()) as port,
        filterd.Client(port=port, connections=1, **options) as client,
    ):
        yield filterd.Filter(client, "f")


def swap(raw):
    for names in ("f aside", "next f", "aside next"):
        raw("RENAME", *names.split())


def add_as_group(target, keys):
    return target.add_groups(keys, [0, len(keys)]).hits


CALLS = [filterd.Filter.contains, filterd.Filter.add, filterd.Filter.delete, add_as_group]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("key_type", "key", "next_type", "next_key"),
    [("int", 7, "text", "7"), ("text", "8 bytes.", "int", 7), ("hex", "abcd", "hex", "abcdef")],
)
def test_keys_that_do_not_fit_a_names_next_filter(
    client, shared_daemon, raw, call, key_type, key, next_type, next_key
):
    client.reserve("f", 100, 1e-6, key_type=key_type, kind="cuckoo").add([key])
    client.reserve("next", 100, 1e-6, key_type=next_type, kind="cuckoo").add([next_key])
    with (
        racing(shared_daemon, [int, lambda: swap(raw)]) as target,
        pytest.raises(filterd.FilterReplacedError, match=f"the filter has {next_type}"),
    ):
        call(target, [key])
    assert client.filter("f").info().keys == 1


@pytest.mark.parametrize(
    ("call", "answers", "n_keys"),
    [*zip(CALLS, [[1, 0, 1], [0, 1, 0], [1, 0, 1], [2]], [2, 5, 0, 5], strict=True)],
)
def test_a_call_starts_over_on_a_names_next_filter(
    client, shared_daemon, raw, call, answers, n_keys
):
    client.reserve("f", 100, 1e-6, key_type="int", kind="cuckoo")
    client.reserve("next", 100, 1e-6, kind="cuckoo").add(["1", "3"])
    n_before = 1 if call is add_as_group else 2  # so that a split call is under way
    with racing(shared_daemon, [*[int] * n_before, lambda: swap(raw)], request_bytes=8) as target:
        keys = ["1", "2", "3"]
        assert call(target, keys if call is add_as_group else iter(keys)).tolist() == answers
    assert client.filter("f").info().keys == n_keys


def test_no_key_is_deleted_twice_when_the_first_filter_comes_back(client, shared_daemon, raw):
    client.reserve("f", 100, 1e-6, key_type="int", kind="cuckoo").add([1, 1, 2])
    client.reserve("next", 100, 1e-6, kind="cuckoo")
    steps = [int, int, lambda: swap(raw), lambda: swap(raw)]
    with (
        racing(shared_daemon, steps, request_bytes=8) as target,
        pytest.raises(filterd.FilterReplacedError),
    ):
        target.delete(["1", "2"])
    assert client.filter("f").contains([1, 2]).all()


def test_a_refused_connection_says_how_to_start_a_daemon():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(redis.ConnectionError, match="refused.*`filterd serve`"):
            filterd.Client(port=unheard.getsockname()[1]).filter("f")


def test_a_password_over_tls(tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server"
        " -addext subjectAltName=IP:127.0.0.1 -keyout pem -out pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    pem, password = tmp_path / "pem", tmp_path / "password"
    password.write_text("sesame\n")
    daemon = Daemon(
        tmp_path,
        "--engine",
        "cpu",
        "--tls-cert",
        pem,
        "--tls-key",
        pem,
        "--password-file",
        password,
    )
    tls = {"port": daemon.port, "ssl": True, "ssl_ca_certs": str(pem)}
    try:
        with filterd.Client(**tls, password="sesame") as client:
            target = client.reserve("f", 1e5, 1e-9, key_type="int")
            target.add(np.arange(0, 100_000, 2))
            assert np.array_equal(target.contains(np.arange(100_000)), np.arange(100_000) % 2 == 0)
        with pytest.raises(redis.AuthenticationError):
            filterd.Client(**tls, password="barley").filter("f")
        with pytest.raises(redis.ConnectionError, match="certificate"):
            filterd.Client(port=daemon.port, ssl=True, password="sesame").filter("f")
    finally:
        assert daemon.stop() == 0


def test_a_path_is_a_unix_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(redis.ConnectionError, match="Start a daemon"):
        filterd.Client("./socket").reserve("f", 100, 0.01)
    daemon = Daemon(tmp_path, "--engine", "cpu", "--fsync", "no", "--unixsocket", "socket")
    try:
        filterd.Client("./socket").reserve("f", 100, 0.01).add("a")
        for options in {"host": Path("socket")}, {"unix_socket_path": "socket"}:
            assert "a" in pickle.loads(pickle.dumps(filterd.Client(**options))).filter("f")
    finally:
        assert daemon.stop() == 0
