"""`minimize`: the user's callables, the choice of a method, and the diagnosis of a run."""
