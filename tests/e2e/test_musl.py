"""musl: exact sizes, groups within groups, threads of its own, and no call frame information."""

import os
import unittest
from pathlib import Path

import cores
import harness
import libcs
import test_roots
from harness import LEAKED

on_musl = harness.only_with("musl")


class MuslCase(cores.CoreCase):
    def start_scene(self, *scene, **options):
        target = cores.Dumpable(self.scratch(), *scene, program=harness.build("musl.c"), **options)
        self.addCleanup(target.close)
        return target

    def check(self, *scene, **options):
        target = self.start_scene(*scene, **options)
        self.assert_truth_live_and_saved(target)
        return target


@harness.libc_independent
class OnTheHost(harness.TestCase):
    def build(self, source, *flags):
        cores.require("musl-gcc")
        return harness.build(source, *flags, compiler="musl-gcc", libs=())

    def test_dynamic_and_static(self):
        for flags in ((), ("-static", "-s")):
            with self.subTest(flags):
                target = self.start(self.build("musl.c", *flags), "sizes")
                self.assert_truth_live_and_saved(target)
                report = harness.plumber(*target.source, "--json", status=1).json()
                self.assertEqual(report["scan"]["allocators"], ["musl"])

    def test_a_heap_that_does_not_validate_is_refused_by_name(self):
        for flags in ((), ("-static", "-s")):
            for scene in ("all-records", "area-count"):
                with self.subTest(scene, flags=flags):
                    target = self.start(self.build("musl.c", *flags), scene)
                    message = self.assert_refused("unsupported_allocator", *target.source)
                    self.assertIn("allocates with musl", message)

    def test_a_static_program_that_never_frees_is_refused_by_name(self):
        target = self.start(self.build("foreign.c", "-static", "-s", "-Wl,-u,strerror"))
        self.assertIn("has musl", self.assert_refused("unsupported_allocator", *target.source))


@on_musl
class Blocks(MuslCase):
    def test_every_size_from_none_is_exact(self):
        target = self.check("sizes")
        lost = [block for block in target.blocks.values() if block.state == LEAKED]
        report = harness.plumber(*target.source, "--json", status=1).json()
        self.assertEqual(report["summary"]["leaked"],
                         {"blocks": len(lost), "bytes": sum(block.size for block in lost)})

    def test_aligned(self):
        self.check("aligned")

    def test_remapped(self):
        self.check("resized")

    def test_pointers_cut_off_by_shrinking_hold_nothing(self):
        self.check("shrunk")

    def test_only_the_very_end_counts_as_just_past_it(self):
        self.check("ends")

    def test_freed_blocks_hold_nothing(self):
        self.check("freed")

    def test_untouched_pages(self):
        self.assert_truth(self.start_scene("vast"))

    def test_what_libc_keeps_is_not_leaked(self):
        library = {} if harness.LIBC_STATIC else {
            "ROOTS_LIBRARY": str(harness.build("roots_library.c", shared=True))}
        self.check("libc", env=library)

    def test_before_the_first_block(self):
        target = self.start_scene("dormant")
        report = harness.plumber(*target.source, "--json", status=0).json()
        self.assertEqual((report["scan"]["allocators"], report["scan"]["warnings"]), (["musl"], []))
        target.send("lose")
        self.assert_truth(target, status=1)

    def test_memory_adds_up(self):
        for scene in ("sizes", "aligned", "freed", "vast"):
            with self.subTest(scene):
                run = harness.plumber(*self.start_scene(scene).source, "--json", status=(0, 1))
                parts = run.json()["memory"]
                self.assertEqual(parts.pop("rss"), sum(parts.values()))
                self.assertLess(parts["anonymous"], 128 << 10)


@on_musl
class Cores(MuslCase):
    def check_core(self, take):
        """Some of the blocks are in what is left of a library's page of data."""
        preload = {} if harness.LIBC_STATIC else {
            "LD_PRELOAD": str(harness.build("musl_library.c", shared=True))}
        target = self.scene("sizes", program=harness.build("musl.c"), env=preload)
        maps = [line.split() for line in Path(f"/proc/{target.pid}/maps").read_text().splitlines()]
        files = [range(*(int(end, 16) for end in fields[0].split("-")))
                 for fields in maps if fields[4] != "0"]
        donated = any(address in file for address in target.blocks for file in files)
        self.assertEqual(donated, not harness.LIBC_STATIC)
        self.assert_same(target, take(target))

    def test_kernel(self):
        self.check_core(cores.Dumpable.kernel_core)

    def test_gcore(self):
        self.check_core(cores.Dumpable.gcore)

    @harness.needs_shared_libc
    def test_the_link_map_names_the_modules(self):
        def without_names(target):
            core = cores.Core(target.kernel_core()).with_note(cores.NT_FILE, None)
            return core.write(target.directory / "old")

        self.check_core(without_names)


@on_musl
class Threads(MuslCase):
    def test_unjoined_threads_keep_their_results_but_not_their_frames(self):
        target = self.check("unjoined")
        report = harness.plumber("memory", *target.source, "--json", status=0).json()
        self.assertEqual(report["unjoined_threads"]["count"], target.facts["unjoined"])
        self.assert_truth(target, source=["-c", target.gcore()])
        self.assert_truth(target, source=["-c", target.kernel_core()])

    def test_stacks_that_the_program_supplies(self):
        self.check("given-stacks")

    def test_the_tls_of_a_first_thread_that_is_gone_is_no_leak(self):
        self.check("forked-by-thread")

    def why(self, *scenario):
        target = self.start(harness.build("roots.c"), *scenario)
        address = f"{target.block('held').address:x}"
        return harness.plumber("why", address, *target.source, status=0).stdout

    @harness.needs_symbols
    def test_roots_are_named(self):
        self.assertIn("on_stack", self.why("stack"))
        self.assertIn("on_stack", self.why("stack", "thread"))
        self.assertIn("place", self.why("tls", "thread"))


@on_musl
class Damage(MuslCase):
    def findings(self, target, source):
        """What `check` reports, once `leaks` has accused no block."""
        found = cores.verdicts(*source, status=3)
        self.assertEqual([block for block in found.values() if block.state == LEAKED], [])
        run = harness.plumber("check", *source, "--json", status=1)
        self.assertEqual(run.warnings(), {"heap_damaged"})
        return run.json()["damage"]

    def check_planted(self, target, source=None):
        damage = self.findings(target, source or target.source)
        planted = [(block.address, block.name) for block in target.blocks.values()
                   if block.name in ("overrun", "bad_size", "double_free")]
        self.assertEqual([(int(item["address"], 16), item["kind"]) for item in damage],
                         sorted(planted))
        return damage

    def test_one_byte_too_many(self):
        self.check_planted(self.start_scene("off-by-one"))

    def test_overflow_into_the_next_tag(self):
        first, second = self.check_planted(self.start_scene("into-next-tag"))
        self.assertEqual(second["culprit"], {"address": first["address"], "size": 76})

    def test_write_before_a_block(self):
        self.check_planted(self.start_scene("underrun"))

    def test_crash_on_a_double_free(self):
        target = self.start_scene("free-twice")
        self.check_planted(target, ["-c", target.kernel_core("free")])

    def test_broken_metadata(self):
        for scene in ("group-header", "record", "area-loop"):
            with self.subTest(scene):
                target = self.start_scene(scene)
                kinds = {item["kind"] for item in self.findings(target, target.source)}
                self.assertIn("bad_metadata", kinds)


@on_musl
class Roots(test_roots.RootCase):
    """Those that depend on libc, beyond what test_roots.py asks of every allocator."""

    test_below_the_red_zone = test_roots.Registers.test_below_the_red_zone_is_no_root
    spinner = test_roots.Registers.spinner
    check_move = test_roots.OtherStacks.check_move
    check_library = test_roots.Libraries.check_library

    @harness.needs_shared_libc
    def test_libraries_loaded_at_the_start(self):
        self.check_library("static", "library-data", at_start=True)
        self.check_library("static", "library-bss", at_start=True)
        self.check_library("tls", "library-tls", "thread", at_start=True)

    def test_switch_that_keeps_the_frame_chain(self):
        self.check_move("call")

    @unittest.skipIf(harness.LIBC_STATIC, "raise() may be linked so near malloc as to pass for it")
    def test_signal_stack(self):
        self.check_move("signal")


@on_musl
class Lua(MuslCase):
    """A real interpreter, which counts every byte that it has asked for."""

    timeout = 300
    SCRIPT = """
        kept = {}
        for i = 1, 200000 do
            local task = i % 50 == 0 and coroutine.wrap(function() coroutine.yield() end)
            kept[math.random(30000)] = {("x"):rep(i % 700), task, function() return i end}
        end
        io.write("fact bytes ", collectgarbage("count") * 1024 // 1 | 0, "\\nready\\n"):flush()
        io.read()
    """

    def build_lua(self):
        def unpack(directory):
            libcs.run(*libcs.Debian("bookworm").apt(directory.parent), "source", "--download-only",
                      "lua5.4", cwd=directory)
            libcs.run("tar", "--extract", "--strip-components=1", "--file",
                      *directory.glob("*.orig.tar.*z"), cwd=directory)

        try:
            source = libcs.cached(harness.BUILD / "libcs" / "lua-source", unpack) / "src"
        except libcs.Unavailable as reason:
            self.skipTest(f"could not get Lua's source: {reason}")
        rest = sorted(path for path in source.glob("*.c") if path.stem not in ("lua", "luac"))
        return harness.build(source / "lua.c", "-O0", *rest, libs=())

    def test_nothing_is_leaked_and_every_byte_is_found(self):
        target = cores.Dumpable(self.scratch(), "-e", self.SCRIPT, program=self.build_lua())
        self.addCleanup(target.close)

        def check(*source):
            summary = harness.plumber(*source, "--json", status=0).json()["summary"]
            allocated = summary["reached"]["bytes"] + summary["maybe_leaked"]["bytes"]
            self.assertAlmostEqual(allocated, target.facts["bytes"], delta=4096)

        if os.geteuid() == 0:  # Lua does not ask Yama to let us in
            check(*target.source)
        check("-c", target.kernel_core())
