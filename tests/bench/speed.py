"""Time, stall and memory on the heap of heap.c: plumber, a bare read, gcore and LeakSanitizer."""

import collections
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from markdown_table import print_table

HERE = Path(__file__).resolve().parent
LEAKS = 1000
SMALL_BLOCKS = 10_000
MIB = 2**20

# Seconds, seconds, bytes and blocks. What a tool does not have is None.
Sample = collections.namedtuple("Sample", "time stall rss leaks", defaults=[None] * 3)


class Heap:
    """A running heap.c."""

    def __init__(self, blocks, *flags, leaks=LEAKS, shape="graph", allocator="glibc",
                 compiler=None, env=()):
        program = harness.build(HERE / "heap.c", "-O2", *flags, compiler=compiler)
        self.allocator = allocator
        self.log = tempfile.TemporaryFile("a+")
        self.process = subprocess.Popen(
            [program, str(blocks), str(leaks), shape],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log, text=True,
            env={**os.environ, "LSAN_OPTIONS": "symbolize=0", **dict(env)})
        self.pid = self.process.pid
        self.held, self.lost = map(int, self.answer().split())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.log, self.process:
            self.process.kill()

    def answer(self):
        return self.process.stdout.readline() or sys.exit(f"heap.c ended: {self.errors()}")

    def seconds(self, command):
        print(command, file=self.process.stdin, flush=True)
        return int(self.answer()) / 1e9

    def errors(self):
        self.log.seek(0)
        return self.log.read()

    def bounds(self):
        maps = Path(f"/proc/{self.pid}/maps").read_text()
        pieces = re.findall(r"^(\w+)-(\w+) .*\[heap\]$", maps, re.MULTILINE)
        return int(pieces[0][0], 16), int(pieces[-1][1], 16)

    def measure(self, *command, status=0):
        """Runs a command against this heap. Returns a Sample, and all that it printed."""
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            self.seconds("stall")
            start = time.monotonic()
            process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
            _, ending, usage = os.wait4(process.pid, 0)
            sample = Sample(time.monotonic() - start, self.seconds("stall"), usage.ru_maxrss * 1024)
            process.returncode = os.waitstatus_to_exitcode(ending)
            output.seek(0)
            errors.seek(0)
            if process.returncode != status:
                sys.exit(f"{command[0]} exited with {process.returncode}: {errors.read()}")
            return sample, output.read(), errors.read()


def bare_read(heap):
    program = harness.build(HERE / "bare_read.c", "-O2")
    _, nanoseconds, _ = heap.measure(program, heap.pid, *map(hex, heap.bounds()))
    return Sample(int(nanoseconds) / 1e9)


def check_report(heap, report, capture):
    """Ends the benchmark unless the scan was of the kind asked for, and agrees with the target."""
    summary, scan = report["summary"], report["scan"]
    if (scan["allocators"][0], scan["capture"]) != (heap.allocator, capture):
        sys.exit(f"the scan must be of {heap.allocator}'s heap, by {capture}, but was {scan}")
    if summary["leaked"]["blocks"] != heap.lost or summary["reached"]["blocks"] < heap.held:
        sys.exit(f"{heap.lost} blocks are lost and {heap.held} held, but plumber found {summary}")


def plumber(heap, capture="stop"):
    flags = [] if capture == "stop" else ["--capture", capture]
    sample, output, _ = heap.measure(harness.PLUMBER, "-p", heap.pid, "--json", "--max-pause", "1m",
                                     *flags, status=1)
    check_report(heap, json.loads(output), capture)
    return sample._replace(leaks=heap.lost)


def plumber_by_fork(heap):
    return plumber(heap, "fork")


def owners(heap):
    sample, output, _ = heap.measure(harness.PLUMBER, "owners", "-p", heap.pid, "--json",
                                     "--max-pause", "1m")
    report = json.loads(output)
    largest, reached = report["owners"][0], report["summary"]["reached"]
    if largest["roots"][0]["name"] != "root" or largest["bytes"] < 0.99 * reached["bytes"]:
        sys.exit(f"`root` must hold nearly all of {reached}, but the largest is {largest}")
    return sample


def gcore(heap):
    # Not in /tmp, which may be in memory.
    with tempfile.TemporaryDirectory(dir=harness.BUILD) as directory:
        return heap.measure("gcore", "-o", f"{directory}/core", heap.pid)[0]


def leak_sanitizer(heap):
    heap.seconds("stall")
    seconds, stall = heap.seconds("lsan"), heap.seconds("stall")
    leaks = re.findall(r"SUMMARY: .* leaked in (\d+) allocation", heap.errors())[-1]
    return Sample(seconds, stall, leaks=int(leaks))


def median(tool, heap, runs):
    print(f"measuring {tool.__name__}", file=sys.stderr)
    columns = zip(*(tool(heap) for _ in range(runs)))
    return Sample(*(None if None in column else statistics.median_low(column)
                    for column in columns))


def cells(sample):
    return [f"{sample.time:.3f} s",
            "" if sample.stall is None else f"{sample.stall:.3f} s",
            "" if sample.rss is None else f"{sample.rss / MIB:,.0f} MiB",
            "" if sample.leaks is None else f"{sample.leaks:,}"]


def goal(name, figure, wanted, met):
    return [name, figure, wanted, "yes" if met else "NO"]


def hardware():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (f"{cpu}, {len(os.sched_getaffinity(0))} cores, {memory / 2**30:.0f} GiB, "
            f"Linux {os.uname().release}, {os.confstr('CS_GNU_LIBC_VERSION')}")


def report(blocks, runs, with_peers):
    with Heap(blocks) as heap:
        start, end = heap.bounds()
        floor, ours = median(bare_read, heap, runs), median(plumber, heap, runs)
        tree, forked = median(owners, heap, runs), median(plumber_by_fork, heap, runs)
        dump = median(gcore, heap, runs) if with_peers else None
    share = ours.rss / (end - start)
    samples = {"bare `process_vm_readv`, one thread": floor, "plumber": ours,
               "`plumber --capture fork`": forked}
    reads, stalled_reads = ours.time / floor.time, ours.stall / floor.time
    goals = [goal("plumber's time / the bare read", f"{reads:.2f}", "at most 3.5", reads <= 3.5),
             goal("plumber's stall / the bare read", f"{stalled_reads:.2f}", "at most 2",
                  stalled_reads <= 2),
             goal("plumber's peak RSS / the heap", f"{share:.1%}", "at most 12%", share <= 0.12)]
    slowdown, tree_share = tree.time / ours.time, tree.rss / (end - start)
    samples["`plumber owners`"] = tree
    goals += [goal("`owners`' time / `leaks`'", f"{slowdown:.1f}", "at most 4", slowdown <= 4),
              goal("`owners`' peak RSS / the heap", f"{tree_share:.1%}", "at most 40%",
                   tree_share <= 0.4)]

    if with_peers:
        with Heap(blocks, "-fsanitize=leak") as heap:
            check = median(leak_sanitizer, heap, runs)
        with Heap(SMALL_BLOCKS) as heap:
            # A child's peak RSS starts from its parent's, which is the larger here.
            small = median(plumber, heap, runs)._replace(rss=None)
        samples.update({"`gcore`": dump, "LeakSanitizer's check": check,
                        f"plumber on {SMALL_BLOCKS:,} blocks": small})
        speedup, stall = check.time / ours.time, forked.stall / dump.stall
        goals += [
            goal("LeakSanitizer's time / plumber's", f"{speedup:.1f}", "at least 10",
                 speedup >= 10),
            goal("the stall of `--capture fork` / `gcore`'s", f"1/{1 / stall:.0f}", "at most 1/50",
                 stall <= 1 / 50),
            goal("a small process", f"{small.time * 1e3:.0f} ms", "under 50 ms", small.time < 0.05),
        ]

    print(f"{blocks:,} live blocks and {LEAKS:,} leaked in {(end - start) / MIB:,.0f} MiB. "
          f"Medians of {runs} runs.\n{hardware()}.\n")
    print_table(["", "Time", "Target stalled", "Peak RSS", "Leaks"],
                [[name, *cells(sample)] for name, sample in samples.items()])
    print_table(["", "Measured", "Goal", "Met"], goals)
