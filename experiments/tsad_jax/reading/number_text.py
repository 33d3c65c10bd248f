"""Numbers as people write them: with either decimal mark, thousands separators and a unit."""

import dataclasses
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from tsad_common.errors import InputError

_SPACES = " '\u2019\u00a0\u202f\u2009"
_UNIT = r"[cm]m ?H2O|(?:[^\W\d_]|[%°‰$€£¥℃℉/])[^\d_]{0,11}(?:[-^]?[23](?:/[^\W\d_]+)?|1/\w+)?"
_WRITTEN = re.compile(
    rf"([-+\u2212]?)([$€£¥]?) ?((?:\d|[.,]\d)(?:[\d.,{_SPACES}]*[\d.])?)([eE][-+]?\d+)?"
    rf"\s*({_UNIT})?"
)
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}{_SPACES}])(\d{{2,3}}\2)*\d{{3}})([{mark}]\d*)?"
    )
    for mark, other in (".,", ",.")
}
_LONGEST = 400  # characters; a double needs no more
_CURE = "Say which marks decimals, with --decimal . or --decimal , (in Python, Columns(decimal=))."


class Written(NamedTuple):
    """A cell's value under each decimal mark that it can be read with, and its unit."""

    values: dict[str, float]
    unit: str

    @property
    def mark(self) -> str | None:
        """The decimal mark, if only one fits."""
        return next(iter(self.values)) if len(self.values) == 1 else None


def written_number(cell: str) -> Written | None:
    """The number in a trimmed cell, if it holds one."""
    if len(cell) > _LONGEST or not (found := _WRITTEN.fullmatch(cell)):
        return None
    sign, currency, digits, exponent, unit = found.groups("")
    values = {}
    for mark, form in _DIGITS.items():
        if form.fullmatch(digits):
            plain = re.sub(rf"[^\d{mark}]", "", digits).replace(mark, ".")
            values[mark] = float(sign.replace("\u2212", "-") + plain + exponent)
    return Written(values, currency + unit) if values else None


@dataclasses.dataclass
class DecimalMarks:
    """What the cells of one source have shown of their decimal mark.

    A cell such as 1,234 shows nothing. It is read by the mark of its own column, or else by that
    of the other columns, or else by the usual one.

    Attributes:
        given: The mark that the user named.
        commas_usual: Whether a lone comma marks decimals, as it does between semicolons.
    """

    given: str | None = None
    commas_usual: bool = False
    _shown: dict[object, str] = dataclasses.field(default_factory=dict)
    _assumed: str | None = None

    def notice(self, column: object, numbers: Iterable[Written | None]) -> None:
        """Take note of the first of `numbers` that shows a mark."""
        if mark := next((number.mark for number in numbers if number and number.mark), None):
            self._shown.setdefault(column, mark)
        if self._assumed and self._shown and self._assumed not in self._shown.values():
            raise InputError(f"A comma or point in the numbers may separate thousands. {_CURE}")

    def assume(self, mark: str) -> None:
        """Take note that numbers which show no mark were read with this one."""
        if not self.given:
            if mark == "," != self._assumed:
                message = "Commas in numbers such as 1,234 are taken to mark decimals."
                warnings.warn(
                    f"{message} If they separate thousands, say --decimal .", stacklevel=2
                )
            self._assumed = mark

    @property
    def common(self) -> str | None:
        """The mark of the whole source, if it is known."""
        marks = set(self._shown.values())
        return self.given or (marks.pop() if len(marks) == 1 else None)

    def value(self, column: object, number: Written, cell: str) -> float:
        """The value of `number`. Raises `ValueError` if that is in doubt."""
        if number.values.get(".") == number.values.get(","):
            return number.values["."]
        mark = self.given or self._shown.get(column) or self.common
        if not mark and not self._shown and ("." in cell or self.commas_usual):
            self.assume(mark := "." if "." in cell else ",")
        if mark not in number.values:
            raise ValueError(f"has a comma or point that may separate thousands. {_CURE[:-1]}")
        return number.values[mark]
