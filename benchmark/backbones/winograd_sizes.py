"""The sizes that the Winograd convolution and its compiled kernels share."""

TILE = 4  # the side of a square of outputs that are computed together
PATCH = 6  # the side of the square of inputs that a tile reads
