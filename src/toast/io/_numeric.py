"""Read a table of numbers with named rows and columns."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._log import info, listing
from .._settings import settings
from ._cells import MISSING, clean, decimal_mark, heads_names, looks_numeric, to_numbers
from ._columns import SUMMARY, Columns, assign_columns
from ._series import check_series_table, is_series, series_samples
from ._table import Table, open_table

_BLOCK_CHARACTERS = 4_000_000
_MAX_THREADS = 4  # one thread reads for all, and each holds a block in memory
_MAX_ARROW_COLUMNS = 30_000  # beyond this a block has so few rows that the cost per column dominates
_ARROW_MISSING = sorted({spelling for cell in MISSING for spelling in (cell, cell.upper())})

Block = tuple[pa.Table, np.ndarray]  # the text columns, names first, and the numbers


@dataclass
class Numbers:
    """A matrix as it lies in its file. The frames are indexed by name and hold any annotation."""

    values: np.ndarray
    rows: pd.DataFrame
    columns: pd.DataFrame
    detection: np.ndarray | None = None

    def transposed(self) -> "Numbers":
        return Numbers(self.values.T, self.columns, self.rows, None if self.detection is None else self.detection.T)


def read_numbers(path: Path) -> Numbers:
    if path.suffix.lower() in (".parquet", ".pq"):
        return numbers_of_frame(pd.read_parquet(path))
    with open_table(path) as table:
        return _read_table(table)


def numbers_of_frame(frame: pd.DataFrame) -> Numbers:
    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(allow_duplicates=True, names=["name"] * frame.index.nlevels)
    head = frame.head(50).astype(object).fillna(np.nan).to_numpy().T
    header = [clean(str(name)) for name in frame.columns]
    columns = assign_columns(header, [tuple(map(str, column)) for column in head])
    rows = frame.iloc[:, list(columns.annotation)].astype(str).set_axis(list(columns.annotation.values()), axis=1)
    rows.index = pd.Index(frame.iloc[:, columns.names].astype(str).str.strip()).rename(None)
    values = frame.iloc[:, columns.values].to_numpy(float, na_value=np.nan, copy=True)
    detection = frame.iloc[:, columns.detection].to_numpy(float, na_value=np.nan) if columns.detection else None
    return Numbers(values, rows, pd.DataFrame(index=columns.samples), detection)


def _read_table(table: Table) -> Numbers:
    header = [clean(cell) for cell in table.header.cells]
    head = [row.cells for row in table.head if len(row.cells) == len(header)]
    if not head:
        if is_series(table):
            check_series_table(table, 0, last_block="")
        for row in table.rows(*next(table.blocks(_BLOCK_CHARACTERS), (0, ""))):
            table.fit(row, pad=False)
        raise ValueError(f"there are no rows of values below the header, which reads {listing(header)}.")
    headerless = _is_data(header, head)
    if headerless:
        head.insert(0, header)
        header = ["name", *(f"column {j + 1}" for j in range(1, len(header)))]
    columns = assign_columns(header, list(zip(*head, strict=True)))
    mark = decimal_mark([row[j] for row in head for j in columns.values[:200]], table.delimiter)

    blocks = table.blocks(max(_BLOCK_CHARACTERS, min(len(header), _MAX_ARROW_COLUMNS) * 1000))
    if headerless:
        blocks = chain([(table.header.line, table.header_lines[0])], blocks)
    numbers, last_block = _gather(table, columns, mark, blocks)
    if headerless:
        _name_htseq_columns(table, numbers)
    numbers = _without_summary_rows(table, numbers)
    if is_series(table):
        check_series_table(table, len(numbers.rows), last_block)
        numbers.columns = series_samples(table, columns.samples)
    return numbers


def _is_data(header: list[str], head: list[list[str]]) -> bool:
    """Whether the first row holds values, as opposed to sample names that are numbers."""
    if not header[0] or heads_names(header[0]):
        return False
    beneath = [(cell, head[0][j]) for j, cell in enumerate(header) if j and looks_numeric(head[0][j])]
    if not beneath or not all(looks_numeric(cell) or cell.lower() in MISSING for cell, _ in beneath):
        return False
    return not (all(cell.isdigit() for cell, _ in beneath) and not all(value.isdigit() for _, value in beneath))


def _name_htseq_columns(table: Table, numbers: Numbers) -> None:
    """htseq-count is the one program that writes no header; its summary rows give it away."""
    if "__no_feature" not in numbers.rows.index:
        raise ValueError(
            f"line {table.header.line} holds numbers where the header should be: {listing(table.header.cells, 4)}. "
            "Add a line of sample names or, if these are the names, head the first column 'feature'."
        )
    stem, n = table.name.partition(".")[0], len(numbers.columns)
    numbers.columns = pd.DataFrame(index=[stem] if n == 1 else [f"{stem}_{i + 1}" for i in range(n)])
    info(f"{table.name}: HTSeq wrote no header, so the samples are named {listing(numbers.columns.index, 3)}")


def _gather(table: Table, columns: Columns, mark: str | None, blocks: Iterator[tuple[int, str]]) -> tuple[Numbers, str]:
    """Parse the blocks on threads. The buffers grow in place, so the matrix is never held twice."""
    texts, values, detection = [], bytearray(), bytearray()
    n = len(columns.values)
    n_threads = min(settings.n_jobs, _MAX_THREADS)
    pending: deque[Future[Block]] = deque()

    def collect() -> None:
        text, block = pending.popleft().result()
        texts.append(text)
        values.extend(np.ascontiguousarray(block[:, :n]).data)
        detection.extend(np.ascontiguousarray(block[:, n:]).data)

    last_block = ""
    with ThreadPoolExecutor(n_threads) as pool:
        for line, last_block in blocks:
            pending.append(pool.submit(_parse, table, columns, mark, line, last_block))
            if len(pending) > n_threads:
                collect()
        while pending:
            collect()

    text = pa.concat_tables(texts).to_pandas()
    rows = text.iloc[:, 1:].set_axis(list(columns.annotation.values()), axis=1)
    rows.index = pd.Index(text.iloc[:, 0]).rename(None)
    numbers = Numbers(np.frombuffer(values).reshape(-1, n), rows, pd.DataFrame(index=columns.samples))
    if columns.detection:
        numbers.detection = np.frombuffer(detection).reshape(-1, n)
    return numbers, last_block


def _parse(table: Table, columns: Columns, mark: str | None, line: int, text: str) -> Block:
    """Arrow parses tidy lines fast. Whatever it declines is parsed cell by cell, which can say what is wrong."""
    if len(table.header.cells) <= _MAX_ARROW_COLUMNS:
        try:
            return _parse_tidy(table, columns, mark, text)
        except pa.ArrowInvalid:
            pass
    return _parse_cells(table, columns, mark, line, text)


def _parse_tidy(table: Table, columns: Columns, mark: str | None, text: str) -> Block:
    words = [str(j) for j in (columns.names, *columns.annotation)]
    numeric = [str(j) for j in columns.values + columns.detection]
    data = text.removesuffix("!series_matrix_table_end\n").encode()
    parsed = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(len(table.header.cells)))), use_threads=False, block_size=len(data) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=table.delimiter),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(words, pa.string()) | dict.fromkeys(numeric, pa.float64()),
            include_columns=words + numeric,
            null_values=_ARROW_MISSING,
            decimal_point=mark or ".",
        ),
    ).combine_chunks()
    names = parsed.column(0)
    if not len(names) or pc.any(pc.match_substring_regex(names, r'^$|^[ #"]| $|[^ -~]')).as_py():
        raise pa.ArrowInvalid("some row is blank, a comment or oddly named")
    tensor = parsed.select(numeric).to_batches()[0].to_tensor(null_to_nan=True)
    return parsed.select(words), tensor.to_numpy()


def _parse_cells(table: Table, columns: Columns, mark: str | None, line: int, text: str) -> Block:
    numeric = columns.values + columns.detection
    words: dict[int, list[str]] = {j: [] for j in (columns.names, *columns.annotation)}
    lines, cells = [], []
    for row in table.rows(line, text):
        fitted = table.fit(row, pad=False)
        if not clean(fitted[columns.names]) or "\n" in fitted[columns.names].strip():
            raise ValueError(f"line {row.line} has no name, or a quote that is not closed: {listing(fitted, 4)}.")
        lines.append(row.line)
        cells.extend([fitted[j] for j in numeric])
        for j, column in words.items():
            column.append(clean(fitted[j]))

    percent = np.array([cell.endswith("%") for cell in cells]) if "%" in text else None
    if percent is not None:
        cells = [cell.removesuffix("%") for cell in cells]
    values, bad = to_numbers(cells, mark or decimal_mark(cells, table.delimiter))
    if bad.any():
        i, j = divmod(int(bad.argmax()), len(numeric))
        raise ValueError(
            f"line {lines[i]}, column {clean(table.header.cells[numeric[j]])!r}: {cells[bad.argmax()][:40]!r} is not a "
            "number" + (" like the others" if looks_numeric(cells[bad.argmax()]) else "") + ". Correct it, or write NA."
        )
    if percent is not None:
        values[percent] /= 100
    text_columns = pa.table({str(j): pa.array(column, pa.string()) for j, column in words.items()})
    return text_columns, values.reshape(-1, len(numeric))


def _without_summary_rows(table: Table, numbers: Numbers) -> Numbers:
    """Counting programs and spreadsheets put their totals at the top or at the bottom."""
    names = numbers.rows.index
    start, stop = 0, len(names)
    while start < stop and re.fullmatch(SUMMARY, names[start]):
        start += 1
    while start < stop and re.fullmatch(SUMMARY, names[stop - 1]):
        stop -= 1
    if start == stop:
        raise ValueError("there are no rows of values below the header.")
    if stop - start < len(names):
        info(f"{table.name}: left out the summary rows {listing([*names[:start], *names[stop:]])}")
    kept = slice(start, stop)
    detection = None if numbers.detection is None else numbers.detection[kept]
    return Numbers(numbers.values[kept], numbers.rows.iloc[kept], numbers.columns, detection)
