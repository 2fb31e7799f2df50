"""`run_by_length` on ranks that make different numbers of calls."""

import copy

import pytest

from tests.adapters.support import RANK, WORLD
from tests.support import need

torch = need("torch")
from batching.torch import run_by_length  # noqa: E402
from benchmarks.encoders import padding_of  # noqa: E402
from tests.torch.test_by_length import LENGTHS, MODELS, padded, real_frames  # noqa: E402

pytestmark = pytest.mark.skipif(WORLD == 1, reason="runs within the two-process test")


class ByLength(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, batch, lengths):
        return run_by_length(self.encoder, batch, lengths)


class Bert(torch.nn.Module):
    def __init__(self):
        super().__init__()
        transformers = need("transformers")
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=50, intermediate_size=8, **sizes)
        self.bert = transformers.BertModel(config, add_pooling_layer=False).eval()

    def forward(self, batch, lengths):
        ids = (batch[..., 0].abs() * 9).long()
        return self.bert(ids, attention_mask=~padding_of(ids, lengths)).last_hidden_state


ENCODERS = MODELS | {"BERT": Bert}


def sharded(model):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model, mesh=init_device_mesh("cpu", (WORLD,)))


WRAPPERS = {"DDP": torch.nn.parallel.DistributedDataParallel, "FSDP2": sharded}


def loss(model, batch, lengths):
    return real_frames(model(batch, lengths), lengths).sin().sum()


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_ranks_get_the_mean_gradient_of_the_plain_calls(wrapper, name):
    torch.manual_seed(0)
    plain = ENCODERS[name]().double()
    model = WRAPPERS[wrapper](ByLength(copy.deepcopy(plain)))
    for step in (LENGTHS, (8, 9)), ((5, 5), (3, 200, 7)):
        batches = [padded(lengths) for lengths in step]
        loss(model, *batches[RANK]).backward()
        for batch in batches:
            (loss(plain, *batch) / WORLD).backward()
    for ours, expected in zip(model.parameters(), plain.parameters(), strict=True):
        gradient = ours.grad if wrapper == "DDP" else ours.grad.full_tensor()
        torch.testing.assert_close(gradient, expected.grad, rtol=0, atol=1e-9)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_module_that_communicates_is_refused_on_every_rank(wrapper):
    model = WRAPPERS[wrapper](MODELS["strided"]().double())
    for module in model, lambda *batch: model(*batch):
        with pytest.raises(ValueError, match="would hang"):
            run_by_length(module, *padded([LENGTHS, (8, 9)][RANK]))
