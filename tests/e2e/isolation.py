"""Runs each test as process 1 of new PID and mount namespaces, with a /proc of their own.

There a selector can match only what the test has started, a mount is nobody else's business, and
every process ends with the test.
"""

import functools
import os
import subprocess
import sys
import unittest

import harness

UNSHARE = ("unshare", *(["--map-root-user"] if os.geteuid() else []),
           "--pid", "--fork", "--kill-child", "--mount-proc")
SKIPPED = 77


@functools.cache
def obstacle():
    probe = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return probe.stderr.strip() if probe.returncode else None


class TestCase(harness.TestCase):
    inside = False

    def run(self, result=None):
        if not self.inside:
            self.setUp = lambda: None
            setattr(self, self._testMethodName, self.run_inside)
        return super().run(result)

    def run_inside(self):
        if obstacle():
            self.skipTest(f"cannot use namespaces: {obstacle()}")
        done = subprocess.run([*UNSHARE, sys.executable, "-B", __file__, self.id(),
                               *(["soak"] if harness.SOAK else [])], stdin=subprocess.DEVNULL,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        if done.returncode == SKIPPED:
            self.skipTest(done.stdout.strip())
        if done.returncode:
            self.fail(done.stdout)

    def mount_tmpfs(self, directory, size="16m"):
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "none", directory],
                       check=True)
        self.addCleanup(subprocess.run, ["umount", "--lazy", directory], check=True)


def main(name, *flags):
    assert os.getpid() == 1 and os.readlink("/proc/self") == "1"
    harness.SOAK = "soak" in flags
    (test,) = unittest.defaultTestLoader.loadTestsFromName(name)
    test.inside = True
    result = unittest.TestResult()
    test.run(result)
    for case, detail in result.errors + result.failures:
        print(case, detail, sep="\n")
    for _, reason in result.skipped:
        print(reason)
    return 1 if not result.wasSuccessful() else SKIPPED if result.skipped else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
