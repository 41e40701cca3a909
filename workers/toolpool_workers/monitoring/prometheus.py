"""Prometheus's text format, under the names that a collector gives the same metrics when they come over OTLP."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from toolpool_shared.ledger.status import Snapshot
from toolpool_workers.monitoring import metrics
from toolpool_workers.monitoring.health import Report
from toolpool_workers.monitoring.metrics import Labels, Metric
from toolpool_workers.monitoring.timings import BOUNDS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SUFFIXES = {"counter": "_total", "gauge": "", "histogram": "_seconds"}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def render(reports: Sequence[Report], snapshot: Snapshot | None) -> str:
    """Each process keeps series of its own. In a sum, one process's restart would read as a reset of them all."""
    lines: dict[Metric, list[str]] = defaultdict(list)
    samples = list(metrics.cluster_samples(snapshot))
    for index, report in enumerate(reports):
        process = {"process": str(index)}
        samples += metrics.process_samples(report, process)
        for tool, outcome, series in report.timings:
            metric = metrics.DURATION if outcome else metrics.WAIT
            labels = metrics.duration_labels(tool, outcome) if outcome else {"tool": tool}
            lines[metric] += _histogram(_name(metric), _labels(labels | process), series)
    for metric, labels, value in samples:
        inside = _labels(labels)
        lines[metric].append(f"{_name(metric)}{f'{{{inside}}}' if inside else ''} {value}\n")
    return "".join(
        f"# HELP {_name(metric)} {metric.description}\n# TYPE {_name(metric)} {metric.kind}\n{''.join(body)}"
        for metric, body in lines.items()
    )


def _name(metric: Metric) -> str:
    return metric.name.replace(".", "_") + _SUFFIXES[metric.kind]


def _labels(labels: Labels) -> str:
    return ",".join(f'{name.replace(".", "_")}="{text.translate(_ESCAPES)}"' for name, text in labels.items() if text)


def _histogram(name: str, labels: str, series: list[float]) -> Iterator[str]:
    *counts, seconds = series
    for bound, count in zip((*BOUNDS, "+Inf"), accumulate(counts), strict=True):
        yield f'{name}_bucket{{{labels},le="{bound}"}} {count}\n'
    yield f"{name}_sum{{{labels}}} {seconds}\n"
    yield f"{name}_count{{{labels}}} {sum(counts)}\n"
