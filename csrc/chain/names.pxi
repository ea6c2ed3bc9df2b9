# A hash table from short feature names to columns. A look-up in a large Python dict waits for four
# cache misses in a row; here there are two, and those of a position's features overlap.

from cpython.exc cimport PyErr_Clear
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

cdef extern from "Python.h":
    const char *PyUnicode_AsUTF8AndSize(object text, Py_ssize_t *size)

cdef extern from "vecmath.h":
    void fc_prefetch(const void *address)

cdef enum:
    NAME_WORDS = 15
    PLACE_BITS = 40

cdef struct Name:
    int32_t size
    int32_t column
    uint64_t words[NAME_WORDS]  # UTF-8, with zeros up to the end of the last word in use.


cdef inline Py_ssize_t words_of(const Name *name) noexcept:
    return (name.size + 7) >> 3


cdef inline bint spell(Name *name, str key, str value) noexcept:
    """Write `key`, or `key:value`, into `name`. False if it cannot be held there."""
    cdef Py_ssize_t key_size = 0, value_size = -1
    cdef const char *key_bytes = PyUnicode_AsUTF8AndSize(key, &key_size)
    cdef const char *value_bytes = key_bytes
    if key_bytes and value is not None:
        value_bytes = PyUnicode_AsUTF8AndSize(value, &value_size)
    if not value_bytes:
        PyErr_Clear()  # A lone surrogate has no UTF-8.
        return False
    if key_size + 1 + value_size >= 8 * NAME_WORDS:
        return False
    name.size = <int32_t>(key_size + 1 + value_size)
    name.words[name.size >> 3] = 0
    cdef char *letters = <char *>name.words
    memcpy(letters, key_bytes, key_size)
    if value_size >= 0:
        letters[key_size] = b":"
        memcpy(letters + key_size + 1, value_bytes, value_size)
    return True


cdef inline uint64_t hash_of(const Name *name) noexcept:
    cdef uint64_t mixed = name.size
    cdef Py_ssize_t i
    for i in range(words_of(name)):
        mixed = (mixed ^ name.words[i]) * 0x9E3779B97F4A7C15ULL
        mixed ^= mixed >> 32
    mixed *= 0x9E3779B97F4A7C15ULL
    return mixed ^ mixed >> 32


cdef inline bint same_name(const Name *a, const Name *b) noexcept:
    cdef Py_ssize_t i
    if a.size != b.size:
        return False
    for i in range(words_of(a)):
        if a.words[i] != b.words[i]:
            return False
    return True


@cython.final
cdef class Names:
    # Open addressing, at most half full. A slot is 0, or the top of a hash over a place in `store`.
    cdef uint64_t[::1] slots
    cdef uint64_t[::1] store  # From place 1 on, each Name without its unused words.
    cdef Py_ssize_t count, end

    def __init__(self, Py_ssize_t expected):
        self.slots = np.zeros(2 << int(expected).bit_length(), np.uint64)
        self.store, self.count, self.end = np.empty(4 * expected + 64, np.uint64), 0, 1

    cdef inline Py_ssize_t home(self, uint64_t code) noexcept:
        return code & (self.slots.shape[0] - 1)

    cdef inline Name *named_by(self, uint64_t slot) noexcept:
        return <Name *>&self.store[slot & ((<uint64_t>1 << PLACE_BITS) - 1)]

    cdef inline void prefetch_slot(self, uint64_t code) noexcept:
        fc_prefetch(&self.slots[self.home(code)])

    cdef inline void prefetch_name(self, uint64_t code) noexcept:
        fc_prefetch(self.named_by(self.slots[self.home(code)]))

    cdef inline Py_ssize_t probe(self, const Name *name, uint64_t code) noexcept:
        """The slot that holds `name`, or the empty one where it belongs."""
        cdef Py_ssize_t at = self.home(code)
        while self.slots[at] and not (
            (self.slots[at] ^ code) >> PLACE_BITS == 0
            and same_name(self.named_by(self.slots[at]), name)
        ):
            at = self.home(at + 1)
        return at

    cdef inline int32_t find(self, const Name *name, uint64_t code) noexcept:
        """The column of `name`, whose hash is `code`, or -1."""
        cdef uint64_t slot = self.slots[self.probe(name, code)]
        return self.named_by(slot).column if slot else -1

    cdef inline void link(self, const Name *name, uint64_t code, Py_ssize_t place) noexcept:
        self.slots[self.probe(name, code)] = code >> PLACE_BITS << PLACE_BITS | place

    cdef int add(self, const Name *name, uint64_t code) except -1:
        cdef Py_ssize_t place = 1
        cdef const Name *stored
        if self.end + 1 + NAME_WORDS > self.store.shape[0]:
            self.store = np.concatenate([self.store, self.store])
        memcpy(&self.store[self.end], name, 8 * (1 + words_of(name)))
        self.link(name, code, self.end)
        self.count, self.end = self.count + 1, self.end + 1 + words_of(name)
        if 2 * self.count > self.slots.shape[0]:
            self.slots = np.zeros(4 * self.slots.shape[0], np.uint64)
            while place < self.end:
                stored = self.named_by(place)
                self.link(stored, hash_of(stored), place)
                place += 1 + words_of(stored)
        return 0
