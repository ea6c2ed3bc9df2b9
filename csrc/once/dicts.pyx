"""Feature dicts to the arrays of a CSR matrix. This loop reads Python objects, under the GIL."""

from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals, PyErr_Clear
from cpython.object cimport PyObject
cimport cython
from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from collections.abc import Mapping

import numpy as np

cdef extern from "Python.h":
    const char *PyUnicode_AsUTF8AndSize(object text, Py_ssize_t *size)
    Py_ssize_t PyNumber_AsSsize_t(object number, void *clip) except? -1

cdef enum:
    UNSEEN = -1
    NAME_WORDS = 7
    MAX_SLOTS = 1 << 15
    # Nesting recurses on the C stack, and a dict may hold itself.
    MAX_DEPTH = 32

# A cache line that remembers one name's column. Most features are frequent ones, and finding them
# here spares building a string, hashing it and three cache misses in the vocabulary.
cdef struct Slot:
    uint64_t name[NAME_WORDS]  # UTF-8, padded with zeros.
    int32_t taken  # The name's size plus one, or 0 for an empty slot.
    int32_t column


cdef inline bint spell(Slot *slot, str key, str value) noexcept:
    """Write the name `key`, or `key:value`, into `slot`. False if it cannot be held there."""
    cdef Py_ssize_t key_size = 0, value_size = -1
    cdef const char *key_bytes = PyUnicode_AsUTF8AndSize(key, &key_size)
    cdef const char *value_bytes = key_bytes
    if key_bytes and value is not None:
        value_bytes = PyUnicode_AsUTF8AndSize(value, &value_size)
    if not value_bytes:
        PyErr_Clear()  # A lone surrogate has no UTF-8.
        return False
    if key_size + 1 + value_size > 8 * NAME_WORDS:
        return False
    cdef char *name = <char *>slot.name
    memset(name, 0, 8 * NAME_WORDS)
    memcpy(name, key_bytes, key_size)
    if value_size >= 0:
        name[key_size] = b":"
        memcpy(name + key_size + 1, value_bytes, value_size)
    slot.taken = <int32_t>(key_size + value_size + 2)
    return True


cdef inline uint64_t hash_of(const Slot *slot) noexcept:
    cdef uint64_t mixed = 0
    cdef int i
    for i in range((slot.taken + 6) // 8):
        mixed = (mixed ^ mixed >> 32 ^ slot.name[i]) * 0x9E3779B97F4A7C15ULL
    return mixed >> 49


cdef inline bint same_name(const Slot *a, const Slot *b) noexcept:
    cdef uint64_t differences = a.taken != b.taken
    cdef int i
    for i in range(NAME_WORDS):
        differences |= a.name[i] ^ b.name[i]
    return differences == 0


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
    cdef bint learn
    cdef uint64_t[:, ::1] slots  # A power of two of them. A new name takes an old one's place.
    cdef int32_t[::1] indices
    cdef double[::1] data
    cdef Py_ssize_t size

    def __init__(self, dict vocabulary not None, bint learn, Py_ssize_t rows):
        self.vocabulary, self.learn = vocabulary, learn
        count = min(4 << int(rows).bit_length(), <int>MAX_SLOTS)
        self.slots = np.zeros((count, sizeof(Slot) // 8), np.uint64)
        self.indices, self.data, self.size = np.empty(256, np.int32), np.empty(256), 0

    cdef int32_t look_up(self, str name) except -2:
        cdef Py_ssize_t count = len(self.vocabulary), column = UNSEEN
        found = self.vocabulary.setdefault(name, count) if self.learn else self.vocabulary.get(name)
        if found is None:
            return UNSEEN
        if type(found) is int or isinstance(found, np.integer):
            column = PyNumber_AsSsize_t(found, NULL)
        if not 0 <= column < count + self.learn:
            raise ValueError(f"vocabulary_ must give {name!r} a column, not {found!r}")
        if column >= INT32_MAX:
            raise ValueError(f"there are over {INT32_MAX} distinct features")
        return <int32_t>column

    cdef int32_t column(self, str key, str value=None) except -2:
        """The column of the name `key`, or `key:value`."""
        cdef Slot wanted
        if not spell(&wanted, key, value):
            return self.look_up(key if value is None else key + ":" + value)
        cdef Slot *slot = <Slot *>&self.slots[hash_of(&wanted) & (self.slots.shape[0] - 1), 0]
        if not same_name(slot, &wanted):
            wanted.column = self.look_up((<char *>wanted.name)[:wanted.taken - 1].decode("utf-8"))
            slot[0] = wanted
        return slot.column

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

    cdef int add_value(self, str name, value, int depth) except -1:
        cdef double number
        if type(value) is not bool and type(value) is not float and type(value) is not int:
            if isinstance(value, (str, bytes)):
                return self.append(self.column(name, text(value)), 1)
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
            self.append(self.column(prefix + text(name) if prefix else text(name)), 1)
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
                self.append(self.column(name, <str>value), 1)
            else:
                self.add_value(name, value, 0)
        return 0


def encode(list sequences not None, dict vocabulary not None, bint learn):
    """data, indices and indptr, with a row for each position. `learn` adds to `vocabulary`."""
    cdef int64_t[::1] indptr = np.zeros(sum(map(len, sequences)) + 1, np.int64)
    cdef Encoder encoder = Encoder(vocabulary, learn, indptr.shape[0])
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
