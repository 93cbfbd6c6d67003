"""The results as tab-separated tables."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from anndata import AnnData

from .. import get
from .._annotated import shown, table
from .._annotated.tests import read_statistic
from .._matrix import on_threads

_ROWS_AT_ONCE = 50_000
_EXACT = ("pvalue", "padj", "padj_across_types")  # may be too small for float32


def write_tables(adata: AnnData, folder: Path, hits: pd.DataFrame) -> None:
    _write(
        folder / "hits.tsv",
        [with_composition_flag(adata, hits).rename(columns={"padj": "padj_across_types"})],
        short=True,
    )
    tests = (get.csde_df(adata, shown(name)) for name in read_statistic(adata, "csde", "pvalue").columns)
    _write(folder / "tests.tsv", tests, short=True)
    shares = get.proportions(adata, key=adata.uns["csde"]["params"]["proportions"])
    _write(folder / "proportions.tsv", [shares.reset_index(names="sample", allow_duplicates=True)], short=False)


def with_composition_flag(adata: AnnData, tests: pd.DataFrame) -> pd.DataFrame:
    """A feature that helped to estimate the proportions is tested against itself, in part."""
    selected = table(adata.var).get(adata.uns["csde"]["params"]["proportions"] + "_selected")
    used = [] if selected is None else adata.var_names[selected.to_numpy(bool)]
    return tests.assign(used_for_composition=tests["feature"].isin(used))


def _write(path: Path, parts: Iterable[pd.DataFrame], *, short: bool) -> None:
    with path.open("wb") as file:
        for i, part in enumerate(parts):
            if i == 0:
                file.write(_lines([_as_text(pa.array([name], pa.string())) for name in part.columns]))
            pieces = (part.iloc[start : start + _ROWS_AT_ONCE] for start in range(0, len(part), _ROWS_AT_ONCE))
            file.writelines(on_threads([partial(_formatted, piece, short) for piece in pieces]))


def _formatted(rows: pd.DataFrame, short: bool) -> pa.Buffer:
    columns = [pa.array(column) for _, column in rows.items()]
    for j, (name, column) in enumerate(zip(rows.columns, columns, strict=True)):
        if not pa.types.is_floating(column.type):
            columns[j] = _as_text(column)
        elif short and name not in _EXACT:
            columns[j] = column.cast(pa.float32())
    return _lines(columns)


def _as_text(column: pa.Array) -> pa.Array:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if pa.types.is_dictionary(column.type):
        return _as_text(column.dictionary).take(column.indices)
    if pa.types.is_boolean(column.type):
        return pc.if_else(column, "TRUE", "FALSE")
    return pc.replace_substring_regex(column.cast(pa.string()), r"^(\s*[=@]|\s*[-+].*[^\d.])", r"'\1")


def _lines(columns: list[pa.Array]) -> pa.Buffer:
    text = [column for column in columns if pa.types.is_string(column.type)]
    needs_quotes = any(pc.any(pc.match_substring_regex(column, r'["\t\r\n]')).as_py() for column in text)
    style = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style=style)
    lines = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names=list(map(str, range(len(columns))))), lines, options)
    return lines.getvalue()
