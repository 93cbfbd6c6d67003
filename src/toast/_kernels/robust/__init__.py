"""The robust test of one feature, with the formulas of docs/statistics.md.

`rows` is the linear algebra, `variance` the model of the errors, `subjects` their correlation,
`wald` the tests, and `features` runs them over a block.
"""
