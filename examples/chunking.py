"""Split sentences into phrases with a CRF on feature dicts.

    python examples/chunking.py TRAIN TEST

The files are in the CoNLL-2000 format: a word, its part of speech and its chunk tag on each line,
and a blank line between sentences. Needs seqeval.
"""

import sys
from pathlib import Path

from seqeval.metrics import f1_score

import fastcvx as fc


def features(words, tags):
    words = ["<s>", *(word.lower() for word in words), "</s>"]
    tags = ["<s>", *tags, "</s>"]
    return [
        {
            "word": {"left": words[i - 1], "here": words[i], "right": words[i + 1]},
            "tag": tags[i],
            "left tags": " ".join(tags[i - 1 : i + 1]),
            "right tags": " ".join(tags[i : i + 2]),
            "all tags": " ".join(tags[i - 1 : i + 2]),
            "has a digit": any(map(str.isdigit, words[i])),
        }
        for i in range(1, len(words) - 1)
    ]


def read(path):
    blocks = Path(path).read_text(encoding="utf-8").strip().split("\n\n")
    columns = [list(zip(*map(str.split, block.splitlines()), strict=True)) for block in blocks]
    return [features(*sentence[:2]) for sentence in columns], [list(c[2]) for c in columns]


if len(sys.argv) != 3:
    sys.exit(__doc__)
(X, y), (X_test, y_test) = read(sys.argv[1]), read(sys.argv[2])

allowed = fc.bio_transitions({tag for tags in y for tag in tags})
model = fc.ChainCRF(allowed_transitions=allowed).fit(X, y)
print(f"{len(model.vocabulary_):,} features")
print(f"objective {model.result_.fun:.1f}, at most {model.result_.gap:.1f} above the optimum")

predicted = model.predict(X_test)
print(f"chunk F1 {f1_score(y_test, predicted):.2%}")
print(f"whole sentences right {fc.metrics.sequence_accuracy(y_test, predicted):.1%}\n")

[marginals] = model.predict_marginals(X_test[:1])
for position, tag, row in zip(X_test[0][:12], predicted[0], marginals, strict=False):
    print(f"{position['word']['here']:>15} {tag:<7} {row[model.classes_ == tag].item():.3f}")
