"""Best paths, marginals and words from tables of scores, with numpy and the kernels alone."""
