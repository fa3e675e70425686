"""The benchmark scripts at tiny sizes: they run every row, and notice a wrong answer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, FILTERD, TIMEOUT_S

ROOT = Path(__file__).parents[2]


def run(script, *args, programs=BUILD):
    env = {
        **os.environ,
        "PATH": f"{programs}:{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}/python/src:{BUILD}/python/native",
    }
    command = [sys.executable, ROOT / "scripts" / script, *args]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=TIMEOUT_S)


def test_the_command_line_rows(tmp_path):
    done = run("bench-cli", "--lines", "50", "--runs", "1", "--dir", tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("query -v, absent reads in gzip")
    assert not list(tmp_path.iterdir())


def test_a_wrong_count_stops_the_rows(tmp_path):
    liar = tmp_path / "filterd"
    liar.write_text(f'#!/bin/sh\n[ "$1" = query ] && echo 49 || exec "{FILTERD}" "$@"\n')
    liar.chmod(0o755)
    done = run("bench-cli", "--lines", "50", "--dir", tmp_path, programs=tmp_path)
    assert done.returncode == 1 and "but said: 49" in done.stderr


def test_the_python_rows():
    pytest.importorskip("filterd_native", reason="this build has no Python extension")
    done = run("bench-python", "--keys", "50", "--capacity", "1e4")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("kmers:31")
