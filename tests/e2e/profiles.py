"""What the tests of heap profiles and stacks share: a known program, and readers of its files."""

import collections
import functools
import os
import re
import shutil
import subprocess
import unittest

import harness

Figures = collections.namedtuple("Figures", "blocks bytes allocated_blocks allocated_bytes")
FIGURES = r" *(\d+): +(\d+) \[ *(\d+): +(\d+)\] @"
NOT_ALLOWED = ("no_capability", "permission_denied", "probes_unavailable", "probes_unsafe")
OPTIMISED = ("-O2", "-fomit-frame-pointer")
# The target does little but allocate, which would be over any usual budget.
ANY_OVERHEAD = ("--max-overhead", "10000%")


def program(*flags, **options):
    return harness.build("profiled.c", *OPTIMISED, *flags, **options)


def tool(name):
    if not (path := shutil.which(name)):
        raise unittest.SkipTest(f"{name} is not installed")
    return path


def output_of(*command, **environment):
    return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace",
                          env={**os.environ, **environment}).stdout


@functools.cache
def obstacle():
    """Why no probe can be placed here, or None."""
    run = harness.plumber("trace", "--json", "--", program(), "keep=1")
    refused = run.status == 2 and run.json()["code"] in NOT_ALLOWED
    return run.json()["message"] if refused else None


class HeapProfile:
    """gperftools' text: the `total`, the figures of `stacks` by their pcs, and the `libraries`."""

    def __init__(self, text):
        table, libraries = text.split("\n\nMAPPED_LIBRARIES:\n")
        header, *rows = table.splitlines()
        self.total = Figures(*map(int, re.fullmatch(f"heap profile: {FIGURES} heapprofile",
                                                    header).groups()))
        self.stacks = []
        for row in rows:
            *figures, pcs = re.fullmatch(FIGURES + "((?: 0x[0-9a-f]+)+)", row).groups()
            self.stacks.append((Figures(*map(int, figures)), pcs.split()))
        assert self.total == tuple(sum(row[0][i] for row in self.stacks) for i in range(4)), text
        self.libraries = [line.split(maxsplit=5)[5] for line in libraries.splitlines()]


def read_folded(path):
    """Counts by stack, each a tuple of names from the outermost in."""
    lines = [line.rpartition(" ") for line in path.read_text().splitlines()]
    stacks = {tuple(stack.split(";")): int(count) for stack, _, count in lines}
    assert len(stacks) == len(lines), "a stack is listed twice"
    return stacks


def by_function(stacks):
    """The sum for each innermost function."""
    sums = collections.Counter()
    for stack, count in stacks.items():
        sums[stack[-1]] += count
    return sums


class ProfileCase(harness.TestCase):
    def setUp(self):
        if obstacle():
            self.skipTest(obstacle())
        self.directory = self.scratch()
        self.prefix = self.directory / "heap"

    def trace(self, options, *command, status=(0, 1, 3)):
        return harness.plumber("trace", *ANY_OVERHEAD, *options, "--", *command, status=status)

    def profiles(self):
        return [HeapProfile(path.read_text()) for path in sorted(self.directory.glob("*.heap"))]

    def folded(self, *command, options=()):
        path = self.directory / "folded"
        self.trace(["--heap-profile", self.prefix, "--folded", path, *options], *command)
        return read_folded(path)
