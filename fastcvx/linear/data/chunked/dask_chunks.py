"""Chunks that are tasks in a Dask graph. Only this module imports Dask."""

import math
import uuid
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.core import istask
from dask.delayed import Delayed

from fastcvx.linear.data.chunked.chunks import (
    Chunks,
    Ledger,
    Leg,
    Recipe,
    Step,
    add,
    apply,
    listed,
    only,
    pass_on,
    raise_first,
)
from fastcvx.linear.data.inputs import check_matrix

# A task adds up to this many results: few tasks to schedule, and few results held at once.
FAN_IN = 16
# How Dask names the tasks that feed a shuffle on disk, and those of its other kinds.
DISK_SHUFFLE = "shuffle-partition-"
SHUFFLES = (
    DISK_SHUFFLE,
    "shuffle-transfer-",
    "hash-join-transfer-",
    "group-taskshuffle-",
    "group-simpleshuffle-",
)


class DaskChunks(Chunks):
    """Chunks whose sources are keys of `graph`. A round is one call of Dask's scheduler."""

    def __init__(
        self, recipes: Sequence[Recipe], ledger: Ledger, reads_x: bool, graph: dict[Any, Any]
    ) -> None:
        super().__init__(recipes, ledger, reads_x)
        self.graph = graph

    @classmethod
    def of(cls, collection: Any, ledger: Ledger, reads_x: bool) -> Self:
        """The blocks of rows of an array, or the partitions of a frame or series.

        Graphs are not fused, so a task that X and y share runs once a round. Fusing would also
        merge the Parquet partitions of narrow frames, and so misalign y with X.
        """
        if isinstance(collection, da.Array):
            graph = dict(collection.__dask_graph__())
            rows = [row if isinstance(row, list) else [row] for row in collection.__dask_keys__()]
        else:
            partitions = collection.simplify().to_delayed(optimize_graph=False)
            graph, rows = dict(partitions[0].dask), [[partition.key] for partition in partitions]
        names = getattr(collection._meta, "columns", None)
        step = _side_by_side if names is None else partial(_by_name, names)
        chunks = cls([Recipe(tuple(keys), (step,)) for keys in rows], ledger, reads_x, graph)
        chunks.shuffles = _settle_shuffles(graph)
        return chunks

    @property
    def computed(self) -> bool:
        """Whether the sources are made by tasks, rather than held in memory."""
        return any(map(istask, self.graph.values()))

    def sent(self) -> Self:
        """These chunks, after sending once the arrays that their graph would carry every round."""
        keys = [key for key, node in self.graph.items() if _is_data(getattr(node, "value", node))]
        other = self._with(self.recipes, self.reads_x)
        other.graph = dict(self.graph)
        for held in dask.persist(*(Delayed(key, {key: self.graph[key]}) for key in keys)):
            other.graph.update(held.dask)
        return other

    def beside(self, *others: Chunks) -> Self:
        joined = super().beside(*others)
        for other in others:
            joined.graph = joined.graph | getattr(other, "graph", {})
        return joined

    def _tasks(self, label: str) -> tuple[dict[Any, Any], list[Any]]:
        """The graph with a task for each chunk, and the keys of those."""
        keys = _keys(label, len(self))
        tasks = [(partial(apply, recipe.steps), *recipe.sources) for recipe in self.recipes]
        return self.graph | dict(zip(keys, tasks, strict=True)), keys

    def _total(self) -> Any:
        graph, keys = self._tasks("chunk")
        while len(keys) > 1:
            keys = _combine(graph, keys, FAN_IN, add, "sum")
        return Delayed(keys[0], graph).compute()

    def _relay(self, legs: Sequence[tuple[int, Leg]], baton: Any) -> Any:
        keys = _keys("relay", len(legs) + 1)
        graph = self.graph | {keys[0]: (partial(_after, None, baton),)}
        for (earlier, key), (place, leg) in zip(pairwise(keys), legs, strict=True):
            sources, steps = self.recipes[place]
            graph[key] = (partial(pass_on, steps, leg), earlier, *sources)
        return Delayed(keys[-1], graph).compute()

    def _hold(self, group: int, merge: Step) -> Self:
        if group == 1:
            graph, keys = self.then(listed).then(merge)._tasks("held")
        else:
            graph, keys = self._tasks("piece")
            keys = _combine(graph, keys, group, merge, "held")
        array = da.Array(graph, keys[0][0], ((1,) * len(keys),), meta=np.empty(0, object))
        held = self._with([Recipe((key,), (only,)) for key in keys], False)
        held.graph = dict(array.persist(optimize_graph=False).dask)
        return held

    def _forget(self) -> None:
        super()._forget()
        self.graph = {}

    def to_array(self, sizes: Sequence[int] | None, example: Any) -> da.Array:
        """The chunks as the blocks of a lazy array like `example`."""
        graph, keys = self._tasks("predict")
        # Dask loses a key when it fuses the aliases of `from_delayed` into an array's task.
        aliases = {
            key: node.target for key, node in graph.items() if type(node).__name__ == "Alias"
        }
        graph |= {key: (_after, None, target) for key, target in aliases.items() if key != target}
        for key in keys:
            task = graph.pop(key)
            graph[key + (0,) * (example.ndim - 1)] = (partial(_or_raise, task[0]), *task[1:])
        rows = (math.nan,) * len(self) if sizes is None else tuple(sizes)
        chunks = (rows, *((length,) for length in example.shape[1:]))
        return da.Array(graph, keys[0][0], chunks, meta=example)


def _settle_shuffles(graph: dict[Any, Any]) -> tuple[int, ...]:
    """Make `graph` give its rows in one order every time, and count the inputs of each shuffle.

    A shuffle on disk appends partitions as their tasks happen to run, so each is made to wait for
    the one before. X and y then come out alike, although Dask shuffles each by itself.
    """
    feeds = [key for key in graph if isinstance(key, tuple) and str(key[0]).startswith(SHUFFLES)]
    for name, place, *_ in (key for key in feeds if key[0].startswith(DISK_SHUFFLE)):
        if (name, place - 1) in graph:
            graph[name, place] = (_after, (name, place - 1), graph[name, place])
    return tuple(sorted(Counter(key[0] for key in feeds).values()))


def _after(earlier: Any, value: Any) -> Any:
    return value


def _keys(label: str, count: int) -> list[Any]:
    name = f"fastcvx-{label}-{uuid.uuid4().hex}"
    return [(name, place) for place in range(count)]


def _combine(graph: dict[Any, Any], keys: list[Any], group: int, step: Step, label: str) -> Any:
    """Add to `graph` a task for each run of `group` keys, and give the new keys."""
    combined = _keys(label, math.ceil(len(keys) / group))
    for place, key in enumerate(combined):
        graph[key] = (partial(apply, [step]), *keys[place * group : (place + 1) * group])
    return combined


def _is_data(node: Any) -> bool:
    return isinstance(node, np.ndarray) or sp.issparse(node) or hasattr(type(node), "iloc")


def _or_raise(make: Any, *sources: Any) -> Any:
    value = make(*sources)
    raise_first([value])
    return value


def _by_name(names: Any, partitions: list[Any]) -> Any:
    """The partition, with its columns in the order that the whole frame states."""
    [frame] = partitions
    if frame.columns.equals(names) or not len(frame):
        return frame
    if not names.is_unique or len(frame.columns) != len(names) or set(frame.columns) != set(names):
        raise ValueError(
            f"a partition has the columns {list(frame.columns)!r:.200}, but its Dask frame states "
            f"{list(names)!r:.200}"
        )
    return frame[names]


def _side_by_side(blocks: list[Any]) -> Any:
    if len(blocks) == 1 or not blocks[0].shape[0]:
        return blocks[0]
    if any(map(sp.issparse, blocks)):
        return sp.hstack([sp.csr_array(check_matrix(block)) for block in blocks], "csr")
    return (np.ma if any(map(np.ma.is_masked, blocks)) else np).hstack(blocks)
