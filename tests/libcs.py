"""Fetches real builds of glibc, and says how to compile and link against each.

A build is unpacked into a directory of its own: `sysroot` is for the compiler, and `runtime`
holds the stripped libraries that programs load.
"""

import dataclasses
import os
import re
import shutil
import subprocess
from pathlib import Path

LOADER = "ld-linux-x86-64.so.2"
RUNTIME = (LOADER, "libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1")


class Unavailable(Exception):
    """A build cannot be had on this machine."""


def run(*command, **options):
    if not shutil.which(command[0]):
        raise Unavailable(f"{command[0]} is not installed")
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          **options)
    if done.returncode:
        last_line = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise Unavailable(f"{command[0]} failed: {last_line}")
    return done.stdout


def conda_create(prefix, *packages):
    run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels",
        "--channel", "conda-forge", *packages)


def cached(directory, fill):
    """Returns `directory`, once `fill` has been given it empty and has returned."""
    stamp = directory / "complete"
    if not stamp.exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        fill(directory)
        stamp.touch()
    return directory


@dataclasses.dataclass(frozen=True)
class Conda:
    """conda-forge's sysroots, which come from Red Hat's family and carry its backports."""

    version: str

    def __str__(self):
        return f"conda-{self.version}"

    def unpack(self, sysroot, scratch):
        """Fills `sysroot`, and returns the version of glibc that its package claims."""
        conda_create(scratch / "prefix", f"sysroot_linux-64={self.version}")
        (scratch / "prefix" / "x86_64-conda-linux-gnu" / "sysroot").rename(sysroot)
        for locales in ("usr/lib64/locale", "usr/share"):
            shutil.rmtree(sysroot / locales, ignore_errors=True)
        return self.version


@dataclasses.dataclass(frozen=True)
class Debian:
    """A suite on the mirror that apt already uses. The system's own lists are left alone."""

    suite: str

    def __str__(self):
        return f"debian-{self.suite}"

    def apt(self, cache):
        """An apt-get command that knows only this suite, and keeps its files in `cache`."""
        state = cache / f"apt-{self.suite}"
        settings = {"Dir::Etc::SourceList": state / "sources.list", "Dir::Etc::SourceParts": "-",
                    "Dir::State::Lists": state / "lists", "Dir::State::Status": state / "status",
                    "Dir::Cache": state / "cache", "Acquire::Languages": "none"}
        command = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]

        def fetch_lists(state):
            mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)",
                          "Label: Debian").split()
            if not mirrors:
                raise Unavailable("apt has no lists from a Debian mirror")
            for directory in ("lists/partial", "cache/archives/partial"):
                (state / directory).mkdir(parents=True)
            (state / "status").touch()
            (state / "sources.list").write_text(
                "".join(f"{kind} {mirrors[0]} {self.suite} main\n" for kind in ("deb", "deb-src")))
            run(*command, "update", "--error-on=any")

        cached(state, fetch_lists)
        return command

    def packages(self, cache, *names):
        """The directory into which these packages have been extracted, beside their files."""
        def download(directory):
            run(*self.apt(cache), "download", *names, cwd=directory)
            for package in directory.glob("*.deb"):
                run("dpkg-deb", "--extract", package, directory)

        return cached(cache / f"{self}-{names[0]}", download)

    def unpack(self, sysroot, scratch):
        run(*self.apt(sysroot.parents[1]), "download", "libc6", "libc6-dev", cwd=scratch)
        for package in scratch.glob("*.deb"):
            run("dpkg-deb", "--extract", package, sysroot)

        # The packages expect to be at the root, and the newer ones a merged /usr.
        for link in sysroot.rglob("*"):
            if link.is_symlink() and (destination := os.readlink(link)).startswith("/"):
                link.unlink()
                link.symlink_to(os.path.relpath(f"{sysroot}{destination}", link.parent))
        for name in ("lib", "lib64"):
            if not (sysroot / name).exists():
                (sysroot / name).symlink_to(f"usr/{name}")
        (libc6,) = scratch.glob("libc6_*.deb")
        return re.match(r"libc6_(\d+\.\d+)", libc6.name)[1]


@dataclasses.dataclass(frozen=True)
class Libc:
    directory: Path

    @classmethod
    def fetch(cls, origin, cache):
        """The build from `origin`, which is fetched unless `cache` has all of it."""
        libc = cls(cache / str(origin))
        stamp = libc.directory / "version"
        if not stamp.exists():
            scratch = libc.directory / "scratch"
            shutil.rmtree(libc.directory, ignore_errors=True)
            scratch.mkdir(parents=True)
            version = origin.unpack(libc.sysroot, scratch)
            shutil.rmtree(scratch)
            libc.runtime.mkdir()
            for name in RUNTIME:
                run("strip", "-o", libc.runtime / name, libc.find(name))
            stamp.write_text(version)
        return libc

    @property
    def sysroot(self):
        return self.directory / "sysroot"

    @property
    def runtime(self):
        return self.directory / "runtime"

    @property
    def version(self):
        return (self.directory / "version").read_text()

    def is_before(self, *version):
        return tuple(map(int, self.version.split("."))) < version

    def find(self, name):
        places = ("usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu", "usr/lib64", "lib64")
        return next(path for place in places if (path := self.sysroot / place / name).exists())

    def cflags(self):
        # The kernel's headers are not in Debian's packages.
        return [f"--sysroot={self.sysroot}", "-idirafter", "/usr/include",
                "-idirafter", "/usr/include/x86_64-linux-gnu"]

    def ldflags(self, static):
        """Without -B, gcc would find the host's start files and libraries first."""
        flags = [f"-B{self.find('crt1.o').parent}", f"-L{self.find('libc.so.6').parent}"]
        if self.is_before(2, 30):
            # As linkers then did. A smaller library would fit between the loader's segments.
            flags.append("-Wl,-z,max-page-size=0x200000")
        if not static:
            flags.append(f"-Wl,--dynamic-linker={self.runtime / LOADER},-rpath,{self.runtime},"
                         "--disable-new-dtags")
        elif self.is_before(2, 35):
            # The host's libgcc may want this, to unwind code that no static program has.
            flags.append("-Wl,--defsym=_dl_find_object=abort")
        return flags
