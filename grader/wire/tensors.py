"""The kinds of torch's values, and backpropagation across the boundary.

A tensor that was computed from others crosses with a function that backpropagates through its
graph, which stays at home. The receiver puts that function into its own graph, as a bridge. The
bridge's inputs are the tensors of the home graph that both sides already have, so their gradients
arrive as usual, and `autograd.grad` finds them. A student's small model comes along too. The other
leaves get their gradients at home, and are not shown to the other side.
"""

import struct
import weakref
from functools import cache, partial
from typing import Any

from grader.wire.kinds import Foreign, Kind, Library, Unsupported, all_are, require, size_of
from grader.wire.ndarrays import TWISTER_WORDS, is_array, numpy
from grader.wire.tree import MAX_BLOB_BYTES, TooLarge

torch: Any = Library("torch")

_DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)
_DEVICES = ("cpu", "cuda", "mps", "meta")
_LAYOUTS = ("strided", "sparse_coo")
_MAX_NUMBERS_SHOWN = 100_000

_crossed: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
# For each backward pass that the other side is waiting for, the bridges at which it stops.
_stops: list[list[Any]] = [[]]
_numbers_shown = 0


def show_small_leaves() -> None:
    """For the student's side only. A test's own leaves may be the weights of the right answer."""
    global _numbers_shown
    _numbers_shown = _MAX_NUMBERS_SHOWN


def _constant(cls: str, names: tuple[str, ...]) -> Kind:
    def split(constant: Any) -> list[Any]:
        if (name := str(constant).removeprefix("torch.")) not in names:
            raise Unsupported
        return [name]

    def join(name: str) -> Any:
        require(type(name) is str and name in names)
        return getattr(torch, name)

    return Kind(cls, split, join)


def _split_device(device: Any) -> list[Any]:
    if device.type not in _DEVICES:
        raise Unsupported
    return [device.type, device.index]


def _join_device(name: str, index: int | None) -> Any:
    require(type(name) is str and name in _DEVICES and isinstance(index, int | None))
    return torch.device(name, index)


def _join_size(*sides: int) -> Any:
    require(all_are(int, sides))
    return torch.Size(sides)


def _content(tensor: Any) -> tuple[Any, ...]:
    """The items, without any graph."""
    is_lazy = isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin)
    if is_lazy or not tensor.is_cpu or tensor.is_nested or tensor.is_quantized:
        raise Unsupported
    items = torch.Tensor.detach(tensor)
    if items.is_sparse:
        return tuple(items.shape), _content(items._indices()), _content(items._values())
    if items.layout is not torch.strided:
        raise Unsupported
    if items.nbytes > MAX_BLOB_BYTES:
        raise TooLarge
    flat = items.resolve_conj().resolve_neg().contiguous().as_strided([items.numel()], [1])
    # Not `.numpy()`, after which the tensor could never be resized.
    data = numpy.from_dlpack(flat.view(torch.uint8)) if len(flat) else b""
    return tuple(items.shape), items.dtype, memoryview(data)


def _from_content(content: Any) -> Any:
    match content:
        case tuple((shape, torch.dtype() as dtype, memoryview() as data)):
            require(size_of(shape) * dtype.itemsize == len(data))
            tensor = torch.empty(shape, dtype=dtype, device="cpu")
            if len(data):
                items = numpy.frombuffer(data, "u1")
                require(dtype is not torch.bool or items.max() <= 1)
                tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(items.copy()))
            return tensor
        case tuple((shape, tuple(places), tuple(values))):
            size_of(shape)
            places, values = _from_content(places), _from_content(values)
            require(not places.is_sparse and not values.is_sparse and places.dtype is torch.int64)
            return torch.sparse_coo_tensor(places, values, shape, check_invariants=True)
    raise ValueError("not a tensor")


def _state(tensor: Any) -> list[Any]:
    grad = tensor.grad if tensor.is_leaf or tensor.retains_grad else None
    return [_content(tensor), tensor.requires_grad, None if grad is None else _content(grad)]


def _split(tensor: Any) -> list[Any]:
    state = _state(tensor)
    if tensor.is_leaf:
        _crossed[id(tensor)] = tensor
        return [*state, None]
    shared, at_home, bridges = _inputs_of(tensor)
    backward = partial(_backward, tensor, shared, at_home, bridges)
    # A plain function, because a partial would show its arguments to the other side.
    return [*state, Foreign([lambda grad, create_graph: backward(grad, create_graph), *shared])]


def _join(content: Any, requires_grad: bool, grad: Any, graph: Foreign | None) -> Any:
    tensor = _from_content(content)
    if graph is None:
        return _as_leaf(tensor, requires_grad, grad)
    backward, *inputs = graph.items
    require(callable(backward) and all_are(torch.Tensor, inputs))
    # With an input that requires a gradient, even if all the real ones stayed at home.
    anchor = torch.empty(0, requires_grad=True)
    tensor = _bridge().apply([tensor, backward], anchor, *inputs)
    if tensor.grad_fn:
        tensor.grad_fn.output = weakref.ref(tensor)
    return tensor


def _join_parameter(content: Any, requires_grad: bool, grad: Any, graph: None) -> Any:
    require(graph is None)
    return _as_leaf(torch.nn.Parameter(_from_content(content), False), requires_grad, grad)


def _as_leaf(tensor: Any, requires_grad: bool, grad: Any) -> Any:
    tensor.requires_grad_(requires_grad)
    tensor.grad = None if grad is None else _from_content(grad)
    _crossed[id(tensor)] = tensor
    return tensor


def _refill(target: Any, source: Any) -> None:
    if not source.is_leaf and not target.requires_grad:  # As after `total += loss`.
        with torch.enable_grad():
            target.copy_(source)
        return
    _refill_items(target, source)
    if target.is_leaf and source.is_leaf:
        target.requires_grad_(source.requires_grad)
        if target.grad is None or source.grad is None or target.grad.shape != target.shape:
            target.grad = source.grad
        else:
            _refill_items(target.grad, source.grad)


def _refill_items(target: Any, source: Any) -> None:
    """Through `.data`, so that a graph which has saved the tensor can still be used."""
    is_alike = (target.shape, target.dtype) == (source.shape, source.dtype)
    if is_alike and not target.is_sparse and 0 not in target.stride():
        target.data.copy_(source.data)
    else:
        target.data = source.data


def _inputs_of(tensor: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """The graph's tensors to share, its other leaves, and the bridges that made shared ones."""
    shared: list[Any] = []
    at_home: list[Any] = []
    bridges: list[Any] = []
    nodes, seen = [tensor.grad_fn], {None, tensor.grad_fn}
    for node in nodes:
        if hasattr(node, "variable"):
            (shared if id(node.variable) in _crossed else at_home).append(node.variable)
            continue
        # To go on through a bridge would ask the other side again for each step before it.
        output = node.output() if isinstance(node, _bridge()._backward_cls) else None
        if output is not None and output is not tensor and output.grad_fn is node:
            shared.append(output)
            bridges.append(node)
            continue
        following = [each for each, _ in node.next_functions if each not in seen]
        nodes += dict.fromkeys(following)
        seen.update(following)
    if sum(leaf.numel() for leaf in at_home) < _numbers_shown:
        return shared + at_home, [], bridges
    return shared, at_home, bridges


def _backward(
    tensor: Any, shared: Any, at_home: Any, bridges: Any, grad: Any, create_graph: bool
) -> tuple[Any, ...]:
    """The gradients of the shared tensors. Those of the leaves at home are added up here."""
    require(all_are(torch.Tensor, [grad]) and type(create_graph) is bool)
    wanted = [each for each in (*shared, *at_home) if each.requires_grad]
    if tensor.is_floating_point() and not (tensor.is_sparse or grad.is_sparse or create_graph):
        # Given a gradient, torch imports sympy to compare the shapes, which takes half a second.
        require(grad.shape == tensor.shape)
        with torch.enable_grad():
            tensor, grad = (tensor * grad.detach()).sum(), None
    _stops.append(bridges)
    try:
        found = torch.autograd.grad(tensor, wanted, grad, True, create_graph, allow_unused=True)
    finally:
        _stops.pop()
    grads = dict(zip(map(id, wanted), found, strict=True))
    for leaf in at_home:
        if (change := grads.get(id(leaf))) is not None:
            change = change.detach()
            leaf.grad = change.clone() if leaf.grad is None else leaf.grad.add_(change)
    return tuple(grads.get(id(each)) for each in shared)


@cache
def _bridge() -> Any:
    class Bridge(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(node: Any, received: list[Any], *_inputs: Any) -> Any:
            tensor, node.backward_at_home = received
            return tensor

        @staticmethod
        def backward(node: Any, grad: Any) -> tuple[Any, ...]:
            if node in _stops[-1]:
                return (None,) * len(node.needs_input_grad)
            # Copies, as torch changes gradients in place, and a change to what crossed is sent on.
            grads = node.backward_at_home(grad.clone(), torch.is_grad_enabled())
            require(type(grads) is tuple)
            require(all_are(torch.Tensor, (each for each in grads if each is not None)))
            return None, None, *(None if each is None else each.clone() for each in grads)

    return Bridge


def _join_generator(state: Any) -> Any:
    require(is_array(state, 1, "u") and state.itemsize == 1)
    # torch reads `left` words from `place` on, and checks only each number by itself.
    _seed, left, _is_seeded, place = struct.unpack_from("=QiiQ", state)
    require(left + place <= TWISTER_WORDS + 1)
    return torch.Generator().set_state(torch.from_numpy(state.copy()))


KINDS = [
    Kind("torch.Tensor", _split, _join, _refill, _state),
    Kind("torch.nn.Parameter", _split, _join_parameter, _refill, _state),
    Kind("torch.Size", tuple, _join_size),
    _constant("torch.dtype", _DTYPES),
    _constant("torch.layout", _LAYOUTS),
    Kind("torch.device", _split_device, _join_device),
    Kind(
        "torch.Generator",
        lambda generator: [generator.get_state().numpy()],
        _join_generator,
        lambda target, source: target.set_state(source.get_state()),
    ),
]
