"""The five questions that open the report, answered from the results."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from embercube.analysis.experiments.placebo import LEVEL
from embercube.analysis.protocol.means import mean_by
from embercube.maps import verdict as backtest
from embercube.reporting.comparisons import PATCHES_CAVEAT, gains, has_patches, margins, ranked
from embercube.reporting.results import FEWEST_FIRES, StudyResults, count, interval, same_fires

MOST_DESCRIPTORS = 10
SMALL_LOSS = 0.05
WEAK = 0.55
"""Many fires can put a mean AUC clearly above 0.5 that is of no use."""
RESTORED_WITHIN = 0.02
YES, PARTLY, NO, UNSURE, UNTESTED = "Yes", "Partly", "No", "Inconclusive", "Not tested"
ABOVE, BARELY = "Above chance", "Barely above chance"
WORDS = {
    "AUC": "The chance that a burned pixel scores higher than a control: 1 is perfect, 0.5 a coin toss.",
    "Control": "A pixel near the fire that did not burn.",
    "Descriptor": "A set of values that describes each pixel, and from which a model learns.",
    "Placebo": "The same test on made-up scars nearby. It shows what any patch of land would score.",
    "p": "How often made-up scars would do as well as the real ones. Up to 0.05 counts as a pass.",
    "Brackets": "95 % intervals of the mean over fires. They treat the fires as independent, which "
    "neighbouring fires are not quite.",
}
Verdict = tuple[str | None, str] | None
"""A verdict, if the question is about this descriptor, and the sentence behind it; None without a result."""


@dataclass(frozen=True)
class Answer:
    """A question, its verdict, and the evidence by descriptor. `section` shows the detail."""

    section: str
    question: str
    verdicts: dict[str, list[str]]
    """Each verdict and, where descriptors differ, those that it holds for."""
    note: str
    evidence: dict[str, str] = field(default_factory=dict)


def answers(found: StudyResults) -> list[Answer]:
    first = _comparison if found.compared else _ranking
    return [ask(found) for ask in (first, _placebo, _elsewhere, _adaptation, _forecast)]


def _side(values: pd.Series, of: float) -> int:
    """Return 1 if the interval lies above a value, -1 if below, and otherwise 0."""
    low, high = interval(values) or (of, of)
    return int(low > of) - int(high < of)


def _mean(values: pd.Series, form: str = ".2f") -> str:
    ends = interval(values)
    return f"{values.mean():{form}}" + (f" ({ends[0]:{form}} to {ends[1]:{form}})" if ends else "")


def _from(difference: float) -> str:
    """Word a difference, as in `0.04 below`."""
    size = f"{abs(difference):.2f}"
    return "level with" if size == "0.00" else f"{size} {'above' if difference > 0 else 'below'}"


def _answer(
    found: StudyResults, section: str, question: str, judge: Callable[[str], Verdict], note: str, missing: str
) -> Answer:
    judged = [(name, own) for name in ranked(found) if (own := judge(name))]
    if not judged:
        return Answer(section, question, {UNTESTED: []}, missing)
    if judged[MOST_DESCRIPTORS:]:
        note += f" The tables below hold {count(len(judged) - MOST_DESCRIPTORS, 'more descriptor')}."
    evidence = {name: text for name, (_, text) in judged[:MOST_DESCRIPTORS]}
    groups: dict[str, list[str]] = {}
    for name, (verdict, _) in judged[:MOST_DESCRIPTORS]:
        if verdict:
            groups.setdefault(verdict, []).append(name)
    if list(groups.values()) == [list(evidence)]:
        groups = {verdict: [] for verdict in groups}
    return Answer(section, question, groups, note, evidence)


def _local(found: StudyResults, name: str) -> dict[str, pd.Series]:
    """Return the within-fire AUCs of the `large` fires, and the neighbours' AUCs of the `small` ones."""
    large = found.by_fire("summary", "within_auc", descriptor=name)
    small = found.by_fire("summary", "neighbour_auc", descriptor=name)
    small = small[~small.index.isin(large.index)]
    return {size: auc for size, auc in (("large", large), ("small", small)) if len(auc)}


def _where(size: str, fires: int) -> str:
    if size == "large":
        return f"within {count(fires, 'fire')}"
    return f"from neighbours in {count(fires, 'small fire')}"


def _local_note(found: StudyResults) -> str:
    notes = {
        "large": "Within a fire, a model learns from some of its blocks and is scored on the others.",
        "small": "A fire too small to split is scored by a model of its neighbouring fires.",
    }
    sizes = {size for name in found.descriptors for size in _local(found, name)}
    return " ".join(text for size, text in notes.items() if size in sizes)


def _rival(found: StudyResults) -> str:
    return "the indices" if found.has_indices else f"“{found.reference}”"


def _comparison(found: StudyResults) -> Answer:
    reference = found.reference or ""

    def side(name: str, size: str, gain: pd.Series) -> int:
        if size == "small" or len(gain) >= FEWEST_FIRES:
            return _side(gain, 0)
        ends = gains(found).query("scope == 'within'")
        ends = ends[ends["descriptor"] == name].set_index("fire").reindex(gain.index)
        return int((ends["low"] > 0).all()) - int((ends["high"] < 0).all())

    def judge(name: str) -> Verdict:
        if name == reference:
            return None
        others, verdicts, sentences = _local(found, reference), {}, []
        for size, own in _local(found, name).items():
            if size in others and len(gain := (own - others[size]).dropna()):
                verdicts[size] = {1: YES, 0: UNSURE, -1: NO}[side(name, size, gain)]
                sentences.append(
                    f"AUC {own[gain.index].mean():.2f} {_where(size, len(gain))}, against "
                    f"{others[size][gain.index].mean():.2f} for {reference}: {_mean(gain, '+.3f')}, "
                    f"ahead in {(gain > 0).sum():,}."
                )
        if not verdicts:
            return None
        verdict = next(iter(verdicts.values()))
        if len(set(verdicts.values())) > 1:
            clear = (f"{own} in {size} fires" for size, own in verdicts.items() if own != UNSURE)
            verdict = ", ".join(clear).capitalize()
        return verdict if name in found.compared else None, " ".join(sentences)

    subject = "Does the embedding" if found.embeddings else "Do the others"
    question = f"{subject} beat {_rival(found)} inside a fire?"
    note = _local_note(found) + " Any patch of land is easy to tell from its surroundings: see the placebo."
    return _answer(found, "scores", question, judge, note, found.why_skipped("within"))


def _ranking(found: StudyResults) -> Answer:
    """With nothing to compare against, say how the descriptors stand."""
    margin, order = margins(found), ranked(found)

    def judge(name: str) -> Verdict:
        local = _local(found, name)
        if not local:
            return None
        scores = (f"{auc.mean():.2f} {_where(size, len(auc))}" for size, auc in local.items())
        text, verdict = f"AUC {', and '.join(scores)}.", None
        if name in margin:
            text = f"{_from(margin[name])} its placebo. {text}"
        if name == order[0] and name in margin:
            verdict = "Furthest above its placebo" if margin[name] > 0 else "Least below its placebo"
        elif name == order[0]:
            verdict = "Highest AUC, with no placebo"
        return verdict, text

    note = _local_note(found) + (
        " A blurred layer scores high on any patch, so the order is by the margin over made-up scars."
        if len(margin)
        else " Without a placebo the order may mislead: a blurred layer scores high on any patch."
    )
    question = "What best tells burned land from the rest?"
    return _answer(found, "scores", question, judge, note, found.why_skipped("within"))


def _placebo(found: StudyResults) -> Answer:
    loose, margin = has_patches(found), margins(found)

    def combined(name: str, reference: str | None) -> pd.Series | None:
        rows = found.rows("placebo_combined", descriptor=name, reference=reference)
        return rows.iloc[0] if len(rows) else None

    def judge(name: str) -> Verdict:
        if name not in margin or (test := combined(name, "")) is None:
            return None
        own = found.rows("placebo", descriptor=name)
        text = (
            f"{_from(margin[name])} made-up scars (AUC {own['auc'].mean():.2f} against "
            f"{own['placebo_auc'].mean():.2f}) in {count(len(own), 'fire')}; {_p(test['p_value'])}"
        )
        text += f" for {test['fires']:,} of them that share no land." if test["fires"] < len(own) else "."
        if name in found.compared and (gain := combined(name, found.reference)) is not None:
            reading = "is larger than on made-up scars" if gain["p_value"] <= LEVEL else "is inconclusive"
            text += f" Its gain over {found.reference} {reading} ({_p(gain['p_value'])})."
        return UNSURE if test["p_value"] > LEVEL else "Perhaps" if loose else YES, text

    note = (
        "Any patch of land differs from its surroundings, so made-up scars set the chance level. Descriptors "
        "are ranked by their margin over it. The test misses most gradual signals: a large p is "
        "inconclusive, not a verdict against the descriptor."
    )
    note += PATCHES_CAVEAT * loose
    return _answer(found, "placebo", "Does it beat the placebo?", judge, note, found.why_skipped("placebo"))


def _p(value: float) -> str:
    return "p<0.001" if value < 0.001 else f"p={value:.3f}"


def _beside_reference(found: StudyResults, name: str, column: str, verdict: str, text: str) -> Verdict:
    """Add the reference's score on the same fires. If it is higher, the verdict says so."""
    own, other = (found.by_fire("summary", column, descriptor=d) for d in (name, found.reference))
    if name in found.compared and own.index.isin(other.index).all():
        theirs = other[own.index].mean()
        text += f" There {found.reference} scores {theirs:.2f}."
        if round(theirs, 2) > round(own.mean(), 2):
            verdict += f"; {_rival(found)} {'score' if found.has_indices else 'scores'} higher"
    return verdict, text + " Too few fires to rule out luck." * (len(own) < FEWEST_FIRES)


def _elsewhere(found: StudyResults) -> Answer:
    def judge(name: str) -> Verdict:
        auc = found.by_fire("summary", "held_out_auc", descriptor=name)
        if auc.empty:
            return None
        loss, local = found.by_fire("summary", "held_out_loss", descriptor=name), "the within-fire score"
        if loss.empty:
            near = found.by_fire("summary", "neighbour_auc", descriptor=name)
            loss, local = (near - auc).dropna(), "the neighbours' score"
        text = f"AUC {_mean(auc)} over {count(len(auc), 'fire')}"
        if len(loss):
            text += f", {_from(-loss.mean())} {local}"
            text += f" in the {len(loss):,} with one" * (len(loss) < len(auc))
        loses = len(loss) > 0 and loss.mean() >= SMALL_LOSS
        if _side(auc, 0.5) > 0 and auc.mean() < WEAK:
            verdict = BARELY
        elif _side(auc, 0.5) > 0:
            verdict = PARTLY if loses else YES if len(loss) else ABOVE
        else:
            verdict = NO if _side(auc, 0.5) < 0 or (loses and _side(loss, 0) > 0) else UNSURE
        return _beside_reference(found, name, "held_out_auc", verdict, f"{text}.")

    missing = found.why_skipped("transfer")
    if found.has("summary") and found.rows("summary")["notes"].str.contains("no other region").all():
        missing = "No other region was available, so nothing here shows that a model works elsewhere."
    note = "Trained on other regions only: the fire and all its neighbours are withheld."
    return _answer(found, "scores", "Does it hold in another region?", judge, note, missing)


def _steps(found: StudyResults, name: str, goals: pd.Series) -> pd.DataFrame:
    """Return the mean `auc` and `goal` by `training` and `blocks`, over the same `fires` along each curve."""
    rows = found.rows("adaptation", descriptor=name)
    rows = rows[rows["fire"].isin(goals.index)]
    curves = {kind: same_fires(rows[rows["training"] == kind], "blocks") for kind in ("local", "pooled")}
    steps = pd.concat(curves, names=["training"]).join(goals.rename("goal"), on="fire")
    means = {"auc": ("auc", "mean"), "goal": ("goal", "mean"), "fires": ("fire", "size")}
    return steps.groupby(["blocks", "training"]).agg(**means).reset_index()


def _adaptation(found: StudyResults) -> Answer:
    def judge(name: str) -> Verdict:
        if not found.has("adaptation") or name not in (found.compared or found.descriptors):
            return None
        for size, goals in _local(found, name).items():
            if len(steps := _steps(found, name, goals)):
                return verdict_on(name, size, steps.assign(short=steps["goal"] - steps["auc"]))
        return None

    def verdict_on(name: str, size: str, steps: pd.DataFrame) -> Verdict:
        reached = steps[steps["short"] <= RESTORED_WITHIN]
        best = reached if len(reached) else steps
        step = best.sort_values(["blocks", "short"], ascending=[bool(len(reached)), True]).iloc[0]
        blocks, added = step["blocks"], " alone" if step["training"] == "local" else " added to other regions"
        how = count(blocks, "local block") + added if blocks else "no local block"
        text = f"AUC {step['auc']:.2f} with {how}, against {step['goal']:.2f} {_where(size, step['fires'])}."
        verdict = count(blocks, "block") if blocks else "None needed"
        return verdict if len(reached) else f"More than {blocks}", text + _lead_returns(found, name)

    side = f"{found.block_m:,g} m " if found.block_m else ""
    note = (
        f"The fewest labelled {side}blocks of the new fire that bring the mean AUC within {RESTORED_WITHIN} "
        "of its local score. Their labels exist only after it has burned."
    )
    missing = found.why_skipped("adaptation" if not found.has("adaptation") else "within")
    return _answer(found, "adaptation", "How many local blocks restore it?", judge, note, missing)


def _lead_returns(found: StudyResults, name: str) -> str:
    """Say from how many blocks on a descriptor stays ahead of the reference, both trained on those alone."""
    if name not in found.compared:
        return ""
    curves = same_fires(found.rows("adaptation", training="local"), "blocks")
    own, other = (
        mean_by(curves[curves["descriptor"] == d], ["blocks", "fire"]) for d in (name, found.reference)
    )
    gain = (own - other).dropna().groupby(level="blocks").mean()
    if gain.empty:
        return ""
    ahead = gain.index[(gain > 0)[::-1].cummin()[::-1]]
    if ahead.empty:
        return f" Not ahead of {found.reference} with {count(gain.index[-1], 'local block')}."
    return f" Ahead of {found.reference} from {count(ahead[0], 'local block')} on."


def _forecast(found: StudyResults) -> Answer:
    def judge(name: str) -> Verdict:
        auc = found.by_fire("summary", "forecast_auc", descriptor=name)
        if auc.empty:
            return None
        text = f"AUC {_mean(auc)} over {count(len(auc), 'later fire')}"
        if len(near := found.by_fire("forecast", descriptor=name, training="nearby", gap=True)):
            text += f"; {near.mean():.2f} from earlier neighbours alone, in {len(near):,}"
        verdict = {1: BARELY if auc.mean() < WEAK else ABOVE, 0: UNSURE, -1: NO}[_side(auc, 0.5)]
        return _beside_reference(found, name, "forecast_auc", verdict, f"{text}.")

    note = (
        "Trained on fires of earlier years only. It ranks land around a fire that did happen, and says "
        "nothing of whether or when one starts."
    )
    note += " Your own data forecasts only if it predates the fires." * bool(found.undated)
    tested = ""
    if found.has("backtest"):
        table = found.rows("backtest")
        verdict = backtest.verdict(found.rows("backtest_summary"), table)
        tested = f" Backtest of {table['descriptor'].iloc[0]}: {verdict}"
    missing = found.why_skipped("forecast")
    return _answer(found, "forecast", "Does it forecast?", judge, note + tested, missing + tested)
