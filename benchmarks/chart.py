"""The targets as an SVG. It has no background, and its colours read on both light and dark pages."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.report import Ratio
from benchmarks.targets import Score, Verdict

_INK = "#737d89"
_COLOURS = {Verdict.MET: "#2f81f7", Verdict.MISSED: "#d9730d", Verdict.UNDECIDED: _INK}
_TARGET_MARK = {"marker": "|", "markersize": 19, "markeredgewidth": 2.5, "color": "#bf4fd1", "linestyle": ""}
_ESTIMATE_MARK = {"marker": "D", "markersize": 5, "color": _INK, "linestyle": ""}
_STYLE = {
    "font.size": 10,
    "svg.hashsalt": "batchline",
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], _INK),
}


def draw(scores: Sequence[Score], machine: str, file: Path) -> None:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 1.6 + 0.42 * len(scores)), layout="constrained")
        axes = figure.subplots()
        for place, score in enumerate(scores):
            _draw_score(axes, place, score)
        labels = [
            f"{each.target.summary}\nover {each.rival or ' or '.join(each.target.rivals)}" for each in scores
        ]
        axes.set_yticks(range(len(scores)), labels, fontsize=9)
        axes.set(xlim=(0, None), ylim=(len(scores) - 0.5, -0.5))
        axes.set_xlabel("Batchline's lead: above 1x it is better. Triton is run with its Python backend.")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.tick_params(axis="y", length=0)
        axes.axvline(1, color=_INK, linewidth=0.8, linestyle=":", zorder=0)
        axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(machine, fontsize=10)
        key = [
            Patch(color=_COLOURS[Verdict.MET], label="met"),
            Patch(color=_COLOURS[Verdict.MISSED], label="missed"),
            Line2D([], [], color=_INK, label="lowest to highest round"),
            Line2D([], [], label="target", **_TARGET_MARK | {"markersize": 12}),
            Line2D([], [], label="over native Triton (estimate)", **_ESTIMATE_MARK),
        ]
        figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False, fontsize=9)
        figure.savefig(file, format="svg", transparent=True, metadata={"Date": None})


def _draw_score(axes: Axes, place: int, score: Score) -> None:
    """Spreads run above and below the bar, where the ink shows against the page."""
    axes.plot(score.target.least, place, zorder=3, **_TARGET_MARK)
    caption = "not measured"
    if score.measured:
        axes.barh(place, score.measured.median, height=0.3, color=_COLOURS[score.verdict])
        _draw_spread(axes, place - 0.27, score.measured)
        caption = f"{score.measured.median:.2f}x, {score.verdict.value}"
    if score.estimated:
        _draw_spread(axes, place + 0.29, score.estimated)
        axes.plot(score.estimated.median, place + 0.29, **_ESTIMATE_MARK)
        caption += f"\nnative Triton: est. {score.estimated.median:.2f}x"
    axes.text(1.02, place, caption, transform=axes.get_yaxis_transform(), va="center", fontsize=9)


def _draw_spread(axes: Axes, height: float, ratio: Ratio) -> None:
    axes.plot([ratio.lowest, ratio.highest], [height] * 2, color=_INK, marker="|", markersize=4)
