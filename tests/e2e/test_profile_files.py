"""The files of plumber profile, against gprof, glibc's LD_PROFILE and sprof."""

import collections
import os
import random
import re
import struct
import unittest

import harness
import profiling
from profiling import AMPLE, EXTERNAL, SONAME

COUNT = ("--count-calls", "--object", SONAME, *AMPLE)
ARC = struct.Struct("<QQI")
HEAD_SIZE = 64


def table_offset(data):
    return HEAD_SIZE + 2 * struct.unpack_from("<I", data, 40)[0]


def stored_arcs(path):
    """Read without plumber: the calls by return address and function."""
    data, arcs = path.read_bytes(), collections.Counter()
    table = table_offset(data)
    for index in range(struct.unpack_from("<I", data, table + 4)[0]):
        origin, function, count = ARC.unpack_from(data, table + 8 + index * ARC.size)
        arcs[origin, function] += count
    return arcs


def flat_calls(text):
    """The column of calls in a flat profile by gprof or sprof."""
    rows = re.findall(r"^ *[\d.]+ +[\d.]+ +[\d.]+ +(\d+) [ \d.]+ (\w+)$", text, re.MULTILINE)
    return {name: int(calls) for calls, name in rows if int(calls)}


def calls_by_function(arcs):
    totals = collections.Counter()
    for (_, function), calls in arcs.items():
        totals[function] += calls
    return dict(totals)


@harness.libc_independent
class Gprof(profiling.TestCase):
    def test_it_reads_exact_counts(self):
        gmon = self.scratch() / "gmon.out"
        self.watch(self.start_target(), ["rounds 100"], *COUNT, "--gmon", gmon)
        self.assertEqual(flat_calls(profiling.tool("gprof", "-b", "-p", profiling.library(), gmon)),
                         calls_by_function(profiling.arcs_of_rounds(100)))
        self.assertRegex(profiling.tool("gprof", "-b", "-q", profiling.library(), gmon),
                         r" 600/800 +calls_round")

    def test_an_executable_wherever_it_is_loaded(self):
        gmon = self.scratch() / "gmon.out"
        for linkage in ("-pie", "-no-pie"):
            program = profiling.program(profiling.library(), linkage)
            self.watch(self.start(program), ["rounds 10"], "--count-calls", *AMPLE, "--gmon", gmon)
            calls = flat_calls(profiling.tool("gprof", "-b", "-p", program, gmon))
            self.assertEqual(calls["called_back"], 20)

    def test_it_finds_the_same_times(self):
        gmon = self.scratch() / "gmon.out"
        profile = self.profile(self.start_target(), ["work 300"], "--object", SONAME,
                               "--gmon", gmon)
        text = profiling.tool("gprof", "-b", profiling.library(), gmon)
        for name in ("calls_heavy", "calls_light"):
            seconds = re.search(rf"^ *[\d.]+ +[\d.]+ +([\d.]+) .* {name}$", text, re.MULTILINE)[1]
            self.assertAlmostEqual(float(seconds), profile.seconds(name), delta=0.015)
        self.assertRegex(text, r"calls_work \[\d+\]\n\[\d+\] .* calls_heavy")


@harness.needs_shared_libc
class WithGlibc(profiling.TestCase):
    def setUp(self):
        self.directory = self.scratch()
        self.path = self.directory / f"{SONAME}.profile"

    def start_profiled(self):
        return self.start_target(env={"LD_PROFILE": SONAME,
                                      "LD_PROFILE_OUTPUT": str(self.directory)})

    def test_counts_agree_with_ld_profile(self):
        # Its trampoline hides the caller from a probe, so each watches a run of its own.
        self.start_profiled().send("rounds 200")
        ours = self.directory / "ours"
        self.watch(self.start_target(), ["rounds 200"], *COUNT, "--accumulate", ours)
        theirs = stored_arcs(self.path)
        self.assertGreaterEqual(len(theirs), 4)
        self.assertEqual({arc: stored_arcs(ours)[arc] for arc in theirs}, theirs)
        self.assertEqual(ours.read_bytes()[:HEAD_SIZE], self.path.read_bytes()[:HEAD_SIZE])
        self.assertEqual(ours.stat().st_size, self.path.stat().st_size)
        self.assertEqual(self.read(self.path).calls,
                         {arc: calls for arc, calls in profiling.arcs_of_rounds(200).items()
                          if arc[1] != "unexported"})

    def test_glibc_adds_to_our_file_while_we_do(self):
        self.watch(self.start_target(), ["rounds 10"], *COUNT, "--accumulate", self.path)
        theirs = self.start_profiled()
        theirs.send("rounds 200")
        self.watch(self.start_target(), ["rounds 3"], *COUNT, "--accumulate", self.path)
        theirs.send("rounds 1000")
        calls = self.read(self.path).calls
        self.assertEqual(calls[EXTERNAL, "calls_round"], 2 * 1213)
        self.assertEqual(calls["calls_round", "calls_exported"], 6 * 1213)

    def test_its_histogram_is_read(self):
        self.start_profiled().send("work 200")
        profile = self.read(self.path)
        self.assertAlmostEqual(profile.seconds("calls_heavy"), 0.15, delta=0.12)
        self.assertIsNone(profile.report["target"])
        text = harness.plumber("profile", "--read", self.path, "--object", profiling.library(),
                               status=0).stdout
        self.assertRegex(text, r"\d+  calls_heavy\n +\d+ +from calls_work\n")

    def test_its_file_for_another_library_is_refused(self):
        self.start_profiled().send("rounds 1")
        other = profiling.library("-fpatchable-function-entry=8,8")
        self.assertIn("another object", self.assert_refused(
            "bad_profile", "profile", "--read", self.path, "--object", other))


@harness.libc_independent
class Accumulating(profiling.TestCase):
    def setUp(self):
        self.path = self.scratch() / "profile"

    def add(self, *commands, status=0):
        return self.profile(self.start_target(), commands, *COUNT, "--accumulate", self.path,
                            status=status)

    def test_several_processes_at_once(self):
        targets = [self.start_target() for _ in range(3)]
        plumbers = [self.begin(target, *COUNT, "--accumulate", self.path) for target in targets]
        for target in targets:
            target.send("rounds 20")
        for target in targets:
            target.tell("exit")
        self.assertEqual([harness.finish(plumber).status for plumber in plumbers], [0] * 3)
        self.assertEqual(self.read(self.path).calls, profiling.arcs_of_rounds(60))

    def test_samples_become_ticks_and_never_calls(self):
        profile = self.profile(self.start_target(), ["work 200"], "--object", SONAME,
                               "--accumulate", self.path)
        stored = self.read(self.path)
        self.assertAlmostEqual(stored.seconds("calls_heavy"), profile.seconds("calls_heavy"),
                               delta=0.011)
        self.assertEqual(stored.calls, {})

    def test_counters_saturate(self):
        self.add("rounds 1")
        data = bytearray(self.path.read_bytes())
        table = table_offset(data)
        data[HEAD_SIZE:table] = b"\xfe\xff" * ((table - HEAD_SIZE) // 2)
        for index in range(struct.unpack_from("<I", data, table + 4)[0]):
            struct.pack_into("<I", data, table + 24 + index * ARC.size, 2 ** 32 - 2)
        self.path.write_bytes(data)
        self.assertIn("profile_full", self.add("rounds 1", "work 50", status=3).warnings)
        self.assertEqual(set(memoryview(self.path.read_bytes())[HEAD_SIZE:table].cast("H")),
                         {0xfffe, 0xffff})
        self.assertEqual(self.read(self.path, status=3).calls[EXTERNAL, "calls_round"], 2 ** 32 - 1)

    def assert_left_alone(self, target, path):
        before = path.read_bytes()
        message = self.assert_refused("bad_profile", "profile", *target.source, "--object", SONAME,
                                      "--for", "1ms", "--accumulate", path)
        self.assertEqual(path.read_bytes(), before)
        return message

    def test_any_other_file_is_refused_untouched(self):
        target, other = self.start_target(), self.path.with_name("other")
        harness.plumber("profile", *target.source, "--object", SONAME, "--for", "1ms",
                        "--accumulate", self.path, "--gmon", other, status=0)
        self.assertIn("another build", self.assert_left_alone(self.start_target("-DSEED=2"),
                                                              self.path))
        self.assertIn("gprof", self.assert_left_alone(target, other))
        for data in (b"notes\n", self.path.read_bytes()[:-1], bytes(self.path.stat().st_size)):
            other.write_bytes(data)
            self.assert_left_alone(target, other)
        other.unlink()
        other.symlink_to(self.path)
        self.assertIn("link", self.assert_left_alone(target, other))

    def test_a_damaged_file_is_read_or_refused(self):
        self.add("rounds 1")
        data, chance = self.path.read_bytes(), random.Random(1)
        table = table_offset(data)
        for _ in range(1000 if harness.SOAK else 40):
            edited = bytearray(data)
            edited[chance.choice([chance.randrange(HEAD_SIZE), table + chance.randrange(140)])] ^= (
                1 << chance.randrange(8))
            self.path.write_bytes(edited[:chance.choice([None] * 5 + [chance.randrange(table)])])
            run = harness.plumber("profile", "--read", self.path, "--object", profiling.library(),
                                  "--json", status=(0, 2, 3))
            self.assertEqual(run.json().get("code"), "bad_profile" if run.status == 2 else None)
        self.path.unlink()
        os.mkfifo(self.path)
        self.assert_refused("read_failed", "profile", "--read", self.path, "--object",
                            profiling.library())


SYSROOT = harness.BUILD / "libcs" / "conda-2.17" / "sysroot"


@unittest.skipUnless(harness.LIBC_NAME in ("", "conda-2.17-pie") and SYSROOT.exists(),
                     "needs the sprof of conda-2.17, since later ones abort; see make test-matrix")
class Sprof(profiling.TestCase):
    # Even in glibc's own files, sprof takes the code to begin at the library's first byte.
    LAYOUT = "-Wl,-z,noseparate-code"

    def test_it_reads_an_accumulated_file(self):
        path = self.scratch() / "profile"
        for _ in range(2):
            self.watch(self.start_target(self.LAYOUT), ["rounds 25"], *COUNT, "--accumulate", path)
        text = profiling.tool(SYSROOT / "lib64/ld-linux-x86-64.so.2", "--library-path",
                              SYSROOT / "lib64", SYSROOT / "usr/bin/sprof", "--flat-profile",
                              profiling.library(self.LAYOUT), path)
        self.assertEqual(flat_calls(text), calls_by_function(profiling.arcs_of_rounds(50)), text)
