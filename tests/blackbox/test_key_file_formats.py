"""Ordinary files are read right, or stop with the option that reads them right."""

import gzip
import hashlib
import json
import os
import random
import subprocess
import uuid

import pytest
from cli_support import build, count, feed, lines, read_line, sha1s, started
from harness import TIMEOUT_S, run
from key_file_support import check, refuse

HASHES = sha1s(0, 20)
A, B = HASHES[:2]
NBSP = "\u00a0".encode()
HEX, INT = ["--keys", "hex"], ["--keys", "int"]
HOSTS = b"0.0.0.0 a.example\n0.0.0.0\tb.example\n127.0.0.1 \t c.example # ours\n"
HOSTS_ARGS = ["--separator", " ", "--column", 2, "--comment", "#"]
HOST_NAMES = [b"a.example", b"b.example", b"c.example"]


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


# The file, the options that stop, what the message holds, the options that work, and the keys.
SETTLED = {
    "table": (b"id,email\n1,a@x.com", [], "--column", ["--column", "email"], [b"a@x.com"]),
    "semicolons": (b"Ids\nn;id\n1;a\n2;b\n", [], "--column", ["--column", "id"], [b"a", b"b"]),
    "padded table": (b"id, mail\n1, a@x\n", [], "--column", ["--column", "mail"], [b"a@x"]),
    "padded words": (b"Name, City\nAnn, Ayr\n", [], "--column", ["--column", "city"], [b"Ayr"]),
    "tabs": (b"a\t1\n", [], "--column", ["--column", 1], [b"a"]),
    "urls in a table": (
        b"http://a,1\nhttp://a,2\n",
        [],
        "--column",
        ["--column", 1],
        [b"http://a"] * 2,
    ),
    "empty columns": (b"a@x.com,,\n", [], "--column", ["--column", 1], [b"a@x.com"]),
    "pyarrow": (b'"mail"\n"a@x"\n', [], "--column", ["--column", "mail"], [b"a@x"]),
    "excel": (b'Ann\n"Lee, Bo"\n', [], "line 2: ", ["--format", "csv"], [b"Ann", b"Lee, Bo"]),
    "csv of several columns": (b"a,b\n", ["--format", "csv"], "--column", ["--column", 2], [b"b"]),
    "hash and count": (
        A.upper() + b":3\n",
        ["--separator", ":"],
        "--keys hex",
        ["--separator", ":", *HEX],
        [A],
    ),
    "whole hash and count": (A.upper() + b":3\n", [], "--keys hex", ["--format", "hibp"], [A]),
    "hashes": (lines(HASHES).upper(), [], "--keys hex", HEX, HASHES),
    "hashes meant as text": (lines(HASHES), [], "--keys text", ["--keys", "text"], HASHES),
    "sha1sum": (A + b"  a.txt\n", [], "--keys hex", ["--separator", " ", *HEX], [A]),
    "json lines": (b'{"url": "a"}\n', [], "--field", ["--field", "url"], [b"a"]),
    "spaces": (b"a\nb \n c\n", [], "line 2: 'b ' has a space", ["--trim"], [b"a", b"b", b"c"]),
    "no-break space": (b"a" + NBSP + b"\n" + NBSP + b"b\n", [], "--trim", ["--trim"], [b"a", b"b"]),
    "wide spaces": ("\u3000à\u202f\n".encode(), [], "--trim", ["--trim"], ["à".encode()]),
    "spaces in a cell": (
        b'n,org\n1,"Acme, Inc. "\n2,Bo' + NBSP,
        ["--column", "org"],
        "--trim",
        ["--column", "org", "--trim"],
        [b"Acme, Inc.", b"Bo"],
    ),
    "spaces meant in a cell": (
        b"u,pw\n1, a\n",
        ["--column", "pw"],
        "--no-trim",
        ["--column", "pw", "--no-trim"],
        [b" a"],
    ),
    "padding by number": (
        b"id, mail\n1, a@x\n",
        ["--column", 2],
        "--trim",
        ["--column", 2, "--trim"],
        [b"mail", b"a@x"],
    ),
    "spaces in a field": (
        b'{"k":"a "}\n',
        ["--field", "k"],
        "--trim",
        ["--field", "k", "--trim"],
        [b"a"],
    ),
    "note": (
        b"a\nbad.example # note\n",
        [],
        "--comment",
        ["--comment", "#"],
        [b"a", b"bad.example"],
    ),
    "note in a cell": (
        b"1,a.example # note\n",
        ["--column", 2],
        "--comment",
        ["--column", 2, "--comment", "#"],
        [b"a.example"],
    ),
    "banner": (b"# List\na#b\n#\n", [], "--comment '#'", ["--comment", "#"], [b"a#b"]),
    "row like a comment": (
        b"t,n\n# One,1\n",
        ["--column", "t"],
        "--comment ''",
        ["--column", "t", "--comment", ""],
        [b"# One"],
    ),
    "hosts": (HOSTS, [], "--separator ' ' --column 2", HOSTS_ARGS, HOST_NAMES),
    "hosts by column": (HOSTS, ["--column", 2], "--separator ' '", HOSTS_ARGS, HOST_NAMES),
    "hosts from a tab on": (
        HOSTS[18:] + HOSTS[:18],
        ["--column", 2, "--trim", "--comment", "#"],
        "' '",
        HOSTS_ARGS,
        HOST_NAMES,
    ),
    "floats in a column": (
        b"id,n\n16,a\n17.0,b\n",
        ["--column", "id"],
        "--keys int",
        ["--column", "id", *INT],
        [16, 17],
    ),
    "floats in a list": (b"16.0\n17.0\n", [], "--keys int", INT, [16, 17]),
    "versions": (
        b"v,n\n1.0,a\n",
        ["--column", "v"],
        "--keys text",
        ["--column", "v", "--keys", "text"],
        [b"1.0"],
    ),
    "row like a header": (
        b"al,123456\nbo,qwerty\ncy,password\ndi,letmein",
        ["--column", "password"],
        "--column 2",
        ["--column", 2],
        [b"123456", b"qwerty", b"password", b"letmein"],
    ),
    "key like a header": (
        b"qwerty\npassword\nx\n",
        ["--column", "password"],
        "--column 1",
        ["--column", 1],
        [b"qwerty", b"password", b"x"],
    ),
    "quotes around rows": (
        b'k,n\na,"x\nb,5"\n',
        ["--column", "k"],
        "--format csv",
        ["--column", "k", "--format", "csv"],
        [b"a"],
    ),
}


@cases(SETTLED)
def test_a_stop_names_the_option_that_settles_it(tmp_path, case):
    data, args, advice, better_args, keys = case
    assert advice in refuse(tmp_path, data, *args)
    check(tmp_path, data, keys, *better_args)


REFUSED = {
    "fasta": (b">chr1 test\nACGTN\nACGT\n", [], "FASTA"),
    "fastq": (b"@read1\nACGT\n+\nIIII\n", [], "FASTQ"),
    "html": (b"<!DOCTYPE html>\n<p>a\n", [], "HTML"),
    "error page": (b"<html>429</html>\n", [], "HTML"),
    "html fragment": (b"<ul>\n<li>a</li>\n", [], "HTML"),
    "json array": (b'[\n  "a",\n  "b"\n]\n', [], "opens JSON"),
    "json on one line": (b'["a", "b"]', [], "opens JSON"),
    "colours": (b"#ff0000\n#00ff00\n", HEX, "every key has a #"),
    "rounded ids": (b"id,n\n1.23457E+11,a\n", ["--column", "id"], "lost digits"),
    "single quotes": (b"'ann'\n'bo'\n", [], "wrapped in quotes"),
    "single-quoted cells": (b"id,k\n1,'ann'\n2,'bo'\n", ["--column", "k"], "wrapped in quotes"),
    "guarded zeros": (b'id,n\n="00123",a\n="00124",b\n', ["--column", "id"], "wrapped in quotes"),
    "quoted guards": (b'id,n\n"=""00123""",a\n', ["--column", "id"], "wrapped in quotes"),
    "colon table": (b"user:password\nann:x1\nbo:y2\n", [], "give --separator and --column"),
    "space table": (b"id  email\n1   a@x.com\n", [], "give --separator and --column"),
    "print0": (b"one\0two\0", [], "NUL"),
    "stray quote in the key": (b'n,k\n1,"a\n2,b\n', ["--column", "k"], "line 2: bad quoting"),
    "stray quote that shifts": (b'n,k,m\n"Lee, A" jr,b,c\n', ["--column", "k"], "bad quoting"),
    "return after a quote": (b'k,n\na,"x"\rb,y\n', ["--column", "k"], "carriage return"),
    "return in a header": (b"k,n\ra,1\nb,2\n", ["--column", "k"], "carriage return"),
    "tables in two orders": (
        b"id,mail\n1,a\nmail,id\nb,2\n",
        ["--column", "mail"],
        "another order",
    ),
    "no such field": (b'{"a":1}\n', ["--field", "b"], "no field 'b'"),
    "path twice": (b'{"a":{"b":1},"a.b":2}\n', ["--field", "a.b"], "more than one field"),
    "not a number": (b'{"a":NaN}\n', ["--field", "a"], "not a string"),
    "huge integer": (b'{"a":%d}' % 10**30, ["--field", "a"], "write it as a string"),
    "too low": (b'{"a":%d}' % (-(2**63) - 1), ["--field", "a"], "beyond 64 bits"),
    "ten times the limit": (b'{"a":%d0}' % (2**64 - 1), ["--field", "a"], "beyond 64 bits"),
    "limit elsewhere": (b'{"a":%d,"b":%d}' % (2**64, 2**64 - 1), ["--field", "a"], "beyond 64"),
    "lone surrogate": (b'{"a":"x\\ud83d","b":"\\ufffd"}', ["--field", "a"], "surrogate"),
    "path undone": (b'{"a":{"b":1},"a":{}}', ["--field", "a.b"], "no field"),
    "nul after an object": (b'{"a":1}\n' * 9000 + b'{"a":1}\0{"a":2}', ["--field", "a"], "9001: "),
    "deep json": (b'{"a":1,"b":%s}' % (b"[" * 2000 + b"]" * 2000), ["--field", "a"], "too deep"),
    "field of a list": (b'{"a":[1]}\n', ["--field", "a"], "not a string"),
    "cut object": (b'{"a":1}\n{"a":2,"b":{"c":1}', ["--field", "a"], "line 2: "),
    "two objects": (b'{"a":1}{"a":2}\n', ["--field", "a"], "not one JSON object"),
    "array of objects": (b'[{"a":1}]\n', ["--field", "a"], "jq -c '.[]'"),
    "too large for int": (b'{"a":18446744073709551616}', ["--field", "a", *INT], "integer"),
    "nameless range": (A[5:] + b":1\n", ["--format", "hibp"], "not named"),
    "range as hex": (A[5:] + b":1\n", HEX, "--format hibp"),
    "range as text": (A[5:] + b":1\n", [], "--format hibp"),
    "no count": (A + b":\n", ["--format", "hibp"], "a colon and a count"),
}


@cases(REFUSED)
def test_a_stop_names_the_cause(tmp_path, case):
    data, args, cause = case
    assert cause in refuse(tmp_path, data, *args)


@pytest.mark.parametrize(("key", "args"), [(b"1,234,567", INT), (b"AA:BB:CC", HEX)])
def test_grouped_digits_are_not_taken_for_columns(tmp_path, key, args):
    said = refuse(tmp_path, key, *args)
    assert "tr -d" in said and "--column" not in said and "--separator" not in said


HASHDEEP = (
    b"%%%% HASHDEEP-1.0\n%%%% size,sha1,filename\n## $ hashdeep -r .\n##\n"
    + b'1,%s,/a,b\n2,%s,"c\n' % (A, B)
)
FEED = b'####\n# The "feed\n#\n# "t","ioc"\n"1", "bad.example"\n# Number of entries: 1\n'
UUID = uuid.UUID(int=2**127 + 10)
BIG = [2**53 + 1, 2**64 - 1, -(2**63)]

# The file, the options, the keys, and the end of the summary.
READ = {
    "hex comments": (b"# List\n%s # a\n#%s\n# End" % (A, B), HEX, [A], "3 comment lines"),
    "int comments": (b"#ids\n17\n", INT, [17], "1 comment line"),
    "another marker": (b"// List\na//b // c\n", ["--comment", "//"], [b"a//b"], "1 comment line"),
    "hashdeep by name": (HASHDEEP, ["--column", "sha1", *HEX], [A, B], "3 comment lines"),
    "hashdeep by number": (HASHDEEP, ["--column", 2, *HEX], [A, B], "4 comment lines"),
    "block list": (FEED, ["--column", "ioc"], [b"bad.example"], "4 comment lines"),
    "its first column": (FEED, ["--column", "t"], [b"1"], "4 comment lines"),
    "header in a comment": (
        b'# "t","ioc"\n"1", "bad.example"',
        ["--column", "ioc"],
        [b"bad.example"],
        "",
    ),
    "name in a banner": (b"# ioc\nn,ioc\n1,a\n", ["--column", "ioc"], [b"a"], "1 comment line"),
    "rows that open with #": (b"#,id\n#1,17\n", ["--column", "id", *INT], [17], ""),
    "empty cells": (b'n,k\n1,\n2,a\n3,""\n4, \n,\n', ["--column", "k"], [b"a"], "3 empty cells"),
    "padded header": (b'id, word\n1, a\n2, "b, c" \n', ["--column", "word"], [b"a", b"b, c"], ""),
    "stray quote before": (b'n,k\n"5 inch,a\n"x" y,b\n', ["--column", "k"], [b"a", b"b"], ""),
    "unclosed quote": (
        b'k,n\na,"x\nb,y\nc,"z, z\nd,"w"\n',
        ["--column", "k"],
        [b"a", b"b", b"c", b"d"],
        "",
    ),
    "doubled quotes": (
        b'n,k,m\n"a""","b"",""c" ,"d"""\n"5"" x,e,f\n',
        ["--column", "k"],
        [b'b","c', b"e"],
        "",
    ),
    "quotes among spaces": (
        b'"a ""b"""\t "c""d"\t1\n',
        ["--separator", " ", "--column", 2],
        [b'c"d'],
        "",
    ),
    "header again, padded": (b'"k" ,n\na,1\n"k" ,n\n', ["--column", "k"], [b"a"], "1 title line"),
    "cell of two lines": (b'k,n\na,"1 Elm\nAyr, UK"\n', ["--column", "k"], [b"a"], ""),
    "address with commas": (
        b'k,n\na,"Unit 7,Block A,\nElm Road,Ayr"\n',
        ["--column", "k"],
        [b"a"],
        "",
    ),
    "concatenated tables": (
        b"n,k\n1,a\nn,k\n2,k\n",
        ["--column", "k"],
        [b"a", b"k"],
        "1 title line",
    ),
    "two-row header": (
        b"Who,,,,Sum\na,b,c,d,e\n1,2,3,4,5\n",
        ["--column", "a"],
        [1],
        "1 title line",
    ),
    "json comment": (b'// May\n{"k":1}', ["--field", "k"], [1], "1 comment line"),
    "hex forms": (b"0x%s\n%s\n" % (UUID.hex.encode(), str(UUID).encode()), HEX, [UUID.hex] * 2, ""),
    "int forms": (b"+17\n18.0\n19" + NBSP, INT, [17, 18, 19], ""),
    "json": (
        b'{"x":{"k":1},"k":"\\u00e9\\"", "n":NaN}\n\n{"\\u006b" : 7 }\n{"k":null}\n{"k":""}',
        ["--field", "k"],
        ['é"', 7],
        "2 empty cells",
    ),
    "json path": (
        b'{"u":{"id":"a"}}\n{"u.id":"b"}\n{"u":null}',
        ["--field", "u.id"],
        [b"a", b"b"],
        "1 empty cell",
    ),
    "json integers": (lines(json.dumps({"k": k}) for k in BIG), ["--field", "k", *INT], BIG, ""),
    "json decimals": (
        b'{"k":0.10000000000000000001}\n{"k":1e999}\n{"k":"%d"}' % 10**30,
        ["--field", "k", "--keys", "text"],
        [b"0.10000000000000000001", b"1e999", 10**30],
        "",
    ),
    "json escapes": (
        b'{"k":"a\\u0000b"}\n{"k":"\\uFFFD\xef\xbf\xbd\\ud83d\\ude00","n":"\\ud83d"}',
        ["--field", "k"],
        [b"a\0b", "\ufffd\ufffd\U0001f600"],
        "",
    ),
    "odd other fields": (
        b'{"k":1,"n":%d,"d":%s}' % (10**30, b"[" * 500 + b"]" * 500),
        ["--field", "k"],
        [1],
        "",
    ),
    "nul in a name": (b'{"a":1,"a\\u0000b":2}', ["--field", "a"], [1], ""),
    "path twice": (b'{"a":{"b":1},"x":[{"a":3}],"a":{"b":2}}', ["--field", "a.b"], [2], ""),
    "loose json": (b'{"n":[-Infinity,NaN],"k":"NaN\tx"}', ["--field", "k"], [b"NaN\tx"], ""),
    "field twice": (b'{"k":1,"k":2}', ["--field", "k"], [2], ""),
    "min-count": (b"%s:9\r\n%s:10" % (A, B), ["--min-count", 10], [B], "1 rare key"),
}


@cases(READ)
def test_what_is_not_ambiguous_is_read(tmp_path, case):
    data, args, keys, skipped = case
    said = check(tmp_path, data, keys, *args)
    assert said.endswith(f"; skipped {skipped}\n") if skipped else "skipped" not in said


LISTS = {
    "words": ["o'clock", "Zoë", "voilà", "мир", "日本語", "C#", "#1", "[", '5"', "1.0"],
    "urls": [
        "https://a/x,y",
        "https://a/#top",
        "https://a/@1,2,3z;b",
        "https://a/?q=a|b,c",
        "https://a/",
    ],
    "one url": ["https://a/x,y"],
    "names": ["Lee, Ann", "Apple, Inc.", "O'Neil, Bo", "Store #12", "House # 8", "Cy"],
    "n-grams": ["<s> well , I", '" yes "', ", and then", "the end . </s>", "1 , 2 and 3"],
    "mail": ["a@x.com", "<b@x.com>", '"c d"@x.com', "e+f@x.com"],
    "hashtags": ["#cats", "#dogs"],
    "addresses": ["10.0.0.1", "::1", "aa:bb:cc:dd:ee:ff", str(UUID), "{" + str(UUID) + "}"],
}


@cases(LISTS)
def test_plain_lists_need_no_option(tmp_path, case):
    check(tmp_path, lines(case), case)


def test_format_lines_takes_any_bytes(tmp_path):
    keys = [b"a,b", b" a", b"a ", b" ", b"# x", b"a # b", b'"q"', b"t\tu", b"n\0l", b"c\rr\rs"]
    keys += [b'{"a":1}', b"<html>", b"17.0", b"x,,", NBSP, A]
    check(tmp_path, lines(keys), keys, "--format", "lines")
    assert count(tmp_path / "out.flt", stdin=b"a\nq\n" + A.upper()) == 0


def test_a_gzip_file_of_many_chunks(tmp_path):
    keys = sha1s(0, 60_000)
    # Stored members of one line each, so that chunks end within headers and checksums too.
    data = b"".join(gzip.compress(key + b"\n", 0) for key in keys)
    assert len(data) > 3 << 20
    check(tmp_path, data, keys, *HEX)
    assert "cut short" in refuse(tmp_path, data[:-3], *HEX)
    assert "line 1: " in refuse(tmp_path, data, *INT)


def test_sha1sum_with_awkward_names(tmp_path):
    names = ["back\\slash", '"open', 'close"', "two\nlines", "a  b", "cr\rx"]
    for name in names:
        (tmp_path / name).write_text(name)
    listing = subprocess.run(["sha1sum", *names], cwd=tmp_path, capture_output=True, check=True)
    hashes = [hashlib.sha1(name.encode()).hexdigest() for name in names]
    check(tmp_path, listing.stdout, hashes, "--separator", " ", *HEX)


@pytest.mark.parametrize(
    "odd", [b"late ", b"late # note", b"late\tcolumn", b'"late"', b"late" + NBSP]
)
def test_an_odd_line_stops_wherever_it_lies(tmp_path, odd):
    data = lines([b"https://a.example/#%d" % i for i in range(60_000)] + [odd, b"last"], b"\r\n")
    assert "line 60001: " in refuse(tmp_path, data)


def test_the_verdict_is_the_same_however_the_file_comes(tmp_path):
    chance = random.Random(5)
    path = build(tmp_path / "f", [b"a"])
    for n_rows, n_words, status in [(51, 49, 2), (50, 50, 0), (3, 0, 2)]:
        data = lines([b"1,b"] * n_rows + [b"a"] * n_words + [b"1,b"] * 200 * (n_words > 0))
        whole = run("query", path, "-c", stdin=data, status=status)
        for n_threads in ("1", "5"):
            with started(
                "query", path, "-v", env=os.environ | {"OMP_NUM_THREADS": n_threads}
            ) as query:
                cut = chance.randrange(1, 3) * 4
                feed(query, data[:cut])
                assert read_line(query) == b"1,b\n"  # with no wait for the verdict
                assert query.communicate(data[cut:], TIMEOUT_S)[1] == whole.stderr
                assert query.returncode == status


def test_a_table_at_hand_is_refused_before_any_answer(tmp_path):
    (tmp_path / "in").write_bytes(b"id,mail\n1,a\n")
    assert (
        run("query", build(tmp_path / "f", [b"a"]), "-v", tmp_path / "in", status=2).stdout == b""
    )


@pytest.mark.parametrize(
    ("args", "line"),
    [(["--field", "k"], b'{"k":"a"}\n'), (["--column", 2], b"1,a\n"), ([], b"a\n")],
)
def test_each_format_is_answered_as_it_arrives(tmp_path, args, line):
    with started("query", build(tmp_path / "f", [b"a"]), *args) as query:
        for _ in range(3):
            feed(query, line)
            assert read_line(query) == line


def test_two_queries_chain(tmp_path):
    first, second = build(tmp_path / "1", [b"bad.example"]), build(tmp_path / "2", [b"1"])
    printed = run("query", first, "--column", "ioc", stdin=FEED).stdout
    assert printed == b'# "t","ioc"\n"1", "bad.example"\n'
    assert run("query", second, "--column", "t", stdin=printed).stdout == printed


@pytest.mark.parametrize(
    "args",
    [
        ["--format", "lines", "--column", 1],
        ["--field", "a", "--separator", ","],
        ["--format", "jsonl"],
        ["--format", "hibp", "--keys", "text"],
        ["--trim", "--no-trim"],
    ],
)
def test_options_that_contradict(tmp_path, args):
    assert args[-2].encode() in run("build", "-o", tmp_path / "f", *args, status=2).stderr


def write_ranges(folder, hashes):
    folder.mkdir()
    for key in hashes:
        padding = b"0" * (len(key) - 5) + b":0"
        (folder / f"{key[:5].decode().upper()}.txt").write_bytes(
            padding + b"\r\n%s:7" % key[5:].upper()
        )
    return sorted(folder.iterdir())


@pytest.mark.parametrize("n_digits", [40, 32])
def test_range_files_take_their_first_digits_from_their_names(tmp_path, n_digits):
    hashes = [key[:n_digits] for key in HASHES]
    files = write_ranges(tmp_path / "ranges", hashes)
    args = ["build", "--format", "hibp", "--error", "1e-9", "-o", tmp_path / "f", *files]
    assert b" 20 keys" in run(*args).stderr
    assert count(tmp_path / "f", stdin=lines(hashes)) == 20
    files[3].write_bytes(b"")
    assert b"holds no hashes" in run(*args, status=1).stderr


def test_a_missing_range_is_an_error(tmp_path):
    write_ranges(tmp_path / "ranges", [b"%05x" % i + A[5:] for i in (0, 1, 3)])
    subprocess.run(["tar", "czf", "ranges.tgz", "ranges"], cwd=tmp_path, check=True)
    for name in ("ranges", "ranges.tgz"):
        done = run("build", name, "--format", "hibp", "-o", "f", cwd=tmp_path, status=1)
        assert b"range 00002 is missing (3 of 1048576" in done.stderr
    assert b"--format hibp" in run("build", "ranges", "-o", "f", cwd=tmp_path, status=1).stderr
