"""A sample table under the `design` and `shared` formulas."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError

from .._annotated import locate, shown
from .._log import listing
from .rank import first_dependence

_FROM_R = "R's factor(x), ns(x, 3), I(x^2) and (1|id) are C(x), cr(x, df=3), I(x**2) and subject='id' here."
_QUOTED = re.compile("`([^`]*)`")
_WHOLE_COLUMN = re.compile(r"C\((`[^`]*`|\w+)[,)]")  # C(grade), but not C(age > 50)


class Covariates:
    """The columns of both formulas: the intercept, those of `design`, then those of `shared`.

    Only samples that have every variable, and a value in each column of `required`, are kept.
    """

    def __init__(
        self, obs: pd.DataFrame, design: str, shared: str | Sequence[str] | None = None, required: Sequence[str] = ()
    ):
        obs = obs.rename(columns=shown)
        formulas = [parse(design, obs.columns), parse(shared or "1", obs.columns)]
        self.variables = list(
            dict.fromkeys(name for each in formulas for term in each for name in _variables(term.factors))
        )
        names = dict.fromkeys([*self.variables, *map(shown, required)])
        columns = {name: _cleaned(obs.iloc[:, locate(name, obs.columns, ".obs column")]) for name in names}
        table = pd.DataFrame(columns, index=obs.index)
        self.kept = table.notna().all(axis=1).to_numpy()
        self.lacking = [name for name in names if table[name].isna().any()]
        if not self.kept.any():
            raise ValueError(f"No sample has a value for all of {listing(self.lacking)}. Leave one out of the model.")
        self.table = table[self.kept].copy()
        for name in self.table.select_dtypes("category"):
            self.table[name] = self.table[name].cat.remove_unused_categories()
        for name in self.variables:
            if self.table[name].nunique() == 1:
                raise ValueError(f"{name!r} is constant, {self.table[name].iloc[0]} in every sample. Leave it out.")

        matrices = [_evaluate(formula, self.table) for formula in formulas]
        self._specs = [matrix.model_spec for matrix in matrices]
        self.values = _joined(matrices)
        self.n_design = matrices[0].shape[1]
        self.names = [*self._specs[0].column_names, *self._specs[1].column_names[1:]]
        self.terms = [
            term
            for first, spec in enumerate(self._specs)
            for term in [term for term, columns in spec.term_indices.items() for _ in columns][first:]
        ]
        categorical = [factor for spec in self._specs for factor in spec.factor_contrasts]
        self._factors = set(_variables([factor for factor in categorical if _WHOLE_COLUMN.match(factor.expr)]))
        self._used = np.arange(len(self.names))
        self._check_columns()
        self._check_pointwise()

    def is_factor(self, variable: str) -> bool:
        return variable in self._factors or isinstance(self.table[variable].dtype, pd.CategoricalDtype)

    def levels(self, variable: str) -> list[Any]:
        """The distinct values in order, but with the baseline first where the formula names another."""
        column = self.table[variable].array
        first = np.unique(getattr(column, "codes", column), return_index=True)[1]
        levels = np.array(column[first], object)
        main = [_variables(term.factors) == [variable] for term in self.terms]
        uncoded = ~self.values[first][:, main].any(axis=1)
        return (
            [*levels[uncoded], *levels[~uncoded]]
            if self.is_factor(variable) and uncoded.sum() == 1
            else levels.tolist()
        )

    def value(self, variable: str, given: Any) -> Any:
        """The level or number that the user means by `given`."""
        if self.is_factor(variable):
            levels = self.levels(variable)
            return levels[
                levels.index(given) if given in levels else locate(given, map(label, levels), f"level of {variable!r}")
            ]
        try:
            if np.isfinite(number := float(given)):
                return number
        except (TypeError, ValueError):
            pass
        raise ValueError(f"{variable!r} holds numbers, so {given!r} is no value of it. Pass a number.")

    def columns_of(self, variable: str) -> np.ndarray:
        return np.array([variable in _variables(term.factors) for term in self.terms])

    def row(self, at: Mapping[str, Any]) -> np.ndarray:
        """The columns for an average sample with the values `at`: other numbers at their mean, factors as they mix."""
        columns = {name: self.table[name] for name in self.variables}
        for name, column in columns.items():
            if name in at or not self.is_factor(name):
                columns[name] = pd.Series(at[name] if name in at else column.mean(), column.index, column.dtype)
        return self._columns(pd.DataFrame(columns, self.table.index)).mean(axis=0)

    def describe(self) -> str:
        kinds = [
            f"{name} as a factor with {len(self.levels(name))} levels"
            if self.is_factor(name)
            else f"{name} as a number"
            for name in self.variables
        ]
        return ", ".join(kinds) or "no covariates"

    def _columns(self, table: pd.DataFrame) -> np.ndarray:
        specs = self._specs if len(self._specs[1].column_names) > 1 else self._specs[:1]  # each costs a millisecond
        return _joined([_evaluate(spec, table) for spec in specs])[:, self._used]

    def _drop(self, column: int) -> None:
        self.values, self._used = np.delete(self.values, column, axis=1), np.delete(self._used, column)
        self.n_design -= column < self.n_design
        del self.names[column], self.terms[column]

    def _check_pointwise(self) -> None:
        """Contrasts evaluate the terms at chosen values, which must not move what the terms are measured from."""
        computed = [
            j for j, term in enumerate(self.terms) if any(f.eval_method.value == "python" for f in term.factors)
        ]
        for j in {self.terms[j]: j for j in computed}.values():
            i = int(np.abs(self.values[:, j]).argmax())
            if not np.isclose(self._columns(self.table.iloc[[i]])[0, j], self.values[i, j], atol=0):
                raise ValueError(
                    f"The term {str(self.terms[j])!r} depends on the other samples. Use center(x) or scale(x), "
                    "or store it as a column of .obs."
                )

    def _check_columns(self) -> None:
        if not (finite := np.isfinite(self.values).all(axis=0)).all():
            term = self.terms[finite.argmin()]
            raise ValueError(f"The term {str(term)!r} is infinite or undefined for some samples. Correct their values.")
        while len(self.values) > len(self.names) and (dependence := first_dependence(self.values)):
            column, others = dependence
            if len(others) > 1 and all(j == 0 or self.terms[j] is self.terms[column] for j in others):
                self._drop(column)  # a basis that spans the intercept, as that of a natural spline does
                continue
            term, terms = str(self.terms[column]), dict.fromkeys(str(self.terms[j]) for j in others if j)
            if column >= self.n_design and self.terms[column] in self.terms[: self.n_design]:
                raise ValueError(f"{term!r} is in both `design` and `shared`, so it is collinear. Keep it in one.")
            if not terms:
                raise ValueError(
                    f"{self.names[column]!r} is constant, or no sample has it. Leave out or merge {term!r}."
                )
            raise ValueError(
                f"The term {term!r} is collinear with {listing(terms)}, so their effects cannot be told apart. "
                "Leave one of them out."
            )


def label(level: Any) -> str:
    return f"{level:g}" if isinstance(level, float) and float(f"{level:g}") == level else str(level)


def parse(formula: str | Sequence[str], columns: pd.Index) -> SimpleFormula:
    """A formula or a list of columns, with an intercept: it becomes each cell type's own level."""
    if not isinstance(formula, Iterable):
        raise ValueError(f"Pass a formula like '~ disease + age', not {formula!r}.")
    if isinstance(formula, str) and formula in columns:
        formula = [formula]
    text = formula if isinstance(formula, str) else " + ".join(f"`{name}`" for name in formula)
    try:
        parsed = Formula(f"{shown(text)} + 1")
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(
            f"Cannot read the formula {text!r}: {reason} Put names with spaces or signs in `backticks`. {_FROM_R}"
        ) from error
    if not isinstance(parsed, SimpleFormula):
        raise ValueError(f"The formula {text!r} must have one part and no left side, like '~ disease + age'. {_FROM_R}")
    return parsed


def _variables(factors: Sequence[Any]) -> list[str]:
    """The columns that a term's factors are made from. Formulaic's own list misses those inside splines."""
    names = []
    for factor in factors:
        if factor.eval_method.value == "lookup":
            names.append(factor.expr)
        elif factor.eval_method.value == "python":
            names += _QUOTED.findall(factor.expr)
            nodes = list(ast.walk(ast.parse(_QUOTED.sub("()", factor.expr))))
            functions = [node.func for node in nodes if isinstance(node, ast.Call)]
            modules = [node.value for node in nodes if isinstance(node, ast.Attribute)]
            names += [node.id for node in nodes if isinstance(node, ast.Name) and node not in functions + modules]
    return names


def _cleaned(column: pd.Series) -> pd.Series:
    """Floats, or categories in which blank text is missing."""
    if pd.api.types.is_datetime64_any_dtype(column):
        raise ValueError(f"{column.name!r} holds dates. Convert them to numbers or to categories.")
    column = column.infer_objects()
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    column = column.astype("category")
    return column.cat.set_categories([level for level in column.cat.categories if str(level).strip()])


def _evaluate(formula: Any, table: pd.DataFrame) -> Any:
    try:
        with np.errstate(all="ignore"):
            return formula.get_model_matrix(table, na_action="ignore", output="numpy")
    except FormulaicError as error:
        raise ValueError(f"Cannot evaluate the formula: {error} {_FROM_R}") from error


def _joined(matrices: Sequence[Any]) -> np.ndarray:
    return np.hstack([np.asarray(matrices[0], float), *(np.asarray(each, float)[:, 1:] for each in matrices[1:])])
