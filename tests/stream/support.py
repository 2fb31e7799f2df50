"""A small stream whose items tell their number, and loaders to read it with."""

import json
from operator import itemgetter

from tests.support import need

torch = need("torch")
ITEMS = [{"id": n, "tokens": [1.0 + n % 3] * (1 + n * 7 % 40)} for n in range(400)]
EVERY = list(range(len(ITEMS)))


def token_count(item):
    return len(item["tokens"])


def make(source=ITEMS, **options):
    options = {"budget": 200, "buffer_size": 90} | options
    return need("batching.torch").BatchedStream(source, token_count, **options)


def ids(loader):
    return [list(map(itemgetter("id"), batch)) for batch in loader]


def load(stream, workers=0, kind=torch.utils.data.DataLoader, **options):
    options = {"collate_fn": list} | options
    return kind(stream, batch_size=None, num_workers=workers, **options)


def stateful(stream, workers=0, **options):
    return load(
        stream, workers, need("torchdata.stateful_dataloader").StatefulDataLoader, **options
    )


def stored(state):
    """A state after a trip through JSON, which also shows that it holds only plain values."""
    return json.loads(json.dumps(state))


def check_resuming(new_loader, names=ids, every=1, epochs=2):
    """Save along some epochs, load each state into a new loader, and compare all that follows.

    Returns the epochs' batches.
    """
    loader, whole, states = new_loader(), [[] for _ in range(epochs + 1)], []
    for epoch, batches in enumerate(whole):
        for batch in loader:
            batches += names([batch])
            states.append((epoch, len(batches), stored(loader.state_dict())))
    states = [state for state in states if state[0] < epochs]
    for epoch, done, state in [*states[::every], states[-1]]:
        resumed = new_loader()
        resumed.load_state_dict(state)
        rest, following = whole[epoch][done:], whole[epoch + 1]
        if rest or getattr(resumed, "epoch", epoch) == epoch:  # or it knows that this one is over
            assert names(resumed) == rest, f"after batch {done} of epoch {epoch}"
        assert names(resumed) == following, f"in the epoch after batch {done} of epoch {epoch}"
    return whole
