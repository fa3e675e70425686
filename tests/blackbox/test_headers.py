"""query and add --print-new pass a table's header on."""

import pytest
from cli_support import build, count, reserve
from harness import run

HEADER, ANN, BOB, CY = b"mail,ip\r\n", b"ann,1\r\n", b"bob,2\r\n", b"cy,1\r\n"
MAIL = ["--column", "mail"]


@pytest.fixture
def mails(tmp_path):
    return build(tmp_path / "mails", ["ann", "bob"], "--error", "1e-9")


@pytest.fixture(params=["query", "query --server", "add --filter", "add --server"])
def passing(request, tmp_path):
    """A command that prints the rows whose key it has not met."""
    verb, _, option = request.param.partition(" ")
    if option == "--server":
        words = reserve(request.getfixturevalue("daemon"), "f")
    else:
        words = [*option.split(), build(tmp_path / "f", [], "--capacity", 1000)]
    return [verb, *words, "-v" if verb == "query" else "--print-new", *MAIL]


def test_two_queries_chain(mails, tmp_path):
    ips = build(tmp_path / "ips", [1], "--keys", "int", "--error", "1e-9")
    first = run("query", mails, *MAIL, stdin=HEADER + ANN + BOB + CY).stdout
    assert run("query", ips, "--column", "ip", stdin=first).stdout == HEADER + ANN


def test_a_header_is_no_selected_line(mails):
    assert run("query", mails, *MAIL, stdin=HEADER + CY, status=1).stdout == HEADER
    assert count(mails, *MAIL, stdin=HEADER + ANN + CY) == 1


def test_a_header_is_printed_again_only_if_it_changes(passing, tmp_path):
    tables = [HEADER, HEADER + ANN, HEADER + BOB, b"ip,mail\n3,di\n"]
    for i, table in enumerate(tables):
        (tmp_path / f"{i}.csv").write_bytes(table)
    printed = run(*passing, *sorted(tmp_path.glob("*.csv"))).stdout
    assert printed == HEADER + ANN + BOB + tables[-1]


def test_add_prints_the_header_of_a_table_with_nothing_new(tmp_path):
    add = ["add", "--filter", build(tmp_path / "f", [], "--capacity", 10), *MAIL]
    assert run(*add, stdin=HEADER + ANN).stdout == b""
    assert run(*add, "--print-new", stdin=HEADER + ANN).stdout == HEADER
