import random
import subprocess
import sys
from fractions import Fraction
from itertools import combinations, product
from math import dist, inf

import numpy as np
import pytest

from grader.toolkit import separability as simplex
from grader.toolkit.separability import (
    Inseparable,
    Separable,
    mistake_bound,
    separate,
    widest_margin,
    widest_separator,
)

GATE = [(0, 0), (1, 0), (0, 1), (1, 1)]


def exact(text):
    return [tuple(map(Fraction, point.split())) for point in text.split(",")]


def proven(verdict, points, labels):
    """Check a certificate from its definition, and return what it proves."""
    points = [[Fraction(value) for value in point] for point in points]
    if isinstance(verdict, Separable):
        for point, label in zip(points, labels, strict=True):
            height = sum(w * x for w, x in zip(verdict.w, point, strict=True)) + verdict.b
            assert height > 0 if label else height < 0
        return True
    assert min(verdict.witness) >= 0
    means = []
    for side in (False, True):
        rows = zip(verdict.witness, points, labels, strict=True)
        used = [(weight, point) for weight, point, label in rows if weight and label == side]
        assert sum(weight for weight, _ in used) == 1
        means.append([sum(w * point[axis] for w, point in used) for axis in range(len(points[0]))])
    assert means[0] == means[1]
    return False


def separable_by_elimination(points, labels):
    """Fourier and Motzkin's method, which shares nothing with a simplex."""
    rows = {
        tuple(Fraction(x) * (1 if label else -1) for x in (*point, 1))
        for point, label in zip(points, labels, strict=True)
    }
    for _ in range(len(points[0]) + 1):
        above = [[x / row[0] for x in row[1:]] for row in rows if row[0] > 0]
        below = [[x / -row[0] for x in row[1:]] for row in rows if row[0] < 0]
        rows = {row[1:] for row in rows if not row[0]}
        rows |= {tuple(map(sum, zip(a, b, strict=True))) for a in above for b in below}
    return not rows  # Whatever is left says 0 > 0.


def awkward_table(rng):
    """A few points on a coarse grid, so many are collinear or equal, then stretched or nudged."""
    width = rng.randint(1, 3)
    scales = [Fraction(10) ** rng.choice([-1, 0, 0, -40, 25]) for _ in range(width)]
    offset = rng.choice([0, 0, 10**18])
    nudges = [0, 0, 0, Fraction(1, 10**12), Fraction(-1, 10**30)]
    points = [
        [(rng.randint(-1, 2) + offset + rng.choice(nudges)) * scale for scale in scales]
        for _ in range(rng.randint(2, 6))
    ]
    return points, [rng.random() < 0.5 for _ in points]


@pytest.mark.parametrize("decide", [separate, widest_separator])
def test_verdicts_agree_with_elimination(decide):
    rng = random.Random(1)
    verdicts = []
    for _ in range(400):
        points, labels = awkward_table(rng)
        verdicts.append(proven(decide(points, labels), points, labels))
        assert verdicts[-1] == separable_by_elimination(points, labels)
    assert 50 < sum(verdicts) < 350


def test_verdicts_do_not_depend_on_the_float_solver(monkeypatch):
    def nonsense(costs, matrix, totals):
        return np.zeros(len(costs)), [1.0] * len(totals)

    monkeypatch.setattr(simplex, "_minimise", nonsense)
    rng = random.Random(2)
    for _ in range(200):
        points, labels = awkward_table(rng)
        found = proven(separate(points, labels), points, labels)
        assert found == separable_by_elimination(points, labels)


def test_104_of_the_256_gates_of_three_inputs_are_separable():
    cube = list(product([0, 1], repeat=3))
    gates = product([False, True], repeat=8)
    assert sum(proven(separate(cube, gate), cube, gate) for gate in gates) == 104


@pytest.mark.parametrize(
    ("points", "labels", "separable"),
    [
        (exact("0.1 0.3, 0.2 0.6, 0.3 0.9"), [1, 0, 1], False),
        ([(0.1, 0.3), (0.2, 0.6), (0.3, 0.9)], [1, 0, 1], True),  # These floats are not in line.
        (exact("0.1 0.3, 0.2 0.600000000001, 0.3 0.9"), [1, 0, 1], True),
        (exact("0 0, 2 0, 1 1, 1 1e-12"), [1, 1, 1, 0], False),
        (exact("0 0, 2 0, 1 1, 1 -1e-12"), [1, 1, 1, 0], True),
        (exact("1e-400, 2e-400, 1e400"), [0, 1, 1], True),
        (exact("1e-400, 2e-400, 1e400"), [1, 0, 1], False),
        ([(5e-324, 1e308), (0.0, 1e308)], [1, 0], True),
        (GATE, [1, 1, 1, 1], True),
        (GATE, [0, 0, 0, 0], True),
        ([(3, 3), (3, 3)], [1, 0], False),
    ],
)
def test_degenerate_tables(points, labels, separable):
    for decide in (separate, widest_separator):
        assert proven(decide(points, labels), points, labels) == separable


def test_certificates_are_tidy():
    assert separate(GATE, [0, 0, 0, 1]) == Separable((2, 2), -3)
    assert separate(GATE, [0, 1, 1, 0]) == Inseparable((Fraction(1, 2),) * 4)
    assert separate([*GATE, (1, 1)], [0, 1, 1, 0, 1]) == Inseparable((0, 0, 0, 1, 1))


@pytest.mark.parametrize(
    ("points", "labels", "margin", "bound"),
    [
        (GATE, [0, 0, 0, 1], 0.353553, 51),
        (GATE, [1, 1, 1, 0], 0.353553, 51),
        (GATE, [0, 1, 1, 1], 0.353553, 27),
        (exact("-1 -1, -1 1, 1 -1, 1 1"), [0, 1, 1, 1], 0.707107, 9),
        (exact("0.3 0.6, 0.5 0.1, 0.7 2, 1.2 0.5"), [0, 1, 1, 1], 0.125622, 393.269),
        (GATE, [1, 1, 1, 1], inf, 3),
    ],
)
def test_margins_and_bounds_of_the_lecture(points, labels, margin, bound):
    assert widest_margin(points, labels).margin == pytest.approx(margin, rel=1e-5)
    assert mistake_bound(points, labels) == pytest.approx(bound, rel=1e-5)


def test_xor_has_no_margin_and_no_bound():
    assert mistake_bound(GATE, [0, 1, 1, 0]) == inf
    with pytest.raises(ValueError, match="not separable"):
        widest_margin(GATE, [0, 1, 1, 0])


def distance_to_segment(point, start, end):
    along = np.subtract(end, start)
    share = np.clip(np.subtract(point, start) @ along / (along @ along), 0, 1)
    return dist(point, start + share * along)


def test_the_margin_is_half_the_distance_between_the_classes():
    rng = np.random.default_rng(3)
    for _ in range(40):
        points = rng.normal(size=(9, 2))
        heights = points @ rng.normal(size=2)
        labels = heights > np.median(heights)
        nearest = min(
            distance_to_segment(point, *ends)
            for side in (labels, ~labels)
            for point in points[side]
            for ends in combinations(points[~side], 2)
        )
        found = widest_margin(points, labels)
        assert found.margin == pytest.approx(nearest / 2)
        assert np.abs(points @ found.w + found.b).min() == pytest.approx(found.margin)
        assert np.linalg.norm(found.w) == pytest.approx(1)


def test_a_thin_gap_in_many_dimensions_is_found_and_one_wrong_label_closes_it():
    rng = random.Random(4)
    labels = [rng.random() < 0.5 for _ in range(600)]
    points = [[rng.randint(-999, 999) for _ in range(9)] for _ in labels]
    for point, label in zip(points, labels, strict=True):
        point.append(sum(point) + Fraction(1 if label else -1, 10**20))
    assert widest_margin(points, labels).margin == pytest.approx(1e-20 / 10**0.5, rel=1e-9, abs=0)
    central = min(range(600), key=lambda row: max(map(abs, points[row][:-1])))
    labels[central] = not labels[central]
    assert not proven(separate(points, labels), points, labels)


@pytest.mark.parametrize("points", [[(0, 0), (1,)], [(0, 0)], [(0, 0), (inf, 0)]])
def test_malformed_points_are_refused(points):
    with pytest.raises(ValueError, match="coordinate"):
        separate(points, [False, True])


def test_the_solver_loads_on_first_use_and_says_nothing():
    script = (
        "import sys; from grader.toolkit.separability import separate\n"
        "assert 'highspy' not in sys.modules\n"
        "separate([[0], [1]], [False, True])\n"
        "assert 'highspy' in sys.modules"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert run.stdout + run.stderr == b""
