"""Figures from the times that a system stored, so that no start-up or polling is counted."""

import statistics

Spans = list[tuple[float, float]]


def drain_rate(spans: Spans) -> float:
    """Sagas a second, leaving out the first tenth, in which workers are still starting."""
    ends = sorted(ended for _, ended in spans)
    first = len(ends) // 10
    return (len(ends) - 1 - first) / (ends[-1] - ends[first])


def rate_since(moment: float, spans: Spans) -> float:
    return len(spans) / (max(ended for _, ended in spans) - moment)


def end_to_end_rate(spans: Spans) -> float:
    return rate_since(min(created for created, _ in spans), spans)


def median_milliseconds(spans: Spans) -> float:
    return 1000 * statistics.median(ended - created for created, ended in spans)
