"""DeepSpeed on the CPU. It is not part of the dev set, so `make test-deepspeed` runs these."""

import pytest

from tests.adapters.model import Model, everyone, torch, two_processes
from tests.adapters.ranks.transformers import tasks
from tests.adapters.support import ITEMS, WORLD, expected, new_sampler
from tests.support import need

accelerate, deepspeed = need("accelerate"), need("deepspeed")
from batching.accelerate import Loader  # noqa: E402
from batching.torch import pad_collate  # noqa: E402
from batching.transformers import Trainer  # noqa: E402

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # optional, and slow to compile
AUTO = dict.fromkeys(["train_micro_batch_size_per_gpu", "train_batch_size"], "auto")


def start_processes():
    """Left to itself, Accelerate starts DeepSpeed on several processes only with GPUs."""
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()
    accelerate.PartialState(cpu=True).distributed_type = accelerate.DistributedType.DEEPSPEED
    deepspeed.init_distributed("gloo")


def new_accelerator(**config):
    start_processes()
    plugin = accelerate.DeepSpeedPlugin(hf_ds_config=AUTO | {"gradient_clipping": 0.0} | config)
    accelerator = accelerate.Accelerator(deepspeed_plugin=plugin)
    assert (accelerator.distributed_type, accelerator.num_processes) == ("DEEPSPEED", WORLD)
    return accelerator


class Single(Model):
    """DeepSpeed trains in float32 at most."""

    def forward(self, batch, lengths):
        self.seen.note(batch[1])
        return ((batch[0] @ self.weight).square().sum(1) / lengths[0]).mean()


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_accelerate_takes_the_accumulation_and_gives_the_gradient_of_the_whole_step(stage):
    config = {"zero_optimization": {"stage": stage}, "gradient_accumulation_steps": 2}
    accelerator, model, reference = new_accelerator(**config), Single().float(), Single().float()
    loader = Loader(accelerator, ITEMS, new_sampler())
    engine, _ = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    for _, batch in zip(range(4), loader, strict=False):
        with accelerator.accumulate(engine):
            accelerator.backward(loader.weight * engine(*batch))
    assert model.seen == expected()[:4]
    plan, optimizer = (
        loader.sampler.plan(0, all_ranks=True),
        torch.optim.SGD([reference.weight], 0.1),
    )
    for step in plan[: 2 * WORLD], plan[2 * WORLD : 4 * WORLD]:
        optimizer.zero_grad()
        reference(*pad_collate([ITEMS[index] for batch in step for index in batch])).backward()
        optimizer.step()
    found = deepspeed.utils.safe_get_full_fp32_param(model.weight)
    torch.testing.assert_close(found, reference.weight.data)


@two_processes
def test_under_autotp_the_processes_of_one_model_get_the_same_batches():
    config = {"zero_optimization": {"stage": 0}, "tensor_parallel": {"autotp_size": 2}}
    loader = Loader(new_accelerator(**config), ITEMS, new_sampler())
    assert everyone([loader.indices for _ in loader]) == [new_sampler().plan(0)] * 2


@two_processes
def test_ulysses_is_refused():
    start_processes()
    plugin = accelerate.DeepSpeedPlugin(hf_ds_config=AUTO | {"zero_optimization": {"stage": 3}})
    config = accelerate.ParallelismConfig(sp_size=2, sp_backend="deepspeed")
    accelerator = accelerate.Accelerator(deepspeed_plugin=plugin, parallelism_config=config)
    with pytest.raises(ValueError, match=r"Ulysses.*cp_size"):
        Loader(accelerator, ITEMS, new_sampler())


@pytest.mark.parametrize("stage", [2, 3])
def test_the_trainer_trains_resumes_and_evaluates(folder, stage):
    def train(output, checkpoint=None, **options):
        options |= {"num_train_epochs": 2, "gradient_accumulation_steps": 4, "max_grad_norm": 0}
        args = tasks.arguments(folder / output, save_strategy="steps", save_steps=1, **options)
        model, data = tasks.model_for("classes").float(), tasks.dataset_for("classes")
        trainer = Trainer(model, args, tasks.collate, data, batch_sampler=new_sampler())
        assert trainer.is_deepspeed_enabled == ("deepspeed" in options)
        trainer.train(checkpoint)
        everyone(None)
        return trainer.predict(data).predictions

    plain = train("plain")
    for checkpoint in None, str(folder / "deepspeed" / "checkpoint-1"):
        start_processes()
        config = {"zero_optimization": {"stage": stage}, "gradient_accumulation_steps": "auto"}
        options = {"use_cpu": False, "accelerator_config": {"use_configured_state": True}}
        found = train("deepspeed", checkpoint, deepspeed=AUTO | config, **options)
        torch.testing.assert_close(found, plain, rtol=0, atol=1e-5)
