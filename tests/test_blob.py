import io
import pickle

import joblib
import numpy as np
import pytest

from calibrd.blob import checksum, read_blob, write_blob
from calibrd.errors import Problem

PARAMS = {
    "method": "näme",
    "format": 1,
    "slope": np.float64(0.1),
    "flag": True,
    "names": ["a", "b"],
    "matrix": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "codes": np.array([1, -2], dtype=">i8"),
    "empty": np.empty((0, 3)),
}


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "load", [lambda data: read_blob(data, checksum(data)), lambda data: joblib.load(io.BytesIO(data))]
)
def test_our_reader_and_plain_joblib_give_back_the_params(load):
    np.testing.assert_equal(load(write_blob(PARAMS)), PARAMS)


@pytest.mark.parametrize("value", [np.array([np.nan]), float("inf"), np.array(["a"]), {"nested": 1}, None, [0.5, []]])
def test_what_could_not_be_read_is_not_written(value):
    with pytest.raises(ValueError, match="odd"):
        write_blob({"odd": value})


def test_a_changed_byte_is_refused():
    data = write_blob(PARAMS)
    with pytest.raises(Problem, match="checksum"):
        read_blob(data.replace(b"slope", b"slopf"), checksum(data))


def test_a_file_that_asks_for_a_call_runs_nothing(tmp_path):
    call = Calls(open, str(tmp_path / "made"), "w")
    in_array = io.BytesIO()
    joblib.dump({"a": np.array([call], dtype=object)}, in_array)
    objects_from_bytes = pickle.dumps({"a": Calls(np.ndarray, (1,), "O", bytes(8))})
    for data in (pickle.dumps({"a": call}), in_array.getvalue(), objects_from_bytes):
        with pytest.raises(Problem, match="plain numbers"):
            read_blob(data, checksum(data))
    assert not list(tmp_path.iterdir())


def test_a_tiny_file_cannot_claim_gigabytes():
    data = pickle.EMPTY_DICT + pickle.LONG_BINPUT + (2**24).to_bytes(4, "little") + pickle.STOP
    with pytest.raises(Problem, match="plain numbers"):
        read_blob(data, checksum(data))


def test_a_mutated_file_is_refused_or_gives_plain_values():
    random, original, refused = np.random.default_rng(0), np.frombuffer(write_blob(PARAMS), np.uint8), 0
    for _ in range(3_000):
        mutated = original[: random.choice([len(original), random.integers(1, len(original))], p=[0.9, 0.1])].copy()
        mutated[random.integers(len(mutated), size=2)] = random.integers(256, size=2)
        data = mutated.tobytes()
        try:
            params = read_blob(data, checksum(data))
        except Problem:
            refused += 1
        else:
            assert all(type(value) in (str, int, float, bool, list, np.ndarray) for value in params.values())
    assert 1_000 < refused < 3_000
