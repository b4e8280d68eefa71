"""Tables, "is a perceptron", the learning algorithm and pictures, on plain functions."""

import math
from fractions import Fraction
from itertools import product
from operator import mul
from random import Random
from xml.etree import ElementTree

import msgspec
import pytest

from grader.exhibits import Exhibit
from grader.reports.tables import plane_svg
from grader.toolkit.assertions import assert_matches, assert_takes_reals
from grader.toolkit.learning import learn, separable_data
from grader.toolkit.perceptrons import assert_perceptron
from grader.toolkit.pictures import Window, edges, height, table_exhibit, through, written
from grader.toolkit.regions import function_exhibit
from grader.toolkit.table import Table, load_tables
from grader.toolkit.training import Data
from tests.support import REPOSITORY

TABLES = load_tables(str(REPOSITORY / "assignments/perceptron/test_public.py"))


def perceptron(w1, w2, b, labels=(0, 1)):
    return lambda x1, x2: labels[w1 * x1 + w2 * x2 + b > 0]


def gives(function, table):
    return [function(*row) for row in table.inputs] == table.outputs


def is_shaded(plane, position):
    return any(
        all(height(through(*edge), position) > 0 for edge in edges(region) if edge[0] != edge[1])
        for region in plane.regions
    )


def test_rows_are_the_decimals_typed():
    collinear = Table("line", [[0.1, 0.3, 0], [0.2, 0.6, 1], [0.3, 0.9, 0]])
    assert collinear.points[0] == (Fraction(1, 10), Fraction(3, 10))
    assert not collinear.separable


def test_a_table_needs_two_labels():
    with pytest.raises(ValueError, match="needs two"):
        Table("ones", [[0, 0, 1], [1, 1, 1]])


def test_weights_hold_under_the_tables_own_threshold():
    table = TABLES["table3"]
    w, b = table.verdict.w, table.verdict.b
    assert [sum(map(mul, w, point)) + b > 1 for point in table.points] == table.fires


@pytest.mark.parametrize("text", ["0", "-1.5", "1000", "1e-12", "2.5e+300", "1/3"])
def test_numbers_are_written_exactly(text):
    assert written(Fraction(text)) == text


def test_every_valid_gate_on_a_grid_of_weights_is_a_perceptron():
    tenths = [each / 10 for each in range(-10, 11)]
    valid = [
        (function, table)
        for w1, w2, b in product(tenths, repeat=3)
        for function in [perceptron(w1, w2, b)]
        for table in (TABLES[name] for name in ("AND", "NAND", "OR", "table1", "table2"))
        if gives(function, table)
    ]
    assert len(valid) > 1500
    for function, table in valid:
        assert_takes_reals(function, table)
        assert_perceptron(function, table)
    for function, table in valid[::5]:
        assert "margin" in function_exhibit("f", function, table).caption["en"]


IMPOSTORS = {
    "AND": [
        "int(bool(a and b))",
        "int(a == b == 1)",
        "int(a + b == 2)",
        "int(a > 0.5 and b > 0.5)",
        "int(a >= 1 and b >= 1)",
        "int(a > 0 and b > 0)",
        "int(a * b > 0.5)",
        "int(a * a + b * b > 1.5)",
        "int(abs(a + b) > 1.5)",
        "int(round(a) + round(b) >= 2)",
        "int(int(a) + int(b) >= 2)",
        "int(round(a + b) == 2)",
        "min(a, b)",
    ],
    "NAND": ["int(not (a and b))", "int(a + b != 2)", "int(a < 1 or b < 1)", "1 - a * b"],
    "OR": [
        "int(bool(a or b))",
        "int(a > 0 or b > 0)",
        "int(max(a, b) > 0.5)",
        "int(a == 1 or b == 1)",
        "int(round(a) + round(b) > 0)",
        "min(a + b, 1)",
    ],
    "table1": ["int(a != 0 or b != 0)", "int(a < 0 or b > 0)", "int(abs(a) + b > 0.5)"],
    "table2": ["int(a > 0 or b > 0)", "int(a + b != -2)", "int(max(a, b) > -1)"],
    "table3": ["-1 if a == 0.3 else 1", "-1 if a < 0.4 and b > 0.5 else 1"],
}


@pytest.mark.parametrize(("name", "code"), [(n, c) for n in IMPOSTORS for c in IMPOSTORS[n]])
def test_matching_the_table_does_not_make_a_perceptron(name, code):
    function = eval(f"lambda a, b: {code}")
    assert_matches(function, TABLES[name])
    with pytest.raises(AssertionError):
        assert_perceptron(function, TABLES[name])


def test_a_perceptron_may_have_any_number_of_inputs():
    majority = Table("majority", [[*x, int(sum(x) > 1)] for x in product((0, 1), repeat=3)])
    assert_perceptron(lambda *x: sum(x) > 1.5, majority)
    with pytest.raises(AssertionError):
        assert_perceptron(lambda *x: sum(x) in (2, 3), majority)
    assert table_exhibit(majority).plane is None


@pytest.mark.parametrize(
    ("name", "w", "b", "updates"),
    [
        ("AND", (2, 3), -4, 18),
        ("NAND", (-2, -3), 4, 18),
        ("OR", (2, 2), -1, 9),
        ("table1", (-2, 2), -1, 9),
        ("table2", (1, 1), 1, 3),
        ("table3", (3.3, 0), -1, 29),
    ],
)
def test_learning_gives_the_known_results(name, w, b, updates):
    assert learn(Data.of(TABLES[name])) == (pytest.approx(w, abs=1e-9), b, updates)


def test_drawn_data_is_learnt_with_a_bias_and_in_more_than_one_pass():
    for seed in range(40):
        data = separable_data(Random(seed), 8, 1 + seed % 9, (-1) ** seed)
        assert learn(data, 1) != learn(data, 5) == learn(data)
        assert learn(data).b


def test_the_shading_is_where_the_function_fires():
    random = Random(0)
    for _ in range(150):
        table = TABLES[random.choice(["AND", "table2", "table3"])]
        angle, b = random.uniform(0, math.tau), random.uniform(-1, 1)
        w = math.cos(angle), math.sin(angle)
        exhibit = function_exhibit("f", perceptron(*w, b, table.labels), table)
        assert "No straight boundary" not in exhibit.caption["en"]
        window = Window(table.points)
        for _ in range(20):
            point = random.uniform(-0.4, 1.4), random.uniform(-0.4, 1.4)
            if abs(distance := sum(map(mul, w, point)) + b) > 0.01:
                assert is_shaded(exhibit.plane, window.position(point)) == (distance > 0)


def test_a_margin_is_shown_beside_the_widest():
    caption = function_exhibit("f", perceptron(1, 1, -1.2), TABLES["AND"]).caption["en"]
    assert "about 0.14; the widest possible is 0.35" in caption


@pytest.mark.parametrize(
    ("either", "not_both"),
    [
        ((1, 1, -0.5), (-1, -1, 1.5)),
        ((1, 1, 0), (-1, -1, 2)),
        ((1, 4, -0.9), (-4, -1, 4.1)),
        ((1, -1, 0.5), (-1, 1, 0.5)),
    ],
)
def test_two_layers_show_two_lines(either, not_both):
    def layered(*x):
        return perceptron(*either)(*x) * perceptron(*not_both)(*x)

    table = TABLES["table4"]
    plane, window = function_exhibit("f", layered, table).plane, Window(table.points)
    assert len(plane.own_lines) == 2
    for point in product((-0.37, 0.23, 0.61, 1.29), repeat=2):
        assert is_shaded(plane, window.position(point)) == layered(*point)


@pytest.mark.parametrize("code", ["a > 0.5 and b > 0.5", "a == b == 1", "a * a + b * b > 1.5"])
def test_no_line_is_drawn_where_there_is_none(code):
    exhibit = function_exhibit("f", eval(f"lambda a, b: {code}"), TABLES["AND"])
    assert not exhibit.plane.own_lines
    assert "No straight boundary" in exhibit.caption["en"]


@pytest.mark.parametrize("code", ["int(a and b)", "abs(a + b) > 1.5"])
def test_a_boundary_that_is_straight_only_in_the_picture_gets_no_margin(code):
    exhibit = function_exhibit("f", eval(f"lambda a, b: {code}"), TABLES["AND"])
    assert "does not hold everywhere" in exhibit.caption["en"]


def test_any_table_is_drawn_inside_its_square():
    random = Random(1)
    for _ in range(150):
        scales = [Fraction(10) ** random.choice([-400, -12, 0, 0, 15, 400]) for _ in "xy"]
        rows = [[*(s * random.randint(-2, 2) for s in scales), row % 2] for row in range(4)]
        table = Table("random", rows)
        exhibit = table_exhibit(table)
        plane = exhibit.plane
        assert all(0.24 < each < 0.76 for dot in plane.dots for each in dot.at)
        assert (bool(plane.widest_line), not plane.meeting) == (table.separable,) * 2
        assert len(plane.x_ticks) >= 2 <= len(plane.y_ticks)
        assert msgspec.json.decode(msgspec.json.encode(exhibit), type=Exhibit) == exhibit
        assert "nan" not in plane_svg(plane, "en")


def test_a_picture_is_small_self_contained_and_keeps_text_as_text():
    plane = function_exhibit("f", perceptron(1, 1, -0.5), TABLES["AND"]).plane
    plane.labels = ("<script>", "1")
    svg = plane_svg(plane, "ko")
    elements = list(ElementTree.fromstring(svg).iter())
    assert not any({"id", "style", "href"} & each.attrib.keys() for each in elements)
    assert {"y = <script>", "틀린 행"} <= {each.text for each in elements}
    assert len(svg) < 5000
