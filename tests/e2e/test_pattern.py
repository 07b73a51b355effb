"""`plumber pattern` tells each kind of word that the target has laid out, and harms nothing."""

import re
from pathlib import Path

import cores
import harness
import schemas
import shells

PAGE = 4096


def pattern(address, length, source, *options):
    run = harness.plumber("pattern", hex(address), length, *source, "--json", *options, status=0)
    return schemas.validate(run.json())


def layout(report):
    return [(row["kind"], row["size"]) for row in report["rows"]]


def mappings(pid):
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        yield line.split()[-1], start, end - start


@harness.libc_independent
class Pattern(cores.CoreCase):
    def setUp(self):
        self.target = cores.Dumpable(self.scratch(), "pattern", program=harness.build("fields.c"))
        self.addCleanup(self.target.close)
        self.words, self.source = self.target.facts["words"], self.target.source

    def assert_words(self, source):
        facts = self.target.facts
        expected = [
            ("pointer", "^reached block of 72 bytes.* utf-8 a secret on the heap$"),
            ("pointer", "^102400 bytes into a reached block"),
            ("pointer", r"^origin\+0x2 \(fields\)$"),
            ("pointer", r"^function on_order "),
            ("pointer", rf"^return address in pattern\+.* at fields.c:{facts['line']}$"),
            ("pointer", "^thread 1 frame "),
            ("pointer", "utf-32 wide and far$"),
            ("data", "^3930000000000000$"),
            ("zeros", "^$"),
            ("data", "^efbeaddeefbeadde$"),
            ("string", r'^utf-8 tab\\x09"café"$'),
            ("string", "^utf-8 second$"),
            ("string", "^utf-16 sixteen$"),
            ("string", "^utf-32 thirty2$"),
            ("string", "^utf-8 A{16}$"),
            ("pointer", "bytes into a reached block"),
            ("data", "^1b5b324a1b5b316d$"),
        ]
        rows = pattern(self.words, facts["words_end"] - self.words, source, "--contents")["rows"]
        self.assertEqual([row["kind"] for row in rows], [kind for kind, _ in expected])
        for row, (_, words) in zip(rows, expected):
            string = row.get("string", {})
            parts = row.get("to", {}).get("text"), string.get("encoding"), string.get("text")
            self.assertRegex(" ".join(filter(None, (*parts, row.get("bytes")))), words)
            self.assertNotIn("changed_from", row)

    def test_live_and_from_cores(self):
        self.assert_words(self.source)
        self.assert_words(["-c", self.target.snapshot()])
        self.assert_words(["-c", self.target.kernel_core()])

    def test_text(self):
        text = harness.plumber("pattern", hex(self.words), "4K", *self.source, status=0).stdout
        for words in ('"a secret on the heap"  -> reached block', r'"tab\t\"café\""', 'u"sixteen"',
                      "(32 bytes of zeros)", "(3 times)", "  12345\n"):
            self.assertIn(words, text)
        self.assertNotIn("\x1b", text)

    def test_without_contents_only_pointers_are_told(self):
        report = pattern(self.words, PAGE, self.source)
        self.assertEqual([kind for kind, _ in layout(report)],
                         [*["pointer"] * 7, "data", "pointer", "data"])
        self.assertNotRegex(str(report), "secret|sixteen|efbeadde")
        self.assertNotRegex(
            harness.plumber("pattern", hex(self.words), PAGE, *self.source, "--no-contents").stdout,
            "secret|sixteen|deadbeef")

    def test_rows_tile_any_range(self):
        for offset, length in (1, 2), (3, 300), (0x7b, 0x31), (PAGE - 3, 6), (66 * PAGE - 5, 30):
            for contents in "--contents", "--no-contents":
                at = self.words + offset
                for row in pattern(at, hex(length), self.source, contents)["rows"]:
                    self.assertEqual(int(row["address"], 16), at)
                    at += row["size"]
                self.assertEqual(at, self.words + offset + length)
        self.assertEqual(pattern(self.words + 57, 2, self.source, "--contents")["rows"][0]["bytes"],
                         "3000")

    def test_holes_and_untouched_pages_stay_so(self):
        def entries():
            with open(f"/proc/{self.target.pid}/pagemap", "rb", buffering=0) as pagemap:
                pagemap.seek((self.words // PAGE + 2) * 8)
                return [byte >> 6 for byte in pagemap.read(64 * 8)[7::8]]

        before = entries()
        self.assertEqual(layout(pattern(self.words + PAGE, "260K", self.source, "--contents")),
                         [("unmapped", PAGE), ("zeros", 64 * PAGE)])
        self.assertEqual(entries(), before)
        self.assertEqual(layout(pattern(0, PAGE, self.source)), [("unmapped", PAGE)])

    def test_kernel_memory_is_not_read(self):
        start = next(start for name, start, _ in mappings(self.target.pid) if name == "[vvar]")
        self.assertEqual(layout(pattern(start, 64, self.source, "--contents")), [("device", 64)])

    def test_what_a_core_lacks_is_not_passed_off_as_zeros(self):
        self.target.send("hide")
        run = harness.plumber("pattern", hex(self.words + 66 * PAGE), "4K", "--json", "--contents",
                              "-c", self.target.kernel_core(), status=(0, 3))
        self.assertEqual(layout(schemas.validate(run.json())), [("missing", PAGE)])

    def test_capping(self):
        numbers = self.words + 66 * PAGE
        report = pattern(numbers, PAGE, self.source, "--contents")
        self.assertEqual((len(report["rows"]), report["omitted_bytes"]), (256, PAGE / 2))
        report = pattern(numbers, PAGE, self.source, "--contents", "--all")
        self.assertEqual((len(report["rows"]), report["omitted_bytes"]), (512, 0))

    def test_bad_lengths(self):
        for length in "0", "0x", "many", "0x4g", "2G":
            self.assertIn("give one such as",
                          self.assert_refused("usage", "pattern", "1000", length, *self.source))
        self.assert_refused("usage", "pattern", "f" * 16, "8", *self.source)

    def test_only_words_that_have_changed_are_marked(self):
        session = shells.Session(self, self.source)
        for name, start, size in mappings(self.target.pid):
            if name == "[heap]" or re.search(r"/libc\b", name) and size <= 4 * PAGE:
                self.assertNotIn("changed:", session.text(f"pattern {start:x} {size} --all"))
        self.target.send("change")
        rows = session.json(f"pattern {self.words:x} 64 --contents")["rows"]
        self.assertEqual(
            {row["offset"]: row["changed_from"] for row in rows if "changed_from" in row},
            {0: hex(self.target.block("text").address), 16: hex(self.target.facts["y"]), 56: None})
        self.assertIn("// changed: the scan saw 0x", session.text(f"pattern {self.words:x} 8"))
