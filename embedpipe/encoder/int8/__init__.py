"""The forward pass's kernels with int8 matrix products, compiled by Numba for the x86 CPU at hand.

Integer sums are exact and each token has its own scale, so a text's vector does not depend on its batch.
"""
