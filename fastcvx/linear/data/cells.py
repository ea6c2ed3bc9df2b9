"""What one cell of a table holds, and which columns of text are not categories."""

import decimal
import math
import numbers
import re
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from fastcvx._checks import RowError, bad_entry

PLAIN_TYPES = frozenset([float, int, bool, np.float64, np.int64])
# What people and programs write in place of a number that they lack, in lower case.
MARKS = frozenset(
    [
        *("", "na", "n/a", "n.a.", "<na>", "nan", "null", "none", "nil", "missing", "unknown"),
        *("?", ".", "-", "--", "–", "—", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"),
    ]
)
# A scale such as 0.5, 1, 1.5 has at most this many steps. More distinct fractions are measurements.
MOST_STEPS = 20
# A column of words that repeats none in more rows than this names the rows.
MOST_NAMES = 1000

# A number as a spreadsheet shows it: with a currency, groups of digits, either decimal sign or %.
_NUMERAL = re.compile(
    r"[-+−]?[$€£¥]? ?[-+−]?(?:inf|(?=[.,]?\d)(?:\d{1,3}(?:[,.'’\s]\d{3})+|\d*)"
    r"(?:[.,]\d*)?(?:e[-+]?\d+)?)\s?[%$€£¥]?"
)
# A fraction, or a unit that makes a numeral an amount and no code.
_FRACTION = re.compile(r"[.,]\d|e-|[%$€£¥]")


def is_missing(value: Any) -> bool:
    """pandas' NA compares as NA, and NaN and NaT are unequal to themselves."""
    return value is None or str(value == value) in ("False", "<NA>")


def is_number(value: Any) -> bool:
    real = isinstance(value, float | int | numbers.Real | decimal.Decimal | np.bool_)
    return real and not isinstance(value, np.timedelta64)


def parsed(text: str) -> int | float | None:
    """The number that `text` spells, if any."""
    is_whole = text.isdigit() and len(text) < sys.float_info.max_10_exp
    try:
        return int(text) if is_whole else float(text)
    except ValueError:
        return None


def as_number(value: Any) -> float | None:
    """A cell of a column of numbers: NaN if it is missing, and None if it is no number."""
    number: Any = parsed(value) if isinstance(value, str) else value
    if is_number(number):
        return float(number)
    return math.nan if is_missing(value) else None


def not_finite(value: float, place: Any) -> RowError:
    advice = ", unless the model is fitted with missing='indicator'" * math.isnan(value)
    return bad_entry("X", place, value, f"a finite number{advice}")


def not_a_number(value: Any, place: Any) -> RowError:
    if not isinstance(value, Hashable):
        return not_one_value(value, place)
    advice = "convert the column, or list it in categorical_features for the fit"
    return RowError("X", place, f"is {value!r:.80}, but must be a number: {advice}")


def not_one_value(value: Any, place: Any) -> RowError:
    return RowError("X", place, f"is {value!r:.80}, but must be one value")


def spelling(value: Any) -> str:
    """A level as text, which is the same for 2 and 2.0."""
    whole = isinstance(value, float | np.floating) and value.is_integer()
    return str(int(value) if whole else value)


def check_words(words: Any, rows: int, column: str) -> None:
    """Refuse the distinct `words` of so many `rows` if they are unlikely to be categories."""
    keep = "give it a category dtype or list it in categorical_features"
    if (example := _misread(words)) is not None:
        raise ValueError(
            f"{column} holds text such as {example}, which looks like numbers that were read "
            f"badly: convert it to numbers, with NaN where one is missing, or, if its values are "
            f"categories, {keep}"
        )
    if len(words) == rows > MOST_NAMES:
        raise ValueError(
            f"{column} holds another text in each of its {rows:,} rows, such as {words[0]!r:.80}, "
            f"so it looks like an identifier: drop it or, if its values are categories, {keep}"
        )


def _misread(words: Any) -> str | None:
    """An example, if `words` are numbers beside marks for a missing one, or many with fractions."""
    mark = number = fraction = None
    for word in words:
        if word.isdigit():
            number = number or word
        elif (bare := word.strip().lower()) in MARKS:
            mark = word
        elif not _NUMERAL.fullmatch(bare):
            return None
        else:
            number, fraction = number or word, fraction or (_FRACTION.search(bare) and word)
    if number and mark is not None:
        return f"{number!r} and {mark!r}"
    return repr(fraction) if fraction and len(words) > MOST_STEPS else None
