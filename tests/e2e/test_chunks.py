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

    @harness.libc_independent
    def test_number_of_jobs_changes_nothing(self):
        def results(jobs):
            scan = (*self.target.source, "--jobs", jobs)
            report = harness.plumber(*scan, "--json", "--all", status=1).json()
            dump = harness.plumber(*scan, "--dump-blocks", status=1).stdout
            return {"dump": dump, **{key: report[key] for key in ("summary", "groups", "blocks")}}

        alone = results(1)
        for jobs in (2, 7):
            together = results(jobs)
            self.assertEqual([key for key in alone if together[key] != alone[key]], [], jobs)
