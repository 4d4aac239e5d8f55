"""The noise levels at which a network is trained beside a mixture, which leaves it little to do at high ones."""

from sigmaspace.maths.densities import LogNormal
from sigmaspace.recipes.design import MIN_SIGMA_MAX, log_normal_up_to

#: A mixture is all but exact above this fraction of the noise level that hides the data.
MIXTURE_EXACT_FROM = 0.1
#: The density begins at a thousandth of where it ends, within these limits.
MIN_FINEST = 0.008
MAX_FINEST = 0.02
#: A caption says more than its words' mean does, up to about this noise level.
MIN_SIGMA_MAX_FOR_CAPTIONS = 20.0
#: The density for photographs runs from this noise level to this fraction of the one that hides the data.
FINEST_IN_PHOTOGRAPHS = 0.028
SHAPES_END_AT = 0.14


def log_normal_beside_a_mixture(sigma_max: float) -> LogNormal:
    high = min(max(MIXTURE_EXACT_FROM * sigma_max, MIN_SIGMA_MAX), sigma_max)
    low = min(max(high / 1000, MIN_FINEST), MAX_FINEST)
    return log_normal_up_to(high, low)


def log_normal_with_captions(sigma_max: float) -> LogNormal:
    """The mean that the words give serves at the highest noise levels, which leaves more draws for the detail."""
    high = max(MIXTURE_EXACT_FROM * sigma_max, MIN_SIGMA_MAX_FOR_CAPTIONS)
    return log_normal_up_to(min(high, sigma_max))


def log_normal_for_photographs(sigma_max: float) -> LogNormal:
    """A mixture knows little of their edges and shapes, on which samples depend far more than on their finest grain."""
    high = min(max(SHAPES_END_AT * sigma_max, MIN_SIGMA_MAX), sigma_max)
    return log_normal_up_to(high, FINEST_IN_PHOTOGRAPHS)
