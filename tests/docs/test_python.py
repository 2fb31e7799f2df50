"""The manual's Python examples. Those that need a trainer or MXNet run in that adapter's tests."""

import doctest
import json
from pathlib import Path

import numpy as np
import pytest

from tests.adapters.support import torchrun
from tests.corpora.trees import librispeech_tree
from tests.support import PAGES, ROOT, blocks, examples_by_heading, need, page_text, run_examples

pytestmark = pytest.mark.slow
no_warning = pytest.mark.filterwarnings("error::UserWarning")
PLAIN = ["docs/choosing.md", "docs/guides/mixing.md", "docs/reference/promises.md"]
PLAIN += ["docs/guides/packing.md", "CONTRIBUTING.md"]
BY_HEADING = ["docs/guides/trainers.md", "docs/guides/transformers.md", "docs/guides/streams.md"]


@no_warning
@pytest.mark.parametrize("page", PLAIN)
def test_a_page_runs_as_pasted(page):
    need("torch")
    assert len(run_examples(page, __name__="__main__")["sampler"])


@no_warning
def test_the_readme_prints_what_it_says(capsys):
    need("torch")
    names = run_examples("README.md")
    assert f"# {capsys.readouterr().out.partition(' of ')[0]} ..." in page_text("README.md")
    assert sum(int(sizes.sum()) for _, sizes in names["loader"]) == sum(map(len, names["dataset"]))


@no_warning
def test_training():
    need("torch")
    names = run_examples("docs/guides/training.md", until="MXNet")
    assert len(names["outputs"]) == len(names["dataset"])


def test_comparing():
    need("torch")
    librispeech_tree("path/to/LibriSpeech")
    paddings = run_examples("docs/guides/compare.md")["paddings"]
    assert paddings["auto"] <= 0.05 < 0.4 < paddings["today"]


@no_warning
def test_the_distributed_script_gives_the_same_steps_on_one_process_and_on_two(tmp_path):
    need("torch")
    page = "docs/guides/distributed.md"
    assert run_examples(page)["loader"].epoch == 3
    alone = run_examples(page, until="Full batches")["model"].weight.tolist()
    setup, steps, *rest = blocks(page_text(page))
    enter = f"import os; os.chdir({str(tmp_path)!r})"  # where one process left its checkpoint
    show = "if rank == 0: open('weights', 'w').write(str(model.weight.tolist()))"
    Path("script.py").write_text("\n".join([enter, setup, steps, show, *rest]))
    done = torchrun(str(tmp_path / "script.py"))
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(Path("weights").read_text()), alone, atol=1e-6)


def test_performance():
    need("torch"), need("lmdb")
    lengths = np.random.RandomState(0).randint(20, 80, 16)
    found = run_examples(
        "docs/guides/performance.md",
        __name__="__main__",
        lengths=lengths,
        dataset=[np.ones((length, 4), np.float32) for length in lengths],
        train_step=lambda batch: batch[0].square().sum(),
        step_on_indices=len,
        device="cpu",
        labels=[[1, 2], [3]] * 8,
    )
    assert found["meter"].result().steps > 0 and found["epoch"].simulated
    assert found["cached"].usage().share == 1
    assert len(found["targets"]) == len(found["padded"])
    assert found["found"].budget == len(lengths) * lengths.max()


def test_the_recipes_example_takes_steps_that_lower_the_loss():
    need("torch")
    first, second, third = run_examples("recipes/README.md")["losses"]
    assert first > second > third


def test_every_example_is_named_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("*.py"))
    unnamed = [page for page in PAGES if blocks(page_text(page)) and f'"{page}"' not in tests]
    for page in BY_HEADING:
        examples = examples_by_heading(page)
        unnamed += [title for title in examples if examples[title] and f'"{title}"' not in tests]
    assert unnamed == []


def _modules_with_examples():
    paths = (p for p in sorted((ROOT / "batching").rglob("*.py")) if ">>> " in p.read_text("utf-8"))
    return [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]


@pytest.mark.parametrize("name", _modules_with_examples())
def test_docstrings(name):
    result = doctest.testmod(need(name))
    assert result.attempted and not result.failed
