"""The shortcuts in drawing a figure change none of its pixels."""

import io

import pytest
from matplotlib import axis
from matplotlib.figure import Figure
from PIL import Image

from grader.guest.figures import _make_ticks_by_copying, render


def labelled(figure):
    axes = figure.add_subplot(xlabel="x", ylabel="y", title="A title", aspect="equal")
    axes.plot([0, 1], [0, 2], "o--", label="line")
    axes.legend()


def shared(figure):
    left, right = figure.subplots(1, 2, sharey=True)
    left.semilogy([1, 10, 1e4])
    right.twinx().bar(["a", "b"], [1, 2])


def with_a_colour_bar(figure):
    figure.colorbar(figure.add_subplot().imshow([[1, 2], [3, 4]]), label="heat")


def laid_out(figure):
    figure.set_layout_engine("constrained")
    figure.add_subplot(121, projection="polar").plot([0, 1], [1, 2])
    figure.add_subplot(122, ylabel="y").scatter([0, 1], [1e6, 1e6 + 1], marker="x")


def one_tick_styled(figure):
    figure.subplots_adjust(bottom=0.25)
    axes = figure.add_subplot(xticks=range(6), xticklabels=list("abcdef"))
    axes.tick_params(labelrotation=30, top=True, color="blue")
    axes.grid(linestyle=":")
    tick = axes.xaxis.get_major_ticks()[3]
    tick.label1.set(color="red", fontsize=20, fontweight="bold", bbox={"facecolor": "yellow"})
    tick.tick1line.set(marker="o", markersize=9)
    tick.gridline.set(linestyle="--", linewidth=3)


def with_a_factor_under_its_title(figure):
    axes = figure.add_subplot(ylim=(0, 1e8))
    axes.set_title("A title", loc="left")


WITHIN_THE_EDGES = [labelled, shared, with_a_colour_bar, laid_out, one_tick_styled]
BEYOND_THE_EDGES = [
    lambda figure: figure.add_subplot().figure.suptitle("Above", y=1.1),
    lambda figure: figure.add_subplot().legend([], [], title="Beside", loc=(1.2, 0.5)),
    lambda figure: figure.add_subplot(ylabel="country").barh(["Germany", "France"], [1, 2]),
]


@pytest.mark.parametrize(
    "draw", [*WITHIN_THE_EDGES, with_a_factor_under_its_title, *BEYOND_THE_EDGES]
)
def test_a_figure_is_drawn_as_matplotlib_draws_it(draw, monkeypatch):
    draw(plain := Figure())
    bounds = "tight" if draw in BEYOND_THE_EDGES else None
    plain.savefig(expected := io.BytesIO(), dpi=80, bbox_inches=bounds)
    for name in ("get_major_ticks", "get_minor_ticks"):
        monkeypatch.setattr(axis.Axis, name, getattr(axis.Axis, name))
    _make_ticks_by_copying(axis)
    draw(quick := Figure())
    drawn = Image.open(io.BytesIO(render(quick))).convert("RGB")
    assert drawn.tobytes() == Image.open(expected).convert("RGB").tobytes()
