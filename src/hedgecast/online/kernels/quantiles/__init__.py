"""The kernels of `QuantileRecalibrator`. docs/quantities.md has the method, and docs/guarantees.md the proofs."""
