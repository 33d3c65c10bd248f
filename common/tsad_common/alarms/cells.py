"""The evidence against each cell, from its own row and earlier ones."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.accepted import Accepted
from tsad_common.alarms.filters import Flags, Following, highest, lasted
from tsad_common.alarms.levels import Levels
from tsad_common.alarms.profile import STEP_LAGS, SURPRISE_ROWS, Profile, joint_surprise
from tsad_common.alarms.rounding import looks_rounded, round_cells
from tsad_common.alarms.stuck import LIVE_ROWS, STUCK_ROWS
from tsad_common.alarms.views import FORECAST, LAGS, LEVEL, RELATION, Rows

UNUSUAL = 1.3
"""Evidence above this is more than noise."""

SWITCH_ROWS = 8
"""A switch is evidence once it has been wrong for this many rows."""

_FAULT_ROWS, _STALE_ROWS = 3, 3
_NOISE_ROWS, _NOISE_BLOCK = 2304, 128
_LEANS_ON = 0.1  # a weight in another channel's relation
_DRIFTED, _WILD, _STRAY = 0.5, 5.0, 7.0
_DAY, _CLOCK_JUMP = 86_400, 1800  # seconds


class Piece(NamedTuple):
    """Successive rows of one run.

    Attributes:
        rows: Their filled and centred values, [N, C].
        silent: Which cells had no reading though one was due, [N, C]; None if all had.
        stopped: At which rows the machine stood still, [N]; None if at none.
        clock: Their local times in seconds, if the profile has a calendar, [N].
    """

    rows: Rows
    silent: Flags | None = None
    stopped: Flags | None = None
    clock: NDArray[np.float64] | None = None


class Cells(NamedTuple):
    """What single rows show. Evidence is 1 at the edge of what is normal.

    Attributes:
        rows: The centred values, [N, C].
        views: Each view in units of its reach, [N, 3, C].
        errors: The same, less the level that is expected of it.
        evidence: The evidence of each view, [N, 3, C].
        steps: The squared change over 1 and 4 rows, [N, 2, C].
        stuck: Which cells belong to a stuck sensor, from its 24th equal reading on, [N, C].
        silent: Which cells had no reading, [N, C].
        drift: How far each level has slowly moved, where 1 is out of range, [N, C].
        lasting: The most evidence from a sensor's level or relation, [N].
        fleeting: The most from a sensor's forecast, [N].
        switched: The most from a switch that has been wrong for some rows, [N].
        surprise: The channels' joint forecast error over the last rows, [N].
        moved: How far any followed level is from training, where above 1 is drift, [N].
        explained: Whether the row is known to mislead the method, [N].
        stopped: Whether the machine stood still, [N].
        allowed: The highest score that has been accepted for such a row, or -inf, [N].
    """

    rows: Rows
    views: Rows
    errors: Rows
    evidence: Rows
    steps: Rows
    stuck: Flags
    silent: Flags
    drift: Rows
    lasting: Rows
    fleeting: Rows
    switched: Rows
    surprise: Rows
    moved: Rows
    explained: Flags
    stopped: Flags
    allowed: Rows

    def at(self, rows: Any) -> Cells:
        """Those of some `rows`."""
        return Cells(*(x[rows] for x in self))


@dataclasses.dataclass
class CellReader:
    """Turns rows into `Cells`, whatever pieces they come in.

    Attributes:
        levels: The followed level of each view.
        noise: How much evidence each view has lately shown again and again.
        past: The latest standardised rows, [LAGS, C].
        unknown: Which of those cells must not be forecast from.
        faulty: Which of them had a wrong level or relation, with two rows more.
        wild: Which of those were so far out that one row is enough to spoil a forecast.
        excused: Which of the latest were odd, but have been accepted, [LAGS, C].
        switches: The latest evidence against each channel, for switches to be judged by, [7, C].
        squares: The latest joint forecast errors, [7].
        held: The last reading of each channel, and the other one before it, [2, C].
        still: For how many rows that reading has been repeated, [C].
        quiet: For how many rows each channel has been silent, [C].
        clock: The last row's local time.
        top: The most evidence from a level in that row.
        sound: How many rows ago the last stray reading was.
    """

    levels: Levels
    noise: Following
    past: Rows
    unknown: Flags
    faulty: Flags
    wild: Flags
    excused: Flags
    switches: Rows
    squares: Rows
    held: Rows
    still: NDArray[np.int32]
    quiet: NDArray[np.int32]
    clock: float = np.nan
    top: float = 0.0
    sound: int = LAGS + 1

    @classmethod
    def fresh(cls, channels: int) -> Self:
        """A reader that has seen no rows."""
        return cls(
            levels=Levels.at_rest((3, channels)),
            noise=recurring_peaks(np.ones((3, channels))),
            past=np.zeros((LAGS, channels), np.float32),
            unknown=np.ones((LAGS, channels), bool),
            faulty=np.zeros((LAGS + _FAULT_ROWS - 1, channels), bool),
            wild=np.zeros((LAGS + _FAULT_ROWS - 1, channels), bool),
            excused=np.zeros((LAGS, channels), bool),
            switches=np.zeros((SWITCH_ROWS - 1, channels), np.float32),
            squares=np.zeros(SURPRISE_ROWS - 1, np.float32),
            held=np.full((2, channels), np.nan, np.float32),
            still=np.zeros(channels, np.int32),
            quiet=np.zeros(channels, np.int32),
        )

    def begin_run(self) -> None:
        """Forget the last rows, since those that follow come after a gap."""
        self.unknown, self.clock = np.ones_like(self.unknown), np.nan
        self.held = np.full_like(self.held, np.nan)

    def read(
        self, piece: Piece, profile: Profile, centre: NDArray[Any], accepted: Sequence[Accepted]
    ) -> Cells:
        """The `Cells` of the next rows, from which `centre` [C] was subtracted."""
        rows, count = piece.rows, len(piece.rows)
        stopped = np.zeros(count, bool) if piece.stopped is None else piece.stopped
        silent = np.zeros(rows.shape, bool) if piece.silent is None else piece.silent
        silent = silent & ~stopped[:, None]
        unknown, explained = silent | stopped[:, None], stopped | self._stale(silent)
        plain = rows
        if profile.calendar is not None:
            plain, unsure, jumped = self._off_calendar(piece, profile)
            unknown, explained = unknown | unsure, explained | jumped | unsure.any(axis=1)
        stuck, rounded = self._frozen(rows, unknown, profile, centre)
        z = np.concatenate([self.past, profile.views.standardised(plain)])
        self.past = z[-LAGS:].copy()
        views = profile.views.residuals(z)
        views -= profile.middle
        views /= profile.reach
        coarse = rounded | round_cells(rows, centre, profile.rounding, profile.fine)
        hidden = self._hidden(unknown, coarse, profile)
        if hidden is not None:
            views[hidden] = np.nan

        levels, slow, blocks = self.levels.feed(views, profile.habits)
        errors = views - levels[blocks]
        evidence = np.abs(errors) / profile.near
        np.minimum(evidence, np.abs(views) / profile.near.clip(max=1), out=evidence)
        if hidden is not None:
            views[hidden] = errors[hidden] = evidence[hidden] = 0
        evidence /= self.noise.feed(self._without_strays(evidence)).clip(1)
        explained = explained | rounded.any(axis=1) if rounded.any() else explained
        allowed, drift = np.full(count, -np.inf, np.float32), self._drift(slow, profile)[blocks]
        if accepted:
            excused = np.zeros(rows.shape, bool)
            for kind in accepted:
                like, wholly = kind.likeness(views, stuck)
                drift = drift * ~(like[:, None] & kind.channels)
                if not kind.drift:
                    excused |= like[:, None] & kind.channels
                    allowed[wholly] = np.maximum(allowed[wholly], kind.score)
            odd = excused & ((evidence > UNUSUAL).any(axis=1) | stuck)
            explained, stuck = explained | odd.any(axis=1), stuck & ~excused
            odd = np.concatenate([self.excused, odd])
            self.excused = odd[-LAGS:].copy()
            evidence *= ~excused[:, None]
            evidence[:, FORECAST] *= ~highest(odd, LAGS)[LAGS:]
        lasting = np.maximum(evidence[:, LEVEL], evidence[:, RELATION])
        squares = np.square(evidence[:, FORECAST]) @ np.square(profile.weights)
        evidence[:, FORECAST] *= ~self._after_faults(lasting, stuck)
        squares = np.concatenate([self.squares, squares])
        self.squares, sensors = squares[count:].copy(), ~profile.switches
        moved = _most(
            np.abs(levels).reshape(len(levels), -1) / profile.roams.ravel(), np.tile(sensors, 3)
        )
        return Cells(
            rows=rows,
            views=views,
            errors=errors,
            evidence=evidence,
            steps=np.stack([np.square(z[LAGS:] - z[LAGS - n : -n]) for n in STEP_LAGS], axis=1),
            stuck=stuck,
            silent=silent,
            drift=drift,
            lasting=_most(lasting, sensors),
            fleeting=_most(evidence[:, FORECAST], sensors),
            switched=self._switched(lasting, profile.switches),
            surprise=joint_surprise(squares),
            moved=moved[blocks],
            explained=explained,
            stopped=stopped,
            allowed=allowed,
        )

    def _stale(self, silent: Flags) -> Flags:
        """The rows in which a filled value is old enough to look like a fault, [N]."""
        if not silent.any():
            self.quiet = np.zeros_like(self.quiet)
            return np.zeros(len(silent), bool)
        ages = lasted(silent, self.quiet)
        self.quiet = ages[-1].clip(max=_STALE_ROWS)
        return (ages >= _STALE_ROWS).any(axis=1)

    def _off_calendar(self, piece: Piece, profile: Profile) -> tuple[Rows, Flags, Flags]:
        """The rows less their rhythm, the cells whose rhythm is unknown, and clock changes."""
        assert profile.calendar is not None
        clock = np.full(len(piece.rows), np.nan) if piece.clock is None else piece.clock
        steps = np.diff(clock, prepend=self.clock)
        self.clock, known = float(clock[-1]), np.isfinite(clock) & profile.calendar.knows(clock)
        unsure = ~known[:, None] & (profile.calendar.rhythms > 0)
        jumped = np.abs(steps - _DAY / profile.calendar.profiles.shape[1]) > _CLOCK_JUMP
        return piece.rows - profile.calendar.expected(clock), unsure, jumped

    def _frozen(
        self, rows: Rows, unknown: Flags, profile: Profile, centre: NDArray[Any]
    ) -> tuple[Flags, Flags]:
        """The cells of stuck sensors, and those that only seem so because they are rounded."""
        earlier = np.concatenate([self.held[:1], rows[:-1]])
        same = (rows == earlier) & profile.live & ~unknown
        stuck, rounded = np.zeros((2, *rows.shape), bool)
        held, still = np.stack([rows[-1], earlier[-1]]), np.zeros_like(self.still)
        # Two equal readings are common and mean nothing, unless the piece's edge may hide more.
        if len(some := np.flatnonzero((same[1:] & same[:-1]).any(axis=0) | same[0] | same[-1])):
            ages = lasted(same[:, some], self.still[some])
            still[some] = ages[-1].clip(max=STUCK_ROWS)
            history = np.concatenate([self.held[1:, some], earlier[:, some]])
            places = (np.arange(1, len(rows) + 1)[:, None] - ages).clip(0)
            before = np.take_along_axis(history, places, axis=0)
            held[1, some] = before[-1]
            long = np.nonzero(ages >= LIVE_ROWS - 1)
            cells, which = (long[0], some[long[1]]), some[long[1]]
            readings = rows[cells] + centre[which], before[long] + centre[which]
            rounded[cells] = looks_rounded(*readings, profile.rounding[which])
            stuck[:, some] = (ages >= STUCK_ROWS - 1) & ~rounded[:, some]
        self.held, self.still = held, still
        return stuck, rounded

    def _hidden(self, unknown: Flags, rounded: Flags, profile: Profile) -> Flags | None:
        """The views that rest on a cell which is not known, [N, 3, C]; None if none does."""
        vague = np.concatenate([self.unknown, unknown | rounded])
        self.unknown = vague[-LAGS:].copy()
        if not vague.any():
            return None
        leans = (np.abs(profile.views.relation) > _LEANS_ON).astype(np.float32)
        related = vague[LAGS:].astype(np.float32) @ leans > 0
        return np.stack([unknown, related, highest(vague, LAGS)[LAGS:]], axis=1)

    def _without_strays(self, evidence: Rows) -> Rows:
        """Stray readings that recur must not pass for noise, or they would hide every fault."""
        top = _most(evidence[:, LEVEL], np.ones(evidence.shape[2], bool))
        sound = lasted(~strays(np.append(np.float32([self.top]), top))[1:], self.sound)
        self.top, self.sound = float(top[-1]), min(int(sound[-1]), LAGS + 1)
        if sound.min() > LAGS:
            return evidence
        return evidence * (sound[:, None] > np.array([0, 0, LAGS]))[:, :, None]

    def _after_faults(self, lasting: Rows, stuck: Flags) -> Flags:
        """The cells whose forecast has been spoilt by a fault that the other views show."""
        faulty = np.concatenate([self.faulty, (lasting > UNUSUAL) | stuck])
        wild = np.concatenate([self.wild, lasting > _WILD])
        self.faulty, self.wild = (x[len(lasting) :].copy() for x in (faulty, wild))
        if not faulty.any():
            return faulty[len(self.faulty) :]
        spoilt = ~highest(~faulty, _FAULT_ROWS - 1)
        spoilt[1:] |= wild[:-1]
        return highest(spoilt, LAGS)[len(self.faulty) :]

    def _switched(self, lasting: Rows, switches: Flags) -> Rows:
        if not switches.any():
            return np.zeros(len(lasting), np.float32)
        recent = np.concatenate([self.switches[:, switches], lasting[:, switches]])
        self.switches[:, switches] = recent[len(lasting) :]
        least = np.minimum.reduce([recent[i : i + len(lasting)] for i in range(SWITCH_ROWS)])
        return least.max(axis=1, initial=0)

    @staticmethod
    def _drift(slow: Rows, profile: Profile) -> Rows:
        return slow[:, LEVEL] * ~profile.switches / (profile.wander[LEVEL] + _DRIFTED)


def strays(evidence: Rows) -> Flags:
    """The rows at which the `evidence` [N] leaps from next to nothing to far out of range."""
    return (evidence > _STRAY) & (np.append(evidence[:1], evidence[:-1]) < _WILD)


def recurring_peaks(usual: Any) -> Following:
    """Follows what evidence reaches again and again. One change, held to its end, is too short."""
    return Following.of(usual, _NOISE_ROWS, _NOISE_BLOCK, peaks=True)


def _most(x: Rows, columns: Flags) -> Rows:
    """The largest of the `columns` of each row. NumPy is slow along a short last axis."""
    return np.ascontiguousarray(x.T[columns]).max(axis=0, initial=0)
