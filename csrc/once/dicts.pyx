"""Feature dicts to the arrays of a CSR matrix. This loop reads Python objects, under the GIL."""

from cpython.dict cimport PyDict_GetItemWithError, PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
cimport cython
from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int32_t, int64_t

from collections.abc import Mapping

import numpy as np

cdef enum:
    UNSEEN = -1
    # Nesting recurses on the C stack, and a dict may hold itself.
    MAX_DEPTH = 32


cdef str text(name):
    if isinstance(name, bytes):
        return name.decode("utf-8", "surrogateescape")
    if isinstance(name, str):
        return str.__str__(name)
    if isinstance(name, (int, np.integer)):
        return str(int(name))
    raise ValueError(f"a feature name must be a string, not {name!r}")


@cython.final
cdef class Encoder:
    cdef dict vocabulary
    cdef bint learn
    # key -> string value -> column. Strings keep their hashes, so this spares building and
    # hashing the full name of most features.
    cdef dict seen
    cdef int32_t[::1] indices
    cdef double[::1] data
    cdef Py_ssize_t size

    def __init__(self, dict vocabulary not None, bint learn):
        self.vocabulary, self.learn, self.seen = vocabulary, learn, {}
        self.indices, self.data, self.size = np.empty(256, np.int32), np.empty(256), 0

    cdef object column(self, str name):
        found = self.vocabulary.get(name)
        if found is not None:
            return found
        if not self.learn:
            return UNSEEN
        if len(self.vocabulary) == INT32_MAX:
            raise ValueError(f"there are over {INT32_MAX} distinct features")
        found = self.vocabulary[name] = len(self.vocabulary)
        return found

    cdef int reserve(self, Py_ssize_t capacity) except -1:
        cdef int32_t[::1] indices = np.empty(capacity, np.int32)
        cdef double[::1] data = np.empty(capacity)
        indices[:self.size] = self.indices[:self.size]
        data[:self.size] = self.data[:self.size]
        self.indices, self.data = indices, data
        return 0

    cdef inline int append(self, int32_t column, double value) except -1:
        if column != UNSEEN and value != 0:
            if self.size == self.indices.shape[0]:
                self.reserve(2 * self.size)
            self.indices[self.size], self.data[self.size] = column, value
            self.size += 1
        return 0

    cdef int add_string(self, key, value) except -1:
        cdef PyObject *found = PyDict_GetItemWithError(self.seen, key)
        columns = <object>found if found != NULL else self.seen.setdefault(key, {})
        found = PyDict_GetItemWithError(columns, value)
        if found != NULL:
            return self.append(<object>found, 1)
        column = columns[value] = self.column(key + ":" + value)
        return self.append(column, 1)

    cdef int add_value(self, str name, value, int depth) except -1:
        cdef double number
        if not isinstance(value, (float, int)):
            if isinstance(value, (str, bytes)):
                return self.add_string(name, text(value))
            if isinstance(value, (list, tuple, set, frozenset, Mapping)):
                return self.add_group(name + ":", value, depth + 1)
        try:
            if type(value) is not float and isinstance(value, np.complexfloating):
                raise TypeError
            number = value
        except (TypeError, OverflowError):
            raise ValueError(
                f"feature {name!r} is {value!r}, but must be a string, a real number, a bool, "
                "a dict or a list of strings"
            ) from None
        if not isfinite(number):
            raise ValueError(f"feature {name!r} is {'NaN' if number != number else 'infinity'}")
        return self.append(self.column(name), number)

    cdef int add_group(self, str prefix, group, int depth) except -1:
        if depth > MAX_DEPTH:
            raise ValueError(f"features are nested more than {MAX_DEPTH} deep")
        if not isinstance(group, (list, tuple, set, frozenset)):
            if not isinstance(group, Mapping):
                raise ValueError(f"a feature dict or a list of strings is needed, not {group!r}")
            for key, value in group.items():
                self.add_value(prefix + text(key), value, depth)
            return 0
        for name in group:
            if not isinstance(name, (str, bytes)):
                raise ValueError(f"a list of features must hold strings, not {name!r}")
        if not isinstance(group, (list, tuple)):
            # The order of a set changes from run to run, and that of the columns must not.
            group = sorted(group, key=text)
        for name in group:
            self.append(self.column(prefix + text(name)), 1)
        return 0

    cdef int add_position(self, features) except -1:
        cdef Py_ssize_t cursor = 0
        cdef PyObject *key_pointer
        cdef PyObject *value_pointer
        if type(features) is not dict:
            return self.add_group("", features, 0)
        while PyDict_Next(features, &cursor, &key_pointer, &value_pointer):
            key, value = <object>key_pointer, <object>value_pointer
            if type(key) is not str:
                key = text(key)
            if type(value) is str:
                self.add_string(key, value)
            else:
                self.add_value(key, value, 0)
        return 0


def encode(list sequences not None, dict vocabulary not None, bint learn):
    """data, indices and indptr, with a row for each position. `learn` adds to `vocabulary`."""
    cdef Encoder encoder = Encoder(vocabulary, learn)
    cdef int64_t[::1] indptr = np.zeros(sum(map(len, sequences)) + 1, np.int64)
    cdef Py_ssize_t i, t, row = 0
    for i, sequence in enumerate(sequences):
        for t, features in enumerate(sequence):
            try:
                encoder.add_position(features)
            except ValueError as error:
                raise ValueError(f"X[{i}][{t}]: {error}") from None
            row += 1
            with cython.boundscheck(True):
                indptr[row] = encoder.size
            if row % 1024 == 0:
                PyErr_CheckSignals()
    return (
        np.asarray(encoder.data)[:encoder.size],
        np.asarray(encoder.indices)[:encoder.size],
        np.asarray(indptr),
    )
