from ._features import marker_overlap as marker_overlap
from ._features import tdr as tdr
from ._fit import goodness_of_fit as goodness_of_fit
from ._fit import rmse as rmse
from ._proportions import correlation as correlation
from ._proportions import match_components as match_components
from ._proportions import rms_bias as rms_bias
