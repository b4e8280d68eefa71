"""Two sides of a boundary in one process, with no guards between them."""

import socket

from grader.wire.peer import OPERATIONS, Peer, look_up
from grader.wire.protocol import Answer, Channel


class Side(Peer):
    def ask(self, operation, *operands):
        result = OPERATIONS[operation](*self.send(*operands))
        return self.other.send(result)[0]

    def send(self, *values):
        """What the other side gets."""
        return self.other.unpack(over_a_socket(self.pack(values)))

    def is_shared(self, module):
        return False

    def find_class(self, module, qualname):
        return look_up(module, qualname) if module in ("builtins", "types") else None


def two_sides():
    """The tests' and the student's."""
    outside, inside = Side(is_trusted=True), Side(is_trusted=False)
    outside.other, inside.other = inside, outside
    return outside, inside


def over_a_socket(body):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        Channel(theirs).send(Answer(body))
        return Channel(ours).receive().body
