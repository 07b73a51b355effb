"""What the tests of `plumber sample` have in common."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import harness
import isolation

LIBC = ctypes.CDLL(None, use_errno=True)
PTRACE_SEIZE, PR_SET_NAME = 0x4206, 15
NOBODY = 65534


def records(path):
    """The lines of a history, every one of which must be whole."""
    text = path.read_text() if path.exists() else ""
    assert not text or text.endswith("\n"), text[-200:]
    return [json.loads(line) for line in text.splitlines()]


def line_count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def outcomes(samples):
    """The service, the pid and the error code or None of each."""
    return [(each["service"], each["target"]["pid"], each.get("code")) for each in samples]


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def await_scan(sampler):
    """The pid of the child that is scanning."""
    return harness.wait_until(lambda: children(sampler.pid), "a scan has started")[0]


@contextlib.contextmanager
def held(pid):
    """Traces a process as another plumber would, so that a scan of it waits for its turn."""
    ready, done = os.pipe()
    if not (holder := os.fork()):
        LIBC.prctl(PR_SET_NAME, b"plumber-hold")
        os.write(done, b"%d" % LIBC.ptrace(PTRACE_SEIZE, pid, None, None))
        signal.pause()
    try:
        assert os.read(ready, 8) == b"0"
        yield
    finally:
        os.kill(holder, signal.SIGKILL)
        os.waitpid(holder, 0)
        os.close(ready)
        os.close(done)


def give_next_pid(pid):
    """Has the next process of the test's namespace take this pid."""
    assert os.getpid() == 1
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))


class TestCase(isolation.TestCase):
    libc_independent = True

    def setUp(self):
        self.directory = self.scratch()
        self.history = self.directory / "history.jsonl"
        self.program = harness.build("monitored.c")

    def install(self, name, program=None):
        return Path(shutil.copy(program or self.program, self.directory / name))

    def service(self, name="shop", *commands):
        """Starts tests/targets/monitored.c under this name, and gives it the commands."""
        path = self.directory / name
        target = self.start(path if path.exists() else self.install(name))
        for command in commands:
            target.send(command)
        return target

    def give_away(self, path):
        try:
            os.lchown(path, NOBODY, NOBODY)
        except OSError as error:
            self.skipTest(f"there is no other user to give a file to: {error}")

    def background(self, *command, **options):
        process = subprocess.Popen(command, **options)
        self.addCleanup(self.end, process)
        return process

    def end(self, process):
        with process:
            process.kill()

    def spawn(self, *arguments, **options):
        sampler = harness.spawn_plumber("sample", *arguments, **options)
        self.addCleanup(self.end, sampler)
        return sampler

    def sample(self, *arguments, status=0, **options):
        """Adds to self.history."""
        return harness.plumber("sample", *arguments, "--history", self.history, status=status,
                               **options)

    def selected(self, *arguments, status=0, **options):
        run = harness.plumber("sample", *arguments, "--json", status=status, **options)
        return outcomes(run.json()["samples"])

    def assert_selects(self, arguments, service, pids):
        self.assertEqual(self.selected(*arguments, status=(0, 3)),
                         [(service, pid, None) for pid in pids])

    def assert_selects_nothing(self, arguments, service, words, code="nothing_selected"):
        run = harness.plumber("sample", *arguments, "--json", status=2)
        self.assertEqual(outcomes(run.json()["samples"]), [(service, None, code)])
        self.assertRegex(run.stderr, rf"\Aplumber: {service}: .*{words}.*; .*\n\Z")

    def await_lines(self, count):
        harness.wait_until(lambda: line_count(self.history) >= count, f"there are {count} lines")
