"""Bases go to the card uncut. However they arrive and whoever answers, a record's counts are those
of its k-mers, which Python makes here and asks for as integers of a twin filter."""

import itertools
import random
import re
import struct
import time

import pytest
from harness import TIMEOUT_S, encode
from test_gpu import wait_for_placement

CODES = str.maketrans("ACTUGactug", "0122301223")
COMPLEMENTS = str.maketrans("0123", "2301")
GENOME = "".join(random.Random(5).choices("ACGT", k=20_000))


def kmers(record, span):
    for run in re.findall("[ACGTUacgtu]+", record):
        codes = run.translate(CODES)
        for window in (codes[at : at + span] for at in range(len(run) - span + 1)):
            key = min(int(window[::-1], 4), int(window.translate(COMPLEMENTS), 4))
            yield struct.pack("<Q", key)


def records(items, lead=""):
    offsets = itertools.accumulate(map(len, items), initial=len(lead))
    packed = struct.pack(f"<{len(items) + 1}I", *offsets)
    return "RECORDS", packed, (lead + "".join(items)).encode("latin-1")


def make_reads(chance, span):
    """Neighbours in the genome, so that a window across two of them would be a hit."""
    reads, at = [], 0
    for size in [0, 1, span - 1, span, span + 1, 63, 64, 65, 150, 150, 0, 0, 700] * 3 + [0]:
        read, at = GENOME[at : at + size], at + size
        if chance.random() < 0.3:
            read = "".join(chance.choices("ACGTacguN\n\xc1", [20] * 8 + [1] * 3, k=size))
        reads.append(read)
    return reads


def prepare(client, twin, kind, error, span):
    shape = [kind, "CAPACITY", 20_400, "ERROR", error, "NONSCALING", "KEYS"]
    client("FD.RESERVE", "f", *shape, f"kmers:{span}")
    client("FD.MADD", "f", *records([GENOME]))
    twin("FD.RESERVE", "twin", *shape, "int")
    twin("FD.MADD", "twin", "WIDTH", 8, b"".join(kmers(GENOME, span)))


def counts(twin, read, span):
    keys = b"".join(kmers(read, span))
    hits = int.from_bytes(twin("FD.MEXISTS", "twin", "WIDTH", 8, keys), "little").bit_count()
    return struct.pack("<II", hits, len(keys) // 8)


def make_requests(twin, span, chance):
    """With their replies. The large ones span slabs, one in short records and one in a long."""
    reads = make_reads(chance, span)
    reply = b"".join(counts(twin, read, span) for read in reads)
    unit = GENOME[:3000] + "".join(chance.choices("ACGT", k=2000)) + "N"
    hits, n_keys = struct.unpack("<II", counts(twin, unit, span))
    return [
        (records(reads), reply),
        (records(reads * 70), reply * 70),
        (records([unit * 60, *reads]), struct.pack("<II", hits * 60, n_keys * 60) + reply),
        (records(reads * 10, lead="ACGT"), reply * 10),
        (records([]), b""),
        (records(["", ""]), bytes(16)),
        (records(reads[8:9]), reply[64:72]),
    ]


def send_in_pieces(client, requests, chance):
    """Between lookups of words, which may not share a slab with bases."""
    words = encode("FD.MEXISTS", "f", "DIGESTS", bytes(64))
    data = b"".join(encode("FD.MEXISTS", "f", *request) + words for request, _ in requests)
    while data:
        size = chance.choice([1, 2, 30, 33, 700, 9000, 9000, 300_000])
        client.socket.sendall(data[:size])
        data = data[size:]
        time.sleep(0.0005)
    for _, reply in requests:
        assert client.read() == reply
        assert client.read() in (b"\0", b"\xff")


def ask_until_answered_by(engine, client, request, reply):
    n_keys = sum(n for _, n in struct.iter_unpack("<II", reply))
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        before = int(client.info()[f"keys_{engine}"])
        assert client("FD.MEXISTS", "f", *request) == reply
        if int(client.info()[f"keys_{engine}"]) - before == n_keys:
            return
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("kind", "error", "span", "options", "placement"),
    [
        ("BLOOM", 1e-2, 31, ["--engine", "cpu"], "cpu"),
        ("BLOOM", 1e-2, 31, [], "mirror"),
        ("CUCKOO", 1e-3, 32, ["--memory", "managed"], "managed"),
        ("BLOOM", 1e-4, 12, ["--memory", "pinned"], "pinned"),
        ("BLOOM", 1e-3, 32, ["--gpu-memory", "30KiB"], "sieve"),
        ("CUCKOO", 1e-6, 21, ["--gpu-memory", "30KiB"], "sieve"),
    ],
)
def test_every_placement_counts_each_records_kmers(
    on_card, daemon, kind, error, span, options, placement
):
    client, twin, chance = on_card(*options).connect(), daemon.connect(), random.Random(span)
    prepare(client, twin, kind, error, span)
    wait_for_placement(client, placement)
    requests = make_requests(twin, span, chance)
    send_in_pieces(client, requests, chance)
    ask_until_answered_by("cpu" if placement == "cpu" else "gpu", client, *requests[1])


def test_after_a_fault_the_cpu_cuts_what_the_card_had(on_card, daemon, tmp_path):
    client = on_card(fault_file=tmp_path / "fault").connect()
    twin = daemon.connect()
    prepare(client, twin, "BLOOM", 1e-3, 31)
    wait_for_placement(client, "mirror")
    requests = make_requests(twin, 31, random.Random(1))
    ask_until_answered_by("gpu", client, *requests[1])
    (tmp_path / "fault").touch()
    for request, reply in requests[1:]:
        assert client("FD.MEXISTS", "f", *request) == reply
    assert client.info()["gpu_state"] == "faulted"


def test_a_stream_of_bases_that_breaks_gets_an_error_in_place_of_its_counts(on_card):
    daemon = on_card()
    client = daemon.connect()
    prepare(client, client, "BLOOM", 1e-3, 31)
    client.socket.sendall(encode("FD.MEXISTS", "f", *records([GENOME] * 20))[:-2] + b"AC")
    assert "does not end where" in str(client.read())
    n_keys = len(GENOME) - 30
    reply = daemon.connect()("FD.MEXISTS", "f", *records([GENOME] * 20))
    assert reply == struct.pack("<II", n_keys, n_keys) * 20
