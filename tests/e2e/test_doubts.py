"""Blocks are doubted when there is a reason, only then, and never in silence."""

import signal

import harness
import holding


class DoubtCase(harness.TestCase):
    def scene(self, *scenario):
        return self.start(harness.build("doubts.c"), *scenario)


class StaleReturnAddress(DoubtCase):
    def test_running_thread_leaves_no_doubt(self):
        self.assert_truth(self.scene("stale-return-address"), status=1)

    def test_doubt_about_a_stopped_thread_is_declared(self):
        target = self.scene("stale-return-address")
        target.process.send_signal(signal.SIGSTOP)
        harness.wait_until(lambda: holding.states(target.pid) == {"T"}, "it has stopped")
        run = harness.plumber(*target.source, "--json", status=(0, 1))
        doubted = run.json()["summary"]["leaked"]["blocks"] < len(target.blocks)
        self.assertEqual(run.warnings(), {"heap_busy"} if doubted else set())


class SignalHandlers(DoubtCase):
    def test_interrupted_malloc_is_neither_damage_nor_a_leak(self):
        warnings = set()
        for _ in range(400 if harness.SOAK else 40):
            with harness.Target(harness.build("doubts.c"), "interrupted") as target:
                run = harness.plumber(*target.source, "--json", status=(0, 3))
            self.assertEqual(run.json()["summary"]["leaked"]["blocks"], 0, run)
            warnings |= run.warnings()
        self.assertEqual(warnings, {"heap_busy"})

    def test_what_malloc_crashed_on_is_damage(self):
        for how in ("abort", "fault"):
            with self.subTest(how):
                run = harness.plumber("check", *self.scene("crashed", how).source, "--json",
                                      status=1)
                self.assertIn("bad_size", [item["kind"] for item in run.json()["damage"]])


class Extent(DoubtCase):
    def test_damage_says_how_much_was_not_judged(self):
        run = harness.plumber(*self.scene("crashed", "abort").source, "--json", status=3)
        (warning,) = (warning for warning in run.json()["scan"]["warnings"]
                      if warning["code"] == "heap_damaged")
        self.assertAlmostEqual(warning["bytes"], 90 * 2000, delta=3000)  # from the eleventh block
        self.assertRegex(warning["message"], r"17\d(\.\d+)? KiB")


class ForkedChild(DoubtCase):
    def test_data_on_the_stacks_of_vanished_threads(self):
        self.assert_truth_live_and_saved(self.scene("vanished"))
