"""Does the Trainer accept packed rows for just those causal language models that get them right?

python -m benchmarks.leak_survey [MODEL_TYPE ...]

Each model that Transformers can build small gets random weights. It is sound if in float64 its
logits for packed items are those for each item alone. The Trainer judges it in three precisions.
"""

from __future__ import annotations

import argparse
import copy
import tempfile
import warnings
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import batching
from batching.transformers import Trainer, pack_collate

from .tables import print_table

LENGTHS = [9, 7, 6, 10, 5, 8]
ITEMS = [{"input_ids": np.random.RandomState(n).randint(3, 60, n).tolist()} for n in LENGTHS]
ROW, ROWS = 24, 2
PRECISIONS = (torch.float32, torch.bfloat16, torch.float16)
SOUND_BELOW = 1e-5  # of the largest logit; many models keep their norms in float32
MOST_PARAMETERS = 20_000_000
LAYERS = 4  # enough for hybrids to have each kind

# Each size, and the names that configurations have for it.
_SIZES = {
    128: "vocab_size vocab_size_per_layer_input",
    32: """hidden_size d_model n_embd emb_dim embed_dim embedding_size word_embed_proj_dim
        intermediate_size ffn_dim decoder_ffn_dim encoder_ffn_dim d_ff dff d_inner n_inner
        ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size lru_width
        shared_intermediate_size intermediate_size_mlp expert_ffn_hidden_size dim_ff
        attention_hidden_size moe_shared_expert_intermediate_size dense_intermediate_size
        shared_experts_intermediate_size mlp_only_intermediate_size
        input_embedding_size output_embedding_size mlp_intermediate_size""",
    16: """head_dim d_head v_head_dim kv_channels kv_lora_rank q_lora_rank linear_key_head_dim
        linear_value_head_dim global_head_dim index_head_dim swa_head_dim dim_head o_lora_rank
        hidden_size_per_layer_input qk_head_dim linear_head_dim""",
    8: """qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state state_size ssm_state_size
        chunk_size mamba_chunk_size""",
    LAYERS: """num_hidden_layers num_layers n_layer n_layers decoder_layers encoder_layers
        num_local_experts num_experts n_routed_experts moe_num_experts zero_expert_num""",
    2: """num_attention_heads num_key_value_heads n_head n_heads num_heads decoder_attention_heads
        encoder_attention_heads num_experts_per_tok moe_topk moe_k linear_num_key_heads
        linear_num_value_heads index_n_heads swa_num_attention_heads swa_num_key_value_heads
        attention_heads linear_num_heads o_groups""",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    0: "num_kv_shared_layers",
}
SIZES = {name: size for size, names in _SIZES.items() for name in names.split()}
# Where a model has one, it is made shorter than the items, as it may be in long rows.
WINDOWS = {"sliding_window", "window_size", "attention_chunk_size", "floor_scale"}
WINDOWS |= {"index_topk", "index_block_size", "keep_window_size"}  # of sparse attention
WINDOW = 4
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16}
_LATENT = {"head_dim": 8}
_ZAMBA = {"attention_hidden_size": 64, "attention_head_dim": 32}
_INDEXER = {
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 4,
    "indexer_compress_ratio": 2,
}
# What the general sizes do not settle.
SPECIAL: dict[str, dict[str, Any]] = {
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "codegen": {"n_head": 4},
    "dots1": {"n_shared_experts": 1},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 64},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": _MAMBA,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {"num_experts_per_token": 2},
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_attention_heads": 4},
    "minimax_m3_vl_text": {
        "layer_types": ["full_attention", "indexed_attention"] * 2,
        "index_topk_blocks": 2,
    },
    "nemotron_h": {"mamba_num_heads": 4, "mamba_head_dim": 16},
    "qwen4_exp": _INDEXER,
    "qwen4_exp_text": _INDEXER,
    "reformer": {"axial_pos_embds": False},
    "xmod": {"default_language": "en_XX"},
    "zamba": _ZAMBA,
    "zamba2": _ZAMBA,
    "zaya": {"num_experts_per_tok": 1},
}


def shrunk(config: Any, special: dict[str, Any]) -> Any:
    """A configuration like this one, with small sizes."""
    fields = config.to_dict()
    layers = getattr(config, "num_hidden_layers", None)
    options = {}
    for name, value in fields.items():
        inner = getattr(config, name, None) if isinstance(value, dict) else None
        if isinstance(inner, transformers.PretrainedConfig):
            options[name] = shrunk(inner, special).to_dict()
        elif name in SIZES and not isinstance(value, list):
            options[name] = SIZES[name]
        elif name in WINDOWS and isinstance(value, int):
            options[name] = WINDOW
        elif name.endswith("token_id") and isinstance(value, int | list):
            is_small = isinstance(value, int) and value < 3
            options[name] = value if is_small else 100 + len(options) % 20
        elif isinstance(value, list) and len(value) == layers:
            kinds = list({str(each): each for each in value}.values())
            options[name] = (kinds * LAYERS)[:LAYERS]
    if "qk_rope_head_dim" in fields and "head_dim" in fields:
        options |= _LATENT
    if "is_decoder" in fields:
        options["is_decoder"] = True
    return type(config)(**options | {name: special[name] for name in special.keys() & fields})


def small_model(kind: str) -> Any:
    config = shrunk(transformers.AutoConfig.for_model(kind), SPECIAL.get(kind, {}))
    with torch.device("meta"):
        size = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    if size > MOST_PARAMETERS:
        raise ValueError(f"it still has {size:,} parameters")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    # As after training: no gate is still shut, and no path is faint.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def error_of_packing(model: Any) -> float:
    """How far packed logits are from those of single items, as a share of the largest."""
    model = copy.deepcopy(model).double().eval()
    with suppress(AttributeError, ValueError):
        model.set_experts_implementation("eager")  # the grouped product has no float64
    with torch.no_grad():
        ids = [torch.tensor([item["input_ids"]]) for item in ITEMS]
        alone = torch.cat([model(input_ids=each, use_cache=False).logits[0] for each in ids])
        batch = pack_collate(ITEMS, row_length=ROW, rows=ROWS)
        del batch["labels"]
        packed = model(**batch).logits[batch["input_ids"] > 0]
    return float((packed - alone).abs().max() / alone.abs().max())


def is_accepted(model: Any, dtype: torch.dtype) -> bool:
    sampler = batching.PackedBatchSampler(LENGTHS, budget=ROWS * ROW, row_length=ROW)
    with tempfile.TemporaryDirectory() as folder:
        args = transformers.TrainingArguments(folder, use_cpu=True, report_to=[])
        model = copy.deepcopy(model).to(dtype)
        trainer = Trainer(model, args, train_dataset=ITEMS, batch_sampler=sampler)
        try:
            trainer.get_train_dataloader()
        except ValueError as error:
            if "AutoBatchSampler" in str(error):
                return False
            raise
    return True


def outcome(kind: str) -> tuple[str, str]:
    """What became of one model, and the details."""
    try:
        model = small_model(kind)
        error = error_of_packing(model)
    except Exception as failure:
        return "not built or run", repr(failure)[:150]
    verdicts, details = set(), f"{error:.0e}"
    for dtype in PRECISIONS:
        try:
            verdicts.add(is_accepted(model, dtype))
        except Exception as failure:
            details += f"; {dtype}: {failure!r:.100}"
    is_sound = error < SOUND_BELOW
    if not verdicts:
        return "fails in training", details
    if verdicts != {is_sound}:
        return "sound, but refused" if is_sound else "wrong, but accepted", f"{details} {verdicts}"
    return "sound and accepted" if is_sound else "wrong and refused", details


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES))
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    found = defaultdict(list)
    for kind in parser.parse_args().kinds:
        result, details = outcome(kind)
        found[result].append(kind)
        print(f"{kind}: {result} ({details})", flush=True)
    rows = [(result, len(kinds), ", ".join(kinds)) for result, kinds in sorted(found.items())]
    print_table(f"Transformers {transformers.__version__}", ["Outcome", "Models", "Which"], rows)


if __name__ == "__main__":
    main()
