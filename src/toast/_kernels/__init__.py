"""Compiled loops. They are serial and release the GIL: `_matrix` supplies the threads, which keeps forks safe."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# numba's cache watches only a kernel's own file, and would outlive a change to a function that it calls.
_SOURCES = zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py"))))


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use. Sums may be reordered so that they vectorise; NaN and infinity keep their meaning."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    function.__qualname__ += f"_{_SOURCES:x}"  # names the cache file
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no cache folder is writable
        return numba.njit(**options)(function)
