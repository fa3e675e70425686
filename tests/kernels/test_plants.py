"""A bug planted in any kernel fails test_kernels.c, and a kind without a case fails the build.

A copy of the source is changed, compiled as the build compiled it, and loaded ahead of the sound
kernels. FILTERD_BUILD names the build folder, which must be one without sanitizers.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FILTERD_BUILD", REPO / "build")).resolve()
WRONG = "wrong answer"

# For each kernel: its source file, and a pattern for its tests.
KERNELS = {
    "lookup": ("lookup.cu", "lookup_*"),
    "bases": ("bases.cu", "bases_*"),
    "patch": ("lines.cu", "patch_*"),
    "read_lines": ("lines.cu", "read_lines_*"),
    "add": ("arithmetic.cu", "arithmetic_adds_vectors"),
    "add_matrices": ("arithmetic.cu", "arithmetic_*_matrices"),
    "multiply": ("arithmetic.cu", "arithmetic_*_matrices"),
}

# For each bug: the kernel, the file, the sound text, the faulty text, and what the test must say.
PLANTS = {
    "shuffle source": ("lookup", "bloom.cuh", "pattern, owner, 4)", "pattern, owner, 8)", WRONG),
    "shuffle partner": ("lookup", "bloom.cuh", "hits, 2)", "hits, 1)", WRONG),
    "later stages": ("lookup", "bloom.cuh", "digest, stage)", "digest, 0)", WRONG),
    "sieve": ("lookup", "bloom.cuh", "block /= view.fold", "block /= view.fold + 1", WRONG),
    "split warp": ("lookup", "bloom.cuh", "__any_sync(WHOLE_WARP, maybe)", "maybe", "its mask"),
    "packed bytes": ("lookup", "cuckoo.cuh", "0x01010101", "0x00010101", WRONG),
    "packed halves": ("lookup", "cuckoo.cuh", "__vcmpeq2(tags.y", "__vcmpeq4(tags.y", WRONG),
    "wide tag": ("lookup", "cuckoo.cuh", "tags.x == tag", "tags.x << 8 == tag << 8", WRONG),
    "last plane": ("lookup", "static.cuh", "i * n_lanes + lane", "i * 4 + lane", WRONG),
    "later planes": ("lookup", "static.cuh", "plane < n_full", "plane + 1 < n_full", WRONG),
    "stray kind": ("lookup", "layers.cuh", ")view.shape.kind", ")(view.shape.kind + 3)", "trapped"),
    "layers": ("lookup", "layers.cuh", "found |= layer_has", "found = layer_has", WRONG),
    "tile search": ("lookup", "tiles.cuh", "step = LOOKUP_MAX_RUNS / 2", "step = 16", WRONG),
    "first tile": ("lookup", "tiles.cuh", "step] <= tile", "step] < tile", WRONG),
    "ragged end": ("lookup", "lookup.cu", "* 64 < run.n_keys", "* 64 <= run.n_keys", WRONG),
    "no barrier": ("lookup", "lookup.cu", "found;\n        __syncthreads();", "found;", WRONG),
    "split barrier": ("lookup", "lookup.cu", "] = found;", "] = found; if (found)", "a barrier"),
    "one buffer": ("lookup", "lookup.cu", "turn ^= 1", "turn = 0", WRONG),
    "last byte": ("lookup", "lookup.cu", "run.wants_bytes && in_run", "run.wants_bytes", WRONG),
    "clue": ("lookup", "cuckoo.cuh", "CLUE_OTHER_BUCKET", "CLUE_FIRST_BUCKET", WRONG),
    "short list": ("lookup", "lookup.cu", "+ 8 * n_listed", "+ 7 * n_listed", WRONG),
    "early list": ("lookup", "lookup.cu", "n_passed;\n    __syncthreads();", "n_passed;", WRONG),
    "row before": ("bases", "bases.cu", "(first_row - 1) * 8", "first_row * 8", WRONG),
    "joined records": ("bases", "bases.cu", "bits_from(packed.starts, before_warp)", "0", WRONG),
    "unpacked": ("bases", "bases.cu", "packed);\n        __syncthreads();", "packed);", WRONG),
    "last rows": ("bases", "bases.cu", "x < 2 * n_rows", "x < 2 * TILE_ROWS", WRONG),
    "grid stride": ("patch", "launch.cuh", "gridDim.x * blockDim.x", "gridDim.x << 20", WRONG),
    "patch": ("patch", "lines.cu", "[i % LINE_THREADS] =", "[i % 2] =", WRONG),
    "read": ("read_lines", "lines.cu", "+ i % LINE_THREADS)", "+ i % 2)", WRONG),
    "add": ("add", "arithmetic.cu", "(i, n)", "(i, n - 1)", WRONG),
    "matrix edge": ("add_matrices", "arithmetic.cu", "* n_columns + column;", "+ column;", WRONG),
    "tile reuse": ("multiply", "arithmetic.cu", "__syncthreads();\n    }", "}", WRONG),
}


@pytest.fixture
def copy(tmp_path):
    """A folder whose files take the place of the repository's."""
    shutil.copytree(REPO / "kernels", tmp_path / "kernels")
    (tmp_path / "filter").mkdir()
    shutil.copy(REPO / "src/filter/layer.h", tmp_path / "filter")
    return tmp_path


def replace(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1, f"{old!r} must be in {path.name} exactly once"
    path.write_text(text.replace(old, new))


def compile_copy(copy, source):
    (command,) = [
        shlex.split(entry["command"])
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if entry["file"].endswith(f"/kernels/{source}") and "language.cuh" in entry["command"]
    ]
    compiler, *flags = command[: command.index("-o")]
    flags += ["-O0", "-g0", "-Wno-error", "-shared", "-o", "planted.so", f"kernels/{source}"]
    return subprocess.run([compiler, "-I.", *flags], cwd=copy, capture_output=True, text=True)


def run_tests(copy, kernel):
    source, pattern = KERNELS[kernel]
    compiled = compile_copy(copy, source)
    assert compiled.returncode == 0, compiled.stderr
    return subprocess.run(
        [BUILD / "tests/test_kernels_emulated", pattern],
        env={"LD_PRELOAD": "./planted.so", "CMOCKA_TEST_ABORT": "1"},
        cwd=copy,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_sound_copy_passes(copy, kernel):
    done = run_tests(copy, kernel)
    assert done.returncode == 0 and " OK " in done.stdout, done.stdout


@pytest.mark.parametrize("name", PLANTS)
def test_a_planted_bug_fails(copy, name):
    kernel, file, sound, faulty, complaint = PLANTS[name]
    replace(copy / "kernels" / file, sound, faulty)
    done = run_tests(copy, kernel)
    assert done.returncode != 0 and complaint in done.stdout, done.stdout


def test_every_kernel_has_a_plant():
    source = "".join(path.read_text() for path in (REPO / "kernels").glob("*.cu*"))
    kernels = re.findall(r"__global__ void[^{]*?(\w+)_kernel\(", source)
    assert len(kernels) == source.count("__global__")
    assert set(kernels) == {kernel for kernel, *_ in PLANTS.values()}


@pytest.mark.parametrize(
    ("file", "enum"), [("filter/layer.h", "filter_kind"), ("kernels/job.h", "job_input")]
)
def test_a_value_without_a_case_fails_the_build(copy, file, enum):
    replace(copy / file, f"enum {enum} {{", f"enum {enum} {{ UNHEARD_OF,")
    compiled = compile_copy(copy, "lookup.cu")
    assert compiled.returncode != 0 and re.search("error.*UNHEARD_OF", compiled.stderr)
