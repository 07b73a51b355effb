"""`plumber sample` with nobody watching: its statuses, its lock, its loop and its children."""

import contextlib
import copy
import fcntl
import json
import os
import signal
import subprocess
import time

import harness
import holding
import sampling
import schemas
from harness import finish, plumber
from sampling import await_scan, children, held, line_count, outcomes, records

MIB = 1 << 20


class Statuses(sampling.TestCase):
    def test_it_is_silent_about_leaks_even_with_no_environment(self):
        shop = self.service("shop", "lose 5")
        run = self.sample("--name", "shop", wrapper=["env", "-i"], cwd="/")
        self.assertEqual((run.stdout, run.stderr), ("", ""))
        (record,) = map(schemas.validate, records(self.history))
        self.assertEqual(record["summary"]["leaked"], {"blocks": 5, "bytes": shop.facts["lost"]})
        self.assertTrue(record["groups"] and record["types"] and record["owners"])

    def test_one_failure_stops_no_other_and_gets_one_line(self):
        foreign = self.start(harness.build("foreign.c", "-m32", "-I/usr/include/x86_64-linux-gnu",
                                           libs=()))
        shop = self.service("shop", "lose 5")
        run = self.sample("--name", "till", "-p", foreign.pid, "--name", "shop", "--json",
                          "--fail-over", "0", status=2)
        report = schemas.validate(run.json())
        self.assertEqual(outcomes(report["samples"]), [
            ("till", None, "nothing_selected"),
            ("foreign", foreign.pid, "unsupported_architecture"), ("shop", shop.pid, None)])
        self.assertEqual(report["samples"], records(self.history))
        self.assertEqual((report["status"], len(report["exceeded"])), (2, 1))
        self.assertEqual([line.split(": ")[1] for line in run.stderr.splitlines()],
                         ["till", "foreign", "shop"])

    def test_incomplete_beats_a_threshold_and_a_failure_beats_both(self):
        damaged = self.start(harness.build("damage.c"), "beside-a-leak")
        self.service("shop", "lose 5")
        arguments = ["-p", damaged.pid, "--name", "shop", "--fail-over", "0"]
        self.assertRegex(self.sample(*arguments, status=3).stderr,
                         rf"{damaged.pid} is incomplete \(heap_damaged\).*\n.*--fail-over")
        self.sample(*arguments, "--name", "till", status=2)

    def test_the_verdict_does_not_say_one_size_twice(self):
        self.sample(*self.service("shop", "lose 2000", "drop").source)
        self.assertRegex(records(self.history)[0]["verdict"]["message"],
                         r"^1.9 MiB has leaked, nearly all in 2000 x ")

    def test_fail_over_is_on_the_sum_of_each_service_less_what_is_suppressed(self):
        lost = sum(self.service("shop", "lose 5").facts["lost"] for _ in range(2))
        self.service("till", "lose 7")
        both = ["sample", "--name", "shop", "--name", "till", "--fail-over"]
        self.assertEqual(plumber(*both, lost, status=0).stderr, "")
        self.assertRegex(plumber(*both, lost - 1, status=1).stderr,
                         r"\Aplumber: shop: .* has leaked, .*--fail-over.*\n\Z")

        rules = self.directory / "rules"
        samples = plumber(*both, 0, "--json", status=1).json()["samples"]
        rules.write_text("".join(f"{group['id']}\n" for group in samples[0]["groups"]))
        plumber(*both, 0, "--suppressions", rules, status=0)

    def test_a_service_that_goes_down_keeps_its_name_in_the_metrics(self):
        metrics = self.directory / "shop.prom"
        with self.service():
            self.sample("--name", "shop", "--prometheus", metrics)
        self.assertRegex(metrics.read_text(), r'(?m)^\w+_success\{service="shop"\} 1$')
        self.sample("--name", "shop", "--prometheus", metrics, status=2)
        self.assertRegex(metrics.read_text(), r'(?m)^\w+_success\{service="shop"\} 0$')

    def test_mistakes_are_refused_before_any_process_is_stopped(self):
        shop = self.service()
        before = holding.context_switches(shop.pid)
        nowhere = self.directory / "missing" / "file"
        for arguments, remedy in [
                ([], "give --history FILE"),
                (["--fail-growth", "1M/1h"], "add --history FILE"),
                (["-o", self.history], "use --history FILE"),
                (["--history", self.history, "--prometheus", self.history], "a file of its own"),
                (["--history", "-", "--json"], "leave one out"),
                (["--history", self.history, "--suppressions", nowhere], "cannot read"),
                (["--history", self.directory], "cannot write"),
                (["--history", nowhere], "cannot write"),
                (["--history", nowhere, "--every", "1s"], "cannot write"),
                (["--history", self.history, "--prometheus", nowhere], "cannot write"),
                (["--history", self.history, "--prometheus", self.directory], "cannot write"),
                (["--json", "-o", nowhere], "cannot write")]:
            with self.subTest(arguments):
                self.assertIn(remedy, plumber("sample", *shop.source, *arguments, status=2).stderr)
        self.assertEqual(holding.context_switches(shop.pid), before)
        self.assertIn("--pidfile", self.assert_refused("usage", "sample"))

    def test_closed_descriptors_send_no_message_into_a_file(self):
        shop = self.service()
        closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
        self.sample("--name", "till", "--name", "shop", "-v", wrapper=closed, status=2)
        self.sample("--name", "shop", "--json", wrapper=closed, status=2)
        self.assertEqual(outcomes(records(self.history)),
                         [("till", None, "nothing_selected"), ("shop", shop.pid, None)])
        self.assertEqual((self.directory / ".history.jsonl.lock").read_text(), "")

    def test_an_ignored_sigchld_is_not_inherited(self):
        self.sample(*self.service().source,
                    preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
        self.assertEqual(line_count(self.history), 1)


class Growth(sampling.TestCase):
    def write_past(self, heaps, minutes_apart=5):
        """Makes the history say that each heap was smaller by so many MiB, oldest first."""
        def earlier(record, steps, less):
            record = copy.deepcopy(record)
            moment = time.time() - 60 * minutes_apart * steps
            record["time"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
            record["summary"]["reached"]["bytes"] -= int(less * MIB)
            return json.dumps(record) + "\n"

        present = plumber("sample", "--name", "shop", "--json", status=0).json()["samples"]
        self.history.write_text("".join(earlier(record, len(heaps) - index, less)
                                        for index, less in enumerate(heaps) for record in present))

    def judge(self, rate, status):
        return self.sample("--name", "shop", "--fail-growth", rate, status=status).stderr

    def test_the_rates_of_a_service_are_summed(self):
        for _ in range(2):
            self.service("shop", "keep 30000")
        self.write_past(range(24, 0, -1))  # 12 MiB an hour each
        self.assertEqual(self.judge("26M/1h", 0), "")
        self.assertRegex(self.judge("22M/1h", 1),
                         r"\Aplumber: shop: .* 2[34]\.\d MiB/h, .*--fail-growth 22.0 MiB/h\n\Z")

    def test_it_fires_only_on_growth_that_has_been_seen(self):
        self.service("shop", "keep 30000")
        for name, heaps, minutes_apart in [("no past", [], 5), ("few samples", [20, 10], 30),
                                           ("a busy minute", [0.5, 0.4, 0.3, 0.2, 0.1], 0.2),
                                           ("one step", [20] * 12 + [0] * 12, 5),
                                           ("a spike at the end", [20] * 24, 5),
                                           ("a warm-up", [*range(12, 0, -1), *[0] * 24], 5)]:
            with self.subTest(name):
                self.write_past(heaps, minutes_apart)
                self.judge("1M/1h", 0)
        self.write_past([5, 4, 3, 2, 1])
        self.judge("1M/1h", 1)

    def test_a_restart_leaves_the_past_behind(self):
        with self.service("shop", "keep 30000"):
            self.write_past(range(24, 0, -1))
            self.judge("1M/1h", 1)
        self.service("shop", "keep 31000")
        self.judge("1M/1h", 0)

    def test_every_needs_no_history(self):
        self.service("shop", "grow 200")
        self.service("till")
        sampler = self.spawn("--name", "till", "--name", "shop", "--every", "500ms", "--json",
                             "--fail-growth", "50K/s")
        rounds = map(json.loads, sampler.stdout)
        self.assertEqual(next(rounds)["status"], 0)
        report = schemas.validate(next(report for report in rounds if report["status"]))
        self.assertEqual([(each["service"], each["threshold"]) for each in report["exceeded"]],
                         [("shop", "fail-growth")])


class Children(sampling.TestCase):
    def interfere(self, number, *options):
        """Signals the first of two scans, and returns what is said of it."""
        first, second = self.service(), self.service()
        with held(first.pid):
            sampler = self.spawn("--name", "shop", "--json", *options)
            os.kill(await_scan(sampler), number)
            run = finish(sampler)
        self.assertEqual(outcomes(run.json()["samples"]),
                         [("shop", first.pid, "scan_died"), ("shop", second.pid, None)])
        self.assertEqual(run.status, 2)
        return run.stderr

    def test_a_scan_that_is_killed_stops_no_other(self):
        self.assertRegex(self.interfere(signal.SIGKILL), "signal 9.*--max-memory")

    def test_a_scan_that_hangs_stops_no_other(self):
        self.assertRegex(self.interfere(signal.SIGSTOP, "--max-time", "3s"), "raise --max-time")

    def test_however_plumber_ends_its_scan_ends_and_the_target_runs_on(self):
        shop = self.service("shop", "ballast")
        for number in signal.SIGKILL, signal.SIGTERM, signal.SIGINT:
            sampler = self.catch_holding(shop)
            sampler.send_signal(number)
            # The pipes close only when the scan and its helper have ended too.
            self.assertEqual(finish(sampler).status, -number)
            harness.wait_until(lambda: holding.is_released(shop.pid), "the target is released")
            shop.send("keep 1")
        self.sample(*shop.source)
        self.assertNotIn("scan_died", [record.get("code") for record in records(self.history)])

    def catch_holding(self, target):
        """Returns a sampler whose scan is frozen while the target is held."""
        for _ in range(50):
            sampler = self.spawn(*target.source, "--history", self.history, "--max-pause", "10m",
                                 preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
            scans = children(sampler.pid) if holding.await_hold(target.pid, sampler) else []
            for scan in scans:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(scan, signal.SIGSTOP)
                time.sleep(0.05)
                if holding.states(target.pid) == {"t"}:
                    return sampler
            self.end(sampler)
            harness.wait_until(lambda: holding.is_released(target.pid), "the target is released")
        self.fail("plumber was never caught holding the target")


class Lock(sampling.TestCase):
    def test_a_run_that_overlaps_scans_nothing_and_a_killed_one_leaves_no_lock(self):
        shop = self.service()
        metrics = self.directory / "shop.prom"
        for output in [["--history", self.history], ["--prometheus", metrics], ["--json"],
                       ["--json", "--lock", self.directory / "lock"]]:
            with self.subTest(output), held(shop.pid):
                first = self.spawn("--name", "shop", *output)
                scan = await_scan(first)
                message = self.assert_refused("locked", "sample", "--name", "shop", *output)
                self.assertIn("an earlier run", message)
                self.assertEqual(children(first.pid), [scan])
                first.kill()
                finish(first)
            plumber("sample", "--name", "shop", *output, status=0)
        self.assertEqual(line_count(self.history), 1)

    def test_other_services_are_not_kept_out_of_a_history(self):
        shop, till = self.service("shop"), self.service("till")
        with held(shop.pid):
            first = self.spawn("--name", "shop", "--history", self.history)
            await_scan(first)
            self.sample("--name", "till")
        self.assertEqual(finish(first).status, 0)
        self.assertEqual(outcomes(records(self.history)),
                         [("till", till.pid, None), ("shop", shop.pid, None)])

    def test_a_script_can_hold_the_named_lock(self):
        shop = self.service()
        with open(self.directory / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.assert_refused("locked", "sample", *shop.source, "--lock", lock.name)

    def test_a_link_in_place_of_the_lock_is_not_followed(self):
        shop = self.service()
        link, victim = self.directory / ".history.jsonl.lock", self.directory / "victim"
        link.symlink_to(victim)
        self.sample(*shop.source)
        self.assert_refused("write_failed", "sample", *shop.source, "--lock", link)
        self.assertFalse(victim.exists())


class Every(sampling.TestCase):
    def loop(self, *arguments, period="50ms", **options):
        return self.spawn(*arguments, "--every", period, "--history", self.history, **options)

    def await_outcome(self, *outcome):
        def is_last():
            whole_lines = self.history.read_text().split("\n")[:-1]
            return outcomes(map(json.loads, whole_lines[-1:])) == [outcome]

        self.await_lines(1)
        harness.wait_until(is_last, f"the last line is {outcome}")

    def test_it_follows_a_service_through_a_restart(self):
        sampler = self.loop("--name", "shop")
        self.await_outcome("shop", None, "nothing_selected")
        for _ in range(2):
            with self.service() as shop:
                self.await_outcome("shop", shop.pid, None)
            self.await_outcome("shop", None, "nothing_selected")
        sampler.terminate()
        self.assertEqual(finish(sampler).status, 0)

    def test_a_pid_means_the_process_that_first_had_it(self):
        sampling.give_next_pid(500)
        shop = self.service()
        sampling.give_next_pid(1000)
        sampler = self.loop(*shop.source)
        self.await_outcome("shop", 500, None)
        shop.close()
        self.await_outcome("shop", None, "no_such_process")
        sampler.send_signal(signal.SIGSTOP)
        harness.wait_until(lambda: holding.states(sampler.pid) == {"T"}, "it has stopped")
        sampling.give_next_pid(500)
        self.assertEqual(self.service("till").pid, 500)
        sampler.send_signal(signal.SIGCONT)
        self.await_outcome("shop", None, "nothing_selected")

    def test_rounds_that_were_missed_are_not_made_up(self):
        sampler = self.loop("--name", "shop", period="100ms")
        self.await_lines(1)
        sampler.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        before, resumed = line_count(self.history), time.monotonic()
        sampler.send_signal(signal.SIGCONT)
        self.await_lines(before + 8)
        self.assertGreater(time.monotonic() - resumed, 0.4)

    def test_as_process_1_it_reaps_orphans_and_heeds_signals(self):
        script = '"$0" </dev/zero >/dev/null & sleep 0.1 & exec "$@"'
        for number in signal.SIGTERM, signal.SIGINT:
            self.history.unlink(missing_ok=True)
            outer = self.loop(
                "--name", "sleep", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                wrapper=["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "true"])
            self.await_outcome("sleep", None, "nothing_selected")
            (first,) = children(outer.pid)
            harness.wait_until(lambda: not children(first), "the orphans are reaped")
            os.kill(first, number)
            self.assertEqual(finish(outer).status, 0)

    def test_json_is_a_line_for_each_round_until_nobody_reads(self):
        shop = self.service()
        sampler = self.spawn("--name", "shop", "--every", "10ms", "--json")
        for _ in range(3):
            report = schemas.validate(json.loads(sampler.stdout.readline()))
            self.assertEqual(outcomes(report["samples"]), [("shop", shop.pid, None)])
        sampler.stdout.close()
        self.assertEqual(sampler.wait(), 2)

    def test_it_keeps_no_descriptor_and_no_child_from_round_to_round(self):
        self.service()
        sampler = self.loop("--name", "shop", "--name", "till", "--prometheus",
                            self.directory / "shop.prom", "--fail-growth", "1G/1s", period="1ms",
                            wrapper=["prlimit", "--nofile=24"], stderr=subprocess.DEVNULL)
        self.await_lines(4000 if harness.SOAK else 80)
        self.assertLessEqual(len(children(sampler.pid)), 1)
        sampler.terminate()
        self.assertEqual(finish(sampler).status, 0)
        self.assertEqual({record.get("code") for record in records(self.history)},
                         {None, "nothing_selected"})
