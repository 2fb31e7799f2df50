"""A plain loop with `StepBatchSampler` gives the same weights on any ranks and accumulation."""

import contextlib

import pytest

import batching
from tests.adapters.support import ITEMS, LENGTHS, WORLD
from tests.support import need

pytestmark = pytest.mark.filterwarnings("ignore:on one rank")
torch = need("torch")
from batching.torch import Loader  # noqa: E402


def train(ranks, accumulate, saved=None, steps=None):
    """Until the end of two epochs, or for some steps; with one rank, each process does it all."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1)
    bare = torch.nn.Sequential(*layers).double()
    optimizer = torch.optim.SGD(bare.parameters(), lr=0.05, momentum=0.9)
    sampler = batching.StepBatchSampler(LENGTHS, 16, accumulate, world_size=ranks)
    loader = Loader(ITEMS, sampler, counts=LENGTHS, new_limits=True)
    for part, state in zip((bare, optimizer, loader), saved or (), strict=False):
        part.load_state_dict(state)
    model = torch.nn.parallel.DistributedDataParallel(bare) if ranks > 1 else bare
    batches = (batch for _ in range(loader.epoch, 2) for batch in loader)
    for (x, index), (lengths, _) in batches:
        with model.no_sync() if ranks > 1 and not loader.ends_step else contextlib.nullcontext():
            errors = (model(x.double())[..., 0] - index[:, None] % 3) ** 2
            (loader.weight * errors[torch.arange(x.shape[1]) < lengths[:, None]].mean()).backward()
        if loader.ends_step:
            optimizer.step()
            optimizer.zero_grad()
            if steps and not (steps := steps - 1):
                break
    return [part.state_dict() for part in (bare, optimizer, loader)]


@pytest.mark.parametrize(
    "stretches",
    [[(1, 4)], [(WORLD, 1)], [(WORLD, 3)], [(WORLD, 2), (1, 3)], [(1, 1), (WORLD, 2)]],
)
def test_the_weights_do_not_depend_on_the_hardware(stretches):
    saved = train(*stretches[0], steps=8) if stretches[1:] else None
    whole, ours, early = train(1, 1)[0], train(*stretches[-1], saved)[0], train(1, 1, steps=11)[0]
    for name, weights in whole.items():
        assert (ours[name] - weights).abs().max() < 1e-9 < (early[name] - weights).abs().max()
