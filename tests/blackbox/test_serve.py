"""The daemon's life: where it keeps state, signals, reloads, and what it tells systemd."""

import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
from harness import FILTERD, TIMEOUT_S, ReplyError, encode, run

UNIT = Path(__file__).parents[2] / "deploy/filterd.service"


def build(path, *keys):
    run("build", "-o", path, "--error", "1e-9", stdin="\n".join(keys).encode())
    return path


class Supervisor:
    """The socket that systemd would listen on."""

    def __init__(self):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind("")  # a free name in the abstract namespace
        self.socket.settimeout(TIMEOUT_S)
        self.env = {"NOTIFY_SOCKET": "@" + self.socket.getsockname()[1:].decode()}

    def read_until(self, name):
        """The messages up to and including the first that sets `name`."""
        messages = []
        while not messages or name not in messages[-1]:
            lines = self.socket.recv(4096).decode().splitlines()
            messages.append(dict(line.split("=", 1) for line in lines))
        return messages


@pytest.fixture
def supervisor():
    listener = Supervisor()
    yield listener
    listener.socket.close()


@pytest.mark.parametrize(
    ("env", "folder"),
    [
        ({"STATE_DIRECTORY": "{0}/unit:{0}/other"}, "unit"),
        ({}, "filterd"),
        ({"XDG_STATE_HOME": "relative", "HOME": "{0}"}, ".local/state/filterd"),
    ],
)
def test_state_is_kept_by_default(serve, tmp_path, env, folder):
    env = {name: value.format(tmp_path) for name, value in env.items()}
    first = serve("--engine", "cpu", env=env, cwd=tmp_path)
    assert f"keeping state in {tmp_path / folder}\n" in first.log()
    first.connect()("BF.ADD", "seen", "a")
    assert first.stop() == 0
    second = serve("--engine", "cpu", "--data-dir", tmp_path / folder)
    assert second.connect()("BF.EXISTS", "seen", "a") == 1


def test_load_alone_takes_no_writes_and_keeps_no_state(serve, tmp_path):
    client = serve("--load", f"words={build(tmp_path / 'a=b.flt', 'a')}").connect()
    assert client("BF.MEXISTS", "words", "a", "b") == [1, 0]
    for name in ("words", "other"):
        with pytest.raises(ReplyError, match="(?i)read.?only"):
            client("BF.ADD", name, "b")
    assert not (tmp_path / "filterd").exists()


def test_load_never_hides_a_stored_filter(daemon, serve, tmp_path):
    daemon.connect()("BF.ADD", "seen", "kept")
    assert daemon.stop() == 0
    load = f"seen={build(tmp_path / 'seen.flt', 'a')}"
    done = run("serve", "--port", 0, "--data-dir", tmp_path / "data", "--load", load, status=1)
    assert b"'seen'" in done.stderr
    assert serve("--data-dir", tmp_path / "data").connect()("BF.EXISTS", "seen", "kept") == 1


@pytest.mark.parametrize("flag", ["--port", "--metrics-port"])
def test_a_port_in_use_is_refused_before_any_state_is_touched(daemon, tmp_path, flag):
    done = run("serve", "--port", 0, flag, daemon.port, "--data-dir", tmp_path / "new", status=1)
    assert str(daemon.port).encode() in done.stderr and b"in use" in done.stderr
    assert not (tmp_path / "new").exists()


def test_a_bad_file_stops_the_start(tmp_path):
    cut = build(tmp_path / "cut.flt", "a")
    os.truncate(cut, cut.stat().st_size - 1)
    for path in (cut, tmp_path / "absent.flt"):
        done = run("serve", "--port", 0, "--load", f"words={path}", status=1)
        assert path.name.encode() in done.stderr and b"listening" not in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_answers_what_is_in_flight(daemon, serve, tmp_path, stop):
    client = daemon.connect()
    keys = [f"key{i}" for i in range(200)]
    client.socket.sendall(b"".join(encode("CF.ADD", "seen", key) for key in keys))
    assert client.read() == 1
    daemon.process.send_signal(stop)
    assert [client.read() for _ in keys[1:]] == [1] * len(keys[1:])
    assert daemon.process.wait(TIMEOUT_S) == 0
    assert all(serve("--data-dir", tmp_path / "data").connect()("CF.MEXISTS", "seen", *keys))


def test_a_stop_does_not_wait_for_the_start(tmp_path, supervisor):
    os.mkfifo(tmp_path / "never")
    command = [FILTERD, "serve", "--port", "0", "--password-file", tmp_path / "never"]
    env = {**os.environ, **supervisor.env, "XDG_STATE_HOME": str(tmp_path)}
    with subprocess.Popen(command, env=env) as process:
        try:
            supervisor.read_until("EXTEND_TIMEOUT_USEC")
            process.terminate()
            assert process.wait(TIMEOUT_S) == 0
        finally:
            process.kill()


def test_reloads_swap_whole_files_under_load(serve, tmp_path, supervisor):
    path = build(tmp_path / "list.flt", "always", "old")
    daemon = serve("--load", f"list={path}", env=supervisor.env)
    supervisor.read_until("READY")
    reader, answers, done = daemon.connect(), set(), threading.Event()

    def ask():
        while not done.is_set():
            reader.send("BF.MEXISTS", "list", "always", "old", "new")
            answers.add(str(reader.read()))

    def reload():
        daemon.process.send_signal(signal.SIGHUP)
        assert int(supervisor.read_until("RELOADING")[-1]["MONOTONIC_USEC"]) > 0
        status = supervisor.read_until("READY")[-1]["STATUS"]
        return "failed" not in status, daemon.connect()("BF.MEXISTS", "list", "old", "new")

    asking = threading.Thread(target=ask)
    asking.start()
    try:
        for key in ["new", "old"] * 3 + ["new"]:
            build(path, "always", key)
            assert reload() == (True, [key == "old", key == "new"])
        os.truncate(path, 100)
        assert reload() == (False, [0, 1])
        path.unlink()
        assert reload() == (False, [0, 1])
        assert asking.is_alive()
    finally:
        done.set()
        asking.join()
    assert answers and answers <= {"[1, 1, 0]", "[1, 0, 1]"}
    assert daemon.log().count("keeping the old filter") == 2


def test_systemd_hears_of_the_start_the_heartbeat_and_the_stop(serve, supervisor):
    daemon = serve("--engine", "cpu", env={**supervisor.env, "WATCHDOG_USEC": "200000"})
    *starting, ready = supervisor.read_until("READY")
    assert starting and all(list(message) == ["EXTEND_TIMEOUT_USEC"] for message in starting)
    assert ready == {"READY": "1", "STATUS": f"listening on {daemon.address}"}
    for _ in range(3):
        assert supervisor.read_until("WATCHDOG") == [{"WATCHDOG": "1"}]
    daemon.process.terminate()
    supervisor.read_until("STOPPING")
    supervisor.read_until("EXTEND_TIMEOUT_USEC")
    assert daemon.process.wait(TIMEOUT_S) == 0


def test_an_idle_daemon_comes_to_rest(serve):
    daemon = serve("--engine", "cpu", "--metrics-port", 0)
    daemon.connect()("BF.ADD", "seen", "a")
    tasks = Path(f"/proc/{daemon.process.pid}/task")
    if "libtsan" in (tasks.parent / "maps").read_text():
        pytest.skip("ThreadSanitizer has a thread that polls")

    def work_done():
        """CPU ticks, and the times that each thread has slept or been preempted."""
        return [
            ((task / "stat").read_text().split()[13:15], (task / "status").read_text().split()[-4:])
            for task in tasks.iterdir()
        ]

    for _ in range(20):
        before = work_done()
        time.sleep(0.3)
        if work_done() == before:
            return
    pytest.fail("the daemon's threads keep waking")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/bin/filterd", f'"{FILTERD}"'))
    done = run("verify", "--recursive-errors=no", "--man=no", unit, binary="systemd-analyze")
    assert UNIT.name.encode() not in done.stderr
    run("security", "--offline=true", "--threshold=25", unit, binary="systemd-analyze")


def test_the_unit_lets_its_helper_make_the_device_nodes():
    allowed = [line for line in UNIT.read_text().splitlines() if line.startswith("DeviceAllow=")]
    assert {line.split()[1] for line in allowed} == {"rwm"}
