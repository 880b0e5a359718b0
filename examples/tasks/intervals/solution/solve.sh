#!/bin/sh
cat > /app/intervals.py <<'END'
"""Half-open intervals of integers, as (start, end)."""


def merge(intervals):
    merged = []
    for start, end in sorted(intervals):
        if end < start:
            raise ValueError(f"({start}, {end}) ends before it starts")
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        elif start < end:
            merged.append((start, end))
    return merged


def free(day, busy):
    slots, now = [], day[0]
    for start, end in merge(busy):
        slots.append((now, min(start, day[1])))
        now = max(now, end)
    return [(start, end) for start, end in [*slots, (now, day[1])] if start < end]
END
