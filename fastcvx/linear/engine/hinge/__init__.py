"""The engine of `LinearSVC`: its objective, its proofs and three ways to the optimum."""
