"""How much `plumber trace` slows a program, and whether its own memory grows with time."""

import collections
import signal
import time

import harness
import tracing
from markdown_table import print_table

RATES = 1_000, 10_000, 1_000_000
BUDGET = 10  # percent


def progress(target, seconds):
    """The rounds, time and CPU time of so long a wait."""
    before = target.send("count")
    time.sleep(seconds)
    return collections.Counter({name: value - before[name]
                                for name, value in target.send("count").items()})


def memory(process):
    """Leaves out the ring, whose size is fixed."""
    return f"{int(harness.proc_fields(process.pid)['RssAnon'].split()[0]) / 1024:.1f} MiB"


def measure(rate, seconds):
    with harness.Target(harness.build("paced.c"), str(rate)) as target:
        alone = progress(target, seconds / 5)
        with harness.spawn_plumber("trace", *target.source, "--json", "--verbose",
                                   "--max-overhead", f"{BUDGET}%", bufsize=0) as tracer:
            try:
                tracer.stderr.readline()
                traced, early_memory = progress(target, seconds / 10), memory(tracer)
                traced += progress(target, seconds * 9 / 10)
                late_memory = memory(tracer)
            finally:
                tracer.send_signal(signal.SIGINT)
            watch = tracing.report_of(harness.finish(tracer))["watch"]
        alone += progress(target, seconds / 5)
    speed = alone["rounds"] / alone["time"]
    # Unlike the slowdown, this hardly depends on what else the machine is doing.
    in_probes = traced["cpu"] - traced["rounds"] * alone["cpu"] / alone["rounds"]
    return [f"{speed * 1e9:,.0f}", f"{speed * traced['time'] / traced['rounds'] - 1:.1%}",
            f"{in_probes / traced['time']:.1%}",
            f"{watch['overhead']:.1%}", f"{watch['bursts']}", f"{watch['allocations']:,}",
            early_memory, late_memory]


def report(seconds):
    print(f"\nTracing for {seconds:g} s with a budget of {BUDGET}%\n")
    print_table(["Allocations a second", "Slowdown", "Time in probes", "Estimated slowdown",
                 "Bursts", "Allocations seen",
                 f"Memory at {seconds / 10:g} s", f"At {seconds:g} s"],
                [measure(rate, seconds) for rate in RATES])
