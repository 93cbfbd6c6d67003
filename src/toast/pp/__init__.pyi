from ._adjust import adjust as adjust
from ._choose_markers import choose_markers as choose_markers
from ._merge_cell_types import merge_cell_types as merge_cell_types
from ._pseudobulk import pseudobulk as pseudobulk
