"""A decision's rule, put so that someone could apply it by hand."""

from hedgecast.decide.advice import Advice
from hedgecast.decide.decision import Decision
from hedgecast.views.blocks import quoted, rounded

MOST_CELLS = 20  # A larger table is better read as it was given.


def rule_in_words(result: Advice) -> str:
    """When to take each action."""
    decision = result.decision
    if result.capacity:
        names = quoted([*result.capacity])
        limits = (
            f"{name} to at most {most:,} rows" for name, most in zip(names, result.capacity.values(), strict=True)
        )
        each = f" each {result.period}" if result.period else ""
        return f"{_best_action(decision)}. But give {', and '.join(limits)}{each}: those on which it saves most"
    return _best_action(decision)


def _best_action(decision: Decision) -> str:
    if decision.n_classes == 2 and not decision.columns:
        return _by_thresholds(decision)
    if len(decision.actions) * decision.n_classes > MOST_CELLS:
        return "Multiply each action's costs by the row's probabilities, add them up, and choose the lowest"
    names = quoted(decision.actions)
    factors = [*decision.table.constants.ravel(), *(term.factor for term in decision.table.terms)]
    sign = 1.0 if max(factors) > 0 else -1.0  # A table with any gain in it is told in gains.
    values = [_expected(decision, action, sign) for action in range(len(names))]
    if len(names) == 2:
        # The value that varies goes on the left.
        left, right = sorted(range(2), key=lambda action: "probability" not in values[action])
        above, below = (left, right) if sign > 0 else (right, left)
        return f"Choose {names[above]} if {values[left]} is over {values[right]}, and otherwise {names[below]}"
    each = "; ".join(f"{value} for {name}" for name, value in zip(names, values, strict=True))
    return f"Choose the action with the {'highest gain' if sign > 0 else 'lowest cost'}, of: {each}"


def _by_thresholds(decision: Decision) -> str:
    first, *rest = quoted(decision.ladder)
    if not rest:
        return f"Always choose {first}, since it is best at every probability"
    thresholds = decision.thresholds.tolist()
    steps = [f"{name} from a probability of {rounded(100 * t)}%" for name, t in zip(rest, thresholds, strict=True)]
    return f"Choose {', then '.join(steps)}, and {first} below {rounded(100 * thresholds[0])}%"


def _expected(decision: Decision, action: int, sign: float) -> str:
    """An action's expected gain or, with a `sign` of -1, its cost, as a sum to work out."""
    cells = [f"{0.0 + sign * value:g}" for value in decision.table.constants[action]]
    for term in decision.table.terms:
        if term.action == action:
            factor = f"{sign * term.factor:g} × " * (sign * term.factor != 1)
            cells[term.outcome] = factor + decision.columns[term.place]
    if len(set(cells)) == 1:
        return cells[0]
    chances = ["(1 − probability)", "probability"]
    if decision.n_classes > 2:
        chances = [f"probability {number}" for number in range(1, decision.n_classes + 1)]
    return " + ".join(f"{chance} × {cell}" for chance, cell in zip(chances, cells, strict=True) if cell != "0")
