import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batching
from batching.timing import find_budget
from batching.timing.budget import worst_batches
from batching.timing.memory import process_peak
from tests.support import need
from tests.timing import steps

FORK = {"start_method": "fork"}


@pytest.mark.slow
def test_finds_the_budget_that_fills_a_fresh_process():
    lengths = [5, 10, 20] * 20
    ballast = b"x" * (200 << 20)  # this process's memory must not count
    idle = process_peak(len, [[0]], 1e12, "spawn")
    assert idle < len(ballast)
    limit = idle + (90 << 20)  # clear of the batches of 80 and 100 MiB, as the idle size varies
    found = find_budget(steps.Hungry(lengths), lengths, limit, precision=0.5)
    assert 100 / 1.5 <= found.budget < 100 <= found.too_large <= 1.5 * found.budget
    assert idle + (60 << 20) < found.peak <= limit


@pytest.mark.parametrize("step", [steps.killed_beyond_two, steps.refused_beyond_two])
def test_running_out_of_memory_means_too_large(step):
    found = find_budget(step, [1] * 9, 1e12, precision=0.1, **FORK)
    assert 3 / 1.1 <= found.budget < 3 <= found.too_large


@pytest.mark.slow
@pytest.mark.parametrize(
    "message",
    [
        "DefaultCPUAllocator: can't allocate memory",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a ...",
    ],
)
def test_many_short_items_can_be_the_limit(message):
    def step(batch):
        if len(batch) > 30:
            raise RuntimeError(message)

    assert 31 / 1.05 <= find_budget(step, [1] * 99 + [10] * 9, 1e12, **FORK).budget < 31


def test_stops_at_the_largest_possible_batch():
    found = find_budget(len, [1, 2, 3] * 9, 1e12, batch_size=5, **FORK)
    assert (found.budget, found.too_large) == (15, None)


@given(
    st.lists(st.floats(0, 50), min_size=1, max_size=60).filter(any),
    st.floats(1, 30),
    st.integers(1, 60),
)
def test_no_sampler_makes_a_fuller_or_longer_batch(lengths, factor, batch_size):
    lengths = np.array(lengths)
    budget, most = factor * lengths.max(), min(batch_size, len(lengths))
    worst = worst_batches(lengths, budget, most)
    assert all(0 < len(set(batch)) == len(batch) <= most for batch in worst)
    assert batching.measure(lengths, worst).largest <= budget
    assert lengths[worst[0]].max() == lengths.max()
    for spec in "random", "sorted":
        for batch in batching.create(spec, lengths, budget=budget, batch_size=batch_size):
            assert len(batch) <= len(worst[-1])
            assert lengths[batch].max() < lengths.max() or len(batch) <= len(worst[0])


@pytest.mark.parametrize(
    ("step", "options", "error", "message"),
    [
        (steps.broken, FORK, RuntimeError, r"(?s)longest being item 1.*no such feature"),
        (steps.quits, FORK, RuntimeError, "status 3"),
        (lambda batch: None, {}, TypeError, "does not pickle"),
        (len, {"max_bytes": 1000, **FORK}, ValueError, "even a budget of 2"),
        (len, {"device": "mps"}, ValueError, "CPU or a CUDA"),
        (len, {"lengths": [[1, 2]]}, ValueError, "one length an item"),
        (None, {}, TypeError, "step must be"),
    ],
)
def test_failures_name_their_cause(step, options, error, message):
    with pytest.raises(error, match=message):
        find_budget(step, **{"lengths": [1, 2], "max_bytes": 1e12, **options})


def test_a_missing_gpu_is_named():
    if need("torch").cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(ValueError, match="no CUDA device"):
        find_budget(len, [1], 1e9, device="cuda")


def test_a_transducers_limit_is_found_on_both_columns():
    random = np.random.RandomState(0)
    rows = random.randint(5, 50, (300, 2))

    def step(batch):
        if len(batch) * rows[batch].max(axis=0).prod() > 20_000:
            raise MemoryError

    found = find_budget(step, rows, 1e12, item_cost=np.multiply, **FORK)
    assert found.budget == pytest.approx(20_000, rel=0.06)
