"""Transcribe a corpus in batches of like length, and print the texts in the corpus's order.

    python examples/transcribe.py AN4_FOLDER --split test > hypotheses.tsv

The default model reads its padding, so a clip's text may depend on the others in its batch.
"""

import argparse
import sys

import jiwer
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

import batching
from batching.torch import pad_collate

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("corpus", help="a folder of audio, or any corpus that read_corpus knows")
parser.add_argument("--split")
parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
parser.add_argument("--budget", type=float, default=24, help="padded seconds in a batch")
parser.add_argument("--every", type=int, default=1, help="take every n-th utterance only")
parser.add_argument("--baseline", choices=["stock", "group_by_length"], help="to compare with")
parser.add_argument("--batch-size", type=int, default=8, help="of the baseline")
options = parser.parse_args()

transformers.set_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
processor = transformers.AutoProcessor.from_pretrained(options.model)
model = transformers.AutoModelForCTC.from_pretrained(options.model).to(device).eval()
corpus = batching.read_corpus(options.corpus, split=options.split, sample_rate=16000)
corpus = corpus.select(range(0, len(corpus), options.every))

if options.baseline:
    order = list(range(len(corpus)))
    if options.baseline == "group_by_length":
        order = get_length_grouped_indices(corpus.lengths.tolist(), options.batch_size)
    batches = torch.utils.data.BatchSampler(order, options.batch_size, drop_last=False)
else:
    budget = batching.Budget(options.budget, allow_oversize=True)
    batches = batching.SortedBatchSampler(corpus.lengths, budget=budget, descending=True)

if len(batches) < len(corpus):
    print(
        "warning: if the model reads its padding, as the default one does, some texts differ from "
        "those of single clips. batching.torch.check_model tells. To pad nothing, pass "
        "--baseline stock --batch-size 1, which on a CPU is also quicker",
        file=sys.stderr,
    )

results = batching.OrderedResults(len(corpus))
for indices in batches:
    clips = [processor(audio=corpus[i]["audio"], sampling_rate=16000) for i in indices]
    audio, _ = pad_collate([clip.input_values[0] for clip in clips])
    with torch.inference_mode():
        paths = model(audio.to(device)).logits.argmax(-1)
    results.add(indices, processor.batch_decode(paths))

texts = results.gather()
for name, text in zip(corpus.ids, texts, strict=True):
    print(name, text, sep="\t")
if corpus.texts:
    print(f"word error rate {jiwer.wer(corpus.texts, texts):.1%}", file=sys.stderr)
