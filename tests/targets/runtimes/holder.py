"""Holds a malloc block from pymalloc's heap alone. The argument is the library of blocks.c."""

import ctypes
import sys

blocks = ctypes.CDLL(sys.argv[1])
ballast = [float(number) for number in range(1 << 20)]
holder = ctypes.c_void_p()  # so small a value is stored within the object
blocks.hold_at(ctypes.byref(holder))
blocks.serve()
