"""Other libraries' private names stand in one file for each, and exist in the real library."""

import ast
from datetime import timedelta

import pytest

from tests.adapters.support import loopback
from tests.private_names import borrowed, missing, tree_of
from tests.support import ROOT, need

DATASETS = "stream/sources/datasets.py"
STANDARD = {"_make", "_replace", "_asdict", "_fields", "_getframe", "_exit"}  # Python's own


def defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            yield node.attr


def test_no_other_file_uses_one():
    package = ROOT / "batching"
    paths = [path.relative_to(package).as_posix() for path in package.rglob("*.py")]
    trees = {path: tree_of(path) for path in paths if not path.endswith(("private.py", DATASETS))}
    allowed = STANDARD.union(*map(defined, trees.values()))
    found = {
        f"{path}: {name}"
        for path, tree in trees.items()
        if not path.startswith(("transformers/", "accelerate/"))
        for name in set(borrowed(tree)) - allowed
    }
    assert found == set()


@pytest.mark.slow
def test_pytorch(monkeypatch):
    torch = need("torch")
    dist = torch.distributed
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback()["GLOO_SOCKET_IFNAME"])
    backend = dist.ProcessGroupGloo(dist.HashStore(), 0, 1, timedelta(seconds=10))
    modules = torch.nn.modules
    owners = torch, modules.module, modules.batchnorm, torch.nn.LSTM(1, 1), dist.ProcessGroup
    values = torch.ones(1, requires_grad=True)
    owners += values.mean().grad_fn, torch.nn.functional.mse_loss(values, values).grad_fn
    assert missing("torch/private.py", *owners, backend.options) == set()


@pytest.mark.slow
def test_torchdata():
    loader = need("torchdata.stateful_dataloader").StatefulDataLoader([1])
    assert missing("torch/stream/torchdata_private.py", loader, loader.state_dict()) == set()


@pytest.mark.slow
@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning(package):
    trainer = need(package).Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
    owners = trainer, trainer._checkpoint_connector, need(f"{package}.overrides.distributed")
    assert missing("lightning/private.py", *owners, trainer.fit_loop) == set()
    for loop in trainer.validate_loop, trainer.predict_loop:
        assert hasattr(loop, "_data_fetcher")
    assert need(f"{package}.loops.fetchers")._PrefetchDataFetcher().batches == []


@pytest.mark.slow
def test_datasets():
    datasets = need("datasets")
    stream = datasets.Dataset.from_dict({"a": [1]}).to_iterable_dataset()
    assert missing(DATASETS, stream) == set()
    assert hasattr(datasets.iterable_dataset, "BufferShuffledExamplesIterable")
