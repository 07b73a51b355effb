"""plumber memory: its parts against the kernel's RSS, and its estimates against glibc."""

import os
import pty
import re

import cores
import harness
from daemons import servers

PARTS = ["leaked", "maybe_leaked", "reached", "free_resident", "allocator", "stacks", "anonymous",
         "shared", "files"]


def account(*source, status=0):
    return harness.plumber("memory", *source, "--json", status=status).json()


def kernel_bytes(pid, field):
    return int(harness.proc_fields(pid, "smaps_rollup")[field].split()[0]) * 1024


class MemoryCase(harness.TestCase):
    def start_with(self, *commands, **options):
        target = self.start(harness.build("memory.c"), **options)
        for command in commands:
            target.send(command)
        return target

    def assert_near(self, found, expected, tolerance):
        self.assertAlmostEqual(found, expected, delta=expected * tolerance)

    def assert_adds_up(self, memory):
        self.assertEqual(list(memory), ["rss", *PARTS])
        self.assert_near(sum(memory[part] for part in PARTS), memory["rss"], 0.01)


@harness.libc_independent
class Parts(MemoryCase):
    def test_each_part_moves_by_what_was_taken_and_no_other_does(self):
        directory = self.scratch()
        for part in PARTS:
            with self.subTest(part):
                target = self.start_with(cwd=directory)
                amount = target.facts["amount"]
                if part == "files":
                    (directory / "file").write_bytes(bytes(amount))
                before = account(*target.source)["memory"]
                target.send(part)
                after = account(*target.source)["memory"]

                # Headers come only with blocks, which are three times their size.
                expected = {"reached": 3 * amount if part == "allocator" else 0, part: amount}
                for other in PARTS:
                    self.assertAlmostEqual(after[other] - before[other], expected.get(other, 0),
                                           delta=amount * 0.02, msg=other)
                self.assert_adds_up(after)
                self.assert_near(after["rss"], kernel_bytes(target.pid, "Rss"), 0.01)

    def test_a_snapshot_gives_the_same_account(self):
        target = self.start_with("fragment", "shared", "stacks")
        live, saved = account(*target.source), account(*self.snapshot(target))
        self.assertFalse(saved["approximate"])
        for field in "memory", "swap", "huge_pages", "trimmable", "unjoined_threads":
            self.assertEqual(saved[field], live[field], field)

    def test_another_core_is_called_approximate(self):
        target = self.start_with("leaked")
        core = self.scratch() / "core"
        cores.gdb("--readnever", "-p", target.pid, "-ex", f"gcore {core}")
        report = account("-c", core)
        self.assertEqual((report["approximate"], report["swap"]), (True, None))
        self.assert_near(report["memory"]["leaked"], target.facts["amount"], 0.02)
        self.assert_adds_up(report["memory"])
        self.assertIn("\napproximate: ", harness.plumber("memory", "-c", core, status=0).stdout)

    def test_bars_are_drawn_only_on_a_terminal(self):
        target = self.start_with("leaked")
        piped = harness.plumber("memory", *target.source, status=0).stdout
        self.assertRegex(piped, r"\nleaked +16\.0 MiB +\d+%  blocks")

        ours, theirs = pty.openpty()
        with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
            harness.plumber("memory", *target.source, "--color", "never", stdout=terminal, status=0)
            shown = b""
            while b"THREADS" not in shown:
                shown += screen.read(4096)
        share, bar = re.search(rb"\nleaked +16\.0 MiB +(\d+)% (#+)", shown).groups()
        self.assertAlmostEqual(len(bar), int(share) / 5, delta=1)


class Trimming(MemoryCase):
    def assert_estimate_holds(self, target):
        report = account(*target.source)
        before = kernel_bytes(target.pid, "Anonymous")
        target.send("trim")
        returned = before - kernel_bytes(target.pid, "Anonymous")
        self.assertGreater(returned, 8 << 20)
        self.assert_near(report["trimmable"], returned, 0.02)
        self.assertEqual(sum(arena["trimmable"] for arena in report["arenas"]), report["trimmable"])

        after = account(*target.source)
        self.assertLess(after["trimmable"], returned / 100)
        self.assert_adds_up(after["memory"])
        return report["arenas"]

    def assert_pinned(self, target, arena):
        worst = arena["pins"][0]
        self.assert_near(worst["blocks"], target.facts["pins"], 0.02)
        self.assert_near(worst["pinned"], arena["pinned"], 0.02)
        self.assertGreater(arena["pinned"], 3 << 20)

    def test_a_heap_that_is_freed_but_pinned(self):
        target = self.start_with("fragment")
        text = harness.plumber("memory", *target.source, status=0).stdout
        self.assertRegex(text, r"\n    [\d.]+ MiB pinned by \d+ x ")
        self.assert_pinned(target, self.assert_estimate_holds(target)[0])

    def test_the_arena_of_a_thread(self):
        target = self.start_with("fragment_in_thread")
        main, other = self.assert_estimate_holds(target)
        self.assertLess(main["resident"], 1 << 20)
        self.assert_pinned(target, other)

    def test_fastbins_that_merge_into_the_top(self):
        self.assert_estimate_holds(self.start_with("free_all"))


class Threads(MemoryCase):
    def test_only_threads_that_were_neither_joined_nor_detached_count(self):
        target = self.start_with("forget_threads")
        harness.wait_until(lambda: len(os.listdir(f"/proc/{target.pid}/task")) == 1,
                           "the threads have exited")
        for source in target.source, self.snapshot(target):
            unjoined = account(*source)["unjoined_threads"]
            self.assertEqual(unjoined["count"], target.facts["unjoined"])
            self.assert_near(unjoined["reserved"], unjoined["count"] * (128 << 10), 0.05)
            self.assertGreaterEqual(unjoined["resident"], unjoined["count"] * 4096)


@harness.libc_independent
class Daemons(MemoryCase):
    def check(self, server):
        with server() as daemon, daemon.load() as load:
            load.serve(10)
            for pid in daemon.pids():
                with self.subTest(pid=pid):
                    self.assert_adds_up(account("-p", pid)["memory"])

    def test_nginx(self):
        self.check(servers.Nginx)

    def test_memcached(self):
        self.check(servers.Memcached)

    def test_postgresql(self):
        self.check(servers.Postgres)

    def test_python(self):
        self.check(servers.Python)

    def test_perl(self):
        self.check(servers.Perl)

    def test_node(self):
        self.check(servers.Node)
