from threadpoolctl import threadpool_info, threadpool_limits

from calibrd.blob import write_blob
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.numerics.threads import one_blas_thread
from tests.binary_data import simulated
from tests.multiclass_data import shifted


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_the_threads_come_back_when_the_last_user_leaves():
    with one_blas_thread():  # loads SciPy's library
        pass
    with threadpool_limits(2):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert blas_threads() == {1}
        assert blas_threads() == {2}


def test_a_fit_gives_the_same_bits_however_many_threads_the_process_has():
    def fits(threads):
        with threadpool_limits(threads):
            results = fit_calibrator(simulated(30_000), "platt", {}), fit_calibrator(shifted(1_800), "auto", {})
        return [(write_blob(result.params), result.validation) for result in results]

    assert fits(1) == fits(2)
