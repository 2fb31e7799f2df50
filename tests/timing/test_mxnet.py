import numpy as np

from batching.timing import diagnose
from tests.support import need
from tests.timing.test_stalls import check_against_delays


def test_finds_the_delays_around_a_gluon_loader():
    check_against_delays(need("mxnet").gluon.data.DataLoader, lambda batch: batch.asnumpy())


def test_the_diagnosis_counts_a_gluon_loaders_workers():
    gluon = need("mxnet").gluon

    def make_loader(batches):
        options = {"batch_sampler": batches, "num_workers": 2, "thread_pool": True}
        return gluon.data.DataLoader(np.ones((8, 3), np.float32), **options)

    assert diagnose(len, make_loader, [[index] for index in range(8)]).workers == 2
