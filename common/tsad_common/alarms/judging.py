"""Which rows are in alarm: the method's score, weighed by single rows and by the recent past."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from tsad_common.alarms.cells import SWITCH_ROWS, UNUSUAL, Cells, recurring_peaks, strays
from tsad_common.alarms.filters import Flags, Following, highest, lasted
from tsad_common.alarms.levels import HOLD_ROWS
from tsad_common.alarms.profile import SURPRISE_ROWS
from tsad_common.alarms.stuck import STUCK_ROWS, STUCK_SEVERITY
from tsad_common.alarms.views import LAGS, Rows

REACH = 256
"""The most rows, before or after a row, whose evidence bears on it."""

_BLOCK, _SHORT, _LONG = 32, 512, 2 * HOLD_ROWS
_STUCK_EVIDENCE, _HUGE = 5.0, 1e30


@dataclasses.dataclass(frozen=True)
class Constants:
    """The constants of the rule, which docs/alarms.md explains.

    Scores count in thresholds, and evidence is 1 at the edge of what is normal.

    Attributes:
        opens: A weighed score above this opens an alarm.
        lowest: How far quiet times may lower the threshold.
        least_surprise: A low surprise weakens the score at most to this share.
        evidence_power: The exponent of the evidence in the weighed score.
        heaviest: Neither surprise nor evidence counts for more.
        misled: What a score counts for near filled or accepted rows.
        drifting: What it counts for at least, while levels are drifting.
        drift_power: The exponent of that drift's growth, by which the score is divided.
        backs: A score below the unadapted threshold needs this much evidence, or a plain surprise.
        flank: Scores under this share of the recent peak belong to that peak, and open nothing.
        plain: Evidence above this needs only a score above the threshold, unadapted.
        plain_surprise: Provided that the surprise is above this, or the evidence above `ceiling`.
        steady: An open alarm goes on while a level or a relation gives this much evidence.
        steady_score: Provided that the score is above this.
        sharp: Evidence above this places the edges of the alarms near it.
        edge: Rows with less evidence lie outside those edges.
        share: So do those with less than this share of the nearby peak.
        sure: But evidence of a level or a relation above this is always inside. Where such
            evidence is rare, `steady` is enough.
        ceiling: And so is that of a forecast above this.
        bridge: Evidence on both sides within this many rows covers a row.
    """

    opens: float = 1.1
    lowest: float = 0.7
    least_surprise: float = 0.7
    evidence_power: float = 0.6
    heaviest: float = 2.5
    misled: float = 0.6
    drifting: float = 0.8
    drift_power: float = 4.0
    backs: float = 1.5
    flank: float = 0.3
    plain: float = 2.5
    plain_surprise: float = 1.5
    steady: float = 1.5
    steady_score: float = 1.3
    sharp: float = 2.0
    edge: float = 1.2
    share: float = 0.3
    sure: float = 2.5
    ceiling: float = 5.0
    bridge: int = 12


class Scale(NamedTuple):
    """How a model's scores are read.

    Attributes:
        zero: The score that stands for no evidence at all; 0 unless scores can be negative.
        usual: The median of the held-out scores.
        fitted: The threshold of the method's own rule, by which its stuck guard goes.
        guards: Whether a stuck sensor is an alarm by itself.
        opens: In place of the constant, what the fit has found to suit its normal rows.
        rated: Whether that was for a requested rate, which low scores then count towards.
    """

    zero: float
    usual: float
    fitted: float
    guards: bool
    opens: float | None = None
    rated: bool = False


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


class _Evidence(NamedTuple):
    """What the cells around each row say of it, each [N].

    Attributes:
        stuck: Whether a sensor is stuck.
        size: The most evidence of any view, with short lulls bridged.
        inside: Whether the row lies inside the edges of any strong evidence near it.
        plain: Whether that evidence is plain.
        steady: Whether a level or a relation has just been wrong.
        quiet: Whether evidence has lately been rare.
        glaring: Whether it has, and a level or a relation is now far out.
    """

    stuck: Flags
    size: Rows
    inside: Flags
    plain: Flags
    steady: Flags
    quiet: Flags
    glaring: Flags


@dataclasses.dataclass
class Judge:
    """Judges rows in order, by their scores, those before, and the cells before and after.

    Attributes:
        recent: The median of the last 512 scores.
        settled: That of the last 2,000, which takes 1,000 rows to follow a change.
        surprise: The median of the last 512 rows' surprise.
        moved: The same for how far the levels have moved.
        busy: How much evidence the channels together have lately shown again and again.
        past: The signs of the latest rows.
        scores: Their scores.
        age: For how many rows the latest ones could have kept an alarm on.
        since: How many rows ago one last opened an alarm.
    """

    recent: Following
    settled: Following
    surprise: Following
    moved: Following
    busy: Following
    past: Signs
    scores: Rows
    age: int = 0
    since: int = HOLD_ROWS

    @classmethod
    def fresh(cls) -> Self:
        """A judge that has seen no rows."""
        none, never = np.zeros(0, np.float32), np.zeros(0, bool)
        recent, surprise, moved = (Following.of(1, _SHORT, _BLOCK) for _ in range(3))
        settled, past = Following.of(1, _LONG, _BLOCK), Signs(none, none, none, never, none, never)
        return cls(recent, settled, surprise, moved, recurring_peaks(1), past, none)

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
        count, had, ahead = len(scores), len(self.scores), min(context[1], REACH)
        signs = Signs(*map(np.concatenate, zip(self.past, Signs.of(cells), strict=True)))
        now = slice(had, had + count)
        evidence = self._evidence(signs, now, min(context[0] + LAGS, REACH), ahead, rule)
        misled = highest(signs.explained, min(context[0], REACH), ahead)[now]

        # The score in thresholds, and how far the threshold has followed it
        raw = np.fmax(scores - np.float32(scale.zero), 0).clip(max=_HUGE)
        unit, usual = (max(x - scale.zero, 1 / _HUGE) for x in (threshold, scale.usual))
        relative = np.where(misled | np.isnan(scores), 1, raw.astype(float) / usual).clip(max=_HUGE)
        recent = self.recent.feed(relative.astype(np.float32)).clip(rule.lowest)
        settled = self.settled.feed(relative.astype(np.float32)).clip(1)
        if scale.guards:
            guarded = np.float32(STUCK_SEVERITY * (scale.fitted - scale.zero))
            raw = np.maximum(raw, guarded * evidence.stuck)
        history = np.concatenate([self.scores, raw])
        score, lately, peak = (
            highest(history, n)[had:].astype(float) / unit for n in (0, rule.bridge, REACH)
        )

        # What raises the score for a known reason leaves the decision to the single rows.
        moved = highest(signs.moved, 0, ahead // 2)[now].clip(1, _HUGE)
        growth = (moved / self.moved.feed(moved)).clip(1, 1e3) ** rule.drift_power
        weighed = score / recent
        most = np.where(misled, rule.misled, np.maximum(weighed / growth, rule.drifting))
        weighed = np.minimum(weighed, most)
        weighed *= evidence.size.clip(1, rule.heaviest) ** rule.evidence_power

        # Single rows weigh it.
        surprise, plain = np.ones(count, np.float32), evidence.plain
        if surprises[0] > 0:
            usually = self.surprise.feed(cells.surprise[:count] / surprises[0]).clip(1)
            surprise = highest(cells.surprise, 0, min(ahead, SURPRISE_ROWS))[:count]
            surprise = surprise / surprises[1] / usually
            plain = plain & ((surprise > rule.plain_surprise) | evidence.glaring)
        pressure = weighed * surprise.clip(rule.least_surprise, rule.heaviest)
        judged = ~(np.isnan(scores) | cells.stopped[:count] | (scores <= cells.allowed[:count]))
        possible = evidence.inside & judged
        own_peak = (score > rule.flank * peak) | (evidence.steady & evidence.quiet)
        backed = (score > 1) | (evidence.size > rule.backs) | (surprise > rule.plain_surprise)
        pressure *= (possible & own_peak) / (scale.opens or rule.opens)

        opens = ((pressure > 1) & (backed | scale.rated)) | (
            (plain | evidence.stuck) & (lately > 1) & possible
        )
        # Where such evidence is rare, it is believed even if drift has raised the settled score.
        enough = np.where(evidence.quiet & evidence.plain, 1, rule.steady_score * settled)
        goes_on = evidence.steady & (lately > enough)
        age, since = lasted((goes_on & judged) | opens, self.age), lasted(~opens, self.since)
        alarms = opens | ((since < age) & (age <= HOLD_ROWS) & evidence.inside)

        self.age, self.since = (min(int(x[-1]), 2 * HOLD_ROWS) for x in (age, since))
        kept = slice(max(now.stop - REACH - STUCK_ROWS, 0), now.stop)
        self.past, self.scores = Signs._make(x[kept].copy() for x in signs), history[kept].copy()
        # Below the unadapted threshold a score needs backing, so that is the least to report.
        factor = np.where(alarms & ~opens, settled, recent).clip(1)
        followed = scale.zero + unit * factor.astype(float)
        return Verdict(
            alarms, *(x.clip(max=_HUGE).astype(np.float32) for x in (followed, pressure))
        )

    def _evidence(
        self, signs: Signs, now: slice, back: int, ahead: int, rule: Constants
    ) -> _Evidence:
        """A stuck sensor or a wrong switch counts from its first row, if the method looks ahead."""
        stuck = highest(signs.stuck, 0, min(ahead, STUCK_ROWS - 1))
        lasting = np.maximum(signs.lasting, highest(signs.switched, 0, min(ahead, SWITCH_ROWS - 1)))
        sound = np.maximum(lasting, signs.fleeting) * ~strays(lasting)
        busy = self.busy.feed(sound[now]).clip(1)
        lasting = np.maximum(lasting, np.float32(_STUCK_EVIDENCE) * stuck)
        every = np.maximum(lasting, signs.fleeting)

        def bridged(x: Rows) -> Rows:
            later = highest(x, 0, min(ahead, rule.bridge))
            return np.minimum(highest(x, rule.bridge), later)[now]

        def nearby(x: Rows) -> Rows:
            return highest(x, back, min(ahead, REACH - STUCK_ROWS))[now]

        def bar(peak: Rows, most: Any) -> Rows:
            return np.minimum(rule.share * peak, most * busy).clip(rule.edge)

        size, peak, quiet = bridged(every), nearby(every), busy < UNUSUAL
        inside = (peak < rule.sharp) | (size > bar(peak, rule.ceiling)) | stuck[now]
        inside |= bridged(lasting) > bar(nearby(lasting), np.where(quiet, rule.steady, rule.sure))
        steady = highest(lasting, rule.bridge)[now] > rule.steady * busy
        glaring = quiet & (lasting[now] > rule.ceiling)
        return _Evidence(stuck[now], size, inside, size > rule.plain * busy, steady, quiet, glaring)
