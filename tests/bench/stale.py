"""How many leaks planted in mid-run each daemon gives up, and how many stale pointers hide."""

import collections
import sys
import time
import unittest

import harness
from daemons import servers, witness
from markdown_table import print_table

LEAKS_PER_PROCESS = 1000
PLANTING_SECONDS = 5
ROUNDS = 300

ORIGINS = {witness.DROPPED: "`malloc`, then dropped", witness.UNFREED: "its own `free` skipped"}
LEAKED, STALE, MAYBE, REACHED = VERDICTS = (
    "LEAKED", "MAYBE_LEAKED, stale link", "MAYBE_LEAKED, other", "reached")


def verdicts(pid):
    """The verdict on each block that is not reached, by address."""
    report = harness.plumber("-p", pid, "--all", "--json", status=(0, 1)).json()
    return {int(block["address"], 16):
            LEAKED if block["state"] == "leaked" else STALE if block.get("stale_link") else MAYBE
            for block in report["blocks"]}


def measure(server):
    """Counts of verdicts, by the origin of the leak."""
    with server() as daemon, daemon.load() as load:
        load.serve(ROUNDS)
        pids = daemon.pids()
        for pid in pids:
            daemon.witness.leak(pid, LEAKS_PER_PROCESS)
        time.sleep(PLANTING_SECONDS)
        for pid in pids:
            daemon.witness.leak(pid, 0)
        load.serve(ROUNDS)

        found = {pid: verdicts(pid) for pid in pids}
        counts = collections.defaultdict(collections.Counter)
        for pid, origin, address in daemon.witness.planted():
            counts[origin][found[pid].get(address, REACHED)] += 1
        return counts


def report():
    rows = []
    for server in servers.ALL:
        try:
            counts = measure(server)
        except unittest.SkipTest as reason:
            print(f"skipped {server.name}: {reason}", file=sys.stderr)
            continue
        for origin, how in ORIGINS.items():
            total = sum(counts[origin].values())
            rows.append([server.name, how, f"{total:,}",
                         *(f"{counts[origin][verdict] / total:.1%}" if total else ""
                           for verdict in VERDICTS)])
    print_table(["Daemon", "How lost", "Leaks", *VERDICTS], rows)
