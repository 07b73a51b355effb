"""Builds of the allocators other than glibc's. Each module here lists one allocator's BUILDS."""

import dataclasses
import importlib
import json
import pkgutil
import shlex
import typing


@dataclasses.dataclass(frozen=True)
class Setup:
    """How to make a target that uses one build."""

    version: str
    cflags: typing.Sequence[str] = ()
    ldflags: typing.Sequence[str] = ()
    compiler: str = "gcc"
    env: typing.Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Build:
    """`fetch` takes a cache directory and returns a Setup, or raises libcs.Unavailable.

    `patterns` picks some of the tests, for a build that differs little from another.
    """

    allocator: str
    name: str
    fetch: typing.Callable
    patterns: typing.Sequence[str] = ()

    def __str__(self):
        return f"{self.allocator}-{self.name}"

    def environment(self, setup):
        """What harness.py needs to know of it."""
        return {"PLUMBER_LIBC_NAME": str(self), "PLUMBER_LIBC_VERSION": setup.version,
                "PLUMBER_LIBC_CFLAGS": shlex.join(setup.cflags),
                "PLUMBER_LIBC_LDFLAGS": shlex.join(setup.ldflags),
                "PLUMBER_COMPILER": setup.compiler, "PLUMBER_ALLOCATOR": self.allocator,
                "PLUMBER_TARGET_ENV": json.dumps(setup.env)}


def builds():
    return [build for module in pkgutil.iter_modules(__path__)
            for build in importlib.import_module(f"{__name__}.{module.name}").BUILDS]
