"""Random programs keep a model of their own heap, and every verdict matches it.

PLUMBER_SEED=N runs the one program that a failure names.
"""

import os

import cores
import harness
from harness import FREE, GONE, LEAKED, MAYBE_LEAKED, REACHED

ROUNDS = 3


def seeds(usual):
    if "PLUMBER_SEED" in os.environ:
        return [int(os.environ["PLUMBER_SEED"])]
    if harness.SOAK:
        return range(50 * usual)
    return range(max(usual // 4, 2) if harness.LIBC_NAME else usual)


class RandomPrograms(harness.TestCase):
    def program(self, seed, **options):
        return cores.Dumpable(self.scratch(), str(seed), **options,
                              program=harness.build("random_program.c"))

    def play(self, target):
        target.blocks.clear()
        target.send("play")
        self.assertEqual({block.state for block in target.blocks.values()},
                         {GONE, LEAKED, MAYBE_LEAKED, REACHED})

    def assert_model(self, target, at_start, source=None):
        """Besides the model's blocks there are libc's: those `at_start`, and one a thread."""
        found = self.assert_truth(target, "--strict", source=source, status=1)
        others = [block for block in found.values() if block.state != FREE and
                  block.address not in target.blocks and block.address not in at_start]
        self.assertLessEqual(len(others), target.facts["workers"], others)

    def check(self, count, take_core, **options):
        for seed in seeds(count):
            with self.program(seed, **options) as target:
                at_start = cores.verdicts(*target.source, status=0)
                for number in range(ROUNDS):
                    self.play(target)
                    with self.subTest("live", seed=seed, round=number):
                        self.assert_model(target, at_start)
                core = take_core(target)
                with self.subTest(take_core.__name__, seed=seed):
                    self.assert_model(target, at_start, ["-c", core])
                core.unlink()


class Live(RandomPrograms):
    def test_process_and_snapshot(self):
        self.check(12, cores.Dumpable.snapshot)

    def test_threads_that_share_arenas(self):
        self.check(4, cores.Dumpable.snapshot, env={"MALLOC_ARENA_MAX": "2"})


class Dumped(RandomPrograms):
    def test_kernel_core(self):
        self.check(4, cores.Dumpable.kernel_core)
