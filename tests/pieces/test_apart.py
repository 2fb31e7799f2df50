import csv

import numpy as np
import pytest

import batching
from batching import Apart
from tests.core.cases import every_order, fits, flat, quiet, speech
from tests.support import real_lengths, shared

pytestmark = quiet


@pytest.mark.slow
@every_order
@pytest.mark.parametrize(
    "limit", [{"batch_size": 8}, {"batch_size": 8, "drop_last": True}, {"budget": 60}]
)
def test_labels_that_go_with_length_and_fill_every_batch(spec, limit):
    lengths = np.sort(speech(80))
    labels = np.arange(80) // (10 if "batch_size" in limit else 5)
    sampler = batching.create(spec, lengths, using=[Apart(labels)], **limit)
    assert len(sampler) == 10 or "budget" in limit or spec == "bucket"
    for epoch in range(3):
        plan = sampler.plan(epoch)
        assert flat(plan) == list(range(80)) and len(plan) == len(sampler)
        assert all(len(set(labels[b])) == len(b) and fits(lengths[b], limit) for b in plan)


def test_a_label_with_more_items_than_batches_is_refused():
    labels = [*range(69), *[-1] * 11]
    with pytest.raises(ValueError, match="11 items have the label of item 69.*only 10 batches"):
        batching.RandomBatchSampler(speech(80), batch_size=8, using=[Apart(labels)])
    with pytest.raises(ValueError, match="only 5 steps"):
        batching.StepBatchSampler(speech(80), 16, 2, using=[Apart(labels)])


@pytest.mark.filterwarnings("error")
def test_librispeechs_speakers_within_five_percent():
    with open(shared("data/lengths/librispeech-train-clean-100.tsv")) as file:
        speakers = np.array(
            [row["id"].split("-")[0] for row in csv.DictReader(file, delimiter="\t")]
        )
    lengths = real_lengths("librispeech")
    sampler = batching.AutoBatchSampler(lengths, batch_size=32, using=[Apart(speakers)])
    assert len(set(speakers)) == 251 and len(sampler) == 892
    for plan in map(sampler.plan, range(3)):
        assert all(len(set(speakers[batch])) == len(batch) for batch in plan)
        assert 0.04 < batching.measure(lengths, plan).padding <= 0.05
