"""The CPU check that chooses a build."""

cdef extern from "cpu.h":
    bint fc_cpu_has_v3()


def has_v3():
    return fc_cpu_has_v3()
