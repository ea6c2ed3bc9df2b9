"""Feature dicts to the arrays of a CSR matrix. This loop reads Python objects, under the GIL."""

from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
cimport cython
from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int64_t

from collections.abc import Mapping

import numpy as np

include "chain/names.pxi"

cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object number, void *clip) except? -1

cdef enum:
    UNSEEN = -1
    QUEUE = 32  # Names that are looked up together.
    # Copying a vocabulary into `Names` pays from one row of input for this many of its names.
    NAMES_PER_ROW = 50
    # Nesting recurses on the C stack, and a dict may hold itself.
    MAX_DEPTH = 32


cdef str text(name):
    if type(name) is str:
        return name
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
    cdef bint learn, keep_zeros
    cdef Names names  # None, or every name of the vocabulary that `spell` takes.
    cdef Name[QUEUE] queue
    cdef double[QUEUE] values
    cdef Py_ssize_t queued
    cdef int32_t[::1] indices
    cdef double[::1] data
    cdef Py_ssize_t size

    def __init__(self, dict vocabulary not None, bint learn, bint keep_zeros, Py_ssize_t rows):
        self.vocabulary, self.learn, self.keep_zeros = vocabulary, learn, keep_zeros
        self.indices, self.data = np.empty(rows, np.int32), np.empty(rows)
        if len(vocabulary) < NAMES_PER_ROW * rows:
            self.copy_vocabulary()

    cdef int copy_vocabulary(self) except -1:
        cdef Py_ssize_t cursor = 0, i
        cdef PyObject *key
        cdef PyObject *column
        cdef uint64_t[QUEUE] codes
        cdef bint more = True
        self.names = Names(len(self.vocabulary))
        while more:
            more = PyDict_Next(self.vocabulary, &cursor, &key, &column)
            if more and spell(&self.queue[self.queued], text(<object>key), None):
                self.queue[self.queued].column = self.checked(<object>key, <object>column)
                self.queued += 1
            if self.queued == QUEUE or not more:
                for i in range(self.hash_queue(codes)):
                    self.names.add(&self.queue[i], codes[i])
        return 0

    cdef inline int32_t checked(self, name, found) except -1:
        cdef Py_ssize_t column = -1
        if type(found) is int or isinstance(found, np.integer):
            column = PyNumber_AsSsize_t(found, NULL)
        if not 0 <= column < len(self.vocabulary):
            raise ValueError(f"vocabulary_ must give {name!r} a column, not {found!r}")
        if column >= INT32_MAX:
            raise ValueError(f"there are over {INT32_MAX} distinct features")
        return <int32_t>column

    cdef int32_t look_up(self, str name) except -2:
        if self.learn:
            return self.checked(name, self.vocabulary.setdefault(name, len(self.vocabulary)))
        found = self.vocabulary.get(name)
        return UNSEEN if found is None else self.checked(name, found)

    cdef inline Py_ssize_t hash_queue(self, uint64_t *codes) noexcept:
        """Hash the queued names and mark the queue as empty. Returns how many there were."""
        cdef Py_ssize_t i, count = self.queued
        for i in range(count):
            codes[i] = hash_of(&self.queue[i])
            self.names.prefetch_slot(codes[i])
        self.queued = 0
        return count

    cdef int flush(self) except -1:
        cdef uint64_t[QUEUE] codes
        cdef Py_ssize_t i, count = self.hash_queue(codes)
        cdef Name *name
        for i in range(count):
            self.names.prefetch_name(codes[i])
        for i in range(count):
            name = &self.queue[i]
            name.column = self.names.find(name, codes[i])
            if name.column == UNSEEN and self.learn:
                name.column = self.look_up((<char *>name.words)[:name.size].decode("utf-8"))
                self.names.add(name, codes[i])
            self.append(name.column, self.values[i])
        return 0

    cdef inline int add(self, str key, str value, double number) except -1:
        """Give the feature `key`, or `key:value`, this number."""
        if self.names is not None and spell(&self.queue[self.queued], key, value):
            self.values[self.queued] = number
            self.queued += 1
            return self.flush() if self.queued == QUEUE else 0
        self.flush()
        return self.append(self.look_up(key if value is None else key + ":" + value), number)

    cdef int reserve(self, Py_ssize_t capacity) except -1:
        cdef int32_t[::1] indices = np.empty(capacity, np.int32)
        cdef double[::1] data = np.empty(capacity)
        indices[:self.size] = self.indices[:self.size]
        data[:self.size] = self.data[:self.size]
        self.indices, self.data = indices, data
        return 0

    cdef inline int append(self, int32_t column, double value) except -1:
        if column != UNSEEN and (value != 0 or self.keep_zeros):
            if self.size == self.indices.shape[0]:
                self.reserve(4 * self.size)
            self.indices[self.size], self.data[self.size] = column, value
            self.size += 1
        return 0

    cdef int add_value(self, str name, value, int depth) except -1:
        cdef double number
        if type(value) is not bool and type(value) is not float and type(value) is not int:
            if isinstance(value, (str, bytes)):
                return self.add(name, text(value), 1)
            if isinstance(value, (list, tuple, set, frozenset, Mapping)):
                return self.add_group(name + ":", value, depth + 1)
            if isinstance(value, np.complexfloating):
                value = complex(value)  # numpy would drop the imaginary part, and Python refuses.
        try:
            number = value
        except (TypeError, OverflowError):
            raise ValueError(
                f"feature {name!r} is {value!r}, but must be a string, a real number, a bool, "
                "a dict or a list of strings"
            ) from None
        if not isfinite(number):
            raise ValueError(f"feature {name!r} is {'NaN' if number != number else 'infinity'}")
        return self.add(name, None, number)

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
            self.add(prefix + text(name) if prefix else text(name), None, 1)
        return 0

    cdef int add_position(self, features) except -1:
        cdef Py_ssize_t cursor = 0
        cdef PyObject *key_pointer
        cdef PyObject *value_pointer
        if type(features) is not dict:
            return self.add_group("", features, 0)
        while PyDict_Next(features, &cursor, &key_pointer, &value_pointer):
            key, value = <object>key_pointer, <object>value_pointer
            name = <str>key if type(key) is str else text(key)
            if type(value) is str:
                self.add(name, <str>value, 1)
            else:
                self.add_value(name, value, 0)
        return 0


def encode(list sequences not None, dict vocabulary not None, bint learn, bint keep_zeros):
    """data, indices and indptr, with a row for each position. `learn` adds to `vocabulary`."""
    cdef int64_t[::1] indptr = np.zeros(sum(map(len, sequences)) + 1, np.int64)
    cdef Encoder encoder = Encoder(vocabulary, learn, keep_zeros, indptr.shape[0])
    cdef Py_ssize_t i, t, row = 0
    for i, sequence in enumerate(sequences):
        for t, features in enumerate(sequence):
            try:
                encoder.add_position(features)
                encoder.flush()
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
