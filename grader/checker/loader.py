"""Run this assignment's public tests on your own machine. Keep this file beside your work.

In the notebook:  check("exercise"), or check() for all of them
In a terminal:    python THIS_FILE YOUR_FILE

The tests are packed into the text at the end of this file.
"""

import os
import sys
from types import ModuleType

_OWN_PACKAGES = ("grader", "charset_normalizer", "tomllib")


class _Checker:
    """Keeps its packages in sys.modules only while it works, so that yours are not disturbed."""

    def __init__(self) -> None:
        self.language = next(iter(_NEEDS))
        self._modules = self._take_modules(())
        self._folder = ""

    def call(self, name: str, *arguments: object) -> object:
        if "GRADER_SANDBOX" in os.environ:
            return None
        theirs = self._take_modules(_OWN_PACKAGES)
        try:
            if sys.version_info < (3, 10):  # noqa: UP036
                raise ModuleNotFoundError(name="pytest")
            sys.modules.update(self._modules)
            sys.path.insert(0, self._unpacked())
            if sys.version_info < (3, 11):  # noqa: UP036
                sys.modules["tomllib"] = __import__("tomli")  # It comes with pytest.
            from grader.checker import commands

            return getattr(commands, name)(__file__, self.language, *arguments)
        except ModuleNotFoundError as error:
            package = (error.name or "").replace("tomli", "pytest").lstrip("_").split(".")[0]
            print("\n".join(_NEEDS.values()).format(package=package), file=sys.stderr)
            return 2
        finally:
            sys.path[:] = [each for each in sys.path if each != self._folder or not each]
            self._modules = self._take_modules(_OWN_PACKAGES)
            sys.modules.update(theirs)

    def run_as_a_command(self) -> None:
        sys.path.append(sys.path.pop(0))  # A random.py in this folder must not replace Python's.
        status = self.call("main", sys.argv[1:])
        if processes := sys.modules.get("multiprocessing"):
            for child in processes.active_children():  # joblib's would wait for more work.
                child.terminate()
        if self._folder:
            self._kept_until_exit.cleanup()
        os._exit(2 if status else 0)  # `sys.exit` would wait for the student's threads.

    def _unpacked(self) -> str:
        if not self._folder:
            import base64
            import io
            import tempfile
            import zipfile

            self._kept_until_exit = tempfile.TemporaryDirectory(prefix="checker-")
            self._folder = os.path.realpath(self._kept_until_exit.name)
            zipfile.ZipFile(io.BytesIO(base64.b64decode(_BUNDLE))).extractall(self._folder)
        return self._folder

    @staticmethod
    def _take_modules(packages: "tuple[str, ...]") -> "dict[str, ModuleType]":
        names = [name for name in sys.modules if name.split(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}


def set_up(language: str) -> "tuple[object, object]":
    """Choose the language, and start to follow the notebook's cells."""
    _checker.language = language
    _checker.call("follow")
    return check, submit


def check(*exercises: str) -> None:
    """Show the public tests' results for these exercises, or for all."""
    _checker.call("check", exercises)


def submit(file: object = None) -> None:
    """Hand in a file, by default this one as it was last saved. Asks for your personal link."""
    _checker.call("submit", file)


_NEEDS = {"en": "{package}"}
_BUNDLE = ""
_checker = _Checker()

if __name__ == "__main__":
    _checker.run_as_a_command()
