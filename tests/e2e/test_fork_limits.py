"""A copy keeps within the memory, the tasks and the time that the target can spare."""

import os
import re
from pathlib import Path

import forking
import harness
import holding
import isolation
from forking import FORK

MIB = 2**20


@harness.libc_independent
class InACgroup(forking.ForkCase):
    def confine(self, controller, *limits):
        """Makes a cgroup below our own. Returns a target in it, and the file of its limit."""
        memberships = Path("/proc/self/cgroup").read_text()
        first_version = re.search(rf"^\d+:{controller}:/(.*)", memberships, re.MULTILINE)
        own = first_version or re.search(r"^0::/(.*)", memberships, re.MULTILINE)
        cgroup = Path("/sys/fs/cgroup", controller if first_version else "", own[1],
                      f"plumber-test-{os.getpid()}")
        try:
            cgroup.mkdir()
        except OSError as error:
            self.skipTest(f"cannot make a cgroup: {error}")
        self.addCleanup(self.remove, cgroup)
        files = [cgroup / name for name in limits if (cgroup / name).exists()]
        if not files:
            self.skipTest(f"a cgroup below ours has no {controller} controller")
        target = self.scene("idle", "ballast", preexec_fn=lambda: (
            cgroup / "cgroup.procs").write_text(str(os.getpid())))
        return target, files[0]

    def remove(self, cgroup):
        harness.wait_until(lambda: not (cgroup / "cgroup.procs").read_text(), "it is empty")
        cgroup.rmdir()

    def with_room(self, room):
        target, limit = self.confine("memory", "memory.max", "memory.limit_in_bytes")
        usage = "memory.current" if limit.name == "memory.max" else "memory.usage_in_bytes"
        limit.write_text(str(int(limit.with_name(usage).read_text()) + room))
        return target

    def test_too_few_tasks(self):
        target, limit = self.confine("pids", "pids.max")
        limit.write_text("4")
        self.assert_stopped_instead(target, "pids.max")
        limit.write_text("6")
        self.forked_report(target)
        self.assert_unharmed(target)

    def test_too_little_memory(self):
        target = self.with_room(4 * MIB)
        self.assert_stopped_instead(target, "has room for only")
        self.assert_unharmed(target)

    def test_copy_is_ended_before_the_target_runs_short(self):
        target = self.with_room(40 * MIB)
        self.forked_report(target)
        plumber, copy = self.freeze_with_copy(target)
        target.send("rewrite 10")
        self.assertTrue(holding.is_held(copy))
        target.send("rewrite 30")
        self.assert_unharmed(target)
        target.send("rewrite 48")
        self.assertRegex(self.thaw(plumber).json()["message"], "may have copied .* on write")


@harness.libc_independent
class OnAHostThatDoesNotOvercommit(forking.ForkCase):
    def scan(self, target, spare_kib):
        """The host's setting stays as it is: plumber is shown other files."""
        if isolation.obstacle():
            self.skipTest(f"cannot use namespaces: {isolation.obstacle()}")
        if os.geteuid():
            self.skipTest("only root can mount, and still read a process outside")
        directory = self.scratch()
        (directory / "mode").write_text("2\n")
        (directory / "meminfo").write_text(
            f"CommitLimit: {1_000_000 + spare_kib} kB\nCommitted_AS: 1000000 kB\n"
            + Path("/proc/meminfo").read_text())
        script = ('mount --bind "$0/mode" /proc/sys/vm/overcommit_memory && '
                  'mount --bind "$0/meminfo" /proc/meminfo && exec "$@"')
        return harness.plumber(*target.source, *FORK, "--json", status=1, wrapper=(
            "unshare", "--mount", "sh", "-c", script, directory)).json()["scan"]

    def test_there_must_be_room_to_commit_a_copy(self):
        target = self.scene("idle", "ballast")
        self.assertIn("CommitLimit", str(self.scan(target, 60_000)["warnings"]))
        self.assertEqual(self.scan(target, 200_000)["capture"], "fork")


@harness.libc_independent
class ForAStoppedPlumber(forking.ForkCase):
    def test_the_copy_does_not_live_for_good(self):
        if not harness.SOAK:
            self.skipTest("it waits for half a minute, so only `make soak` runs it")
        target = self.scene("idle", "ballast")
        plumber, _ = self.freeze_with_copy(target)
        harness.wait_until(lambda: not self.copies(target), "the copy is ended", seconds=60)
        self.assert_unharmed(target)
        self.assertIn("was ended unfinished", self.thaw(plumber).json()["message"])
