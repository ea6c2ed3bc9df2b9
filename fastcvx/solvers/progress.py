"""The progress bar of a long run."""

import sys
from typing import Any

from fastcvx._core import forks

QUIET_SECONDS = 2.0


def _watched() -> bool:
    """Whether a person sees standard error: a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A tqdm bar with the gap. `verbose=None` shows it once a watched run has taken a while."""

    def __init__(self, verbose: bool | int | None, total: int | None) -> None:
        self._verbose = verbose
        self._total = total
        self._bar: Any = None

    def show(self, iteration: int, seconds: float, value: float, gap: float) -> None:
        if self._verbose is None and seconds > QUIET_SECONDS:
            self._verbose = _watched()
        if not self._verbose:
            return
        status = f"objective {value:.8g}, gap {gap:.2g}"
        with forks.postponed():  # All of tqdm's bars share one lock.
            if self._bar is None:
                self._bar = forks.load("tqdm").tqdm(
                    desc="fastcvx", total=self._total, initial=iteration, postfix=status
                )
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(iteration - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            with forks.postponed():
                self._bar.close()
