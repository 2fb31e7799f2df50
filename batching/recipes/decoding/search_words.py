"""The words that beam search may find, and whether model, lexicon and language model agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..config import Decoding
from ..models.vocabulary import WORD_END, Vocabulary
from .lexicon import Lexicon, read_lexicon

_LEAST_COVERAGE = 0.5
_STRESS_DIGITS = "012"
_MOST_TOKENS_NAMED = 5


class SearchWords:
    """Those of the lexicon, or else of the language model, that the model's tokens spell.

    Attributes:
        spellings: For each such word, the ways to write it in labels.
        unspellable: The others.
        outranked: The words whose every spelling belongs to too many likelier words.
    """

    def __init__(self, vocabulary: Vocabulary, options: Decoding, in_lm: Sequence[str]) -> None:
        self._vocabulary, self._options, self._in_lm = vocabulary, options, set(in_lm)
        self._lexicon: Lexicon = {}
        if options.lexicon:
            self._lexicon = read_lexicon(Path(options.lexicon), options.lexicon_encoding)
        self._drops_stress = vocabulary.kind == "phones" and self._has_needless_stress()
        if self._drops_stress:
            self._lexicon = _without_stress(self._lexicon)

        self.spellings, self.unspellable = {}, []
        self.outranked: list[str] = []
        for word in self._lexicon or in_lm:
            if ways := vocabulary.spellings(word, self._lexicon.get(word, ())):
                self.spellings[word] = ways
            else:
                self.unspellable.append(word)
        if not self.spellings:
            raise ValueError(
                f"the model's {vocabulary.kind} spell no word of {self._source}: {self._cause()}"
            )
        if self._in_lm.isdisjoint(self.spellings):
            cause = _case_difference(self.spellings, self._in_lm)
            raise ValueError(f"{options.lm} knows no word of {options.lexicon}{cause}")

    def keep_likeliest(self, scores: Mapping[str, float], most: int) -> None:
        """Leave each spelling to the ``most`` words with the highest scores."""
        taken: Counter[tuple[int, ...]] = Counter()
        for word in sorted(self.spellings, key=lambda word: -scores[word]):
            ways = [way for way in self.spellings[word] if taken[tuple(way)] < most]
            taken.update(map(tuple, ways))
            self.spellings[word] = ways
            if not ways:
                del self.spellings[word]
                self.outranked.append(word)

    def report(self) -> str:
        """A line on what is searched, and on the words that had to be left out."""
        line = f"beam search over {len(self.spellings):,} words"
        if self._drops_stress:
            line += "; the lexicon's stress digits are dropped, as the model's phones have none"
        if self.unspellable:
            line += (
                f"; the model cannot spell {len(self.unspellable):,} more, "
                f"first {self.unspellable[0]!r}: {self._cause()}"
            )
        if self.outranked:
            line += (
                f"; {len(self.outranked):,} more sound like several likelier words and are left "
                f"out, first {self.outranked[0]!r}"
            )
        return line

    def mismatches(self, transcripts: Iterable[str] = ()) -> list[str]:
        """Sentences on what will cause many errors. ``transcripts`` are of the speech at hand."""
        found = []
        options, words = self._options, self.spellings.keys()
        modelled = words & self._in_lm
        if len(modelled) < _LEAST_COVERAGE * len(words):
            found.append(
                f"{options.lm} knows {len(modelled):,} of the {len(words):,} words of "
                f"{options.lexicon} ({len(modelled) / len(words):.1%}), and finds the rest unlikely"
            )

        # Without transcripts, the words that the model was trained on stand in, if it keeps them.
        said = Counter(word for text in transcripts for word in text.split())
        whose = "in the transcripts" if said else "that the model was trained on"
        if not said:
            kept = self._vocabulary.tokens if self._vocabulary.kind == "words" else ()
            said = Counter([*kept, *self._vocabulary.lexicon])
        covered = sum(count for word, count in said.items() if word in words)
        if covered < _LEAST_COVERAGE * said.total():
            found.append(
                f"{self._source} covers {covered / said.total():.1%} of the words {whose}, "
                f"and the search can find no others{_case_difference(words, said)}"
            )
        elif not said and all(len(word) == 1 for word in words):
            found.append(f"{self._source} has only single letters, and the search needs words")
        return found

    @property
    def _source(self) -> str | None:
        return self._options.lexicon or self._options.lm

    def _has_needless_stress(self) -> bool:
        def stressed(phones: Iterable[str]) -> bool:
            return any(phone != _unstressed(phone) for phone in phones)

        listed = (phone for ways in self._lexicon.values() for way in ways for phone in way)
        return stressed(listed) and not stressed(self._own_tokens())

    def _own_tokens(self) -> set[str]:
        if self._vocabulary.kind == "phones":
            return {token.removesuffix(WORD_END) for token in self._vocabulary.tokens}
        return set(self._vocabulary.tokens)

    def _cause(self) -> str:
        """Why the words of ``unspellable`` are so."""
        vocabulary, words = self._vocabulary, self.unspellable
        for case, change in (("upper", str.upper), ("lower", str.lower)):
            changed = (vocabulary.spellings(change(word)) for word in words)
            if not self._lexicon.get(words[0]) and 2 * sum(map(bool, changed)) > len(words):
                return f"the model writes {case} case"
        if vocabulary.kind == "words":
            return "it knows only the words that it was trained on"
        if vocabulary.kind == "characters":
            wanted = Counter(character for word in words for character in word)
        else:
            ways = (way for word in words for way in self._lexicon.get(word, []))
            wanted = Counter(phone for way in ways for phone in way)
        if not wanted:
            return "--lexicon must give the phones of words that it was not trained on"
        own = self._own_tokens()
        lacking = [repr(token) for token, _ in wanted.most_common() if token not in own]
        if not lacking:
            return "it has met some of their phones only within words, or only at their ends"
        named = ", ".join(lacking[:_MOST_TOKENS_NAMED])
        stressed = any(token != _unstressed(token) for token in own)
        if vocabulary.kind == "phones" and stressed:
            return f"it has no {named}, and its own phones have stress digits"
        return f"it has no {named}"


def _unstressed(phone: str) -> str:
    return phone.rstrip(_STRESS_DIGITS) or phone


def _without_stress(lexicon: Lexicon) -> Lexicon:
    plain = {}
    for word, ways in lexicon.items():
        distinct = dict.fromkeys(tuple(map(_unstressed, way)) for way in ways)
        plain[word] = list(map(list, distinct))
    return plain


def _case_difference(words: Iterable[str], others: Iterable[str]) -> str:
    """A clause to add, if two lists of words would share far more without regard to case."""
    words, others = set(words), set(others)
    folded = {word.lower() for word in words} & {word.lower() for word in others}
    if len(folded) > 2 * len(words & others):
        return ": they differ in upper and lower case"
    return ""
