"""How a run ended. Code branches on the `Status`, and the message is written from it."""

import enum
from dataclasses import dataclass


class Status(enum.Enum):
    """Each value is the form of its message, with a place for the detail."""

    SUCCESS = "{}"
    MAX_ITER = "reached max_iter={}"
    CALLBACK = "stopped by the callback{}"
    STALLED = "stalled: {}"
    KINK = "stalled: the function has a kink, which needs 'subgradient' or 'smoothing'{}"
    DIVERGED = "diverged: {}"
    UNBOUNDED = "unbounded{}"
    SEPARATED = "there is no finite optimum, because of {} separation"
    IMPRECISE = (
        "float64 cannot hold the optimum, because the terms of {} all but cancel: centre these "
        "columns, before taking any powers or products, or drop one that nearly repeats another"
    )
    WRONG_GRADIENT = "wrong gradient: {}"
    WRONG_CONSTANT = "wrong constant: {}"


@dataclass(frozen=True)
class Ending:
    """Why a method or a run ended: the kind, and what to tell the user about it."""

    status: Status
    detail: str = ""

    @property
    def message(self) -> str:
        return self.status.value.format(self.detail)

    def adding(self, remark: str) -> "Ending":
        """The same ending, with `remark` at the end of its message."""
        return Ending(self.status, self.detail + remark)


def stalled(detail: str) -> Ending:
    """The ending of a method that can go no further."""
    return Ending(Status.STALLED, detail)
