"""Hints for known mistakes, and the pictures in final feedback.

A hint can be read before grades are released, so none says whether table 3 or 4 is separable.
"""

import re
from functools import partial

import numpy as np
import pytest
from circuits import Circuit
from exercises import GATES, PERCEPTRONS, TABLE_OF, TABLES, each, right_gate

from grader.checks import StudentError
from grader.messages import fill
from grader.source import without_strings_and_comments
from grader.toolkit.answers import answers_at, matches, outputs_at, real_inputs
from grader.toolkit.assertions import read_weights
from grader.toolkit.learning import learn, learning_exhibits
from grader.toolkit.perceptrons import assert_perceptron, fire, is_one_line
from grader.toolkit.pictures import table_exhibit
from grader.toolkit.regions import function_exhibit, weights_exhibit
from grader.toolkit.training import Data, Trained, answer_to, as_trained, train

FUNCTIONS = [*PERCEPTRONS, "table3", "XOR"]
AND_DATA = Data.of(TABLES["AND"])
# The first row causes the only update, with or without a bias. There are four rows, as in the
# tables that students keep in globals.
EASY = Data([(1, 2), (-3, -1), (2, 2), (-1, -4)], [1, -1, 1, -1])
EASY_RESULT = learn(EASY)
GUARDED_UPDATE = re.compile(r"\bif [^\n]{1,200}:(?s:.){0,500}[-+]")
VERDICTS = {name: table_exhibit(TABLES[name]) for name in ("table3", "table4")}
# XOR can earn full marks with wrong rows in its picture, which needs a word.
WITH_OWN_GATES = {
    "ko": "{caption} 이 그림에는 직접 만든 게이트를 그대로 썼습니다. "
    "게이트 때문에만 틀린 행은 이 문제에서 감점하지 않습니다.",
    "en": "{caption} This is drawn with your own gates. "
    "A row that is wrong only because of them costs nothing here.",
}


def was_right_before(submission, name):
    """If so, the mistake is the overwriting, whatever is wrong with the last definition."""
    earlier = submission.definitions(name)[:-1]
    return any(matches(function, TABLE_OF[name]) for function in earlier)


def wrong_outputs(student, name):
    """A function's outputs on its rows, which must not be the right ones."""
    outputs = outputs_at(student[name], TABLE_OF[name].inputs)
    assert outputs != TABLE_OF[name].outputs
    return outputs


def opposite(table):
    return [table.labels[not fires] for fires in table.fires]


def nudged(function, points):
    """The outputs a hair's breadth from these points, for each of four directions."""
    steps = [(1e-9, 0), (-1e-9, 0), (0, 1e-9), (0, -1e-9)]
    outputs = outputs_at(function, [(x + dx, y + dy) for dx, dy in steps for x, y in points])
    return [outputs[start : start + len(points)] for start in range(0, len(outputs), len(points))]


def is_constant(function, table):
    far = [(1e12 * x1, 1e12 * x2) for x1, x2 in real_inputs(table)]
    outputs = set(outputs_at(function, [*table.inputs, *real_inputs(table), *far]))
    return len(outputs) == 1 and None not in outputs


def ignores_arguments(function):
    """No sum can be made of these, so a function that still answers has made none."""
    return None not in outputs_at(function, [(None, None), ("x", "x")])


def numbers_in(printed):
    printed = printed.replace("True", "1").replace("False", "0")
    return list(map(float, re.findall(r"(?<![\w.])-?\d+\.?\d*", printed)))


def code_of(submission, name):
    return without_strings_and_comments(submission.source_of(name))


# Gates and tables


@each(*FUNCTIONS)
def diagnose_overwritten(student, submission, name):
    """A right definition is overwritten by a later wrong one. Only the last definition of
    `{name}` counts, so correct it or delete it.

    ko: 올바른 정의를 뒤에 나오는 잘못된 정의가 덮어씁니다. 마지막 정의만 채점하므로,
    `{name}`의 마지막 정의를 고치거나 지우세요.
    """
    assert was_right_before(submission, name)
    assert not matches(student[name], TABLE_OF[name])


@each(*FUNCTIONS)
def diagnose_prints_instead_of_returning(student, capsys, name):
    """The answer is printed, not returned. `print` only shows a value: whoever calls `{name}`
    gets `None`.

    ko: 답을 반환하지 않고 화면에 출력만 합니다. `print`는 값을 보여 줄 뿐이어서, `{name}` 함수를
    호출한 쪽은 `None`을 받습니다.
    """
    table = TABLE_OF[name]
    assert all(each is None for each in answers_at(student[name], table.inputs))
    # What ends each call's printing must be an output, and not an input or a sum being checked.
    printed = set()
    for point in table.inputs if name == "XOR" else [*table.inputs, *real_inputs(table)[:4]]:
        capsys.readouterr()
        answers_at(student[name], [point])
        numbers = numbers_in(capsys.readouterr().out)
        assert numbers
        assert numbers != list(point)
        printed.add(numbers[-1])
    assert len(printed) == 2
    assert printed <= {-1, 0, 1}


@each(*PERCEPTRONS, "table3")
def diagnose_array_without_brackets(student, name):
    """`np.array` is given two separate numbers. It wants one list of values, and reads a second
    argument as the data type.

    ko: `np.array`에 숫자 두 개를 따로 넘겼습니다. `np.array`는 값을 리스트 하나로 받고, 두 번째
    인자는 자료형으로 해석합니다.
    """
    (error,) = answers_at(student[name], TABLE_OF[name].inputs[:1])
    assert isinstance(error, StudentError)
    assert "as a data type" in error.summary


@each(*FUNCTIONS)
def diagnose_takes_one_array(student, submission, name):
    """The function takes one array instead of two numbers. It is called as `{name}(x1, x2)`.

    ko: 함수가 숫자 두 개 대신 배열 하나를 받습니다. 채점할 때는 `{name}(x1, x2)` 꼴로 호출합니다.
    """
    assert set(wrong_outputs(student, name)) == {None}
    assert None not in outputs_at(student[name], [[np.array(row)] for row in TABLE_OF[name].inputs])
    assert not was_right_before(submission, name)


@each(*FUNCTIONS)
def diagnose_arguments_ignored(student, submission, name):
    """The output is the same whatever the inputs are. Check that `{name}` computes with its own
    two arguments, not with fixed numbers or variables from outside.

    ko: 입력이 무엇이든 출력이 같습니다. `{name}` 함수가 고정된 숫자나 함수 밖의 변수가 아니라
    자신의 두 인자로 계산하는지 확인하세요.
    """
    for gate in GATES if name == "XOR" else ():  # It may be the gates that ignore theirs.
        setattr(student, gate, right_gate(gate))
    assert len(set(wrong_outputs(student, name))) == 1
    assert ignores_arguments(student[name])
    assert is_constant(student[name], TABLE_OF[name])
    assert not was_right_before(submission, name)


@each(*PERCEPTRONS, "table3")
def diagnose_inputs_carry_no_weight(student, submission, name):
    """The inputs make no difference to the output. In `{name}`, check that the weights are not
    both 0, and that the comparison can lead to either output.

    ko: 입력을 바꿔도 출력이 달라지지 않습니다. `{name}`의 가중치가 둘 다 0은 아닌지, 비교 결과에
    따라 서로 다른 값을 반환하는지 확인하세요.
    """
    assert len(set(wrong_outputs(student, name))) == 1
    assert not ignores_arguments(student[name])
    assert is_constant(student[name], TABLE_OF[name])
    assert not was_right_before(submission, name)


@each(*PERCEPTRONS)
def diagnose_table_without_a_line(student, name):
    """The table is right, but the function is not a perceptron. Logic such as `x1 and x2`, or a
    lookup of the rows, does not count: for any real inputs, `{name}` must choose 0 or 1 by the
    sum `w1*x1 + w2*x2 + b`.

    ko: 표는 맞지만 퍼셉트론이 아닙니다. `x1 and x2` 같은 논리 연산이나 행을 찾아보는 방식은
    인정되지 않습니다. `{name}` 함수는 어떤 실수 입력에서도 `w1*x1 + w2*x2 + b`의 값에 따라 0 또는
    1을 골라야 합니다.
    """
    assert matches(student[name], TABLE_OF[name])
    with pytest.raises((AssertionError, StudentError)):
        assert_perceptron(student[name], TABLE_OF[name])


@each("table3")
def diagnose_zero_for_minus_one(student, submission, name):
    """The function returns 0 where the table has -1. Read the rule for table 3 again: it is not
    the gates' rule.

    ko: 표의 값이 -1인 곳에서 0을 반환합니다. 표 3의 규칙은 게이트의 규칙과 다르니 다시 읽어 보세요.
    """
    table = TABLE_OF[name]
    outputs = wrong_outputs(student, name)
    assert (0, -1) in zip(outputs, table.outputs, strict=True)
    assert {*outputs, *outputs_at(student[name], real_inputs(table))} == {0, 1}
    assert not was_right_before(submission, name)


@each(*PERCEPTRONS, "table3")
def diagnose_returns_swapped(student, submission, name):
    """Every output is the opposite of the table's. In `{name}`, check which value goes with which
    side of the comparison, and the signs of the weights.

    ko: 모든 출력이 표와 정반대입니다. `{name}`에서 비교 결과에 따라 어느 값을 반환하는지, 가중치의
    부호는 맞는지 확인하세요.
    """
    assert wrong_outputs(student, name) == opposite(TABLE_OF[name])
    assert not was_right_before(submission, name)


@each(*PERCEPTRONS, "table3")
def diagnose_row_on_the_line(student, submission, name):
    """A row lies exactly on the line and falls on the wrong side. There, rounding decides (in
    Python, `0.1 + 0.2 > 0.3` is true), or the choice between `>` and `>=`. Leave some room
    between the rows and the line of `{name}`.

    ko: 직선 바로 위에 놓인 행이 반대쪽으로 판정됩니다. 직선 위에서는 반올림 오차(파이썬에서
    `0.1 + 0.2 > 0.3`은 참입니다)나 `>`와 `>=`의 차이로 결과가 갈립니다. `{name}`의 직선이 행에서
    조금 떨어지게 해 보세요.
    """
    table = TABLE_OF[name]
    assert table.outputs in nudged(student[name], table.inputs)
    assert None not in wrong_outputs(student, name)
    assert is_one_line(student[name], table)
    assert not was_right_before(submission, name)


@each(*PERCEPTRONS)
def diagnose_sign_of_bias(student, submission, name):
    """The bias or threshold has the wrong sign. In `{name}`, work out what becomes of `beta` when
    `w·x > beta` is rewritten as `w·x + b > 0`.

    ko: 편향 또는 임계값의 부호가 반대입니다. `w·x > beta`를 `w·x + b > 0` 꼴로 옮길 때 `beta`가
    어떻게 바뀌는지 `{name}`에서 확인해 보세요.
    """
    table = TABLE_OF[name]
    # w·(-x) - b is -(w·x + b), so the mirrored rows show what the other sign would give.
    assert opposite(table) in nudged(student[name], [(-x1, -x2) for x1, x2 in table.inputs])
    assert None not in wrong_outputs(student, name)
    assert table.outputs not in nudged(student[name], table.inputs)
    assert is_one_line(student[name], table)
    assert not was_right_before(submission, name)


@each("nand_weights", "or_weights")
def diagnose_bias_for_threshold(student, name):
    """The third number is a bias, not a threshold. `{name}` is read as `w1·x1 + w2·x2 > beta`:
    compare that with `w·x + b > 0`.

    ko: 세 번째 숫자에 임계값 대신 편향을 적었습니다. `{name}`의 값은 `w1·x1 + w2·x2 > beta`로
    계산합니다. 이 식을 `w·x + b > 0`과 비교해 보세요.
    """
    table = TABLE_OF[name]
    w1, w2, beta = read_weights(student[name], table)
    assert fire([w1, w2, -beta], table) == table.outputs != fire([w1, w2, beta], table)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(f"{table}_separable", marks=pytest.mark.exercise(table))
        for table in ("table3", "table4")
    ],
)
def diagnose_claim_is_no_bool(student, name):
    """The claim is not a bool. `{name}` must be `True` or `False`, written with no quotes: text
    or a number does not count, whatever it says.

    ko: 답이 불(bool) 값이 아닙니다. `{name}`에는 따옴표 없이 `True` 또는 `False`를 적어야 합니다.
    문자열이나 숫자는 내용과 상관없이 인정되지 않습니다.
    """
    assert student[name] is not None
    assert student[name] is not ...
    assert not isinstance(student[name], bool | np.bool_)


# XOR


@each("XOR")
def diagnose_last_gate_fed_raw_inputs(student, submission, name):
    """XOR's last gate is fed the raw inputs. The earlier gates are called, but their outputs
    never reach it: follow each value from the first layer to the second.

    ko: XOR의 마지막 게이트에 원래 입력을 그대로 넣었습니다. 앞의 게이트를 호출하지만 그 출력을 쓰지
    않습니다. 1층의 값이 2층으로 어떻게 전달되는지 따라가 보세요.
    """
    outputs = wrong_outputs(student, name)
    assert None not in outputs
    assert not was_right_before(submission, name)
    own = {gate: student[gate] for gate in GATES if gate in student}
    calls = []

    def spy(gate, output, *inputs, **named):
        calls.append((gate, (*inputs, *named.values())))
        return output

    # Gates that give what is not among the inputs show which of the two the last one gets.
    for row, output in [((0, 0), 1), ((1, 1), 0)]:
        for gate in own:
            setattr(student, gate, partial(spy, gate, output))
        calls.clear()
        assert student.XOR(*row) == output
        assert [inputs for _, inputs in calls] == [row] * 3
    assert outputs == outputs_at(own[calls[-1][0]], TABLE_OF[name].inputs)


@each("XOR")
def diagnose_xor_without_gates(student, submission, name):
    """The table is right, but the result does not come from your gates. Python must not work XOR
    out for you, as `x1 ^ x2`, `!=`, `% 2` or a lookup does: give the outputs of gates to another.

    ko: 표는 맞지만 결과가 직접 만든 게이트에서 나오지 않습니다. `x1 ^ x2`, `!=`, `% 2`나 표
    찾아보기로 파이썬이 XOR을 대신 계산하게 하지 말고, 게이트의 출력을 다른 게이트에 넣으세요.
    """
    rows = TABLE_OF[name].inputs
    assert matches(student.XOR, TABLE_OF[name])
    assert not Circuit(partial(submission.trace_each, student.XOR, rows), rows).is_made_of_gates()


@each("XOR")
def diagnose_xor_as_one_perceptron(student, submission, name):
    """XOR is written as a single perceptron. This exercise asks for layers, in which the outputs
    of some gates are the inputs of another.

    ko: XOR을 퍼셉트론 하나로 작성했습니다. 이 문제에서는 게이트의 출력을 다른 게이트의 입력으로
    넣어 층을 쌓아야 합니다.
    """
    table = TABLE_OF[name]
    wrong_outputs(student, name)
    assert all(len(submission.trace(student.XOR, *row).calls) < 2 for row in table.inputs)
    assert is_one_line(student.XOR, table)
    assert not was_right_before(submission, name)


# The learning algorithm


@pytest.mark.exercise("learning")
def diagnose_result_printed(student, capsys):
    """The result of learning is printed, not returned. Whoever calls `train_perceptron` gets
    `None`.

    ko: 학습 결과를 반환하지 않고 화면에 출력만 합니다. `train_perceptron`을 호출한 쪽은 `None`을
    받습니다.
    """
    assert answer_to(student.train_perceptron, AND_DATA, 20) is None
    w, b, _ = learn(AND_DATA)
    assert {*w, b} <= set(numbers_in(capsys.readouterr().out)[-8:])


@pytest.mark.exercise("learning")
def diagnose_never_leaves_zero(student, submission):
    """The weights never leave zero. Work out y·(w·x + b) for the very first row, and see what
    your condition makes of that value.

    ko: 가중치가 0에서 전혀 움직이지 않습니다. 맨 첫 행에서 y·(w·x + b)가 얼마인지 계산하고, 그 값을
    조건문이 어떻게 판정하는지 살펴보세요.
    """
    assert train(student.train_perceptron, EASY, 2) == Trained((0, 0), 0, 0)
    assert GUARDED_UPDATE.search(code_of(submission, "train_perceptron"))


@pytest.mark.exercise("learning")
def diagnose_nothing_is_learned(student, submission):
    """The starting values are returned as they are. Go through the rows and update `w` and `b`,
    as steps 2 and 3 of the handout say.

    ko: 처음 값을 그대로 반환합니다. 과제의 2, 3단계대로 행을 차례로 보면서 `w`와 `b`를 갱신하세요.
    """
    assert train(student.train_perceptron, EASY, 2) == Trained((0, 0), 0, 0)
    assert not GUARDED_UPDATE.search(code_of(submission, "train_perceptron"))


@pytest.mark.exercise("learning")
def diagnose_globals_read(student):
    """Learning depends on more than its arguments: on globals, or on chance. Take the data from
    `X` and `y`, in order, and start `w`, `b` and the count from zero in each call.

    ko: 학습 결과가 인자가 아닌 전역 변수나 난수에 좌우됩니다. 데이터는 `X`와 `y`에서 순서대로
    가져오고, `w`, `b`, 갱신 횟수는 호출할 때마다 0에서 시작해야 합니다.
    """
    moved = Data([(x1 + 7, 3 * x2) for x1, x2 in EASY.X], EASY.y)
    flipped = Data(EASY.X, [-y for y in EASY.y])
    first, again, *others = (
        train(student.train_perceptron, data, 1) for data in (EASY, EASY, moved, flipped)
    )
    assert first != again or (any(first.w) and first in others)


@pytest.mark.exercise("learning")
def diagnose_update_reversed(student):
    """The update goes the wrong way. After an update, y·(w·x + b) on that row should be larger
    than before: check the signs for both `w` and `b`.

    ko: 갱신 방향이 반대입니다. 갱신한 뒤에는 그 행의 y·(w·x + b)가 전보다 커져야 합니다. `w`와
    `b`를 바꾸는 식의 부호를 확인하세요.
    """
    runs = [train(student.train_perceptron, Data([x], [1]), 1) for x in EASY.X[:2]]
    for (w, b, _), (x1, x2) in zip(runs, EASY.X, strict=False):
        assert w == (-x1, -x2) or (w, b) == ((x1, x2), -1)


@pytest.mark.exercise("learning")
def diagnose_bias_never_updated(student):
    """`b` is never updated. With `b` at 0, every line passes through the origin: look at what
    one update should change.

    ko: `b`를 갱신하지 않습니다. `b`가 0이면 직선이 항상 원점을 지납니다. 한 번 갱신할 때 무엇이
    바뀌어야 하는지 살펴보세요.
    """
    assert train(student.train_perceptron, EASY, 2) == EASY_RESULT._replace(b=0)
    assert train(student.train_perceptron, EASY, 1).b == 0  # Or the second pass has reset it.


def resets_weights(submission):
    """Whether a line in its first loop sets the weights that it returns to zero."""
    code = code_of(submission, "train_perceptron")[:5000]
    weights = re.search(r"return \(?(\w+)", code)
    loop = re.search(r"(?m)^( +)(?:for|while) .*\n((?:\1 .*\n| *\n)+)", code)
    zeros = r"= *(?:\w+\.zeros|\[0|0 *\*|\w+ *\* *0 *$)|\*= *0 *$"
    zeroed = rf"(?m)^ +{weights and weights[1]}\b[\w, ]*(?:{zeros})"
    return bool(loop and re.search(zeroed, loop[2]))


@pytest.mark.exercise("learning")
def diagnose_reset_in_each_pass(student, submission):
    """The weights go back to zero inside the loop. Each pass must carry on from the one before,
    so set the starting values once, above the loop.

    ko: 반복문 안에서 가중치를 다시 0으로 만듭니다. 각 에포크는 앞 에포크의 결과에서 이어져야
    하므로, 처음 값은 반복문 위에서 한 번만 정하세요.
    """
    assert resets_weights(submission)
    assert train(student.train_perceptron, AND_DATA, 5).w != learn(AND_DATA, 5).w


@pytest.mark.exercise("learning")
def diagnose_one_pass_only(student, submission):
    """The result is that of a single pass through the rows. An update can spoil a row that was
    right before, so check when your loop ends, and how far `return` is indented.

    ko: 모든 행을 한 번만 보았을 때와 결과가 같습니다. 갱신하면 앞에서 맞았던 행이 틀릴 수도
    있습니다. 반복이 언제 끝나는지와 `return`의 들여쓰기를 확인하세요.
    """
    assert train(student.train_perceptron, AND_DATA, 5) == learn(AND_DATA, 1)
    assert not resets_weights(submission)


@pytest.mark.exercise("learning")
def diagnose_max_epochs_ignored(student):
    """`max_epochs` is ignored. Learning must stop after that many passes, even if some rows are
    still wrong.

    ko: `max_epochs`를 사용하지 않습니다. 틀린 행이 남아 있어도 그 횟수만큼 반복하면 멈춰야 합니다.
    """
    assert train(student.train_perceptron, EASY, 2) == EASY_RESULT
    assert train(student.train_perceptron, AND_DATA, 1) == learn(AND_DATA)


@pytest.mark.exercise("learning")
def diagnose_two_inputs_only(student):
    """Learning works only for rows of two inputs. `X` may have any number of columns, and `w`
    needs a weight for each.

    ko: 입력이 두 개인 데이터만 학습합니다. `X`의 열은 몇 개든 될 수 있고, `w`에는 열마다 가중치가
    하나씩 있어야 합니다.
    """
    assert train(student.train_perceptron, EASY, 2) == EASY_RESULT
    wider = Data([(*x, 1) for x in EASY.X], EASY.y)
    answer = answer_to(student.train_perceptron, wider, 2)
    trained = as_trained(answer)
    assert isinstance(answer, StudentError) or (trained and trained.w[2:] in [(), (0,)])


@pytest.mark.exercise("learning")
def diagnose_updates_miscounted(student):
    """The weights are right, but `updates` is not. It counts every change of the weights, over
    all passes.

    ko: 가중치는 맞지만 `updates`가 다릅니다. `updates`는 모든 에포크에 걸쳐 가중치를 바꾼 횟수의
    합입니다.
    """
    trained, expected = train(student.train_perceptron, AND_DATA, 20), learn(AND_DATA)
    assert (trained.w, trained.b) == (expected.w, expected.b)
    assert trained.updates != expected.updates
    # Another start or order can reach the same weights on one table, but not after every pass.
    for data, passes in [(AND_DATA, 1), (AND_DATA, 2), (AND_DATA, 3), (EASY, 2)]:
        assert train(student.train_perceptron, data, passes)[:2] == learn(data, passes)[:2]


# Pictures


@pytest.mark.exercise("table3")
def show_table3_verdict(show):
    show(VERDICTS["table3"])


@pytest.mark.exercise("table4")
def show_table4_verdict(show):
    show(VERDICTS["table4"])


@each(*PERCEPTRONS, "table3")
def show_regions(student, show, name):
    function, table = student[name], TABLE_OF[name]
    if name.endswith("_np") and matches(function, table):
        return  # Its table has been drawn already, and there is no wrong row to point at.
    if exhibit := function_exhibit(name, function, table):
        show(exhibit)


@each("nand_weights", "or_weights")
def show_wrong_weights(student, show, name):
    weights = read_weights(student[name], TABLE_OF[name])
    if fire(weights, TABLE_OF[name]) != TABLE_OF[name].outputs:
        show(weights_exhibit(name, weights, TABLE_OF[name]))


@pytest.mark.exercise("xor")
def show_xor(student, submission, show):
    if exhibit := function_exhibit("XOR", student.XOR, TABLE_OF["XOR"]):
        is_wrong = any(dot.wrong for dot in exhibit.plane.dots)
        gates = set(submission.trace(student.XOR, 0, 0).calls) & set(GATES) if is_wrong else ()
        if not all(matches(student[gate], TABLE_OF[gate]) for gate in gates):
            exhibit.caption = fill(WITH_OWN_GATES, caption=exhibit.caption)
        show(exhibit)


@pytest.mark.exercise("learning")
def show_learning(student, show):
    for exhibit in learning_exhibits(student.train_perceptron, TABLES["AND"]):
        show(exhibit)
