"""What an event's rows add up to, which channels that blames, and the reason in words."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsad_common.alarms.cells import UNUSUAL, Cells
from tsad_common.alarms.profile import Profile
from tsad_common.alarms.views import FORECAST, LEVEL, RELATION

Floats = NDArray[np.float64]

_NOISE = 0.7  # evidence below this adds next to nothing to the blame
_STUCK_BLAME, _ONE_SIDED, _SHARPER, _FEW_ROWS = 100.0, 0.75, 0.6, 12
_FASTER, _SLOWER, _NOISIER, _SMOOTH = 2.0, 0.4, 2.5, 2.0  # ratios of squared steps
_PARTNERS_SHARE = 0.5
_FAR = 1e4  # standard deviations; further out, float32 loses what was expected


@dataclasses.dataclass
class Tally:
    """Sums over the rows of an event.

    Attributes:
        rows: How many there are.
        seen: In how many of them each view was known, [3, C].
        values: Of the centred readings that were, [C].
        errors: Of each view's error, [3, C].
        squares: Of its square.
        excess: Of the square of its evidence beyond noise.
        unusual: In how many rows it was unusual.
        steps: Of the squared changes over 1 and 4 rows, [2, C].
        stuck: In how many rows each channel was stuck, [C].
        worst: The most evidence against each channel in one row, [C].
        worst_row: That row's reading, and then its three errors, [4, C].
        held: The last reading at which it was stuck, [C].
    """

    rows: int
    seen: Floats
    values: Floats
    errors: Floats
    squares: Floats
    excess: Floats
    unusual: Floats
    steps: Floats
    stuck: Floats
    worst: Floats
    worst_row: Floats
    held: Floats

    @classmethod
    def of(cls, cells: Cells) -> Self:
        """The tally of one or more rows."""
        evidence, errors = cells.evidence.astype(float), cells.errors.astype(float)
        excess = np.square((evidence - _NOISE).clip(0)) + 1e-3 * evidence
        seen = errors != 0
        summed: Any = (
            seen,
            cells.rows * seen[:, LEVEL],
            errors,
            errors**2,
            excess,
            evidence > UNUSUAL,
            cells.steps,
        )
        sums = [x.sum(axis=0, dtype=float) for x in (*summed, cells.stuck)]
        most = evidence.max(axis=1)
        top, each = most.argmax(axis=0), np.arange(most.shape[1])
        held = cells.rows[len(most) - 1 - cells.stuck[::-1].argmax(axis=0), each].astype(float)
        worst_row = np.vstack([cells.rows[top, each], errors[top, :, each].T])
        return cls(len(most), *sums, most[top, each], worst_row, held)  # type: ignore[call-arg]

    def add(self, later: Tally) -> None:
        """Take in the rows of a `later` tally."""
        for name in [field.name for field in dataclasses.fields(self)][:-3]:
            setattr(self, name, getattr(self, name) + getattr(later, name))
        self.worst_row = np.where(later.worst > self.worst, later.worst_row, self.worst_row)
        self.worst = np.maximum(self.worst, later.worst)
        self.held = np.where(later.stuck > 0, later.held, self.held)

    def blame(self) -> Floats:
        """Each channel's blame, [C].

        A fault in one channel also breaks the relations of its partners. A relation therefore
        counts as far as the channel's own level and forecast agree.
        """
        own = self.excess[LEVEL] + self.excess[FORECAST]
        blame = own + self.excess[RELATION] * np.sqrt((own + 1) / (own.max() + 1))
        return blame + (self.stuck > 0) * (2 * blame.max() + _STUCK_BLAME)


class Legend(NamedTuple):
    """What it takes to speak of channels.

    Attributes:
        profile: Their normal behaviour.
        centre: What was subtracted from each, [C].
        subjects: What to call each.
        units: The unit of each, or "".
        words: For each channel of states, the word for each of its numbers.
    """

    profile: Profile
    centre: Floats
    subjects: list[str]
    units: list[str]
    words: dict[int, dict[float, str]]

    def reading(self, channel: int, centred: float) -> str:
        """A value in the channel's units, with as many digits as its noise calls for."""
        value = float(centred + self.centre[channel])
        if channel in self.words:
            return self.words[channel].get(round(value), "a state that training never saw")
        return self.amount(
            channel, value, self.noise(channel) or abs(centred) or abs(value) / 1e3 or 1
        )

    def noise(self, channel: int) -> float:
        """How closely the channel can be predicted, in its own units."""
        return float(self.profile.views.spread[channel] * self.profile.reach[:, channel].min())

    def amount(self, channel: int, value: float, precision: float) -> str:
        """`value` with its unit, rounded to a tenth of `precision`."""
        digits = 1 - int(np.floor(np.log10(precision)))
        return f"{round(value, digits) + 0.0:.12g} {self.units[channel]}".strip()

    def in_units(self, channel: int, view: int, error: float) -> float:
        """An `error` of a view in the channel's own units."""
        return float(error * self.profile.reach[view, channel] * self.profile.views.spread[channel])


def reason_for(tally: Tally, blame: Floats, legend: Legend) -> tuple[str, Floats]:
    """Say what is wrong with the channel that has the most `blame`, and give the blame to report.

    That differs only where two channels have parted: they then come first.
    """
    channel, profile = int(blame.argmax()), legend.profile
    name, spread = legend.subjects[channel], float(profile.views.spread[channel])
    reach = profile.reach[:, channel] * profile.near[:, channel].clip(max=1)
    known = tally.seen[:, channel].clip(1)
    related = reach[RELATION] < _SHARPER * reach[LEVEL] and 2 * known[RELATION] > known[LEVEL]
    view = RELATION if related else LEVEL
    steps, usual = tally.steps[:, channel] / tally.rows, profile.steps[:, channel]

    def against(seen: float, error: float, view: int) -> tuple[str, str, str]:
        expected = seen - legend.in_units(channel, view, error)
        middle = float(profile.views.middle[channel])
        expected = expected if abs(seen - middle) < _FAR * spread else middle
        side = "high" if seen > expected else "low"
        return side, legend.reading(channel, seen), legend.reading(channel, expected)

    def step(square: float) -> str:
        size = float(np.sqrt(square)) * spread
        return legend.amount(channel, size, size or 1)

    worst = tally.worst_row[:, channel]
    if channel in legend.words:
        return f"{name} is {legend.reading(channel, worst[0])}, which is unusual here", blame
    if tally.stuck[channel]:
        moves = f", where steps of {step(usual[0])} were expected" if usual[0] else ""
        return f"{name} is stuck at {legend.reading(channel, tally.held[channel])}{moves}", blame
    mean = tally.errors[view, channel] / known[view]
    one_sided = mean**2 > _ONE_SIDED**2 * tally.squares[view, channel] / known[view]
    if one_sided and tally.rows >= _FEW_ROWS:
        side, seen, expected = against(tally.values[channel] / known[LEVEL], mean, view)
        size = abs(legend.in_units(channel, view, mean))
        by = (
            f" by {legend.amount(channel, size, legend.noise(channel))}"
            if 0 < size < _FAR * spread
            else ""
        )
        return f"{name} is {side}{by}: {seen} on average, where {expected} was expected", blame
    if tally.rows >= _FEW_ROWS and usual[0] > 0 and (change := _change_of_pace(steps, usual)):
        lag, span = (0, "a row") if change == "is noisier" else (1, "four rows")
        seen, expected = step(steps[lag]), step(usual[lag])
        return f"{name} {change}: it moves {seen} in {span}, where {expected} was expected", blame
    excess = tally.excess[:, channel]
    if tally.rows >= _FEW_ROWS and view == RELATION and excess.argmax() == RELATION:
        weights = np.abs(profile.views.relation[:, channel])
        partner = int(np.where(np.arange(len(blame)) == channel, -1, weights).argmax())
        _, seen, expected = against(worst[0], worst[1 + RELATION], RELATION)
        others = np.delete(blame, channel).max()
        blame = blame.copy()
        blame[partner] = max(_PARTNERS_SHARE * blame[channel], (others + blame[channel]) / 2)
        parted = f"{name} has parted from {legend.subjects[partner]}"
        return f"{parted}: {seen}, where {expected} was expected", blame
    view = FORECAST if view == LEVEL and excess[FORECAST] > excess[LEVEL] else view
    side, seen, expected = against(worst[0], worst[1 + view], view)
    return f"{name} is {side}: {seen}, where {expected} was expected", blame


def _change_of_pace(steps: Floats, usual: NDArray[Any]) -> str | None:
    """Noise adds as much to a step over one row as over four. A faster swing adds far more."""
    added, swing, usual_swing = steps - usual, steps[1] - steps[0], usual[1] - usual[0]
    if steps[1] > _FASTER * usual[1] and added[1] > _SMOOTH * added[0]:
        return "has changed its rhythm"
    if steps[0] > _NOISIER * usual[0]:
        return "is noisier"
    slower = usual_swing > usual[0] and swing < _SLOWER * usual_swing
    return "has changed its rhythm" if slower else None
