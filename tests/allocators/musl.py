"""Builds of musl, each used through a wrapper of gcc as musl-gcc is."""

import re
from pathlib import Path

from allocators import Build, Setup
from libcs import Debian, cached

# The heap's records follow a program at a fixed address, as in matrix.py.
LINKAGES = {
    "dynamic": [],
    "static": ["-static", "-s", "-Wl,-Ttext-segment=0x7f000000"],
    "static-pie": ["-static-pie", "-s"],
}
FEW = ("test_musl.(Blocks|Threads|Damage)", "test_hiding.InDeadMemory",
       "test_property.Live.test_process")

SPECS = """\
%rename cpp_options old_cpp_options

*cpp_options:
-nostdinc -isystem {include} -isystem include%s -idirafter {kernel} %(old_cpp_options)

*cc1:
%(cc1_cpu) -nostdinc -isystem {include} -isystem include%s -idirafter {kernel}

*link_libgcc:
-L{loader.parent} -L{lib} -L .%s

*libgcc:
libgcc.a%s

*startfile:
%{{shared:; static-pie:{lib}/rcrt1.o; :{lib}/Scrt1.o}} {lib}/crti.o crtbeginS.o%s

*endfile:
crtendS.o%s {lib}/crtn.o

*link:
-nostdlib --eh-frame-hdr %{{shared:-shared; static-pie:-static -pie --no-dynamic-linker; \
static:-static; :-dynamic-linker {loader}}} %{{rdynamic:-export-dynamic}}

"""


def write_compiler(directory, **paths):
    """musl's own specs have its paths built in, and cannot link a static PIE."""
    kernel = directory / "kernel"
    kernel.mkdir()
    for headers in ("linux", "asm-generic", "x86_64-linux-gnu/asm"):
        (kernel / Path(headers).name).symlink_to(f"/usr/include/{headers}")
    (directory / "specs").write_text(SPECS.format(kernel=kernel, **paths))
    (directory / "gcc").write_text(f'#!/bin/sh\nexec gcc -specs "{directory}/specs" "$@"\n')
    (directory / "gcc").chmod(0o755)


def compiler_for(cache, name, root):
    include, lib = (root / "usr" / part / "x86_64-linux-musl" for part in ("include", "lib"))
    loader = next(path for path in (root / "lib/x86_64-linux-musl/libc.so", lib / "libc.so")
                  if path.exists())

    def write(directory):
        write_compiler(directory, include=include, lib=lib, loader=loader)

    return str(cached(cache / f"musl-gcc-{name}", write) / "gcc")


def debian(suite, linkage, patterns=()):
    def fetch(cache):
        root = Debian(suite).packages(cache, "musl", "musl-dev")
        (package,) = root.glob("musl_*.deb")
        return Setup(re.match(r"musl_([\d.]+)", package.name)[1], ldflags=LINKAGES[linkage],
                     compiler=compiler_for(cache, suite, root))

    return Build("musl", f"{suite}-{linkage}", fetch, patterns)


BUILDS = [
    debian("bookworm", "dynamic"),
    debian("bookworm", "static"),
    debian("bookworm", "static-pie", FEW),
    debian("bullseye", "dynamic", FEW),
    debian("trixie", "dynamic", FEW),
    debian("forky", "static-pie", FEW),
]
