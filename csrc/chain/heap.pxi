# A binary heap that gives its highest score first, and of equal scores the lowest item.

cdef struct Entry:
    double score
    int64_t item


cdef inline bint precedes(Entry a, Entry b) noexcept nogil:
    return a.score > b.score or (a.score == b.score and a.item < b.item)


cdef inline void push(Entry *heap, Py_ssize_t *size, Entry entry) noexcept nogil:
    cdef Py_ssize_t hole = size[0]
    size[0] += 1
    while hole and precedes(entry, heap[(hole - 1) // 2]):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = entry


cdef inline Entry pop(Entry *heap, Py_ssize_t *size) noexcept nogil:
    size[0] -= 1
    cdef Entry top = heap[0], last = heap[size[0]]
    cdef Py_ssize_t hole = 0, child = 1
    while child < size[0]:
        child += child + 1 < size[0] and precedes(heap[child + 1], heap[child])
        if not precedes(heap[child], last):
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole] = last
    return top
