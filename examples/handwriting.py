"""Read handwritten words, with and without label bigrams, and draw some in handwriting.png."""

import matplotlib.pyplot as plt
import numpy as np

import fastcvx as fc

words, strings, folds = fc.datasets.load_ocr_letters()
X, y = ([part[i] for i in np.flatnonzero(folds != 0)] for part in (words, strings))
X_test, y_test = ([part[i] for i in np.flatnonzero(folds == 0)] for part in (words, strings))

chain = fc.ChainSVM().fit(X, y)
# Sequences of one letter have no bigrams, so this model sees each letter alone.
alone = fc.ChainSVM().fit(np.vstack(X)[:, None], list("".join(y)))
readings = {
    "letter by letter": ["".join(alone.predict(word[:, None])) for word in X_test],
    "with bigrams": chain.predict(X_test),
}
for name, predicted in readings.items():
    print(f"{name:>16}: {1 - fc.metrics.position_accuracy(y_test, predicted):.1%} of letters wrong")

figure, axes = plt.subplots(4, 2, figsize=(10, 6), layout="constrained")
figure.suptitle("Each word read letter by letter (above) and with bigrams (below); errors in red")
shown = np.random.default_rng(0).choice(len(X_test), axes.size, replace=False)
widest = max(len(y_test[i]) for i in shown)
for ax, i in zip(axes.flat, shown, strict=True):
    letters = np.pad(X_test[i].reshape(-1, 16, 8), [(0, 0), (0, 0), (0, 2)])
    ax.imshow(np.hstack(letters), cmap="gray_r")
    for row, predicted in enumerate(readings.values()):
        for t, (letter, truth) in enumerate(zip(predicted[i], y_test[i], strict=True)):
            style = {} if letter == truth else {"color": "tab:red", "weight": "bold"}
            ax.text(10 * t + 3.5, 22 + 7 * row, letter, ha="center", size=13, **style)
    ax.set(xlim=(-1, 10 * widest), ylim=(32, -2))
    ax.axis("off")
figure.savefig("handwriting.png", dpi=100)
