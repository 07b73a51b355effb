"""The heap of heap.c on each other allocator, as ratios to the same heap on glibc's."""

import ctypes.util
import shutil
import statistics
import sys

from markdown_table import print_table
from speed import LEAKS, Heap, Sample, cells, hardware, plumber

GOAL = 1.5
LIBRARIES = {"jemalloc": "jemalloc", "tcmalloc": "tcmalloc_minimal", "mimalloc": "mimalloc"}
ALLOCATORS = [*LIBRARIES, "musl"]


def start(allocator, blocks):
    if allocator == "musl" and shutil.which("musl-gcc"):
        return Heap(blocks, allocator=allocator, compiler="musl-gcc")
    if allocator in LIBRARIES and (library := ctypes.util.find_library(LIBRARIES[allocator])):
        return Heap(blocks, allocator=allocator, env={"LD_PRELOAD": library})
    sys.exit(f"{allocator} is not installed: run `make setup bench`")


def compare(base, other, runs):
    """Scans each in turn, so that both meet the same load. Returns the medians of each."""
    pairs = [(plumber(base), plumber(other)) for _ in range(runs)]
    return [Sample(*map(statistics.median_low, zip(*samples))) for samples in zip(*pairs)]


def report(blocks, runs, allocators=ALLOCATORS):
    rows = []
    with Heap(blocks) as base:
        for allocator in allocators:
            print(f"measuring {allocator}", file=sys.stderr)
            with start(allocator, blocks) as heap:
                glibc, ours = compare(base, heap, runs)
            ratios = [figure / standard for figure, standard in zip(ours[:3], glibc)]
            rows.append([allocator,
                         *(f"{cell} ({ratio:.2f})" for cell, ratio in zip(cells(ours), ratios)),
                         f"at most {GOAL}", "yes" if max(ratios) <= GOAL else "NO"])
    print(f"{blocks:,} live blocks and {LEAKS:,} leaked. Medians of {runs} runs, each beside one "
          f"on glibc's malloc, and the ratio to those.\n{hardware()}.\n")
    print_table(["", "Time", "Target stalled", "Peak RSS", "Goal", "Met"], rows)
