"""The sites of a growing trajectory, let out in replay's order."""

import re
from collections.abc import Sequence

from tokenizers.decoders import DecodeStream

from unsettled.early_exit.collection import probing
from unsettled.early_exit.collection.banks import Bank
from unsettled.early_exit.collection.positions import MARKER_CHARS, Site
from unsettled.early_exit.settings import BANKS
from unsettled.engines.interface import Completion
from unsettled.engines.tokenizer import ChatTokenizer

Found = tuple[str, Site]  # with its bank's name
_INSIDE_A_WORD = re.compile(r"\w*")


class Sites:
    """A site before a word such as "wait" is revealed only when the word ends, so others wait for that."""

    def __init__(self, banks: Sequence[Bank], tokenizer: ChatTokenizer) -> None:
        self._scanner, self._backend = probing.scanner(banks), tokenizer.backend
        self._decoder = DecodeStream(skip_special_tokens=False)
        self._texts: list[str] = []
        self._held: list[Found] = []

    def feed(self, piece: Completion) -> list[Found]:
        """Sites, for whole positions, that no later token can add to or precede."""
        texts = [self._decoder.step(self._backend, token) or "" for token in piece.token_ids]
        self._texts += texts
        self._held += self._scanner.feed(probing.tokens(texts, piece.entropies, probing.margins(piece)))
        if piece.finish_reason == "length":
            self._held += self._scanner.cut_off()
        if not self._held:
            return []
        horizon = len(self._texts) + 1 if piece.finish_reason else self._open_word()
        settled = [found for found in self._held if found[1].position < horizon]
        self._held = [found for found in self._held if found[1].position >= horizon]
        return sorted(settled, key=lambda found: (found[1].position, BANKS.index(found[0])))

    def _open_word(self) -> int:
        """The token in which the unfinished last word begins, or else the next token."""
        start, length = len(self._texts), 0
        for position in reversed(range(len(self._texts))):
            text = self._texts[position]
            if _INSIDE_A_WORD.fullmatch(text[-1:]):
                start = position
            length += len(text)
            if length > MARKER_CHARS or not _INSIDE_A_WORD.fullmatch(text):
                break
        return start
