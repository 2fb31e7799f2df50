from dataclasses import dataclass, replace

import pytest

import batching
from batching.timing import diagnose
from tests.timing.clock import Clock

BATCHES = [[index] for index in range(50)]


@dataclass
class Loader:
    """In virtual time: workers take batches in turn, and run at most two ahead each."""

    clock: Clock
    batches: list
    seconds: object
    num_workers: int

    def __iter__(self):
        workers = self.num_workers
        free, taken = [self.clock() + 500] * workers, []  # starting them takes long
        for number, batch in enumerate(self.batches):
            if workers:
                asked = taken[number - 2 * workers] if number >= 2 * workers else 0
                free[number % workers] = max(free[number % workers], asked) + self.seconds(batch)
                self.clock.now = max(self.clock(), free[number % workers])
            else:
                self.clock.spend(self.seconds(batch))
            taken.append(self.clock())
            yield batch


@dataclass
class Pipeline:
    fetch: float
    prepare: float
    compute: float
    workers: int

    def diagnosis(self, batches=BATCHES, **options):
        """The storage remembers what it has read, as an operating system does."""
        clock, seen = Clock(), set()

        def seconds(batch):
            cold = batch[0] not in seen
            seen.add(batch[0])
            return self.prepare + self.fetch * cold

        def make_loader(batches):
            return Loader(clock, batches, seconds, self.workers)

        return diagnose(
            lambda _: clock.spend(self.compute), make_loader, batches, clock=clock, **options
        )


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize(
    ("delays", "bottleneck"),
    [((60, 6, 10), "fetch"), ((6, 60, 10), "prepare"), ((9, 3, 20), "compute")],
)
def test_finds_the_delays_and_predicts_changes(delays, bottleneck, workers):
    pipeline = Pipeline(*delays, workers)
    found = pipeline.diagnosis()
    assert (found.fetch, found.prepare, found.ready) == pytest.approx(delays)
    assert found.ready + found.prepare_stall + found.fetch_stall == pytest.approx(found.cold)
    assert str(found).startswith(f"bottleneck: {bottleneck}\n")
    for option, change in [
        ({}, {}),
        ({"workers": 4}, {"workers": 4}),
        ({"cache_share": 0.75}, {"fetch": pipeline.fetch / 4}),
        ({"speedup": 10}, {"compute": pipeline.compute / 10}),
    ]:
        assert found.predict(**option) == pytest.approx(
            replace(pipeline, **change).diagnosis().cold
        )


def test_a_second_loader_stands_for_cached_data():
    clock = Clock()
    found = diagnose(
        lambda _: clock.spend(1),
        lambda batches: Loader(clock, batches, lambda _: 7, 0),
        BATCHES,
        make_cached=lambda batches: Loader(clock, batches, lambda _: 2, 0),
        clock=clock,
    )
    assert (found.fetch_stall, found.prepare_stall) == (5, 2)


def test_a_sampler_does_not_move():
    sampler = batching.SortedBatchSampler(range(1, 100), batch_size=2)
    assert Pipeline(3, 2, 1, 0).diagnosis(sampler, steps=4).cold == 6
    assert sampler.epoch == 0


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="at least 16 batches, and steps=8"):
        Pipeline(1, 1, 1, 4).diagnosis(steps=7)
    with pytest.raises(ValueError, match="at least 4 batches"):
        Pipeline(1, 1, 1, 0).diagnosis([])
    with pytest.raises(ValueError, match="cache_share is a share"):
        Pipeline(1, 1, 1, 0).diagnosis().predict(cache_share=35)
