"""Where a model is served, how much it can take, and the two clients that reach it."""
