"""Saved models: a zip of ``.npy`` arrays with a JSON description, which runs no code on loading.

docs/saving.md defines the format. Every later release must open what an earlier one wrote, so the
names in the tables below are never removed or given a new meaning.
"""

import contextlib
import datetime
import decimal
import errno
import fractions
import functools
import inspect
import json
import math
import os
import shutil
import uuid
import zipfile
import zoneinfo
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse
from sklearn import model_selection
from sklearn.utils.validation import check_is_fitted

from fastcvx._config import __version__
from fastcvx._core import forks
from fastcvx.solvers.result import Result

FORMAT, VERSION = "fastcvx", 2

_COMMON = ("classes_", "coef_", "intercept_", "n_features_in_", "n_iter_", "result_")
_LINEAR = (*_COMMON, "_table_", "_offset_")
_SEARCH = (
    "C_",
    "l1_ratio_",
    "Cs_",
    "l1_ratios_",
    "scores_",
    "coefs_paths_",
    "C_1se_",
    "fold_weights_",
)
_CHAIN = (
    *("transition_", "start_", "end_", "allowed_"),
    *("vocabulary_", "text_labels_", "feature_map_"),
)
# Each estimator's module, and the fitted attributes that its files must hold.
_ESTIMATORS = {
    "LogisticRegression": ("linear.logistic", _LINEAR),
    "LogisticRegressionCV": ("linear.cross_validation", _LINEAR + _SEARCH),
    "LinearSVC": ("linear.svc", _LINEAR),
    "ChainSVM": ("chain.svm", _COMMON + _CHAIN),
    "ChainCRF": ("chain.crf", _COMMON + _CHAIN),
}
_OPTIONAL = ("feature_names_in_",)
_RESULT = (
    *("x", "fun", "gap", "success", "message", "nit", "history"),
    *("passes", "separating_columns", "n_fallbacks", "fallback_sequences"),
)
_SPLITTERS = (
    *("KFold", "GroupKFold", "StratifiedKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
    *("ShuffleSplit", "GroupShuffleSplit", "StratifiedShuffleSplit", "PredefinedSplit"),
    *("RepeatedKFold", "RepeatedStratifiedKFold"),
    *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
)
# Stands for a `result_.x` that only repeats the weights, and would double the file.
_WEIGHTS = "weights"
_PLAIN = {type(None), bool, int, str}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to `path`. A save that fails or is killed leaves the old file whole.

    Parameters
    ----------
    model : LogisticRegression, LogisticRegressionCV, LinearSVC, ChainSVM or ChainCRF
    path : str or path
        Used as given: no suffix is added.

    Raises
    ------
    ValueError
        If the model holds something that is code, such as a `feature_map` or a callable scorer.
    """
    name = type(model).__name__
    if name not in _ESTIMATORS or type(model) is not _estimator(name):
        raise _refusal("model", model)
    check_is_fitted(model, "coef_")
    fields = [*_ESTIMATORS[name][1], *(field for field in _OPTIONAL if hasattr(model, field))]
    fitted = {field: getattr(model, field) for field in fields}
    if _repeats_weights(model):
        fitted["result_"] = Result(model.result_, x=_WEIGHTS)
    arrays: dict[str, Any] = {}
    description = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "estimator": name,
        "settings": {k: _encode(v, k, arrays) for k, v in model.get_params(deep=False).items()},
        "fitted": {field: _encode(value, field, arrays) for field, value in fitted.items()},
    }
    text = json.dumps(description, ensure_ascii=False, separators=(",", ":"))
    arrays["model"] = np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)
    _replace(Path(path).resolve(), arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or has a newer format.
    """
    with open(os.fspath(path), "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                read = functools.cache(functools.partial(_read_array, archive, file.seek(0, 2)))
                description = json.loads(read("model").tobytes().decode("utf-8", "surrogatepass"))
                if description["format"] != FORMAT:
                    raise ValueError(f"its format is {description['format']!r:.40}")
                if description["version"] <= VERSION:
                    return _build(description, read)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # zipfile, json and numpy each fail in many ways on bad bytes.
            raise ValueError(
                f"{os.fspath(path)!r} is not a model saved by fastcvx, or is truncated or damaged "
                f"({type(error).__name__}: {error!s:.200})"
            ) from error
    raise ValueError(
        f"{os.fspath(path)!r} has format version {description['version']}, from fastcvx "
        f"{description.get('written_by')!s:.20}, but fastcvx {__version__} reads only up to "
        f"version {VERSION}: upgrade fastcvx"
    )


def _estimator(name: str) -> Any:
    return getattr(forks.load(f"fastcvx.{_ESTIMATORS[name][0]}"), name)


def _flat_weights(model: Any) -> Any:
    """A linear model's weights as its ``result_.x`` lists them."""
    return np.column_stack([model.coef_, model.intercept_][: 1 + bool(model.fit_intercept)]).ravel()


def _repeats_weights(model: Any) -> bool:
    if hasattr(model, "transition_") or type(model.result_) is not Result:
        return False
    with contextlib.suppress(ValueError):  # Users may set attributes of shapes that do not stack.
        return np.array_equal(model.result_.get("x", ()), _flat_weights(model))
    return False


def _refusal(place: str, value: Any) -> ValueError:
    return ValueError(
        f"{place} holds a {type(value).__name__}, which a file without code cannot store: save "
        "this model with skops or pickle"
    )


def _replace(path: Path, arrays: dict[str, Any]) -> None:
    """Write beside `path`, and rename only once every byte is on the disk."""
    if path.exists() and not path.is_file():
        raise ValueError(f"path {str(path)!r} is not a regular file")
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", str(path.parent))
    draft = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _read_array(archive: zipfile.ZipFile, file_size: int, name: str) -> Any:
    """One member, if the file is large enough to hold what its header claims."""
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type != zipfile.ZIP_STORED or member.file_size > file_size:
        raise ValueError(f"{member.filename} is compressed, or larger than the file")
    with archive.open(member) as stream:
        short = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(
            stream
        )
        if math.prod(shape) * dtype.itemsize != member.file_size - stream.tell():
            raise ValueError(f"{member.filename} does not hold an array of shape {shape}")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _build(description: dict[str, Any], read: Callable[[str], Any]) -> Any:
    name, fitted = description["estimator"], description["fitted"]
    state = {key: _decode(value, read) for key, value in description["settings"].items()}
    model, fields = _estimator(name)(**state), _ESTIMATORS[name][1]
    state |= {
        field: _decode(fitted[field], read) for field in fields + _OPTIONAL if field in fitted
    }
    model.__setstate__(state)  # This upgrades a model of an earlier format, as it does a pickle.
    if absent := set(fields) - set(vars(model)):
        raise ValueError(f"it lacks {min(absent)}")
    if type(model.result_) is Result and isinstance(model.result_.get("x"), str):
        model.result_.x = _flat_weights(model)
    return model


def _encode(value: Any, place: str, arrays: dict[str, Any]) -> Any:
    """`value` as JSON: itself, a list, or ``{tag: parts}``. Its arrays are added to `arrays`."""
    kind = type(value)
    if kind in _PLAIN or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        plain = set(map(type, value)) <= _PLAIN
        return value if plain else [_encode(item, place, arrays) for item in value]
    if kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}
    tag = _tag(value)
    if tag not in _TYPES:
        raise _refusal(place, value)
    return {tag: _encode(list(_TYPES[tag][0](value)), place, arrays)}


def _decode(value: Any, read: Callable[[str], Any]) -> Any:
    if type(value) is list:
        return value if set(map(type, value)) <= _PLAIN else [_decode(item, read) for item in value]
    if type(value) is not dict:
        return value
    [(tag, parts)] = value.items()
    return read(parts) if tag == "array" else _TYPES[tag][1](*_decode(parts, read))


def _tag(value: Any) -> str | None:
    """The entry of `_TYPES` for `value`. A subclass, such as an enum, would not come back whole."""
    package, name = type(value).__module__.partition(".")[0], type(value).__name__
    if type(value) is Result:
        return "result"
    if isinstance(value, Mapping):
        return "dict"
    if package == "numpy" and isinstance(value, np.generic):
        return "scalar"
    if type(value) is np.ndarray:
        return {"O": "objects", "T": "strings"}.get(value.dtype.kind)
    if package == "scipy" and sparse.issparse(value):
        return "sparse"
    if package == "sklearn" and name in _SPLITTERS:
        return "splitter"
    if type(value) in (np.random.RandomState, np.random.Generator):
        return name if _random_state(value)["bit_generator"] in _BIT_GENERATORS else None
    return name if package in ("builtins", "datetime") else f"{package}.{name}"


def _attributes(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _sparse_parts(matrix: Any) -> list[Any]:
    matrix = matrix.tocsc()
    return [list(matrix.shape), matrix.data, matrix.indices, matrix.indptr]


def _sparse(shape: list[int], *arrays: Any) -> Any:
    matrix = sparse.csc_array(arrays, shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


def _splitter_parts(splitter: Any) -> list[Any]:
    held = vars(splitter) | getattr(splitter, "cvargs", {})
    names = inspect.signature(type(splitter)).parameters
    return [type(splitter).__name__, {name: held[name] for name in names}]


def _splitter(name: str, settings: dict[str, Any]) -> Any:
    if name not in _SPLITTERS:
        raise ValueError(f"{name!r} is not a splitter")
    return getattr(model_selection, name)(**settings)


def _random_state(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def _bits(state: dict[str, Any]) -> Any:
    # numpy indexes MT19937's table by `pos` without a check.
    if not 0 <= state["state"].get("pos", 0) <= 624:
        raise ValueError("the state of random_state is out of range")
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state
    return bits


def _legacy_generator(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bits(state))
    generator.set_state(state)
    return generator


def _pandas(name: str) -> Any:
    """Only a file with values of pandas' types needs pandas."""
    return getattr(forks.load("pandas"), name)


def _timestamp(utc: np.datetime64, zone: Any) -> Any:
    moment = _pandas("Timestamp")(utc)
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


_BIT_GENERATORS = {"MT19937": np.random.MT19937, "PCG64": np.random.PCG64}
_DAY, _CLOCK = ("year", "month", "day"), ("hour", "minute", "second", "microsecond", "tzinfo")
# For each tag, how a value is taken apart and how it is put together again.
_TYPES: dict[str | None, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "float": (lambda v: [repr(v)], float),
    "bytes": (lambda v: [v.hex()], bytes.fromhex),
    "tuple": (list, lambda *items: items),
    "set": (list, lambda *items: set(items)),
    "frozenset": (list, lambda *items: frozenset(items)),
    "range": (_attributes("start", "stop", "step"), range),
    "dict": (lambda v: [list(v), list(v.values())], lambda k, v: dict(zip(k, v, strict=True))),
    "scalar": (lambda v: [np.asarray(v)], lambda array: array[()]),
    "objects": (
        lambda v: [list(v.shape), v.ravel().tolist()],
        lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
    ),
    "strings": (lambda v: [v.astype(object)], lambda v: v.astype(np.dtypes.StringDType())),
    "sparse": (_sparse_parts, _sparse),
    "result": (lambda v: [{key: v[key] for key in _RESULT if key in v}], Result),
    "splitter": (_splitter_parts, _splitter),
    "RandomState": (lambda v: [_random_state(v)], _legacy_generator),
    "Generator": (lambda v: [_random_state(v)], lambda state: np.random.Generator(_bits(state))),
    "date": (_attributes(*_DAY), datetime.date),
    "time": (_attributes(*_CLOCK), datetime.time),
    "datetime": (
        _attributes("fold", *_DAY, *_CLOCK),
        lambda fold, *parts: datetime.datetime(*parts).replace(fold=fold),
    ),
    "timedelta": (_attributes("days", "seconds", "microseconds"), datetime.timedelta),
    "timezone": (lambda v: [v.utcoffset(None)], datetime.timezone),
    "zoneinfo.ZoneInfo": (_attributes("key"), zoneinfo.ZoneInfo),
    "decimal.Decimal": (lambda v: [str(v)], decimal.Decimal),
    "fractions.Fraction": (
        _attributes("numerator", "denominator"),
        lambda top, bottom: fractions.Fraction(int(top), int(bottom)),
    ),
    "uuid.UUID": (_attributes("hex"), uuid.UUID),
    "fastcvx.Schema": (
        _attributes("inputs", "names", "levels", "means", "marked", "closed"),
        lambda *parts: forks.load("fastcvx.linear.data.schema").Schema(*parts),
    ),
    "fastcvx.Levels": (
        _attributes("values", "holes"),
        lambda *parts: forks.load("fastcvx.linear.data.levels").Levels(*parts),
    ),
    "pandas.Index": (lambda v: [v.tolist()], lambda items: _pandas("Index")(items)),
    "pandas.Series": (lambda v: [v.tolist(), v.index.tolist()], lambda *v: _pandas("Series")(*v)),
    "pandas.Timestamp": (lambda v: [v.to_datetime64(), v.tzinfo], _timestamp),
    "pandas.Timedelta": (lambda v: [v.to_timedelta64()], lambda v: _pandas("Timedelta")(v)),
    "pandas.Interval": (_attributes("left", "right", "closed"), lambda *v: _pandas("Interval")(*v)),
    "pandas.Period": (
        _attributes("ordinal", "freqstr"),
        lambda ordinal, freq: _pandas("Period")(ordinal=ordinal, freq=freq),
    ),
}
