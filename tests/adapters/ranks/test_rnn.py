"""`run_rnn` in a model whose gradients the ranks share."""

import copy
import logging

import pytest

from tests.adapters.support import RANK, WORLD
from tests.support import need

torch = need("torch")
from tests.torch.rnn.support import Model, padded  # noqa: E402

pytestmark = pytest.mark.skipif(WORLD == 1, reason="runs within the two-process test")


def sharded(model, *, layer_too):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (WORLD,))
    if layer_too:
        fully_shard(model.rnn, mesh=mesh)
    return fully_shard(model, mesh=mesh)


WRAPPERS = {
    "DDP": (torch.nn.parallel.DistributedDataParallel, "fast path"),
    "FSDP2": (lambda model: sharded(model, layer_too=False), "fast path"),
    "FSDP2 on the layer": (lambda model: sharded(model, layer_too=True), "slow path"),
}


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_ranks_get_the_mean_gradient_whatever_their_lengths(wrapper, kind, caplog):
    caplog.set_level(logging.DEBUG, "batching.rnn")
    torch.manual_seed(0)
    plain = Model(kind)
    wrap, path = WRAPPERS[wrapper]
    model = wrap(copy.deepcopy(plain))
    for step in ([33, 5, 9, 2], [3, 2]), ([0, 0], [8, 40, 0, 7]):
        batches = [padded(lengths) for lengths in step]
        model(*batches[RANK])[0].sum().backward()
        assert path in caplog.records[-1].getMessage()
        for batch in batches:
            (plain(*batch)[0].sum() / WORLD).backward()
    for ours, expected in zip(model.parameters(), plain.parameters(), strict=True):
        gradient = ours.grad if wrapper == "DDP" else ours.grad.full_tensor()
        torch.testing.assert_close(gradient, expected.grad, rtol=0, atol=1e-10)
