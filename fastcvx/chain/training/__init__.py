"""The objectives of the chain models, their dual and primal steps, and their proofs."""
