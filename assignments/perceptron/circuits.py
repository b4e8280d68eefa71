"""Whether a function's result comes from gates, judged by what it does and not by its source.

A perceptron's output can rise with an input or fall with it, but never both. XOR does both. So a
call counts as a gate if it is one-way in the inputs, once we set the outputs of some earlier gates
ourselves. `OR(a, b) - AND(a, b)` then counts. `OR(a, b) != AND(a, b)` does not, and neither does
`a ^ b`, whatever is called or asserted beside it.
"""

from itertools import chain, combinations, islice, product

WHOLE = ""
# Enough for any circuit that is written by hand, and little enough that a search ends soon.
MAX_CALLS = 60
MAX_GATES_SET = 3
MAX_RUNS = 300
MAX_LAYER_OUTPUTS = 16


class Circuit:
    def __init__(self, run, inputs):
        """`run` is `submission.trace_each` for one function and these inputs."""
        self.run, self.inputs = run, [tuple(row) for row in inputs]
        self.traces = run()
        self.watched = {}
        self.gates = {}
        """For each gate found so far: its outputs, each with the change that makes it give that."""

    def is_made_of_gates(self):
        calls = [call for call in dict.fromkeys(chain(*self.traces)) if call != WHOLE][-MAX_CALLS:]
        # The second round is for a call that comes before another on only some of the rows.
        for call in calls * 2:
            self.try_as_gate(call)
        if self.is_gate(WHOLE):
            return True
        # In `AND(a or b, a + b < 2)` the first layer is written out, as the arguments of a gate.
        if others := [call for call in calls if call not in self.gates]:
            self.watched = {f"{call}()": [] for call in others}
            self.traces = self.run(self.watched)
        found = [self.try_as_gate(f"{call}()") and self.try_as_gate(call) for call in others]
        return any(found) and self.is_gate(WHOLE)

    def try_as_gate(self, call):
        outputs = {numbers(trace.get(call)): row for row, trace in enumerate(self.traces)}
        outputs.pop((), None)
        if call not in self.gates and are_bits(outputs) and self.is_gate(call):
            self.gates[call] = self.ways_to_set(call, outputs)
        return call in self.gates

    def ways_to_set(self, call, rows):
        """A gate gives the output that we want when it gets the arguments of the right row.

        That is not enough for a layer. One that gives OR and AND never gives (0, 1), and only
        there does `!=` differ from `-`.
        """
        mixed = list(product(*map(set, zip(*rows, strict=True))))
        if len(mixed) > MAX_LAYER_OUTPUTS or not (len(mixed) > len(rows) or call.endswith("()")):
            return rows
        traces = self.run({call: list(mixed[0])})
        # What a method leaves on its object cannot be set in this way.
        can_be_set = all(numbers(trace[call]) == mixed[0] for trace in traces if call in trace)
        return {output: list(output) for output in mixed} if can_be_set else rows

    def is_gate(self, call):
        latest_first = list(reversed(self.gates))
        choices = (combinations(latest_first, size) for size in range(MAX_GATES_SET + 1))
        tries = islice(chain.from_iterable(choices), MAX_RUNS)
        return any(is_one_way(self.table(call, chosen)) for chosen in tries)

    def table(self, call, chosen):
        """The call's output for each row, and each way to set the outputs of the chosen gates."""
        table = {}
        for setting in product(*(self.gates[gate].items() for gate in chosen)):
            changes = {gate: change for gate, (_, change) in zip(chosen, setting, strict=True)}
            wires = tuple(chain.from_iterable(output for output, _ in setting))
            traces = self.run(self.watched | changes) if changes else self.traces
            for row, trace in zip(self.inputs, traces, strict=True):
                if call in trace:
                    table[row + wires] = numbers(trace[call])
        return table


def numbers(value):
    """A flat tuple, rounded so that a steep sigmoid gives 0 or 1. Empty for what is no number."""
    if isinstance(value, list):
        return tuple(chain.from_iterable(map(numbers, value)))
    return (round(value, 1),) if isinstance(value, int | float) else ()


def are_bits(outputs):
    """Whether they differ, and each place in them has only two values. A layer has many places."""
    is_even = len(outputs) > 1 and len(set(map(len, outputs))) == 1
    return is_even and all(len(set(place)) <= 2 for place in zip(*outputs, strict=True))


def is_one_way(table):
    """Whether no output both rises and falls with the same input."""
    if len(set(map(len, table.values()))) != 1:
        return False  # Some setting made it raise, as a lookup does.
    directions = {}
    for low, high in combinations(sorted(table), 2):
        changed = [place for place, value in enumerate(low) if value != high[place]]
        if len(changed) == 1:
            for output, (before, after) in enumerate(zip(table[low], table[high], strict=True)):
                rises = after > before
                if after != before and directions.setdefault((changed[0], output), rises) != rises:
                    return False
    return True
