"""What the text of one cell means: a name, a number or nothing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>"]
# Where text is expected these may be labels, as in a status of + or -.
MISSING_NUMBER = [*MISSING, ".", "-", "–", "—", "--", "?", "none", "missing", "unknown", "nd", "n.d."]

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_NUMBER_LIKE = re.compile(r"[-+−]?([.,]?\d[\d.,'\s]*(e[-+]?\d+)? ?%?|inf(inity)?)|#[A-Z/0]+[!?]", re.IGNORECASE)
_NAME_HEADING = re.compile(
    r"(?i:([a-z]+[ ._-]){0,2}(ids?|names?|symbols?|accession)|x|v1|rn|index|unnamed: 0|rownames|id_ref|\.\.\.1"
    r"|mixture|barcode|basename|gsm|cg|ilmnid|composite element ref"
    r"|(sample|gene|probe|probeset|feature|cpg|target|transcript|ensembl|entrez|subject|patient|marker)"
    r"[ ._-]?(s|id|name|symbol|site|set|no)?)|[A-Za-z]+ID"
)


def clean(cell: str) -> str:
    """The text without padding, and with one spelling of each accent."""
    return unicodedata.normalize("NFC", cell).replace("\0", "").replace("\u200b", "").strip()


def fold(cell: str) -> str:
    """What is left of a label when letter case, spacing and a final period do not count."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split()).removesuffix(".")


def looks_numeric(cell: str) -> bool:
    """Whether the cell is a number in any country's spelling, or a spreadsheet's failure to compute one."""
    return _NUMBER_LIKE.fullmatch(cell) is not None


def holds_text(cells: Iterable[str]) -> bool:
    """Whether a column holds words, as opposed to numbers with the odd typo."""
    numeric = [looks_numeric(cell) for cell in cells if cell.lower() not in MISSING_NUMBER]
    return 3 * sum(numeric) < len(numeric)


def heads_names(cell: str) -> bool:
    """Whether this is a usual heading for a column of sample or feature names."""
    return _NAME_HEADING.fullmatch(cell) is not None


def decimal_mark(cells: Sequence[str], delimiter: str) -> str | None:
    """The decimal mark that these cells use, or None if they show none."""
    points = [cell for cell in cells if "." in cell and looks_numeric(cell)]
    commas = [cell for cell in cells if "," in cell and looks_numeric(cell)]
    if not points and not commas:
        return None
    mark, marked = (",", commas) if len(commas) > len(points) else (".", points)
    if _may_group_thousands(marked, cells, mark, delimiter):
        raise ValueError(
            f"{marked[0]!r} may have a decimal mark or a thousands separator. "
            "Save the table without thousands separators, or with another number of decimals."
        )
    return mark


def _may_group_thousands(marked: list[str], cells: Sequence[str], mark: str, delimiter: str) -> bool:
    if not all(re.fullmatch(r"-?[1-9]\d{0,2}([.,]\d{3})+", cell) for cell in marked):
        return False
    if mark == ",":  # semicolons separate the fields where the comma is the decimal mark
        return delimiter != ";"
    # A program that writes 12 for 12.000 would write 1.2 for 1.200.
    has_whole_numbers = any(re.fullmatch(r"[1-9]\d{0,2}", cell) for cell in cells)
    return has_whole_numbers and (delimiter == ";" or any(cell.endswith("0") for cell in marked))


def to_numbers(cells: Sequence[str], mark: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The cells' values, and which of them are neither a number nor missing."""
    text = pa.array(cells, pa.string())
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    missing = pc.is_in(text, pa.array(MISSING_NUMBER))
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "not a decimal mark"), ",", ".")
    valid = pc.match_substring_regex(text, _NUMBER)
    values = pc.cast(pc.if_else(valid, text, "nan"), pa.float64())
    return np.array(values), ~np.asarray(pc.or_(valid, missing))


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) if (np.abs(values) < 2**53).all() and (values == values.round()).all() else values
