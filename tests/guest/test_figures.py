"""The shortcuts in drawing a figure change none of its pixels."""

import io

import pytest
from matplotlib import markers
from matplotlib.figure import Figure
from PIL import Image

from grader.guest.figures import _copy_markers_lightly, render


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


@pytest.mark.parametrize("draw", [labelled, shared, with_a_colour_bar, laid_out])
def test_a_figure_is_drawn_as_matplotlib_draws_it(draw, monkeypatch):
    draw(plain := Figure())
    plain.savefig(expected := io.BytesIO(), dpi=80)
    monkeypatch.setattr(markers.MarkerStyle, "_set_marker", markers.MarkerStyle._set_marker)
    _copy_markers_lightly(markers)
    draw(quick := Figure())
    drawn = Image.open(io.BytesIO(render(quick)))
    assert drawn.tobytes() == Image.open(expected).convert("RGB").tobytes()
