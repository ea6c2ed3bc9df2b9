"""How many more steps a run needs, going by its values so far."""

import math

# A proof comes once about this share of the value is left.
PROVABLE = 1e-8
# Two spans of this share of the run are compared, which is long enough to even out single steps.
SPAN_SHARE, SHORTEST_SPAN = 1 / 6, 2


class Pace:
    """The falling values of a run, and the steps that it had taken at each."""

    def __init__(self) -> None:
        self._steps: list[int] = []
        self._values: list[float] = []

    def note(self, steps: int, value: float) -> None:
        if not self._values or 0 < value < self._values[-1]:
            self._steps.append(steps)
            self._values.append(value)

    def steps_left(self) -> float:
        """The forecast if the gains go on shrinking as they lately did, or inf if they did not."""
        span = max(int(SPAN_SHARE * len(self._values)), SHORTEST_SPAN)
        if len(self._values) <= 2 * span:
            return math.inf
        first, middle, last = self._values[-1 - 2 * span :: span]
        if not 1 < (shrinkage := (first - middle) / (middle - last)) < math.inf:
            return math.inf
        spans = math.log((middle - last) / last / PROVABLE / (shrinkage - 1), shrinkage)
        return max(spans, 0) * (self._steps[-1] - self._steps[-1 - span])
