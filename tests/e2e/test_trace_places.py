"""plumber trace and profile, where the target's files or ids are not what plumber sees."""

import os
import shutil
import signal
import unittest
from pathlib import Path

import harness
import isolation
import profiling
import tracing
from test_containers import AS_NOBODY, HOST_LIBC
from tracing import OPTIMISED, UNLIMITED, lost_stacks, named

SOURCE = "leaking.c"
# Runs the program $2 from a directory $1 that only it can see, on its own copy of the libc $3.
IN_PRIVATE = ('mount -t tmpfs none "$1" && cp "$2" "$1/program" && cp "$3" "$1/libc.so.6" && '
              'export LD_LIBRARY_PATH="$1" && program="$1/program" && shift 3 && '
              'exec "$program" "$@"')


@tracing.needs_probes
@harness.libc_independent
class Tracing(tracing.TraceCase):
    def assert_pairs_are_named(self, target, pid):
        tracer = self.begin("-p", pid, "--json", *UNLIMITED)
        for _ in range(3):
            target.send("pair")
        tracer.send_signal(signal.SIGINT)
        report = tracing.report_of(harness.finish(tracer))
        self.assertEqual(named(lost_stacks(report), SOURCE), {"head", "held"})
        self.assertEqual(report["explained"]["seen"]["blocks"], 6)

    def test_a_deleted_program_and_libc(self):
        directory = self.scratch()
        program = shutil.copy(harness.build(SOURCE, *OPTIMISED), directory)
        libc = shutil.copy(HOST_LIBC, directory / "libc.so.6")
        target = self.start(program, "obedient", env={"LD_LIBRARY_PATH": str(directory)})
        os.unlink(program)
        os.unlink(libc)
        self.assertIn(f"{libc} (deleted)", Path(f"/proc/{target.pid}/maps").read_text())
        self.assert_pairs_are_named(target, target.pid)

    def test_namespaces_of_its_own(self):
        if isolation.obstacle():
            self.skipTest(f"cannot use namespaces: {isolation.obstacle()}")
        target = self.start(*isolation.UNSHARE, "sh", "-c", IN_PRIVATE, "sh", self.scratch(),
                            harness.build(SOURCE, *OPTIMISED), HOST_LIBC, "obedient")
        outer = target.process.pid
        self.assert_pairs_are_named(target, int(Path(f"/proc/{outer}/task/{outer}/children")
                                                .read_text()))


@tracing.needs_probes
@harness.libc_independent
class Counting(profiling.TestCase):
    def test_a_deleted_library(self):
        directory = self.scratch()
        library = shutil.copy(profiling.library(), directory / profiling.SONAME)
        target = self.start_target(env={"LD_LIBRARY_PATH": str(directory)})
        os.unlink(library)
        profile = self.profile(target, ["rounds 20"], "--count-calls", "--object", profiling.SONAME,
                               *profiling.AMPLE)
        self.assertIn(str(library), profile.about["object"])
        self.assertEqual(profile.calls, profiling.arcs_of_rounds(20))


@unittest.skipUnless(os.geteuid() == 0, "only root can become another user")
@harness.libc_independent
class AsNobody(harness.TestCase):
    def setUp(self):
        directory = self.scratch()
        directory.chmod(0o755)
        self.program = shutil.copy(harness.PLUMBER, directory)
        self.target = self.start(*AS_NOBODY, shutil.copy(harness.build("paced.c"), directory), "0")

    def test_probes_are_refused_by_the_name_of_the_privilege(self):
        for command in ["trace"], ["profile", "--count-calls"]:
            run = harness.plumber(*command, *self.target.source, "--for", "100ms", status=2,
                                  wrapper=AS_NOBODY, program=self.program)
            self.assertIn("CAP_SYS_ADMIN", run.stderr)
