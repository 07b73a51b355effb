"""Real daemons under load: planted leaks are found, and nothing that is alive is LEAKED."""

import os
import signal
import subprocess
import sys
import textwrap

import harness
from daemons import servers
from daemons.witness import STARTUP, Witness

ROUNDS = 100


@harness.libc_independent
class Daemons(harness.TestCase):
    timeout = 120

    def scan_and_poison(self, daemon, pid):
        blocks = harness.plumber("-p", pid, "--dump-blocks", status=(0, 1)).blocks().values()
        leaked = [block for block in blocks if block.state == harness.LEAKED]
        daemon.witness.poison(pid, leaked)

        planted = {leak.address for leak in daemon.witness.planted() if leak.origin == STARTUP}
        found = planted & {block.address for block in leaked}
        self.assertGreaterEqual(len(found) / len(planted), 0.95, f"leaks found in process {pid}")

        # The planted leaks outweigh a small daemon's own heap, so they are left out.
        own = [block for block in blocks if block.address not in planted]
        doubtful = sum(block.size for block in own if block.state == harness.MAYBE_LEAKED)
        allocated = sum(block.size for block in own if block.state != harness.FREE)
        self.assertLess(doubtful / allocated, 0.05, f"MAYBE_LEAKED bytes in process {pid}")

    def check(self, server, processes=1):
        with server() as daemon:
            with daemon.load() as load:
                load.serve(ROUNDS)
                pids = daemon.pids()
                self.assertGreaterEqual(len(pids), processes)
                for pid in pids * (50 if harness.SOAK else 3):
                    self.scan_and_poison(daemon, pid)
                    load.serve(5)
                load.serve(ROUNDS)
                for pid in pids:
                    daemon.witness.verify(pid)
            # PostgreSQL forks its new backends from the poisoned parent.
            with daemon.load() as load:
                load.serve(ROUNDS)

    def test_nginx(self):
        self.check(servers.Nginx, processes=3)

    def test_memcached(self):
        self.check(servers.Memcached)

    def test_postgresql(self):
        self.check(servers.Postgres, processes=7)

    def test_python(self):
        self.check(servers.Python)

    def test_perl(self):
        self.check(servers.Perl)

    def test_node(self):
        self.check(servers.Node)


@harness.libc_independent
class FalseLeaksAreCaught(harness.TestCase):
    """The proof above bites: a block that is poisoned and then used raises an alarm."""

    PROGRAM = textwrap.dedent("""
        import ctypes, sys
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_size_t
        block = libc.malloc(1000)
        print(block, flush=True)
        exec(sys.stdin.readline())
    """)

    def assert_alarm(self, statement, alarm):
        witness = Witness(self.scratch())
        with subprocess.Popen([sys.executable, "-I", "-c", self.PROGRAM], text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              env={**os.environ, **witness.environment},
                              preexec_fn=servers.forbid_cores) as process:
            address = int(process.stdout.readline())
            witness.poison(process.pid, [harness.Block(address, 1000, harness.LEAKED)])
            process.communicate(statement)
        self.assertEqual(process.returncode, -signal.SIGABRT)
        self.assertIn(f"{address:#x} was reported LEAKED, then {alarm}", witness.alarms())

    def test_free(self):
        self.assert_alarm("libc.free(ctypes.c_void_p(block))", "freed")

    def test_realloc(self):
        self.assert_alarm("libc.realloc(ctypes.c_void_p(block), 2000)", "reallocated")

    def test_write(self):
        self.assert_alarm("ctypes.memset(block + 999, 0, 1)", "written to")
