#!/usr/bin/python3
"""How quickly `plumber history` reads a year of five-minute samples, beside a bare parse."""

import argparse
import collections
import gzip
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.insert(0, str(HERE.parent / "e2e"))
import harness  # noqa: E402
from histories import DAY, MINUTE, owner, stamp  # noqa: E402
from markdown_table import print_table  # noqa: E402

INTERVAL = 5 * MINUTE
WEEK = 7 * DAY
GROWTH = 1000  # bytes a sample
NOISE = 50_000

MOST_RATIO, MOST_MEMORY, MOST_WEEK_SECONDS = 1.5, 200e6, 1

Cost = collections.namedtuple("Cost", "seconds cpu_seconds memory")


def real_record():
    """Of a Python interpreter, which fills the lists of types and owners."""
    script = "import ssl; print('ready', flush=True); input()"
    with harness.Target(sys.executable, "-c", script) as target:
        return harness.plumber("sample", *target.source, "--service", "shop", "--history", "-",
                               status=0).json()


def samples(record, end, days, restart_days):
    """Yields lines. The largest owner grows, and every size is noisy."""
    record["owners"][0] = owner("sessions", "@grows")
    record["memory"]["rss"] = "@grows"
    record["time"] = "@time"
    record["target"].update(started="@started", instance="@instance")
    template = json.dumps(record, separators=(",", ":")).replace("{", "{{").replace("}", "}}")
    template = re.sub(r'"@(\w+)"', r"{\1}", template)
    template, sizes = re.subn(r'"bytes":\d+', '"bytes":{}', template)

    chance = random.Random(1)
    for now in range(end - days * DAY + INTERVAL, end + 1, INTERVAL):
        started = end - ((end - now) // (restart_days * DAY) + 1) * restart_days * DAY
        yield template.format(
            *chance.choices(range(NOISE, 2 * NOISE), k=sizes), time=f'"{stamp(now)}"',
            started=f'"{stamp(started)}"', instance=f'"{started:016x}"',
            grows=(now - started) // INTERVAL * GROWTH + chance.randrange(GROWTH)).encode() + b"\n"


def write_plain(path, lines):
    with open(path, "wb") as file:
        file.writelines(lines)


def rotate(plain, path):
    """As logrotate would have left it, weekly and with `compress`."""
    per_week = WEEK // INTERVAL
    with open(plain, "rb") as source:
        left = sum(1 for _ in source)
        source.seek(0)
        live = min(left, per_week // 2)
        for age in range(-((live - left) // per_week), 0, -1):
            count = left - live - (age - 1) * per_week
            rotation = f"{path}.{age}.gz"
            with gzip.open(rotation, "wb", compresslevel=6) as file:
                for _ in range(count):
                    file.write(next(source))
            left -= count
            os.utime(rotation, (time.time() - left * INTERVAL,) * 2)
        path.write_bytes(source.read())


def cpu_of_children():
    times = os.times()
    return times.children_user + times.children_system


def measure(runs, *command):
    """The median times and the peak memory, and the output."""
    launcher = harness.build(HERE / "peak_memory.c")
    costs = []
    for _ in range(runs):
        start, cpu = time.monotonic(), cpu_of_children()
        done = subprocess.run([launcher, *command], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command[0]} failed: {done.stderr}")
        costs.append(Cost(time.monotonic() - start, cpu_of_children() - cpu, int(done.stderr)))
    return Cost(statistics.median(cost.seconds for cost in costs),
                statistics.median(cost.cpu_seconds for cost in costs),
                max(cost.memory for cost in costs)), done.stdout


def history(runs, path, count, *options):
    cost, output = measure(runs, harness.PLUMBER, "history", path, "--json", *options)
    series = json.loads(output)["series"]
    found = sum(each["samples"] for each in series)
    rate = series[0]["owners"][0]["bytes_per_second"] * INTERVAL
    if found != count or abs(rate / GROWTH - 1) > 0.01:
        sys.exit(f"plumber must find {count} samples and {GROWTH} bytes of growth in each, "
                 f"but found {found} and {rate}")
    return cost


def report(days, runs):
    """Returns whether the targets are met."""
    record = real_record()
    parser = harness.build(HERE / "bare_parse.c", "-O2", libs=["-ljansson"])
    count, end = days * DAY // INTERVAL, int(time.time())
    with tempfile.TemporaryDirectory(dir=harness.BUILD) as directory:
        plain, rotated = Path(directory, "plain.jsonl"), Path(directory, "rotated.jsonl")
        write_plain(plain, samples(record, end, days, days))
        print(f"{count} samples, {plain.stat().st_size / 1e6:.0f} MB\n")
        week = "--since", stamp(end - WEEK + 1)
        rotate(plain, rotated)

        floor, parsed = measure(runs, parser, plain)
        if int(parsed) != count:
            sys.exit(f"jansson parsed {parsed.strip()} lines of {count}")
        whole = {"one file": history(runs, plain, count),
                 "gzipped rotations": history(runs, rotated, count)}
        weeks = {f"{name}, `--since 7d`": history(runs, path, min(count, WEEK // INTERVAL), *week)
                 for name, path in (("one file", plain), ("gzipped rotations", rotated))}
        write_plain(plain, samples(record, end, days, 1))
        whole["one file, restarted daily"] = history(runs, plain, count)

    print_table(("reading", "time", "against jansson", "CPU time", "memory"),
                [(name, f"{cost.seconds:.2f} s", f"{cost.seconds / floor.seconds:.2f}",
                  f"{cost.cpu_seconds:.2f} s", f"{cost.memory / 1e6:.0f} MB")
                 for name, cost in {"a bare jansson parse": floor, **whole, **weeks}.items()])
    met = (all(cost.seconds <= MOST_RATIO * floor.seconds and cost.memory < MOST_MEMORY
               for cost in whole.values())
           and all(cost.seconds < MOST_WEEK_SECONDS for cost in weeks.values()))
    print(f"{'Met' if met else 'MISSED'}: at most {MOST_RATIO} times the bare parse, under "
          f"{MOST_MEMORY / 1e6:.0f} MB, and a week in under {MOST_WEEK_SECONDS} s.\n")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365, help="length of the history")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()
    return 0 if report(options.days, options.runs) else 1


if __name__ == "__main__":
    sys.exit(main())
