"""plumber heap, against what the target and its allocator say themselves."""

import bisect
import ctypes.util
import os
import platform
import random
import re
import shutil
import signal
import unittest

import cores
import harness
import schemas
import shells

KIB, MIB = 1 << 10, 1 << 20
GLIBC = harness.ALLOCATOR == "glibc"
VERSION = tuple(map(int, re.findall(
    r"\d+", os.environ.get("PLUMBER_LIBC_VERSION", platform.libc_ver()[1]))[:2]))
STATES = {"free": harness.FREE, "leaked": harness.LEAKED, "maybe_leaked": harness.MAYBE_LEAKED,
          "reached": harness.REACHED}
MALLOPT = {"mxfast": 1, "trim_threshold": -1, "top_pad": -2, "mmap_threshold": -3, "mmap_max": -4,
           "arena_test": -7, "arena_max": -8}
DEFAULTS = {"mmap_threshold": 128 * KIB, "trim_threshold": 128 * KIB, "top_pad": 128 * KIB,
            "mmap_max": 65536, "arena_max": 0, "arena_test": 8, "dynamic_thresholds": True}
# To set any of these is to fix both thresholds.
FIXING = {"mmap_threshold", "trim_threshold", "top_pad", "mmap_max"}
HAS_TCACHE, HAS_FASTBINS = VERSION >= (2, 26), VERSION < (2, 43)
LINE = re.compile(r"0x([0-9a-f]{16}) +(\d+) (\w+)( \(cached\))?")


def program():
    return harness.build("overview.c", *(["-DGLIBC_MALLOC"] if GLIBC else []))


def heap(*arguments, status=0):
    return harness.plumber("heap", *arguments, "--json", status=status).json()


def total(blocks):
    sizes = [block["size"] for block in blocks]
    return {"blocks": len(sizes), "bytes": sum(sizes)}


def figures(*usages):
    """The sum, as flat numbers."""
    flat = {name: sum(usage[name] for usage in usages)
            for name in ("size", "spare", "overhead", "foreign")}
    return flat | {(name, unit): sum(usage[name][unit] for usage in usages)
                   for name in ("in_use", "free", "cached") for unit in ("blocks", "bytes")}


def blocks_of(report):
    return {(address := int(block["address"], 16)):
            harness.Block(address, block["size"], STATES[block["state"]])
            for block in report["blocks"]}


def as_mallinfo(report):
    """By the rules in plumber-heap(1)."""
    (glibc,) = report["allocators"]
    usage, arenas = glibc["in_arenas"], report["arenas"]
    if VERSION == (2, 12):  # its mallinfo knows only the main arena
        usage, arenas = arenas[0], arenas[:1]
    binned = {unit: usage["free"][unit] - usage["cached"][unit] for unit in ("blocks", "bytes")}
    free = binned["bytes"] + 8 * binned["blocks"] + usage["spare"] + 16 * len(arenas)
    return {"arena": usage["size"], "fordblks": free, "uordblks": usage["size"] - free,
            "chunks": binned["blocks"] + len(arenas), "keepcost": arenas[0]["spare"] + 16,
            "hblks": glibc["in_mmapped"]["in_use"]["blocks"], "hblkhd": glibc["in_mmapped"]["size"]}


class Case(harness.TestCase):
    maxDiff = None

    def full_report(self, *source, status=0):
        """The report with nothing left out, once all its parts are seen to add up."""
        report = heap(*source, "--all", "--blocks", status=status)
        schemas.validate({**report, "blocks": report["blocks"][:200]})
        self.assertEqual(report["omitted"], {"regions": 0, "mmapped": 0})
        self.assert_usage(report["totals"], report["blocks"])
        self.assertEqual(figures(report["totals"]), figures(*(
            each[part] for each in report["allocators"] for part in ("in_arenas", "in_mmapped"))))

        for index, allocator in enumerate(report["allocators"]):
            arenas = [arena for arena in report["arenas"] if arena["allocator"] == index]
            mmapped = [block for block in report["mmapped"] if block["allocator"] == index]
            self.assertEqual(figures(allocator["in_arenas"]), figures(*arenas))
            self.assert_usage(allocator["in_mmapped"], mmapped)
            blocks = mmapped + [block for arena in arenas
                                for block in self.blocks_of_arena(report, arena)]
            self.assert_histogram(allocator["histogram"], blocks)
        return report

    def blocks_of_arena(self, report, arena):
        regions = [region for region in report["regions"] if region["arena"] == arena["address"]]
        self.assertEqual(len(regions), arena["regions"])
        addresses = [int(block["address"], 16) for block in report["blocks"]]
        found = []
        for region in regions:
            start, end = int(region["start"], 16), int(region["end"], 16)
            inside = report["blocks"][bisect.bisect_left(addresses, start):
                                      bisect.bisect_left(addresses, end)]
            self.assertEqual(region["size"], end - start)
            self.assert_usage(region, inside)
            found += inside
        self.assert_usage(arena, found)
        return found

    def assert_usage(self, usage, blocks):
        self.assertEqual([usage["in_use"], usage["free"], usage["cached"]], [
            total(block for block in blocks if block["state"] != "free"),
            total(block for block in blocks if block["state"] == "free"),
            total(block for block in blocks if block.get("cached"))])
        self.assertEqual(usage["size"], usage["in_use"]["bytes"] + usage["free"]["bytes"] +
                         usage["spare"] + usage["overhead"] + usage["foreign"])

    def assert_histogram(self, bands, blocks):
        for band in bands:
            inside = [block for block in blocks if band["from"] <= block["size"] <= band["to"]]
            self.assertEqual([band["in_use"], band["free"]], [
                total(block for block in inside if block["state"] != "free"),
                total(block for block in inside if block["state"] == "free")])
        self.assertEqual(sum(band[part]["blocks"] for band in bands for part in ("in_use", "free")),
                         len(blocks))

    def assert_same_heap(self, report, other):
        for key in ("totals", "allocators", "arenas", "regions", "mmapped"):
            self.assertEqual(report[key], other[key])


@harness.any_allocator
class AnyAllocator(Case):
    def test_live_and_saved(self):
        target = self.start(program(), "mixed")
        report = self.full_report(*target.source)
        self.assert_blocks(target.blocks, blocks_of(report), exact=False)
        self.assertIn(harness.ALLOCATOR, [each["name"] for each in report["allocators"]])
        self.assert_same_heap(report, heap(*self.snapshot(target), "--all"))

        mmapped = {int(block["address"], 16) for block in report["mmapped"]}
        large = {block.address for block in target.blocks.values() if block.size >= 128 * KIB}
        self.assertEqual(mmapped, large if harness.ALLOCATOR in ("glibc", "musl") else set())

    @unittest.skipIf(GLIBC, "glibc has tests of its own")
    def test_what_the_allocator_says(self):
        target = self.start(program(), "mixed")
        facts = target.send("count")
        report = heap(*target.source)
        (allocator,) = (each for each in report["allocators"] if each["name"] == harness.ALLOCATOR)
        settings, classes = allocator["settings"], allocator["size_classes"]

        if harness.ALLOCATOR == "musl":
            self.assertEqual((settings, classes[:3], len(classes)), ({}, [12, 28, 44], 48))
        elif harness.ALLOCATOR == "mimalloc":
            self.assertEqual(settings["major_version"], VERSION[0])
        else:
            small = {block.size for block in target.blocks.values() if block.size < 8 * KIB}
            self.assertLessEqual(small, set(classes))
            self.assertGreater(allocator["in_arenas"]["cached"]["blocks"], 0)
        if "arenas.page" in facts:
            self.assertEqual(settings, {"page_size": facts["arenas.page"],
                                        "quantum": facts["arenas.quantum"]})
        if "generic.heap_size" in facts:
            self.assertEqual(allocator["in_arenas"]["size"], facts["generic.heap_size"])
            self.assertEqual(allocator["in_arenas"]["cached"]["bytes"],
                             facts["tcmalloc.thread_cache_free_bytes"] +
                             facts["tcmalloc.transfer_cache_free_bytes"])


class Mallinfo(Case):
    def assert_agrees(self, report, facts):
        expected = {**facts, "chunks": facts["ordblks"] + facts["smblks"]}
        found = as_mallinfo(report)
        self.assertEqual(found, {name: expected[name] for name in found})

    def test_arenas_mmapped_blocks_fastbins_and_tcaches(self):
        target = self.start(program(), "mixed", env={"MALLOC_ARENA_MAX": "4"})
        facts = target.send("count")
        report = self.full_report(*target.source)
        self.assert_agrees(report, facts)
        self.assertEqual(report["totals"]["foreign"], 0)
        self.assertEqual((len(report["arenas"]), facts["hblks"]), (4, 2))
        self.assertEqual(facts["smblks"] > 0, HAS_FASTBINS)
        self.assertEqual({arena["cached"]["blocks"] > 0 for arena in report["arenas"]},
                         {HAS_TCACHE})

    def test_main_arena_in_many_mappings(self):
        target = self.start(program(), "scattered")
        facts = target.send("count")
        report = self.full_report(*target.source)
        self.assert_agrees(report, facts)
        self.assertGreater(report["arenas"][0]["regions"], 8)

    def test_kernel_core(self):
        with cores.Dumpable(self.scratch(), "mixed", program=program()) as target:
            facts = target.send("count")
            live = heap(*target.source, "--all")
            report = self.full_report("-c", target.kernel_core())
        self.assert_agrees(report, facts)
        self.assert_same_heap(report, live)


class Settings(Case):
    def settings(self, target, *source):
        return heap(*(source or target.source))["allocators"][0]["settings"]

    def assert_has(self, settings, expected):
        self.assertEqual({name: settings.get(name, "absent") for name in expected}, expected)

    def mallopt(self, target, name, value):
        self.assertEqual(target.send(f"mallopt {MALLOPT[name]} {value}")["accepted"], 1)

    def test_defaults(self):
        settings = self.settings(self.start(program(), "one-block"))
        self.assert_has(settings, {**DEFAULTS, "fastbin_max": 120 if HAS_FASTBINS else "absent"})
        self.assertEqual("tcache_count" in settings, HAS_TCACHE)

    def test_mallopt_in_any_combination(self):
        choices = {"trim_threshold": [0, 4096, 3 * MIB], "top_pad": [0, 8192, MIB],
                   "mmap_threshold": [4096, 200000, 2 * MIB], "mmap_max": [0, 1, 77],
                   "arena_test": [1, 5], "arena_max": [1, 3, 8]}
        generator = random.Random(8)
        for count in (1, 2, 3, 3, 4, 4, 5, 5, 5, 6, 6, 6) * (20 if harness.SOAK else 1):
            chosen = {name: generator.choice(choices[name])
                      for name in generator.sample(sorted(choices), count)}
            with self.subTest(chosen), harness.Target(program(), "one-block") as target:
                expected = {**DEFAULTS, "dynamic_thresholds": not FIXING & set(chosen)}
                if VERSION == (2, 12) and "arena_max" in chosen:  # Red Hat ties the two
                    chosen.pop("arena_test", None)
                    expected["arena_test"] = chosen["arena_max"] - 1
                for name, value in chosen.items():
                    self.mallopt(target, name, value)
                if count % 2 and FIXING & set(chosen):
                    target.send(f"cycle {4 * MIB}")
                self.assert_has(self.settings(target), expected | chosen)

    def test_thresholds_that_have_moved(self):
        target = self.start(program(), "one-block")
        target.send(f"cycle {MIB}")
        settings = self.settings(target, *self.snapshot(target))
        self.assertAlmostEqual(settings["mmap_threshold"], target.block("cycled").size, delta=16)
        self.assert_has(settings, {"trim_threshold": 2 * settings["mmap_threshold"],
                                   "dynamic_thresholds": True})

    def test_trimming_turned_off(self):
        target = self.start(program(), "one-block")
        self.mallopt(target, "trim_threshold", -1)
        self.assertIsNone(self.settings(target)["trim_threshold"])
        self.assertRegex(harness.plumber("heap", *target.source).stdout,
                         r"\ntrim_threshold +unlimited\n")

    @unittest.skipUnless(HAS_FASTBINS, "this glibc has no fastbins")
    def test_fastbin_limit(self):
        target = self.start(program(), "one-block")
        for request, largest in ((152, 152), (64, 56), (0, 0)):
            self.mallopt(target, "mxfast", request)
            self.assertEqual(self.settings(target)["fastbin_max"], largest)

    @unittest.skipUnless(HAS_TCACHE, "this glibc has no tunables")
    def test_tunables(self):
        tunables = {"mmap_threshold": 300000, "trim_threshold": 500000, "top_pad": 12288,
                    "mmap_max": 9, "arena_max": 3, "arena_test": 5, "tcache_count": 11,
                    "tcache_max": 504}
        if HAS_FASTBINS:
            tunables["tcache_unsorted_limit"] = 33
        text = ":".join(f"glibc.malloc.{name}={value}" for name, value in tunables.items())
        target = self.start(program(), "mixed", env={"GLIBC_TUNABLES": text})
        report = heap(*target.source, "--blocks")
        self.assert_has(report["allocators"][0]["settings"],
                        {**tunables, "dynamic_thresholds": False})
        self.assertEqual(max(block["size"] for block in report["blocks"] if "cached" in block), 504)

    @unittest.skipUnless(HAS_TCACHE, "this glibc has no tcache")
    def test_tcache_takes_what_is_shown_and_no_more(self):
        for tunables in ("", "glibc.malloc.tcache_max=100", "glibc.malloc.tcache_max=5000"):
            with self.subTest(tunables):
                target = self.start(program(), "one-block", env={"GLIBC_TUNABLES": tunables})
                largest = self.settings(target)["tcache_max"]
                target.send(f"cycle {largest}")
                target.send(f"cycle {largest + 1}")
                blocks = heap(*target.source, "--blocks")["blocks"]
                self.assertEqual(max(block["size"] for block in blocks if "cached" in block),
                                 largest)

    @unittest.skipIf(VERSION < (2, 35), "this glibc knows nothing of huge pages")
    def test_huge_pages(self):
        def page_sizes(mode):
            settings = self.settings(self.start(
                program(), "one-block", env={"GLIBC_TUNABLES": f"glibc.malloc.hugetlb={mode}"}))
            return settings["thp_page_size"], settings["hugetlb_page_size"]

        self.assertEqual(page_sizes(0), (0, 0))
        self.assertIn(page_sizes(1), [(0, 0), (2 * MIB, 0)])  # as the kernel allows
        default = harness.proc_fields(".", "meminfo").get("Hugepagesize", "0 kB")
        self.assertEqual(page_sizes(2)[1], int(default.split()[0]) * KIB)


@harness.libc_independent
class Output(Case):
    def test_text_says_what_json_does(self):
        target = self.start(program(), "mixed")
        report = heap(*target.source, "--blocks")
        summary, listing = harness.plumber("heap", *target.source, "--blocks",
                                           status=0).stdout.split("==== BLOCKS ====\n")
        lines = [LINE.fullmatch(line).groups() for line in listing.splitlines()]
        self.assertEqual(
            [(hex(int(at, 16)), int(size), state, bool(note)) for at, size, state, note in lines],
            [(block["address"], block["size"], STATES[block["state"]], "cached" in block)
             for block in report["blocks"]])
        self.assertEqual(blocks_of(report),
                         harness.plumber(*target.source, "--dump-blocks").blocks())

        totals = report["totals"]
        for name in ("in_use", "free", "cached"):
            self.assertRegex(summary, rf"\n *{name.replace('_', ' ')} +{totals[name]['bytes']} "
                                      rf"bytes in {totals[name]['blocks']} blocks\n")
        for name in ("spare", "overhead", "size"):
            self.assertRegex(summary, rf"\n{name} +{totals[name]} bytes")
        for arena in report["arenas"]:
            self.assertIn(f"\narena at {arena['address']}, ", summary)
        for region in report["regions"]:
            self.assertIn(f"\n    {region['start']}-{region['end']} ", summary)
        self.assertNotIn("blocks", heap(*target.source))

    def test_colour_changes_nothing_else(self):
        source = self.snapshot(self.start(program(), "mixed"))
        plain, coloured = (
            harness.plumber("heap", *source, "--blocks", f"--color={when}").stdout.split("\n", 2)[2]
            for when in ("never", "always"))
        self.assertIn("\033[1;31mLEAKED", coloured)
        self.assertEqual(re.sub("\033.*?m", "", coloured), plain)

    def test_mmapped_blocks_are_capped(self):
        target = self.start(program(), "many-large")
        self.assertIn("\n... 1090 more blocks; --all shows them\n",
                      harness.plumber("heap", *target.source).stdout)
        everything = harness.plumber("heap", *target.source, "--all").stdout
        self.assertEqual(len(LINE.findall(everything)), 1100)
        report = heap(*target.source)
        self.assertEqual((len(report["mmapped"]), report["omitted"]["mmapped"]), (1000, 100))

    def test_regions_are_capped(self):
        target = self.start(program(), "scattered")
        (arena,) = heap(*target.source)["arenas"]
        self.assertIn(f"\n    ... {arena['regions'] - 8} more regions; --all shows them\n",
                      harness.plumber("heap", *target.source).stdout)
        self.assertNotIn("--all", harness.plumber("heap", *target.source, "--all").stdout)

    def test_damaged_heap(self):
        report = self.full_report(*self.start(program(), "overrun").source, status=3)
        self.assertEqual([each["code"] for each in report["scan"]["warnings"]], ["heap_damaged"])
        self.assertGreater(report["totals"]["foreign"], 0)

    def test_nothing_allocated_yet(self):
        target = self.start(harness.build("glibc_heaps.c"), "nothing")
        self.assertEqual(self.full_report(*target.source)["totals"]["size"], 0)
        harness.plumber("heap", *target.source, "--blocks", status=0)

    def test_two_allocators(self):
        if not (library := ctypes.util.find_library("jemalloc")):
            self.skipTest("libjemalloc is not installed")
        target = self.start(program(), "mixed", env={"LD_PRELOAD": library})
        target.send("libc")
        report = self.full_report(*target.source)
        jemalloc, glibc = report["allocators"]
        self.assertEqual((jemalloc["name"], glibc["name"]), ("jemalloc", "glibc"))
        self.assertIn("libjemalloc", jemalloc["module"])
        self.assertEqual(glibc["in_arenas"]["in_use"], {"blocks": 1, "bytes": 72})
        self.assertEqual(harness.plumber("heap", *target.source).stdout.count("= ALLOCATOR ="), 2)

    def test_labels_and_new_blocks_in_the_shell(self):
        target = self.start(program(), "one-block")
        kept = target.block("kept").address
        session = shells.Session(self, target.source)
        session.text(f"name {kept:#x} first")
        target.send("libc")
        session.text("update")
        blocks = schemas.validate(session.json("heap --blocks"))["blocks"]
        self.assertEqual([(block.get("label"), block.get("change")) for block in blocks],
                         [("first", None), (None, "new")])
        self.assertRegex(session.text("heap --blocks"),
                         r" 72 reached \[first\]\n.* 72 reached \(new\)\n")

    def test_hostile_path(self):
        path = self.scratch() / "a\033[2Jb"
        shutil.copy(harness.build("overview.c", "-static"), path)
        target = self.start(path, "one-block")
        self.assertNotIn("\033", harness.plumber("heap", *target.source, status=0).stdout)
        self.assertNotIn("\033", heap(*target.source)["allocators"][0]["module"])

    def test_closed_pipe(self):
        target = self.start(program(), "mixed", "ballast")
        for options in ([], ["--json"]):
            for handler in (signal.SIG_DFL, signal.SIG_IGN):
                reader, writer = os.pipe()
                os.close(reader)
                run = harness.plumber("heap", *target.source, "--blocks", *options, stdout=writer,
                                      preexec_fn=lambda: signal.signal(signal.SIGPIPE, handler))
                os.close(writer)
                self.assertEqual(run.stderr, "")
                self.assertIn(run.status, (2, -signal.SIGPIPE))
