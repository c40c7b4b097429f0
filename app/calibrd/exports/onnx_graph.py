"""A table as an ONNX graph from `scores` to `probabilities`, both float64 of shape (n,)."""

from typing import Any

import numpy as np

from calibrd.data.sample import Floats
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

    def look_up(column: Floats, places: str) -> str:
        return node("GatherElements", constant(column), places)  # several times as fast as Gather in onnxruntime

    scores = node("Min", node("Max", "scores", constant(table.scores[0])), constant(table.scores[-1]))
    # Each step finds one more bit of the line's number. No score reaches the points that pad the table.
    steps = max((len(table.scores) - 1).bit_length(), 1)
    points = np.append(table.scores, np.full(2**steps - len(table.scores), np.inf))
    line = ""
    for stride in 2 ** np.arange(steps)[::-1]:
        middles = points[stride :: 2 * stride]
        middle = look_up(middles, line) if line else constant(middles[0])
        bit = node("Cast", node("LessOrEqual", middle, scores), to=TensorProto.INT32)
        line = node("Add", node("Add", line, line), bit) if line else bit
    # The last point begins a level line, whose run can be anything.
    runs, rises = np.append(np.diff(table.scores), 1), np.append(np.diff(table.probabilities), 0)
    share = node("Div", node("Sub", scores, look_up(table.scores, line)), look_up(runs, line))
    node("Add", look_up(table.probabilities, line), node("Mul", look_up(rises, line), share), output="probabilities")

    source, result = (
        helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows"]) for name in ("scores", "probabilities")
    )
    graph = helper.make_graph(nodes, "calibrator", [source], [result], constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, producer_name="calibrd", opset_imports=opsets, ir_version=IR_VERSION)
    return bytes(model.SerializeToString())
