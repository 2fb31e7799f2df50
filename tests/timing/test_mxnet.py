import time

import numpy as np
import pytest

from batching.timing import StallMeter, calibrate, diagnose, predict_epoch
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


def test_the_tools_wait_for_mxnets_engine_unasked():
    mx = need("mxnet")
    finished = []

    class Slow(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            time.sleep(0.002)
            finished.append(True)

    @mx.operator.register("slow")
    class SlowProperties(mx.operator.CustomOpProp):
        def create_operator(self, context, shapes, types):
            return Slow()

    def step(batch):
        mx.nd.Custom(mx.nd.ones(1), op_type="slow")

    def clock():
        """Each step that the engine has finished takes a second."""
        return float(len(finished))

    lengths = np.arange(1, 9)
    cost = calibrate(step, lengths, batch_size=2, shapes=4, repeats=1, clock=clock)
    assert predict_epoch(cost, lengths, [[0, 1]]).seconds == pytest.approx(1)
    assert diagnose(step, list, [[0]] * 8, clock=clock).ready == 1
    meter = StallMeter(range(3), clock=clock)
    for batch in meter:
        step(batch)
    assert meter.result().computing_data == 3
