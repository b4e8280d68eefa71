"""Who gives each name its value in a master notebook: the student, a given cell or a test.

The students' checker may ship this file, so it must work on Python 3.10.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from grader.master.model import CellTest, Master, Role
from grader.source import imports, split_blocks

IMPORTS = (ast.Import, ast.ImportFrom)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*IMPORTS, *FUNCTIONS, ast.ClassDef)

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_TIMING = re.compile(r"(?m)(?<![^\s=])%time(?:it)? +(?:-[nrp] *\d+ +|-[oq] +)*")
_RUN = re.compile(r"""(?m)^%run +(?:-i +)?["']?(?:\./)?([A-Za-z_]\w*)(?:\.py)?["']? *$""")
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:\w+ *= *(?=[%!]))?(?:%%?[A-Za-z]|![^=]|\?|[\w.]+\?+$).*")
_SETTING = re.compile(r"[\w.]*\b(?:set_printoptions\(|set_option\(|options\.|getcontext\(\)\.)")
_CAPTURE = "with __import__('IPython.utils.capture').utils.capture.capture_output() as {}: pass"


@dataclass(eq=False)
class MasterStatement:
    """A top-level statement. Its names are globals, including those that its functions use."""

    cell: int
    """An index in `Master.cells`."""
    number: int
    """Its cell's position in the master's file."""
    role: Role
    node: ast.stmt
    binds: set[str]
    reads: set[str]
    alters: set[str]
    """In place, perhaps."""

    @property
    def code(self) -> str:
        return "\n" * (self.node.lineno - 1) + ast.unparse(self.node)


class MasterNames:
    def __init__(self, master: Master, *, hidden: bool = True) -> None:
        """Without `hidden`, it knows only the imports of the hidden tests."""
        self._tests: dict[int, list[MasterStatement]] = defaultdict(list)
        self._sources: dict[str, list[MasterStatement]] = defaultdict(list)
        self._read: dict[int, set[str]] = {}
        self.statements: list[MasterStatement] = []
        """Those whose names last. The names of an Otter test end with it."""
        tests = [each for each in master.tests if hidden or not each.hidden]
        for index, cell in enumerate(master.cells):
            own = [each for each in tests if each.place == cell.id]
            self._tests[index] = [each for test in own for each in _of_test(index, test)]
            if whole := [it for it in master.tests if it.place == cell.id and it.style == "cell"]:
                # A visible test may rely on an import in an earlier cell's hidden part.
                unseen = _statements(index, cell.number, "test", whole[-1].code * (own != whole))
                self.statements += (each for each in unseen if isinstance(each.node, IMPORTS))
                code = own[-1].code if own else ""
                self.statements += _statements(index, cell.number, "test", code)
            elif cell.role != "test" and cell.kind == "code":
                self.statements += _statements(index, cell.number, cell.role, cell.solution)
        for each in self.statements:
            altered = (name for name in each.alters if self._holds_data(name))
            for name in each.binds.union(altered):
                self._sources[name].append(each)
        program = [each for each in self.statements if each.role != "test"]
        self.bound_by_program = {name for each in program for name in each.binds}
        self.set_by_answers = {
            name for name, its in self._sources.items() if any(it.role == "answer" for it in its)
        }
        self.used_by_program = self._with_helpers(
            name
            for each in program
            if not self._is_passive(each)
            for name in (each.reads | each.binds if each.role == "answer" else each.reads)
        )
        self.read_by_functions = {
            name for each in program if isinstance(each.node, DEFINITIONS) for name in each.reads
        }
        # Where importing is the exercise, a test asks what it was that the student imported.
        self._inspected = {
            name
            for each in tests
            for name in re.findall(r"\b(\w+)(?=\.__| +(?:is|==) )", each.code)
        }
        self.rebound_by_calls = {name for each in program for name in _declared(each.node)}

    def sources(self, name: str, before: int) -> list[MasterStatement]:
        """The statements above a cell that set or alter this name, in order."""
        return [each for each in self._sources.get(name, ()) if each.cell < before]

    def source_for(self, name: str, reader: MasterStatement) -> MasterStatement | None:
        """The last statement before this one that sets or alters the name."""
        own = (reader.cell, reader.node.lineno)
        sources = reversed(self._sources.get(name, ()))
        return next((each for each in sources if (each.cell, each.node.lineno) < own), None)

    def settings(self) -> list[MasterStatement]:
        """The given statements above the first test that say how numbers are shown or rounded."""
        first = min((cell for cell, tests in self._tests.items() if tests), default=0)
        given = (each for each in self.statements if each.role == "given" and each.cell < first)
        return [each for each in given if _SETTING.match(each.code.lstrip())]

    def is_expected(self, name: str, cell: int) -> bool:
        """Whether the reference's program sets this name, and has not deleted it by this cell."""
        last = self.sources(name, cell)[-1:]
        is_deleted = any(isinstance(each.node, ast.Delete) and name in each.binds for each in last)
        return name in self.bound_by_program and not is_deleted

    def is_read_after(self, name: str, cell: int) -> bool:
        """Whether a later cell of the reference needs the value that it has here."""
        for each in (it for it in self.statements if it.cell > cell):
            if name in each.reads and each.role != "test":
                return True
            if name in each.binds:
                break
        return False

    def is_tested_after(self, name: str, cell: int) -> bool:
        return any(name in self.read_by_tests(each) for each in self._tests if each > cell)

    def changes_after(self, name: str, cell: int) -> list[MasterStatement]:
        later = self._sources.get(name, ())
        return [each for each in later if each.cell > cell and each.role != "test"]

    def read_by_tests(self, cell: int) -> set[str]:
        """What the tests at this cell read before they set it, directly or through a helper."""
        if cell not in self._read:
            read: set[str] = set()
            bound: set[str] = set()
            for each in self._tests[cell]:
                read |= each.reads - bound - _own_names(each.node)
                bound |= each.binds
            self._read[cell] = self._with_helpers(read, cell)
        return self._read[cell]

    def behind_tests(self, cell: int) -> list[MasterStatement]:
        """For each name that the tests at this cell read, the last statement that set it."""
        return [it for name in self.read_by_tests(cell) for it in self.sources(name, cell)[-1:]]

    def imported_for_tests(self) -> set[str]:
        """The modules that tests import, or take a name from."""
        statements = [each for cell in self._tests.values() for each in cell]
        for cell in [each for each in self._tests if self._tests[each]]:
            statements += self.sources("*", cell)
            statements += (
                it for name in self.read_by_tests(cell) for it in self.sources(name, cell)
            )
        own = (each for each in statements if each.role == "test" or isinstance(each.node, IMPORTS))
        return {module for each in own for module in imports(each.code)}

    def stateful_in(self, modules: Mapping[str, str]) -> set[str]:
        """Of these modules, by path, those whose globals the program changes by calling them.

        With them come their functions that read such a global.
        """
        program = (each.code for each in self.statements if each.role != "test")
        called, found = set(re.findall(r"(\w+)\(", "\n".join(program))), set()
        for path, text in modules.items():
            statements = list(_statements(0, 0, "given", text))
            functions = [each for each in statements if isinstance(each.node, FUNCTIONS)]
            state: set[str] = set()
            for each in (it for it in functions if it.binds & called):
                altered = (name for it in ast.iter_child_nodes(each.node) for name in _altered(it))
                state |= _declared(each.node) | each.reads.intersection(altered)
            state -= {
                name for it in statements if isinstance(it.node, IMPORTS) for name in it.binds
            }
            for each in (it for it in functions if it.reads & state):
                found |= {PurePath(path).stem, *each.binds}
        return found

    def is_for_tests(self, statement: MasterStatement) -> bool:
        """Whether staff wrote it, and tests can have its value without the student's program."""
        match statement.node:
            case ast.Import() | ast.ImportFrom() if statement.role == "answer":
                return statement.binds.isdisjoint(self._inspected)
            case _ if statement.role == "answer":
                return False
            case ast.Import() | ast.ImportFrom():
                return True
            case ast.Try(body) if all(isinstance(each, IMPORTS) for each in body):
                return True
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return not _declared(statement.node)
            case ast.ClassDef():
                is_used = bool(statement.binds & self.used_by_program)
                return statement.role == "test" or (_asserts(statement.node) and not is_used)
            case ast.Assign() | ast.AnnAssign() | ast.Expr() if statement.role == "given":
                is_unused = self.used_by_program.isdisjoint(statement.binds | statement.alters)
                return is_unused and self._needs_no_student(statement, set())
        return False

    def _needs_no_student(self, statement: MasterStatement, seen: set[str]) -> bool:
        for name in statement.reads - seen:
            seen.add(name)
            if not (source := self.source_for(name, statement)):
                if name in self.bound_by_program:
                    return False  # A function may read what is set below it.
                continue
            is_data = not isinstance(source.node, DEFINITIONS)
            if source.role != "given" or (is_data and name in self.used_by_program):
                return False
            if not self._needs_no_student(source, seen):
                return False
        # Drawn twice, random numbers would differ from those that the student saw.
        return "random" not in ast.dump(statement.node) or isinstance(statement.node, IMPORTS)

    def _is_passive(self, statement: MasterStatement) -> bool:
        """Whether it uses the names in it only if what it makes is used.

        Such are a helper, `expect = case.assertEqual` and `cases.append(1)`.
        """
        node = statement.node
        if statement.role == "answer" or isinstance(node, FUNCTIONS):
            return statement.role != "answer"
        calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
        is_plain = isinstance(node, ast.Assign) or (isinstance(node, ast.Expr) and statement.alters)
        return bool(is_plain) and all(self._only_builds(each, statement) for each in calls)

    def _only_builds(self, function: ast.expr, caller: MasterStatement) -> bool:
        """Whether a call of it fills a collection, or makes an object that checks answers."""
        match function:
            case ast.Attribute(ast.Name(name), "append" | "extend" | "add" | "update"):
                return name in caller.alters
            case ast.Name(name) if source := self.source_for(name, caller):
                return isinstance(source.node, ast.ClassDef) and _asserts(source.node)
        return False

    def _holds_data(self, name: str) -> bool:
        sources = self._sources.get(name)
        return bool(sources and not isinstance(sources[-1].node, DEFINITIONS))

    def _with_helpers(self, names: Iterable[str], before: int | None = None) -> set[str]:
        """These, and the globals that the functions among them read, unless students write them."""
        found = list(set(names))
        for name in found:
            sources = self._sources.get(name, []) if before is None else self.sources(name, before)
            for each in sources if before is None else sources[-1:]:
                is_helper = isinstance(each.node, FUNCTIONS) and each.role != "answer"
                is_passive = before is None and each.role == "given" and self._is_passive(each)
                if is_helper or is_passive:
                    found += each.reads.difference(found)
        return set(found)


def parse_cell(source: str) -> ast.Module:
    """`%run` becomes an import, and other magics and shell lines `pass`. Raises SyntaxError."""
    with suppress(SyntaxError):
        return ast.parse(source)
    code = _RUN.sub(r"from \1 import *", _TIMING.sub("", source))
    tree = ast.parse(_MAGIC.sub(r"\1pass", code))
    if captured := re.match(r"\s*%%capture +(\w+)", source):
        block: Any = ast.parse(_CAPTURE.format(captured[1])).body[0]
        block.body, tree.body = tree.body, [block]
    return tree


def _of_test(index: int, test: CellTest) -> Iterator[MasterStatement]:
    for each in _statements(index, test.number, "test", test.code):
        if test.style == "function" and isinstance(each.node, FUNCTIONS):
            each.reads |= _parameters(each.node.args)
        yield each


def _statements(index: int, number: int, role: Role, source: str) -> Iterator[MasterStatement]:
    for block in split_blocks(source):
        with suppress(SyntaxError, ValueError, RecursionError):
            for node in parse_cell("\n" * (block.line - 1) + block.text).body:
                binds, reads = names_in(node)
                yield MasterStatement(index, number, role, node, binds, reads, set(_altered(node)))


def names_in(*nodes: ast.AST) -> tuple[set[str], set[str]]:
    """The names that this code binds in its own scope, and those that it reads there."""
    binds: set[str] = set()
    reads: set[str] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        inner = list(ast.iter_child_nodes(node))
        if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda, *_COMPREHENSIONS)):
            own, used = names_in(*inner)
            is_class = isinstance(node, ast.ClassDef)
            reads |= used if is_class else used - own | _declared(node)
            binds.update([node.name] if hasattr(node, "name") else [])
            continue
        match node:
            case ast.Name(name, ast.Load()):
                reads.add(name)
            case ast.Name(name, ast.Del()) | ast.AugAssign(ast.Name(name)):
                reads.add(name)
                binds.add(name)
            case ast.Name(name) | ast.arg(name) | ast.ExceptHandler(name=str(name)):
                binds.add(name)
            case ast.alias(module, other):
                binds.add(other or module.partition(".")[0])
        pending += inner
    return binds, reads


def _parameters(arguments: ast.arguments) -> set[str]:
    return {each.arg for each in ast.walk(arguments) if isinstance(each, ast.arg)}


def _own_names(statement: ast.stmt) -> set[str]:
    """Those that it nearly always binds before it reads them."""
    is_loop = isinstance(statement, ast.For | ast.While | ast.With)
    caught = {it.name or "" for it in ast.walk(statement) if isinstance(it, ast.ExceptHandler)}
    return names_in(statement)[0] if is_loop else caught


def _declared(node: ast.AST) -> set[str]:
    return {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}


def _asserts(node: ast.AST) -> bool:
    return "assert" in ast.dump(node).lower()


def _altered(statement: ast.AST) -> Iterator[str]:
    """The objects of `x[0] = 1`, `x.size = 1` and `x.sort()`."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return
        case (
            ast.Subscript(value, ctx=ast.Store() | ast.Del())
            | ast.Attribute(value, ctx=ast.Store() | ast.Del())
            | ast.Expr(ast.Call(ast.Attribute(value)))
        ):
            while isinstance(value, ast.Subscript | ast.Attribute):
                value = value.value
            if isinstance(value, ast.Name):
                yield value.id
    for each in ast.iter_child_nodes(statement):
        yield from _altered(each)
