"""How a linear estimator reads X, and what it remembers of its columns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcvx._checks import RowError
from fastcvx._core import threads
from fastcvx._estimator import all_or_nothing
from fastcvx._row_order import check_row_order
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.data.chunked.matrix import ChunkedMatrix, is_dask
from fastcvx.linear.data.frames import library_of
from fastcvx.linear.data.inputs import Targets, check_class_count, check_targets
from fastcvx.linear.data.learning import Options, learn
from fastcvx.linear.data.records import FEW_ROWS, as_records, by_name, read_cells
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.schema import ColumnError, Schema, is_position, named
from fastcvx.linear.data.tables import as_table, encode, read_table


class Reader(BaseEstimator):
    """An estimator that reads X by its `categorical_features` and `missing`."""

    categorical_features: Any = "from_dtype"
    missing: str = "error"
    penalty_factor: Any = None
    bounds: Any = None
    n_jobs: int | None = None
    n_features_in_: int
    # The schema, unless X was numbers that are taken as they are; and whether there was an offset.
    _table_: Schema | None = None
    _offset_ = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing == "indicator"
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "missing" in state else self._upgraded(state))

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        """The attributes of a model of format 1, or a pickle of its time, with their meaning."""
        added = {"_table_": None, "_offset_": False} if "coef_" in state else {}
        for base in reversed(type(self).__mro__):
            added |= getattr(vars(base).get("__init__"), "__kwdefaults__", None) or {}
        return added | state

    @property
    def categories_(self) -> dict[Any, NDArray[Any]]:
        """The levels of each categorical column, by its name or else its position."""
        return self._schema.categories

    @property
    def coef_names_(self) -> NDArray[Any]:
        """The name of each column of `coef_`."""
        return self._schema.coef_names

    @property
    def _names(self) -> NDArray[Any] | None:
        return getattr(self, "feature_names_in_", None)

    @property
    def _schema(self) -> Schema:
        """What the last fit, or `_read`, learnt of X's columns."""
        if self._table_ is not None:
            return self._table_
        if not hasattr(self, "n_features_in_"):
            check_is_fitted(self, "coef_")  # Users may set the weights of a model themselves.
            return Schema(np.shape(vars(self)["coef_"])[-1], self._names)
        return Schema(self.n_features_in_, self._names)

    def _record(self, schema: Schema, offset: Any) -> None:
        self._table_ = None if schema.is_plain else schema
        self._offset_ = offset is not None and not (np.isscalar(offset) and offset == 0)

    def _hold(self, references: Indices) -> None:
        """Note the columns of `coef_` that were reference levels, which rule out unseen ones."""
        if len(references):
            closed = self._schema.starts.searchsorted(references)
            self._table_ = replace(self._schema, closed=tuple(closed.tolist()))

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit on the estimator's threads, which is undone if it fails and names a bad cell."""
        with all_or_nothing(self), threads.using(self.n_jobs):
            try:
                yield
            except RowError as error:
                raise named(error, self._names) from None
            except ColumnError as error:
                column, problem = error.args
                place = int(self._schema.sources[column])
                name = place if self._names is None else self._names[place]
                raise ValueError(str(ColumnError(name, problem))) from None

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        class_weight: Any,
        offset: Any,
        schema: Schema | None = None,
    ) -> tuple[Rows, Targets]:
        """The checked arguments of a fit in memory.

        Unless X is to be read by a given `schema`, its own is learnt and recorded as `_schema`.
        """
        given = self._checked(X, reset=schema is None)
        if schema is None:
            table = read_table(given, (options := self._options()).listed, infer=True)
        check_row_order(X=X, y=y, sample_weight=sample_weight, offset=offset)
        targets = check_targets(given.shape, y, sample_weight, class_weight, offset)
        if schema is not None:
            return Rows(encode(given, schema)), targets
        matrix, schema = learn(table, targets.weights, options)
        check_class_count(targets.classes.labels, *matrix.shape)
        self._record(schema, offset)
        return Rows(matrix), targets

    def _options(self) -> Options:
        asked = self.categorical_features, self.missing
        return Options.checked(self.n_features_in_, self._names, *asked)

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """``as_table(X)``, whose width and names are recorded or checked."""
        if is_dask(X):
            raise ValueError(
                "X is a Dask collection, but paths, cross-validation and LinearSVC fit only data "
                "in memory: pass X.compute(), or use LogisticRegression"
            )
        table = as_table(X)
        self._check_header(X, table.shape[1], reset)
        return table

    def _check_header(self, X: Any, columns: int, reset: bool) -> None:
        library, known = library_of(X), self._names
        names = None if library is None else library.names(X)
        # scikit-learn's check costs more than a small prediction, so it gets only the hard cases.
        if names is None:
            settled = known is None and (type(X) is np.ndarray or sp.issparse(X))
        elif reset:
            settled = set(map(type, names)) == {str} and len(set(names)) == len(names)
        else:
            settled = known is not None and names == np.asarray(known).tolist()
            # Older scikit-learn sees the names of pandas frames only.
            if not settled and known is not None and not hasattr(X, "iloc"):
                raise ValueError(
                    f"X has the columns {names!r:.200}, but needs those of the fit in the same "
                    f"order: {list(known)!r:.200}"
                )
        if not settled or not (reset or columns == getattr(self, "n_features_in_", columns)):
            if names is not None and len(set(names)) < columns:
                X = np.empty((0, columns))  # Names that repeat are no names.
            validate_data(self, X, skip_check_array=True, reset=reset)
            if reset and names is not None:
                self._check_positions(names)
        elif reset:
            self.n_features_in_ = columns
            if names is not None:
                self.feature_names_in_ = np.array(names, dtype=object)

    def _check_positions(self, names: list[Any]) -> None:
        """An integer in a setting is a position, so it must not be the name of another column."""
        moved = {name for place, name in enumerate(names) if name != place}
        for setting in ("categorical_features", "penalty_factor", "bounds"):
            given = getattr(self, setting)
            has_keys = isinstance(given, Mapping) or setting == "categorical_features"
            for key in given if has_keys and np.iterable(given) else ():
                if is_position(key) and key in moved:
                    raise ValueError(
                        f"{setting} names {key}, which is one column's position and another's "
                        f"name: pass X.rename(columns=str), and '{key}' for the name"
                    )

    def _chunked(self, X: Any, schema: Schema | None) -> ChunkedMatrix:
        """X in chunks that are read by `schema`. Without one, its width and names are recorded."""
        matrix = ChunkedMatrix(X)
        self._check_header(matrix.header, matrix.columns, schema is None)
        matrix.schema = schema or Schema(matrix.columns, self._names)
        return matrix

    def _matrix(self, X: Any) -> Any:
        """X to predict from, with the columns of `coef_`. An array of integers keeps its dtype."""
        if (records := as_records(X)) is not None:
            schema = self._schema
            return read_cells(by_name(records, schema), schema)
        table = self._checked(X, reset=False)
        if self._table_ is None:
            is_ready = type(table) is np.ndarray and table.dtype.kind in "biuf"
            return table if is_ready else read_table(table).numbers
        if self._table_.levels and table.shape[0] <= FEW_ROWS and not sp.issparse(table):
            library = library_of(table)
            return read_cells(library.rows(table) if library else table.tolist(), self._table_)
        return encode(table, self._table_)
