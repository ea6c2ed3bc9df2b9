import numpy as np
from numpy.typing import NDArray

from fastcvx.chain.data.batch import Batch
from fastcvx.chain.data.layout import Layout
from fastcvx.chain.inference.marginals import Factors
from fastcvx.chain.training.crf_dual import DualPoint

def marginals(
    work: NDArray[np.float64],
    starts: NDArray[np.int64],
    factors: Factors,
    log_partitions: NDArray[np.float64],
) -> None: ...
def likelihood(
    batch: Batch,
    layout: Layout,
    theta: NDArray[np.float64],
    factors: Factors,
    labels: NDArray[np.int32],
    weights: NDArray[np.float64],
    first: int,
    last: int,
    gradient: NDArray[np.float64] | None,
    work: NDArray[np.float64],
    precision: float,
    floor: float,
    doubts: NDArray[np.float64],
) -> float: ...
def ascend(
    dual: DualPoint,
    layout: Layout,
    factors: Factors,
    labels: NDArray[np.int32],
    weights: NDArray[np.float64],
    l1: float,
    order: NDArray[np.int64],
    given: NDArray[np.float64] | None,
) -> None: ...
