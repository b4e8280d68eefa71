"""The tests that students can run. They share the points that the hidden tests leave."""

import pytest
from exercises import PERCEPTRONS, TABLE_OF, TABLES, each, with_right_gates

from grader.toolkit.assertions import assert_matches, assert_takes_reals, read_weights
from grader.toolkit.training import Data, Trained, assert_agrees, assert_separates, train

AND_DATA = Data.of(TABLES["AND"])


@each(*PERCEPTRONS)
def test_truth_table(student, name):
    """`{name}` gives every output in its table.

    ko: `{name}`의 출력이 표의 모든 행과 일치합니다.
    """
    assert_matches(student[name], TABLE_OF[name])


@each(*PERCEPTRONS)
def test_real_inputs(student, name):
    """`{name}` also takes real inputs that are not in its table.

    ko: `{name}` 함수가 표에 없는 실수 입력도 처리합니다.
    """
    assert_takes_reals(student[name], TABLE_OF[name])


@each("nand_weights", "or_weights")
def test_triple(student, name):
    """`{name}` is three numbers, `(w1, w2, beta)`.

    ko: `{name}`에 숫자 세 개 `(w1, w2, beta)`가 들어 있습니다.
    """
    assert len(read_weights(student[name], TABLE_OF[name])) == 3


@pytest.mark.exercise("xor")
@with_right_gates
def test_xor_truth_table(student):
    """`XOR` gives every output in its table.

    ko: `XOR`의 출력이 표의 모든 행과 일치합니다.
    """
    assert_matches(student.XOR, TABLE_OF["XOR"])


@pytest.mark.exercise("table3")
def test_table3_truth_table(student):
    """If a perceptron for table 3 exists: `table3` gives every output in the table.

    ko: 표 3의 퍼셉트론이 존재하는 경우: `table3`의 출력이 표의 모든 행과 일치합니다.
    """
    assert_matches(student.table3, TABLES["table3"])


@pytest.mark.exercise("table3")
def test_table3_real_inputs(student):
    """If a perceptron for table 3 exists: `table3` also takes other real inputs.

    ko: 표 3의 퍼셉트론이 존재하는 경우: `table3` 함수가 표에 없는 실수 입력도 처리합니다.
    """
    assert_takes_reals(student.table3, TABLES["table3"])


@pytest.mark.exercise("learning")
def test_learns_and(student):
    """`train_perceptron` finds a line that separates the AND table.

    ko: `train_perceptron`이 AND 표를 분리하는 직선을 찾습니다.
    """
    assert_separates(train(student.train_perceptron, AND_DATA, 50), AND_DATA)


@pytest.mark.exercise("learning")
def test_learns_and_as_in_the_handout(student):
    """On the AND table, `w`, `b` and `updates` are those in the handout.

    ko: AND 표를 학습한 `w`, `b`, `updates`가 과제에 적힌 값과 같습니다.
    """
    # Written out, since code that computed it would hand students the algorithm.
    assert_agrees(train(student.train_perceptron, AND_DATA), Trained((2, 3), -4, 18))
