"""gperftools' tcmalloc, as Debian and conda-forge build it."""

import functools
import re

from allocators import Build, Setup
from libcs import Debian, Libc, cached, conda_create, run

# For a build whose layout another has been tested with in full.
QUICK = ("test_property.Live.test_process", "test_tcmalloc.Heap")
FULL = (*QUICK, "test_tcmalloc.Options")
SOURCES = """tcmalloc.cc common.cc internal_logging.cc system-alloc.cc memfs_malloc.cc span.cc
    central_freelist.cc page_heap.cc sampler.cc stack_trace_table.cc static_vars.cc symbolize.cc
    thread_cache.cc malloc_hook.cc malloc_extension.cc maybe_threads.cc base/spinlock.cc
    base/spinlock_internal.cc base/sysinfo.cc base/logging.cc base/atomicops-internals-x86.cc
    -x c base/dynamic_annotations.c"""
# What its configure script would find. The source comes without that script.
FEATURES = """MMAP SBRK FORK TLS PTHREAD STDINT_H INTTYPES_H UNISTD_H MALLOC_H FEATURES_H FCNTL_H
    SYS_TYPES_H SYS_SYSCALL_H SYS_CDEFS_H SCHED_H STRUCT_MALLINFO GETEUID __ATTRIBUTE__"""
SETTINGS = """#define PERFTOOLS_DLL_DECL
#define GPERFTOOLS_CONFIG_H_
"""


def debian(cache, suite):
    """The directory of a suite's libraries, and their version."""
    suffix = "" if suite in ("bullseye", "bookworm") else "t64"
    names = (f"libtcmalloc-minimal4{suffix}", f"libgoogle-perftools4{suffix}",
             "libgoogle-perftools-dev")
    root = Debian(suite).packages(cache, *names)
    (package,) = root.glob(f"{names[0]}_*.deb")
    return root / "usr/lib/x86_64-linux-gnu", re.search(r"_([\d.]+)", package.name)[1]


def conda(cache, version):
    root = cached(cache / f"conda-gperftools-{version}",
                  lambda directory: conda_create(directory / "prefix", f"gperftools={version}"))
    return root / "prefix" / "lib", version


def linking(directory, library):
    return ["-Wl,--no-as-needed", f"-L{directory}", f"-l{library}",
            f"-Wl,-rpath,{directory},--disable-new-dtags"]


def preloaded(origin, release, library, cache):
    directory, version = origin(cache, release)
    return Setup(version, env={"LD_PRELOAD": str(directory / f"lib{library}.so.4")})


def linked(origin, release, library, cache):
    directory, version = origin(cache, release)
    return Setup(version, ldflags=linking(directory, library))


def on_its_glibc(suite, library, cache):
    """A suite that is newer than the host needs its own glibc and C++ library too."""
    directory, version = debian(cache, suite)
    libc = Libc.fetch(Debian(suite), cache)
    cxx = Debian(suite).packages(cache, "libstdc++6") / "usr/lib/x86_64-linux-gnu"
    return Setup(version, libc.cflags(),
                 [*libc.ldflags(static=False), *linking(directory, library), f"-Wl,-rpath,{cxx}",
                  "-Wl,-rpath-link,/usr/lib/x86_64-linux-gnu,--allow-shlib-undefined"])


def static(linkage, cache):
    directory, version = debian(cache, "bookworm")
    # malloc_trim would bring in glibc's malloc too. Its stand-in does nothing.
    return Setup(version, ldflags=[*linkage, "-s", "-Wl,--undefined=tc_malloc",
                                   "-Wl,--wrap=malloc_trim,--defsym=__wrap_malloc_trim=getpid",
                                   str(directory / "libtcmalloc_minimal.a"), "-lstdc++", "-lm"])


def beside_glibc(cache):
    """A copy that the program calls by name, because it overrides nothing."""
    directory, version = debian(cache, "bookworm")

    def localise(output):
        overrides = ("malloc free calloc realloc cfree memalign posix_memalign aligned_alloc "
                     "valloc pvalloc mallopt mallinfo malloc_stats malloc_usable_size __libc_* "
                     "__posix_memalign _Zn[wa]* _Zd[la]*")
        run("objcopy", "--wildcard", *(f"--localize-symbol={name}" for name in overrides.split()),
            directory / "libtcmalloc_minimal.a", output / "beside.a")

    archive = cached(cache / "tcmalloc-beside", localise) / "beside.a"
    return Setup(version, ["-DBESIDE_GLIBC"], ["-s", str(archive), "-lstdc++", "-lm"])


def compiled(name, definitions, cache):
    """Debian 12's source, with options that no distribution's package has."""
    def configure(directory):
        run(*Debian("bookworm").apt(cache), "source", "--download-only", "google-perftools",
            cwd=directory)
        run("tar", "--extract", "--strip-components=1", "--file", *directory.glob("*.orig.tar.*"),
            cwd=directory)
        (directory / "src" / "config.h").write_text(
            "".join(f"#define HAVE_{feature} 1\n" for feature in FEATURES.split()) + SETTINGS)

    source = cached(cache / "tcmalloc-source", configure) / "src"
    headers = debian(cache, "bookworm")[0].parents[1] / "include"

    def compile_library(directory):
        run("g++", "-shared", "-fPIC", "-O1", "-s", "-w", "-fno-builtin", "-pthread", "-DNDEBUG",
            "-DNO_TCMALLOC_SAMPLES", "-DNO_HEAP_CHECK", *definitions, "-I.", f"-I{headers}",
            *SOURCES.split(), "-o", directory / "libtcmalloc_minimal.so", cwd=source)

    directory = cached(cache / f"tcmalloc-{name}", compile_library)
    return Setup("2.10", ldflags=linking(directory, "tcmalloc_minimal"))


def tuned(name, *definitions, patterns=QUICK):
    return build(name, compiled, name, definitions, patterns=patterns)


def build(name, fetch, *arguments, patterns=()):
    return Build("tcmalloc", name, functools.partial(fetch, *arguments), patterns)


BUILDS = [
    build("bookworm-preloaded", preloaded, debian, "bookworm", "tcmalloc_minimal"),
    build("bookworm-full", linked, debian, "bookworm", "tcmalloc", patterns=FULL),
    build("bookworm-archive", static, [], patterns=(*QUICK, "test_busy", "test_tcmalloc.Cores")),
    build("bookworm-static", static, ["-static-pie"], patterns=QUICK),
    build("bookworm-beside", beside_glibc, patterns=["test_tcmalloc.BesideGlibc"]),
    tuned("32k-pages", "-DTCMALLOC_PAGE_SIZE_SHIFT=15"),
    tuned("64k-pages", "-DTCMALLOC_PAGE_SIZE_SHIFT=16", "-DTCMALLOC_ALIGN_8BYTES"),
    tuned("small-but-slow", "-DTCMALLOC_SMALL_BUT_SLOW", patterns=["test_tcmalloc.SmallButSlow"]),
    build("bullseye", linked, debian, "bullseye", "tcmalloc_minimal", patterns=QUICK),
    build("trixie-full", on_its_glibc, "trixie", "tcmalloc", patterns=QUICK),
    build("sid", on_its_glibc, "sid", "tcmalloc_minimal", patterns=QUICK),
    build("conda-2.7", linked, conda, "2.7", "tcmalloc_minimal", patterns=QUICK),
    build("conda-2.9.1", linked, conda, "2.9.1", "tcmalloc", patterns=QUICK),
    build("conda-2.17.2", linked, conda, "2.17.2", "tcmalloc_minimal", patterns=QUICK),
    build("conda-2.18.1-full", linked, conda, "2.18.1", "tcmalloc",
          patterns=(*FULL, "test_busy.Running")),
]
