"""plumber top lists the blocks that the target says are its biggest."""

import harness
import referring
from referring import by_word, report


class Checks(referring.TestCase):
    def assert_biggest(self, target, source):
        found = report("top", 1000, *source)["blocks"]
        sizes = [each["block"]["size"] for each in found]
        self.assertEqual(sizes, sorted(sizes, reverse=True))
        self.assertNotIn("free", {each["block"]["state"] for each in found})
        blocks = {int(each["block"]["address"], 16): each for each in found}
        for address, block in target.blocks.items():
            self.assertEqual(blocks[address]["block"]["size"], block.size)
        self.assertEqual(next(iter(blocks)), target.block("biggest").address)
        self.assertIn(target.facts["far_near_end"],
                      by_word(blocks[target.block("big").address]["references"]))
        popular = blocks[target.block("popular").address]
        self.assertEqual(len(popular["references"]), 5)
        self.assertGreaterEqual(popular["omitted"], 45)


@harness.any_allocator
class Biggest(Checks):
    def test_live_and_saved(self):
        target = self.scene("web")
        for source in self.live_and_saved(target):
            self.assert_biggest(target, source)


@harness.libc_independent
class Top(Checks):
    def test_kernel_core(self):
        self.assert_biggest(*self.dumped("web"))

    def test_stripped(self):
        target = self.scene("web", "-s")
        self.assert_biggest(target, target.source)

    def test_a_short_list_is_the_start_of_a_long_one(self):
        target = self.scene("web")
        whole = [each["block"] for each in report("top", 1000, *target.source)["blocks"]]
        for operands, count in (([], 10), ([1], 1), ([7], 7)):
            found = report("top", *operands, *target.source)
            self.assertEqual([each["block"]["address"] for each in found["blocks"]],
                             [block["address"] for block in whole[:count]])
            self.assertEqual(found["omitted"], len(whole) - count)

    def test_text(self):
        target = self.scene("web")
        text = harness.plumber("top", 1000, *target.source, status=0).stdout
        self.assertRegex(text, r"BLOCKS ====\n30\d.\d KiB: LEAKED block of ")
        self.assertRegex(text, r"fan\+0x20 \(refs\)\n    ... \d+ more references; --all shows")
        self.assertNotIn("\033", text)
        self.assertNotIn("more references", harness.plumber("top", "--all", *target.source).stdout)

    def test_a_damaged_heap(self):
        self.assertTrue(report("top", *self.scene("overrun").source, status=3)["blocks"])

    def test_bad_counts(self):
        for count in ("0", "ten", "1000001"):
            self.assertIn("not a number of blocks",
                          harness.plumber("top", count, "-c", "core", status=2).stderr)

    def test_closed_pipe(self):
        self.assert_quiet_on_closed_pipe("top", *self.scene("web").source)
