"""The command line: exit statuses, help, bad usage, and what is shown only on a terminal."""

import os
import re
import time
import tty

import harness
import holding
from harness import LEAKED

COLOR = re.compile(r"\x1b\[[0-9;]*m")


@harness.libc_independent
class ExitStatus(harness.TestCase):
    def test_no_leak(self):
        target = self.start(harness.build("report.c"), "none")
        report = harness.plumber("leaks", *target.source, status=0).report()
        self.assertEqual((report.blocks, report.totals[LEAKED]), ([], (0, 0)))

    def test_doubt_alone_is_not_a_failure(self):
        target = self.start(harness.build("hiding.c"), "tag")
        self.assert_truth(target, status=0)

    def test_fail_over_is_the_most_that_passes(self):
        target = self.start(harness.build("report.c"), "annotated")
        leaked = sum(block.size for block in target.blocks.values() if block.state == LEAKED)
        for size, status in ((0, 1), (leaked - 1, 1), (leaked, 0), (f"{leaked // 1024}K", 1),
                             (f"{leaked // 1024 + 1}KiB", 0), ("1.5G", 0)):
            with self.subTest(size):
                harness.plumber(*target.source, "--fail-over", size, status=status)

    def test_id_of_a_thread_names_its_process(self):
        target = self.start(harness.build("report.c"), "annotated", "thread")
        (tid,) = set(os.listdir(f"/proc/{target.pid}/task")) - {str(target.pid)}
        self.assert_truth(target, source=["-p", tid], status=1)


@harness.libc_independent
class Usage(harness.TestCase):
    def test_help(self):
        run = harness.plumber("--help", status=0)
        self.assertEqual(run.stderr, "")
        for word in ("leaks", "check", "snapshot"):
            self.assertIn(word, run.stdout)

    def test_manual_has_every_option_of_the_help(self):
        commands = re.findall(r"^  ([a-z]+) ", harness.plumber("--help").stdout, re.MULTILINE)
        self.assertLessEqual({"leaks", "why", "sample"}, set(commands))
        for command in commands:
            options = re.findall(r"--[a-z-]+", harness.plumber(command, "--help", status=0).stdout)
            pages = (harness.ROOT / "man" / name for name in ("plumber.1", f"plumber-{command}.1"))
            manual = "".join(page.read_text() for page in pages if page.exists()).replace("\\", "")
            self.assertIn("--json", options)
            self.assertEqual([name for name in options if name[1:] not in manual], [], command)

    def test_version(self):
        header = (harness.ROOT / "include/plumber/plumber.h").read_text()
        version = re.search(r'PLUMBER_VERSION "(.*)"', header)[1]
        self.assertEqual(harness.plumber("--version", status=0).stdout.split()[:2],
                         ["plumber", version])

    def test_bad_usage_is_refused_before_the_target_is_touched(self):
        target = self.start(harness.build("report.c"), "annotated")
        before = holding.context_switches(target.pid)
        bad_targets = ([], ["leaks"], ["frobnicate"], ["-p"], ["-p", ""], ["-p", "0"],
                       ["-p", f"{target.pid}x"], ["-p", f"-{target.pid}"],
                       ["-p", target.pid + 2 ** 32], ["snapshot", *target.source])
        bad_options = (["--frobnicate"], ["-c", "core"], ["one", "two", "three"],
                       ["--max-pause", "3x"], ["--max-pause", "-1s"], ["--max-pause", "nans"],
                       ["--max-memory", "1X"], ["--max-memory", "9" * 30], ["--fail-over", ""],
                       ["--jobs", "0"], ["--jobs", "many"], ["--color", "pink"],
                       ["--roots", "static,heap"], ["--roots", ""], ["--json", "--dump-blocks"])
        for arguments in (*bad_targets, *(target.source + option for option in bad_options)):
            with self.subTest(arguments):
                run = harness.plumber(*arguments, status=2)
                if "--json" not in arguments:
                    self.assertEqual(run.stdout, "")
                    self.assertNotEqual(run.stderr, "")
        self.assertEqual(holding.context_switches(target.pid), before)

    def test_bad_usage_is_json_wherever_json_is_asked_for(self):
        self.assertIn("--frobnicate", self.assert_refused("usage", "--frobnicate"))


@harness.libc_independent
class Terminal(holding.HoldCase):
    ENVIRONMENT = {"TERM": "xterm", "NO_COLOR": ""}

    def setUp(self):
        self.master, self.terminal = os.openpty()
        self.addCleanup(os.close, self.master)
        self.addCleanup(os.close, self.terminal)
        tty.setraw(self.terminal)

    def test_color(self):
        target = self.start(harness.build("hiding.c"), "dead-frame")
        plain = harness.plumber(*target.source).stdout.partition("==== LEAKS")[2]
        for options, on_terminal, no_color, colored in (
                ([], True, "", True), ([], False, "", False), ([], True, "1", False),
                (["--color", "never"], True, "", False), (["--color", "always"], False, "1", True)):
            with self.subTest(options=options, on_terminal=on_terminal, no_color=no_color):
                run = harness.plumber(*target.source, *options, status=1,
                                      env={**self.ENVIRONMENT, "NO_COLOR": no_color},
                                      **({"stdout": self.terminal} if on_terminal else {}))
                text = run.stdout + holding.drain(self.master).decode()
                self.assertEqual("\x1b" in text, colored)
                self.assertEqual(COLOR.sub("", text).partition("==== LEAKS")[2], plain)

    def test_json_is_never_colored(self):
        target = self.start(harness.build("report.c"), "annotated")
        run = harness.plumber(*target.source, "--json", "--color", "always", status=1)
        self.assertEqual(run.json()["schema"], "plumber.leaks/1")

    def slow_scan(self, **options):
        target = self.start(harness.build("report.c"), "none", "ballast")
        plumber, _ = self.freeze_mid_hold(target, env=self.ENVIRONMENT, **options)
        time.sleep(0.6)
        run = self.thaw(plumber)
        self.assertEqual(run.report().totals[LEAKED], (0, 0))
        return run

    def test_slow_scan_shows_progress_and_then_erases_it(self):
        self.slow_scan(stderr=self.terminal)
        self.assertRegex(holding.drain(self.master).decode(), r"\A(\r\w[ -~]*)+\r +\r\Z")

    def test_no_progress_in_a_pipe(self):
        self.assertEqual(self.slow_scan().stderr, "")

    def test_no_progress_for_a_quick_scan(self):
        target = self.start(harness.build("report.c"), "none")
        began = time.monotonic()
        harness.plumber(*target.source, stderr=self.terminal, env=self.ENVIRONMENT, status=0)
        if time.monotonic() - began >= 0.5:
            self.skipTest("the machine is too busy for a quick scan")
        self.assertEqual(holding.drain(self.master), b"")
