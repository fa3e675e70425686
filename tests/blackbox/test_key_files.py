"""Key files as people save them give the same keys as clean ones, or a message with the cause."""

import csv
import gzip
import io
import random

import pytest
from cli_support import build, count, feed, info, lines, read_line, sha1s, started
from harness import TIMEOUT_S, run
from key_file_support import check, ids, refuse, zstd

BOM = b"\xef\xbb\xbf"
HASHES = sha1s(0, 40)
KEYS = {
    "text": [b"apple", b"two words", "café".encode(), b'5" disk', b"a,b;c", b"it's"],
    "hex": HASHES,
    "int": [b"0", b"-5", b"42", b"18446744073709551614"],
}


FORMS = {
    "clean": lines,
    "crlf": lambda keys: lines(keys, b"\r\n"),
    "cr": lambda keys: lines(keys, b"\r"),
    "bom": lambda keys: BOM + lines(keys),
    "concatenated boms": lambda keys: BOM + lines(keys[:2]) + BOM + lines(keys[2:]),
    "blank lines": lambda keys: b"\n" + lines(keys, b"\n\r\n\n"),
    "no last newline": lambda keys: lines(keys)[:-1],
    "gzip": lambda keys: gzip.compress(BOM + lines(keys, b"\r\n")),
    "gzip members": lambda keys: gzip.compress(lines(keys)[:3]) + gzip.compress(lines(keys)[3:]),
    "zstd frames": lambda keys: b"P*M\x18\0\0\0\0" + zstd(lines(keys[:1])) + zstd(lines(keys[1:])),
}


@pytest.mark.parametrize("key_type", KEYS)
@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_same_keys(tmp_path, form, key_type):
    check(tmp_path, FORMS[form](KEYS[key_type]), KEYS[key_type], "--keys", key_type)


@pytest.mark.parametrize("key_type", ["hex", "int"])
def test_spaces_around_a_hex_or_int_key_do_not_count(tmp_path, key_type):
    keys = KEYS[key_type]
    check(
        tmp_path,
        b" \t\n" + lines(b"  " + key.upper() + b"\t " for key in keys),
        keys,
        "--keys",
        key_type,
    )


def test_very_long_lines(tmp_path):
    keys = [b"short", b"x" * 5_000_000, b"x" * 5_000_001, b"y" * (512 * 1024 - 1), b"last"]
    check(tmp_path, lines(keys), keys)
    check(
        tmp_path,
        lines(b'1,"' + key + b'""",2' for key in keys),
        [k + b'"' for k in keys],
        "--column",
        2,
    )


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1), zstd])
@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
def test_many_blocks(tmp_path, pack, end):
    keys = [b"%040d" % i for i in range(50_000)]
    check(tmp_path, pack(lines(keys, end)), keys)


def test_mixed_line_ends_lose_no_key(tmp_path):
    check(tmp_path, b"a\rb\rc\n", [b"a", b"b", b"c"])
    excel_for_mac = b'key,note\ra,x\rb,"two\nlines"\rc,y'
    check(tmp_path, excel_for_mac, [b"a", b"b", b"c"], "--column", "key")
    assert "line 2: 'b\\x0dc' has a carriage return" in refuse(tmp_path, b"a\nb\rc\r\n")
    said = refuse(tmp_path, b"aa:1\nbb:2\rcc:3\r", "--keys", "hex", "--separator", ":")
    assert "line 2: a carriage return" in said


def test_many_files_each_with_its_own_header(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"id,Mail\n1,a@x")
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"mail;id\r\nb@x;2\r\n"))
    (tmp_path / "empty").write_bytes(b"")
    inputs = [tmp_path / "a.csv", "-", tmp_path / "empty", tmp_path / "b.gz"]
    run("build", *inputs, "--column", "mail", "-o", tmp_path / "f", stdin=zstd(b"MAIL\nc@x\n"))
    assert info(tmp_path / "f")["keys"] == count(tmp_path / "f", stdin=b"a@x\nb@x\nc@x\n") == 3


def test_damage_that_first_shows_as_a_bad_line_is_suggested(tmp_path):
    packed = gzip.compress(lines(HASHES * 1000), 0).replace(HASHES[9], b"?" * 40, 1)
    said = refuse(tmp_path, packed, "--keys", "hex")
    assert "line 10: " in said and "damaged" in said


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("ab\ncd\n".encode("utf-16-le"), "iconv -f UTF-16LE"),
        ("ab\ncd\n".encode("utf-16-be"), "iconv -f UTF-16BE"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "NUL byte"),
        (b"%PDF-1.7\n", "PDF"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Office"),
        (b"{\\rtf1\\ansi\na\\\nb}", "rich text"),
        (b"SQLite format 3\0\x10\0", "SQLite"),
        (b"PAR1\x15\4", "Parquet file: export it as CSV, and give --column"),
    ],
    ids=ids,
)
def test_what_is_not_text_is_named(tmp_path, data, cause):
    assert cause in refuse(tmp_path, data)


@pytest.mark.parametrize(
    ("key_type", "bad", "cause"),
    [
        ("hex", b"d41d8cd98f00b204e9800998ecf8427e", "32 hex digits"),
        ("hex", b"g" * 40, "not hex"),
        ("hex", HASHES[0] + b":12", "--separator"),
        ("int", b"1.5", "not a decimal integer"),
        ("int", b"18446744073709551616", "not a decimal integer"),
    ],
)
@pytest.mark.parametrize("n_before", [1, 30_000])
def test_a_bad_key_stops_the_build_at_its_line(tmp_path, key_type, bad, cause, n_before):
    good = KEYS[key_type][-1]
    said = refuse(tmp_path, b"\n" + lines([good] * n_before + [bad] * 30_000), "--keys", key_type)
    assert f"line {n_before + 2}: " in said and cause in said


def test_a_filter_is_not_taken_for_keys(tmp_path):
    assert "not a key file" in refuse(tmp_path, build(tmp_path / "in", [b"a"]).read_bytes())


def test_the_hex_length_holds_across_files(tmp_path):
    (tmp_path / "md5").write_bytes(b"ab" * 16)
    args = ["build", "-", tmp_path / "md5", "--keys", "hex", "-o", tmp_path / "f"]
    assert b"md5: line 1: " in run(*args, stdin=lines(HASHES), status=1).stderr


@pytest.mark.parametrize("separator", [b",", b";", b"\t", b"|"])
def test_tables_by_name_and_by_number(tmp_path, separator):
    rows = lines(b'"x%sy"%s%s%s7' % (separator, separator, key, separator) for key in HASHES)
    header = separator.join([b"Name", b'"SHA-1"', b"Size"]) + b"\r\n"
    check(tmp_path, rows + separator * 2 + b"\n", HASHES, "--keys", "hex", "--column", 2)
    check(tmp_path, BOM + header + rows, HASHES, "--keys", "hex", "--column", "sha-1")
    said = check(
        tmp_path,
        b'My "list\n\nMay, 2020\n' + header + rows,
        HASHES,
        "--column",
        "SHA-1",
        "-k",
        "hex",
    )
    assert "skipped 2 title lines" in said


def test_a_quote_within_an_unquoted_cell_is_text(tmp_path):
    keys = [b'5" disk', b'pa"ss"']
    check(tmp_path, lines(b"u\t" + key for key in keys), keys, "--separator", "\\t", "--column", 2)


@pytest.mark.parametrize(
    ("data", "args", "cause"),
    [
        (b"a;b\nc;d\n", ["--separator", ","], "'a;b' seems to have columns"),
        (b"Title\na\tb\n", ["--column", 1], "line 2: 'a\\x09b' seems to have columns"),
        (b"a;1,5\n", ["--column", 1], "both ',' and ';'"),
        (b"ann:x,y\nbob:z\n", ["--column", 1], "line 2: 'bob:z' lacks the ','"),
        (b"id;mail\n1;a\n", ["--column", "mail", "--separator", ","], "starts with 'id;mail'"),
        (b"x,y\n" * 200, ["--column", "mail"], "no header names a column 'mail'"),
        (b"id,ID\n", ["--column", "id"], "2 columns named 'id'"),
        (b"a,b\nc\n", ["--column", 2, "--separator", ","], "line 2: 'c' has no column 2"),
        (b"name,n\nLee, Ann,1\n", ["--column", "name"], "line 2: 'Lee, Ann,1' has 3 columns"),
        (b'a,b\n"c,d\ne,f\n', ["--column", 1], "line 2: bad quoting"),
        (b'a,b\n"c"x,d\ne,"f"\n', ["--column", 1], "line 2: bad quoting"),
        (b'a\t1\n" the\t2\nb\t3\nend "\t4\n', ["--column", 1], "line 2: a quote in"),
        (b"sha1,n\nabcd,1\n", ["--column", 1, "--keys", "hex"], "is a header"),
    ],
    ids=ids,
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, data, args, cause):
    assert cause in refuse(tmp_path, data, *args)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_random_csv_reads_as_python_wrote_it(tmp_path, quoting):
    """Most line ends are inside quotes, so most blocks start in the middle of a row."""
    chance = random.Random(quoting)
    pieces = ["a", "b c", ",", '"', "\n", "\r\n", ";", "é", "x" * 60]

    def row(*cells):
        text = io.StringIO()
        csv.writer(text, quoting=quoting).writerow(cells)
        return text.getvalue().encode()

    cells = ["".join(chance.choices(pieces, k=chance.randrange(12))) for _ in range(500)]
    keys = [f"{i}{chance.choice(cells)}" for i in range(12_000)]
    rows = [row(chance.choice(cells), key, chance.choice(cells)) for key in keys]
    header = row("before", "key", "after")
    table = header + b"".join(rows)
    path = tmp_path / "f"
    args = ["--format", "csv", "--separator", ","]
    run("build", *args, "--error", "1e-9", "-o", path, stdin=b"".join(map(row, keys[::3])))

    query = ["query", path, "--format", "csv", "--column", "key"]
    assert run(*query, stdin=table).stdout == header + b"".join(rows[::3])
    failed = run(*query, stdin=table + b"short\n", status=2)
    assert b"line %d: " % (table.count(b"\n") + 1) in failed.stderr
    assert failed.stdout == header + b"".join(rows[::3])


def test_input_that_arrives_a_byte_at_a_time(tmp_path):
    path = build(tmp_path / "f", [b"b"])
    with started("query", path, "--column", "key") as query:
        for byte in gzip.compress(BOM + b'Title\r\nn,key\r\n"1\r\n2",b\r\n3,c'):
            feed(query, bytes([byte]))
        query.stdin.close()
        assert read_line(query) == b"n,key\r\n"
        assert read_line(query) + read_line(query) == b'"1\r\n2",b\r\n'
        assert query.wait(TIMEOUT_S) == 0
