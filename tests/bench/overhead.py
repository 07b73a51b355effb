"""How much `plumber trace` slows a program, and whether its own memory grows with time."""

import signal
import time

import harness
import tracing
from markdown_table import print_table

RATES = 1_000, 10_000, 1_000_000
BUDGET = 10  # percent


def speed(target, seconds):
    before = target.send("count")
    time.sleep(seconds)
    after = target.send("count")
    return (after["rounds"] - before["rounds"]) * 1e9 / (after["time"] - before["time"])


def memory(process):
    """Leaves out the ring, whose size is fixed."""
    return f"{int(harness.proc_fields(process.pid)['RssAnon'].split()[0]) / 1024:.1f} MiB"


def measure(rate, seconds):
    with harness.Target(harness.build("paced.c"), str(rate)) as target:
        before = speed(target, seconds / 5)
        with harness.spawn_plumber("trace", *target.source, "--json", "--verbose",
                                   "--max-overhead", f"{BUDGET}%", bufsize=0) as tracer:
            try:
                tracer.stderr.readline()
                early, early_memory = speed(target, seconds / 10), memory(tracer)
                late, late_memory = speed(target, seconds * 9 / 10), memory(tracer)
            finally:
                tracer.send_signal(signal.SIGINT)
            watch = tracing.report_of(harness.finish(tracer))["watch"]
        alone = (before + speed(target, seconds / 5)) / 2
    return [f"{alone:,.0f}", f"{alone / (early / 10 + late * 9 / 10) - 1:.1%}",
            f"{watch['overhead']:.1%}", f"{watch['bursts']}", f"{watch['allocations']:,}",
            early_memory, late_memory]


def report(seconds):
    print(f"\nTracing for {seconds:g} s with a budget of {BUDGET}%\n")
    print_table(["Allocations a second", "Slowdown", "As plumber estimates it", "Bursts",
                 "Allocations seen", f"Memory at {seconds / 10:g} s", f"At {seconds:g} s"],
                [measure(rate, seconds) for rate in RATES])
