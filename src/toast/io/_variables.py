"""Turn a typed column of a sample table into numbers, dates or groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd

from .._log import info, listing, warn
from ._cells import MISSING, MISSING_NUMBER, decimal_mark, fold, to_numbers, whole_if_possible

_IDENTIFIER = re.compile(
    r"(?i:(?<![a-z])(id|barcode)$|^(sentrix.*|slide|chip|sample.?name|donor|subject|patient|individual|person)$)|[a-z]ID$"
)
_MAX_NUMBERED_GROUPS = 10
_NAMED_MONTH = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"]
_DATE_FORMATS = [
    ["%Y %m %d", "%d %m %Y", "%d %m %y", *_NAMED_MONTH],
    ["%Y %m %d", "%m %d %Y", "%m %d %y", *_NAMED_MONTH],
]


def as_variable(
    cells: pd.Series, source: str, delimiter: str, *, is_label: bool, on_typo: Callable[[str], None] | None = None
) -> pd.Series:
    """Numbers if the cells, indexed by sample, are numbers; else a factor. A label is kept as it was typed."""
    given = cells.where(~cells.str.lower().isin(set(MISSING) - {"null"}))  # among labels, "null" is a genotype
    is_identifier = _IDENTIFIER.search(str(cells.name)) or cells.str.fullmatch(r"0\d+").sum() > 1
    if not is_label and not is_identifier:
        numbers = _as_numbers(_without_unit(cells, source), source, delimiter, on_typo)
        if numbers is not None:
            return numbers
        given = _one_spelling(_iso_dates(given, source), source)
    return given.astype("category")


def _without_unit(cells: pd.Series, source: str) -> pd.Series:
    """Many different values such as '67 years' are a measurement. A few, such as '6h' and '24h', are groups."""
    parts = cells.str.extract(r"^(-?[\d.,]+) ?([^\W\d_]+|%)$")
    if parts[1].nunique() != 1 or parts[0].nunique() <= _MAX_NUMBERED_GROUPS:
        return cells
    info(f"{source}: column {cells.name!r} was read as numbers, in {parts[1].dropna().iloc[0]!r}")
    return parts[0].where(parts[0].notna(), cells).rename(cells.name)


def _as_numbers(
    cells: pd.Series, source: str, delimiter: str, on_typo: Callable[[str], None] | None
) -> pd.Series | None:
    try:
        values, bad = to_numbers(cells.tolist(), decimal_mark(cells.tolist(), delimiter))
    except ValueError as error:
        if not on_typo:
            raise ValueError(f"column {cells.name!r}: {error}") from None
        return None
    bad |= cells.str.lower().eq("none").to_numpy()  # may mean zero as well as missing
    known = values[~np.isnan(values)]
    if not len(known) and (bad.any() or cells.str.lower().isin(set(MISSING_NUMBER) - set(MISSING)).any()):
        return None
    if bad.any():
        # Stages 1, 2, 3a and 3b are labels; ages with one '4o' or many '>90' are not.
        is_rare = bad.sum() <= max(1, 0.1 * len(cells))
        if len(known) <= bad.sum():
            return None
        problem = (
            f"column {cells.name!r} holds numbers, except {listing(cells[bad], 3)} for {listing(cells.index[bad], 3)}"
        )
        if not is_rare and len(set(known)) <= min(_MAX_NUMBERED_GROUPS, len(known) / 2):
            warn(f"{source}: {problem}, so it was read as labels.")
            return None
        if not on_typo:
            raise ValueError(f"{problem}. Correct that or write NA; if the column holds labels, name it in factors.")
        on_typo(f"{source}: {problem}, read as missing.")
    return pd.Series(whole_if_possible(values), cells.index, name=cells.name)


def _iso_dates(labels: pd.Series, source: str) -> pd.Series:
    """Dates as 2024-01-31, so that one day is one group however it was spelled."""
    given = labels.dropna()
    if given.empty or not given.str.fullmatch(r"\w{1,9}[ ./-]\w{1,9},?[ ./-]\d{1,4}").all():
        return labels
    parts = given.str.replace(r"[ ,./-]+", " ", regex=True)
    readings = []
    for formats in _DATE_FORMATS:
        dates = pd.to_datetime(parts, format=formats[0], errors="coerce")
        for spelling in formats[1:]:
            dates = dates.fillna(pd.to_datetime(parts, format=spelling, errors="coerce"))
        if dates.dt.year.between(1800, 2200).all():
            readings.append(dates.dt.strftime("%Y-%m-%d"))
    if len(readings) == 2 and not readings[0].equals(readings[1]):
        example = given[readings[0] != readings[1]].iloc[0]
        warn(f"{source}: column {labels.name!r} stays as typed, since {example!r} may be day first or month first.")
        return labels
    return readings[0].reindex(labels.index) if readings else labels


def _one_spelling(labels: pd.Series, source: str) -> pd.Series:
    """Merge labels that differ only in letter case or spacing, under the most usual spelling."""
    counts = Counter(labels.dropna())
    styles = Counter((label.islower(), label.isupper()) for label in counts.elements())
    groups = defaultdict(list)
    for label in sorted(counts, key=lambda s: (-counts[s], -styles[s.islower(), s.isupper()], len(s), s)):
        groups[fold(label)].append(label)
    merged: dict[str, str] = {}
    for key, spellings in groups.items():
        if len(spellings) == 1:
            continue
        where = f"{source}: in column {labels.name!r}, {listing(spellings)}"
        if len(groups) == 1 and re.fullmatch(r"(\w)/?\1", key):
            warn(f"{where} look like genotypes, and stay separate groups.")
        else:
            warn(f"{where} were all read as {spellings[0]!r}. To keep them apart, name the column in factors.")
            merged |= dict.fromkeys(spellings, spellings[0])
    return labels.replace(merged)
