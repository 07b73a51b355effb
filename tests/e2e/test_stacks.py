"""Stacks, however the program was built, and the files that carry them."""

import re
import shutil

import browser
import harness
import pages
import profiles
import schemas
from browser import DOWN, ENTER, ESCAPE, RIGHT
from pages import size_text
from profiles import by_function, output_of, program

ODD_NAME = r"odd;<b>name\x1b"
ODD_STACK = ("main", "obey", ODD_NAME.replace(";", ":"), "inlined")


def line_of(marker):
    lines = (harness.TARGETS / "profiled.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if marker in line)


@harness.libc_independent
class Builds(profiles.ProfileCase):
    def odd_stack(self, path):
        (stack,) = (stack for stack, size in self.folded(path, "odd").items() if size == 4242)
        return stack

    def assert_whole(self, path):
        stack = self.odd_stack(path)
        self.assertEqual((stack[0], stack[-4:]), ("_start", ODD_STACK))

    def test_optimised(self):
        self.assert_whole(program())

    def test_static(self):
        self.assert_whole(program("-static"))

    def test_only_debug_frame(self):
        self.assert_whole(program("-fno-asynchronous-unwind-tables", "-gdwarf-4", "-no-pie"))

    def test_only_frame_pointers(self):
        path = program("-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer", "-g0")
        self.assertEqual(self.odd_stack(path)[-3:], ODD_STACK[:3])

    def test_musl(self):
        path = program(compiler=profiles.tool("musl-gcc"))
        self.assertEqual(self.odd_stack(path)[-4:], ODD_STACK)

    def test_stripped_and_then_with_a_debug_file(self):
        path, debug = self.directory / "stripped", self.directory / "stripped.debug"
        output_of("objcopy", "--only-keep-debug", "--compress-debug-sections", program(), debug)
        output_of("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program(), path)
        self.assert_whole(path)

        debug.unlink()
        address = re.fullmatch(r"stripped\+(0x\w+)", self.odd_stack(path)[-1])[1]
        self.assertIn(f"profiled.c:{line_of('the inner line')}",
                      output_of("addr2line", "-e", program(), address))

    def test_libraries_that_share_an_address_in_turn(self):
        plugins = [harness.build("profiled_plugin.c", *flags, shared=True)
                   for flags in ([], ["-DNAME=other_plugin", "-DSIZE=2222"])]
        found = by_function(self.folded(program(), *(f"plugin={each}" for each in plugins)))
        self.assertEqual((found["first_plugin"], found["other_plugin"]), (1111, 2222))
        self.assertIn(str(plugins[1]), self.profiles()[-1].libraries)


@harness.libc_independent
class Pprof(profiles.ProfileCase):
    def read(self, *arguments):
        return output_of(profiles.tool("go"), "tool", "pprof", *arguments, HOME=self.directory)

    def test_go_reads_it_without_the_program(self):
        path, copy = self.directory / "heap.pb.gz", shutil.copy(program(), self.directory)
        stacks = self.folded(copy, "work", "odd", options=["--pprof", path])
        (self.directory / "profiled").unlink()

        top = self.read("-top", "-unit=byte", "-nodefraction=0", path)
        self.assertIn("File: profiled\n", top)
        self.assertIn("Type: inuse_space\n", top)
        own = re.findall(r"^ *([1-9]\d*)B +\S+% +\S+% +\S+ +\S+% +(\w+)", top, re.M)
        self.assertEqual({name: int(size) for size, name in own}, by_function(stacks))
        self.assertRegex(
            self.read("-raw", path),
            rf"inlined \S+profiled.c:{line_of('the inner line')} .*\n"
            rf" +odd\S+ \S+profiled.c:{line_of('the outer line')} .*{re.escape(ODD_NAME)}")


@harness.libc_independent
class FlameGraphs(profiles.ProfileCase, pages.PageCase):
    timeout = 180

    @classmethod
    def setUpClass(cls):
        cls.tab = cls.enterClassContext(browser.Browser())

    def widths(self):
        """The share of the chart that each frame has, by its label."""
        return dict(self.tab.evaluate(
            "[...document.querySelectorAll('.flame button')].map(e => [e.ariaLabel,"
            " e.getBoundingClientRect().width / e.parentElement.clientWidth])"))

    def focused(self):
        return self.tab.evaluate("document.activeElement.ariaLabel").split(",")[0]

    def assert_quiet(self):
        self.assertEqual(self.tab.console(), [])
        self.assertTrue(self.tab.evaluate("document.documentElement.scrollWidth <= innerWidth"))

    def test_trace_draws_its_stacks(self):
        page = self.directory / "page.html"
        stacks = self.folded(program(), "work", "odd", options=["--html", page])
        schemas.validate(pages.data_in(page))
        self.tab.open(page)
        sizes, total = by_function(stacks), sum(stacks.values())
        label = f"by_realloc, {size_text(sizes['by_realloc'])}"
        self.assertAlmostEqual(self.widths()[label], sizes["by_realloc"] / total, places=2)

        self.tab.hover(f'.flame [aria-label="{label}"]')
        self.assertIn(f"profiled.c:{line_of('= realloc(')}", self.tab.texts("#tip")[0])
        self.tab.click(f'.flame [aria-label="{label}"]')
        self.assertAlmostEqual(self.widths()[label], 1, places=2)
        self.assertNotIn("by_calloc", str(self.widths()))
        self.tab.press(ESCAPE)
        self.assertIn("by_calloc", str(self.widths()))

        self.tab.click('.flame [aria-label^="obey"]')
        self.tab.press(DOWN)
        self.assertEqual(self.focused(), "work")
        self.tab.press(RIGHT + ENTER)
        self.assertEqual(self.tab.texts(".flame button")[-2:], [ODD_NAME, "inlined"])

        self.tab.click("#stacks input")
        self.tab.press("by_")
        found = sum(size for name, size in sizes.items() if name.startswith("by_"))
        self.assertIn(f"Found: {size_text(found)}", self.tab.texts("#stacks [role=status]")[0])
        self.assertNotIn("short_lived", str(self.widths()))
        self.tab.click("#stacks .legend button", self.tab.texts("#stacks .legend button")
                       .index("Bytes allocated"))
        self.assertIn(f"short_lived, {size_text(20 * 5000)}", self.widths())
        self.assert_quiet()

    def test_report_draws_a_saved_trace_however_damaged(self):
        report = self.trace(["--json"], program(), "work").json()
        self.tab.open(self.page(self.history([report])))
        self.assertIn("by_malloc", self.tab.texts(".flame button"))

        frames = [{"name": "<img src=x>" * 200, "depth": 10 ** 9, "value": 10 ** 15}] * 5000
        report["flame"] = [{"frames": [{"value": 1}, {"depth": "x"}, 7, *frames]}, {}, None]
        page = self.page(self.history([report]))
        self.assertLess(page.stat().st_size, 5 << 20)
        self.tab.open(page)
        self.tab.click("#stacks .legend button", 1)
        self.assertEqual(self.tab.texts("#stacks img"), [])
        self.assert_quiet()
