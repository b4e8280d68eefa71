"""The kinds of sympy's values.

An expression crosses as nested tuples: the name of a class, and then its arguments. sympy's
constructors simplify, which can take for ever, and run any text that they are given. So each node
is made directly, from a fixed set of classes, and only ever from other nodes.
"""

import builtins
import math
import re
import unicodedata
from functools import cache, partial
from typing import Any, NamedTuple

from grader.wire.kinds import Kind, Library, Unsupported, all_are, require, size_of
from grader.wire.tree import TooLarge

sympy: Any = Library("sympy")
_assumptions: Any = Library("sympy.core.assumptions")

_MAX_DEPTH = 100
_MAX_NODES = 200_000
_MAX_COLLISIONS = 100
_MAX_BITS = 500_000  # Of a number, and of what a power of numbers would come to.
# `lambdify` runs the names as code, so they may hold no call, attribute or subscript.
_NAME = re.compile(r"[\w\\{}^,+\- ]{1,100}'{0,3}")
_CONSTANTS = (
    "Pi Exp1 ImaginaryUnit Infinity NegativeInfinity ComplexInfinity NaN EulerGamma GoldenRatio "
    "Catalan true false EmptySet UniversalSet Naturals Naturals0 Integers Rationals Reals Complexes"
)
# Beside all of sympy's functions, such as sin, Max and And.
_CLASSES = (
    "Add Mul Pow Equality Unequality LessThan StrictLessThan GreaterThan StrictGreaterThan Tuple "
    "Derivative Integral Sum Product Limit Order Lambda Subs AccumBounds UnevaluatedExpr Interval "
    "FiniteSet Union Intersection Complement ProductSet ImageSet ConditionSet Range Contains Idx "
    "Indexed IndexedBase MatrixSymbol MatAdd MatMul MatPow Transpose Inverse Identity ZeroMatrix "
    "Trace Determinant"
)
_MUTABLE = ("MutableDenseMatrix", "MutableSparseMatrix")
_MATRICES = (*_MUTABLE, "ImmutableDenseMatrix", "ImmutableSparseMatrix")
_DOMAINS = ("ZZ", "QQ", "RR", "EX")


class _Built(NamedTuple):
    value: Any
    bits: float | None = None
    """A rough upper limit on the log2 of its value, if it holds nothing but numbers."""
    commutes: bool = True


@cache
def _classes() -> dict[str, Any]:
    public = (getattr(sympy, name) for name in sympy.__all__)
    functions = [each for each in public if isinstance(each, sympy.FunctionClass)]
    classes = [
        *(each for each in functions if each not in (sympy.Function, sympy.WildFunction)),
        *(getattr(sympy, name) for name in _CLASSES.split()),
        sympy.functions.elementary.piecewise.ExprCondPair,
        sympy.functions.special.hyper.TupleArg,
        sympy.matrices.expressions.matexpr.MatrixElement,
    ]
    return {each.__name__: each for each in classes}


@cache
def _constants() -> dict[str, Any]:
    constants = (getattr(sympy.S, name) for name in _CONSTANTS.split())
    return {type(each).__name__: each for each in constants}


def _is_function_name(name: str) -> bool:
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", name))
    return bool(_NAME.fullmatch(name)) and not any(hasattr(builtins, word) for word in words)


def _split_function(function: Any) -> list[Any]:
    if not _is_function_name(function.name) or hasattr(function, "_imp_"):
        raise Unsupported
    return [function.name, _split_facts(function._kwargs)]


def _join_function(name: str, facts: Any) -> Any:
    require(_is_function_name(name))
    return sympy.Function(name, **_join_facts(facts))


def _split_facts(facts: dict[str, Any]) -> tuple[Any, ...]:
    if not facts.keys() <= _assumptions._assume_defined:
        raise Unsupported
    return tuple(facts.items())


def _join_facts(pairs: Any) -> dict[str, bool | None]:
    require(type(pairs) is tuple and all_are(tuple, pairs))
    facts = dict(pairs)
    _split_facts(facts)
    require(all(isinstance(each, bool | None) for each in facts.values()))
    return facts


def _split_expression(expression: Any) -> list[Any]:
    budget = iter(range(_MAX_NODES))

    def describe(node: Any, depth: int = 0) -> tuple[Any, ...]:
        if depth > _MAX_DEPTH or next(budget, None) is None:
            raise Unsupported
        head, arguments = _head_and_arguments(node)
        return head, *(describe(each, depth + 1) for each in arguments)

    return [describe(expression)]


def _head_and_arguments(node: Any) -> tuple[Any, Any]:
    cls, name = type(node), type(node).__name__
    if isinstance(node, sympy.core.function.AppliedUndef):
        return ("function", *_split_function(cls)), node.args
    if _classes().get(name) is cls:
        # Subs compares by a copy of its expression, which only evaluation could make again.
        return name, (*node.args, node._expr) if cls is sympy.Subs else node.args
    if _constants().get(name) is node:
        return ("constant", name), ()
    if isinstance(node, sympy.Rational):
        return ("rational", int(node.p), int(node.q)), ()
    if cls is sympy.Float:
        sign, mantissa, exponent, _ = node._mpf_
        return ("float", int(-mantissa if sign else mantissa), int(exponent), node._prec), ()
    if cls in (sympy.Symbol, sympy.Dummy) and _NAME.fullmatch(node.name):
        facts = _split_facts(getattr(node, "_assumptions_orig", node.assumptions0))
        return ("symbol", node.name, facts, getattr(node, "dummy_index", None)), ()
    if cls is sympy.core.symbol.Str and _NAME.fullmatch(node.name):
        return ("name", node.name), ()
    if name in _MATRICES and cls is getattr(sympy, name):
        return ("matrix", name, int(node.rows), int(node.cols)), node.flat()
    raise Unsupported


def _build(description: Any, depth: int = 0) -> _Built:
    require(type(description) is tuple and depth <= _MAX_DEPTH)
    head, *described = description
    children = [_build(each, depth + 1) for each in described]
    arguments = [child.value for child in children]
    require(all_are(sympy.Basic, arguments))
    commutes = all(child.commutes for child in children)
    match head:
        case str(name):
            bits = _bits(name, [child.bits for child in children])
            node = _node(_classes()[name], arguments, commutes)
            return _Built(node, bits, commutes and not node.is_Matrix)
        case tuple(("function", str(name), facts)):
            return _Built(_node(_join_function(name, facts), arguments, commutes), None, commutes)
        case tuple(("matrix", str(name), rows, columns)) if name in _MATRICES:
            require(size_of((rows, columns)) == len(arguments) and all_are(sympy.Expr, arguments))
            return _Built(getattr(sympy, name)(rows, columns, arguments), None, False)
    require(type(head) is tuple and not children)
    return _atom(*head)


def _atom(*parts: Any) -> _Built:
    match parts:
        case "constant", str(name):
            return _Built(_constants()[name], 2 if name in ("Pi", "Exp1") else None)
        case "rational", int(top), int(bottom) if bottom > 0:
            _within_limit(max(abs(top), bottom).bit_length())
            return _Built(sympy.Rational(top, bottom), math.log2(max(abs(top) // bottom, 1)))
        case "float", int(mantissa), int(exponent), int(precision) if precision > 0:
            _within_limit(max(precision, mantissa.bit_length(), abs(exponent)))
            digits = sympy.core.numbers.mlib.from_man_exp(mantissa, exponent)
            bits = max(0, exponent + mantissa.bit_length())
            return _Built(sympy.Float._new(digits, precision, zero=False), bits)
        case "symbol", str(name), facts, None | int() as index if _NAME.fullmatch(name):
            make = sympy.Symbol if index is None else partial(sympy.Dummy, dummy_index=index)
            symbol = make(name, **_join_facts(facts))
            return _Built(symbol, None, symbol.is_commutative)
        case "name", str(name) if _NAME.fullmatch(name):
            return _Built(sympy.core.symbol.Str(name))
    raise ValueError("not an expression")


def _bits(name: str, sizes: list[float | None]) -> float | None:
    """Refuses the likes of 9**9**9, which would hang whatever prints or simplifies it."""
    known = [each for each in sizes if each is not None]
    if len(known) < len(sizes) or not known:
        return None
    if name in ("Pow", "exp", "factorial", "gamma"):
        base, exponent = known if name == "Pow" else (1, *known)
        return _within_limit(max(base, 1) * 2 ** min(exponent, 64))
    return sum(known) if name == "Mul" else max(known)


def _within_limit(bits: float) -> float:
    if bits > _MAX_BITS:
        raise TooLarge
    return bits


@cache
def _argument_counts(function: Any) -> Any:
    """sympy works this out anew each time."""
    return function.nargs


def _node(cls: Any, arguments: list[Any], commutes: bool) -> Any:
    """What the class's constructor would return, if it did not evaluate."""
    require(arguments)
    node = sympy.Basic.__new__(cls, *(arguments[:-1] if cls is sympy.Subs else arguments))
    if isinstance(cls, sympy.FunctionClass):
        node.nargs = _argument_counts(cls)
        require(not node.nargs.is_FiniteSet or len(arguments) in node.nargs.args)
    if isinstance(node, sympy.core.operations.LatticeOp | sympy.Xor | sympy.Equivalent):
        node._argset = frozenset(_with_few_collisions(arguments))
    if type(getattr(cls, "is_commutative", None)).__name__ == "member_descriptor":
        node.is_commutative = commutes
    if cls is sympy.FiniteSet:
        node._args_set = set(_with_few_collisions(arguments))
    elif cls is sympy.Subs:
        node._expr = arguments[-1]
    elif cls is sympy.IndexedBase:
        node._name, node._offset, node._strides = arguments[0].name, sympy.S.Zero, None
        node._shape = arguments[1] if arguments[1:] else None
    if cls is sympy.IndexedBase or cls is sympy.Indexed:
        sympy.IndexedBase._set_assumptions(node, arguments[0].assumptions0)
    return node


def _with_few_collisions(members: list[Any]) -> list[Any]:
    """Members chosen to share a hash would make building a set quadratic."""
    require(len(set(map(hash, members))) > len(members) - _MAX_COLLISIONS)
    return members


def _join_matrix(description: Any) -> Any:
    matrix = _build(description).value
    require(isinstance(matrix, sympy.MatrixBase))
    return matrix


def _refill_matrix(target: Any, source: Any) -> None:
    require(type(target) is type(source))
    target.rows, target.cols, target._rep = source.rows, source.cols, source._rep.copy()


def _split_polynomial(polynomial: Any) -> list[Any]:
    """With all its coefficients, zeros too, so that the parts are as large as the value."""
    inner = len(polynomial.domain.symbols) if polynomial.domain.is_PolynomialRing else 0
    polynomial = polynomial.inject() if inner else polynomial
    domain = polynomial.domain
    if not domain.is_FiniteField and str(domain) not in _DOMAINS:
        raise Unsupported

    def nested(part: Any) -> Any:
        return tuple(map(nested, part)) if isinstance(part, list) else domain.to_sympy(part)

    name = int(domain.mod) if domain.is_FiniteField else str(domain)
    return [name, polynomial.gens, inner, nested(polynomial.rep.to_list())]


def _join_polynomial(name: str | int, variables: Any, inner: int, coefficients: Any) -> Any:
    require(name < 2**64 if type(name) is int else type(name) is str and name in _DOMAINS)
    require(type(variables) is tuple and all_are(sympy.Expr, variables))
    require(type(inner) is int and 0 <= inner < len(variables) <= _MAX_DEPTH)
    domain = getattr(sympy, name) if isinstance(name, str) else sympy.GF(name)

    def nested(part: Any, depth: int) -> Any:
        require(isinstance(part, tuple if depth else sympy.Expr if name == "EX" else sympy.Number))
        return [nested(each, depth - 1) for each in part] if depth else domain.from_sympy(part)

    dense = nested(coefficients, len(variables))
    rep = sympy.polys.polyclasses.DMP.new(dense, domain, len(variables) - 1)
    polynomial = sympy.Poly.new(rep, *variables)
    return polynomial.eject(*variables[-inner:]) if inner else polynomial


KINDS = [
    Kind("sympy.Basic", _split_expression, lambda description: _build(description).value),
    Kind("sympy.core.function.UndefinedFunction", _split_function, _join_function),
    *(Kind(f"sympy.{name}", _split_expression, _join_matrix, _refill_matrix) for name in _MUTABLE),
    Kind("sympy.Poly", _split_polynomial, _join_polynomial),
]
