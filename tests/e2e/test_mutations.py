"""Whatever has been written over an allocator's records, plumber neither crashes nor hangs."""

import bisect
import os
import random
import signal
import struct
import time

import cores
import harness
import holding
import test_busy
from cores import PAGE

WRITABLE = 2
WORD = struct.Struct("<Q")
PAGE_WORDS = struct.Struct(f"<{PAGE // WORD.size}Q")
ANY_ANSWER = (0, 1, 2, 3)


def written_pages(core):
    """The file offset, address and words of each."""
    for load in core.loads:
        for at in range(0, load.stored if load.flags & WRITABLE else 0, PAGE):
            offset = load.offset + at
            if core.data.count(0, offset, offset + PAGE) < PAGE:
                yield offset, load.address + at, PAGE_WORDS.unpack_from(core.data, offset)


def metadata_pages(core, blocks):
    """For each page, the file offset, address and value of its words that are in no block.

    The links in free blocks count as one more page.
    """
    starts = sorted(blocks)
    pages, links = [], []
    for offset, start, words in written_pages(core):
        pages.append([])
        for index, value in enumerate(words):
            if not value:
                continue
            address = start + WORD.size * index
            block = blocks[starts[bisect.bisect(starts, address) - 1]]
            if not 0 <= address - block.address < block.size:
                pages[-1].append((offset + WORD.size * index, address, value))
            elif address == block.address and block.state == harness.FREE:
                links.append((offset + WORD.size * index, address, value))
    return [page for page in (*pages, links) if page]


def mutate(rng, page):
    """Extremes, near misses, and the pointers that make loops."""
    offset, address, value = rng.choice(page)
    _, other_address, other_value = rng.choice(page)
    choices = (0, 1, -1, 1 << 47, rng.getrandbits(64), value ^ 1 << rng.randrange(64),
               value + rng.choice((-8, -1, 1, 8)), value | 0xffff << 16 * rng.randrange(4),
               address, address & -PAGE, other_address, other_value)
    return offset, value, rng.choice(choices) % (1 << 64)


@harness.any_allocator
@harness.libc_independent
class Mutations(harness.TestCase):
    timeout = 300

    def setUp(self):
        with test_busy.Busy(self.scratch(), test_busy.THREADS) as target:
            time.sleep(0.05)  # for its threads to make their caches
            target.tell(signal.SIGSTOP)
            harness.wait_until(lambda: holding.states(target.pid) == {"T"}, "it has stopped")
            self.path = target.snapshot()

    def test_lists_that_never_end(self):
        """In each record that starts a page and points into it, every null leads back to it."""
        core = cores.Core(self.path)
        with open(self.path, "r+b") as file:
            for offset, address, words in written_pages(core):
                if words[0] & -PAGE == address:
                    looped = b"".join(WORD.pack(word or address) for word in words)
                    os.pwrite(file.fileno(), looped, offset)
        harness.plumber("-c", self.path, status=ANY_ANSWER)

    def test_random_words(self):
        path = self.path
        pages = metadata_pages(cores.Core(path), cores.verdicts("-c", path, status=(0, 3)))
        noticed = 0

        with open(path, "r+b") as file:
            for seed in range(test_busy.repeats(30, in_matrix=60, soak=600)):
                rng = random.Random(seed)
                changes = [mutate(rng, rng.choice(pages)) for _ in range(4 << seed % 8)]
                for offset, _, value in changes:
                    os.pwrite(file.fileno(), WORD.pack(value), offset)
                with self.subTest(seed=seed):
                    command = ("leaks", "check", "memory")[seed % 3]
                    noticed += harness.plumber(command, "-c", path, status=ANY_ANSWER).status != 0
                for offset, value, _ in changes:
                    os.pwrite(file.fileno(), WORD.pack(value), offset)
        self.assertGreater(noticed, 0)


@harness.libc_independent
class MuslsTwoWalks(harness.TestCase):
    """--unaligned leaves out the quick way through a group."""

    def cells(self, path, *options):
        blocks = harness.plumber("-c", path, "--dump-blocks", *options, status=(0, 1, 3)).blocks()
        return {(block.address, block.size, block.state == harness.FREE)
                for block in blocks.values()}

    def test_they_agree_whatever_is_written_around_the_blocks(self):
        cores.require("musl-gcc")
        program = harness.build("random_program.c", compiler="musl-gcc", libs=())
        with cores.Dumpable(self.scratch(), "1", program=program) as target:
            target.send("play")
            path = target.snapshot()
        core, sound = cores.Core(path), self.cells(path)
        offsets = {address: offset for offset, address, _ in written_pages(core)}
        edges = [edge for address, size, free in sorted(sound) if not free
                 for edge in (*range(address - 4, address),
                              *range(address + size, address + size + 16))
                 if edge & -PAGE in offsets]

        for seed in range(test_busy.repeats(20, in_matrix=20, soak=500)):
            rng, data = random.Random(seed), bytearray(core.data)
            for edge in rng.sample(edges, 200):
                data[offsets[edge & -PAGE] + edge % PAGE] ^= 1 << rng.randrange(8)
            path.write_bytes(data)
            with self.subTest(seed=seed):
                found = self.cells(path)
                self.assertEqual(found, self.cells(path, "--unaligned"))
                self.assertNotEqual(found, sound)
