"""Following the level of each view: slow change is taken in, and sudden change is not."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from tsad_common.alarms.filters import Blocks
from tsad_common.alarms.views import Rows

HOLD_ROWS = 1000
"""A sudden change that has lasted this many rows becomes the new level."""

BLOCK = 16
_BACK = 0.3  # a view is back once it is within this share of the furthest that it went
_DAMPING, _SLOPE_GAIN, _CALMING = 0.97, 0.6, 0.5
_NEAR_HOME = 1.3
_MEMORY = 0.06  # the weight of the latest block in a long mean


class Habits(NamedTuple):
    """How each view moved in training, all [3, C].

    Attributes:
        gain: The share of a block's distance from the level by which the level moves.
        tolerance: A block that lies further from the level is a sudden change.
        home: A block that lies nearer than this to the training level undoes any shift.
    """

    gain: Rows
    tolerance: Rows
    home: Rows


@dataclasses.dataclass
class Levels:
    """Holt's level and slope over the means of blocks, held still during a sudden change.

    A change that is sudden in one view of a channel holds all three.

    Attributes:
        blocks: Cuts the rows.
        level: What the next block is expected to be, [3, C].
        slope: Its change from block to block.
        trend: A long mean of that change, which goes on while the level is held.
        offset: A long mean of the distance from a level that is held.
        steps: The part of the level that came suddenly.
        furthest: How far the sudden change has gone; it fades once the change is over.
        age: For how many rows each channel has been held, [C].
    """

    blocks: Blocks
    level: Rows
    slope: Rows
    trend: Rows
    offset: Rows
    steps: Rows
    furthest: Rows
    age: Rows

    @classmethod
    def at_rest(cls, shape: tuple[int, ...]) -> Self:
        """Levels that are where they were in training."""
        level, slope, trend, offset, steps, furthest = np.zeros((6, *shape), np.float32)
        age = np.zeros(shape[-1], np.float32)
        return cls(Blocks(BLOCK), level, slope, trend, offset, steps, furthest, age)

    def feed(self, rows: Rows, habits: Habits) -> tuple[Rows, Rows, Any]:
        """Take the next `rows`, [N, 3, C]. A NaN leaves its block out.

        Returns:
            The level before each block and after the last, [B + 1, 3, C]; the same without what
                came suddenly; and the block of each row, [N].
        """
        blocks, places = self.blocks.feed(rows)
        levels, steps = np.empty((2, len(blocks) + 1, *self.level.shape), np.float32)
        levels[0], steps[0] = self.level, self.steps
        gain, tolerance, _ = habits
        slope_gain, calm = _SLOPE_GAIN * gain**2, not self.furthest.any()
        for after, mean in enumerate(blocks.mean(axis=1), start=1):
            error = mean - self.level
            if not (calm and (np.abs(error) <= tolerance).all()):
                error, calm = self._sudden(mean, error, habits), not self.furthest.any()
            self.slope = _DAMPING * self.slope + slope_gain * error
            change = gain * error + self.slope
            self.trend = self.trend + _MEMORY * (change - self.trend)
            levels[after] = self.level = self.level + change
            steps[after] = self.steps
        return levels, levels - steps, places

    def _sudden(self, mean: Rows, error: Rows, habits: Habits) -> Rows:
        """Hold, release or reset the views that are far off; give the error to go on with."""
        seen = error == error
        error = np.where(seen, error, 0)
        distance = np.abs(error)
        far = distance > np.maximum(habits.tolerance, _BACK * self.furthest)
        # After a long drift, a jump to the training level is a fault like any other.
        usual = (np.abs(mean) < habits.home) & (np.abs(self.level - self.steps) < _NEAR_HOME)
        home = far & usual.all(axis=-2, keepdims=True)
        if home.any():
            self.slope, self.trend = self.slope * ~home, self.trend * ~home
            self.level, self.steps = np.where(home, mean, self.level), self.steps * ~home
            far, error = far & ~home, error * ~home
        held = far.reshape(-1, far.shape[-1]).any(axis=0)
        self.age = (self.age + BLOCK * held) * (held | ~seen.all(axis=0))
        self.offset = (self.offset + _MEMORY * (error - self.offset)) * (self.age > 0)
        fading = _CALMING * self.furthest * (self.furthest > habits.tolerance)
        self.furthest = np.where(far, np.maximum(self.furthest, distance), fading)
        if (anew := self.age > HOLD_ROWS).any():
            self.level, self.steps = (
                self.level + anew * self.offset,
                self.steps + anew * self.offset,
            )
            self.age, self.furthest = self.age * ~anew, self.furthest * ~anew
        self.trend = np.where(held | ~seen, _DAMPING * self.trend, self.trend)
        self.slope = np.where(held | ~seen, self.trend, self.slope)
        return error.clip(-habits.tolerance, habits.tolerance) * ~held
