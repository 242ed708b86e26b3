import itertools


def swap_regret(utility, actions, outcomes):
    """Try every map from actions to actions."""

    def earned(swap):
        return sum(utility[swap[a]][y] for a, y in zip(actions, outcomes, strict=True)) / len(actions)

    n = len(utility)
    return max(map(earned, itertools.product(range(n), repeat=n))) - earned(range(n))
