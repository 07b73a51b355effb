"""gperftools' tcmalloc, as Debian and conda-forge build it."""

import functools
import re

from allocators import Build, Setup
from libcs import Debian, Libc, cached, conda_create

# For a build whose layout another has been tested with in full.
QUICK = ("test_property.Live", "test_tcmalloc.Caches")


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
    return Setup(version, ldflags=[*linkage, "-s", "-Wl,--undefined=tc_malloc",
                                   str(directory / "libtcmalloc_minimal.a"), "-lstdc++", "-lm"])


def build(name, fetch, *arguments, patterns=()):
    return Build("tcmalloc", name, functools.partial(fetch, *arguments), patterns)


BUILDS = [
    build("bookworm-preloaded", preloaded, debian, "bookworm", "tcmalloc_minimal"),
    build("bookworm-full", linked, debian, "bookworm", "tcmalloc"),
    build("bookworm-archive", static, []),
    build("bookworm-static", static, ["-static-pie"], patterns=QUICK),
    build("bullseye", linked, debian, "bullseye", "tcmalloc_minimal", patterns=QUICK),
    build("trixie-full", on_its_glibc, "trixie", "tcmalloc", patterns=QUICK),
    build("sid", on_its_glibc, "sid", "tcmalloc_minimal", patterns=QUICK),
    build("conda-2.7", linked, conda, "2.7", "tcmalloc_minimal", patterns=QUICK),
    build("conda-2.9.1", linked, conda, "2.9.1", "tcmalloc", patterns=QUICK),
    build("conda-2.17.2", linked, conda, "2.17.2", "tcmalloc_minimal", patterns=QUICK),
    build("conda-2.18.1-full", linked, conda, "2.18.1", "tcmalloc"),
]
