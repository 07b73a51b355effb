"""Redis, on jemalloc, with a million keys and under redis-benchmark."""

import harness
from daemons import servers
from daemons.witness import STARTUP

KEYS = 1_000_000
ROUNDS = 30


def jemalloc_figures(client):
    """What jemalloc counts as allocated, and how much of that is in its threads' caches."""
    lines = client.request("MEMORY", "MALLOC-STATS").splitlines()
    allocated = next(line for line in lines if line.startswith("Allocated:")).split()[1]
    cached = next(line for line in lines if line.startswith("tcache_bytes:")).split()[1]
    return int(allocated.rstrip(",")), int(cached)


@harness.libc_independent
class Redis(harness.TestCase):
    timeout = 300

    def scan(self, daemon, *options):
        report = harness.plumber("-p", daemon.process.pid, "--json", "--max-pause", "30s", *options,
                                 status=1).json()
        self.assertEqual(report["scan"]["allocators"], ["jemalloc"])
        sizes = {state: total["bytes"] for state, total in report["summary"].items()}
        return report, sum(sizes.values()) - sizes["free"]

    def scan_and_poison(self, daemon):
        report, allocated = self.scan(daemon, "--all")
        leaked = [harness.Block(int(block["address"], 16), block["size"], harness.LEAKED)
                  for block in report["blocks"] if block["state"] == "leaked"]
        daemon.witness.poison(daemon.process.pid, leaked)

        planted = {leak.address for leak in daemon.witness.planted() if leak.origin == STARTUP}
        found = planted & {block.address for block in leaked}
        self.assertGreaterEqual(len(found) / len(planted), 0.95)
        self.assertLess(report["summary"]["maybe_leaked"]["bytes"] / allocated, 0.05)

    def test_a_million_keys(self):
        with servers.Redis() as daemon:
            client = daemon.client(daemon.port, self.timeout)
            self.addCleanup(client.close)
            self.assertEqual(client.request("DEBUG", "POPULATE", KEYS), "OK")
            with daemon.benchmark(), daemon.load() as load:
                for _ in range(50 if harness.SOAK else 2):
                    load.serve(ROUNDS)
                    self.scan_and_poison(daemon)
                load.serve(ROUNDS)

            self.assertGreater(int(client.request("DBSIZE")), KEYS)
            allocated, cached = jemalloc_figures(client)
            self.assertAlmostEqual(self.scan(daemon)[1] / (allocated - cached), 1, delta=0.02)
            # Its jemalloc loads libstdc++, but it is written in C.
            types = harness.plumber("types", "-p", daemon.process.pid, "--json", "--max-pause",
                                    "30s", status=0).json()["types"]
            self.assertEqual([entry["name"] for entry in types if "std::" in entry["name"]], [])
            # The witness objects if any block that this frees was reported LEAKED.
            self.assertEqual(client.request("FLUSHALL"), "OK")
            daemon.witness.verify(daemon.process.pid)
