"""Every form of a key is the key that BF.* and `filterd build` mean, or is refused."""

import hashlib
import io
import itertools
import random
import sys
import tracemalloc
import uuid
from collections.abc import Iterator

import filterd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness import ReplyError, run

WORDS = ["oak", "ash tree", "", "Ünïcödé 🌳", "x" * 300, "a\r\nb", "7"]
DIGESTS = [hashlib.sha1(b"%d" % i).digest() for i in range(5)] + [
    b"\xfe" * 18 + bytes(2),
    bytes(20),
]


@pytest.fixture(params=["daemon", "in process"])
def make(request, client, raw):
    """Makes an empty filter of a key type."""
    if request.param == "daemon":
        return lambda **more: client.reserve(str(raw("DBSIZE")), 1000, 1e-8, **more)
    pytest.importorskip("filterd_native", reason="this build has no Python extension")
    return lambda **more: filterd.create(1000, 1e-8, **more)


def sliced(values, type):
    return pa.array([values[-1]] * 3 + values + [None], type)[3:-1]


def chunked(values, type):
    return pa.chunked_array(
        [sliced(values[:2], type), pa.array([], type), sliced(values[2:], type)]
    )


def arrow_forms(values, *types):
    for type in types:
        yield from (pa.array(values, type), sliced(values, type), chunked(values, type))
    yield pa.array(values[::-1] + values, types[0]).dictionary_encode()[len(values) :]
    yield chunked(values, types[0]).dictionary_encode()


def text_forms(words):
    encoded = [word.encode() for word in words]
    yield from (words, tuple(words), iter(words), encoded, list(map(bytearray, encoded)))
    for dtype in ("U", ">U400", object, np.dtypes.StringDType()):
        yield np.array(words, dtype)
    yield from (np.array(encoded), np.array(encoded, "S400"), np.repeat(np.array(words), 2)[::2])
    yield from arrow_forms(words, pa.string(), pa.large_string(), pa.string_view())
    yield from arrow_forms(encoded, pa.binary(), pa.large_binary(), pa.binary_view())
    for type in (pa.string_view(), pa.binary_view()):
        yield pa.DictionaryArray.from_arrays(range(len(words)), pa.array(words, type))
    for dtype in (object, "string[python]", "string[pyarrow]", "category"):
        yield pd.Series(words, dtype=dtype)
    yield from (pl.Series(["", *words])[1:], pl.Series(words, dtype=pl.Categorical))
    yield pl.Series(encoded)


def binary_forms(keys):
    data, width = b"".join(keys), len(keys[0])
    rows = np.frombuffer(data, np.uint8).reshape(-1, width)
    yield from (keys, np.frombuffer(data, f"V{width}"), rows, np.asfortranarray(rows))
    yield from arrow_forms(keys, pa.binary(width), pa.binary())


def check_forms(client, raw, key_type, texts, forms):
    """BF.MADD adds every other key, from its text."""
    keys = client.reserve(f"{key_type}{raw('DBSIZE')}", 1000, 1e-9, key_type=key_type)
    raw("BF.MADD", keys.name, *texts[::2])
    targets = [keys]
    if filterd._native.core:
        targets.append(filterd.create(1000, 1e-9, key_type=key_type))
        for text in texts[::2]:
            targets[1].add(text)
    for form in forms:
        copies = itertools.tee(form) if isinstance(form, Iterator) else [form] * 2
        for target, copy in zip(targets, copies, strict=False):
            present = target.contains(copy)
            assert present.dtype == bool
            assert present.tolist() == [i % 2 == 0 for i in range(len(texts))], form


@pytest.mark.parametrize("words", [WORDS, WORDS[:3], ["ab", "cd", "ef"]])
def test_text_in_any_form(client, raw, words):
    check_forms(client, raw, "text", words, text_forms(words))


def test_binary_text_keys_keep_their_nuls(client, raw):
    check_forms(client, raw, "text", DIGESTS, binary_forms(DIGESTS))
    with pytest.raises(ValueError, match="padding or data"):
        client.filter("text0").contains(np.array(DIGESTS))


def test_a_digest_that_looks_like_padded_text_is_not_stripped(client):
    digests = [b"\x9c\xff\x01\xe2", b"k~7\0"]
    target = client.reserve("f", 100, 1e-9)
    target.add(digests)
    with pytest.raises(ValueError, match="padding or data"):
        target.contains(np.array(digests))


def test_hex_in_any_form_and_case(client, raw):
    digits = [digest.hex() for digest in DIGESTS]
    forms = [*text_forms(digits), *text_forms([text.upper() for text in digits])]
    check_forms(client, raw, "hex", digits, [*forms, *binary_forms(DIGESTS), np.array(DIGESTS)])


def test_hex_with_a_prefix_and_as_uuids(client, raw):
    digits = [digest[:16].hex() for digest in DIGESTS]
    prefixed, uuids = [f"0x{text}" for text in digits], [str(uuid.UUID(text)) for text in digits]
    mixed = [(uuids, digits, prefixed)[i % 3][i].upper() for i in range(len(digits))]
    for texts in (prefixed, uuids, mixed):
        check_forms(client, raw, "hex", digits, text_forms(texts))
        check_forms(client, raw, "hex", texts, [digits])


def test_integers_with_a_plus_or_a_point(client, raw):
    texts = ["+17", "18.0", "-3.00", "+40.0", "9007199254740991.0", "6", f"+{2**64 - 1}"]
    numbers = [17, 18, -3, 40, 2**53 - 1, 6, -1]
    check_forms(client, raw, "int", numbers, text_forms(texts))
    check_forms(client, raw, "int", texts, [numbers])


def near_key(rng, key_type):
    """A key in one of its spellings, or that with a few characters wrong."""
    if key_type == "hex":
        digits = rng.randbytes(16).hex()
        text = rng.choice([digits, f"0x{digits}", str(uuid.UUID(digits))])
        text = rng.choice([text, text.upper()])
    else:
        number = rng.choice([0, 100, 2**53, 2**63, 2**64]) + rng.randint(-2, 2)
        text = rng.choice(["", "+", "-", "0"]) + str(number) + rng.choice(["", "", ".0", ".000"])
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        at = rng.choice([0, 1, 8, len(text) - 1, len(text), rng.randrange(len(text) + 1)])
        text = (
            text[:at]
            + rng.choice(["", *"0019aexX-+._ \n\0\u0663"])
            + text[at + rng.randint(0, 1) :]
        )
    return text


@pytest.mark.parametrize("key_type", ["hex", "int"])
def test_python_and_the_daemon_take_and_refuse_the_same_spellings(client, raw, key_type):
    rng, taken = random.Random(12), []
    target = client.reserve("f", 10_000, 1e-8, key_type=key_type, kind="cuckoo")
    if key_type == "hex":
        target.add([bytes(16)])
    for text in (near_key(rng, key_type) for _ in range(1000)):
        try:
            raw("CF.ADD", "f", text)
        except ReplyError:
            with pytest.raises(ValueError):
                target.contains([text])
        else:
            taken.append(text)
    assert 200 < len(taken) < 800
    assert target.delete(taken).all()
    assert not target.contains(taken).any()


@pytest.mark.parametrize("code", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_integers_of_any_width_sign_and_order(client, raw, code):
    limits = np.iinfo(code)
    numbers = [limits.min, 1, limits.max, 2, limits.min + 3, limits.max - 1, 100]
    forms = [np.array(numbers, order + code) for order in "<>"]
    forms += [numbers, list(forms[0]), np.array(numbers[::-1], code)[::-1]]
    forms += arrow_forms(numbers, pa.from_numpy_dtype(np.dtype(code)))
    forms += text_forms(list(map(str, numbers)))
    check_forms(client, raw, "int", numbers, forms)


def test_a_list_that_no_numpy_type_holds(client, raw):
    numbers = [-5, 2**63 + 2, 2**63 + 1, 2**64 - 2, 2**64 - 1]
    check_forms(client, raw, "int", numbers, [numbers, np.array(numbers, object)])


@pytest.mark.parametrize(
    ("key_type", "keys", "message"),
    [
        ("int", np.array([1.0]), "float64 values"),
        ("int", np.array([True]), "bool values"),
        ("int", np.array([1], "M8[s]"), "datetime64"),
        ("int", pa.array([1.0]), "double values"),
        ("int", [1, 2.0], "float, int"),
        ("int", [True], "bool"),
        ("int", [0, 2**64], r"keys\[1\] is not from"),
        ("int", [-(2**63) - 1], r"keys\[0\] is not from"),
        ("int", ["1", "1_0"], r"(keys\[1\]|key 2).*not a decimal"),
        ("int", ["1", "17.5"], r"(keys\[1\]|key 2).*not a decimal"),
        ("int", [f"{2**53}.0"], "rounded"),
        ("int", [bytes(8)], "not a decimal"),
        ("int", np.zeros((2, 2), int), "one dimension"),
        ("int", np.ma.array([1, 2], mask=[0, 1]), "masked"),
        ("int", pa.array([1, None]), "null"),
        ("text", pa.chunked_array([["a"], ["b", None]]), "null"),
        ("text", pa.DictionaryArray.from_arrays([0, 1], ["a", None]), "null"),
        ("text", pa.array([["a"]]), "list"),
        ("text", ["a", None], "NoneType"),
        ("text", ["\ud800"], "surrogate"),
        ("text", np.zeros(2, "i4,i4"), "cannot be keys"),
        ("text", np.arange(3), "has text keys"),
        ("text", memoryview(b"oak"), "single key"),
        ("text", io.StringIO("oak\n"), r"line ends.*read\(\).splitlines"),
        ("text", io.BytesIO(b"oak\n"), "line ends"),
        ("text", ["a", b"b"], "bytes, str"),
        ("text", pd.Series(["a", None], dtype=object), "null"),
        ("text", pd.Series(["a", None]), "null"),
        ("text", pl.Series(["a", None]), "null"),
        ("text", 7, "has text keys"),
        ("int", True, "bool"),
        ("int", 2**64, "is not from"),
        ("int", pd.Series([1, None], dtype="Int64"), "null"),
        ("int", pl.Series([1, None]), "null"),
        ("int", [uuid.UUID(int=1)], "not a decimal"),
        ("hex", [1], "has hex keys"),
        ("hex", ["abcd", "abcg"], r"(keys\[1\]|key 2).*not hex"),
        ("hex", ["abcd", "ab", "abcdef"], "one length|keys have 4"),
        ("hex", ["abc", "def"], "even number"),
        ("hex", [""], "empty|0 hex digits"),
        ("hex", [b"abcd"], "digits or binary"),
        ("hex", [b"0xab"], "digits or binary"),
    ],
)
def test_a_misfit_is_refused_before_anything_is_added(make, key_type, keys, message):
    target = make(key_type=key_type)
    for call in (target.contains, target.add):
        with pytest.raises((TypeError, ValueError), match=message):
            call(keys)
    assert target.info().keys == 0


def test_one_key_gets_a_bool(make):
    for key_type, keys in [
        ("text", ["oak", b"ash", bytearray(b"elm"), np.str_("fir"), ""]),
        ("int", [7, -1, 2**63, np.uint8(9), "12"]),
        ("hex", ["ab" * 16, bytes(16), uuid.UUID(int=1)]),
    ]:
        target = make(key_type=key_type, kind="cuckoo")
        for key in keys:
            assert key not in target and target.add(key) is True
            assert key in target and target.contains(key) is True and target.contains([key])[0]
            assert target.delete(key) is True and target.contains(key) is False
        with pytest.raises(TypeError):
            keys in target  # noqa: B015


@pytest.mark.parametrize("key_type", ["text", "hex"])
def test_a_uuid_is_the_key_that_it_spells(make, key_type):
    uuids = [uuid.UUID(bytes=digest[:16]) for digest in DIGESTS]
    target = make(key_type=key_type)
    target.add([str(each) for each in uuids[::2]])
    arrow = pa.array([each.bytes for each in uuids[:1] + uuids], pa.uuid())[1:]
    for form in (uuids, arrow, pd.Series(uuids), pl.Series(uuids, dtype=pl.Object)):
        assert target.contains(form).tolist() == [i % 2 == 0 for i in range(len(uuids))]


@pytest.mark.parametrize("has_arrow", [True, False])
def test_series_are_neither_padded_nor_taken_for_floats(make, monkeypatch, has_arrow):
    words = ["a\0", "x" * 100_000, *map(str, range(500))]
    series, with_null, target = pl.Series(words), pd.Series([1, None], dtype="Int64"), make()
    if not has_arrow:
        monkeypatch.setitem(sys.modules, "pyarrow", None)
    tracemalloc.start()
    target.add(series)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5e6
    assert target.contains(words).all() and "a" not in target
    with pytest.raises((TypeError, ValueError), match="null"):
        make(key_type="int").add(with_null)


def test_a_window_may_be_a_numpy_number(make):
    assert make(window_seconds=np.int64(60)).info().window_seconds == 60
    with pytest.raises(ValueError, match="whole number"):
        make(window_seconds=0.5)


def test_digests_of_another_length_are_refused(client):
    target = client.reserve("f", 100, 1e-6, key_type="hex")
    target.add([hashlib.sha256().digest()])
    md5 = hashlib.md5().hexdigest()
    for keys in ([md5], [md5.encode()], [bytes.fromhex(md5)]):  # the second has 32 bytes too
        with pytest.raises(ValueError, match="16 bytes, but the filter's hex keys have 32"):
            target.contains(keys)


def test_no_keys_give_no_answers(client):
    target = client.reserve("f", 100, 1e-6, key_type="hex")
    for keys in ([], np.array([]), pa.chunked_array([], pa.string())):
        assert target.add(keys).shape == target.contains(keys).shape == (0,)
        assert target.add_groups(keys, [0, 0]).added.tolist() == [True]


def test_large_arrow_chunks_are_answered_in_order(client):
    numbers = np.arange(60_000)
    for key_type, values in (("int", pa.array(numbers)), ("text", pa.array(numbers.astype(str)))):
        target = client.reserve(key_type, 60_000, 1e-9, key_type=key_type)
        target.add(values.filter(pa.array(numbers % 7 == 0)))
        chunks = pa.chunked_array([values[:20_001], values[20_001:]])
        assert np.array_equal(target.contains(chunks), numbers % 7 == 0)


@pytest.mark.parametrize("key_type", ["text", "hex", "int"])
def test_the_keys_of_a_built_file(client, shared_daemon, tmp_path, key_type):
    rng = random.Random(1)
    make = {
        "text": lambda: "".join(rng.choices("abcé木", k=rng.randint(20, 60))),
        "hex": lambda: rng.randbytes(16).hex().upper(),
        "int": lambda: rng.randrange(-(2**63), 2**64),
    }[key_type]
    keys = [make() for _ in range(1000)]
    lines = "".join(f"{key}\n" for key in keys[:500]).encode()
    run("build", "--keys", key_type, "--error", 1e-9, "-o", tmp_path / "f", stdin=lines)
    run("push", "--server", shared_daemon.address, "f", tmp_path / "f")
    with filterd.Client(port=shared_daemon.port, request_bytes=999) as small:
        assert small.filter("f").contains(keys).tolist() == [True] * 500 + [False] * 500
