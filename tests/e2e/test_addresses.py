"""How an address is typed, and the words in which every command describes it."""

from pathlib import Path

import cores
import harness
import holding
import schemas


@harness.libc_independent
class Addresses(cores.CoreCase):
    def setUp(self):
        self.target = cores.Dumpable(self.scratch(), program=harness.build("places.cc"))
        self.addCleanup(self.target.close)
        self.facts = self.target.facts

    def location(self, operand, source=None):
        run = harness.plumber("why", operand, *(source or self.target.source), "--json", status=0)
        return schemas.validate(run.json())["location"]

    def expected(self):
        """The area and the words of each address that the target states."""
        facts = self.facts
        block = rf"block of 72 bytes at {facts['block']:#x}: .+"
        thread = rf"\(tid {facts['tid']}\)"
        call = r"return address in calling\+0x\w+ \(places\) at places.cc:"
        return {
            "block": ("block", f"reached {block}"),
            "interior": ("block", f"24 bytes into a reached {block}"),
            "free": ("block", f"free block of 72 bytes at {facts['free']:#x}"),
            "header": ("allocator", "malloc's own, .+"),
            "global": ("static", r"counters\+0x8 \(places\)"),
            "untouched_global": ("static", r"never_written\+0x8000 \(places\)"),
            "constant": ("static", r"motto \(places\)"),
            "vtable": ("static", r"vtable for Valve \(places\)"),
            "function": ("code", rf"function entry_point \(places\) at places.cc:"
                                 rf"{facts['function_line']}"),
            "code": ("code", r"code in entry_point\+0x1 \(places\) at places.cc:\d+"),
            "return": ("code", f"{call}{facts['return_line']}"),
            "indirect_return": ("code", f"{call}{facts['indirect_return_line']}"),
            "frame": ("stack", rf"thread 2 frame #\d worker {thread}"),
            "dead_stack": ("stack", f"thread 2 stack {thread}, below its stack pointer"),
            "untouched_stack": ("stack", f"thread 2 stack {thread}, below its stack pointer"),
            "tls": ("tls", rf"thread 2 TLS scratch\+0x10 {thread}"),
            "mapping": ("mapping", "anonymous mapping"),
            "unmapped": ("unmapped", "nothing is mapped there"),
        }

    def assert_described(self, source):
        for name, (area, words) in self.expected().items():
            with self.subTest(name):
                location = self.location(hex(self.facts[name]), source)
                self.assertEqual(location["area"], area, location)
                self.assertRegex(location["text"], f"^{words}$")

    def test_live(self):
        self.assert_described(self.target.source)

    def test_snapshot(self):
        self.assert_described(["-c", self.target.snapshot()])

    def test_kernel_core(self):
        self.assert_described(["-c", self.target.kernel_core()])

    def test_the_first_byte_of_a_module(self):
        maps = Path(f"/proc/{self.target.pid}/maps").read_text().splitlines()
        start = next(line for line in maps if "/libstdc++" in line).partition("-")[0]
        self.assertRegex(self.location(start)["text"], r"^libstdc\+\+[.\w]+\+0x0$")

    def test_a_function_has_the_name_that_people_know(self):
        self.assertRegex(self.location(hex(self.facts["aliased"]))["text"], r"^function drain ")

    def test_ways_to_type_one(self):
        block = self.facts["block"]
        for operand, name in ((f"{block:x}", "block"), (f"0X{block:016X}", "block"),
                              (f"{block:#x}+24", "interior"), (f"{block:x}+0x18", "interior"),
                              ("counters+8", "global")):
            with self.subTest(operand):
                self.assertEqual(int(self.location(operand)["address"], 16), self.facts[name])

    def test_malformed_one_is_refused_before_the_target_is_stopped(self):
        before = holding.context_switches(self.target.pid)
        for operand in ("", "0x", "no_such_global", "1" * 17, "10+", "+8", "10+x", "10+8+8",
                        "ffffffffffffffff+1", "0x10 "):
            with self.subTest(operand):
                self.assertIn("give an address in hex",
                              self.assert_refused("usage", "why", operand, *self.target.source))
        self.assertEqual(holding.context_switches(self.target.pid), before)
