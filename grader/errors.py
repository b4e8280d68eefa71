"""The two ways in which a command fails. Neither is ever a student's fault."""


class InputError(Exception):
    """A wrong call or input. The message is one line with the cause and the cure."""

    exit_status = 2

    def __init__(self, why: str | dict[str, str], *, at_terminal: str = "") -> None:
        """Give a message from `say` if a page may show it. Only commands add `at_terminal`."""
        self.text = {"en": why} if isinstance(why, str) else why
        super().__init__(f"{self.text['en']} {at_terminal}".rstrip())


class GraderFault(Exception):
    """The grader, or the machine under it, could not do its job."""

    exit_status = 1


class SandboxUnavailable(GraderFault):
    """The sandbox cannot keep its promises here, so no student code may run."""


class TooLittleRoom(SandboxUnavailable):
    """The sandbox works here, but the machine cannot give what one assignment's limits allow."""
