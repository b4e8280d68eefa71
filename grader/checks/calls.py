"""Decide where each call in a test runs. `rewrite` sends every one through `prepare_call`.

Most run here. A call that looks into a student's object, or a library's function that is given
one, runs where the object is. So does whatever would evaluate a student's text. A call that
compares never does.
"""

import ast
import io
import os
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, prepare_class
from typing import Any

from grader.checks import guards
from grader.checks.lending import call_inside, is_library
from grader.checks.precedent import test_frame
from grader.checks.remote import RemoteSession
from grader.checks.surroundings import GENERATORS, ImportPath, watch
from grader.wire.peer import import_path
from grader.wire.proxies import (
    COMPARISONS,
    ClassBody,
    ContainerClass,
    RemoteVars,
    is_proxy,
    is_special,
    peer_of,
    real_class,
)
from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

LITERALS: set[str | bytes] = set()
"""Text that the tests' own code holds, which is safe to evaluate here."""
_MAX_ARITHMETIC = 1000
_MAX_ITEMS_SEARCHED = 100
# Their functions tell what an object is, and are given nothing that the student could use.
_INTROSPECTING = {"inspect", "dataclasses", "typing", "dis", "_pickle", "pydoc", "_weakref", "abc"}
# Their state is the student's to change, or they run the student's files.
_ALWAYS_INSIDE = {"matplotlib.pyplot", "runpy", "tracemalloc", "_tracemalloc"}
_UNPICKLING = {"_pickle", "pickle", "marshal", "dill", "cloudpickle", "joblib", "torch", "pandas"}
_ARITHMETIC_NODES = (ast.Expression, ast.Constant, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare)
_ARITHMETIC_NODES += (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.operator, ast.unaryop)  # type: ignore[assignment]
_ARITHMETIC_NODES += (ast.boolop, ast.cmpop, ast.expr_context)  # type: ignore[assignment]


def prepare_call(function: Any, /, *arguments: Any, **options: Any) -> Any:
    """The test calls the result itself, so that `super()` and `locals()` see the test's frame."""
    if not callable(function):
        return function  # So that Python's own error names its type.
    session = RemoteSession.active
    if session and not is_proxy(function):
        name = function.__name__ if type(function).__name__ in _NAMED else ""
        if (route := _BY_NAME.get(name)) and (
            found := route(session, function, arguments, options)
        ):
            return found
        if _runs_inside(session, function, arguments, options):
            call = _judge if guards.judges(name) else call_inside
            return partial(call, session, function, *arguments, **options)
    return partial(function, *arguments, **options)


def class_decorator(decorator: Any) -> Any:
    return lambda kind: prepare_call(decorator, kind)()


class ClassMaker:
    """It stands for a metaclass. Python would find a conflict between a real one and a proxy's."""

    def __init__(self, /, **options: Any) -> None:
        """The statement's keywords, with its own `metaclass` if it has one."""
        self._options = options

    def __prepare__(self, name: str, bases: tuple[type, ...]) -> dict[str, Any]:
        if proxies := [*filter(is_proxy, [*bases, self._options.get("metaclass")])]:
            self._make = partial(peer_of(proxies[0]).subclass, options=self._options)
            return ClassBody()
        metaclass, body, options = prepare_class(name, bases, self._options)
        self._make = partial(metaclass, **options)
        return body

    def __call__(self, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        return self._make(name, bases, body)


def special_attribute(target: Any, name: str) -> Any:
    """`target.__name__` and the like, which a proxy gives only to the test's own code."""
    if not is_proxy(target) or name == "__class__":
        return getattr(target, name)
    is_class = issubclass(type(target), type)
    if name == "__dict__":
        return _vars(target)
    is_operator = name in COMPARISONS or name == "__contains__"
    if is_operator and not is_class and hasattr(type(target), name):
        return getattr(target, name)
    return peer_of(target).attribute(target, name)


def is_same(left: Any, right: Any) -> bool:
    if is_proxy(left):
        return guards.is_same(left, right)
    if is_proxy(right):
        return guards.is_same(right, left)
    # Text crosses as a copy, and a student may use one as a sentinel.
    if type(left) is str and type(right) is str and left == right and RemoteSession.active:
        return left is right or left in RemoteSession.active.texts
    return left is right


def free_unused() -> None:
    """A test may expect that the student's code no longer has what it deleted."""
    if (session := RemoteSession.active) and session.is_used:
        session.free_unused(collects=False)


def _vars(target: Any) -> Any:
    is_large = isinstance(target, type(sys))
    return RemoteVars(target) if is_large else peer_of(target).ask("getattr", target, "__dict__")


def _runs_inside(session: RemoteSession, function: Any, arguments: Any, options: Any) -> bool:
    if function is sys.getsizeof:
        return is_proxy(arguments[0])
    module = getattr(function, "__module__", None) or type(function).__module__
    if type(module) is not str or not (kind := _kind_of(module)):
        return False
    if kind == "always":
        return bool(import_path(function))
    given = _proxies_among([*arguments, *options.values()])
    if not given or not (path := import_path(function)) or guards.compares(*path):
        return False
    if kind == "introspecting":
        return True
    # A function can be called from here, where the student cannot tamper with the library.
    if all(real_class(type(each)) in (FunctionType, MethodType) for each in given):
        return False
    return session.precedent.allows_here(f"call {'.'.join(path)}")


def _judge(session: RemoteSession, function: Any, /, *arguments: Any, **options: Any) -> Any:
    """A score is worked out here, where it cannot be forged, unless the reference's could not."""
    precedent, only_inside = session.precedent, f"{function.__name__} only inside"
    if precedent.is_recording or not precedent.allows_here(only_inside):
        try:
            return function(*arguments, **options)
        except Exception as error:
            if not (precedent.is_recording and precedent.allows_here(only_inside)):
                session.is_unsure |= not is_proxy(error)
                raise
    return call_inside(session, function, *arguments, **options)


@cache
def _kind_of(module: str) -> str:
    if module in _ALWAYS_INSIDE:
        return "always"
    if module in _INTROSPECTING:
        return "introspecting"
    is_standard = module.partition(".")[0] in sys.stdlib_module_names
    return "library" if not is_standard and is_library(module) else ""


def _proxies_among(values: list[Any], depth: int = 0) -> list[Any]:
    found = []
    for each in values:
        if (kind := type(each)) is float or kind is int:  # Most are, and every call comes here.
            continue
        if kind is list or kind is tuple or kind is dict:
            if depth < 2 and len(each) <= _MAX_ITEMS_SEARCHED:
                found += _proxies_among([*each.values()] if kind is dict else [*each], depth + 1)
        elif is_proxy(each):
            found.append(each)
    return found


# The functions that need more than that, by name. Each gives None to leave the call as it is.


def _built_in(session: RemoteSession, function: Any, arguments: Any, options: Any) -> Any:
    name = function.__name__
    if function is not ORIGINAL_BUILTINS[name] or not arguments or options:
        return None
    target, *rest = arguments
    if name in ("setattr", "delattr") and rest and type(rest[0]) is str:
        watch(target, rest[0])
    if name in ("isinstance", "issubclass") and len(rest) == 1:
        return partial(_is_a, function, target, rest[0])
    if not is_proxy(target):
        return None
    if name in ("getattr", "hasattr") and rest and type(rest[0]) is str and is_special(rest[0]):
        return partial(function, _WithSpecials(target), *rest)
    if name == "vars":
        return partial(_vars, target)
    is_class = issubclass(type(target), type)
    if name == "type" and is_class and not rest:
        return partial(call_inside, session, function, target)
    return None


def _consume(session: RemoteSession, function: Any, arguments: Any, options: Any) -> Any:
    """What takes all of an iterable takes it in one trip, and not in one for each item."""
    if function is not ORIGINAL_BUILTINS[function.__name__] or len(arguments) != 1:
        return None
    if not is_proxy(items := arguments[0]) or not hasattr(type(items), "__iter__"):
        return None
    return lambda: function(session.ask("drain", items), **options)


class _WithSpecials:
    def __init__(self, proxy: Any) -> None:
        self.proxy = proxy

    def __getattribute__(self, name: str) -> Any:
        return special_attribute(object.__getattribute__(self, "proxy"), name)


def _is_a(check: Any, value: Any, classes: Any) -> bool:
    """`isinstance` or `issubclass`. Only the sandbox knows of abstract classes and protocols."""
    if not is_proxy(value) or (check is issubclass and not isinstance(value, type)):
        return bool(check(value, classes))
    classes = _as_tuple(classes)
    ancestors = (value if check is issubclass else type(value)).__mro__
    if any(each is classes or (type(classes) is tuple and each in classes) for each in ancestors):
        return True
    return call_inside(peer_of(value), check, value, classes) is True


def _as_tuple(classes: Any) -> Any:
    is_union = type(classes).__name__ in ("UnionType", "_UnionGenericAlias", "Union")
    if is_union and not is_proxy(classes):
        return tuple(map(_as_tuple, classes.__args__))
    is_alias = type(classes).__name__ == "_SpecialGenericAlias" and not is_proxy(classes)
    return classes.__origin__ if is_alias else classes


def _assert_method(_: RemoteSession, method: Any, arguments: Any, options: Any) -> Any:
    """unittest's own code is not rewritten, so these get what `isinstance` or `is` would see."""
    if len(arguments) < 2:
        return None
    value, other, *rest = arguments
    if method.__name__ in ("assertIs", "assertIsNot"):
        return partial(method, value, value if is_same(value, other) else other, *rest, **options)
    if not (is_proxy(value) or is_proxy(other)):
        return None
    holds = _is_a(issubclass if "Subclass" in method.__name__ else isinstance, value, other)
    if holds != ("Not" in method.__name__):
        return lambda: None
    return partial(method, value, object if holds else _Nothing(other), *rest, **options)


class _Nothing:
    """Stands for a class of which the value is no instance, in unittest's message."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def __instancecheck__(self, _: object) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __repr__(self) -> str:
        return repr(self._kind)


def _super(session: RemoteSession, function: Any, arguments: Any, _: Any) -> Any:
    if function is not super or not (frame := test_frame()):
        return None
    if not arguments and frame.f_code.co_argcount and "__class__" in frame.f_code.co_freevars:
        arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    if len(arguments) == 2 and is_proxy(arguments[1]):
        return partial(_WithSpecials, call_inside(session, super, *arguments))
    return None


def _sample(_: RemoteSession, function: Any, arguments: Any, options: Any) -> Any:
    """hypothesis would not know a student's enum for one."""
    is_enum = arguments and type(arguments[0]) is ContainerClass
    return partial(function, list(arguments[0])) if is_enum else None


def _shares_memory(session: RemoteSession, function: Any, arguments: Any, options: Any) -> Any:
    """Two linked copies share none, even if the student's array is a view of the other."""
    if function.__module__ != "numpy" or not all(map(session.links.has, arguments[:2])):
        return None
    here = function(*arguments, **options)
    return lambda: here or call_inside(session, function, *arguments, **options) is True


def _trace(session: RemoteSession, *_: Any) -> None:
    session.doubt("a trace sees only the test's own calls. Count them with `patch(..., wraps=...)`")


def _time(session: RemoteSession, function: Any, *_: Any) -> None:
    if function.__module__ in ("time", "timeit") and not session.is_timed:
        session.is_timed = True
        session.doubt("it goes by the clock, and here each call takes about 0.1 ms longer")


def _working_folder(session: RemoteSession, function: Any, *_: Any) -> Any:
    """The student's `chdir` is seen where the reference's was. It never moves the test."""
    if (
        function.__module__ not in ("posix", "pathlib", "pathlib._local")
        or not session.shares_folder
    ):
        return None
    if function.__name__ == "chdir":
        session.surroundings.note_folder()
        return None
    here, inside = function(), call_inside(session, ImportPath("os", "getcwd"))
    is_seen = inside != str(here) and session.precedent.allows_here("chdir")
    return partial(str if type(here) is str else Path, inside) if is_seen else None


def _look_for_leaks(session: RemoteSession, function: Any, *_: Any) -> None:
    if function.__module__ == "gc":
        session.free_unused(collects=True)


def _seed(session: RemoteSession, function: Any, *_: Any) -> None:
    for name in GENERATORS:
        if name in sys.modules and vars(sys.modules[name]).get(function.__name__) is function:
            session.surroundings.note_seed(name)


def _evaluate(session: RemoteSession, function: Any, arguments: Any, options: Any) -> Any:
    """`eval`, `exec` and `compile`. Only the test's own text, or mere arithmetic, runs here."""
    if function is not ORIGINAL_BUILTINS[function.__name__] or not arguments:
        return None
    source, *rest = arguments
    if type(source) is CodeType or is_harmless(source):
        return None
    if function is compile:
        if len(rest) > 2 and rest[2] & ast.PyCF_ONLY_AST:
            return None
        text = ast.unparse(source) if isinstance(source, ast.AST) else source
        return partial(
            call_inside, session, ImportPath("builtins", "compile"), text, *rest, **options
        )
    return partial(_evaluate_inside, session, function.__name__, source, *rest, **options)


def is_harmless(source: Any) -> bool:
    if type(source) not in (str, bytes) or source in LITERALS:
        return type(source) in (str, bytes)
    try:
        tree = ast.parse(source.strip()[: _MAX_ARITHMETIC + 1], mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    is_short = len(source) <= _MAX_ARITHMETIC
    return is_short and all(isinstance(each, _ARITHMETIC_NODES) for each in ast.walk(tree))


def _evaluate_inside(
    session: RemoteSession, how: str, source: Any, globals: Any = None, locals: Any = None
) -> Any:
    """The text sees only those of the test's variables that the reference's text named."""
    frame = test_frame()
    assert frame
    is_own_dict = globals is not None and globals is not frame.f_globals
    if is_own_dict and locals is None:
        return session.ask("evaluate", how, source, (), globals)[0]
    scopes = (frame.f_globals, frame.f_locals) if globals is None else (globals, locals or {})
    visible = {**scopes[0], **scopes[1]}
    text = source if type(source) is str else source.decode() if type(source) is bytes else ""
    words = visible.keys() & set(re.findall(r"\w+", text))
    names = tuple(
        (name, visible[name])
        for name in sorted(words)
        if is_proxy(visible[name])
        or ((path := import_path(visible[name])) and session.can_import(path[0]))
        or session.precedent.allows_here(f"evaluate {name}")
    )
    value, defined = session.ask("evaluate", how, source, names, None)
    target = locals if locals is not None else scopes[globals is None]
    for name, each in defined:
        if locals is not None or session.precedent.allows(f"define {name}"):
            target[name] = each
    return value


def _load(session: RemoteSession, function: Any, arguments: Any, options: Any) -> Any:
    """A pickle is a program, so one that the student's code may have made is loaded inside."""
    if not arguments or str(function.__module__).partition(".")[0] not in _UNPICKLING:
        return None
    source, *rest = arguments
    if not session.shares_folder and not (type(source) is bytes and source in session.texts):
        return None
    if isinstance(source, str | os.PathLike) and function.__name__ != "loads":
        data = Path(source).read_bytes()
    elif hasattr(source, "read") and not is_proxy(source):
        data = source.read()
        source = io.BytesIO(data)
    else:
        data = source
    if type(data) is bytes and data in LITERALS:
        return partial(function, source, *rest, **options)
    if type(source) is io.BytesIO:
        source = call_inside(session, io.BytesIO, data)
    return partial(call_inside, session, function, source, *rest, **options)


_NAMED = {"function", "builtin_function_or_method", "method", "type", "cython_function_or_method"}
_NAMED |= {"_ArrayFunctionDispatcher"}
_ROUTES: dict[str, Callable[..., Any]] = {
    "isinstance issubclass type vars getattr hasattr setattr delattr": _built_in,
    "assertIs assertIsNot assertIsInstance assertNotIsInstance": _assert_method,
    "assertIsSubclass assertNotIsSubclass": _assert_method,
    "seed manual_seed setstate set_state": _seed,
    "eval exec compile": _evaluate,
    "load loads read_pickle": _load,
    "list tuple set frozenset sorted sum max min": _consume,
    "perf_counter perf_counter_ns monotonic sleep time timeit repeat": _time,
    "collect get_objects get_referrers": _look_for_leaks,
    "getcwd cwd chdir": _working_folder,
    "shares_memory may_share_memory": _shares_memory,
    "super": _super,
    "sampled_from": _sample,
    "settrace setprofile": _trace,
}
_BY_NAME = {name: route for names, route in _ROUTES.items() for name in names.split()}
