"""These tests use the black-box harness and the Python client."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "python" / "src"), str(ROOT / "tests" / "blackbox")]
