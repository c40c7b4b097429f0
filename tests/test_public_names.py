"""The package's public surface: what it is, that it is documented, and that its examples run."""

import doctest
import inspect
from importlib.resources import files

import pytest

import calibrd
from calibrd.sklearn import CalibratedClassifier

FUNCTIONS = ["adjust", "backtest", "compare", "evaluate", "fit", "load"]
CLASSES = ["Backtest", "Calibrator", "Client", "Report"]
ERRORS = ["BadData", "Conflict", "Forbidden", "NotFound", "Problem", "TimedOut", "TooLarge", "Unauthorized"]
ERRORS += ["Unavailable", "UnknownFormat", "Unreachable"]
PUBLIC = {name: getattr(calibrd, name) for name in calibrd.__all__} | {"CalibratedClassifier": CalibratedClassifier}


def test_the_public_names_are_these_and_their_types_ship():
    assert sorted(calibrd.__all__) == sorted(FUNCTIONS + CLASSES + ERRORS)
    assert all(issubclass(PUBLIC[name], calibrd.Problem) for name in ERRORS)
    assert files(calibrd).joinpath("py.typed").is_file()


@pytest.mark.parametrize("name", PUBLIC)
def test_each_has_a_docstring_whose_example_runs(name, sqlite_server, monkeypatch):
    monkeypatch.setenv("CALIBRD_URL", sqlite_server.url)
    public = PUBLIC[name]
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(public):
        runner.run(example)
    assert runner.failures == 0
    assert runner.tries > 0 or (name in ERRORS and public.__doc__)  # `Problem` has the example for its kinds
    if inspect.isfunction(public):
        assert [
            parameter for parameter in inspect.signature(public).parameters if parameter not in public.__doc__
        ] == []
    methods = [method for key, method in vars(public).items() if inspect.isfunction(method) and key[0] != "_"]
    assert [method.__name__ for method in methods if not method.__doc__] == []
