"""A pytest plugin: runs the black-box tests that suit a real card, and lets none of them skip.

The others steer the stand-in, to make it fail or to count what it does.
"""

import os
from pathlib import Path

import pytest

BLACKBOX = Path(__file__).resolve().parents[1] / "blackbox"
MANAGED = os.environ.get("FILTERD_TEST_MANAGED") == "ON"

# Of these, a case with "managed" among its parameters is opt-in.
CASES = [
    "test_bases.py::test_every_placement_counts_each_records_kmers",
    "test_bench.py::test_kernel_and_library_paths",
    "test_gpu.py::test_every_placement_gives_the_cpus_bits",
    "test_gpu.py::test_no_accepted_key_is_absent_under_mixed_writes",
    "test_lookups.py::test_mixed_pipelines_in_random_pieces",
    "test_lookups.py::test_a_write_falls_between_its_neighbours",
    "test_lookups.py::test_a_broken_stream_gets_an_error_in_place_of_its_bitmap",
    "test_lookups.py::test_clients_that_stall_or_vanish_keep_no_slabs",
    "test_static.py::test_every_placement_gives_the_cpus_bits",
    "test_word_list.py::test_word_list[card]",
]
MANAGED_CASES = [
    "test_bench.py::test_each_placement_is_reported_as_it_was_and_managed_only_if_asked",
    "test_gpu.py::test_the_log_gives_the_whole_size_of_a_partly_managed_filter",
    "test_gpu.py::test_a_table_over_half_the_card_is_managed_again_after_clear",
    "test_gpu.py::test_a_table_over_half_the_card_is_managed_again_after_sighup",
]


def pytest_load_initial_conftests(args):
    args.extend(f"{BLACKBOX}/{case}" for case in CASES + (MANAGED_CASES if MANAGED else []))


def pytest_collection_modifyitems(items):
    def is_managed(item):
        return hasattr(item, "callspec") and "managed" in repr(item.callspec.params)

    items[:] = [item for item in items if MANAGED or not is_managed(item)]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"may not skip: {report.longrepr}"
