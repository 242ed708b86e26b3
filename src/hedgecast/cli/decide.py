"""`hedgecast decide`."""

from typing import Annotated, Any

from hedgecast.cli.command import Result
from hedgecast.cli.options import File, Labels, Out, Prefix, Prob, ProbabilityScale, Reading, Stakes, Weight, option
from hedgecast.cli.reading import accounting, batches, open_log, resolved
from hedgecast.decide.decision import Running
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import probabilities, scores
from hedgecast.present import blocks_of
from hedgecast.present.blocks import Block, formatted
from hedgecast.tables.log import Columns
from hedgecast.tables.writing import extending


def decide(
    *,
    file: File,
    prob: Prob,
    outcome: Annotated[list[str] | None, option("The column of outcomes, to see what the actions cost.", "COL")] = None,
    weight: Weight = None,
    scale: ProbabilityScale = "probability",
    out: Out = None,
    prefix: Prefix = "",
    stakes: Stakes,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Choose the best action for each row and, given outcomes, show the cost and the regret."""
    decision = stakes.decision()
    if decision is None:
        raise InputError("give each action's cost if the outcome is no, then yes: --cost ignore=0,4 --cost review=1,1")
    running = Running(decision)
    columns = Columns(prob, outcome or (), scale, weight=weight, meanings=labels.meanings())
    with (
        open_log(file, columns, reading, carry=bool(out)) as log,
        extending(log.table, out, [prefix + "action"]) as output,
    ):
        for batch in batches(log, "Deciding"):
            actions = decision.act(batch["p"], scale=scale) if len(batch) else ()
            output.add(batch, [actions])
            if outcome and len(known := resolved(batch)):
                running.update(known["y"], probabilities(scores(known["p"], scale), scale), known["weight"])
    data: dict[str, Any] = accounting(log)
    blocks: list[Block] = []
    if decision.n_classes == 2:
        data["thresholds"] = decision.thresholds
        steps = [f"{decision.act(t)!r} from {formatted(t)}" for t in [0.0, *decision.thresholds.tolist()]]
        blocks.append(f"The best action is {', then '.join(steps)}.")
    if outcome:
        review = running.review()
        data |= review.to_dict()
        blocks += blocks_of(review)
    return Result(data, blocks if out else [*blocks, "Pass --out to write each row's action."], wrote=[out])
