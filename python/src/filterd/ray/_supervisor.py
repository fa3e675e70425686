"""The actor that keeps one shard's daemon running. No key passes through it."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import threading
from collections import deque
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .._errors import ShardError

_IDENTITY_FILE = "shard.json"
_FIRST_PAUSE_S, _LAST_PAUSE_S = 0.1, 10.0


@dataclass(frozen=True)
class Identity:
    """Which shard of which cluster a data directory holds."""

    cluster_id: str
    index: int
    n_shards: int


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    password: str = field(repr=False)


def read_identity(folder: Path) -> Identity | None:
    try:
        return Identity(**json.loads((folder / _IDENTITY_FILE).read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        raise ShardError(f"{folder / _IDENTITY_FILE} is damaged: {error}") from None


def write_identity(folder: Path, identity: Identity) -> None:
    """The daemon syncs the directory when it first writes there."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with open(folder / _IDENTITY_FILE, "x") as file:
        json.dump(asdict(identity), file)
        file.flush()
        os.fsync(file.fileno())
    parent = os.open(folder.parent, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)


def find_program(binary: str) -> list[str]:
    """setpriv stops the daemon if its actor is killed, which frees the data directory."""
    for program in ("setpriv", binary):
        if not shutil.which(program):
            raise ShardError(f"{program} is not installed on every node")
    return ["setpriv", "--pdeathsig", "TERM", "--", binary]


def _undo_oom_score() -> None:
    """Ray marks its workers as the first to kill. A daemon inherits that, and dies with its actor.

    Any process may go back to the score that it was started with, which is the raylet's.
    """
    raylet_pid = os.environ.get("RAY_RAYLET_PID", os.getppid())
    try:
        inherited = Path(f"/proc/{raylet_pid}/oom_score_adj").read_text()
        Path("/proc/self/oom_score_adj").write_text(inherited)
    except OSError as error:
        print(f"the shard keeps a worker's OOM score: {error}", file=sys.stderr)


@dataclass(frozen=True)
class Status:
    identity: Identity
    endpoint: Endpoint | None  # None while it is down
    pid: int | None
    failure: str  # why the last run ended, if none has served since


class Supervisor:
    def __init__(
        self,
        identity: Identity,
        folder: Path,
        host: str,
        binary: str,
        options: list[str],
        gpu: bool,
    ) -> None:
        _undo_oom_score()
        self._identity, self._folder, self._host = identity, folder, host
        self._binary, self._options = binary, options
        self._environment = os.environ | ({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})
        self._status = Status(identity, None, None, "")
        self._process: subprocess.Popen[str] | None = None
        self._starting = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()

    def status(self) -> Status:
        return self._status

    def stop(self) -> None:
        with self._starting:
            self._stopping.set()
            if self._process:
                self._process.terminate()
        self._thread.join()

    def _keep_running(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while not self._stopping.is_set():
            try:
                failure = self._run()
            except (OSError, ShardError) as error:
                failure = str(error)
            pause_s = _FIRST_PAUSE_S if self._status.endpoint else min(2 * pause_s, _LAST_PAUSE_S)
            self._status = Status(self._identity, None, None, failure)
            if not self._stopping.is_set():
                print(f"shard {self._identity.index}: {failure}", file=sys.stderr)
            self._stopping.wait(pause_s)

    def _run(self) -> str:
        """Runs the daemon to its end, and says how it ended."""
        found = read_identity(self._folder)
        if found != self._identity:
            held = f"holds another shard's data, {found}" if found else "has lost its data"
            return f"{self._folder} {held}"

        password = secrets.token_hex(32)
        command = [*find_program(self._binary), "serve", *self._options]
        command += ["--data-dir", str(self._folder), "--bind", self._host, "--port", "0"]
        with self._starting, open(os.memfd_create("password"), "w") as secret:
            if self._stopping.is_set():
                return "stopped"
            print(password, file=secret, flush=True)
            self._process = process = subprocess.Popen(
                [*command, "--password-file", f"/proc/self/fd/{secret.fileno()}"],
                pass_fds=[secret.fileno()],
                env=self._environment,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        last_lines: deque[str] = deque(maxlen=3)
        with process:
            for line in process.stderr or ():
                print(line, end="", file=sys.stderr)
                last_lines.append(line.strip())
                if listening := re.search(r"listening on \S+:(\d+)$", line):
                    endpoint = Endpoint(self._host, int(listening[1]), password)
                    self._status = Status(self._identity, endpoint, process.pid, "")
        return f"filterd exited with status {process.returncode}: {'; '.join(last_lines)}"
