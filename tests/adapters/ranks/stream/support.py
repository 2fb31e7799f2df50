"""A stream of which rank 1 has far less than rank 0, and the training that it should give."""

from functools import partial
from itertools import zip_longest

from tests.adapters.model import Model, torch
from tests.adapters.support import ITEMS, LENGTHS, RANK, WORLD

from batching.torch import BatchedStream, pad_collate  # isort: skip

SHARES = [range(40), range(50, 62)]


def share(items, rank, epoch):
    return [items[index + epoch] for index in SHARES[rank]]


def new_stream(items=ITEMS, length=lambda item: len(item[0]), rank=RANK, **options):
    options = {"strategy": "alternated", "budget": 170, "buffer_size": 15} | options
    return BatchedStream(partial(share, items, rank), length, sharded=True, **options)


def batches_of(rank, epoch):
    """From a stream that no adapter has touched."""
    stream = BatchedStream(
        share(range(len(LENGTHS)), rank, epoch),
        LENGTHS.__getitem__,
        **{"strategy": "alternated", "budget": 170, "buffer_size": 15},
        **{"sharded": True, "rank": rank, "world_size": WORLD},
    )
    stream.set_epoch(epoch)
    return list(stream)


def steps(accumulate=1, epochs=3):
    """For each optimiser step, the items of all ranks."""
    found = []
    for epoch in range(epochs):
        rounds = list(zip_longest(*(batches_of(r, epoch) for r in range(WORLD)), fillvalue=[]))
        for start in range(0, len(rounds), accumulate):
            found.append(
                [i for each in rounds[start : start + accumulate] for b in each for i in b]
            )
    return found


def reference(accumulate=1, count=None):
    """The weights of one process that trains on each step's items as one batch."""
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in steps(accumulate)[:count]:
        model(*pad_collate([ITEMS[index] for index in step])).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.weight
