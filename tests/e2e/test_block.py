"""`plumber block` shows what the target has stored, and vouches for no more than it can."""

import os
import shutil
import subprocess
import unittest

import cores
import harness
import schemas

ORDER = {
    "balance": "-42", "grade": "200", "paid": "true", "initial": "'q'",
    "serial": "18446744073709551615", "weight": "0.1", "price": "1234.5678901", "tax": "2.5",
    "colour": "RED", "odd_colour": "7", "access": "READ|EXECUTE", "low": "5", "middle": "-300",
    "high": str(0xfedcba9876), "code": "ab", "note": 'h\xe9\\x1b[2J"\\xff\\x0a', "nothing": "0x0",
    "wide": "wide", "narrower": "\u65e5\U0001f6b0", "stops[1].x": "7", "stops[1].y": "-8",
    "counts[0]": "1", "counts[1..14]": "zeros", "counts[15]": "2", "whole": "65538", "half": "2",
    "digest": "01800304050607f8",
}


def block(address, source, *options, status=0):
    operand = hex(address) if isinstance(address, int) else address
    run = harness.plumber("block", operand, *source, "--json", *options, status=status)
    return schemas.validate(run.json())


def fields(report):
    return {row["field"]: row["string"]["text"] if "string" in row else
            row.get("value") or row.get("bytes") or row["kind"]
            for row in report["rows"] if "field" in row}


def extent(piece):
    return int(piece["address"], 16), piece["size"]


class BlockCase(cores.CoreCase):
    def dumpable(self, program, *scene):
        target = cores.Dumpable(self.scratch(), *scene, program=program)
        self.addCleanup(target.close)
        return target

    def assert_fields(self, report, expected):
        found = fields(report)
        self.assertEqual({name: found.get(name) for name in expected}, expected)


@harness.libc_independent
class Fields(BlockCase):
    def typed(self, *flags, **options):
        return self.dumpable(harness.build("fields.c", *flags, **options), "typed")

    def assert_order(self, target, source):
        order = target.block("order")
        report = block(target.facts["price"], source, "--contents")
        self.assertEqual(extent(report["subject"]), (order.address, order.size))
        self.assertEqual(report["subject"]["block"]["state"], "reached")
        self.assertEqual(report["offset"], target.facts["price"] - order.address)
        self.assertEqual(report["type"], {"name": "struct order", "guess": False})
        self.assert_fields(report, ORDER)
        rows = {row.get("field"): row for row in report["rows"]}
        self.assertEqual(int(rows["price"]["address"], 16), target.facts["price"])
        self.assertEqual(int(rows["next"]["to"]["address"], 16), target.block("next").address)
        self.assertRegex(rows["callback"]["to"]["text"], "^function on_order ")
        self.assertEqual(rows["middle"]["bits"], {"offset": 3, "size": 11})

    def test_live_and_from_cores(self):
        target = self.typed()
        self.assert_order(target, target.source)
        self.assert_order(target, ["-c", target.snapshot()])
        self.assert_order(target, ["-c", target.kernel_core()])

    def test_old_dwarf_counts_bits_from_the_top(self):
        target = self.typed("-gdwarf-3")
        self.assert_order(target, target.source)

    @unittest.skipUnless(shutil.which("clang"), "clang is not installed")
    def test_clang(self):
        target = self.typed(compiler="clang")
        self.assert_order(target, target.source)

    def test_text_marks_the_field_and_keeps_hostile_text_harmless(self):
        target = self.typed()
        text = harness.plumber("block", hex(target.facts["price"]), *target.source, status=0).stdout
        self.assertRegex(text, r"\n => \+0x20 +price = 1234.5678901\n")
        self.assertIn(r'"hé\x1b[2J\"\xff\n"', text)
        self.assertNotIn("\x1b", text)

    def test_contents_stay_out_unless_they_are_wanted(self):
        target = self.typed()
        rows = block("orders", target.source)["rows"]
        self.assertFalse([row for row in rows if {"value", "string", "bytes"} & set(row)])
        self.assertEqual(int(rows[0]["to"]["address"], 16), target.block("next").address)
        text = harness.plumber("block", "orders", *target.source, "--no-contents", status=0).stdout
        self.assertIn("price = (not shown)", text)
        self.assertNotRegex(text, r'"|-42|RED')

    def test_leaked_block_has_its_type_as_a_guess(self):
        target = self.typed()
        report = block(target.block("lost").address, target.source, "--contents")
        self.assertEqual(report["type"], {"name": "struct order", "guess": True})
        self.assert_fields(report, ORDER)

    def test_flexible_array_runs_to_the_end(self):
        self.assert_fields(block("packet", self.typed().source, "--contents"),
                           {f"samples[{i}]": str(10 + i) for i in range(6)})

    def test_global_that_points_to_no_block_is_shown_itself(self):
        report = block("origin", self.typed().source, "--contents")
        self.assertIsNone(report["subject"])
        self.assertEqual(fields(report), {"x": "3", "y": "-4"})

    def test_long_block_is_capped_around_the_address(self):
        target = self.typed()
        table = target.block("table")
        report = block(table.address + 8 * 500, target.source, "--contents")
        self.assertEqual(len(report["rows"]), 256)
        self.assertEqual(fields(report)["[500]"], "501")
        self.assertEqual(report["omitted_bytes"], table.size - 8 * 256)
        report = block(table.address + 8 * 500, target.source, "--contents", "--all")
        self.assert_fields(report, {f"[{i}]": str(i + 1) for i in range(1000)})
        self.assertEqual(report["omitted_bytes"], 0)
        self.assertIn(f"... {table.size - 8 * 256} more bytes; --all shows them",
                      harness.plumber("block", "table", *target.source, status=0).stdout)

    def test_block_far_from_any_global(self):
        target = self.start(harness.build("fields.c"), "long-chain")
        self.assertEqual(block(target.block("last").address, target.source)["type"],
                         {"name": "struct link", "guess": False})

    def test_stripped_program_is_shown_as_words(self):
        target = self.typed("-s")
        order = target.block("order")
        report = block(order.address, target.source, "--contents")
        self.assertIsNone(report["type"])
        self.assertEqual(sum(row["size"] for row in report["rows"]), order.size)
        self.assertEqual(int(report["rows"][0]["to"]["address"], 16), target.block("next").address)

    def test_cxx(self):
        target = self.start(harness.build("fields_cxx.cc"))
        report = block(target.facts["lost"], target.source, "--contents")
        self.assertEqual(report["type"], {"name": "Valve", "guess": False})
        self.assert_fields(report, {
            "bore": "15", "tag": "-7", "state": "open", "name": "tap", "turns": "9",
            "maker": r"long enough for the heap\x00and on", "spare": hex(target.facts["spare"]),
            "limits.size": "1", "wide": "robinet \u00e0 eau", "halves": "tap"})
        self.assertEqual(fields(block(target.facts["flows"], target.source, "--contents")),
                         {"[0]": "4", "[1]": "5", "[2]": "6"})
        limit = block(target.facts["limit"], target.source, "--contents")
        self.assert_fields(limit, {"value.first": "1", "value.second": "0.5"})
        # GCC describes this type right after a namespace.
        self.assertIn("double", [row.get("type") for row in limit["rows"]])

    def test_unmapped_and_malformed_addresses(self):
        target = self.typed()
        for address in 0, 0x1000, 2**64 - 1:
            report = block(address, target.source)
            self.assertEqual((report["location"]["area"], report["subject"], report["rows"]),
                             ("unmapped", None, []))
        self.assertIn("0x0 is in no block: nothing is mapped there\n",
                      harness.plumber("block", "0", *target.source, status=0).stdout)
        self.assert_refused("usage", "block", "0xg", *target.source)

    def test_closed_pipe(self):
        target = self.typed()
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "wb") as closed:
            done = subprocess.run([harness.PLUMBER, "block", "table", "-p", str(target.pid)],
                                  stdout=closed, stderr=subprocess.PIPE)
        self.assertNotEqual(done.returncode, 0)
        self.assertEqual(done.stderr, b"")


@harness.any_allocator
class Neighbours(BlockCase):
    def test_on_a_sound_heap(self):
        target = self.start(harness.build("fields.c"), "neighbours")
        row = sorted((each.address, each.size) for each in target.blocks.values()
                     if each.name == "row")
        for source in target.source, self.snapshot(target):
            report = block(row[2][0] + 9, source, "--around", 40)
            self.assertEqual((extent(report["subject"]), report["offset"]), (row[2], 9))
            pieces = [*report["before"], report["subject"], *report["after"]]
            extents = list(map(extent, pieces))
            for (start, size), (following, _) in zip(extents, extents[1:]):
                self.assertLessEqual(start + size, following)
            low, high = extents[0][0], extents[-1][0]
            self.assertLessEqual({each for each in row if low <= each[0] <= high}, set(extents))
            self.assertGreater(len(pieces), 1)
            self.assertLessEqual({piece["integrity"] for piece in pieces}, {"intact", "unknown"})
            self.assertEqual(report["subject"]["integrity"],
                             "intact" if report["allocator"] in ("glibc", "musl") else "unknown")


@harness.libc_independent
class Damage(BlockCase):
    def smashed(self, scenario):
        target = self.dumpable(harness.build("damage.c"), scenario)
        return target, target.block("bad_size").address

    def test_one_on_each_side_and_what_a_header_belongs_to(self):
        target = self.start(harness.build("fields.c"), "neighbours")
        row = sorted((each.address, each.size) for each in target.blocks.values()
                     if each.name == "row")
        report = block(row[2][0] - 8, target.source)
        self.assertEqual(report["offset"], -8)
        self.assertEqual([extent(piece) for piece in
                          (*report["before"], report["subject"], *report["after"])], row[1:4])
        self.assertIsNotNone(report["arena"])

        freed = block(target.block("freed").address, target.source)["subject"]
        self.assertEqual((freed["block"]["state"], freed["integrity"]), ("free", "intact"))
        report = block("large", target.source)
        self.assertEqual((report["arena"], report["subject"]["integrity"]), (None, "unknown"))

    def test_behind_a_smashed_tag(self):
        target, victim = self.smashed("into-live")
        for source in target.source, ["-c", target.snapshot()]:
            for offset in -8, 0, 24:
                report = block(victim + offset, source, status=3)
                (culprit,), subject, (after,) = report["before"], report["subject"], report["after"]
                self.assertEqual((subject["kind"], subject["integrity"], report["offset"]),
                                 ("unparsed", "damaged", offset))
                self.assertEqual(subject["damage"]["kind"], "bad_size")
                self.assertEqual((culprit["integrity"], sum(extent(culprit)) + 8),
                                 ("culprit", victim))
                self.assertEqual(after["integrity"], "unknown")
        self.assertRegex(harness.plumber("block", hex(victim), *target.source, status=3).stdout,
                         r"(?s)probably OVERRAN.*DAMAGED: its size tag.*cannot be told.*bad_size")

    def test_overrun_of_the_last_block(self):
        target, victim = self.smashed("into-top")
        subject = block(victim, target.source, status=3)["subject"]
        self.assertEqual((subject["integrity"], sum(extent(subject)) + 8), ("culprit", victim))

    def test_write_after_free(self):
        target = self.start(harness.build("damage.c"), "broken-bin")
        victim = next(each for each in target.blocks.values() if each.name == "broken_bin")
        subject = block(victim.address, target.source, status=3)["subject"]
        self.assertEqual((subject["integrity"], subject["damage"]["kind"]),
                         ("damaged", "broken_bin"))
