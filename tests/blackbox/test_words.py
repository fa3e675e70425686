"""The key type words:N in the subcommands, and under the commands that take single keys."""

import csv
import io
import json
import random
import struct
from pathlib import Path

import pytest
from cli_support import build, count, info, lines, reserve
from harness import ReplyError, run
from key_file_support import refuse

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v2"
WORDS = ["--keys", "words:13", "--error", 1e-9]


def prose(first, n_words):
    return " ".join(f"w{i}" for i in range(first, first + n_words))


def as_jsonl(texts):
    return lines(json.dumps({"id": i, "text": text}) for i, text in enumerate(texts))


def as_csv(texts):
    out = io.StringIO()
    csv.writer(out).writerows([("id", "text"), *enumerate(texts)])
    return out.getvalue().encode()


def test_a_stored_filter_has_the_keys_that_its_text_gives_today(tmp_path):
    stored, text = FIXTURES / "words-13.filter", FIXTURES / "words.txt"
    assert count(stored, text, "--min-share", 1) == 6
    run("build", text, "-o", tmp_path / "f", *WORDS)
    assert info(tmp_path / "f")["keys"] == info(stored)["keys"]
    assert info(stored)["key_type"] == "words:13"


@pytest.mark.parametrize("place", ["build", "file", "server"])
def test_query_selects_as_exact_sets_of_ngrams_do(place, tmp_path, request):
    rng = random.Random(14)
    held, asked = (
        [prose(rng.randrange(900), rng.randrange(1, 40)) for _ in range(n)] for n in (60, 400)
    )
    asked += held

    def keys(text):
        words = text.split()
        return [tuple(words[i : i + 13]) for i in range(max(len(words) - 12, len(words) >= 5))]

    target = [tmp_path / "f"]
    if place == "build":
        done = run("build", "-o", *target, *WORDS, stdin=lines(held))
    elif place == "file":
        build(*target, [], *WORDS, "--capacity", 9999)
        done = run("add", "--filter", *target, stdin=lines(held))
    else:
        target = reserve(request.getfixturevalue("daemon"), "f", "KEYS", "words:13")
        done = run("add", *target, stdin=lines(held))
    assert b"%d of 60 records had under 5 words" % sum(not keys(t) for t in held) in done.stderr

    known = {key for text in held for key in keys(text)}
    counts = [(sum(key in known for key in keys(text)), len(keys(text))) for text in asked]
    for options, share, hits in [
        ([], 0.8, 1),
        (["--min-share", 1], 1, 1),
        (["--min-hits", 3], 0, 3),
        (["--min-hits", 0], 0.8, 0),
        (["--min-share", 0.7, "--min-hits", 2], 0.7, 2),
    ]:
        present = [h >= hits and (n == 0 or h / n >= share) for h, n in counts]
        for flags, side in [([], True), (["-v"], False)]:
            done = run("query", *target, *options, *flags, stdin=lines(asked))
            assert done.stdout == lines(t for t, p in zip(asked, present, strict=True) if p == side)
            assert (b"count as absent" if hits else b"count as present") in done.stderr


@pytest.mark.parametrize(("pack", "option"), [(as_jsonl, "--field"), (as_csv, "--column")])
def test_a_value_is_present_whole_and_line_by_line(pack, option, tmp_path):
    parts = [prose(0, 7), f'"{prose(100, 20)}", she said', "no key", prose(200, 12)]
    data, path = pack([" " + "\n".join(parts), "", "bad.example # a note"]), tmp_path / "f"
    said = run("build", "-o", path, *WORDS, option, "text", stdin=data).stderr
    assert b" 36 keys" in said and b"1 empty cell" in said and b"1 of 2 records" in said
    assert count(path, option, "text", "--min-share", 1, stdin=data) == 1
    assert run("query", path, "-v", "--min-share", 1, stdin=lines(parts)).stdout == b"no key\n"


def test_prose_is_not_doubted_but_json_and_tables_are(tmp_path):
    text = ["# A title, of sorts,,", '  "a,b,c,d"\t', '{"quoted": "in a manual"}', "a\0b c d e"]
    assert count(build(tmp_path / "f", text, *WORDS), stdin=lines(text)) == len(text)
    for data in (b"\n// note\n" + as_jsonl(["a"]), b'[{"text": "a"}]', b'[\n{"text": "a"}\n]'):
        assert "--field NAME" in refuse(tmp_path, data, *WORDS)
    for header in (b"id,question", b'"q"\t"a"'):
        assert "--column NAME" in refuse(tmp_path, header + b"\n1,a b c d e\n", *WORDS)
    (tmp_path / "t.csv").write_bytes(as_csv(text[:1]))
    assert b"--column NAME" in run("query", tmp_path / "f", tmp_path / "t.csv", status=2).stderr
    assert count(tmp_path / "f", "--format", "lines", stdin=lines(text[2:])) == 2


def test_long_records_work_up_to_the_limit(tmp_path, serve):
    daemon = serve("--data-dir", tmp_path / "data", "--engine", "cpu")
    target = reserve(daemon, "f", "KEYS", "words:13")
    long = lines([prose(0, 5), "- " * 2_200_000 + prose(0, 30)])  # digests for two requests
    run("add", *target, stdin=long)
    assert count(*target, "--min-share", 1, stdin=long) == 2
    said = refuse(tmp_path, b"a b c d e\n" + b"x" * (64 * 2**20 + 1), *WORDS)
    assert "line 2: " in said and "limit of 64" in said


def test_a_full_filter_names_the_line(tmp_path):
    path = build(tmp_path / "f", [], *WORDS, "--capacity", 25)
    text = lines([prose(0, 22), "short", "", prose(100, 22), prose(200, 22)])
    assert b"line 5: " in run("add", "--filter", path, stdin=text, status=1).stderr


def test_options_that_do_not_fit_are_refused(tmp_path):
    words, text = build(tmp_path / "w", [], *WORDS), build(tmp_path / "t", [])
    for args, cause in [
        (["build", "-o", tmp_path / "f", "--keys", "words"], b"words:N"),
        (["query", words, "--keys", "words:8"], b"holds words:13 keys, not words:8"),
        (["query", words, "--min-share", 80], b"from 0 to 1"),
        (["query", text, "--min-hits", 2], b"need words:N"),
        (["add", "--filter", words, "--print-new"], b"filterd dedup"),
    ]:
        assert cause in run(*args, status=2).stderr


def test_the_span_survives_every_copy_and_is_never_mixed(tmp_path, serve):
    texts = [prose(0, 20), prose(50, 20)]
    a, b = (build(tmp_path / t[:3], [t], *WORDS, "--capacity", 99) for t in texts)
    other = build(tmp_path / "other", [], "--keys", "words:8", "--error", 1e-9, "--capacity", 99)
    both = tmp_path / "both"
    assert b"words:13 and words:8" in run("merge", a, other, "-o", both, status=1).stderr
    run("merge", a, b, "-o", both)

    options = ("--data-dir", tmp_path / "data", "--engine", "cpu")
    daemon = serve(*options)
    run("push", "--server", daemon.address, "pushed", both)
    done = run("push", "--server", daemon.address, "pushed", other, "--force", status=1)
    assert b"has words:13 keys, but the new filter has words:8" in done.stderr
    run("add", *reserve(daemon, "logged", "KEYS", "words:13", kind="CUCKOO"), stdin=lines(texts))
    daemon.kill()
    assert b"is sound" in run("check", tmp_path / "data").stdout
    daemon = serve(*options)
    for name in ("pushed", "logged"):
        run("pull", "--server", daemon.address, name, tmp_path / name)
        assert info(tmp_path / name)["key_type"] == "words:13"
        assert count(tmp_path / name, "--min-share", 1, stdin=lines(texts)) == 2


def test_single_keys_are_refused_but_digests_are_not(call):
    for name, kind in [("b", "BLOOM"), ("c", "CUCKOO")]:
        call("FD.RESERVE", name, kind, "CAPACITY", 99, "ERROR", 1e-6, "KEYS", "words:13")
    text, digest = prose(0, 13).encode(), bytes(range(8))
    offsets = struct.pack("<2I", 0, len(text))
    commands = [(f"BF.{verb}", "b", text) for verb in ("ADD", "MADD", "EXISTS", "MEXISTS")]
    commands += [(f"CF.{verb}", "c", text) for verb in ("ADD", "ADDNX", "EXISTS", "DEL", "COUNT")]
    for command in ("FD.MADD", "FD.MEXISTS"):
        commands += [(command, "b", "WIDTH", 8, digest), (command, "b", "OFFSETS", offsets, text)]
    for command in commands:
        with pytest.raises(ReplyError, match="RECORDS"):
            call(*command)
    assert call("FD.MADD", "b", "KEYS", "words:13", "DIGESTS", digest) == b"\1"
    assert call("FD.MEXISTS", "b", "DIGESTS", digest) == b"\1"
    with pytest.raises(ReplyError, match="^WRONGKEYS"):
        call("FD.MEXISTS", "b", "KEYS", "words:12", "DIGESTS", digest)
