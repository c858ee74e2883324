"""Makes a path fit a budget. `fitting` leads; `summaries` and `summariser` call the model; the rest is pure."""
