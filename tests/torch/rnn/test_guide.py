"""The examples of the guide to recurrent networks."""

import pytest

from tests.support import run_examples
from tests.torch.rnn.support import torch


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_truncated_bptt_ends_in_the_state_of_the_whole_items():
    names = run_examples("docs/guides/recurrent.md", until="MXNet")
    packed = names["pack_padded_sequence"](names["batch"], names["batch_lengths"], True, False)
    torch.testing.assert_close(names["state"], names["gru"](packed)[1])
