"""The histograms that /metrics shows, as plain lists that a worker process can hand to its supervisor."""

from bisect import bisect_left
from collections import defaultdict

BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

# The tool, the attempt's outcome (None for the wait before it), and a count per bucket followed by the sum.
Series = tuple[str, str | None, list[float]]


class Timings:
    """The control loop writes, and any thread reads."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, str | None], list[float]] = defaultdict(lambda: [0] * (len(BOUNDS) + 2))

    def observe(self, tool: str, outcome: str, seconds: float, waited: float | None) -> None:
        self._add(tool, outcome, seconds)
        if waited is not None:
            self._add(tool, None, waited)

    def _add(self, tool: str, outcome: str | None, seconds: float) -> None:
        series = self._series[tool, outcome]
        series[bisect_left(BOUNDS, seconds)] += 1
        series[-1] += seconds

    def read(self) -> list[Series]:
        return [(tool, outcome, series.copy()) for (tool, outcome), series in self._series.copy().items()]
