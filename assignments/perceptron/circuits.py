"""Whether a function's result comes from gates, judged by what it does and not by its source.

A perceptron's output can rise with an input or fall with it, but never both. XOR does both. So a
call counts as a gate if it is one-way in the inputs, once we set the outputs of some earlier gates
ourselves. `OR(a, b) - AND(a, b)` then counts. `OR(a, b) != AND(a, b)` does not, and neither does
`a ^ b`, whatever is called or asserted beside it. Nor does `OR(AND(a, a ^ b), AND(b, a ^ b))`, in
which the gates only pass on an XOR that no gate worked out.
"""

from itertools import chain, combinations, islice, permutations, product, takewhile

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
        self.gates = {}
        """For each gate found so far: its outputs, each with the change that makes it give that."""

    def is_made_of_gates(self):
        names = [name for name in dict.fromkeys(chain(*self.traces)) if name != WHOLE]
        calls = [name for name in names if not name.endswith("()")][-MAX_CALLS:]
        # The second round is for a call that comes before another on only some of the rows.
        for call in calls * 2:
            self.try_as_gate(call)
        if not self.is_gate(WHOLE):
            # In `AND(a or b, a + b < 2)` the first layer is written out, as a gate's arguments.
            others = [call for call in calls if call not in self.gates]
            found = [self.try_as_gate(f"{call}()") and self.try_as_gate(call) for call in others]
            if not (any(found) and self.is_gate(WHOLE)):
                return False
        values = [name for name in names if name.endswith("()")][-MAX_CALLS:]
        return not any(self.matters(name, self.places_of_xor(name)) for name in values)

    def places_of_xor(self, name):
        """Among a call's arguments or an operator's value, the XORs that come from no gate."""
        table = self.table(name, ())
        columns = list(zip(*table.values(), strict=True)) if is_even(table) else []
        places = two_way_places(table) & {
            i for i, each in enumerate(columns) if len(set(each)) == 2
        }
        earlier = {
            each for trace in self.traces if name in trace for each in takewhile(name.__ne__, trace)
        }
        for chosen in choices([gate for gate in self.gates if gate in earlier]):
            if not places:
                break
            places &= two_way_places(self.table(name, chosen))
        return places

    def matters(self, name, places):
        """Whether the result changes if these places get the numbers of another row.

        If not, they only serve to check the result or to print it.
        """
        values = {row: flat(trace[name]) for row, trace in enumerate(self.traces) if name in trace}
        for row, other in permutations(values, 2) if places else ():
            mixed = [values[other if i in places else row][i] for i in range(len(values[row]))]
            result = numbers(self.run({name: mixed})[row][WHOLE])
            if result and result != numbers(self.traces[row][WHOLE]):
                return True
        return False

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
        tables = (self.table(call, chosen) for chosen in choices(self.gates))
        # A table is uneven if some setting made the call raise, as a lookup does.
        return any(is_even(table) and not two_way_places(table) for table in tables)

    def table(self, call, chosen):
        """The call's output for each row, and each way to set the outputs of the chosen gates."""
        table = {}
        watched = {call: []} if call.endswith("()") else {}
        for setting in product(*(self.gates[gate].items() for gate in chosen)):
            changes = {gate: change for gate, (_, change) in zip(chosen, setting, strict=True)}
            wires = tuple(chain.from_iterable(output for output, _ in setting))
            traces = self.run(watched | changes) if changes else self.traces
            for row, trace in zip(self.inputs, traces, strict=True):
                if call in trace:
                    table[row + wires] = numbers(trace[call])
        return table


def choices(gates):
    """Which of these gates to set: the fewest and the latest first."""
    latest_first = list(reversed(gates))
    by_size = (combinations(latest_first, size) for size in range(MAX_GATES_SET + 1))
    return islice(chain.from_iterable(by_size), MAX_RUNS)


def flat(value):
    """The numbers in it, as a tuple."""
    if isinstance(value, list):
        return tuple(chain.from_iterable(map(flat, value)))
    return (value,) if isinstance(value, int | float) else ()


def numbers(value):
    """Rounded, so that a steep sigmoid gives 0 or 1."""
    return tuple(round(each, 1) for each in flat(value))


def are_bits(outputs):
    """Whether they differ, and each place in them has only two values. A layer has many places."""
    are_alike = len(outputs) > 1 and len(set(map(len, outputs))) == 1
    return are_alike and all(len(set(place)) <= 2 for place in zip(*outputs, strict=True))


def is_even(table):
    return len(set(map(len, table.values()))) == 1


def two_way_places(table):
    """Those of the outputs that both rise and fall with the same input."""
    moves = set()
    for low, high in combinations(sorted(table), 2):
        changed = [place for place, value in enumerate(low) if value != high[place]]
        if len(changed) == 1:
            for output, (before, after) in enumerate(zip(table[low], table[high], strict=False)):
                if after != before:
                    moves.add((changed[0], output, after > before))
    return {output for wire, output, rises in moves if (wire, output, not rises) in moves}
