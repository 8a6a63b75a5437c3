"""Kernels for the forward pass with int8 matrix products, compiled by Numba for this machine's x86 CPU.

Integer sums are exact, and each token has its own scale, so a text's vector does not depend on its batch.
"""
