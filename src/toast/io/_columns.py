"""What each column of a matrix holds: names, annotation, values or detection p-values."""

import re
from dataclasses import dataclass
from functools import cached_property

from .._log import listing
from ._cells import heads_names, holds_text

_ANNOTATION = re.compile(
    r"chr|chrom|chromosome|seqnames|strand|length|mapinfo|description"
    r"|(gene|transcript|effective|exon)[ ._]?(length|id|name|symbol)|(entrez|probe|address)\w*id(_[ab])?|entrez",
    re.IGNORECASE,
)
_LOCUS = re.compile(r"start|end|stop|width|pos|position", re.IGNORECASE)  # unless they stand alone, as samples
_DETECTION = re.compile(
    r"[ ._-]*(detect(ion)?[ ._-]?p([ ._-]?val(ue)?s?)?|(?<![a-z])(det[ ._]?p|pval))(\.+\d+)?$"
    r"|^detection[ ._-]?p[ ._-]?val(ue)?[ ._-]*",
    re.IGNORECASE,
)
_BETA = re.compile(r"[ ._-]+(avg[ ._]beta|avg[ ._]signal|beta([ ._]values?)?)$", re.IGNORECASE)
_RAW_SIGNAL = re.compile(r"unmethylated[ ._]?(signal|intensity)|signal[ ._]a$", re.IGNORECASE)
_ALIGNMENT = re.compile(r"[._]?(Aligned[.\w]*\.out|sorted|markdup\.sorted)?\.(bam|sam|cram)$", re.IGNORECASE)
SUMMARY = r"(?i)__.*|N_(unmapped|multimapping|noFeature|ambiguous)|(grand )?totals?:?|sum|mean|average"


@dataclass
class Columns:
    """Positions in the header."""

    names: int
    annotation: dict[int, str]
    values: list[int]
    detection: list[int]  # one for each of the values, or none
    samples: list[str]  # the name of each of the values

    @property
    def words(self) -> list[int]:
        return [self.names, *self.annotation]

    @cached_property
    def numeric(self) -> list[int]:
        return self.values + self.detection


def assign_columns(header: list[str], columns: list[tuple[str, ...]]) -> Columns:
    """Tell the columns apart by their headings and by the first few cells of each."""
    text = [j for j, column in enumerate(columns) if holds_text(column)]
    names = _names_column(header, columns, text)
    # A first column without a heading that does not hold the names is a row counter.
    others = [j for j in range(len(header)) if j != names and (header[j] or (j and any(columns[j])))]
    if unnamed := [j + 1 for j in others if not header[j] and j not in text]:
        raise ValueError(f"column {unnamed[0]} holds numbers but has no name in the header.")
    is_text = set(text)
    annotation = {j: header[j] or f"column {j + 1}" for j in others if j in is_text or _ANNOTATION.fullmatch(header[j])}
    if any(_ANNOTATION.fullmatch(heading) for heading in annotation.values()):
        annotation |= {j: header[j] for j in others if _LOCUS.fullmatch(header[j])}
    annotation |= {j: header[j] for j in others if re.fullmatch(SUMMARY, header[j])}
    numeric = [j for j in others if j not in annotation]
    detection = [j for j in numeric if _DETECTION.search(header[j])]
    values = sorted(set(numeric) - set(detection))
    samples = [header[j] for j in values]

    # GenomeStudio gives every sample several columns, such as S1.AVG_Beta and S1.Intensity.
    betas = [j for j in values if _BETA.search(header[j])]
    if betas and (detection or "avg" in header[betas[0]].lower()):
        values, samples = betas, [_BETA.sub("", header[j]) for j in betas]
    elif any(_RAW_SIGNAL.search(name) for name in samples):
        raise ValueError("the table holds methylated and unmethylated signals. Normalise them to beta values first.")
    if not values:
        raise ValueError(f"no column holds numbers; the header reads {listing(header)}.")
    return Columns(names, dict(sorted(annotation.items())), values, _pair(header, values, samples, detection), samples)


def _names_column(header: list[str], columns: list[tuple[str, ...]], text: list[int]) -> int:
    first = columns[0]
    if 0 in text and not _ANNOTATION.fullmatch(header[0]):
        return 0
    counts_rows = all(cell.isdigit() for cell in first) and first[:1] in [("0",), ("1",)]
    if heads_names(header[0]) and not (counts_rows and text):
        return 0
    if named := [j for j in text if heads_names(header[j])] or text:
        return named[0]
    start = next((j for j, column in enumerate(columns) if any(column)), 0)
    first = columns[start]
    if any(re.fullmatch(r"-?0?[.,]\d+", cell) for cell in first) or (header[start] and len(set(first)) < len(first)):
        if named := [j for j, heading in enumerate(header) if heads_names(heading)]:
            return named[0]
        raise ValueError(f"the first column, {header[start]!r}, holds values. It should hold the name of each row.")
    return start


def _pair(header: list[str], values: list[int], samples: list[str], detection: list[int]) -> list[int]:
    """Each sample's detection p-values: the column that carries its name, or else the next one."""
    if not detection:
        return []
    by_name = {_DETECTION.sub("", header[j]): j for j in detection}
    paired = [by_name.get(sample, j + 1) for j, sample in zip(values, samples, strict=True)]
    if sorted(paired) != detection:
        raise ValueError(
            f"{len(detection)} columns of detection p-values do not pair up with the {len(values)} samples. "
            "Give each sample one, or remove them all."
        )
    return paired


def without_alignment_path(names: list[str]) -> list[str]:
    """Sample names from the BAM paths that head featureCounts' columns, where they stay distinct."""
    if not all(_ALIGNMENT.search(name) for name in names):
        return names
    short = [_ALIGNMENT.sub("", re.split(r"[/\\]", name)[-1]) for name in names]
    return short if all(short) and len(set(short)) == len(short) else names
