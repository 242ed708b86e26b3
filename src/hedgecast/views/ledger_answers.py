"""A ledger's answer. A fault in the issued forecasts leads, then one in the model's scores, and then the cost."""

from dataclasses import replace
from typing import Any, NamedTuple

from hedgecast.ledger.results import Alarm, LedgerStatus, LossStatus, TimeOutStatus
from hedgecast.measure.audit import Audit
from hedgecast.measure.findings import Finding
from hedgecast.views import faults
from hedgecast.views.answers import Answer, KeyFigure, joined
from hedgecast.views.blocks import counted, formatted, moment, percent, quoted, rounded
from hedgecast.views.doubts import bound_figure
from hedgecast.views.hiding import hidden_side_findings, why_not_cleared
from hedgecast.views.ledger_steps import ALL_CLEAR, REBUILD, next_step, step_for_setting
from hedgecast.views.losses import answer_for_losses
from hedgecast.views.phrases import assumption
from hedgecast.views.quantiles import answer_for_quantiles
from hedgecast.views.status import capacity_in_words
from hedgecast.views.stream_backtests import change_figures
from hedgecast.views.view import answer_of

ISSUED = "Issued forecasts"
SCORES = "The model's own scores"
EXPLORED = "Where the action hides the outcome, forecasts"
FAR_LARGER = 2


class Fault(NamedTuple):
    """A `finding` about a `subject`, the `audit` that names its parts, and any `note` on which rows that covers."""

    finding: Finding
    audit: Audit
    subject: str
    note: str = ""

    @property
    def sentence(self) -> str:
        """Where, which way, how much, and since when."""
        return faults.sentence_of(self.finding, self.audit, self.subject)


def answer_for_ledger(result: LedgerStatus) -> Answer:
    """Whatever its forecaster forecasts."""
    if not (result.time_outs or result.losses):
        answer = _of_stall(result) if result.forecaster.is_stalled else _of_probabilities(result)
        lines = [*answer.others, *capacity_in_words(result.forecaster), *_alarms(result), *_about_the_rows(result)]
        return replace(answer, others=[line for line in lines if line not in answer.sentences])
    answer = _of_quantity(result.losses) if result.losses else _of_time_outs(result.time_outs)
    step = joined(REBUILD * bool(result.need_rebuild), answer.next_step)
    others = [*answer.others, *_about_the_rows(result)]
    return replace(answer, figures=[*answer.figures[:2], _count_figure(result)], next_step=step, others=others)


def _of_quantity(found: LossStatus) -> Answer:
    gain = answer_for_losses(found)
    if found.audit is None:
        return gain
    own = answer_for_quantiles(found.audit, "The issued")
    others = [*gain.others, *own.others]
    if found.audit.conclusion != "miscalibrated":
        return replace(gain, sentences=[*gain.sentences, *own.sentences], others=others)
    step = "Look for wrong outcomes or a changed model, and report outcomes sooner if you can."
    figures = [own.figures[0], *gain.figures]
    return replace(own, sentences=[*own.sentences, *gain.sentences], figures=figures, next_step=step, others=others)


def _of_time_outs(found: TimeOutStatus | None) -> Answer:
    step = (
        "A time-out hides how long its need would have lasted, so this cannot tell whether other times cost less. "
        "`hedgecast rent-or-buy --live` can, from whole durations."
    )
    if not (found and found.rows):
        return Answer("plain", "Nothing yet", ["No need has been reported yet."], [], step)
    sentences = [
        f"A need has cost {formatted(found.cost)} on average.",
        f"Of {found.rows:,} needs, {found.bought:.1%} timed out, and the mean time-out is {formatted(found.buy_time)}.",
    ]
    figures = [
        KeyFigure(rounded(found.cost), "The mean cost of a need."),
        KeyFigure(percent(found.bought), f"The share of the {found.rows:,} needs that timed out."),
    ]
    return Answer("plain", "Running", sentences, figures, step)


def _of_stall(result: LedgerStatus) -> Answer:
    own = result.forecaster
    what, _, why = own.why_held.partition(": ")
    sentences = [f"{each[0].upper()}{each[1:]}." for each in (what, why) if each]
    held = [KeyFigure(f"{own.held:,}", "Outcomes that were reported, and that it is not fair to learn.")] * bool(
        own.held
    )
    step = joined(REBUILD * bool(result.need_rebuild), step_for_setting(result))
    audited = [f"Among the other rows: {result.after.verdict}"] if result.after else []
    return Answer("alarm", "Stalled", sentences, [*held, _count_figure(result)], step, audited)


def _of_probabilities(result: LedgerStatus) -> Answer:
    own = _faults_of_forecasts(result)
    models = [*_alarmed(result.score_alarm, result.before, SCORES), *_audited(result.before, SCORES)]
    # What the scores' fault would have cost was not paid.
    models = [each._replace(finding=replace(each.finding, cost=None)) for each in models]
    is_model_alarmed = bool(result.score_alarm and result.score_alarm.on)
    if result.conclusion == "miscalibrated":
        answer = _of_fault(result, own, models) if own or models else _of_unplaced_fault(result)
    elif models and (is_model_alarmed or result.conclusion == "cannot tell"):
        answer = _of_fault(result, [], models)
        standing = "are within tolerance" if result.conclusion == "within tolerance" else "are not yet cleared"
        sentences, figures = [*answer.sentences, f"The issued forecasts {standing}."], answer.figures
        if result.cost:
            sentences, figures = [_money(result), *sentences], [*_money_figures(result)[:1], *figures[:2]]
        answer = replace(answer, tone="doubt", label="The model needs correcting", sentences=sentences, figures=figures)
    else:
        answer = _of_no_fault(result)
    lines = [fault.sentence for fault in own + models] + [_money(result)]
    lines += hidden_side_findings(result.hidden) if result.hidden else []
    if after := result.after:  # A ledger takes none of the options that an audit's method advises.
        lines += [line for line in after.details if line != assumption(after.units)]
        lines.append(assumption(after.units, advises=False))
    return replace(answer, others=lines)


def _faults_of_forecasts(result: LedgerStatus) -> list[Fault]:
    """Those that are most pressing first. Often they are one fault, seen in several ways."""
    found = []
    if hidden := result.hidden:
        found += [*_audited(hidden.audit, EXPLORED), *_alarmed(hidden.alarm, hidden.audit, EXPLORED)]
    found += _alarmed(result.alarm, result.after, ISSUED)
    if result.recent and result.recent_since is not None:
        note = f"That is in the latest {result.recent.rows:,} rows, from {moment(result.recent_since)} on."
        found += [fault._replace(note=note) for fault in _audited(result.recent, ISSUED)]
    return found + _audited(result.after, ISSUED)


def _audited(audit: Audit | None, subject: str) -> list[Fault]:
    if audit is None or audit.conclusion != "miscalibrated":
        return []
    # The rows of this audit may be a window, and not the whole log.
    own = (replace(each, where="") if each.check == "whole" else each for each in audit.findings[:1])
    return [Fault(finding, audit, subject) for finding in own]


def _alarmed(alarm: Alarm | None, audit: Audit | None, subject: str) -> list[Fault]:
    if not (alarm and alarm.on and audit) or alarm.gap is None:
        return []
    direction: Any = alarm.direction
    # An alarm puts the attribute before the label. With several attributes, the audit's groups are their crossings.
    label = next((each.label for each in audit.groups if str(alarm.group).endswith(f": {each.label}")), alarm.group)
    check, labels = ("whole", ()) if alarm.group is None else ("group", (label,))
    return [
        Fault(Finding(check, "", direction, abs(alarm.gap), None, labels=labels, since=alarm.since), audit, subject)
    ]


def _leading(own: list[Fault], models: list[Fault]) -> Fault:
    """The first, unless a later one has traced the fault to a group or a class. The model's must be far larger."""
    first = (own or models)[0]
    for found, least in ((own, 1), (models, FAR_LARGER if own else 1)):
        for each in found:
            if each.finding.check in ("group", "class") and each.finding.size >= least * first.finding.size:
                return each
    return first


def _of_fault(result: LedgerStatus, own: list[Fault], models: list[Fault]) -> Answer:
    lead = _leading(own, models)
    sentences, figures = faults.said_of(lead.finding, lead.audit, lead.subject)
    alike = own + [each for each in models if each.finding.labels in (lead.finding.labels, ())]
    began = next((each.finding.since for each in alike if each.finding.since is not None), None)
    if began is not None and lead.finding.since is None:
        sentences.append(f"It began about {faults.time_of(began, lead.audit)}.")
    else:
        sentences.append(lead.note)
    if lead.subject != EXPLORED and (share := _share_mended(result, lead.finding)) is not None:
        mended = f"{share:.0%}" if share >= 0.01 else "none"
        sentences.append(f"The ledger has mended {mended} of the model's gap there.")
        figures.append(
            KeyFigure(f"{share:.0%} mended", "How much of the model's gap there the ledger has taken out, up to now.")
        )
    if lead.subject == SCORES and result.conclusion == "miscalibrated":
        sentences.append("The issued forecasts are still off.")
    sentences.append("The alarm is on." * result.alarm.on)
    sentences.append(_money(result) * (result.conclusion == "miscalibrated"))
    figures = [*figures, *_money_figures(result), _count_figure(result)][:3]
    picture = "period" if lead.finding.check == "whole" and began else faults.picture_for(lead.finding)
    return Answer("alarm", "Miscalibrated", sentences, figures, next_step(result), picture=picture)


def _share_mended(result: LedgerStatus, finding: Finding) -> float | None:
    """By the mean gaps of the scores and of the forecasts in a finding's rows, where the audits have those."""
    if not (result.before and result.after) or finding.direction not in ("too high", "too low"):
        return None
    before, after = (_gap_in(audit, finding) for audit in (result.before, result.after))
    is_the_models = before > 0 if finding.direction == "too high" else before < 0
    return min(max(1 - after / before, 0.0), 1.0) if is_the_models else None


def _gap_in(audit: Audit, finding: Finding) -> float:
    if finding.check in ("group", "class"):
        parts: Any = audit.groups if finding.check == "group" else audit.classes
        return float(sum(each.mean_forecast - each.base_rate for each in parts if each.label == finding.labels[0]))
    if finding.check == "period":
        first, last = finding.labels
        own = [each for each in audit.periods if first <= each.start <= last]
        return sum(each.rows * (each.forecast - each.observed) for each in own)
    return (audit.mean_forecast - audit.base_rate) * (finding.check == "whole")


def _of_unplaced_fault(result: LedgerStatus) -> Answer:
    audit = result.recent or result.after
    if audit and audit.conclusion == "miscalibrated":
        return replace(answer_of(audit), next_step=next_step(result))
    which = "issued forecasts" if result.alarm.on else "forecasts for the rows whose outcome your action hides"
    sentence = f"The {which} have lately been off by more than chance."
    return Answer("alarm", "Miscalibrated", [sentence], [_count_figure(result)], next_step(result))


def _of_no_fault(result: LedgerStatus) -> Answer:
    step = next_step(result)
    figures = _money_figures(result)
    if result.conclusion == "within tolerance":
        assert result.after
        sentences = [_money(result), "The issued forecasts are within tolerance, and no alarm is on for them."]
        figures = [*figures, bound_figure(result.after), *_brier_figure(result)][:2]
        if step == ALL_CLEAR:
            return Answer("good", "Within tolerance", sentences, [*figures, _count_figure(result)], step)
        sentences.append("But there is something to see to.")
        return Answer("doubt", "Within tolerance", sentences, [*figures, _count_figure(result)], step)
    picture = ""
    if result.after is None:
        cause = "its own forecasts are unanswered, unsettled or held" if result.forecaster.issued else "it is empty"
        why = [f"There is nothing to audit yet: {cause}."]
    elif result.is_partial and not (result.hidden and result.hidden.has_gaps):
        why = ["Too many rows have no outcome to clear the forecasts."]
    elif result.hidden and result.hidden.rows and result.hidden.conclusion == "cannot tell":
        why = [why_not_cleared(result.hidden)]
        figures += [bound_figure(result.after)] * (not result.hidden.has_gaps)
    elif result.after.conclusion == "within tolerance":
        why = ["The rows that were seen are within tolerance, but that does not clear the others."]
    else:
        audited = answer_of(result.after)
        why, picture = list(audited.sentences), audited.picture
        figures = [*figures, audited.figures[0], *_brier_figure(result)][:2]
    sentences = [_money(result), *why, "No alarm is on for the issued forecasts." * bool(result.after)]
    return Answer("doubt", "Cannot tell", sentences, [*figures, _count_figure(result)][:3], step, picture=picture)


def _cost_of_scores(result: LedgerStatus) -> float | None:
    """What acting on the model's own scores would have cost, within any capacity."""
    if result.before and result.before.decision:
        return result.before.decision.cost
    own = result.forecaster
    return result.cost.value - own.extra_cost if result.cost and own.capacity and own.extra_cost is not None else None


def _money(result: LedgerStatus) -> str:
    if result.cost is None:
        return ""
    cost = result.cost.value
    sentence = f"The actions have {'cost' if cost >= 0 else 'gained'} {rounded(abs(cost))} per row"
    if before := _cost_of_scores(result):
        change = f"{percent(abs(cost / before - 1))} {'better' if cost <= before else 'worse'}"
        return f"{sentence}, which is {change} than acting on the model's scores."
    if result.hidden and (exploring := result.hidden.exploring_cost):
        how = "added" if exploring > 0 else "saved"
        return f"{sentence}. Exploring hidden outcomes {how} {rounded(abs(exploring), 2)} per row."
    return f"{sentence}."


def _money_figures(result: LedgerStatus) -> list[KeyFigure]:
    if result.cost is None:
        return []
    cost = result.cost.value
    if (before := _cost_of_scores(result)) is not None:
        return change_figures("gain" if before < 0 else "cost", before, cost)[-1:]
    figures = [KeyFigure(rounded(abs(cost)), f"The {'cost' if cost >= 0 else 'gain'} per row of the actions taken.")]
    if result.hidden and (exploring := result.hidden.exploring_cost):
        what = "What exploring has cost" if exploring > 0 else "What exploring has saved"
        meaning = f"{what} per row, by letting {result.hidden.explored:,} rows through to see their outcomes."
        figures.append(KeyFigure(rounded(abs(exploring), 2), meaning))
    return figures


def _brier_figure(result: LedgerStatus) -> list[KeyFigure]:
    if not (result.before and result.after) or result.actions:
        return []
    return change_figures("overall error", result.before.brier, result.after.brier, "Brier score")[-1:]


def _count_figure(result: LedgerStatus) -> KeyFigure:
    own = result.forecaster
    for each in own.capacity[:1]:
        more = f"One more would save about {rounded(each.worth, 2)} a period."
        meaning = f"The capacity for {quoted([each.action])[0]} that the latest period has used. {more}"
        return KeyFigure(f"{each.used:,} of {each.limit:,}", meaning)
    return KeyFigure(f"{own.issued:,}", f"Forecasts issued, of which {own.open:,} are still open.")


def _alarms(result: LedgerStatus) -> list[str]:
    scores = f" For the model's own scores it is {result.score_alarm}." if result.score_alarm else ""
    lines = [f"The alarm for the issued forecasts is {result.alarm}.{scores}"]
    if result.acknowledged:
        reason = result.acknowledged.details.get("reason")
        why = f", as {quoted([reason])[0]}" if reason else ""
        lines.append(f"An alarm was acknowledged on {moment(result.acknowledged.made_at)}{why}.")
    return lines


def _about_the_rows(result: LedgerStatus) -> list[str]:
    own = result.forecaster
    how = "void or hidden by an override" if result.overridden and result.hidden else "void"
    return [
        f"The audit leaves out the {counted(own.held, 'outcome that is', 'outcomes that are')} held." * bool(own.held),
        f"{result.late:,} outcomes came after their forecasts had expired, and were not learned from."
        * bool(result.late),
        "" if result.since is None else f"The figures are of the forecasts issued from {moment(result.since)} on.",
        f"{own.voided:,} forecasts are {how}, and are in no audit." * bool(own.voided),
        f"{result.overridden:,} actions were overridden." * bool(result.overridden),
        f"{counted(result.need_rebuild, 'row was', 'rows were')} repaired after closing." * bool(result.need_rebuild),
    ]
