"""The daemon fixtures of the black-box tests, and a client."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path[:0] = [str(ROOT / "python" / "src"), str(ROOT / "tests" / "blackbox")]

from harness import BUILD, Daemon  # noqa: E402

sys.path.insert(0, str(BUILD / "python" / "native"))

import filterd  # noqa: E402


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("daemon"), "--engine", "cpu", "--fsync", "no")
    yield daemon
    assert daemon.stop() == 0, daemon.log()


@pytest.fixture
def raw(shared_daemon):
    """A plain connection to that daemon, which has no filters yet."""
    connection = shared_daemon.connect()
    connection("FLUSHALL")
    yield connection
    connection.close()


@pytest.fixture
def client(shared_daemon, raw):
    with filterd.Client(port=shared_daemon.port) as client:
        yield client
