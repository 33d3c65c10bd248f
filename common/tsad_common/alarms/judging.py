"""Which rows are in alarm: the method's score, weighed by single rows and by the recent past."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from tsad_common.alarms.cells import SWITCH_ROWS, Cells
from tsad_common.alarms.filters import Flags, Following, highest, lasted
from tsad_common.alarms.levels import HOLD_ROWS
from tsad_common.alarms.stuck import STUCK_ROWS
from tsad_common.alarms.views import LAGS, Rows

REACH = 256
"""The most rows, before or after a row, whose evidence bears on it."""

_BLOCK, _SHORT, _LONG = 32, 512, 2 * HOLD_ROWS
_STUCK_EVIDENCE, _STUCK_SCORE = 5.0, 1.25


@dataclasses.dataclass(frozen=True)
class Constants:
    """The constants of the rule, which docs/alarms.md explains.

    Scores count in thresholds, and evidence is 1 at the edge of what is normal.

    Attributes:
        opens: A weighed score above this is an alarm.
        goes_on: Once there is one, a score above this keeps it on.
        lowest: How far quiet times may lower the threshold.
        least_surprise: A low surprise weakens the score at most to this share.
        evidence_power: The exponent of the evidence in the weighed score.
        heaviest: Neither surprise nor evidence counts for more.
        misled: What a score counts for where something known has raised it.
        moved: Levels that are further than this from training, and still moving, are such a thing.
        drift_power: The exponent of their growth, by which the score is divided.
        flank: Scores under this share of the recent peak belong to that peak.
        tail: The same, for an alarm that is on.
        sharp: Evidence above this places the edges of the alarms near it.
        edge: Rows with less evidence lie outside those edges.
        share: So do those with less than this share of the nearby peak.
        sure: Evidence of a level or a relation above this is always inside.
        plain: Evidence above this needs only a score above the threshold of the fit.
        plain_surprise: Provided that the surprise is above this.
        bridge: Evidence on both sides within this many rows covers a row.
    """

    opens: float = 0.8
    goes_on: float = 1.5
    lowest: float = 0.85
    least_surprise: float = 0.7
    evidence_power: float = 0.4
    heaviest: float = 5.0
    misled: float = 0.5
    drifting: float = 0.8
    moved: float = 1.0
    drift_power: float = 4.0
    flank: float = 0.4
    tail: float = 0.3
    sharp: float = 2.0
    edge: float = 1.35
    share: float = 0.3
    sure: float = 2.0
    ceiling: float = 5.0
    steady: float = 3.0
    steady_score: float = 1.0
    keeps: float = 1.0
    plain: float = 3.0
    plain_surprise: float = 1.5
    bridge: int = 24


class Scale(NamedTuple):
    """How a model's scores are read.

    Attributes:
        zero: The score that stands for no evidence at all; 0 unless scores can be negative.
        usual: The median of the held-out scores.
        fitted: The threshold of the method's own rule, by which its stuck guard goes.
        guards: Whether a stuck sensor is an alarm by itself.
        opens: In place of the constant, what the fit has found to suit its normal rows.
    """

    zero: float
    usual: float
    fitted: float
    guards: bool
    opens: float | None = None


class Signs(NamedTuple):
    """The fields of `Cells` that have one value a row, as far as they are needed around a row."""

    lasting: Rows
    fleeting: Rows
    switched: Rows
    stuck: Flags
    moved: Rows
    explained: Flags

    @classmethod
    def of(cls, cells: Cells) -> Self:
        """Those of `cells`."""
        stuck = cells.stuck.any(axis=1) if cells.stuck.any() else np.zeros(len(cells.rows), bool)
        return cls(
            cells.lasting, cells.fleeting, cells.switched, stuck, cells.moved, cells.explained
        )


class Verdict(NamedTuple):
    """The judgement of some rows, each [N].

    Attributes:
        alarms: Which rows are in alarm.
        thresholds: The threshold at each row, as it follows the recent past.
        pressure: The weighed score, where above 1 opens an alarm.
    """

    alarms: Flags
    thresholds: Rows
    pressure: Rows


@dataclasses.dataclass
class Judge:
    """Judges rows in order, by their scores, those before, and the cells before and after.

    Attributes:
        recent: The median of the last 512 scores.
        settled: That of the last 2,000, which takes 1,000 rows to follow a change.
        surprise: The median of the last 512 rows' surprise.
        moved: The same for how far the levels have moved.
        past: The signs of the latest rows.
        scores: Their scores.
        age: For how many rows the latest ones could have kept an alarm on.
        since: How many rows ago one last opened an alarm.
    """

    recent: Following
    settled: Following
    surprise: Following
    moved: Following
    past: Signs
    scores: Rows
    age: int = 0
    since: int = HOLD_ROWS

    @classmethod
    def fresh(cls, rule: Constants) -> Self:
        """A judge that has seen no rows."""
        none, never = np.zeros(0, np.float32), np.zeros(0, bool)
        recent, settled, surprise = (Following.of(1, n, _BLOCK) for n in (_SHORT, _LONG, _SHORT))
        moved = Following.of(rule.moved, _SHORT, _BLOCK)
        return cls(
            recent, settled, surprise, moved, Signs(none, none, none, never, none, never), none
        )

    def feed(
        self,
        scores: Rows,
        cells: Cells,
        *,
        threshold: float,
        scale: Scale,
        surprises: Rows,
        context: tuple[int, int],
        rule: Constants,
    ) -> Verdict:
        """Judge the next rows.

        Args:
            scores: Their scores, [N]; NaN where there is none.
            cells: Their cells, and then those of the run's next rows, as far as the method looks.
            threshold: The threshold as the fit or the user set it.
            scale: How to read the scores.
            surprises: The usual surprise and a rare one, from the profile.
            context: How many rows the method looks back and ahead.
            rule: The constants.
        """
        count, had = len(scores), len(self.scores)
        signs = Signs(*map(np.concatenate, zip(self.past, Signs.of(cells), strict=True)))
        now, back, ahead = slice(had, had + count), context[0] + LAGS, min(context[1], REACH)
        stuck = highest(signs.stuck, 0, min(ahead, STUCK_ROWS - 1))
        lasting = np.maximum(signs.lasting, highest(signs.switched, 0, min(ahead, SWITCH_ROWS - 1)))
        lasting = np.maximum(lasting, np.float32(_STUCK_EVIDENCE) * stuck)
        every = np.maximum(lasting, signs.fleeting)

        def bridged(x: Rows) -> Rows:
            later = highest(x, 0, min(ahead, rule.bridge))
            return np.maximum(np.minimum(highest(x, rule.bridge), later), highest(x, 1))[now]

        def nearby(x: Rows) -> Rows:
            return highest(x, min(back, REACH), min(ahead, REACH - STUCK_ROWS))[now]

        evidence, peak = bridged(every), nearby(every)
        bar = (rule.share * nearby(lasting)).clip(rule.edge, rule.sure)
        inside = (peak < rule.sharp) | (bridged(lasting) > bar)
        inside |= evidence > (rule.share * peak).clip(rule.edge, rule.ceiling)

        raw = np.nan_to_num(scores - np.float32(scale.zero), posinf=1e30).clip(0, 1e30)
        unit, usual = (max(x - scale.zero, 1e-30) for x in (threshold, scale.usual))
        misled = highest(signs.explained, min(context[0], REACH), ahead)[now]
        relative = np.where(misled | np.isnan(scores), 1, raw / usual).clip(max=1e30)
        recent = self.recent.feed(relative).clip(rule.lowest)
        settled = self.settled.feed(relative).clip(1)
        if scale.guards:
            raw = np.maximum(
                raw, np.float32(_STUCK_SCORE * (scale.fitted - scale.zero)) * stuck[now]
            )
        score = (raw.astype(float) / unit).clip(max=1e30)
        history = np.concatenate([self.scores, raw])
        of_peak = raw / highest(history, REACH)[had:].clip(1e-30)

        moved = highest(signs.moved, 0, ahead // 2)[now].clip(rule.moved)
        growth = (moved / self.moved.feed(moved)).clip(1, 1e3) ** rule.drift_power

        def counted(x: Rows) -> Rows:
            return np.minimum(
                x, np.where(misled, rule.misled, np.maximum(x / growth, rule.drifting))
            )

        surprise = np.ones(count, np.float32)
        if surprises[0] > 0:
            own = cells.surprise[:count]
            surprise = own / surprises[1] / self.surprise.feed(own / surprises[0]).clip(1)
        weight = evidence.clip(1, rule.heaviest) ** rule.evidence_power
        pressure = (
            counted(score / recent) * weight * surprise.clip(rule.least_surprise, rule.heaviest)
        )
        pressure /= scale.opens or rule.opens
        judged = ~(np.isnan(scores) | cells.stopped[:count] | (scores <= cells.allowed[:count]))
        lately = highest(history, rule.bridge)[had:].astype(float) / unit
        plain = (evidence > rule.plain) & (lately > 1)
        plain &= (surprise > rule.plain_surprise) | stuck[now] | (surprises[0] == 0)
        opens = (((pressure > 1) & (of_peak > rule.flank)) | plain) & inside & judged

        goes_on = (counted(score / settled) * weight > rule.goes_on) & (of_peak > rule.tail)
        goes_on |= (highest(lasting, rule.bridge)[now] > rule.steady) & (
            lately / settled > rule.steady_score
        )
        age = lasted((goes_on | opens) & judged, self.age)
        since = lasted(~(opens & (plain | (pressure > rule.keeps))), self.since)
        self.age, self.since = min(int(age[-1]), 2 * HOLD_ROWS), min(int(since[-1]), 2 * HOLD_ROWS)
        kept = slice(max(had + count - REACH - STUCK_ROWS, 0), had + count)
        self.past, self.scores = Signs._make(x[kept].copy() for x in signs), history[kept].copy()
        alarms = opens | ((since < age) & (age <= HOLD_ROWS) & inside)
        level = np.where(alarms & ~opens, settled, recent)
        return Verdict(alarms, (scale.zero + unit * level).astype(np.float32), pressure * judged)
