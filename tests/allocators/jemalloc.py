"""jemalloc as Debian and conda-forge ship it, and as programs that bundle it configure it."""

import dataclasses
import os
import re
import shutil

from libcs import Debian, Libc, cached, conda_create, run

from . import Build, Setup

LIBRARIES = "usr/lib/x86_64-linux-gnu"
API = ("malloc", "calloc", "realloc", "free", "memalign", "posix_memalign", "aligned_alloc",
       "valloc", "malloc_usable_size", "mallctl", "mallocx", "dallocx")
# It has no pvalloc, and could not free what glibc's returns.
CFLAGS = ["-Dpvalloc=valloc"]
OWN_TESTS = ("test_jemalloc",)


def debian(suite, cache):
    """Its version, and the directory of its libraries."""
    root = Debian(suite).packages(cache, "libjemalloc2", "libjemalloc-dev")
    (package,) = root.glob("libjemalloc2_*.deb")
    return re.match(r"libjemalloc2_([\d.]+)", package.name)[1], root / LIBRARIES


def preloading(version, library):
    return Setup(version, CFLAGS, env={"LD_PRELOAD": str(library)})


def preloaded(suite):
    def fetch(cache):
        version, libraries = debian(suite, cache)
        return preloading(version, libraries / "libjemalloc.so.2")
    return fetch


def linked(cache):
    version, libraries = debian("bookworm", cache)
    return Setup(version, CFLAGS, ["-Wl,--no-as-needed", str(libraries / "libjemalloc.so.2"),
                                   f"-Wl,-rpath,{libraries}"])


def static(suite, *flags):
    def fetch(cache):
        version, libraries = debian(suite, cache)
        libc = Libc.fetch(Debian(suite), cache)
        # These two would bring in glibc's malloc. Their stand-in does nothing, and is true.
        renames = [f"-Wl,--defsym={name}=getpid" for name in ("mallopt", "malloc_trim")]
        return Setup(version, cflags=CFLAGS + renames + libc.cflags(),
                     ldflags=["-s", *flags, str(libraries / "libjemalloc_pic.a"), "-lm",
                              *libc.ldflags(static=bool(flags))])
    return fetch


def prefixed(cache):
    """The target's own calls go to a copy inside it, and libc's to glibc's malloc."""
    version, libraries = debian("bookworm", cache)

    def rename(directory):
        run("objcopy", *(f"--redefine-sym={name}=_rjem_{name}" for name in API),
            libraries / "libjemalloc_pic.a", directory / "libjemalloc.a")
        run("ar", "d", directory / "libjemalloc.a", "jemalloc_cpp.pic.o")

    archive = cached(cache / "jemalloc-prefixed", rename) / "libjemalloc.a"
    return Setup(version, cflags=CFLAGS + [f"-D{name}=_rjem_{name}" for name in API],
                 ldflags=["-s", "-u", "_rjem_malloc", str(archive), "-lm"])


def conda(package, version):
    def fetch(cache):
        prefix = cached(cache / f"conda-jemalloc-{version}", lambda directory: conda_create(
            directory / "prefix", "--no-deps", f"{package}={version}")) / "prefix"
        return preloading(version, prefix / "lib" / "libjemalloc.so.2")
    return fetch


@dataclasses.dataclass(frozen=True)
class Configured:
    """Debian 12's source, built with other options."""

    name: str
    options: str
    version = "5.3.0"

    def build(self, directory):
        run(*Debian("bookworm").apt(directory.parent), "source", "--download-only", "jemalloc",
            cwd=directory)
        source = directory / "source"
        source.mkdir()
        run("tar", "-xf", next(directory.glob("*.orig.tar.*")), "--strip-components=1", cwd=source)
        run("sh", "configure", "--disable-cxx", "CFLAGS=-O1 -w", *self.options.split(), cwd=source)
        run("make", f"-j{os.cpu_count()}", "build_lib_shared", cwd=source)
        run("strip", "-o", directory / "libjemalloc.so.2", source / "lib" / "libjemalloc.so.2")
        shutil.rmtree(source)

    def __call__(self, cache):
        directory = cached(cache / f"jemalloc-{self.name}", self.build)
        return preloading(self.version, directory / "libjemalloc.so.2")


CONFIGURED = [
    Configured("as-in-redis", "--with-lg-quantum=3 --disable-cache-oblivious"),
    # Left to itself, configure takes the width of addresses from the processor.
    *(Configured(f"large-pages-{bits}-bits", f"--with-lg-page=16 --with-lg-vaddr={bits} "
                 "--disable-initial-exec-tls --disable-stats") for bits in (48, 57)),
]

BUILDS = [
    Build("jemalloc", "preloaded", preloaded("bookworm")),
    Build("jemalloc", "linked", linked, ("test_jemalloc.Blocks",)),
    Build("jemalloc", "static", static("bookworm", "-static-pie")),
    Build("jemalloc", "prefixed", prefixed, OWN_TESTS),
    Build("jemalloc", "bullseye", preloaded("bullseye")),
    Build("jemalloc", "trixie", preloaded("trixie"), (*OWN_TESTS, "test_property")),
    Build("jemalloc", "sid", static("sid"), (*OWN_TESTS, "test_busy.Running")),
    Build("jemalloc", "conda-5.3.1", conda("libjemalloc", "5.3.1"), OWN_TESTS),
    *(Build("jemalloc", f"conda-{version}", conda("jemalloc", version), OWN_TESTS)
      for version in ("5.0.1", "5.1.0", "5.2.0")),
    Build("jemalloc", "conda-4.5.0", conda("jemalloc", "4.5.0"), ("test_jemalloc.Refusal",)),
    *(Build("jemalloc", build.name, build, OWN_TESTS) for build in CONFIGURED),
]
