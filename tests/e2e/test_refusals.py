"""What cannot be scanned is refused with its own code, a cause and a remedy: never "0 leaks"."""

import ctypes.util
import os
import shutil
import subprocess
from pathlib import Path

import harness
import holding

PTRACE_SEIZE = 0x4206
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
WITHOUT_PTRACE = ("setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace")


class RefusalCase(holding.HoldCase):
    def check(self, code, arguments, *words, **options):
        """Both forms of the refusal give one message, which has all these words."""
        message = self.assert_refused(code, *arguments, **options)
        for word in words:
            self.assertIn(str(word), message)
        run = harness.plumber(*arguments, status=2, **options)
        self.assertEqual(run.stdout, "")
        self.assertEqual(len(run.stderr.splitlines()), 1, run)
        self.assertIn(message, run.stderr)

    def start_report(self, *scenario):
        return self.start(harness.build("report.c"), *scenario)


@harness.libc_independent
class Access(RefusalCase):
    def plumber_as_nobody(self):
        """The options that run a copy of plumber, since nobody may be unable to reach ours."""
        directory = self.scratch()
        directory.chmod(0o755)
        return {"wrapper": AS_NOBODY, "program": shutil.copy(harness.PLUMBER, directory)}

    def test_no_such_process(self):
        impossible = int(Path("/proc/sys/kernel/pid_max").read_text())
        self.check("no_such_process", ["-p", impossible], impossible)

    def test_zombie(self):
        target = self.start_report("none")
        target.process.kill()
        os.waitid(os.P_PID, target.pid, os.WEXITED | os.WNOWAIT)
        self.check("zombie", target.source, "zombie")

    @harness.needs_root
    def test_process_of_another_user(self):
        self.check("other_user", self.start_report("none").source, "sudo",
                   **self.plumber_as_nobody())

    @harness.needs_root
    def test_own_process_needs_no_privilege(self):
        target = self.start_report("as-nobody")
        run = harness.plumber(*target.source, "--dump-blocks", status=1, **self.plumber_as_nobody())
        self.assert_blocks(target.blocks, run.blocks())

    def test_undumpable_process_without_the_capability(self):
        self.check("no_capability", self.start_report("undumpable").source, "CAP_SYS_PTRACE",
                   wrapper=WITHOUT_PTRACE if os.geteuid() == 0 else ())

    @harness.needs_root
    def test_root_without_the_capability(self):
        self.check("no_capability", self.start_report("as-nobody").source, "--cap-add",
                   wrapper=WITHOUT_PTRACE)

    def test_already_traced(self):
        target = self.start_report("none")
        self.assertEqual(holding.LIBC.ptrace(PTRACE_SEIZE, target.pid, None, None), 0)
        self.check("already_traced", target.source, os.getpid(),
                   harness.proc_fields("self")["Name"])

    def test_another_plumber_is_tracing(self):
        target = self.start_report("annotated", "ballast")
        first, helper = self.freeze_mid_hold(target, "--dump-blocks", "--max-pause", "30s")
        self.check("already_traced", target.source, helper, "plumber")
        self.assert_blocks(target.blocks, self.thaw(first).blocks())

    def test_target_exits_mid_scan(self):
        target = self.start_report("annotated", "ballast", "thread")
        plumber, _ = self.freeze_mid_hold(target, "--json")
        target.process.kill()
        harness.wait_until(lambda: holding.states(target.pid) == {"Z"}, "the target is dead")
        run = self.thaw(plumber)
        self.assertEqual((run.status, run.json().get("code")), (2, "target_exited"), run)


@harness.libc_independent
class FullDisk(RefusalCase):
    def test_standard_output(self):
        target = self.start_report("annotated")
        for form in ((), ("--json",), ("--dump-blocks",)):
            with self.subTest(form), open("/dev/full", "w") as full:
                run = harness.plumber(*target.source, *form, stdout=full, status=2)
                self.assertIn("No space left", run.stderr)

    def test_output_file(self):
        # The small disk exists only in plumber's own mount namespace, so its shell lists it.
        script = 'mount -t tmpfs -o size=4k full "$0" && { "$@"; s=$?; ls -A "$0" >&2; exit $s; }'
        disk = self.scratch()
        wrapper = ("unshare", "--mount", "sh", "-c", script, disk)
        if subprocess.run([*wrapper, "true"], capture_output=True).returncode:
            self.skipTest("needs the right to mount")
        target = self.start_report("annotated", "ballast")
        for command in (("leaks", "--all"), ("snapshot",)):
            with self.subTest(command):
                run = harness.plumber(*command, *target.source, "-o", disk / "out", status=2,
                                      wrapper=wrapper)
                self.assertRegex(run.stderr, r"\A[^\n]*No space left[^\n]*\n\Z")
        self.assert_refused("disk_full", "snapshot", *target.source, "-o", disk / "out",
                            wrapper=wrapper)


@harness.libc_independent
class ForeignProcesses(RefusalCase):
    def build_or_skip(self, what, *flags, **options):
        try:
            return harness.build("foreign.c", *flags, libs=(), **options)
        except (AssertionError, FileNotFoundError):
            self.skipTest(f"needs a compiler for {what}")

    def test_32_bit(self):
        # Without gcc-multilib, only this directory has the kernel's headers.
        program = self.build_or_skip("32-bit programs", "-m32", "-static",
                                     "-idirafter", "/usr/include/x86_64-linux-gnu")
        try:
            target = self.start(program)
        except OSError:
            self.skipTest("this kernel runs no 32-bit programs")
        self.check("unsupported_architecture", target.source, "32-bit")

    def check_preloaded(self, library, name):
        if not (path := ctypes.util.find_library(library)):
            self.skipTest(f"lib{library} is not installed")
        target = self.start(harness.build("foreign.c"), env={"LD_PRELOAD": path})
        self.check("unsupported_allocator", target.source, name)

    def test_debug_tcmalloc(self):
        self.check_preloaded("tcmalloc_minimal_debug", "tcmalloc")
