"""The robust test of one feature, with the formulas of docs/statistics.md.

`state` names the arrays, `rows` and `fit` are the linear algebra, `variance` is the model of the errors,
`subjects` their correlation, `wald` the tests, and `features` runs them over a block.
"""

from numba.extending import register_jitable

# For functions that only compiled code calls. They allocate nothing, and go without reference counts and Python
# wrappers, which would take much of the running and compiling time.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
inner = register_jitable(**_OPTIONS)
# Calling a function with tuples of arrays copies hundreds of words, so those are compiled into their callers.
inlined = register_jitable(forceinline=True, **_OPTIONS)
