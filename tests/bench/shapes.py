"""Targets of unusual shapes: what a scan of each costs, beside what plumber expected of it."""

import collections
import json
import re
import statistics
import sys

import harness
from markdown_table import print_table
from speed import HERE, LEAKS, MIB, SMALL_BLOCKS, Heap, check_report, goal, hardware

GROWTH_GOAL = 1.5
UNITS = {"ms": 1e-3, "s": 1, "bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

# `shape` is heap.c's. `scale` multiplies --blocks; with none, the heap itself is small.
Shape = collections.namedtuple("Shape", "title shape scale all_leaked", defaults=[0, False])
SHAPES = {
    "small": Shape("{:,} small blocks", "small", 1),
    "many": Shape("{:,} small blocks", "small", 10),
    "list": Shape("one list, {:,} deep", "list", 1),
    "two-way": Shape("a doubly linked list, {:,} deep", "two-way", 1),
    "pointers": Shape("{:,} blocks that are all pointers", "pointers", 1),
    "litter": Shape("{:,} leaks, each on its own", "small", 1, all_leaked=True),
    "lost": Shape("{:,} leaks in one tangle", "lost", 1),
    "lost-list": Shape("{:,} leaks in one list", "lost-list", 1),
    "buffers": Shape("4 GiB of big buffers", "buffers"),
    "threads": Shape("1,000 threads", "threads"),
    "mappings": Shape("60,000 mappings", "mappings"),
    "sparse": Shape("a sparse 1 TiB reservation", "sparse"),
}

# Seconds and bytes.
Cost = collections.namedtuple("Cost", "read time stall expected_stall rss expected_memory")


def figure(pattern, text):
    number, unit = re.search(pattern.format(r"([\d.]+) (\w+)"), text).groups()
    return float(number) * UNITS[unit]


def scan(heap):
    sample, output, notes = heap.measure(
        harness.build(HERE / "peak_memory.c", "-O2"), harness.PLUMBER, "-p", heap.pid, "--json",
        "--verbose", "--max-pause", "1m", status=1)
    check_report(heap, json.loads(output), "stop")
    return Cost(figure("read {} with", notes), sample.time, sample.stall,
                figure("{} for a plain stop", notes), int(notes.split()[-1]),
                figure("{} for tables", notes))


def measure(name, blocks, runs):
    shape = SHAPES[name]
    blocks = blocks * shape.scale or SMALL_BLOCKS
    live, leaks = (1, blocks) if shape.all_leaked else (blocks, LEAKS)
    print(f"measuring {name}", file=sys.stderr)
    with Heap(live, leaks=leaks, shape=shape.shape) as heap:
        return Cost(*map(statistics.median_low, zip(*(scan(heap) for _ in range(runs)))))


def cells(cost):
    return [f"{cost.read / MIB:,.0f} MiB", f"{cost.time:.3f} s", f"{cost.stall:.3f} s",
            f"{cost.expected_stall:.3f} s", f"{cost.rss / MIB:,.0f} MiB",
            f"{cost.expected_memory / MIB:,.0f} MiB"]


def growth(what, few, many):
    scale = SHAPES["many"].scale
    ratio = many / few / scale
    return goal(f"{what} per block, with {scale} times as many", f"{ratio:.2f}",
                f"at most {GROWTH_GOAL}", ratio <= GROWTH_GOAL)


def report(blocks, runs, names=SHAPES):
    costs = {name: measure(name, blocks, runs) for name in names}
    print(f"Medians of {runs} runs, each checked against what the target holds and has lost.\n"
          f"{hardware()}.\n")
    print_table(["", "Read", "Time", "Target stalled", "Estimate", "Peak RSS", "Estimate"],
                [[SHAPES[name].title.format(blocks * SHAPES[name].scale), *cells(cost)]
                 for name, cost in costs.items()])
    if {"small", "many"} <= costs.keys():
        few, many = costs["small"], costs["many"]
        print_table(["", "Measured", "Goal", "Met"],
                    [growth("time", few.time, many.time), growth("memory", few.rss, many.rss)])
