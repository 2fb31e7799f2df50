"""Transcribe a corpus in batches of like length, and print the texts in the corpus's order.

    python examples/transcribe.py AN4_FOLDER --split test > hypotheses.tsv

A model that reads its padding, as the default one does, gets one clip at a time, so that no text
depends on the other clips. Models that take an attention mask usually get full batches.
"""

import argparse
import sys

import jiwer
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

import batching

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


def logits_of(indices: list[int]) -> list[torch.Tensor]:
    """Each clip's logits, without the frames of its padding."""
    clips = [corpus[index]["audio"] for index in indices]
    inputs = processor(audio=clips, sampling_rate=16000, padding=True, return_tensors="pt")
    with torch.inference_mode():
        logits = model(**inputs.to(device)).logits
    frames = model._get_feat_extract_output_lengths(torch.tensor([len(clip) for clip in clips]))
    return [row[:length] for row, length in zip(logits, frames, strict=True)]


def reads_padding() -> bool:
    """Whether the shortest clip's logits change when it is padded to the longest."""
    shortest, longest = int(corpus.lengths.argmin()), int(corpus.lengths.argmax())
    alone, padded = logits_of([shortest])[0], logits_of([shortest, longest])[0]
    return bool((alone - padded).norm() > 1e-3 * alone.norm())


if options.baseline:
    order = list(range(len(corpus)))
    if options.baseline == "group_by_length":
        order = get_length_grouped_indices(corpus.lengths.tolist(), options.batch_size)
    batches = torch.utils.data.BatchSampler(order, options.batch_size, drop_last=False)
elif reads_padding():
    batches = batching.SortedBatchSampler(corpus.lengths, batch_size=1)
else:
    budget = batching.Budget(options.budget, allow_oversize=True)
    batches = batching.SortedBatchSampler(corpus.lengths, budget=budget, descending=True)

results = batching.OrderedResults(len(corpus))
for indices in batches:
    results.add(indices, [processor.decode(row.argmax(-1)) for row in logits_of(indices)])

texts = results.gather()
for name, text in zip(corpus.ids, texts, strict=True):
    print(name, text, sep="\t")
if corpus.texts and None not in corpus.texts:
    print(f"word error rate {jiwer.wer(corpus.texts, texts):.1%}", file=sys.stderr)
