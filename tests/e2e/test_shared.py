"""plumber shared finds what the target's threads say they hold, and none of libc's."""

import harness
import referring
from referring import by_word, report


def objects_of(source, *operands):
    return {int(each["location"]["address"], 16): each
            for each in report("shared", *operands, *source)["objects"]}


class Checks(referring.TestCase):
    def assert_shared(self, target, source):
        facts = target.facts
        first, second, third = facts["first"], facts["second"], facts["third"]
        found = objects_of(source)
        by_three = found[target.block("by_three").address]
        self.assertIs(next(each for each in found.values() if each["location"]["block"]), by_three)
        self.assertCountEqual(by_three["tids"], [first, second, third])
        words = by_word(by_three["references"])
        self.assertEqual([words[facts[f"{name}_holds"]]["offset"]
                          for name in ("first", "second", "third")], [0, 8, 0])
        self.assertCountEqual(found[target.block("by_two").address]["tids"],
                              [first, facts["register_tid"]])
        (frame,) = (each for each in found.values()
                    if facts["third_holds"] + 8 in by_word(each["references"]))
        self.assertEqual((frame["location"]["area"], frame["tids"]), ("stack", [first, third]))
        return found


@harness.any_allocator
class Threads(Checks):
    def test_live_and_saved(self):
        target = self.scene("threads")
        for source in self.live_and_saved(target):
            self.assert_shared(target, source)


@harness.libc_independent
class Shared(Checks):
    def test_kernel_core(self):
        self.assert_shared(*self.dumped("threads"))

    def test_stripped(self):
        target = self.scene("threads", "-s")
        self.assert_shared(target, target.source)

    def test_globals_but_no_code_constants_or_libc(self):
        target = self.scene("threads")
        facts = target.facts
        found = objects_of(target.source, "--all")
        self.assertLessEqual({facts["first"], facts["second"]},
                             set(found[facts["counters"]]["tids"]))
        words = {word for each in found.values() for word in by_word(each["references"])}
        self.assertEqual([facts["first_holds"] + 8 * i in words for i in range(7)],
                         [True] * 3 + [False] * 4)

    def test_chosen_threads(self):
        target = self.scene("threads")
        facts = target.facts
        by_three, by_two = target.block("by_three").address, target.block("by_two").address
        found = objects_of(target.source, facts["second"], facts["third"])
        self.assertCountEqual(found[by_three]["tids"], [facts["second"], facts["third"]])
        self.assertFalse({by_two, facts["counters"]} & set(found))
        for operands in ([facts["second"]], [facts["second"]] * 2):
            found = objects_of(target.source, *operands)
            self.assertEqual(len(found[by_three]["tids"]), 3)
            self.assertIn(facts["counters"], found)
            self.assertNotIn(by_two, found)

    def test_text(self):
        target = self.scene("threads")
        text = harness.plumber("shared", *target.source, status=0).stdout
        self.assertRegex(text, r"\n3 threads: reached block .*\n.* from thread 2 frame #\d "
                               rf"first_worker \(tid {target.facts['first']}\)")
        self.assertIn("register r12", text)

    def test_unknown_threads(self):
        target = self.scene("threads")
        refusal = harness.plumber("shared", 1, *target.source, status=2).stderr
        self.assertIn("no thread with the tid 1;", refusal)
        for name in ("first", "second", "third"):
            self.assertIn(str(target.facts[name]), refusal)
        self.assertIn("not the id of a thread",
                      harness.plumber("shared", "main", *target.source, status=2).stderr)

    def test_one_thread_and_a_damaged_heap(self):
        self.assertEqual(report("shared", *self.scene("overrun").source, status=3)["objects"], [])

    def test_closed_pipe(self):
        self.assert_quiet_on_closed_pipe("shared", *self.scene("threads").source)
