"""Open a delimited file or a worksheet at its header."""

import csv
import datetime
import io
import lzma
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from .._log import info, listing, warn
from ._cells import clean
from ._layout import Row, find_delimiter, find_header, preamble_length, split

_HEAD_LINES, _HEAD_CHARACTERS = 200, 500_000
_EXPORT_ADVICE = {
    ".xls": "save it as .xlsx or CSV",
    ".ods": "save it as .xlsx or CSV",
    ".rds": "export it from R with write.csv()",
    ".rda": "export it from R with write.csv()",
    ".rdata": "export it from R with write.csv()",
    ".idat": "turn raw arrays into beta values with minfi or SeSAMe first",
    ".tar": "unpack it first",
}


@dataclass
class Table:
    """A table whose header and first rows have been read."""

    name: str
    delimiter: str
    preamble: list[str]  # the lines above the header
    header: Row  # as wide as the table
    head: list[Row]  # the first rows below it
    _lines: list[str]  # the lines already read, from the header on
    _rest: IO[str]
    ending: str = ""  # the last lines that were read

    def blocks(self, characters: int = -1) -> Iterator[str]:
        """The text below the header, in whole lines."""
        text = "".join(self._lines[len(self.header_lines) :])
        while text := text + self._rest.read(characters) + self._rest.readline():
            self.ending = text[-100_000:]
            yield text
            text = ""

    @property
    def first_line(self) -> int:
        return self.header.line + len(self.header_lines)

    @property
    def header_lines(self) -> list[str]:
        return self._lines[: 1 + sum(cell.count("\n") for cell in self.header.cells)]

    def rows(self, line: int, text: str) -> Iterator[Row]:
        """The rows of a block, without blank lines and comments."""
        for row in split(io.StringIO(text), self.delimiter, line):
            is_comment = len(row.cells) != len(self.header.cells) and row.cells[:1] and row.cells[0].startswith("#")
            if not row.is_blank and not is_comment:
                yield row

    def fit(self, row: Row, *, pad: bool) -> list[str]:
        """One cell per column. Spreadsheets may add empty cells at the end of a row."""
        width = len(self.header.cells)
        if (not pad and any(self.header.cells[len(row.cells) :])) or any(map(str.strip, row.cells[width:])):
            raise ValueError(
                f"line {row.line} ({row.cells[0][:40]!r}) has {len(row.cells)} cells, but the table has {width} "
                "columns. Check that the file is complete and that the line has no stray delimiter or quote."
            )
        return row.cells[:width] + [""] * (width - len(row.cells))


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(f"{path.name} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    except PermissionError:
        raise
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path.name} is cut short, damaged or not what its name says ({error}).") from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path.name}: {error}") from None


@contextmanager
def open_table(path: Path) -> Iterator[Table]:
    with _open_text(path) as handle:
        lines = _read_head(handle)
        skipped = preamble_length(lines)
        delimiter = find_delimiter(lines[skipped:])
        rows = list(split(lines[skipped:], delimiter, skipped + 1))
        if all(row.is_blank for row in rows):
            raise ValueError("the file holds no table.")
        header, width = find_header(rows)
        if titles := [row.line for row in rows if row.line < header.line and not row.is_blank]:
            info(f"{path.name}: the header is line {header.line}; {len(titles)} line(s) of text above it were skipped")
        below = [row for row in rows if row.line > header.line and not row.is_blank]
        head = [Row(row.line, [clean(cell) for cell in row.cells]) for row in below if len(row.cells) == width]
        cells = header.cells
        if len(cells) == width - 1:
            # R leaves out the heading of the row names; other programs end each row with a delimiter.
            ends_empty = not any(row.cells[-1] for row in head)
            cells = [*cells, ""] if ends_empty else ["", *cells]
        start = header.line - 1
        yield Table(path.name, delimiter, lines[:start], Row(header.line, cells), head, lines[start:], handle)


def _read_head(handle: IO[str]) -> list[str]:
    """Enough lines to hold any preamble, the header and some rows."""
    lines: list[str] = []
    n_rows = n_characters = 0
    while (n_rows < 8 or (n_rows < _HEAD_LINES and n_characters < _HEAD_CHARACTERS)) and (line := handle.readline()):
        lines.append(line)
        if not re.match(r'"?[!#]|\s*$', line):
            n_rows, n_characters = n_rows + 1, n_characters + len(line)
    return lines


def _open_text(path: Path) -> IO[str]:
    suffix = path.suffix.lower()
    if path.is_dir():
        raise ValueError("this is a folder. Name one table, or a zarr store.")
    if suffix in _EXPORT_ADVICE:
        raise ValueError(f"{suffix} files cannot be read; {_EXPORT_ADVICE[suffix]}.")
    if suffix in (".xlsx", ".xlsm"):
        return _worksheet_as_text(path)
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if not re.search(r"^__MACOSX|/$", name)]
            if len(members) != 1:
                raise ValueError(f"the archive holds {len(members)} files. Unpack it and name one.")
            return io.TextIOWrapper(archive.open(members[0]), encoding="utf-8-sig")
    return xopen(path, "rt", encoding="utf-8-sig", threads=0)


def _worksheet_as_text(path: Path) -> IO[str]:
    import openpyxl

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
        sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible" and sheet.max_row > 1 < sheet.max_column]
    if len(sheets) > 1:
        others = listing(sheet.title for sheet in sheets[1:])
        warn(f"{path.name}: read the sheet {sheets[0].title!r}, and not {others}.")
    text = io.StringIO()
    for sheet in sheets[:1]:
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_as_text, row) for row in sheet.iter_rows())
    text.seek(0)
    return text


def _as_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:  # an ID that is shown with leading zeros
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)
