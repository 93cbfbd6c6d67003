"""Formulas and contrasts as they are typed in a shell."""

import re
from collections.abc import Collection, Sequence

_OPERATORS = r"[~+*:()]"


def with_backticks(formula: str, columns: Collection[str]) -> str:
    """Quote the columns whose names are no identifiers, since a shell makes backticks awkward to type."""

    def is_one_name(name: str) -> bool:
        parts = [part.strip() for part in re.split(_OPERATORS, name)]
        return not name.isdigit() and (len(parts) == 1 or not all(part in columns for part in parts))

    names = sorted((name for name in columns if name and not name.isidentifier() and is_one_name(name)), key=len)
    if not names:
        return formula
    pattern = r"`[^`]*`|(?<![\w.'\"])(" + "|".join(map(re.escape, reversed(names))) + r")(?![\w.'\"])"
    return re.sub(pattern, lambda found: f"`{found[1]}`" if found[1] else found[0], formula)


def as_contrast(words: Sequence[str] | None, columns: Collection[str]) -> str | tuple[str, str, str] | None:
    """Three words, also when commas or colons join them, name two levels. Anything else is a variable or a term."""
    if not words:
        return None
    if len(words) == 3:
        return words[0].strip("`"), words[1], words[2]
    (text,) = words
    if text.strip("`") in columns:
        return text.strip("`")
    for separator in ",: ":
        parts = [part.strip() for part in text.rsplit(separator, 2)]
        if len(parts) == 3 and parts[0].strip("`") in columns and parts[2] not in columns:
            return as_contrast(parts, columns)
    return with_backticks(text, columns)
