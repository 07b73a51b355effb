"""Runs `plumber trace`, and compares the lines that it names with those that a target marks."""

import re
import unittest
from pathlib import Path

import harness
import schemas

CAP_SYS_ADMIN = 1 << 21
OPTIMISED = ("-O2", "-fomit-frame-pointer")
# Enough for any target to be watched without bursts.
UNLIMITED = ("--max-overhead", "10000%")

needs_probes = unittest.skipUnless(
    int(harness.proc_fields("self")["CapEff"], 16) & CAP_SYS_ADMIN
    and Path("/sys/bus/event_source/devices/uprobe").exists(),
    "needs CAP_SYS_ADMIN, and a kernel with uprobes")


def sites_of(source):
    """The names in a source's SITE comments, by file name and line."""
    path = harness.TARGETS / source
    return {(path.name, number): match[1]
            for number, line in enumerate(path.read_text().splitlines(), 1)
            if (match := re.search(r"/\* SITE (\w+) \*/", line))}


def site_of(frame, source):
    """The name of the frame's line, or else the frame itself as text."""
    place = Path(frame["file"] or "").name, frame["line"]
    return sites_of(source).get(place, f"{frame['function']} at {place}")


def lost_stacks(report):
    return [stack for group in report["groups"] for stack in group["stacks"]]


def named(stacks, source):
    return {site_of(stack["frames"][0], source) for stack in stacks}


def report_of(run):
    if run.status not in (0, 1):
        raise AssertionError(str(run))
    return schemas.validate(run.json())


class TraceCase(harness.TestCase):
    def begin(self, *arguments, **options):
        """Starts plumber trace, and returns it once its probes are in."""
        process = harness.spawn_plumber("trace", "--verbose", *arguments, bufsize=0, **options)
        self.addCleanup(lambda: process.returncode is None and (process.kill(), process.wait()))
        said = process.stderr.readline().decode()
        self.assertRegex(said, r"^plumber: watching process \d+$")
        process.watched = int(said.split()[-1])
        return process

    def trace(self, target, *options):
        return report_of(harness.plumber("trace", *target.source, "--json", *options))
