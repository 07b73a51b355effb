"""Random programs keep a model of their own heap, and every verdict matches it.

PLUMBER_SEED=N runs the one program that a failure names.
"""

import os

import cores
import harness
from harness import FREE, GONE, LEAKED, MAYBE_LEAKED, REACHED


def some_seeds(usual):
    if "PLUMBER_SEED" in os.environ:
        return [int(os.environ["PLUMBER_SEED"])]
    if harness.SOAK:
        return range(50 * usual)
    return range(max(usual // 4, 1) if harness.LIBC_NAME else usual)


def allocated(blocks):
    return {address for address, block in blocks.items() if block.state not in (FREE, GONE)}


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
        others = allocated(found) - allocated(target.blocks) - at_start
        self.assertLessEqual(len(others), target.facts["workers"], [found[a] for a in others])

    def check(self, seeds, take_core, rounds=3, **options):
        for seed in seeds:
            with self.program(seed, **options) as target:
                at_start = allocated(cores.verdicts(*target.source, status=0))
                for number in range(rounds):
                    self.play(target)
                    with self.subTest("live", seed=seed, round=number):
                        self.assert_model(target, at_start)
                core = take_core(target)
                with self.subTest(take_core.__name__, seed=seed):
                    self.assert_model(target, at_start, ["-c", core])
                core.unlink()


@harness.any_allocator
class Live(RandomPrograms):
    def test_process_and_snapshot(self):
        self.check(some_seeds(8), cores.Dumpable.snapshot)

    def test_threads_that_share_arenas(self):
        self.check(some_seeds(2), cores.Dumpable.snapshot, env={"MALLOC_ARENA_MAX": "2"})


@harness.any_allocator
class Dumped(RandomPrograms):
    def test_kernel_core(self):
        self.check(some_seeds(2), cores.Dumpable.kernel_core)
