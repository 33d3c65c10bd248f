"""Finding faulty stretches among training rows, without a model.

A stretch is faulty if one view of a channel lies far outside all that the other rows show. What
comes often, comes by the clock, lasts long or has lesser likenesses is a habit of the channel.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.events import alarm_events, event_rows, find_events
from tsad_common.alarms.views import Rows, Views
from tsad_jax.history.stretches import BRIEF, Mask, Spans, Stretch, keeps_time, lengths_of

STUCK, LEVEL, NOISE, RELATION = "stuck", "out of range", "noisy", "broken relation"

_BLOCK, _FEWEST_BLOCKS, _ROWS_SAMPLED = 8, 24, 2048
_MOST_STRETCHES, _BLOCKS_APART = 5, 3
_VALUES_OF_A_SENSOR, _LONGER_HOLD = 20, 3
_MOST_HOLDS = 2  # a channel that rests more often must not be found stuck when it next does
_ROWS_BACK = 2 * _BLOCK  # normal rows that show a fault to be over
# In widths of the range that holds the usual blocks
_FAR, _NEAR = 1.5, 0.5
_FAR_APART = 4.0  # relations wander, and so need more
_CLEAR = 3.0  # a fault lies this many times as far out as anything that stays
_STEADIEST = 0.05  # standard deviations
_EDGE_QUANTILE, _EDGE_SHARE = 0.9, 0.3


class _View(NamedTuple):
    why: str
    cells: Rows  # [T, C]
    signs: tuple[int, ...]
    far: float = _FAR


def faulty_stretches(rows: Rows, judged: Mask, share: float) -> list[Stretch]:
    """The faults in finite `rows` [T, C], in the channels to be `judged` [C].

    Args:
        rows: Centred rows.
        judged: Which channels hold readings.
        share: The most of its rows that a channel may have at fault.
    """
    if len(rows) < _BLOCK * _FEWEST_BLOCKS:
        return []
    sample = rows[:: -(-len(rows) // _ROWS_SAMPLED)]
    values = np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
    if not len(channels := np.flatnonzero(judged & (values >= _VALUES_OF_A_SENSOR))):
        return []
    rows = rows[:, channels] if len(channels) < len(judged) else rows
    steps = np.abs(np.diff(rows, axis=0, prepend=rows[1:2]))
    found = list(_stuck(steps == 0, share))
    for view in _views(rows, sample[:, channels], steps):
        found += _far_out(view, share)
    # What has not ended with the rows may be the new normal, and then all later rows would alarm.
    unended = min((x.start for x in found if x.stop > len(rows) - _ROWS_BACK), default=len(rows))
    found = [x for x in found if x.stop <= unended]
    return [x._replace(channels=(int(channels[x.channels[0]]),)) for x in found]


def _views(rows: Rows, sample: Rows, steps: Rows) -> Iterator[_View]:
    views = Views.learnt(sample, np.zeros(len(sample), np.intp))[0]
    z = views.standardised(rows)
    yield _View(LEVEL, z, (1, -1))
    yield _View(NOISE, steps / views.spread, (1,))
    if rows.shape[1] > 1:
        yield _View(RELATION, np.abs(z @ views.relation), (1,), _FAR_APART)


def _stuck(still: Mask, share: float) -> Iterator[Stretch]:
    for channel in np.flatnonzero(still.sum(axis=0) >= BRIEF - 1).tolist():
        holds = find_events(still[:, channel])
        holds[:, 0] = (holds[:, 0] - 1).clip(0)
        lengths = lengths_of(holds)
        long = lengths >= BRIEF
        if long.sum() > _MOST_HOLDS or not _are_rare(holds[long], share * len(still)):
            continue
        if lengths[long].min() >= _LONGER_HOLD * lengths[~long].max(initial=0):
            yield from (Stretch(a, b, (channel,), STUCK) for a, b in holds[long].tolist())


def _are_rare(spans: Spans, most_rows: float) -> bool:
    few = 0 < len(spans) <= _MOST_STRETCHES and lengths_of(spans).sum() <= most_rows
    return bool(few) and not keeps_time(spans[:, 0])


def _far_out(view: _View, share: float) -> list[Stretch]:
    cells, count = view.cells, len(view.cells) // _BLOCK
    blocks = cells[: count * _BLOCK].reshape(count, _BLOCK, -1).mean(axis=1)
    tail = int(share * count) + 1
    low, middle, high = np.sort(blocks, axis=0)[[tail, count // 2, -tail - 1]]
    width = high - low + _STEADIEST * (middle if len(view.signs) == 1 else 1) + 1e-6
    excesses = {sign: (blocks - high if sign > 0 else low - blocks) / width for sign in view.signs}
    found: list[Stretch] = []
    for sign, excess in excesses.items():
        for channel in np.flatnonzero(excess.max(axis=0) > _FAR).tolist():
            evidence = sign * (cells[:, channel] - middle[channel])
            spans = _with_edges(_clear_spans(excess[:, channel]) * _BLOCK, evidence)
            if _are_rare(spans, share * len(cells)):
                long = spans[lengths_of(spans) >= BRIEF].tolist()
                found += (Stretch(a, b, (channel,), view.why) for a, b in long)
    return _above_unrest(found, np.max([*excesses.values()], axis=0), view.far)


def _above_unrest(found: list[Stretch], excess: NDArray[np.float32], far: float) -> list[Stretch]:
    """Those at places where one lies `far` out, and clear of the `excess` [blocks, C] that stays.

    Where several channels burst, bursts are normal, even in one that has shown few so far. A single
    restless channel says nothing of the others.
    """
    if not found or excess.shape[1] == 1:
        return found
    places = [slice(x.start // _BLOCK, -(-x.stop // _BLOCK)) for x in found]
    stays = excess.copy()
    for place in places:
        stays[place] = 0
    bar = max(far, _CLEAR * float(np.sort(stays.max(axis=0))[-2]))
    each = zip(found, places, strict=True)
    sure = [x for x, place in each if (excess[place, x.channels] > bar).any()]
    return [x for x in found if any(x.start < y.stop and y.start < x.stop for y in sure)]


def _clear_spans(excess: NDArray[np.float32]) -> Spans:
    """The spans of blocks whose `excess` stands clear of that of all the others."""
    spans = alarm_events(excess > _NEAR, merge_gap=_BLOCKS_APART)
    peaks = np.maximum.reduceat(excess, spans[:, 0])
    falling = np.sort(np.r_[peaks, excess[~event_rows(spans, len(excess))].max()])[::-1]
    falling = falling[: _MOST_STRETCHES + 1]
    clear = np.flatnonzero(falling[:-1] > np.maximum(_CLEAR * falling[1:], _FAR))
    return spans[peaks >= falling[clear[-1]]] if len(clear) else spans[:0]


def _with_edges(spans: Spans, evidence: NDArray[np.float32]) -> Spans:
    """The `spans`, each begun and ended where the `evidence` of single rows says."""
    if not len(spans):
        return spans
    usual = np.quantile(evidence[~event_rows(spans, len(evidence))], _EDGE_QUANTILE)
    placed = []
    for start, stop in spans:
        bar = usual + _EDGE_SHARE * max(float(np.median(evidence[start:stop]) - usual), 0)
        first = max(start - _BLOCK, 0)
        # A single wild row must not outweigh the quiet ones that part it from the fault.
        gains = np.minimum(evidence[first : stop + _BLOCK] - bar, 2 * abs(bar))
        sums = np.r_[0, np.cumsum(gains, dtype=float)]
        end = int(np.argmax(sums - np.minimum.accumulate(sums)))
        placed.append((first + np.argmin(sums[: end + 1]), first + end))
    return np.array(placed, np.intp)
