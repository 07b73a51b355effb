"""glibc's heap is read rightly however it grew and whatever its settings, or else refused."""

import os
import resource
import subprocess
import unittest

import cores
import harness
import test_property

VERSION = os.environ.get("PLUMBER_LIBC_VERSION")  # which matrix.py sets


class HeapCase(harness.TestCase):
    def check(self, *scenario, flags=(), **options):
        program = harness.build("glibc_heaps.c", *flags)
        with self.subTest(scenario), harness.Target(program, *scenario, **options) as target:
            self.assert_truth_live_and_saved(target)


class Break(HeapCase):
    def test_foreign_sbrk(self):
        self.check("foreign-sbrk")

    def test_foreign_sbrk_of_odd_sizes(self):
        self.check("foreign-sbrk", "unaligned")

    def test_foreign_sbrk_before_and_after_the_heap(self):
        self.check("sbrk-at-both-ends")

    def test_blocked(self):
        self.check("brk-blocked")

    def test_blocked_from_the_start(self):
        self.check("brk-blocked-from-start")

    def test_blocked_after_foreign_sbrk(self):
        self.check("brk-blocked-after-sbrk")
        self.check("brk-blocked-after-sbrk", "unaligned")

    def test_blocked_for_a_while(self):
        self.check("brk-blocked-for-a-while")

    def test_kernel_core_which_does_not_name_the_heap(self):
        program = harness.build("glibc_heaps.c")
        for scenario in ("foreign-sbrk", "brk-blocked-after-sbrk", "brk-blocked-for-a-while"):
            with cores.Dumpable(self.scratch(), scenario, program=program) as target:
                self.assert_truth(target, source=["-c", target.kernel_core()])


class Shapes(HeapCase):
    def test_arena_of_several_heaps(self):
        self.check("several-heaps", "thread")

    def test_arena_of_heaps_sized_for_huge_pages(self):
        self.check("several-heaps", "thread", "huge-pages",
                   env={"GLIBC_TUNABLES": "glibc.malloc.hugetlb=2"})

    def test_arenas_that_appear_while_the_scan_is_planned(self):
        target = self.start(harness.build("glibc_heaps.c"), "ever-more-arenas",
                            env={"MALLOC_ARENA_MAX": "1000"})
        for _ in range(5):
            harness.plumber(*target.source, status=0)

    def test_not_yet_allocated(self):
        target = self.start(harness.build("glibc_heaps.c"), "nothing")
        if VERSION == "2.12" and not harness.LIBC_STATIC:
            self.assert_refused("unknown_allocator", *target.source)
            self.skipTest("until 2.14, an arena that was never used is all zeros")
        for source in (target.source, self.snapshot(target)):
            report = harness.plumber(*source, "--json", status=0).json()
            self.assertEqual(report["scan"]["allocators"], ["glibc"])
            if not harness.LIBC_STATIC:  # whose start-up allocates
                self.assertEqual({total["blocks"] for total in report["summary"].values()}, {0})
        target.send("grow")
        self.assert_truth(target)

    def test_only_mmapped_blocks(self):
        self.check("only-mmapped")

    def test_aligned_and_remapped(self):
        self.check("aligned-and-remapped")

    def test_aligned_in_memory_that_malloc_fills(self):
        self.check("aligned-and-remapped", env={"MALLOC_PERTURB_": "90"})

    def test_often_remapped(self):
        self.check("often-remapped")

    def test_partly_protected_blocks(self):
        for who in ("main", "thread"):
            self.check("protected", who)
            self.check("protected", who, "headers")
        self.check("protected", "headers", "read-only")


class Threads(HeapCase):
    def test_exited(self):
        for fate in ("joined", "detached", "unjoined"):
            self.check("exited-threads", fate)
            self.check("exited-threads", fate, "in-turn")

    def test_child_forked_by_the_main_thread(self):
        self.check("forked")

    def test_child_forked_by_another_thread(self):
        self.check("forked", "by-thread")

    def test_stale_copy_of_the_arenas_address_in_tls(self):
        program = harness.build("glibc_altered.c")
        for place in ("alone", "beside-a-block"):
            self.assert_truth(self.start(program, "arena-in-tls", place))

    def test_large_tls(self):
        def enlarge_stacks():
            hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
            resource.setrlimit(resource.RLIMIT_STACK, (32 << 20, hard))

        for scenario in (["threads"], ["forked", "by-thread"]):
            self.check(*scenario, flags=[f"-DTLS_SIZE={17 << 20}"], preexec_fn=enlarge_stacks)


class Mallopt(HeapCase):
    def test_no_setting_at_its_default(self):
        self.check("mallopt")

    def test_no_setting_at_its_default_and_brk_blocked(self):
        self.check("mallopt", "blocked")

    def test_largest_fastbins(self):
        self.check("largest-fastbins")

    def test_mmap_threshold_of_zero(self):
        self.check("all-mmapped")


class Tunables(test_property.RandomPrograms):
    """A glibc that lacks a tunable ignores it."""

    def check_with(self, **tunables):
        setting = ":".join(f"glibc.malloc.{name}={value}" for name, value in tunables.items())
        with self.subTest(setting):
            self.check([1], cores.Dumpable.snapshot, rounds=1, env={"GLIBC_TUNABLES": setting})

    def test_hugetlb(self):
        self.check_with(hugetlb=1)
        self.check_with(hugetlb=2)

    def test_no_tcache(self):
        self.check_with(tcache_count=0)

    def test_long_tcache_lists(self):
        self.check_with(tcache_count=127)  # the most that every version allows
        self.check_with(tcache_count=65535)

    def test_sizes_in_the_tcache(self):
        self.check_with(tcache_max=0)
        self.check_with(tcache_max=100)
        self.check_with(tcache_max=1 << 20)

    def test_one_arena_with_no_fastbins(self):
        self.check_with(arena_max=1, arena_test=1, mxfast=0)

    def test_few_mmapped_blocks_and_much_padding(self):
        self.check_with(mmap_max=3, top_pad=3 << 20)


class UnknownLayouts(harness.TestCase):
    def altered(self, structure):
        return self.start(harness.build("glibc_altered.c"), structure)

    def test_arena(self):
        message = self.assert_refused("unknown_allocator", *self.altered("arena").source)
        self.assertIn("unknown layout", message)

    def test_settings(self):
        self.assert_refused("unknown_layout", *self.altered("settings").source)

    def test_tcache(self):
        target = self.altered("tcache")
        if "tcache" not in target.facts:
            self.skipTest("this glibc has no tcache")
        self.assert_refused("unknown_layout", *target.source)


class Builds(harness.TestCase):
    @unittest.skipUnless(VERSION in ("2.12", "2.17"), "from 2.19, glibc's totals are atomic")
    def test_totals_spoilt_by_a_race(self):
        self.assert_truth(self.start(harness.build("glibc_altered.c"), "spoilt-count"))

    @unittest.skipUnless(VERSION, "only the matrix names a build")
    def test_targets_load_the_named_version_without_symbols(self):
        program = harness.build("glibc_altered.c")
        with cores.Dumpable(self.scratch(), "version", program=program) as target:
            self.assertEqual("{major}.{minor}".format(**target.facts), VERSION)
            libc = next((file for file in target.files() if file.name == "libc.so.6"), program)
            self.assertEqual(subprocess.run(["nm", libc], capture_output=True).stdout[:200], b"")
