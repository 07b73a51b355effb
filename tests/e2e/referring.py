"""What the tests of refs, top and shared have in common."""

import os

import cores
import harness
import schemas


def report(*arguments, status=0):
    return schemas.validate(harness.plumber(*arguments, "--json", status=status).json())


def by_word(references):
    """Those that are in memory, by the address of the word."""
    return {int(each["from"]["address"], 16): each
            for each in references if each["from"]["address"]}


class TestCase(harness.TestCase):
    def scene(self, name, *flags):
        return self.start(harness.build("refs.c", *flags), name)

    def live_and_saved(self, target):
        return target.source, self.snapshot(target)

    def dumped(self, name):
        """A target that has ended, and the arguments that name the kernel's core of it."""
        target = cores.Dumpable(self.scratch(), name, program=harness.build("refs.c"))
        self.addCleanup(target.close)
        return target, ["-c", target.kernel_core()]

    def assert_quiet_on_closed_pipe(self, *arguments):
        reading, writing = os.pipe()
        os.close(reading)
        self.addCleanup(os.close, writing)
        for restore_signals in (True, False):
            run = harness.plumber(*arguments, stdout=writing, restore_signals=restore_signals)
            self.assertEqual(run.stderr, "")
            self.assertNotEqual(run.status, 0)
