"""The tests that students do not see: 40% of each exercise, and both claims."""

from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from random import Random

import pytest
from circuits import Circuit
from exercises import GATES, TABLE_OF, TABLES, each, with_right_gates, worth

from grader.checks import fail
from grader.toolkit.assertions import assert_matches, assert_outputs, read_claim, read_weights
from grader.toolkit.learning import learn, separable_data
from grader.toolkit.perceptrons import assert_perceptron, fire
from grader.toolkit.separability import mistake_bound
from grader.toolkit.training import Data, assert_agrees, assert_separates, train, train_each

TABLE3, TABLE4 = TABLES["table3"], TABLES["table4"]
LECTURES_NAND = [Fraction("-0.5"), Fraction("-0.5"), Fraction("-0.7")]
NOT_NEW = {
    "en": "These are the lecture's own weights.",
    "ko": "강의에 나온 가중치를 그대로 적었습니다.",
}
NOT_NUMPY = {
    "en": "The result does not come from a sum w·x + b that numpy computed.",
    "ko": "결과가 넘파이로 계산한 w·x + b에서 나오지 않습니다.",
}
NOT_FROM_GATES = {
    "en": "The result does not come from the outputs of gates that you defined.",
    "ko": "결과가 직접 정의한 게이트의 출력에서 나오지 않습니다.",
}
# Far more passes than the data needs, and few enough that a wrong algorithm ends soon.
ENOUGH = 30
# The second row throws w so far that the first needs an update in each of thousands of passes.
SLOW = Data([(1, 0), (10_000, 0)], [1, -1])
# AND comes first, so that a loop with no cap fails there instead of running for ever.
CAPPED_RUNS = [(Data.of(TABLES["AND"]), 2), (Data.of(TABLE4), 1), (Data.of(TABLE4), 13)]
# The default of 1000 passes is no limit on what the caller may ask for.
CAPPED_RUNS += [(SLOW,), (SLOW, 1001)]
CAPPED_RESULTS = [learn(*run) for run in CAPPED_RUNS]


@each("AND", "NAND", "OR", "table1", "table2", share=0.4)
def test_is_perceptron(student, name):
    """`{name}` gives its table, and one straight line divides its zeros from its ones.

    ko: `{name}` 함수가 표를 만족하고, 직선 하나가 출력 0과 1을 나눕니다.
    """
    assert_perceptron(student[name], TABLE_OF[name])


@each("nand_weights", "or_weights", share=0.15)
def test_weights_give_the_gate(student, name):
    """`{name}` gives its gate's truth table.

    ko: `{name}`의 값으로 계산하면 그 게이트의 진리표가 나옵니다.
    """
    table = TABLE_OF[name]
    assert_outputs(fire(read_weights(student[name], table), table), table)


@worth("weights", 0.1)
def test_nand_weights_are_new(student):
    """`nand_weights` is a NAND other than the lecture's (-0.5, -0.5, -0.7).

    ko: `nand_weights`가 강의의 (-0.5, -0.5, -0.7)과 다른 값으로 NAND를 만듭니다.
    """
    weights = read_weights(student.nand_weights, TABLES["NAND"])
    assert_outputs(fire(weights, TABLES["NAND"]), TABLES["NAND"])
    if weights == LECTURES_NAND:
        fail(NOT_NEW)


@each("NAND_np", "OR_np", share=0.1)
def test_numpy_gate_is_perceptron(student, name):
    """`{name}` gives its table, and one straight line divides its zeros from its ones.

    ko: `{name}` 함수가 표를 만족하고, 직선 하나가 출력 0과 1을 나눕니다.
    """
    assert_perceptron(student[name], TABLE_OF[name])


@each("NAND_np", "OR_np", share=0.1)
def test_uses_numpy(student, submission, name):
    """`{name}` computes with numpy, itself or through a helper.

    ko: `{name}` 함수가 직접 또는 보조 함수를 통해 넘파이로 계산합니다.
    """
    gate, rows = student[name], TABLE_OF[name].inputs
    uses_numpy = submission.decides_with_numpy(gate, rows)
    if uses_numpy is None:
        # The last row is new to a gate that remembers its answers.
        traces = (submission.trace(gate, *row) for row in [*rows, (0.375, 0.625)])
        uses_numpy = any("numpy" in trace.packages for trace in traces)
    if not uses_numpy:
        fail(NOT_NUMPY)


def is_written(submission, name):
    """A gate that does not parse has been charged already, and is still the student's own."""
    with suppress(AttributeError):
        return submission.definitions(name) or submission.source_of(name)


@worth("xor", 0.4)
@with_right_gates
def test_xor_calls_gates(student, submission):
    """`XOR` gets its table from the outputs of gates that you defined.

    ko: `XOR` 함수가 직접 정의한 게이트의 출력을 써서 표를 만족합니다.
    """
    assert_matches(student.XOR, TABLE4)
    circuit = Circuit(partial(submission.trace_each, student.XOR, TABLE4.inputs), TABLE4.inputs)
    if not circuit.is_made_of_gates():
        fail(NOT_FROM_GATES)
    names = {gate.partition("#")[0] for gate in circuit.gates if "(" not in gate}
    if not any(name not in GATES or is_written(submission, name) for name in names):
        fail(NOT_FROM_GATES)


def assert_claim(value, table):
    if (claim := read_claim(value)) != table.separable:
        fail({"en": f"The claim is `{claim}`.", "ko": f"`{claim}`(이)라고 답했습니다."})


@worth("table3", 0.2 if TABLE3.separable else 1)
def test_table3_claim(student):
    """`table3_separable` says rightly whether one perceptron can produce table 3.

    ko: 퍼셉트론 하나로 표 3을 만들 수 있는지 `table3_separable`에 바르게 답했습니다.
    """
    assert_claim(student.table3_separable, TABLE3)


@worth("table3", 0.2)
@pytest.mark.skipif(not TABLE3.separable, reason="no perceptron can produce table 3")
def test_table3_is_perceptron(student):
    """`table3` gives its table, and one straight line divides its two outputs.

    ko: `table3` 함수가 표를 만족하고, 직선 하나가 두 출력을 나눕니다.
    """
    assert_perceptron(student.table3, TABLE3)


@pytest.mark.exercise("table4")
def test_table4_claim(student):
    """`table4_separable` says rightly whether one perceptron can produce table 4.

    ko: 퍼셉트론 하나로 표 4를 만들 수 있는지 `table4_separable`에 바르게 답했습니다.
    """
    assert_claim(student.table4_separable, TABLE4)


@cache
def problems(seed):
    """Data of several sizes and dimensions, each with its result and the theorem's bound."""
    random = Random(seed)
    shapes = [(5, 1, 1), (12, 2, -1), (10, 3, 1), (7, 9, -1)]
    datasets = [separable_data(random, *shape) for shape in shapes]
    return [
        (data, learn(data), mistake_bound(data.X, [y > 0 for y in data.y])) for data in datasets
    ]


@worth("learning", 0.1)
def test_separates_new_data(student, seed):
    """The result separates new data of several sizes and dimensions.

    ko: 크기와 차원이 다양한 새 데이터를 학습해서 분리합니다.
    """
    learner = student.train_perceptron
    for data, _, _ in problems(seed)[::2]:
        assert_separates(train(learner, data, ENOUGH), data)


@worth("learning", 0.1)
def test_is_the_algorithm(student, seed):
    """On new data, `w`, `b` and `updates` are those of the handout's algorithm.

    ko: 새 데이터에서도 `w`, `b`, `updates`가 과제에 적힌 알고리즘의 결과와 같습니다.
    """
    results = train_each(student.train_perceptron, [(data, ENOUGH) for data, *_ in problems(seed)])
    for trained, (_, expected, _) in zip(results, problems(seed), strict=True):
        assert_agrees(trained, expected)


@worth("learning", 0.1)
def test_keeps_to_the_bound(student, seed):
    """It separates new data within the convergence theorem's (R/γ)² updates.

    ko: 수렴 정리의 상한인 (R/γ)²번 이내의 갱신으로 새 데이터를 분리합니다.
    """
    learner = student.train_perceptron
    for data, _, bound in problems(seed)[1::2]:
        trained = train(learner, data, ENOUGH)
        assert_separates(trained, data)
        assert 1 <= trained.updates <= bound


@worth("learning", 0.1)
def test_stops_after_max_epochs(student):
    """Where learning has not ended, it stops after `max_epochs` passes, 1000 by default.

    ko: 학습이 끝나지 않았으면 정확히 `max_epochs`번(기본값 1000) 반복한 뒤 멈춥니다.
    """
    results = train_each(student.train_perceptron, CAPPED_RUNS)
    for trained, expected in zip(results, CAPPED_RESULTS, strict=True):
        assert_agrees(trained, expected)
