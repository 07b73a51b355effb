"""plumber diff, between processes, cores and reports."""

import datetime
import gzip
import json
import os
import random
import signal
import subprocess

import cores
import harness
import schemas

KINDS = ("groups", "types", "owners")


def diff(*arguments, status=0, **options):
    return schemas.validate(
        harness.plumber("diff", *arguments, "--json", status=status, **options).json())


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def by_name(changes):
    return {change["name"]: change for change in changes}


def earlier(report, seconds):
    time = datetime.datetime.fromisoformat(report["time"]) - datetime.timedelta(seconds=seconds)
    return {**report, "time": time.strftime("%Y-%m-%dT%H:%M:%SZ")}


def times_stopped(pid):
    """An idle target goes back to sleep only after something has woken it."""
    return int(harness.proc_fields(pid)["voluntary_ctxt_switches"])


class Case(harness.TestCase):
    def setUp(self):
        self.directory = self.scratch()
        self.target = self.drifting()

    def drifting(self, *flags, **options):
        target = self.start(harness.build("drifting.c", *flags), **options)
        target.send("keep 10")
        return target

    def report(self, command="leaks"):
        return harness.plumber(command, *self.target.source, "--json", status=(0, 1)).json()

    def save(self, content):
        path = self.directory / f"file{len(list(self.directory.iterdir()))}"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    def core(self):
        return self.snapshot(self.target)[1]

    def grow(self):
        """Returns by how many bytes the sessions and the leak grew."""
        before = dict(self.target.facts)
        self.target.send("keep 1000")
        after = self.target.send("leak 50")
        return after["sessions"] - before["sessions"], after["leaked"] - before["leaked"]

    def assert_growth(self, result, kept, leaked):
        def top(kind, *fields):
            return tuple(result[kind][0][field] for field in fields)

        self.assertEqual(top("owners", "name", "status", "bytes", "blocks"),
                         ("sessions", "grew", kept, 1000))
        self.assertEqual(top("types", "name", "bytes", "blocks"), ("struct session", kept, 1000))
        self.assertEqual(top("groups", "status", "bytes", "blocks"), ("new", leaked, 50))
        self.assertEqual(result["summary"]["reached"]["bytes"]["change"], kept)
        self.assertEqual(result["summary"]["leaked"]["bytes"]["change"], leaked)
        self.assertTrue(result["same_process"])

    def assert_no_change(self, result):
        self.assertEqual([result[kind] for kind in KINDS], [[], [], []])


class Growth(Case):
    @harness.any_allocator
    @harness.needs_symbols
    def test_reachable_growth_is_named_from_any_two_sources(self):
        before = [self.save(self.report()), self.core()]
        growth = self.grow()
        for a in before:
            for b in (self.save(self.report()), self.core(), self.target.pid):
                with self.subTest(a=a, b=b):
                    self.assert_growth(diff(a, b), *growth)

    def test_an_unchanged_process_gives_no_change(self):
        self.grow()
        self.target.send("spread 40")
        self.target.send("retune 20")
        for a in (self.save(self.report()), self.core(), self.target.pid):
            with self.subTest(a=a):
                self.assert_no_change(diff(a, self.target.pid))

    def test_a_frame_is_the_same_owner_at_another_depth(self):
        before = self.report()
        self.target.send("descend 3")
        self.assertNotEqual(before["owners"], self.report()["owners"])
        self.assert_no_change(diff(self.save(before), self.target.pid))


@harness.libc_independent
class Changes(Case):
    def test_growth_is_found_without_symbols(self):
        self.target = self.drifting("-s")
        before = self.save(self.report())
        kept, _ = self.grow()
        result = diff(before, self.target.pid)
        self.assertRegex(result["owners"][0]["name"], r"^drifting\+0x\w+ in \.bss$")
        self.assertEqual((result["owners"][0]["bytes"], result["types"][0]["bytes"]), (kept, kept))

    def test_what_was_freed_shrinks_and_then_is_gone(self):
        before = self.save(self.report())
        for blocks, status in ((-5, "shrank"), (-10, "gone")):
            self.target.send("drop 5")
            (change,) = diff(before, self.target.pid)["owners"]
            self.assertEqual((change["name"], change["blocks"], change["status"]),
                             ("sessions", blocks, status))

    def test_a_type_that_changed_its_name_is_pointed_out(self):
        self.target.send("retune 20")
        before = self.save(self.report())
        self.target.send("retune 5")
        result = diff(before, self.target.pid)
        new, gone = result["types"]
        self.assertEqual((new["status"], gone["status"]), ("new", "gone"))
        self.assertEqual(new["perhaps_was"], gone["name"])
        self.assertEqual(by_name(result["owners"])["handlers"]["blocks"], 5)

    def test_the_rate_needs_two_true_times(self):
        before, old_core = self.report(), self.core()
        kept, _ = self.grow()
        after, new_core = self.report(), self.core()
        before = earlier({**before, "time": after["time"]}, 3600)
        result = diff(self.save(before), self.save(after))
        self.assertAlmostEqual(result["owners"][0]["bytes_per_second"], kept / 3600)

        os.utime(old_core, (1e9, 1e9))
        os.utime(new_core, (1e9 + 60, 1e9 + 60))
        self.assertEqual(diff(old_core, new_core)["seconds"], 60)
        of_core = harness.plumber("-c", old_core, "--json", status=0).json()
        self.assertIsNone(diff(self.save(earlier(of_core, 60)), self.save(after))["seconds"])

        backwards = diff(self.save(after), self.save(before))
        self.assertEqual((codes(backwards), backwards["seconds"]), ({"b_is_older"}, None))

    def test_other_runs_builds_and_programs_are_called_so(self):
        other = self.start(harness.build("hiding.c"), "top")
        for target, code in ((self.drifting(randomized=True), "different_runs"),
                             (other, "different_programs"),
                             (self.drifting("-O0"), "different_builds")):
            result = diff(self.target.pid, target.pid)
            self.assertEqual((codes(result), result["same_process"]), ({code}, False))
            if code == "different_runs":
                self.assert_no_change(result)

    def test_a_side_without_types_or_owners_says_how_to_get_them(self):
        result = diff(self.save({**self.report(), "types": None, "owners": None}), self.target.pid)
        self.assertEqual((result["types"], result["owners"]), (None, None))
        self.assertEqual(codes(result), {"no_types", "no_owners"})
        self.assertIn("--full", result["warnings"][0]["message"])

    def test_an_incomplete_side_exits_with_3_and_makes_nothing_gone(self):
        damaged = self.start(harness.build("damage.c"), "beside-a-leak")
        run = harness.plumber("diff", self.target.pid, damaged.pid, status=3)
        self.assertRegex(run.stdout, "\nwarning: B: .*plumber check")
        self.assertRegex(run.stdout, "^INCOMPLETE: the scan of B")
        self.assertNotIn("(gone)", run.stdout)

    def test_the_truth_is_within_what_cut_lists_are_said_to_allow(self):
        self.target.send("spread 20")
        before = self.report()
        self.target.send("spread 20")
        self.grow()
        after = self.report()
        truth = diff(self.save(before), self.save(after))
        chance, inexact = random.Random(1), 0

        def cut(report):
            """As plumber does, or else as a filter in jq would."""
            result = {**report, "omitted": dict(report["omitted"])}
            for kind in KINDS:
                count = chance.randint(0, len(report[kind]))
                if chance.random() < 0.7:
                    result[kind] = report[kind][:count]
                    result["omitted"][kind] = len(report[kind]) - count
                else:
                    result[kind] = chance.sample(report[kind], count)
            return self.save(result)

        for _ in range(25):
            result = harness.plumber("diff", cut(before), cut(after), "--json", status=0).json()
            for kind in KINDS:
                for change in result[kind]:
                    true = by_name(truth[kind])[change["name"]]
                    self.assertTrue(0 < change["bytes"] / true["bytes"] <= 1, change)
                    self.assertIn(change["status"], (true["status"], "grew"))
                    if change["exact"]:
                        self.assertEqual(change, true)
                    inexact += not change["exact"]
        self.assertGreater(inexact, 0)

    def test_a_cut_list_that_was_filtered_too_may_lack_a_large_item(self):
        self.grow()
        report = self.report()
        cut = {**report, "owners": report["owners"][1:-1], "omitted": {"owners": 1}}
        self.assert_no_change(diff(self.save(cut), self.target.pid))

    def test_more_of_a_pooled_owner_may_lie_below_the_cut(self):
        report = self.report()
        threads = [{"roots": [{"name": f"thread {number} TLS cache"}], "blocks": 1, "bytes": 100}
                   for number in range(1, 11)]
        report["summary"]["reached"]["bytes"] = 1000
        cut = {**report, "owners": threads[:1], "omitted": {"owners": 9}}
        result = diff(self.save(cut), self.save({**report, "owners": threads}))
        self.assertEqual((result["owners"], result["undecided"]["owners"]), ([], 1))

    def test_the_text_is_ranked_capped_and_harmless(self):
        before = self.report()
        self.target.send("spread 40")
        self.grow()
        after = self.report()
        after["types"][0]["name"] = "\x1b[2Jwiped"
        files = self.save(earlier({**before, "time": after["time"]}, 3600)), self.save(after)
        text = harness.plumber("diff", *files, status=0).stdout
        owners = text.partition("==== OWNERS ====\n")[2].splitlines()
        self.assertEqual(owners[1].split(),
                         "+492.2 KiB +1000 +492.2 KiB 4.9 KiB 497.1 KiB sessions".split())
        self.assertEqual(owners[-1], "# and 26 smaller changes; --all shows every one")
        self.assertIn(r"\x1b[2Jwiped", text)
        everything = harness.plumber("diff", *files, "--all", status=0).stdout
        self.assertEqual(everything.count("shelf_"), 40)


@harness.libc_independent
class Operands(Case):
    def test_compressed_files_are_told_apart_by_what_they_hold(self):
        core, report = self.core(), self.save(self.report())
        growth = self.grow()
        for command in ("gzip", "bzip2", "xz", "zstd", "lz4"):
            for path, source in ((core, "core"), (report, "report")):
                with self.subTest(command=command, source=source):
                    cores.require(command)
                    packed = subprocess.check_output([command, "-1c", path])
                    result = diff(self.save(packed), self.target.pid)
                    self.assertEqual(result["a"]["source"], source)
                    self.assert_growth(result, *growth)

    def test_the_cores_of_gcore(self):
        def gcore(name):
            cores.gdb("-p", self.target.pid, "-ex", f"gcore {self.directory / name}")
            return self.directory / name

        before = gcore("before")
        growth = self.grow()
        self.assert_growth(diff(before, gcore("after"), "-e", self.target.process.args[0]), *growth)

    def test_edited_reports_and_pipes(self):
        before = self.report()
        growth = self.grow()
        text = json.dumps({**before, "ticket": 7}, indent=4, sort_keys=True).replace("\n", "\r\n")
        edited = self.save(text.encode("utf-8-sig"))
        self.assert_growth(diff(edited, self.target.pid), *growth)
        script = 'cat "$1" | "$0" diff - <("$0" -p "$2" --json) --json'
        piped = subprocess.check_output(
            ["bash", "-c", script, harness.PLUMBER, edited, str(self.target.pid)])
        self.assert_growth(json.loads(piped), *growth)

    def test_a_core_on_standard_input_is_refused_with_the_remedy(self):
        with open(self.core(), "rb") as core:
            message = self.assert_refused("bad_report", "diff", "-", self.target.pid, stdin=core)
        self.assertIn("save it to a file", message)

    def test_whole_numbers_that_became_reals(self):
        report = self.report()
        report["owners"], report["omitted"]["owners"] = report["owners"][:2], 1
        reals = json.loads(json.dumps(report), parse_int=float)
        self.grow()
        self.assertEqual(diff(self.save(reals), self.target.pid)["owners"][0]["blocks"], 1000)

    def test_the_reports_of_the_narrower_commands(self):
        before = {name: self.save(self.report(name)) for name in ("types", "owners", "memory")}
        kept, _ = self.grow()
        for name in ("types", "owners"):
            result = diff(before[name], self.save(self.report(name)))
            self.assertEqual((result[name][0]["bytes"], codes(result)), (kept, set()))
        result = diff(before["memory"], self.target.pid)
        self.assertAlmostEqual(result["memory"]["reached"]["change"], kept, delta=8192)
        self.assert_refused("bad_report", "diff", before["types"], before["owners"])

    def test_the_last_sample_of_a_history_or_of_its_service(self):
        history, other = self.directory / "history", self.drifting()

        def sample(target, service, *options):
            return harness.plumber("sample", *target.source, "--service", service,
                                   "--history", history, *options, status=0)

        sample(self.target, "shop")
        self.target.send("keep 7")
        printed = self.save(sample(self.target, "shop", "--json").stdout.encode())
        sample(other, "till")
        growth = self.grow()
        for path in (history, self.save(gzip.compress(history.read_bytes())), printed):
            self.assert_growth(diff(path, self.target.pid, "--service", "shop"), *growth)
        self.assertEqual(codes(diff(history, other.pid)), {"several_services"})
        self.assert_refused("no_samples", "diff", history, other.pid, "--service", "bar")

    def test_a_file_whose_name_is_a_number(self):
        self.save(self.report()).rename(self.directory / "99999999")
        self.assert_no_change(diff("./99999999", self.target.pid, cwd=self.directory))
        self.assertIn("./99999999", self.assert_refused(
            "no_such_process", "diff", "99999999", self.target.pid, cwd=self.directory))

    def test_no_process_is_stopped_for_a_comparison_that_cannot_be_made(self):
        report = self.save(self.report())
        dead = self.drifting()
        dead.process.send_signal(signal.SIGKILL)
        dead.process.wait()
        harness.wait_until(lambda: harness.proc_fields(self.target.pid)["State"][0] == "S",
                           "the target sleeps")
        stops = times_stopped(self.target.pid)
        for code, *arguments in (
                ("read_failed", self.directory / "absent"), ("bad_report", self.save(b"hello")),
                ("no_samples", self.save(b"")), ("bad_core", self.target.process.args[0]),
                ("no_such_process", dead.pid), ("usage", "0"), ("usage", report, "-o", report),
                ("usage", report, "-e", report)):
            with self.subTest(arguments=arguments):
                self.assert_refused(code, "diff", self.target.pid, *arguments)
        self.assertEqual(times_stopped(self.target.pid), stops)
        diff(self.target.pid, report)
        harness.wait_until(lambda: times_stopped(self.target.pid) > stops, "a stop shows")
        self.assert_refused("usage", "diff", "-", "-")
