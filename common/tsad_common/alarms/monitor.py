"""`Monitor`: the whole layer from scores to events, for batches and streams alike."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.accepted import Accepted
from tsad_common.alarms.cells import CellReader, Cells, Piece
from tsad_common.alarms.judging import REACH, Constants, Judge, Scale, Verdict
from tsad_common.alarms.notices import Notices
from tsad_common.alarms.reasons import Legend
from tsad_common.alarms.tracking import AlarmRules, Event, Judged, Tracker
from tsad_common.alarms.views import Rows

_CELLS_TO_A_STEP, _FEWEST_ROWS = 1 << 16, 1024


class Setup(NamedTuple):
    """What a monitor needs of a model.

    Attributes:
        legend: Its channels and their profile.
        scale: How to read its scores.
        rules: Its alarm rules.
        accepted: The kinds of row that a user has called normal.
        context: How many rows before and after a row its score depends on.
        constants: Those of the rule.
    """

    legend: Legend
    scale: Scale
    rules: AlarmRules
    accepted: list[Accepted]
    context: tuple[int, int]
    constants: Constants = Constants()


class Series(NamedTuple):
    """The rows that are at hand.

    Attributes:
        piece: Gives those from one row up to another.
        starts: The first row of each run among them.
        rows: How many there are.
    """

    piece: Callable[[int, int], Piece]
    starts: NDArray[np.intp]
    rows: int


class Moments(NamedTuple):
    """Those of some rows that stand for readings, and are not merely filled in between them.

    Attributes:
        places: Where they lie among the rows, in order.
        stamps: The time at which each begins.
        ends: Its last time.
        explain: Gives the method's evidence against each channel at them, [N, C].
    """

    places: NDArray[np.intp]
    stamps: Any
    ends: Any
    explain: Callable[[], Rows]


@dataclasses.dataclass
class Monitor:
    """Judges rows in order. A row's alarm is final as soon as its score is.

    Attributes:
        reader: Reads the rows, as far ahead as the method looks.
        judge: Says which are in alarm.
        tracker: Joins alarms into events.
        notices: Finds drift and missing readings.
        ahead: The cells of the rows that have been read but not judged.
    """

    reader: CellReader
    judge: Judge
    tracker: Tracker
    notices: Notices
    ahead: Cells | None = None

    @classmethod
    def fresh(cls, setup: Setup) -> Self:
        """A monitor that has seen no rows."""
        reader = CellReader.fresh(len(setup.legend.centre))
        return cls(reader, Judge.fresh(), Tracker(), Notices())

    def feed(
        self,
        scores: Rows,
        series: Series,
        first: int,
        setup: Setup,
        moments: Moments | None = None,
        look: Callable[[slice, Verdict, Cells], None] | None = None,
    ) -> tuple[Verdict, list[Event]]:
        """Judge the next rows.

        Args:
            scores: Their scores, [N].
            series: Holds them, and as many later rows of their run as the scores depend on.
            first: Where the first of them lies in `series`.
            setup: The model.
            moments: Their times. Without them, no events are made.
            look: Called for each stretch of the rows, with its verdict and its cells.

        Returns:
            The verdict on the rows, and the events that are now over.
        """
        stop, step = (
            first + len(scores),
            max(_CELLS_TO_A_STEP // len(setup.legend.centre), _FEWEST_ROWS),
        )
        starts = series.starts[slice(*series.starts.searchsorted([first, stop]))].tolist()
        verdict = Verdict(np.zeros(len(scores), bool), *np.zeros((2, len(scores)), np.float32))
        explain, events = moments and functools.cache(moments.explain), []
        begins = set(starts)
        for a, b in itertools.pairwise(sorted({*range(first, stop, step), *starts, stop})):
            if a in begins:
                self.reader.begin_run()
            cut, cells = slice(a - first, b - first), self._cells(series, a, b, setup)
            own = self._verdict(scores[cut], cells, setup)
            for whole, part in zip(verdict, own, strict=True):
                whole[cut] = part
            if look is not None:
                look(cut, own, cells.at(slice(b - a)))
            if moments is not None and explain is not None:
                seen = slice(*moments.places.searchsorted([cut.start, cut.stop]))
                if not len(places := moments.places[seen] - cut.start):
                    continue
                rows: Any = slice(b - a) if len(places) == b - a else places
                judged = Judged(
                    scores[cut][rows],
                    own.alarms[rows],
                    cells.at(rows),
                    moments.stamps[seen],
                    moments.ends[seen],
                    lambda seen=seen: explain()[seen],  # type: ignore[misc]
                )
                events += self.notices.feed(judged, setup.legend, setup.rules.adapt, a in begins)
                if a in begins and setup.rules.adapt:
                    events += self.tracker.close(setup.rules, setup.legend, for_good=False)
                events += self.tracker.feed(judged, setup.rules, setup.legend)
        return verdict, events

    def close(self, setup: Setup) -> list[Event]:
        """End the events that are still open."""
        return self.tracker.close(setup.rules, setup.legend) + self.notices.close(setup.legend)

    def _cells(self, series: Series, first: int, stop: int, setup: Setup) -> Cells:
        """The cells from `first` up to `stop`, and beyond it as far as the method looks."""
        later = series.starts[series.starts.searchsorted(first, "right") :]
        end = min(stop + min(setup.context[1], REACH), int(later[0]) if len(later) else series.rows)
        cells = self.ahead
        if (read := first + (len(cells.rows) if cells else 0)) < end:
            legend = setup.legend
            new = self.reader.read(
                series.piece(read, end), legend.profile, legend.centre, setup.accepted
            )
            cells = Cells(*map(np.concatenate, zip(cells, new, strict=True))) if cells else new
        assert cells is not None
        self.ahead = Cells._make(x[stop - first :].copy() for x in cells) if end > stop else None
        return cells

    def _verdict(self, scores: Rows, cells: Cells, setup: Setup) -> Verdict:
        rules, count = setup.rules, len(scores)
        if not rules.adapt:
            above = (scores > rules.threshold) & (scores > cells.allowed[:count])
            level = np.full(count, rules.threshold, np.float32)
            return Verdict(above & ~cells.stopped[:count], level, scores / np.float32(rules.unit))
        return self.judge.feed(
            scores,
            cells,
            threshold=rules.threshold,
            scale=setup.scale,
            surprises=setup.legend.profile.surprise,
            context=setup.context,
            rule=setup.constants,
        )


def in_order(events: list[Event]) -> list[Event]:
    """`events` by their first rows, in an order that does not depend on when each ended."""
    return sorted(events, key=lambda x: (x.first, x.stop, x.kind, x.suspects()))
