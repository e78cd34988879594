"""Where the parts of a sound data.mdb lie. It shares no code with the library's own reader."""

import struct

PAGE = 4096
META_BYTES = 152
TRANSACTION_AT, FREE_ROOT_AT, MAIN_ROOT_AT = 144, 80, 128
NO_PAGE = 2**64 - 1


class Pages:
    def __init__(self, data):
        self.data = data
        self.meta = max(0, PAGE, key=lambda meta: self.number("Q", meta + TRANSACTION_AT))
        self.branches, self.leaves, self.free_pages = [], [], []
        self.values = {}  # (letter, serial, part): its byte range, and the leaf page that refers to it
        self.large = []  # the ranges of values with pages of their own, from the page's header on
        self._walk(self.number("Q", self.meta + MAIN_ROOT_AT), free=False)
        self._walk(self.number("Q", self.meta + FREE_ROOT_AT), free=True)

    def number(self, kind, at):
        return struct.unpack_from("<" + kind, self.data, at)[0]

    def _walk(self, number, free):
        if number == NO_PAGE:
            return
        start = number * PAGE
        branch = self.number("H", start + 10) == 1
        (self.free_pages if free else self.branches if branch else self.leaves).append(number)
        for slot in range(start + 16, start + self.number("H", start + 12), 2):
            node = start + self.number("H", slot)
            size, flags, key_bytes = struct.unpack_from("<IHH", self.data, node)
            if branch:
                self._walk(size, free)
                continue
            at = node + 8 + key_bytes
            key = None if free else struct.unpack_from(">cQB", self.data, node + 8)
            if flags:
                at = self.number("Q", at) * PAGE + 16
                self.large.append(range(at - 16, at if key and key[2] else at + size))
            if key:
                self.values[(key[0].decode(), *key[1:])] = range(at, at + size), number

    def find(self, letter, part=0):
        """The byte range and the leaf page of each matching value, oldest first."""
        return [found for key, found in self.values.items() if (key[0], key[2]) == (letter, part)]

    def metadata(self):
        """The ranges of everything but the steps themselves, by kind."""

        def whole(numbers):
            return [range(number * PAGE, (number + 1) * PAGE) for number in numbers]

        return {
            "meta pages": whole([0, 1]),
            "tree pages and their records": whole(self.branches + self.leaves),
            "the free list": whole(self.free_pages),
            "large records and page headers": self.large,
        }
