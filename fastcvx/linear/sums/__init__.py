"""Rows × loss: every sum over the rows that the engine needs, none larger than a Hessian.

`LocalSums` defines them, and `ChunkedSums` adds those of chunks.
"""

from fastcvx.linear.sums.chunked import ChunkedSums
from fastcvx.linear.sums.local import LocalSums

Sums = LocalSums | ChunkedSums
