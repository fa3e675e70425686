"""Digests, and keys in card memory. tests/gpu/tensor_cases.py has PyTorch and CuPy themselves."""

import os
import subprocess
import sys

import filterd
import numpy as np
import pytest
from harness import BUILD, TIMEOUT_S

pytest.importorskip("filterd_native", reason="this build has no Python extension")


def test_tensors_on_the_stand_in():
    root = os.path.join(os.path.dirname(__file__), "..", "..")
    path = os.pathsep.join([f"{root}/python/src", f"{BUILD}/tests/tensors"])
    cases = [sys.executable, "-m", "pytest", "-q", f"{root}/tests/tensors/standin_cases.py"]
    env = os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(cases, env=env, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("key_type, spell", [("text", str), ("hex", "{:08x}".format), ("int", int)])
def test_digests_get_their_keys_answers(key_type, spell):
    f, keys = filterd.create(100, 0.2, key_type=key_type), list(map(spell, range(1000)))
    f.add(keys[:100])
    assert np.array_equal(f.contains_digests(f.digests(keys).view("i8")), f.contains(keys))
    assert len(f.contains_digests(f.digests([]))) == 0


def test_another_producer_of_dlpack_is_told_the_way():
    with pytest.raises(TypeError, match="from_dlpack"):
        filterd.create(10, 0.1).contains(type("Foreign", (), {"__dlpack__": None})())
