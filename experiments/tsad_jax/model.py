"""`FittedModel`: what a fit leaves behind, and what streams, jobs and reports work on."""

import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from flax.errors import FlaxError
from numpy.typing import NDArray

from tsad_common.alarms.cells import Piece
from tsad_common.alarms.monitor import Monitor, Series, Setup
from tsad_common.alarms.reasons import Legend
from tsad_common.alarms.tracking import AlarmRules
from tsad_common.checkpoint import read, save
from tsad_common.config import MethodConfig
from tsad_common.contract import FitInfo, State, require_channels, require_rows
from tsad_common.errors import InputError, listed
from tsad_common.files import PathLike
from tsad_common.storage.plain_data import as_plain, from_plain
from tsad_jax.alarming import AlarmMemory
from tsad_jax.history.records import Record
from tsad_jax.history.running import stopped_rows
from tsad_jax.reading.columns import Columns
from tsad_jax.reading.frames import as_table
from tsad_jax.reading.matching import coded_values
from tsad_jax.reading.states import UNSEEN
from tsad_jax.reading.table import Table, TimeKind, channel_names
from tsad_jax.registry import make_config, method_module
from tsad_jax.runtime.block_scoring import BlockScorer, run_ids
from tsad_jax.runtime.cleaning import CleanRows, Silences, centred
from tsad_jax.runtime.counters import Counters
from tsad_jax.runtime.executables import make_room_for_jit
from tsad_jax.runtime.grid import Grid
from tsad_jax.runtime.overrules import Overrules
from tsad_jax.runtime.programs import Seconds, block_rows, round_up
from tsad_jax.runtime.timing import Timing, warn_if_uneven
from tsad_jax.runtime.training_data import TrainingData, require_a_run

_AS_THEY_ARE = "method", "preset", "seed", "channels", "former_fingerprint"
_ARRAYS = "centre", "fill", "normal_range"
_RULES = tuple(field.name for field in dataclasses.fields(AlarmRules))
_PROBE_TOLERANCE = 1e-2  # an encoder may compute in bfloat16, which devices round in their own ways


@dataclasses.dataclass(eq=False, repr=False)
class FittedModel:
    """A method's state, with all that it takes to score a `Table` and raise alarms.

    `Detector.model_` is one. Results are in order of time, whatever the order of the source.

    Attributes:
        method: The method's name.
        preset: The preset that `config` began as.
        seed: The seed of the fit.
        config: The settings in force.
        state: The method's state. Its functions expect data less the `centre`.
        centre: A middle value of each channel, which is subtracted in float64, [C].
        fill: What missing cells hold before a channel's first reading, [C].
        normal_range: Between which two values 99% of each channel lay in training, [2, C].
        channels: The channel names, or None if the training data had none.
        columns: The roles that the training data's columns had.
        timing: The interval and the kind of the training data's times; None if it had none.
        rules: The threshold and the other alarm rules. Open streams follow changes to them.
        memory: What else the alarms need: the channels' profile, and any accepted rows.
        seconds: Time spent compiling, fitting and scoring.
        info: What the fit reported; None once the model has been saved and loaded.
        given: Roles that the user gives for the data to score. They are not saved.
        former_fingerprint: The `fingerprint` that a migrated model had, which its streams name.
        counters: The channels that are judged by their rise per row. Their `centre`, `fill` and
            `normal_range` are those of that rate.
        left_out: What the fit did not learn, and why.
    """

    method: str
    preset: str
    seed: int
    config: MethodConfig
    state: State
    centre: NDArray[np.float64]
    fill: NDArray[np.float64]
    normal_range: NDArray[np.float64]
    channels: list[str] | None
    columns: Columns
    timing: Timing | None
    rules: AlarmRules
    memory: AlarmMemory
    seconds: Seconds = dataclasses.field(default_factory=Seconds)
    info: FitInfo | None = None
    given: Columns = dataclasses.field(default_factory=Columns)
    former_fingerprint: str | None = None
    counters: Counters = dataclasses.field(default_factory=Counters)
    left_out: list[Record] = dataclasses.field(default_factory=list)

    @property
    def needs_clock(self) -> bool:
        """Whether the alarms go by the local time of each row."""
        return self.memory.profile.calendar is not None

    @property
    def setup(self) -> Setup:
        """All that a `Monitor` needs of this model, as it is now."""
        names, states, rates = self.names, self.columns.states, self.counters.places
        subjects = [f"the rise of {x}" if i in rates else x for i, x in enumerate(names)]
        units = [self.columns.units.get(name, "") for name in names]
        words = {
            i: {code: word for word, code in states[name].items()}
            for i, name in enumerate(names)
            if name in states
        }
        legend = Legend(self.memory.profile, self.centre, subjects, units, words)
        context = self.config.static().frozen().context
        return Setup(legend, self.memory.scale, self.rules, self.memory.accepted, context)

    @property
    def names(self) -> list[str]:
        """The channel names, or their numbers from 1."""
        return channel_names(self.channels, len(self.centre))

    @property
    def max_gap(self) -> float | None:
        """A longer step in time starts a new run."""
        return self.given.max_gap or self.columns.max_gap

    @property
    def grid_timing(self) -> Timing | None:
        """The `timing`, taking means if the user asks for them."""
        timing = self.counters.tamed(self.timing) if self.timing and self.counters else self.timing
        return timing.with_means() if timing and self.given.means else timing

    @property
    def was_frozen(self) -> bool:
        """Whether the method, as published, would take statistics from the scored series."""
        return self.config != self.config.frozen()

    @functools.cached_property
    def overrules(self) -> Overrules:
        """What corrects the method in runs that are too short for it, and at unseen states."""
        unseen = np.where([name in self.columns.states for name in self.names], UNSEEN, np.nan)
        unseen = centred(unseen, self.centre)
        normal, reach = self.normal_range - self.centre, np.asarray(self.state["scaling"]["range"])
        return Overrules(self.config.min_rows, normal, reach.astype(float), unseen, self.rules)

    def table(self, data: Any) -> Table:
        """Bring a series into the form that the other methods take.

        Args:
            data: An array [T, C], a DataFrame or a `Table`.

        Returns:
            A `Table` of the model's channels, in order of time.
        """
        table = self.piece(data, sort=True)
        if not len(table) or table.seconds is None:  # otherwise the grid says how many there are
            require_rows(len(table), self.config.min_rows, "Scoring")
        return table

    def piece(self, data: Any, sort: bool) -> Table:
        """`table` for any number of rows, which stay in their order unless they are to `sort`."""
        every, timing = self.given.every, self.timing
        if every and not (timing and np.isclose(every, timing.interval, rtol=1e-3)):
            raise InputError("A model keeps its own interval. To choose another, fit with --every.")
        table = as_table(data, self.given, self.columns, sort, len(self.centre))
        require_channels(table.values.shape[1], len(self.centre))
        return table

    def scores(self, table: Table, as_published: bool = False) -> NDArray[np.float32]:
        """Score each row; higher is more anomalous.

        Args:
            table: The series, from `table`.
            as_published: Normalise over this series, if the method as published does.

        Returns:
            The scores, [T]. They are NaN for rows that cannot be judged.
        """
        rows, grid = self.runs(table)
        if not (as_published and self.was_frozen):
            return grid.places.on_rows(self.judged("score", rows, grid.starts))
        scorer = self.scorer("score", round_up(len(rows)))
        scorer.config = self.config.static()
        scores = scorer.whole(rows[:], run_ids(grid.starts, 0, len(rows)))
        return grid.places.on_rows(self.overrules.applied(scores, rows, grid.starts, 0))

    def alarms(self, table: Table) -> NDArray[np.bool_]:
        """Say which rows of a series, from `table`, raise an alarm, [T]."""
        rows, grid = self.runs(table)
        scores, setup = self.judged("score", rows, grid.starts), self.setup
        verdict, _ = Monitor.fresh(setup).feed(scores, self.series(rows, grid), 0, setup)
        return grid.places.alarms(verdict.alarms, self.rules)

    def series(self, rows: CleanRows, grid: Grid) -> Series:
        """The result of `runs`, as a `Monitor` takes it."""
        clock = grid.clock if self.needs_clock else None

        def piece(first: int, stop: int) -> Piece:
            times = None if clock is None else clock[first:stop]
            return self.as_piece(rows[first:stop], rows.silent(first, stop), times)

        return Series(piece, grid.starts, len(rows))

    def training_series(self, data: TrainingData, mended: bool = True) -> Series:
        """The rows of `data`, `mended` or as they were given, as a `Monitor` takes them."""
        rows, clock = (
            data.rows if mended else data.given_rows,
            data.clock if self.needs_clock else None,
        )

        def piece(first: int, stop: int) -> Piece:
            times = None if clock is None else clock[first:stop]
            return self.as_piece(rows[first:stop], None, times)

        return Series(piece, data.starts, len(rows))

    def as_piece(self, rows: NDArray[np.float32], silent: Any, clock: Any) -> Piece:
        """Clean `rows`, their `silent` cells and their `clock`, with the stops of the machine."""
        stopped = stopped_rows(rows, self.columns, self.centre) if self.columns.running else None
        return Piece(rows, silent, stopped, clock)

    def judged(
        self,
        function: str,
        rows: Any,
        starts: NDArray[np.intp],
        first: int = 0,
        stop: int | None = None,
        scorer: BlockScorer | None = None,
    ) -> NDArray[np.float32]:
        """The "score" or "explain" of clean `rows` from `first` up to `stop`, in any runs."""
        results = (scorer or self.scorer(function)).joined(rows, starts, first, stop)
        return self.overrules.applied(results, rows, starts, first)

    def per_row(self, function: str, table: Table) -> NDArray[np.float32]:
        """Run one of the method's functions that give a result for each row.

        Args:
            function: "score", "explain", or "embed" if the config's `extras` have it.
            table: The series, from `table`.

        Returns:
            The results: [T], [T, C] or [T, D].
        """
        rows, grid = self.clean(table)
        if function in self.config.extras:
            return grid.places.on_rows(self.scorer(function).joined(rows, grid.starts))
        return grid.places.on_rows(self.judged(function, rows, grid.starts))

    def deviation_matrix(self, table: Table, start: int, stop: int) -> pd.DataFrame:
        """Show which relations between channels broke: OracleAD's mean |D - SLS| over some rows.

        Args:
            table: The series, from `table`.
            start: The first of the rows, counting from 0.
            stop: One past the last.

        Returns:
            A DataFrame [C, C], labelled by channel.
        """
        function = self._function("deviation_matrix")
        if not 0 <= start < stop <= len(table):
            raise InputError(f"Rows {start} up to {stop} are not among the {len(table)} given.")
        low = max(start - self.config.context.before - bool(self.counters), 0)
        if self.timing and table.seconds is not None:  # finer rows need more of them
            reach = (self.config.context.before + 1) * self.timing.interval
            low = min(low, int(table.seconds.searchsorted(table.seconds[start] - reach)))
        with warnings.catch_warnings(action="ignore"):  # of cells that scoring has reported
            rows, grid = self.clean(table.rows(low, stop), checked=True)
        padded = np.pad(rows[:], ((0, round_up(len(rows)) - len(rows)), (0, 0)))
        ids, slots = run_ids(grid.starts, 0, len(padded)), grid.places.on_rows(np.arange(len(rows)))
        first, last = int(slots[start - low]), int(slots[-1])
        make_room_for_jit()
        matrix = function(self.state, padded, self.config, first, last + 1, segments=ids)
        return pd.DataFrame(np.asarray(matrix), index=self.names, columns=self.names)

    def scorer(self, function: str, size: int | None = None) -> BlockScorer:
        """The method's `function`, compiled on first use for blocks of `size` rows."""
        config = self.config.static().frozen()
        skips = config.takes_skip and function == "score"
        size = size or block_rows(config, len(self.centre))
        return BlockScorer(self._function(function), self.state, config, size, self.seconds, skips)

    def clean(self, table: Table, checked: bool = False) -> tuple[CleanRows, Grid]:
        """`table` on the model's grid, with counters as rates, and those rows filled and centred.

        Its times are refused if they do not suit the model, unless they have been `checked`.
        """
        if not checked:
            self.check_times(table.seconds, table.time_kind)
        values = coded_values(table, self.columns, set())
        grid = self.counters.rated(Grid.of(table, values, self.grid_timing, self.max_gap))
        return CleanRows(grid.values, self.centre, self.silences(), self.fill), grid

    def check_times(self, seconds: NDArray[np.float64] | None, kind: TimeKind | None) -> None:
        """Refuse times that are coarser than those of training, and report finer ones."""
        if seconds is None or kind is None:
            return
        if timing := self.grid_timing:
            timing.check(seconds, kind)
        elif self.columns.max_gap:
            warn_if_uneven(seconds, self.columns.max_gap)

    def silences(self) -> Silences:
        """A new count of missing cells."""
        return Silences(self.names, {**self.columns.held, **self.given.held})

    def runs(self, table: Table) -> tuple[CleanRows, Grid]:
        """`clean`, refusing or reporting runs that are too short to score."""
        rows, grid = self.clean(table)
        lengths, needed = np.diff(grid.starts, append=len(rows)), self.config.min_rows
        require_a_run(lengths.tolist(), needed, "Scoring")
        if (short := lengths < needed).any():
            short = grid.places.on_rows(np.repeat(short, lengths))
            warnings.warn(
                f"{short.sum():,} rows, the first at {table.index[short.argmax()]}, lie between "
                f"gaps in time in runs of under {needed} rows. They are not judged, and have no "
                "score, unless a reading is far out of range. A larger max-gap joins them.",
                stacklevel=4,
            )
        return rows, grid

    def fingerprint(self) -> str:
        """A hash of the model's arrays, by which a saved stream knows it."""
        return _fingerprint(self.centre, self.state)

    def save(self, path: PathLike) -> None:
        """Write the model to the folder `path`. A failure leaves any model there as it was."""
        metadata = {name: getattr(self, name) for name in _AS_THEY_ARE}
        metadata |= {"config": self.config.settings(), "columns": self.columns.stored()}
        metadata["timing"] = self.timing and dataclasses.asdict(self.timing)
        metadata |= {"counters": self.counters.stored(), "left_out": self.left_out}
        metadata["alarms"] = as_plain(self.memory)
        metadata |= {name: getattr(self, name).tolist() for name in _ARRAYS}
        if parts := self.config.parts():
            metadata |= {"parts": list(parts), "probe": self.config.probe(self.state).tolist()}
        save(path, self.state, metadata | dataclasses.asdict(self.rules))

    @classmethod
    def load(cls, path: PathLike, parts: Mapping[str, Any]) -> Self:
        """The model that `save` wrote to the folder `path`, with the user's `parts` that it had."""
        state, saved, as_written = read(path)
        if "method" not in saved:
            raise InputError(f"{path} holds no Detector. For a bare state, use tsad_common.load.")
        _require_parts(path, saved.get("parts", []), parts)
        if "fill" not in saved:  # format 1
            former = _fingerprint(np.array(saved["centre"]), as_written)
            saved |= {"fill": saved["centre"], "former_fingerprint": former}
        config = make_config(saved["method"], saved["preset"], saved["config"] | dict(parts))
        if "alarms" in saved:
            memory = from_plain(saved["alarms"], AlarmMemory)
        else:
            normal = np.subtract(saved["normal_range"], saved["centre"])
            memory = AlarmMemory.guessed(state, config, normal)
        model = cls(
            **{name: saved[name] for name in _AS_THEY_ARE},
            **{name: np.array(saved[name]) for name in _ARRAYS},  # type: ignore[arg-type]
            config=config,
            memory=memory,
            left_out=saved.get("left_out", []),
            state=jax.device_put(state),
            columns=Columns(**saved["columns"]),
            timing=Timing(**saved["timing"]) if saved.get("timing") else None,
            counters=Counters.of(saved.get("counters", [])),
            rules=AlarmRules(**{name: saved[name] for name in _RULES if name in saved}),
        )
        if "encoder" in parts:
            model._require_encoder(saved["probe"])
        return model

    def _require_encoder(self, probe: list[float]) -> None:
        other = InputError("The model was saved with another encoder. Give the one that it had.")
        try:
            gap = np.abs(np.subtract(self.config.probe(self.state), probe)).max()
        except (FlaxError, TypeError, ValueError) as error:  # its arrays do not fit this encoder
            raise other from error
        if not gap <= _PROBE_TOLERANCE * np.abs(probe).max():
            raise other

    def _function(self, name: str) -> Any:
        if name not in ("score", "explain", *self.config.extras):
            raise InputError(f"The method {self.method} has no {name}. See the methods' pages.")
        return getattr(method_module(self.method), name)


def _fingerprint(centre: NDArray[np.float64], state: Any) -> str:
    leaves = [centre, *jax.tree.leaves(state)]
    return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in leaves)).hexdigest()


def _require_parts(path: PathLike, needed: list[str], given: Mapping[str, Any]) -> None:
    if missing := [name for name in needed if given.get(name) is None]:
        call = ", ".join(f"{name}=..." for name in needed)
        raise InputError(
            f"The model at {path} was fitted with your own {listed(missing)}, and a saved model "
            f"holds no code. Open it in Python, with Detector.load(path, {call})."
        )
    if unknown := [name for name in given if name not in needed]:
        raise InputError(f"The model at {path} was not fitted with a {unknown[0]} of your own.")
