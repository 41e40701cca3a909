"""Medians, spread and verdicts."""

import statistics

missed = []


def figure(name, samples, unit):
    """Prints the median and range, and returns the median."""
    low, middle, high = min(samples), statistics.median(samples), max(samples)
    digits = 0 if middle >= 100 else 2
    print(f"  {name:<52}{middle:>10,.{digits}f} {unit:<8} ({low:,.{digits}f} to {high:,.{digits}f})", flush=True)
    return middle


def verdict(name, ratios, *, at_least=None, at_most=None):
    """Each ratio compares figures from one round."""
    middle = statistics.median(ratios)
    holds = middle >= at_least if at_most is None else middle <= at_most
    bar = f"at least {at_least:,}" if at_most is None else f"at most {at_most:,}"
    spread = f"({min(ratios):,.2f} to {max(ratios):,.2f})"
    print(f"  {name:<52}{middle:>10,.2f} {'':<8} {spread:<22} {bar}: {'holds' if holds else 'MISSED'}", flush=True)
    if not holds:
        missed.append(name)


def over(tops, bottoms):
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]
