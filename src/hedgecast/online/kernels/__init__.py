"""The algorithms' compiled functions. `Kernels` describes the three that each module has."""
