"""A table as an ONNX graph from `scores` to `probabilities`, both float64 of shape (n,)."""

from typing import Any

import numpy as np

from calibrd.exports.table import Table

OPSET, IR_VERSION = 13, 7  # old enough for any runtime in use


def to_onnx(table: Table) -> bytes:
    """ONNX has no operator that searches, so a binary search is written out step by step."""
    from onnx import TensorProto, helper, numpy_helper  # slow to import

    nodes: list[Any] = []
    constants: list[Any] = []

    def constant(value: Any) -> str:
        constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(constants)}"))
        return str(constants[-1].name)

    def node(operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(operator, list(inputs), [output], **attributes))
        return output

    # The last point begins a level line, whose run can be anything.
    points, last = constant(table.scores), constant(np.int64(len(table.scores) - 1))
    runs, rises = constant(np.append(np.diff(table.scores), 1)), constant(np.append(np.diff(table.probabilities), 0))
    scores = node("Min", node("Max", "scores", constant(table.scores[0])), constant(table.scores[-1]))
    line = constant(np.int64(0))
    for power in reversed(range(len(table.scores).bit_length())):
        further = node("Min", node("Add", line, constant(np.int64(2**power))), last)
        line = node("Where", node("LessOrEqual", node("Gather", points, further), scores), further, line)
    share = node("Div", node("Sub", scores, node("Gather", points, line)), node("Gather", runs, line))
    height = node("Gather", constant(table.probabilities), line)
    node("Add", height, node("Mul", node("Gather", rises, line), share), output="probabilities")

    source, result = (
        helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows"]) for name in ("scores", "probabilities")
    )
    graph = helper.make_graph(nodes, "calibrator", [source], [result], constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, producer_name="calibrd", opset_imports=opsets, ir_version=IR_VERSION)
    return bytes(model.SerializeToString())
