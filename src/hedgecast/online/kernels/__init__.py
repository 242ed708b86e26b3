"""The forecasters' compiled loops. Each module has the same four entry points.

- `issue(state, memo, draw, most_open)` reads the score from the memo and writes the forecast at its start.
- `learn(state, memo, outcome, n_open)` takes the outcome of that forecast.
- `run(state, memos, draws, lessons, events, loads)` does both for a whole schedule.
- `distribution(state, memo, most_open)` gives the values that `issue` draws from, and their chances.

Numba's cache does not notice a change to a callee in another file, so each module stands alone, but for the
solver in `game`.
"""
