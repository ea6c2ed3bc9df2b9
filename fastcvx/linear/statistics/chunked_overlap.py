"""The search for separation on rows in chunks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.chunked.chunks import Step
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.statistics.overlap import MAX_PROGRAM, Suspects
from fastcvx.linear.sums import LocalSums, Sums
from fastcvx.linear.sums.chunked import ChunkedSums, State
from fastcvx.solvers.objective import Vector


def suspects_of(data: Sums, scaling: Scaling, state: Any, loss: float) -> Suspects:
    if isinstance(data, ChunkedSums):
        return ChunkedSuspects(data, scaling, state, loss)
    return Suspects(data, scaling, state, loss)


class _Share(Suspects):
    """One chunk's suspects. What counts as noise depends on whether all chunks are `complete`."""

    complete = False


@dataclass(frozen=True)
class _Search:
    """The steps so far, which each chunk repeats to find its suspects."""

    scaling: Scaling
    state_of: Step
    loss: float
    lifted_by: tuple[tuple[Vector, bool], ...] = ()

    def ask(self, name: str, arguments: tuple[Any, ...], complete: bool, part: LocalSums) -> Any:
        share = _Share(part, self.scaling, self.state_of(part), self.loss)
        for direction, share.complete in self.lifted_by:
            share.keep_lifted(direction)
        share.complete = complete
        answer = getattr(share, name)
        return answer(*arguments) if callable(answer) else answer


def _extremes(leads: Vector) -> list[float]:
    return [leads.min(), leads.max()] if len(leads) else []


class ChunkedSuspects(Suspects):
    """`Suspects` whose pairs stay in their chunks. `leads` gives only each chunk's extremes."""

    def __init__(self, data: ChunkedSums, scaling: Scaling, state: State, loss: float) -> None:
        self._data, self._scaling = data, scaling  # type: ignore[assignment]
        self._chunked, self._search = data, _Search(scaling, state.of, loss)

    def _step(self, name: str, *arguments: Any) -> Step:
        return partial(self._search.ask, name, arguments, self.complete)

    @cached_property
    def count(self) -> int:
        return int(self._chunked.parts.then(partial(self._search.ask, "count", (), False)).total())

    def others_state(self) -> Any:
        return State(self._step("others_state"))

    def others(self) -> Sums:
        return self._chunked.changed(self._step("others"))

    def leads(self, direction: Vector) -> Vector:
        leads = self._chunked.parts.then(self._step("leads", direction))
        return np.array(leads.then(_extremes).total())

    def keep_lifted(self, direction: Vector) -> None:
        lifted_by = (*self._search.lifted_by, (direction, self.complete))
        self._search = replace(self._search, lifted_by=lifted_by)
        del self.count

    def lead_matrix(self, directions: list[Vector]) -> Any:
        matrices = self._chunked.parts.then(self._step("lead_matrix", directions))
        if matrices.then(_entries).total() > MAX_PROGRAM:
            return None
        return sparse.csr_array(sparse.vstack(matrices.gather()))


def _entries(matrix: Any) -> float:
    return np.inf if matrix is None else float(matrix.nnz)
