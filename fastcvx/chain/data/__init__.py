"""User input to checked rows and labels, and the layout of the weights."""
