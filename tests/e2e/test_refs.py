"""plumber refs finds the very words that the target says it wrote."""

import harness
import referring
import schemas
import shells
from referring import by_word, report

MIDWAY, NEAR_END, FAN = 20000, 90000, 50
WORDS = {"in_global": "static", "in_hostile": "static", "in_tls": "tls", "in_frame": "stack",
         "in_middle": "block", "in_lost": "block", "in_dead_stack": "stack"}


def words_to(address, source, *options):
    operand = hex(address) if isinstance(address, int) else address
    return by_word(report("refs", operand, *source, *options)["references"])


class Checks(referring.TestCase):
    def assert_web(self, target, source):
        facts, start = target.facts, target.block("object").address
        # Stacks have other copies, of which the target knows nothing.
        found = {word: each for word, each in words_to(start + 17, source).items()
                 if each["from"]["area"] != "stack" or word in facts.values()}
        self.assertEqual({word: each["from"]["area"] for word, each in found.items()},
                         {facts[name]: area for name, area in WORDS.items()})
        for name in WORDS:
            each, offset = found[facts[name]], 8 if name == "in_global" else 0
            self.assertEqual((each["object"], each["offset"], each["value"]),
                             (hex(start), offset, hex(start + offset)))
            self.assertEqual(each["live"], name not in ("in_lost", "in_dead_stack"), name)
        self.assertEqual(list(found)[-2:], [facts["in_lost"], facts["in_dead_stack"]])


@harness.any_allocator
class Objects(Checks):
    def test_every_kind_of_place(self):
        target = self.scene("web")
        for source in self.live_and_saved(target):
            self.assert_web(target, source)

    def test_offsets_far_into_a_block_are_exact(self):
        target = self.scene("web")
        facts, big = target.facts, target.block("big").address
        for source in self.live_and_saved(target):
            references = report("refs", hex(big), *source)["references"]
            found = by_word(references)
            self.assertEqual(found[facts["far_midway"]]["offset"], MIDWAY)
            self.assertEqual(found[facts["far_near_end"]]["offset"], NEAR_END)
            self.assertIn((facts["register_tid"], MIDWAY + 8),
                          [(each["from"]["root"]["tid"], each["offset"]) for each in references
                           if each["from"]["area"] == "register"])
            part = words_to(big + NEAR_END - 4, source, "--size", 5)
            self.assertEqual(part[facts["far_near_end"]]["offset"], 4)
            self.assertNotIn(facts["far_midway"], part)
            self.assertNotIn(facts["far_near_end"],
                             words_to(big + NEAR_END - 4, source, "--size", 4))


@harness.libc_independent
class Refs(Checks):
    def test_kernel_core(self):
        self.assert_web(*self.dumped("web"))

    def test_stripped(self):
        target = self.scene("web", "-s")
        self.assert_web(target, target.source)

    def test_objects_off_the_heap(self):
        target = self.scene("web")
        facts = target.facts
        for operand in ("counters", facts["counters"] + 63):
            found = words_to(operand, target.source)
            self.assertEqual(found[facts["to_counters"]]["offset"], 24)
        self.assertNotIn(facts["to_counters"], words_to("counters", target.source, "--size", 24))
        self.assertNotIn(facts["in_outer"], words_to("outer", target.source))

    def test_levels_visit_each_object_once(self):
        target = self.scene("web")
        facts = target.facts
        references = report("refs", hex(target.block("object").address), *target.source,
                            "--depth", 32, "--all")["references"]
        self.assertEqual({word for word, each in by_word(references).items()
                          if each["object"] == hex(target.block("middle").address)
                          and each["level"] == 2 and each["from"]["area"] != "stack"},
                         {facts["in_outer"], facts["in_object"]})
        words = [each["from"]["address"] for each in references if each["from"]["address"]]
        self.assertEqual(len(words), len(set(words)))

    def test_depth(self):
        target = self.scene("web")
        tail = hex(target.block("tail").address)
        for depth in (1, 2, 32):
            found = report("refs", tail, *target.source, "--depth", depth)["references"]
            links = [each for each in found if each["from"]["area"] == "block"]
            self.assertEqual([each["level"] for each in links], list(range(1, depth + 1)))
            self.assertEqual([each["object"] for each in links[1:]],
                             [each["from"]["address"] for each in links[:-1]])

    def test_capping(self):
        target = self.scene("web")
        arguments = ["refs", hex(target.block("popular").address), *target.source]
        everything = list(by_word(report(*arguments, "--all")["references"]))
        self.assertGreaterEqual(len(everything), FAN)
        self.assertEqual(report(*arguments)["levels"][0]["omitted"], len(everything) - 20)
        self.assertEqual(list(by_word(report(*arguments)["references"])), everything[:20])
        self.assertIn(f"... {len(everything) - 20} more references; --all shows them",
                      harness.plumber(*arguments, status=0).stdout)

    def test_text(self):
        target = self.scene("web")
        start = target.block("object").address
        text = harness.plumber("refs", hex(start), *target.source, status=0).stdout
        self.assertIn(f"{target.facts['in_global']:#x} -> {start:#x}+0x8  from pair+0x8", text)
        self.assertRegex(text, r"from 24 bytes into a LEAKED block")
        self.assertRegex(text, r"below its stack pointer\t// dead stack")
        self.assertIn("evil", text)
        self.assertNotIn("\033", text)

    def test_unmapped_memory(self):
        target = self.scene("unmapped")
        facts = target.facts
        for source in self.live_and_saved(target):
            found = report("refs", hex(facts["pages"]), "--size", "4K", *source)
            self.assertEqual((found["location"]["area"], found["exhaustive"]), ("unmapped", True))
            self.assertEqual(by_word(found["references"])[facts["to_pages"]]["offset"], 24)
        self.assertIn(facts["to_pages"], words_to(facts["pages"] + 24, target.source))

    def test_values_that_cannot_be_seen(self):
        target = self.scene("unmapped")
        for operands in (["0"], ["0x10"], ["ffffffffffffffff"], ["0", "--size", "1T"],
                         ["fffffffffffffff0", "--size", "1G"]):
            self.assertFalse(report("refs", *operands, *target.source, status=3)["exhaustive"])
        self.assertIn("cannot be seen", harness.plumber("refs", "0", *target.source).stdout)

    def test_a_free_block(self):
        target = self.scene("freed")
        found = report("refs", hex(target.facts["victim"]), *target.source)
        self.assertEqual(found["location"]["block"]["state"], "free")
        self.assertEqual([word for word, each in by_word(found["references"]).items()
                          if each["from"]["area"] == "block"],
                         [target.facts["culprit"], target.facts["in_lost"]])

    def test_a_damaged_heap(self):
        target = self.scene("overrun")
        found = report("refs", hex(target.block("object").address), *target.source, status=3)
        self.assertIn(target.facts["in_outer"], by_word(found["references"]))
        report("refs", "--dangling", *target.source, status=3)

    def test_refusals(self):
        target = self.scene("freed")
        for operands, message in (([], "needs an object"), (["0xg"], "neither an address"),
                                  (["outer", "--depth", 33], "at most 32"),
                                  (["outer", "--dangling"], "no ADDR")):
            self.assertIn(message,
                          harness.plumber("refs", *operands, *target.source, status=2).stderr)

    def test_closed_pipe(self):
        target = self.scene("freed")
        self.assert_quiet_on_closed_pipe("refs", "outer", *target.source)
        self.assert_quiet_on_closed_pipe("refs", "--dangling", *target.source)


@harness.libc_independent
class InTheShell(referring.TestCase):
    def test_a_far_pointer_that_has_changed_is_not_guessed_at(self):
        target = self.scene("web")
        facts, big = target.facts, target.block("big").address
        session = shells.Session(self, target.source)
        line = f"refs {big:#x}"
        self.assertEqual(by_word(session.json(line)["references"])[facts["far_midway"]]["offset"],
                         MIDWAY)
        target.send("clear")
        for question in (line, f"refs {big + MIDWAY:#x} --size 8"):
            found = by_word(schemas.validate(session.json(question))["references"])
            changed = found[facts["far_midway"]]
            self.assertEqual((changed["offset"], changed["value"]), (None, None))
        self.assertIn("changed since the scan", session.text(line))

    def test_unmapped_memory_gets_no_confident_answer(self):
        target = self.scene("unmapped")
        session = shells.Session(self, target.source)
        line = f"refs {target.facts['pages']:#x} --size 4K"
        self.assertFalse(session.json(line)["exhaustive"])
        self.assertIn("INCOMPLETE", session.text(line))


@harness.any_allocator
class Dangling(referring.TestCase):
    def test_the_culprit_comes_before_a_spent_array(self):
        target = self.scene("freed")
        facts = target.facts
        for source in self.live_and_saved(target):
            whole = report("refs", "--dangling", *source)
            found = by_word(whole["references"])
            culprit = found[facts["culprit"]]
            self.assertEqual((culprit["value"], culprit["doubts"]), (hex(facts["victim"]), []))
            self.assertEqual(culprit["to"]["block"]["state"], "free")
            self.assertEqual(next(iter(found)), facts["culprit"])
            self.assertIn("crowd", found[facts["spent"] + 8]["doubts"])
            self.assertNotIn(facts["in_lost"], found)
            self.assertGreater(whole["dismissed"]["dead"], 0)
        found = by_word(report("refs", "--dangling", "--all", *target.source)["references"])
        self.assertEqual(found[facts["in_lost"]]["doubts"], ["dead"])


@harness.libc_independent
class Declared(referring.TestCase):
    def test_a_pointer_member_is_named_and_comes_first(self):
        target = self.scene("declared")
        facts = target.facts
        for source in self.live_and_saved(target):
            found = by_word(report("refs", "--dangling", *source)["references"])
            self.assertEqual(next(iter(found)), facts["member"])
            self.assertEqual([(found[facts[name]]["member"], found[facts[name]]["doubts"])
                              for name in ("member", "element", "in_union")],
                             [("alarm.subject", []), ("watched[1]", []), (None, [])])
        self.assertIn("struct timer, member alarm.subject\n",
                      harness.plumber("refs", hex(facts["victim"]), *target.source).stdout)

    def test_without_dwarf_the_last_word_may_be_slack(self):
        target = self.scene("declared", "-s")
        found = by_word(report("refs", "--dangling", *target.source)["references"])
        last = found[target.facts["member"]]
        self.assertEqual((last["member"], last["doubts"]), (None, ["slack"]))


class Merged(referring.TestCase):
    def test_blocks_that_are_no_more(self):
        target = self.scene("merged")
        facts = target.facts
        for source in self.live_and_saved(target):
            found = by_word(report("refs", "--dangling", "--all", *source)["references"])
            for name, area, doubts in (("to_merged", "block", []), ("to_top", "allocator", []),
                                       ("to_mapped", "unmapped", ["unmapped"]),
                                       ("old_link", "block", ["old_link"])):
                each = found[facts[name]]
                self.assertEqual((each["to"]["area"], each["doubts"]), (area, doubts), name)
        text = harness.plumber("refs", "--dangling", *target.source, status=0).stdout
        self.assertRegex(text, r"from stale \(refs\)\n +to: \d+ bytes into a free block"
                         if "-s" not in harness.LIBC_LDFLAGS else "into a free block")
        self.assertRegex(text, r"dismissed \d+ left behind by malloc")

    def test_numbers_in_registers_are_no_mapped_blocks(self):
        target = self.scene("lookalikes")
        for source in self.live_and_saved(target):
            found = report("refs", "--dangling", "--all", *source)["references"]
            held = [each for each in found if each["from"]["area"] == "register"]
            self.assertEqual({each["value"] for each in held if "unmapped" in each["doubts"]},
                             {hex(target.facts["mapped"])})


@harness.libc_independent
class WhyFromBothEnds(referring.TestCase):
    def test_chains_are_the_shortest(self):
        target = self.scene("random")
        facts = target.facts
        for goal in range(6):
            chains = report("why", hex(facts[f"goal{goal}"]), *target.source)["chains"]
            self.assertEqual({chain["root"]["name"]: chain["length"] for chain in chains[:2]},
                             {root: facts[f"{root}{goal}"] for root in ("left", "right")})
            for chain in chains:
                self.assertEqual(chain["steps"][-1]["address"], hex(facts[f"goal{goal}"]))
