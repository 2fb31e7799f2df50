"""A stream of which rank 1 has far less than rank 0, and the training that it should give."""

from functools import cache, partial
from itertools import zip_longest

from batching.stream.reading import Position
from tests.adapters.model import Model, torch
from tests.adapters.support import ITEMS, LENGTHS, RANK, WORLD

from batching.torch import BatchedStream, pad_collate  # isort: skip

SHARES = [range(40), range(50, 62)]


def share(items, rank, epoch):
    return [items[index + epoch] for index in SHARES[rank]]


def new_stream(items=ITEMS, length=lambda item: len(item[0]), rank=RANK, **options):
    options = {"strategy": "alternated:spread=false", "budget": 170, "buffer_size": 15} | options
    return BatchedStream(partial(share, items, rank), length, sharded=True, **options)


def plain_stream(rank, epoch):
    """A stream of the items' indices that no adapter has touched."""
    return BatchedStream(
        share(range(len(LENGTHS)), rank, epoch),
        LENGTHS.__getitem__,
        **{"strategy": "alternated:spread=false", "budget": 170, "buffer_size": 15},
        **{"sharded": True, "rank": rank, "world_size": WORLD},
    )


def batches_of(rank, epoch):
    stream = plain_stream(rank, epoch)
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


def item_weights(accumulate=1, epochs=3):
    """For each step of `steps`, the factor of each round's summed loss, and the round's items."""
    previous = None
    for epoch in range(epochs):
        shares = [batches_of(rank, epoch) for rank in range(WORLD)]
        items = batches = 0
        rounds = []
        for number, given in enumerate(zip_longest(*shares, fillvalue=[])):
            for rank in range(WORLD):
                new_items, new_batches = planned(rank, epoch).get(number, (0, 0))
                items += new_items
                batches += new_batches
            mean = previous or items / batches
            rounds.append((1 / (mean * accumulate * WORLD), [i for b in given for i in b]))
        previous = items / batches
        for start in range(0, len(rounds), accumulate):
            yield rounds[start : start + accumulate]


@cache
def planned(rank, epoch):
    """By the number of a buffer's first batch, the buffer's items and batches."""
    batches = plain_stream(rank, epoch)._read(epoch, Position())
    return {
        number: (sum(map(len, batch.buffer)), len(batch.buffer))
        for number, batch in enumerate(batches)
        if batch.buffer
    }


def reference(accumulate=1, count=None):
    """The weights of one process that sums each step's losses over the stream's mean count."""
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in list(item_weights(accumulate))[:count]:
        for factor, items in step:
            mean_loss = model(*pad_collate([ITEMS[index] for index in items]))
            (factor * len(items) * mean_loss).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.weight
