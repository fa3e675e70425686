"""Fixtures for tests that drive the real binary. FILTERD_BUILD names the build folder."""

import pytest
from harness import FILTERD_STANDIN, Daemon


@pytest.fixture
def serve(tmp_path):
    """Starts daemons, and checks that each still running at the end stops cleanly."""
    daemons = []

    def start(*args, **options):
        daemons.append(Daemon(tmp_path, *args, **options))
        return daemons[-1]

    yield start
    running = [daemon for daemon in daemons if daemon.process.poll() is None]
    for daemon, status in [(daemon, daemon.stop()) for daemon in running]:
        assert status == 0, daemon.log()


@pytest.fixture
def daemon(serve, tmp_path):
    """A writable daemon on the CPU."""
    return serve("--data-dir", tmp_path / "data", "--engine", "cpu")


@pytest.fixture
def call(daemon):
    """A connection to that daemon."""
    return daemon.connect()


@pytest.fixture
def on_card(serve, tmp_path_factory):
    """Starts a daemon on the stand-in card, whose settings are the keywords."""

    def start(*args, **settings):
        env = {f"STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
        folder = tmp_path_factory.mktemp("data")
        common = ["--engine", "gpu", "--threads", 2, "--data-dir", folder, "--fsync", "no"]
        return serve(*common, *args, binary=FILTERD_STANDIN, env=env)

    return start
