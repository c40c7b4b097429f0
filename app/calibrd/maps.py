"""From a version's plain numbers to the function that maps scores."""

from calibrd.errors import Problem
from calibrd.methods.method import Map, Params
from calibrd.methods.table import find_method

FORMAT = 1  # of the params; raise it when a stored map would be read differently


def load_map(params: Params) -> Map:
    if params["format"] > FORMAT:
        raise Problem("newer_format", "This version was fitted by a later release of calibrd. Upgrade this one.")
    return find_method(params["method"], params["kind"]).load(params, params["score_type"])
