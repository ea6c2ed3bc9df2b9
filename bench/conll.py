"""CoNLL-2000 chunking (Tjong Kim Sang and Buchholz) as feature dicts."""

from pathlib import Path

WORD_OFFSETS = [(-2,), (-1,), (0,), (1,), (2,), (-1, 0), (0, 1)]
TAG_OFFSETS = [tuple(range(i, i + n)) for n in (1, 2, 3) for i in range(-2, 4 - n)]


def features(words, tags):
    """For each token, word and part-of-speech n-grams within two places of it."""
    columns = {}
    for name, tokens, templates in (("w", words, WORD_OFFSETS), ("pos", tags, TAG_OFFSETS)):
        padded = ["<s>", "<s>", *tokens, "</s>", "</s>"]
        for offsets in templates:
            shifted = (padded[2 + i : 2 + i + len(tokens)] for i in offsets)
            key = "|".join(f"{name}[{i}]" for i in offsets)
            columns[key] = map("|".join, zip(*shifted, strict=True))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def load(data_dir, part):
    """The feature dicts and chunk labels of each sentence of `part`, "train" or "test"."""
    X, y = [], []
    for sentence in Path(data_dir, f"conll2000.{part}.txt").read_text().strip().split("\n\n"):
        words, tags, chunks = zip(*map(str.split, sentence.splitlines()), strict=True)
        X.append(features(words, tags))
        y.append(list(chunks))
    return X, y


def chunk_f1(y, predicted):
    """F1 over whole chunks, in percent."""
    from seqeval.metrics import f1_score

    return 100 * float(f1_score(y, [list(labels) for labels in predicted]))
