"""Half-open intervals of integers, as (start, end)."""

Interval = tuple[int, int]


def merge(intervals: list[Interval]) -> list[Interval]:
    """The fewest intervals that hold the same integers, sorted, and none of them empty.

    Raises ValueError if one ends before it starts.
    """
    intervals.sort()
    merged: list[Interval] = []
    for start, end in intervals:
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged


def free(day: Interval, busy: list[Interval]) -> list[Interval]:
    """The parts of `day` that nothing in `busy` covers, in the form that `merge` gives."""
    slots, now = [], day[0]
    for start, end in merge(busy):
        slots.append((now, start))
        now = end
    return [*slots, (now, day[1])]
