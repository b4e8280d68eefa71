"""How a test's own functions, classes and objects go to the student's code, and work for it."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum
from functools import lru_cache, partial
from traceback import walk_tb
from types import FunctionType, MethodType
from typing import Any

from grader.checks.describing import encodable
from grader.checks.exposure import TEST_TOOLS, closed_message, is_mock, is_tests_own
from grader.checks.failures import Missing, StudentError
from grader.checks.precedent import TEST_FILES
from grader.checks.surroundings import ImportPath, original_path
from grader.wire import libraries
from grader.wire.peer import OPERATIONS, import_path
from grader.wire.proxies import ClassBody, is_proxy
from grader.wire.signatures import outline_of
from grader.wire.tree import MAX_MESSAGE, ORIGINAL_BUILTINS, Stopped, Tree

__builtins__ = ORIGINAL_BUILTINS

Session = Any  # A RemoteSession, whose module imports this one.

_MADE_BY_PYTHON = {"__classcell__", "__classdictcell__", "__dict__", "__weakref__", "_abc_impl"}
_MAX_CALLERS = 3


def lent_by_name(session: Session, value: Any, encode_part: Callable[[Any], Tree]) -> Tree:
    """What the sandbox can import or build for itself, so that it runs there. Otherwise None."""
    kind = type(value)
    if kind is ImportPath:
        return ["import", *value.path]
    if is_proxy(value):
        return None
    if (path := import_path(value) or original_path(value)) and session.can_import(path[0]):
        return ["import", *path]
    parts: tuple[Any, ...] = ()
    if issubclass(kind, type) and value in session.copied_classes:
        return encode_part(session.copied_classes[value])
    if issubclass(kind, Enum) and session.can_import(kind.__module__):
        parts = kind, value.value
    elif kind is property:
        parts = kind, value.fget, value.fset, value.fdel, value.__doc__
    elif kind is classmethod or kind is staticmethod:
        parts = kind, value.__func__
    elif issubclass(kind, tuple) and session.is_shared(kind.__module__) and hasattr(kind, "_make"):
        parts = kind, *value
    elif not issubclass(kind, type):  # Such as a stopped clock's kind of datetime.
        return libraries.encode(value, encode_part, as_base=True)
    return ["made", *map(encode_part, parts)] if parts else None


def about_own(session: Session, value: Any) -> Any:
    """As `Agent.adopt` reads it."""
    if issubclass(type(value), BaseException):
        if is_verdict(value):  # Its words may hold an expected value.
            return "", ()
        return encodable(str(value))[:MAX_MESSAGE], value.args
    if type(value) is FunctionType:
        return outline_of(value)
    return value.__class__ if is_mock(value) and value.__class__ is not type(value) else None


def copy_of_class(
    session: Session, name: str, bases: tuple[type, ...], members: Any, options: Any
) -> Any:
    """Make a test's class in the sandbox. Its methods stay here, and get proxies as `self`."""
    if any(each.__name__ == "TestCase" for base in bases for each in base.__mro__):
        session.doubt("a class of tests derives from a student's class. Keep the two apart")
        raise NotImplementedError("a class of tests cannot derive from a student's class")
    inside = tuple(_as_base(session, each) for each in bases)
    assignments = members.assignments if type(members) is ClassBody else members.items()
    names = members.keys() - _MADE_BY_PYTHON
    pairs = tuple(pair for pair in assignments if pair[0] in names)
    made = session.ask("subclass", name, inside, pairs, tuple(options.items()))
    if "__classcell__" in members:
        members["__classcell__"].cell_contents = made
    return made


def _as_base(session: Session, kind: type) -> type:
    if is_proxy(kind) or not is_tests_own(kind) or session.is_shared(kind.__module__):
        return kind
    if kind not in session.copied_classes:
        copy = copy_of_class(session, kind.__name__, kind.__bases__, vars(kind), {})
        session.copied_classes[kind] = copy
    return session.copied_classes[kind]  # type: ignore[no-any-return]


def serve(session: Session, callers: Any, operation: Any, operands: list[Any]) -> tuple[str, Any]:
    """Carry out what the student's code asks of a test's object, if it may."""
    target = operands[0]
    try:
        if operation == "copy_class" and isinstance(target, type) and is_tests_own(target):
            session.exposure.check("call", target)
            return "returned", _as_base(session, target)
        if operation == "fields":
            return "returned", _public_fields(target)
        if operation == "outline" and type(target) is MethodType:
            return "returned", outline_of(target.__func__)
        _check(session, operation, operands)
        action = partial(OPERATIONS[operation], *operands)
        for file, function in tuple(callers)[:_MAX_CALLERS]:
            action = partial(_frame_named(f"<{file:.100}>", f"{function:.100}"), action)
        with ExitStack() as undo:
            if operation == "call" and is_mock(target):
                _wrap_inside(session, target, undo)
            result = action()
        if operation in ("dir", "var_names"):
            result = session.exposure.readable(target, result)
        return "returned", result
    except Stopped:
        raise
    except BaseException as error:
        if is_verdict(error) and not _is_staged(session, error):
            session.callback_failure = error  # The student's `except` must not hide it.
        return "raised", error


def _is_staged(session: Session, error: BaseException) -> bool:
    """Whether the same `assert` failed for the reference, as it does in a test's validator."""
    if type(error) is not AssertionError:
        return False
    frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    places = [each for each in frames if each[0] in TEST_FILES]
    return bool(session.precedent.allows_here(f"failure at {places}"))


def _public_fields(target: Any) -> tuple[tuple[str, bool], ...]:
    """Of a dataclass: each one's name, and whether its constructor takes it."""
    fields = getattr(target, "__dataclass_fields__", None) and dataclasses.fields(target)
    return tuple((each.name, each.init) for each in fields or () if not each.name.startswith("_"))


def _check(session: Session, operation: str, operands: list[Any]) -> None:
    try:
        session.exposure.check(operation, *operands)
    except (AttributeError, TypeError) as refusal:
        if str(refusal) == closed_message(operands[0]):
            session.doubt(f"{refusal}. Pass the student's code only the values that it needs")
        raise


def is_verdict(error: BaseException) -> bool:
    """Whether it is about the test, and not a part of what the test stages for the student."""
    if isinstance(error, StudentError):
        return False
    is_from_tool = type(error).__module__.partition(".")[0] in TEST_TOOLS - {"__main__"}
    is_outcome = any(each.__name__ == "OutcomeException" for each in type(error).__mro__)
    return is_from_tool or is_outcome or isinstance(error, AssertionError | Missing)


def _wrap_inside(session: Session, mock: Any, undo: ExitStack) -> None:
    """`Mock(wraps=open)` must not open a file out here at the student's word."""
    for name in ("_mock_wraps", "_mock_side_effect"):
        function = vars(mock).get(name)
        path = callable(function) and (import_path(function) or original_path(function))
        if path and session.can_import(path[0]) and not _is_error_class(function):
            vars(mock)[name] = partial(call_inside, session, ImportPath(*path))
            undo.callback(vars(mock).__setitem__, name, function)


def _is_error_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def call_inside(session: Session, function: Any, /, *arguments: Any, **options: Any) -> Any:
    """Call a library's function in the sandbox."""
    return session.ask("call_library", function, tuple(options), *arguments, *options.values())


@lru_cache(maxsize=200)
def _frame_named(file: str, function: str) -> Any:
    """A test's callback may look at the stack to see which of the student's functions called it."""

    def call(action: Callable[[], Any]) -> Any:
        return action()

    call.__code__ = call.__code__.replace(co_filename=file, co_name=function)
    return call
