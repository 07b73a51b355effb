"""Each command beside `leaks` on the heap of heap.c, and the shell's answers once it is warm."""

import contextlib
import random
import statistics
import subprocess
import sys
import time
import types

import harness
import shells
from markdown_table import print_table
from speed import Heap, goal

ADDRESSES = 21
COMMANDS = ["info", "heap", "heap --blocks", "top", "shared", "block {}", "refs {}",
            "refs {} --depth 32", "refs --dangling", "pattern {} 4K", "graph {}", "why {}",
            "memory", "types", "check", "shell"]
WARM = ["block {}", "refs {}", "why {}"]


def seconds(heap, line, status=0):
    start = time.monotonic()
    harness.plumber(*line.split(), "-p", heap.pid, "--max-pause", "1m", stdout=subprocess.DEVNULL,
                    status=status)
    return time.monotonic() - start


def reached_blocks(heap, shell):
    """Addresses all over the heap, and so at every distance from the roots."""
    draw, found = random.Random(1), []
    while len(found) < ADDRESSES:
        block = shell.json(f"pattern {draw.randrange(*heap.bounds()):x} 8")["location"]["block"]
        if block and block["state"] == "reached":
            found.append(block["address"])
    return found


def warm_answer(shell, line, addresses):
    """The first answer, and the median and the slowest of the later ones."""
    times = []
    for address in addresses:
        start = time.monotonic()
        if address not in shell.text(line.format(address)):
            sys.exit(f"the shell did not answer {line.format(address)}")
        times.append(time.monotonic() - start)
    return times[0], statistics.median(times[1:]), max(times[1:])


def report(blocks, runs):
    with Heap(blocks) as heap:
        with contextlib.ExitStack() as stack:
            shell = shells.Session(types.SimpleNamespace(addCleanup=stack.callback),
                                   ["-p", heap.pid, "--max-pause", "1m"])
            addresses = reached_blocks(heap, shell)
            warm = {line: warm_answer(shell, line, addresses) for line in WARM}
        rows = []
        for line in COMMANDS:
            print(f"measuring {line.format('ADDR')}", file=sys.stderr)
            # In turn, so that both meet the same load.
            pairs = [(seconds(heap, "leaks", status=1), seconds(heap, line.format(address)))
                     for address in addresses[:runs]]
            leaks, own = map(statistics.median, zip(*pairs))
            rows.append(goal(f"`{line.format('ADDR')}`", f"{own:.2f} s ({own / leaks:.2f})",
                             "at most 2", own <= 2 * leaks))
    print_table(["Command", "Time (against `leaks`)", "Goal", "Met"], rows)
    print_table(["In the shell", "First", "Then: median", "Slowest", "Under 100 ms"],
                [[f"`{line.format('ADDR')}`", *(f"{each * 1e3:.1f} ms" for each in times),
                  "yes" if times[2] < 0.1 else "NO"] for line, times in warm.items()])
