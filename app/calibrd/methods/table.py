"""Every method. Adding one takes a module, and an entry in the `METHODS` of its package."""

from calibrd.data.kind import TRAITS
from calibrd.data.sample import Kind
from calibrd.errors import BadData
from calibrd.methods import binary, combined, grouped, multiclass
from calibrd.methods.method import Method

METHODS: tuple[Method, ...] = (*binary.METHODS, *multiclass.METHODS, *combined.METHODS, *grouped.METHODS)


def find_method(name: str, kind: Kind) -> Method:
    """The method of this name and kind, or a refusal that lists those that would do."""
    suitable = {method.name: method for method in METHODS if method.kind == kind}
    if name in suitable:
        return suitable[name]
    choice = f"For {kind} scores, use one of: {', '.join(suitable)}."
    if all(method.name != name for method in METHODS):
        raise BadData("unknown_method", f"There is no method {name[:64]!r}. {choice}", "method")
    if TRAITS[kind].picks_class:
        advice = "takes one score per row, but got rows of scores. With two classes, send the positive class's column."
    else:
        advice = "takes a row of scores, one per class, but got one score per row."
    raise BadData("wrong_kind", f"{name} {advice} {choice}", "method")
