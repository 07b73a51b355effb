"""Each command gives the target's own truth, whatever the allocator."""

import json

import harness
import schemas
from harness import LEAKED, plumber
from test_memory import MemoryCase, account


@harness.libc_independent
@harness.any_allocator
class Commands(harness.TestCase):
    def setUp(self):
        self.target = self.start(harness.build("hiding.c"), "cycles", "thread")
        self.lost = {address: block.size for address, block in self.target.blocks.items()
                     if block.state == LEAKED}
        self.total = {"blocks": len(self.lost), "bytes": sum(self.lost.values())}

    def test_every_report_fits_its_schema(self):
        commands = (["leaks"], ["check"], ["memory"], ["owners"], ["types"],
                    ["why", hex(min(self.lost))])
        for source in self.target.source, self.snapshot(self.target):
            for command in commands:
                with self.subTest(f"{command[0]} {source[0]}"):
                    status = int(command == ["leaks"])
                    report = schemas.validate(
                        plumber(*command, *source, "--json", status=status).json())
                    self.assertIn(harness.ALLOCATOR, report["scan"]["allocators"])
                    text = plumber(*command, *source, status=status).stdout
                    if command[0] != "why":
                        self.assertIn(harness.ALLOCATOR, text.splitlines()[0])

    def test_the_text_report_has_every_word_of_every_leak(self):
        report = plumber(*self.target.source, "--all", status=1).report()
        self.assertEqual(report.totals[LEAKED]._asdict(), self.total)
        for address, size in self.lost.items():
            self.assertEqual(len(report.words[address]), size // 8)

    def test_suppressing_every_group_leaves_nothing_to_act_on(self):
        groups = plumber(*self.target.source, "--json", status=1).json()["groups"]
        path = self.scratch() / "leaks.supp"
        path.write_text("".join(f"{group['id']}\n" for group in groups))
        report = plumber(*self.target.source, "--json", "--suppressions", path, status=0).json()
        self.assertEqual({unit: report["suppressed"][unit] for unit in self.total}, self.total)

    def test_sample(self):
        path = self.scratch() / "history.jsonl"
        plumber("sample", *self.target.source, "--history", path, status=0)
        report = schemas.validate(json.loads(path.read_text()))
        self.assertEqual(report["summary"]["leaked"], self.total)


@harness.libc_independent
@harness.any_allocator
class Account(MemoryCase):
    def test_parts_move_by_what_was_taken(self):
        for part in "leaked", "reached", "anonymous":
            with self.subTest(part):
                target = self.start_with()
                before = account(*target.source)["memory"]
                target.send(part)
                after = account(*target.source)["memory"]
                # The size class is a little larger than the request.
                for other in "leaked", "maybe_leaked", "reached", "anonymous":
                    self.assertAlmostEqual((after[other] - before[other]) / target.facts["amount"],
                                           other == part, delta=0.05, msg=other)
                self.assert_adds_up(after)

    def test_arenas_add_up_to_their_allocator(self):
        target = self.start_with("fragment", "fragment_in_thread")
        report = account(*target.source)
        self.assert_adds_up(report["memory"])
        text = plumber("memory", *target.source, status=0).stdout
        for total in report["allocators"]:
            arenas = [arena for arena in report["arenas"] if arena["allocator"] == total["name"]]
            self.assertEqual(len(arenas), total["arenas"])
            for figure in ("resident", "in_use", "trimmable", "pinned", "retained", "dirty",
                           "reserved"):
                self.assertEqual(sum(arena[figure] for arena in arenas), total[figure], figure)
            self.assertIn(f"\n{total['trim_call']} would return " if total["trim_call"] else
                          f"\n{total['name']} has no call ", text)

        (ours,) = (total for total in report["allocators"] if total["name"] == harness.ALLOCATOR)
        free = sum(total[figure] for total in report["allocators"]
                   for figure in ("trimmable", "pinned", "retained"))
        self.assert_near(free, report["memory"]["free_resident"], 0.02)
        self.assertGreater(ours["pinned"] + ours["retained"] + ours["trimmable"], 0)

    def test_a_hundred_idle_arenas_fit_on_a_screen(self):
        many = {"MALLOC_ARENA_MAX": "200", "MALLOC_CONF": "narenas:200"}
        target = self.start_with("idle_threads", env=many)
        text = plumber("memory", *target.source, status=0).stdout
        self.assertLess(len(text.partition("==== ARENAS ====")[2].splitlines()), 30)
        for total in account(*target.source)["allocators"]:
            if total["arenas"] > 9:
                self.assertRegex(text, rf"\n{total['arenas'] - 8} smaller .*\n.*\nall \d+ ")
            elif total["name"] == harness.ALLOCATOR == "glibc":
                self.fail(f"glibc made only {total['arenas']} arenas")
