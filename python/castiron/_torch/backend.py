"""The backend of torch.compile. It traces Dynamo's graph to ATen, and compiles all that Castiron has."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from .._errors import InvalidError, UnsupportedError
from .._module import _native
from .._options import CALLBACKS, PART_OPTIONS, Options, compile_options
from .._warnings import warn
from .archive import operator_name, write_archive
from .assembly import Assembly
from .capture import follow_graphs
from .division import (
    HOST_CONSTANT,
    MODE_SWITCHES,
    arguments_of,
    divide,
    is_formula,
    memory_of,
    tensors_of,
    written_by,
)
from .weights import is_stored

OPTIONS = PART_OPTIONS | {"weights", "allow_fallback", "dump_graphs", *CALLBACKS}

# Dynamo would leave recurrent layers out of its graphs, and no backend would hear of them.
torch._dynamo.config.allow_rnn = True
follow_graphs()


def needs_gradients(module: GraphModule) -> bool:
    values = torch.utils._pytree.tree_leaves(
        [node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder"]
    )
    return any(isinstance(each, torch.Tensor) and each.grad_fn is not None for each in values)


def trace(module: GraphModule, fakes: Sequence[Any]) -> GraphModule:
    """Tracing before the dispatcher keeps linear, convolution and attention whole."""
    traced = make_fx(module, pre_dispatch=True, _allow_non_fake_inputs=True)(*fakes)
    for node in traced.graph.nodes:
        value = node.meta.get("val")
        is_given = node.op == "placeholder" or (node.op == "call_function" and not is_formula(node))
        # A float from Python, or a size that is not positive, is made a constant by one of Dynamo's guards.
        if is_given and isinstance(value, torch.SymFloat | torch.SymInt) and value.node.hint is not None:
            if isinstance(value, torch.SymInt) and value >= 0:
                continue
            constant = float(value) if isinstance(value, torch.SymFloat) else int(value)
            for user in list(node.users):
                user.args, user.kwargs = torch.fx.map_arg(
                    (user.args, user.kwargs),
                    lambda each, old=node, new=constant: new if each is old else each,
                )
            if node.op == "call_function":
                traced.graph.erase_node(node)
    return traced


def draws_numbers(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments_of(node)
    schema = {each.name for each in node.target._schema.arguments}
    ratio = next((name for name in ("dropout_p", "dropout", "p") if name in schema), None)
    is_dropout = "dropout_p" in schema or "train" in schema
    return not is_dropout or bool(given.get("train", True) and given.get(ratio or "", 0))


def is_size(node: Node) -> bool:
    """Whether a plan can be given this number, which it can only as an extent."""
    value = node.meta["val"]
    if is_formula(node):
        return all(is_size(each) for each in node.all_input_nodes if not tensors_of(each)) and (
            node.target not in (torch.ops.aten.sym_stride.int, torch.ops.aten.sym_storage_offset.default)
        )
    return isinstance(value, torch.SymInt) and torch.fx.experimental.symbolic_shapes.statically_known_true(
        value >= 0
    )


def find_reasons(module: GraphModule, device: torch.device, options: Options) -> dict[Node, str]:
    """Why each node must be left to PyTorch. It marks the host's constants, which need not be."""
    faults = _native.unsupported_nodes(write_archive(module.graph, {}), compile_options(options))
    written, reasons = written_memory(module), {}
    for node in module.graph.nodes:
        if node.op != "call_function" or is_formula(node) or node.target in MODE_SWITCHES:
            continue
        operands = node.all_input_nodes
        if node.target is operator.getitem:
            node.meta[HOST_CONSTANT] = operands[0].meta.get(HOST_CONSTANT)
        elif node.name in faults:
            reasons[node] = faults[node.name]
        elif not tensors_of(node):
            reasons[node] = "it gives no tensor"
        elif draws_numbers(node):
            reasons[node] = "it draws from PyTorch's generator"
        elif not all(tensors_of(each) or (each.name not in faults and is_size(each)) for each in operands):
            reasons[node] = "it reads a number that is no size"
        elif any(each.device != device for each in tensors_of(node)):
            is_constant = all(
                each.op == "get_attr" or is_formula(each) or not tensors_of(each) for each in operands
            )
            node.meta[HOST_CONSTANT] = is_constant and not written & {
                memory_of(each) for each in (node, *results_of(node))
            }
            if not node.meta[HOST_CONSTANT]:
                reasons[node] = f"its result is not on {device}"
    return reasons


def results_of(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem]


def written_memory(module: GraphModule) -> set[int | None]:
    return {memory_of(each) for node in module.graph.nodes for each in written_by(node)}


def report(reasons: dict[Node, str], options: Options) -> None:
    listed = dict.fromkeys(f"{operator_name(node.target)} ({reason})" for node, reason in reasons.items())
    if listed and options.get("allow_fallback") is False:
        raise UnsupportedError(f"allow_fallback is False, but PyTorch would run {', '.join(listed)}")
    if listed:
        warn(f"PyTorch runs {', '.join(listed)}")


def leave_whole(module: GraphModule, reason: str, options: Options) -> Callable[..., Any]:
    if options.get("allow_fallback") is False:
        raise UnsupportedError(f"allow_fallback is False, but {reason}")
    warn(f"PyTorch runs the whole graph, because {reason}")
    return module.forward  # type: ignore[no-any-return]


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Options | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`mode` is Inductor's, and has no effect."""
    given: Options = {**(options or {})}
    given.pop("guard_filter_fn", None)  # type: ignore[typeddict-item]
    if unusable := sorted(given.keys() - OPTIONS):
        raise InvalidError(
            f"torch.compile cannot take the option '{unusable[0]}'; it takes {', '.join(sorted(OPTIONS))}"
        )
    if needs_gradients(module):
        return leave_whole(module, "the call needs gradients; make it under torch.no_grad()", given)
    fakes = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    values = torch.utils._pytree.tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    if not tensors or not all(isinstance(each, torch._subclasses.FakeTensor) for each in tensors):
        return leave_whole(module, "it has no plain tensors to compute with", given)
    device = next((each.device for each in tensors if each.is_cuda), torch.device("cpu"))
    if device.type == "cuda" or not given.get("device"):
        given["device"] = str(device)
    given.setdefault("threads", torch.get_num_threads())

    with tensors[0].fake_mode, enable_python_dispatcher():
        traced = trace(module, fakes)
        reasons = find_reasons(traced, device, given)
        steps = divide(traced.graph, reasons)
        report(reasons, given)
        written = written_memory(traced)
        pairs = zip(traced.graph.find_nodes(op="placeholder"), example_inputs, strict=True)
        weights = {node for node, value in pairs if is_stored(value)} | set(
            traced.graph.find_nodes(op="get_attr")
        )

        def is_weight(node: Node) -> bool:
            return (
                node in weights
                and memory_of(node) not in written
                and all(isinstance(size, int) for size in node.meta["val"].shape)
            )

        return Assembly(is_weight, device, given).finish(traced, steps)
