"""A file on this host is used only if it is the target's. Without it, only names suffer."""

import os
import shutil
import subprocess

import harness
from cores import NT_FILE, Core, CoreCase

MISSING, MISMATCH = "binary_missing", "binary_mismatch"
NO_BUILD_ID = "-Wl,--build-id=none"


@harness.libc_independent
class BinaryCase(CoreCase):
    def take_core(self, *flags, **options):
        self.program = self.copy_program(harness.build("cores.c", *flags))
        self.target = self.scene("mixed", program=self.program, **options)
        self.files = self.target.files()
        self.core = self.target.kernel_core()

    def check(self, *options, warning=None, named=False):
        self.assert_same(self.target, self.core, *options, warnings=filter(None, [warning]))
        text = harness.plumber("-c", self.core, *options, "--all", status=1).stdout
        self.assertEqual("cores_landmark" in text, named, text[:2000])


class Programs(BinaryCase):
    def test_in_place(self):
        self.take_core()
        self.check(named=True)

    def test_moved(self):
        self.take_core()
        moved = self.program.rename(self.program.with_name("moved"))
        self.check(warning=MISSING)
        self.check("-e", moved, named=True)

    def test_core_that_lists_no_files(self):
        for coredump_filter in (0x33, 0x03):
            with self.subTest(elf_headers=coredump_filter == 0x33):
                self.take_core(coredump_filter=coredump_filter)
                Core(self.core).with_note(NT_FILE, None).write(self.core)
                self.check(named=True)
                self.check("-e", self.program.rename(self.program.with_name("moved")), named=True)

    def test_only_the_build_id_differs(self):
        self.take_core("-Wl,--build-id=0x11111111")
        other = harness.build("cores.c", "-Wl,--build-id=0x22222222")
        self.check("-e", other, warning=MISMATCH)
        shutil.copy(other, self.program)
        self.check(warning=MISMATCH)

    def test_no_build_id(self):
        for coredump_filter in (0x33, 0x03):
            with self.subTest(elf_headers=coredump_filter == 0x33):
                self.take_core(NO_BUILD_ID, coredump_filter=coredump_filter)
                self.check(named=True)
                self.check("-e", harness.build("cores.c", NO_BUILD_ID, "-O0"), warning=MISMATCH)

    def test_debug_information_removed_since(self):
        self.take_core(NO_BUILD_ID)
        subprocess.run(["strip", "--strip-debug", self.program], check=True)
        self.check(named=True)

    def test_deleted_while_it_ran_and_put_back(self):
        self.program = self.copy_program(harness.build("cores.c"))
        self.target = self.scene("mixed", program=self.program)
        self.program.unlink()
        self.core = self.target.kernel_core()
        self.check(warning=MISSING)
        shutil.copy(harness.build("cores.c"), self.program)
        self.check(named=True)

    def test_a_fifo_in_its_place(self):
        self.take_core()
        self.program.unlink()
        os.mkfifo(self.program)
        self.check(warning=MISSING)

    def test_bad_arguments(self):
        self.take_core()
        for option, path in (("-e", self.scratch() / "absent"), ("-e", self.scratch()),
                             ("--sysroot", self.program)):
            self.assertIn(str(path), self.assert_refused("usage", "-c", self.core, option, path))


class Sysroots(BinaryCase):
    def setUp(self):
        self.take_core()
        self.root = self.scratch()

    def inside(self, path):
        place = self.root / str(path).lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def add_libraries(self):
        for path in self.files - {self.program}:
            shutil.copy(path, self.inside(path))

    def test_empty(self):
        self.check("--sysroot", self.root, warning=MISSING)

    def test_full(self):
        self.add_libraries()
        self.program.rename(self.inside(self.program))
        self.check("--sysroot", self.root, named=True)

    def test_links_are_followed_inside(self):
        self.add_libraries()
        self.program.rename(self.inside("/store/v1/program"))
        self.inside("/current").symlink_to("../../.././store/v1")
        self.inside(self.program).symlink_to("/current/../v1/program")
        self.check("--sysroot", self.root, named=True)

    def test_links_never_lead_to_the_host(self):
        self.add_libraries()
        outside = self.copy_program(self.program)
        for destination in (outside, "../" * 20 + str(outside), self.program):
            self.inside(self.program).unlink(missing_ok=True)
            self.inside(self.program).symlink_to(destination)
            self.check("--sysroot", self.root, warning=MISSING)
