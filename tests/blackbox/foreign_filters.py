"""Small writers of RedisBloom's dumps and DCSO's files, and a server that hands the dumps out."""

import math
import socketserver
import struct
import threading

MASK = 2**64 - 1
MURMUR_64, MURMUR_32 = 0xC6A4A7935BD1E995, 0x5BD1E995


def murmur_64a(key: bytes, seed: int) -> int:
    value, n_whole = seed ^ len(key) * MURMUR_64 & MASK, len(key) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", key[:n_whole]):
        word = word * MURMUR_64 & MASK
        value = (value ^ (word ^ word >> 47) * MURMUR_64) * MURMUR_64 & MASK
    if key[n_whole:]:
        value = (value ^ int.from_bytes(key[n_whole:], "little")) * MURMUR_64 & MASK
    value = (value ^ value >> 47) * MURMUR_64 & MASK
    return value ^ value >> 47


def murmur_32(key: bytes, seed: int) -> int:
    value, n_whole = seed ^ len(key), len(key) // 4 * 4
    for (word,) in struct.iter_unpack("<I", key[:n_whole]):
        word = word * MURMUR_32 % 2**32
        value = (value * MURMUR_32 ^ (word ^ word >> 24) * MURMUR_32) % 2**32
    if key[n_whole:]:
        value = (value ^ int.from_bytes(key[n_whole:], "little")) * MURMUR_32 % 2**32
    value = (value ^ value >> 13) * MURMUR_32 % 2**32
    return value ^ value >> 15


class Dumped:
    """Has a `header()`, `tables`, and the `family` of commands that takes them."""

    def chunks(self, size: int = 500) -> list[tuple[int, bytes]]:
        pairs, cursor = [(1, self.header())], 1
        for table in self.tables:
            for at in range(0, len(table), size):
                chunk = bytes(table[at : at + size])
                pairs.append((cursor := cursor + len(chunk), chunk))
        return pairs

    def load(self, call, name: str) -> None:
        for pair in self.chunks():
            call(f"{self.family}.LOADCHUNK", name, *pair)


class Link:
    def __init__(self, capacity: int, error: float, is_rounded: bool = False):
        self.capacity, self.error, self.n_keys = capacity, error, 0
        self.per_key = -math.log(error) / math.log(2) ** 2
        self.k = math.ceil(self.per_key * math.log(2))
        self.n_bits = math.ceil(capacity * self.per_key / 64) * 64
        self.exponent = self.n_bits.bit_length() if is_rounded else 0
        self.table = bytearray((2**self.exponent if is_rounded else self.n_bits) // 8)

    def has(self, bits) -> bool:
        return all(self.table[bit // 8] >> bit % 8 & 1 for bit in bits)

    def put(self, bits) -> None:
        self.n_keys += 1
        for bit in bits:
            self.table[bit // 8] |= 1 << bit % 8


class Bloom(Dumped):
    family, type = "BF", b"MBbloom--"

    def __init__(self, keys, capacity=40, error=0.05, options=5):
        self.options = options
        self.links = [Link(capacity, error if options & 8 else error / 2, not options & 1)]
        for key in keys:
            self.add(key)

    @property
    def tables(self):
        return [link.table for link in self.links]

    def bits(self, link: Link, key: bytes):
        murmur, seed = (murmur_64a, MURMUR_64) if self.options & 4 else (murmur_32, 0x9747B28C)
        first = murmur(key, seed)
        step = murmur(key, first)
        return ((first + i * step & MASK) % (8 * len(link.table)) for i in range(link.k))

    def __contains__(self, key: bytes) -> bool:
        return any(link.has(self.bits(link, key)) for link in self.links)

    def add(self, key: bytes) -> None:
        if key in self:
            return
        if (last := self.links[-1]).n_keys == last.capacity:
            self.links.append(last := Link(2 * last.capacity, last.error / 2, last.exponent > 0))
        last.put(self.bits(last, key))

    def header(self) -> bytes:
        n_keys = sum(link.n_keys for link in self.links)
        header = struct.pack("<QIII", n_keys, len(self.links), self.options, 2)
        for link in self.links:
            header += struct.pack("<3Q", len(link.table), link.n_bits, link.n_keys)
            header += struct.pack("<2dI", link.error, link.per_key, link.k)
            header += struct.pack("<QB", link.capacity, link.exponent)
        return header


class Cuckoo(Dumped):
    """Moves no fingerprint: it grows when both buckets are full."""

    family, type = "CF", b"MBbloomCF"

    def __init__(self, keys, n_buckets=32, bucket_size=2, expansion=2):
        self.shape, self.n_keys = (n_buckets, bucket_size, expansion), len(keys)
        self.tables = [bytearray(n_buckets * bucket_size)]
        for key in keys:
            while not (empty := self.find(key, 0)):
                assert expansion > 0
                self.tables.append(bytearray(len(self.tables[-1]) * expansion))
            table, slot = empty[-1]
            table[slot] = murmur_64a(key, 0) % 255 + 1

    def find(self, key: bytes, wanted: int | None = None):
        value, size = murmur_64a(key, 0), self.shape[1]
        fingerprint = value % 255 + 1
        return [
            (table, slot)
            for table in self.tables
            for at in {h * size % len(table) for h in (value, value ^ fingerprint * MURMUR_32)}
            for slot in range(at, at + size)
            if table[slot] == (fingerprint if wanted is None else wanted)
        ]

    def __contains__(self, key: bytes) -> bool:
        return bool(self.find(key))

    def header(self) -> bytes:
        n_buckets, size, expansion = self.shape
        return struct.pack(
            "<4Q3H", self.n_keys, n_buckets, 0, len(self.tables), size, 20, expansion
        )


class Dcso(Link):
    def __init__(self, keys, capacity: int, error: float):
        super().__init__(capacity, error)
        self.n_bits = int(capacity * self.per_key)
        for key in keys:
            self.put(self.bits(key))

    def bits(self, key: bytes):
        value = 0xCBF29CE484222325
        for byte in key:
            value = value * 0x100000001B3 & MASK ^ byte
        value %= 2**64 - 59
        for _ in range(self.k):
            value = (value * (2**64 - 1469) & MASK) % (2**64 - 59)
            yield value % self.n_bits

    def __contains__(self, key: bytes) -> bool:
        return self.has(self.bits(key))

    def __bytes__(self) -> bytes:
        fields = 1, self.capacity, self.error, self.k, self.n_bits, self.n_keys
        return struct.pack("<QQdQQQ", *fields) + self.table


def as_reply(value) -> bytes:
    if isinstance(value, list):
        return b"*%d\r\n" % len(value) + b"".join(map(as_reply, value))
    if isinstance(value, bytes):
        return b"$%d\r\n%s\r\n" % (len(value), value)
    return b"*-1\r\n" if value is None else b":%d\r\n" % value


class Source(socketserver.TCPServer):
    """Answers what `filterd import` asks. `on_dump(name, cursor)` may write meanwhile.

    `filters` is the selected one of `databases`. `wrap` may put TLS on a connection.
    """

    def __init__(self, filters: dict[bytes, Dumped], ttls_ms: dict[bytes, int] | None = None):
        super().__init__(("127.0.0.1", 0), None)
        self.filters, self.ttls_ms, self.on_dump = filters, ttls_ms or {}, lambda name, cursor: None
        self.databases, self.n_other_keys, self.info = {0: filters}, 0, b""
        self.wrap = lambda request: request
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, _):
        self.filters = self.databases[0]
        with self.wrap(request) as request, request.makefile("rb") as stream:
            while line := stream.readline():
                sizes = (int(stream.readline()[1:]) for _ in range(int(line[1:])))
                request.sendall(as_reply(self.answer(*[stream.read(n + 2)[:-2] for n in sizes])))

    def state(self, name: bytes):
        return name, name in self.filters and self.filters[name].chunks()

    def answer(self, command: bytes, name: bytes = b"", *rest: bytes):
        held = self.filters.get(name)
        if command == b"SCAN":  # two pages, each with all the names
            names = [name for name, each in self.filters.items() if each.type == rest[-1]]
            return [b"7" if name == b"0" else b"0", names]
        if command == b"INFO":
            return self.info + b"".join(b"\r\ndb%d:keys=1" % number for number in self.databases)
        if command == b"SELECT":
            self.filters = self.databases[int(name)]
        if command == b"DBSIZE":
            return len(self.filters) + self.n_other_keys
        if command == b"TYPE":
            return held.type if held else b"none"
        if command == b"WATCH":
            self.watched = self.state(name)
        if command == b"EXEC":
            name = self.watched[0]
            return [self.ttls_ms.get(name, -1)] if self.watched == self.state(name) else None
        if command == b"CF.INFO":
            names = b"Number of buckets", b"Bucket size", b"Expansion rate", b"Max iterations"
            return [word for pair in zip(names, (*held.shape, 20), strict=True) for word in pair]
        if command.endswith(b".SCANDUMP"):
            self.on_dump(name, int(rest[0]))
            pairs = [] if held.family == "CF" and held.n_keys == 0 else held.chunks()
            return next(([*pair] for pair in pairs if pair[0] > int(rest[0])), [0, b""])
        return b"OK"
