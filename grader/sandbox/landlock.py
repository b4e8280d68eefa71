"""Landlock: which files the sandbox may open. See the kernel's userspace-api/landlock."""

import os
import stat
import struct
from collections.abc import Iterable
from enum import IntFlag
from pathlib import Path

from grader.sandbox.linux import call

# These numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_TCP_BIND_AND_CONNECT = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11


class Access(IntFlag):
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE_DIR = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_DIR = 1 << 7
    MAKE_FILE = 1 << 8
    MOVE = 1 << 13
    TRUNCATE = 1 << 14

    READ = READ_FILE | READ_DIR
    ON_FILES = READ_FILE | WRITE_FILE | TRUNCATE
    # No links, sockets, pipes or devices: the trusted side meets only files and folders.
    OWN = READ | ON_FILES | REMOVE_DIR | REMOVE_FILE | MAKE_DIR | MAKE_FILE | MOVE


def kernel_abi() -> int:
    """The kernel's Landlock version, or 0 if it has none that works."""
    try:
        return call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def make_ruleset(abi: int, grants: Iterable[tuple[Path, Access]]) -> int:
    """A descriptor for rules that deny all that this ABI can, except `grants`."""
    handled = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    attributes = struct.pack(
        "QQQ",
        handled,
        _TCP_BIND_AND_CONNECT if abi >= 4 else 0,
        _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= 6 else 0,
    )
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, access in grants:
        try:
            target = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            access &= Access.ON_FILES
        rule = struct.pack("=Qi", access & handled, target)
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        os.close(target)
    return ruleset


def enforce(ruleset: int) -> None:
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
