from ._geo import geo as geo
from ._priors import tissue_prior as tissue_prior
from ._simulate import simulate_expression as simulate_expression
from ._simulate import simulate_methylation as simulate_methylation
from ._simulate import simulate_rna_seq as simulate_rna_seq
