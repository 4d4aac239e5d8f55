"""Which of a network's weights suit a matrix optimizer such as Muon."""

from torch import nn

#: Layers whose names hold one of these words read the conditioning, which spans few directions in a batch.
CONDITIONING_WORDS = ("embed", "modulation")


def hidden_matrices(module: nn.Module, min_width: int) -> dict[str, nn.Parameter]:
    """Return, by name, the weights of the hidden layers that have at least `min_width` inputs and outputs.

    Narrower layers, and those that read the conditioning, have gradients of low rank, which orthogonalising would blur.
    """
    found = {}
    for name, parameter in module.named_parameters():
        is_matrix = name.endswith("weight") and parameter.ndim > 1 and parameter.is_floating_point()
        is_conditioning = any(word in name for word in CONDITIONING_WORDS)
        if is_matrix and not is_conditioning and min(parameter.shape[:2]) >= min_width:
            found[name] = parameter
    return found
