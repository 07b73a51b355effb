"""The walk finds every kind of chunk, with its usable size."""

import harness


class Chunks(harness.TestCase):
    def check(self, scenario, threads=("main", "thread"), **options):
        for who in threads:
            with self.subTest(who):
                with harness.Target(harness.build("chunks.c"), scenario, who, **options) as target:
                    self.assert_truth_live_and_saved(target)

    def test_every_size(self):
        self.check("sizes")

    def test_arena_and_tcache_of_every_thread(self):
        self.check("threads", ["main"])

    def test_threads_that_share_arenas(self):
        self.check("threads", ["main"], env={"MALLOC_ARENA_MAX": "2"})

    def test_blocks_in_the_tcache_of_another_thread(self):
        self.check("foreign-free")

    def test_long_fastbin(self):
        self.check("long-fastbin")

    def test_arena_of_several_heaps(self):
        self.check("three-heaps", ["thread"])

    def test_mmapped(self):
        self.check("mmapped")

    def test_aligned(self):
        self.check("aligned-small")

    def test_aligned_and_mmapped(self):
        self.check("aligned-mmapped")

    def test_reallocated(self):
        self.check("reallocated")


class RandomGraph(harness.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.target = harness.Target(harness.build("graph.c"))
        cls.addClassCleanup(cls.target.close)

    def test_verdicts_match_the_model(self):
        states = {block.state for block in self.target.blocks.values()}
        self.assertEqual(len(states), 4, "the graph should have blocks in every state")
        self.assert_truth(self.target)

    def assert_same_results(self, *variants):
        def results(options, env):
            scan = (*self.target.source, *options)
            report = harness.plumber(*scan, "--json", "--all", env=env, status=1).json()
            dump = harness.plumber(*scan, "--dump-blocks", env=env, status=1).stdout
            return {"dump": dump, **{key: report[key] for key in ("summary", "groups", "blocks")}}

        expected = results(["--jobs", 1], {})
        for variant in variants:
            actual = results(*variant)
            self.assertEqual([key for key in expected if actual[key] != expected[key]], [], variant)

    @harness.libc_independent
    def test_number_of_jobs_changes_nothing(self):
        self.assert_same_results((["--jobs", 2], {}), (["--jobs", 7], {}))

    @harness.libc_independent
    def test_portable_sieve_changes_nothing(self):
        self.assert_same_results(([], {"PLUMBER_PORTABLE": "1"}))
