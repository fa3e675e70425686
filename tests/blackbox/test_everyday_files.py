"""Exports, error pages and very short files stop with sound advice, and plain lists do not."""

import fcntl

import pytest
from cli_support import build, info, lines, sha1s
from key_file_support import check, refuse

HASH, UUID = sha1s(0, 1)[0], b"123e4567-e89b-12d3-a456-426614174000"
PSQL = b" id | mail \n----+------\n  1 | a@x\n(1 row)\n"

STOPS = {
    "one row": (b"1,a@x.com\n", [], "--column"),
    "addresses on one line": (b"a@x.com; b@x.com; c@x.com", [], "table"),
    "titles above a short table": (b"Users\nMay\nAll\nid,email\n1,a@x\n", [], "--column"),
    "one hash below a header": (b"sha1\n" + HASH, [], "--keys hex"),
    "openssl": (b"SHA1(a)= " + HASH, [], "ends in a hash"),
    "bytea": (b"n,sum\n1,\\x" + HASH, ["--column", "sum"], "ends in a hash"),
    "upper-case uuid": (UUID.upper(), [], "--keys hex"),
    "return in a header": (b"mail,id\ra@x,1\nb@x,2\n", ["--column", "mail"], "line ends"),
    "mysql": (b"+----+------+\n| id | mail |\n+----+------+\n|  1 | a@x  |\n", [], "as CSV"),
    "psql": (PSQL, ["--trim"], "as CSV"),
    "markdown": (b"| n | city |\n| --- | --- |\n| 1 | Ayr |\n", [], "as CSV"),
    "uniq -c": (b"     12 a.example\n      3 b.example\n", [], "cut -c9-"),
    "addresses and passwords": (b"a@x.com:one\nb@x.com:two\n", [], "--separator :"),
    "several hosts a line": (b"0.0.0.0 a.example b.example\n", [], "tr -s"),
    "python dicts": (b"{'k': 'a'}\n", [], "--field"),
    "error page for a table": (b"<html>429</html>\n", ["--column", 1], "failed download"),
    "json for a table": (b'{"k":"a","n":1}\n', ["--separator", ","], "--field"),
}

LISTS = {
    "one url": [b"https://a.example/@1,2"],
    "one name": [b"Lee, Ann"],
    "ad blocker": [b"||a.example^", b"||b.example^$third-party"],
    "repositories": [b"git@a.example:b/c.git", b"git@a.example:b/d.git"],
    "uuid": [UUID],
    "dashes": [b"---", b"--", b"a"],
    "a late comma": [b"a", b"b", b"c", b"name,x"],
}


@pytest.mark.parametrize("name", STOPS)
def test_a_stop_gives_advice_that_fits(tmp_path, name):
    data, args, advice = STOPS[name]
    assert advice in refuse(tmp_path, data, *args)


@pytest.mark.parametrize("name", LISTS)
def test_a_plain_list_needs_no_option(tmp_path, name):
    check(tmp_path, lines(LISTS[name]), LISTS[name])


def test_a_table_may_start_with_json(tmp_path):
    check(tmp_path, b'{"k":1}\ta\n', [b"a"], "--format", "csv", "--column", 2)


def test_a_build_runs_under_a_flock_on_its_output(tmp_path):
    path = build(tmp_path / "f", [b"a"])
    with path.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        build(path, [b"a", b"b"])
    assert info(path)["keys"] == 2
