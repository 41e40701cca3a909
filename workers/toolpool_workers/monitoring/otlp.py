"""Records metrics with OpenTelemetry's meter provider."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial

from opentelemetry.metrics import CallbackOptions, Observation, get_meter

from toolpool_shared import __version__
from toolpool_workers.monitoring import metrics
from toolpool_workers.monitoring.health import Report
from toolpool_workers.monitoring.metrics import Metric
from toolpool_workers.monitoring.snapshots import Snapshots
from toolpool_workers.monitoring.timings import BOUNDS


class Instruments:
    def __init__(self, report: Callable[[], Report], snapshots: Snapshots) -> None:
        self._report = report
        self._snapshots = snapshots
        self._uncollected: dict[Metric, list[Observation]] = {}
        self._labels = cache(metrics.duration_labels)
        meter = get_meter("toolpool", __version__)
        self._duration, self._wait = (
            meter.create_histogram(metric.name, "s", metric.description, explicit_bucket_boundaries_advisory=BOUNDS)
            for metric in (metrics.DURATION, metrics.WAIT)
        )
        for metric in metrics.OBSERVED:
            callbacks = [partial(self._collect, metric)]
            if metric.kind == "counter":
                meter.create_observable_counter(metric.name, callbacks, description=metric.description)
            else:
                meter.create_observable_gauge(metric.name, callbacks, description=metric.description)

    def observe(self, tool: str, outcome: str, seconds: float, waited: float | None) -> None:
        self._duration.record(seconds, self._labels(tool, outcome))
        if waited is not None:
            self._wait.record(max(waited, 0), {"tool": tool})

    def _collect(self, metric: Metric, options: CallbackOptions) -> list[Observation]:
        """The provider asks for each metric in turn, and one read of Redis serves the whole round."""
        if metric == metrics.OBSERVED[0] or metric not in self._uncollected:
            found = defaultdict(list)
            samples = *metrics.process_samples(self._report(), {}), *metrics.cluster_samples(self._snapshots.read())
            for one, labels, value in samples:
                found[one].append(Observation(value, labels))
            self._uncollected = {one: found[one] for one in metrics.OBSERVED}
        return self._uncollected.pop(metric)
