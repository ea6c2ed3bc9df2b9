"""The hinge objective of `LinearSVC`, and its two ways to the optimum."""
