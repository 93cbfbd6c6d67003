"""Two routines of SciPy's BLAS, for designs with many rows. They are called by name, which numba can cache.

BLAS reads a C array as its transpose, so what is lower here is upper there.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from . import inner

_UPPER, _TRANSPOSED, _PLAIN, _RIGHT = b"UTNR"


def _routine(name: str, n_arguments: int) -> Any:
    add_symbol(f"toast_{name}", get_cython_function_address("scipy.linalg.cython_blas", name))
    return types.ExternalFunction(f"toast_{name}", types.void(*[types.voidptr] * n_arguments))


_syrk, _trsm = _routine("dsyrk", 10), _routine("dtrsm", 11)


def _address(_: Any, kind: Any) -> Any:
    """The address of an array's values or of a number, as Fortran takes its arguments."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(kind, types.Array):
            pointer = context.make_array(kind)(context, builder, arguments[0]).data
        else:
            pointer = cgutils.alloca_once_value(builder, arguments[0])
        return builder.bitcast(pointer, cgutils.voidptr_t)

    return types.voidptr(kind), generate


_at: Any = intrinsic(_address)


@inner
def inner_products(rows: np.ndarray, count: int, out: np.ndarray) -> None:
    """The lower triangle of rows[:count] @ rows[:count].T"""
    n, stride = _at(np.int32(rows.shape[1])), _at(np.int32(out.shape[1]))
    upper, transposed = _at(np.uint8(_UPPER)), _at(np.uint8(_TRANSPOSED))
    _syrk(upper, transposed, _at(np.int32(count)), n, _at(1.0), _at(rows), n, _at(0.0), _at(out), stride)


@inner
def solve_lower(lower: np.ndarray, count: int, rows: np.ndarray) -> None:
    """Replace the first `count` rows by lower⁻¹ @ rows."""
    n, stride = _at(np.int32(rows.shape[1])), _at(np.int32(lower.shape[1]))
    right, upper, plain = _at(np.uint8(_RIGHT)), _at(np.uint8(_UPPER)), _at(np.uint8(_PLAIN))
    _trsm(right, upper, plain, plain, n, _at(np.int32(count)), _at(1.0), _at(lower), stride, _at(rows), n)
