"""What `make install` puts in place is enough to use plumber and to build on libplumber."""

import collections
import os
import re
import subprocess
import tempfile
from pathlib import Path

import harness
from harness import LEAKED

ROOT_STATIC, ROOT_STACK = 1, 2


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def files_under(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


def make(goal, destination):
    """--old-file keeps make from rebuilding the programs that other tests are running."""
    environment = {key: value for key, value in os.environ.items() if key != "MAKEFLAGS"}
    output_of("make", "-C", harness.ROOT, "--old-file=all", goal, f"BUILD={harness.BUILD}",
              f"DESTDIR={destination}", "PREFIX=/usr", env=environment)


@harness.libc_independent
class Installed(harness.TestCase):
    @classmethod
    def setUpClass(cls):
        stage = tempfile.TemporaryDirectory(prefix="plumber-test-")
        cls.addClassCleanup(stage.cleanup)
        make("install", stage.name)
        cls.usr = Path(stage.name, "usr")
        cls.library = cls.usr / "lib" / "libplumber.so"
        cls.user = Path(stage.name, "library_user")

        sanitized = "__asan_init" in output_of("nm", "-D", cls.library)
        output_of("gcc", "-std=c99", "-D_POSIX_C_SOURCE=200809L", "-Wall", "-Wpedantic", "-Werror",
                  *(["-fsanitize=address,undefined"] if sanitized else []),
                  f"-I{cls.usr}/include", harness.TARGETS / "library_user.c", f"-L{cls.usr}/lib",
                  f"-Wl,-rpath,{cls.usr}/lib", "-lplumber", "-o", cls.user)

    def use_library(self, *arguments):
        """The fields of the lines that library_user prints, by their first word."""
        run = harness.plumber(*arguments, program=self.user, status=0)
        self.assertEqual(run.stderr, "", "the library must not print")
        lines = collections.defaultdict(list)
        for kind, *fields in map(str.split, run.stdout.splitlines()):
            lines[kind].append(fields)
        return lines

    def test_install_and_uninstall(self):
        stage = self.scratch()
        make("install", stage)
        self.assertLessEqual({"usr/bin/plumber", "usr/lib/libplumber.so", "usr/lib/libplumber.so.0",
                              "usr/include/plumber/plumber.h", "usr/share/man/man1/plumber.1"},
                             files_under(stage))
        harness.plumber("--version", program=stage / "usr/bin/plumber", status=0)
        make("uninstall", stage)
        self.assertEqual(files_under(stage), set())

    def test_exports_are_those_of_the_header(self):
        header = (self.usr / "include/plumber/plumber.h").read_text()
        declared = set(re.findall(r"^PLUMBER_API [^(]*\b(plumber_\w+)\(", header, re.MULTILINE))
        symbols = output_of("nm", "-D", "--defined-only", self.library)
        self.assertEqual(set(re.findall(r" [^A] (\w+)", symbols)), declared)

    def test_scan(self):
        target = self.start(harness.build("report.c"), "annotated")
        lines = self.use_library(target.pid, 0)
        found = {int(address): harness.Block(int(address), int(size), state)
                 for address, size, state in lines["block"]}
        self.assert_blocks(target.blocks, found)
        self.assertEqual(list(found), sorted(found))

        sizes = [block.size for block in target.blocks.values() if block.state == LEAKED]
        self.assertEqual(lines["leaked"], [[str(len(sizes)), str(sum(sizes))]])
        self.assertEqual((lines["complete"], lines["sigchld"]), ([["1"]], [["0"]]))
        groups = harness.plumber(*target.source, "--json").json()["groups"]
        self.assertEqual(lines["group"], [[group["id"], str(group["bytes"])] for group in groups])

    def test_scans_of_one_target_with_different_options(self):
        target = self.start(harness.build("roots.c"), "data")
        lines = self.use_library(target.pid, ROOT_STATIC, ROOT_STACK, 0)
        held = str(target.block("held").address)
        self.assertEqual([state for address, _, state in lines["block"] if address == held],
                         [harness.REACHED, LEAKED, harness.REACHED])
        self.assertEqual(lines["warning"], [["roots_narrowed"]] * 2)

    def test_error(self):
        impossible = int(Path("/proc/sys/kernel/pid_max").read_text())
        self.assertEqual(self.use_library(impossible, 0)["error"][0][0], "no_such_process")
