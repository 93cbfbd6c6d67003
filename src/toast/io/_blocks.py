"""Parse the body of a matrix, a block of lines at a time."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._log import listing
from .._settings import settings
from ._cells import MISSING, clean, decimal_mark, looks_numeric, to_numbers
from ._columns import Columns
from ._table import Table

_MAX_THREADS = 6  # one thread reads for all of them
_SWAP_MARKS = bytes.maketrans(b",.", b".,")

Block = tuple[list[pa.Array], np.ndarray]  # the names and annotation; the values and detection p-values


def parse_blocks(table: Table, columns: Columns, mark: str | None, line: int, texts: Iterator[str]) -> Iterator[Block]:
    """Tidy blocks are parsed on threads. The others go cell by cell, which can also say what is wrong."""
    # Once it has freed a large array, glibc reuses the memory of each block's small ones, which saves a fifth.
    np.empty(2**24, np.uint8)
    n_threads = min(settings.n_jobs, _MAX_THREADS)
    pending: deque[tuple[str, Future[Block | None]]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        while True:
            while len(pending) <= n_threads and (text := next(texts, "")):
                pending.append((text, pool.submit(_parse_tidy, table, columns, mark, text)))
            if not pending:
                return
            text, future = pending.popleft()
            block = future.result()
            yield block or _parse_cells(table, columns, mark, line, text)
            line += len(block[1]) if block else text.count("\n")


def _parse_tidy(table: Table, columns: Columns, mark: str | None, text: str) -> Block | None:
    """Arrow converts the cells where they lie. Unlike with its CSV reader, the cost does not grow with the width."""
    data = text.removesuffix("!series_matrix_table_end\n").encode()
    offsets = _cell_offsets(data, table.delimiter, len(table.header.cells))
    if offsets is None:
        return None
    starts, stops = offsets[:-1:2], offsets[1::2]
    cells, width = _strings(data, offsets), len(table.header.cells)
    words = [cells.take(np.arange(2 * j, len(cells), 2 * width)) for j in columns.words]
    is_odd = [pc.match_substring_regex(w, r"^[ #]| $|[^ -~]" + "|^$" * (w is words[0])) for w in words]
    if any(pc.any(flags).as_py() for flags in is_odd):
        return None

    is_value = np.zeros((len(starts) // width, width), bool)
    is_value[:, columns.numeric] = True
    is_value = is_value.ravel() & (stops > starts)
    worded = np.flatnonzero(is_value & (np.frombuffer(data, np.uint8).take(starts) > ord("9")))
    is_value[worded] = ~np.asarray(pc.is_in(pc.ascii_lower(cells.take(2 * worded)), pa.array(MISSING)))
    # As little-endian pairs of bytes, the flags gain a zero for each gap between two cells.
    valid = np.packbits(is_value.astype("<u2").view(np.uint8), bitorder="little")
    try:
        parsed = pc.cast(_strings(data.translate(_SWAP_MARKS) if mark == "," else data, offsets, valid), pa.float64())
    except pa.ArrowInvalid:
        return None
    values = np.frombuffer(parsed.buffers()[1], count=len(parsed)).reshape(-1, 2 * width)
    values = values.take(2 * np.array(columns.numeric), axis=1)
    if np.count_nonzero(is_value) < values.size:
        values[~is_value.reshape(-1, width)[:, columns.numeric]] = np.nan
    return words, values


def _cell_offsets(data: bytes, delimiter: str, width: int) -> np.ndarray | None:
    """Where each cell starts and stops, inside any quotes. None unless every line has `width` cells."""
    characters = np.frombuffer(data, np.uint8)
    is_line_end = characters == ord("\n")
    stops = np.flatnonzero(is_line_end | (characters == ord(delimiter)))
    if not data.endswith(b"\n") or len(stops) != width * np.count_nonzero(is_line_end):
        return None
    if not is_line_end[stops[width - 1 :: width]].all():
        return None
    offsets = np.zeros(2 * len(stops) + 1, np.int32)
    offsets[1::2] = stops
    np.add(offsets[1::2], 1, out=offsets[2::2])
    if b'"' not in data:
        return offsets
    quotes = np.flatnonzero(characters == ord('"'))
    first = 2 * np.searchsorted(stops, quotes[::2])
    if len(quotes) % 2 or (offsets[first] != quotes[::2]).any() or (offsets[first + 1] != quotes[1::2] + 1).any():
        return None
    offsets[first] += 1
    offsets[first + 1] -= 1
    return offsets


def _strings(data: bytes, offsets: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """The cells at even positions and the gaps between them at odd ones, without a copy."""
    buffers = [None if valid is None else pa.py_buffer(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def _parse_cells(table: Table, columns: Columns, mark: str | None, line: int, text: str) -> Block:
    words: dict[int, list[str]] = {j: [] for j in columns.words}
    lines, cells = [], []
    for row in table.rows(line, text):
        fitted = table.fit(row, pad=False)
        if not clean(fitted[columns.names]):
            raise ValueError(f"line {row.line} has no name: {listing(fitted, 4)}. Name the row or remove it.")
        if "\n" in fitted[columns.names].strip():
            raise ValueError(f"line {row.line} has a line break in its name, or a quote that is not closed.")
        lines.append(row.line)
        cells.extend([fitted[j] for j in columns.numeric])
        for j, column in words.items():
            column.append(clean(fitted[j]))

    percent = [i for i, cell in enumerate(cells) if cell.endswith("%")] if "%" in text else []
    for i in percent:
        cells[i] = cells[i][:-1]
    values, bad = to_numbers(cells, mark or decimal_mark(cells, table.delimiter))
    if bad.any():
        i, j = divmod(int(bad.argmax()), len(columns.numeric))
        cell, heading = cells[bad.argmax()][:40], clean(table.header.cells[columns.numeric[j]])
        is_formatted = looks_numeric(cell) and not cell.startswith("#")
        remedy = "Use one decimal mark and no thousands separators" if is_formatted else "Correct it, or write NA"
        raise ValueError(f"line {lines[i]}, column {heading!r}: {cell!r} is not a number. {remedy}.")
    values[percent] /= 100
    return [pa.array(column, pa.string()) for column in words.values()], values.reshape(-1, len(columns.numeric))
