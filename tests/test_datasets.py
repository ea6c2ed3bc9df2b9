import numpy as np

import fastcvx as fc


def test_ocr_letters_match_their_published_counts():
    words, strings, folds = fc.datasets.load_ocr_letters()
    assert len(words) == len(strings) == len(folds) == 6877
    assert [word.shape for word in words] == [(len(string), 128) for string in strings]
    assert np.unique(np.vstack(words)).tolist() == [0, 1] and sum(map(len, words)) == 52152
    assert len(set(strings)) == 55 and "ommanding" in strings
    assert set(folds) == set(range(10)) and (folds == 0).sum() == 626
