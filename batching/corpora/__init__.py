"""Reading speech and text corpora as they lie on disk."""

from .corpus import Corpus
from .errors import CorpusError
from .read import read_corpus

__all__ = ["Corpus", "CorpusError", "read_corpus"]
