import itertools
import os
import subprocess
import sys

import pytest

import fastcvx as fc
from fastcvx import _core
from fastcvx._core import threads


@pytest.mark.parametrize("items", [0, 1, 7, 10**6])
@pytest.mark.parametrize("work", [0, 1e6, 1e12])
def test_blocks_cover_the_items_once(items, work):
    blocks = threads.split(items, work)
    assert (blocks[0][0], blocks[-1][1]) == (0, items)
    assert all(one[1] == other[0] for one, other in itertools.pairwise(blocks))


def test_results_keep_the_order_of_blocks():
    with threads.using(2):
        assert threads.map_blocks(str, range(100)) == list(map(str, range(100)))
        assert threads.sum_blocks(lambda block: [block], range(100)) == list(range(100))


def test_an_error_in_a_block_reaches_the_caller():
    with threads.using(2), pytest.raises(ZeroDivisionError):
        threads.map_blocks(lambda block: 1 / (block - 50), range(100))


def test_the_default_respects_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_count(None) == threads.thread_count(-1) == 1


def test_show_config_names_the_build(capsys):
    fc.show_config()
    assert f"build: {_core.BUILD}\n" in capsys.readouterr().out


@pytest.mark.parametrize(("build", "expected"), [("baseline", "build: baseline"), ("z", "only")])
def test_the_build_can_be_chosen(build, expected):
    command = [sys.executable, "-c", "import fastcvx; fastcvx.show_config()"]
    done = subprocess.run(
        command, env={**os.environ, "FASTCVX_ISA": build}, capture_output=True, text=True
    )
    assert expected in done.stdout + done.stderr
