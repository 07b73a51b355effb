"""Builds of mimalloc: Debian's, conda-forge's, and some compiled from Debian 12's source."""

import functools
import re

from allocators import Build, Setup
from libcs import Debian, cached, conda_create, run

CFLAGS = ["-DALIGNS_INSIDE_BLOCKS"]
# For a build that leaves malloc to glibc. The targets then call it directly.
DIRECT = CFLAGS + [f"-D{name}=mi_{name}" for name in (
    "malloc", "calloc", "realloc", "free", "memalign", "posix_memalign", "aligned_alloc", "valloc",
    "pvalloc", "malloc_usable_size", "strdup")]

BRIEF = ("test_property", "test_mimalloc")
BRIEF_AND_BUSY = (*BRIEF, "test_busy.Frozen.test_stopped_threads")


def linking(library):
    return [f"-Wl,--push-state,--no-as-needed,{library},--pop-state,-rpath,{library.parent}"]


def debian(suite, package, cache, preload=True):
    directory = Debian(suite).packages(cache, package)
    (library,) = directory.glob("usr/lib/*/libmimalloc.so.?")
    (archive,) = directory.glob("*.deb")
    version = re.search(r"_([\d.]+)", archive.name)[1]
    if preload:
        return Setup(version, CFLAGS, env={"LD_PRELOAD": str(library)})
    return Setup(version, CFLAGS, linking(library))


def conda(version, cache):
    directory = cached(cache / f"conda-mimalloc-{version}",
                       lambda into: conda_create(into / "prefix", f"mimalloc={version}"))
    return Setup(version, DIRECT, linking(directory / "prefix" / "lib" / "libmimalloc.so"))


def compile_object(cache, name, *flags):
    """Debian 12's source as one object file."""
    def fetch(directory):
        run(*Debian("bookworm").apt(cache), "source", "--download-only", "mimalloc", cwd=directory)
        run("tar", "-xf", *directory.glob("*.orig.tar.xz"), "--strip-components=1", cwd=directory)

    def compile_into(directory):
        run("gcc", "-c", "-O2", "-fPIC", "-ftls-model=initial-exec", "-fno-builtin-malloc", *flags,
            f"-I{source}/include", source / "src" / "static.c", "-o", directory / "mimalloc.o")

    source = cached(cache / "debian-bookworm-mimalloc-source", fetch)
    return str(cached(cache / f"mimalloc-{name}", compile_into) / "mimalloc.o")


def static(cache):
    """The targets' calls to mallopt and malloc_trim would bring in glibc's malloc."""
    renames = ["-Dmallopt=mi_version", "-Dmalloc_trim=mi_collect"]
    return Setup("2.0.9", CFLAGS + renames, [
        compile_object(cache, "override", "-DNDEBUG", "-DMI_MALLOC_OVERRIDE"), "-static-pie", "-s"])


def static_direct(cache):
    return Setup("2.0.9", DIRECT, [compile_object(cache, "direct", "-DNDEBUG"), "-s"])


def secure(cache):
    return Setup("2.0.9", CFLAGS, [
        compile_object(cache, "secure", "-DNDEBUG", "-DMI_MALLOC_OVERRIDE", "-DMI_SECURE=4"), "-s"])


BOOKWORM = functools.partial(debian, "bookworm", "libmimalloc2.0")

BUILDS = [
    Build("mimalloc", "bookworm", BOOKWORM),
    Build("mimalloc", "bookworm-linked", functools.partial(BOOKWORM, preload=False),
          ["test_property"]),
    Build("mimalloc", "static", static, BRIEF_AND_BUSY),
    Build("mimalloc", "static-direct", static_direct, BRIEF),
    Build("mimalloc", "secure", secure, BRIEF_AND_BUSY),
    Build("mimalloc", "trixie", functools.partial(debian, "trixie", "libmimalloc3")),
    Build("mimalloc", "forky", functools.partial(debian, "forky", "libmimalloc3"), BRIEF_AND_BUSY),
    *(Build("mimalloc", f"conda-{version}", functools.partial(conda, version), BRIEF)
      for version in ("3.1.5", "3.2.8", "3.3.2", "3.4.1")),
]
