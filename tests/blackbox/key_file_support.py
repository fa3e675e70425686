"""What the tests of key files share."""

import subprocess

from cli_support import count, lines
from harness import run


def zstd(data, *args):
    return subprocess.run(["zstd", "-c", *args], input=data, capture_output=True, check=True).stdout


def ids(value):
    return value if isinstance(value, str) else ""


def check(folder, data, keys, *args):
    """Checks that a file gives exactly `keys`, and returns what the build said."""
    (folder / "in").write_bytes(data)
    path = folder / "out.flt"
    path.unlink(missing_ok=True)
    said = run("build", folder / "in", "-o", path, "--error", "1e-9", *args).stderr.decode()
    assert f" {len(keys)} keys, {len(set(keys))} distinct" in said and "warning" not in said
    assert count(path, "--format", "lines", stdin=lines(keys)) == len(keys)
    return said


def refuse(folder, data, *args):
    """Checks that a file fails a build and leaves no output; returns the message."""
    (folder / "in").write_bytes(data)
    path = folder / "refused.flt"
    said = run("build", folder / "in", "-o", path, *args, status=1).stderr.decode()
    assert not path.exists() and f"{folder / 'in'}: " in said
    return said
