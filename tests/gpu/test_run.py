"""What can be shown of `run` without a card: it never passes idly, and it keeps to its guard."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
PROGRAMS = Path(os.environ.get("FILTERD_BUILD", HERE.parents[1] / "build")).resolve() / "tests"
NO_CARD = {"PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(HERE)}


def run(*command, **env):
    return subprocess.run(command, env=NO_CARD | env, capture_output=True, text=True, timeout=120)


def black_box(*options, **env):
    return run(sys.executable, "-m", "pytest", "-q", "-p", "card_cases", *options, **env)


def test_it_fails_without_programs(tmp_path):
    done = run(HERE / "run", tmp_path)
    assert done.returncode == 1 and "nvcc" in done.stderr


def test_it_starts_no_program_that_lacks_the_guard(tmp_path):
    (tmp_path / "test_card_filterd").touch(0o700)
    done = run(HERE / "run", tmp_path)
    assert done.returncode == 1 and "may allocate managed memory" in done.stderr


def test_without_a_card_every_program_fails_if_one_is_required():
    filterd = PROGRAMS / "test_card_filterd"
    if not filterd.exists():
        pytest.skip("needs nvcc")
    programs = set(PROGRAMS.glob("test_card_*")) - {filterd}
    assert {run(program).returncode for program in programs} == {77}
    assert {run(program, FILTERD_REQUIRE_CARD="1").returncode for program in programs} == {1}
    done = run(HERE / "run", PROGRAMS, FILTERD_TEST_MANAGED="ON")
    assert done.returncode == 1 and "there is no card" in done.stderr


@pytest.mark.parametrize("managed", ["OFF", "ON"])
def test_the_cases_exist_and_managed_ones_are_opt_in(managed):
    done = black_box("--collect-only", FILTERD_TEST_MANAGED=managed)
    assert done.returncode == 0 and "mirror" in done.stdout, done.stdout + done.stderr
    assert ("managed" in done.stdout) == (managed == "ON")


def test_a_skip_is_a_failure(tmp_path):
    (tmp_path / "test_shy.py").write_text("import pytest\ndef test_shy(): pytest.skip()\n")
    done = black_box("-k", "test_shy", tmp_path)
    assert done.returncode == 1 and "may not skip" in done.stdout
