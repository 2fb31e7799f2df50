"""Opens the loaders that releases up to d3513e8 pickled attribute by attribute.

Their private classes open as inert records. The loader is then constructed anew from the arguments
that those records hold. Its position lies in its sampler or stream, and its meter starts over.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

Fields = dict[str, Any]

# The attributes that the constructors replace. Any other attribute is a subclass's, and stays.
_OLD_ATTRIBUTES = frozenset(
    """
    group indices worker_init_fn gradient_state end_of_dataloader remainder _version _batches _host
    _turns _warned_of_repeats _new_limits _counts _weights _meter _size_check _compared _uneven
    _upcoming _loaded _options _accumulate _count _warned _workers _start _restored _started _pass
    _trainer _package _trains _loop _lag _first _drawn _accelerator _data_ranks _device _share
    _non_blocking _skip_bad
    """.split()  # noqa: SIM905
)
# Private classes that those pickles name in modules that still exist. The others are in `MOVED`.
_OLD_CLASSES = {
    "lhotse": ("_CutFetcher", "_CutSets", "_PlannedCuts", "_Unloaded"),
    "lightning.reduction": ("_ExactMeans",),
    "lightning.sampler": ("SamplerHost",),
    "mxnet.loader": ("_OneKeyABatch",),
    "torch.fetch": ("DirectLoader", "TorchFetcher", "WorkerStart", "unchanged"),
    "torch.resident": ("_WithShapes",),
    "torch.stateful": ("_Positioned", "_StatefulFetcher"),
    "torch.stream.batches": ("StreamedBatches",),
    "torch.stream.meter": ("StreamMeter",),
}
_DATA_LOADER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
    "collate_fn",
)


class Inert:
    """Stands in for a private class or function that is gone, and keeps what was pickled."""

    args: tuple[Any, ...] = ()

    def __init__(self, *args: Any) -> None:
        self.args = args


def add_old_classes() -> None:
    """Let a pickle find those of `_OLD_CLASSES` that are gone. Call it before a loader's state."""
    for path, names in _OLD_CLASSES.items():
        if module := sys.modules.get(f"batching.{path}"):
            for name in names:
                vars(module).setdefault(name, Inert)


def rebuild(loader: Any, fields: Fields) -> None:
    """Construct a loader from the attributes in a pickle of version 1 or 2."""
    known = _in_one_dict(fields)
    if "_trainer" in known or "_accelerator" in known or "_share" in known:
        # A trainer refers back to its loader, so it may be unpickled only after the loader.
        _on_first_use(loader, partial(_construct, loader, fields))
    else:
        _construct(loader, fields)


def rebuild_stream(stream: Any, fields: Fields, epochs: Any) -> None:
    """Give a stream of eb63501, which counted its passes in a tensor, today's ``epochs``."""
    counters = fields.pop("_epochs")
    del fields["_inherited"]
    vars(stream).update(fields, _epochs=epochs, _latest=None, _loaded=None)
    epochs.select(int(counters[0, 0]))


def _in_one_dict(fields: Fields) -> Fields:
    """Version 2 kept most arguments in two helpers. Version 1 had them in the loader itself."""
    if "_batches" not in fields:
        return fields
    batches, host = vars(fields["_batches"]), vars(fields["_host"])
    renamed = {"_loaded": "loaded", "_upcoming": "upcoming", "_options": "options"}
    renamed |= {"_trainer": "trainer", "_position": "restored"}
    helpers = batches | host
    found = {name: helpers[old] for name, old in renamed.items() if old in helpers}
    return helpers | found | {"_restored": host.get("_restored")} | fields


def _construct(loader: Any, fields: Fields) -> None:
    known = _in_one_dict(fields)
    bases = type(loader).__mro__
    ours: Any = next(each for each in bases if each.__module__.startswith("batching."))
    if "provide_data" in known:
        _construct_bucket_iter(ours, loader, known)
    elif "store" in known:
        ours.__init__(loader, known["store"], known["sampler"], **_shared_options(known))
    elif "_has_loader" in known:
        _construct_cut_sampler(ours, loader, known)
    elif ours.__module__.startswith("batching.lhotse"):
        options = _torch_options(known["_loaded"]) | {"skip_bad": known.get("_skip_bad", 0)}
        ours.__init__(loader, known["dataset"], known["sampler"], **options)
    elif ours.__module__.startswith("batching.mxnet"):
        options = _gluon_options(known["_loaded"]) | _shared_options(known)
        ours.__init__(loader, known["dataset"], known["sampler"], **options)
    else:
        _construct_torch_loader(ours, loader, known)
    for name in fields.keys() - _OLD_ATTRIBUTES - vars(loader).keys():
        vars(loader)[name] = fields[name]


def _construct_torch_loader(ours: type[Any], loader: Any, known: Fields) -> None:
    options = _shared_options(known)
    if "sampler" in known:
        options |= _torch_options(known["_loaded"])
    else:
        options |= {"worker_init_fn": known.get("worker_init_fn"), **known["_options"]}
        options |= {"accumulate": known["_accumulate"], "counts": known["_count"]}
    arguments = [known["dataset"], known.get("sampler")]
    if "_trainer" in known:
        arguments.insert(0, known["_trainer"])
    elif "_accelerator" in known:
        arguments.insert(0, known["_accelerator"])
        options["checkpoint"] = False  # the pickled accelerator has this loader registered
    elif "_share" in known:  # eb63501 kept only the accelerator's device
        placed = known["_device"] is not None
        arguments.insert(0, import_module("accelerate").Accelerator(device_placement=placed))
    ours.__init__(loader, *arguments, **options)

    # A state that was loaded, and whose pass had not begun.
    restored = known.get("_restored")
    if "sampler" not in known:
        loader._batches.restored = known.get("_position", restored)
    elif restored and "_trainer" in known:
        loader.load_state_dict(restored)
    elif restored and not known.get("_started"):
        position = known["sampler"].state_dict()
        loader.load_state_dict({"version": 1, "sampler": position, "torchdata": restored})


def _construct_cut_sampler(ours: type[Any], sampler: Any, known: Fields) -> None:
    ours.__init__(sampler, known["dataset"], known["sampler"], **_shared_options(known))
    cut_sets = known.get("_upcoming", known["_loaded"])
    for transform in getattr(cut_sets, "transforms", ()):
        sampler.map(transform)
    sampler.diagnostics = known.get("diagnostics", sampler.diagnostics)


def _construct_bucket_iter(ours: type[Any], iterator: Any, known: Fields) -> None:
    names = ("data_names", "label_names", "pad_to", "pad_value", "dtype")
    options = {name: known[f"_{name}"] for name in names} | _shared_options(known)
    buckets = None if known.get("_shapes") else known["buckets"]
    ours.__init__(iterator, known["dataset"], known["sampler"], buckets, **options)


def _shared_options(known: Fields) -> Fields:
    """The options that several kinds of loader take, where they were given."""
    options = {name: True for name in ("new_limits", "uneven") if known.get(f"_{name}")}
    if known.get("_counts") is not None:
        options["counts"] = known["_counts"]
    # A CutSampler held the limit of the loader that drew from it.
    if "skips" in known and known["skips"].limit and "_has_loader" not in known:
        options["skip_bad"] = known["skips"].limit
    return options


def _torch_options(data_loader: Any) -> Fields:
    options = {name: getattr(data_loader, name) for name in _DATA_LOADER_OPTIONS}
    if "then" in getattr(options["worker_init_fn"], "__dict__", ()):  # version 2
        options["worker_init_fn"] = options["worker_init_fn"].then
        options["collate_fn"] = data_loader.dataset.collate
    collate = options.pop("collate_fn")
    return options | _given_collate("collate_fn", collate)


def _gluon_options(data_loader: Any) -> Fields:
    """A Gluon loader with workers could not be pickled."""
    pickled = vars(data_loader)
    is_version_2 = isinstance(pickled["_dataset"], Inert)
    collate = pickled["_dataset"].collate if is_version_2 else pickled["_batchify_fn"]
    return {"pin_memory": pickled["_pin_memory"]} | _given_collate("batchify_fn", collate)


def _given_collate(option: str, collate: Any) -> Fields:
    """A private collate function was the loader's own, which the constructor fits anew."""
    if isinstance(collate, Inert):
        collate = getattr(collate, "collate", collate)  # 0cf565e wrapped every collate function
    return {} if isinstance(collate, Inert) else {option: collate}


def _on_first_use(loader: Any, construct: Callable[[], None]) -> None:
    kind: Any = type(loader)

    def finish(self: Any, name: str) -> Any:
        self.__class__ = kind
        construct()
        return getattr(self, name)

    members = {"__getattribute__": finish, "__module__": kind.__module__}
    loader.__class__ = type(kind)(kind.__name__, (kind,), members)
