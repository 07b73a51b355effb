#!/usr/bin/python3
"""Measures plumber, and prints Markdown tables."""

import argparse
import sys
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
import history  # noqa: E402
import naming  # noqa: E402
import speed  # noqa: E402
import stale  # noqa: E402


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", default="peers",
                        choices=["peers", "plumber", "stale", "history"],
                        help="peers: plumber beside a bare read, gcore and LeakSanitizer, and"
                             " then history (default);"
                             " plumber: beside the bare read only;"
                             " stale: the verdicts on leaks planted in daemons in mid-run;"
                             " history: reading a year of samples, beside a bare parse")
    parser.add_argument("--blocks", type=int, default=10_000_000, help="live blocks in the heap")
    parser.add_argument("--runs", type=int, default=5, help="runs to take the median of")
    options = parser.parse_args()

    if options.what == "stale":
        stale.report()
    elif options.what != "history":
        speed.report(options.blocks, options.runs, with_peers=options.what == "peers")
        naming.report(options.blocks, options.runs)
    if options.what in ("peers", "history"):
        history.report(days=365, runs=min(options.runs, 3))


if __name__ == "__main__":
    main()
