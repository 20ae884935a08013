"""Where in a rendered conversation the assistant speaks.

`{% generation %}` marks say so directly. Without them, a turn is what the template's loop writes for one message of
the assistant, less the header before it and whatever follows its end-of-turn token. A sample conversation shows
what those two are. Nothing is found by searching for a message's text, which a template may trim or rewrite.
"""

import re
from dataclasses import dataclass
from os.path import commonprefix

from shardmill.corpus.chat.messages import ASSISTANT, Conversation
from shardmill.corpus.chat.rendering import Rendered, Renderer, Stretch

_ANSWERS = ("Firstanswer", "Lastanswer")
_QUESTION = "Plainquestion"
_MESSAGES = [
    {"role": role, "content": text} for answer in _ANSWERS for role, text in (("user", _QUESTION), (ASSISTANT, answer))
]


class TurnsNotFoundError(Exception):
    pass


@dataclass(frozen=True)
class TurnShape:
    """What a template writes around each answer."""

    header: str = ""
    # What follows the end-of-turn token in the same pass of the loop, longest first.
    tails: tuple[str, ...] = ()


class TurnFinder:
    """`specials` are the tokenizer's special tokens, and `eos` is the one that ends a text."""

    def __init__(self, renderer: Renderer, specials: list[str], eos: str, needs_tools: bool = False) -> None:
        self._has_marks = renderer.has_marks
        self._specials = tuple(sorted(specials, key=len, reverse=True))
        # In a loop, any other token just after a pass opens the next turn.
        self._closers = self._specials if self._has_marks else (eos,) if eos else ()
        self._sample = Conversation(_MESSAGES, [] if needs_tools else None)
        sample = renderer.render(self._sample)
        self._shape = TurnShape() if self._has_marks else self._shape_of(renderer, sample)
        said = [sample.text[start:stop] for start, stop in self.find(sample, len(_ANSWERS))]
        if _ANSWERS[-1] not in "".join(said):
            raise TurnsNotFoundError("its {% generation %} marks leave out the assistant's last answer")
        if not self._has_marks and any(_QUESTION in each for each in said):
            raise TurnsNotFoundError("it writes the user's message together with the assistant's")
        self.has_end_token = said[-1].rstrip().endswith(self._specials)

    def find(self, rendered: Rendered, answers: int) -> list[Stretch]:
        stretches = self._marked(rendered) if self._has_marks else self._in_passes(rendered, answers)
        return [(start, self._with_closer(rendered.text, start, stop)) for start, stop in stretches]

    def _marked(self, rendered: Rendered) -> list[Stretch]:
        if not all(rendered.text.startswith(text, start) for start, text in rendered.marked):
            raise TurnsNotFoundError("a {% generation %} block lies in a macro or in another block")
        return [(start, start + len(text)) for start, text in rendered.marked if text]

    def _in_passes(self, rendered: Rendered, answers: int) -> list[Stretch]:
        header, stretches = self._shape.header, []
        for start, stop in _passes(rendered, answers):
            if (found := rendered.text.find(header, start, stop)) < 0:
                raise TurnsNotFoundError(f"an answer lacks the header {header!r}, which other answers have")
            first = found + len(header)
            stretches.append((first, first + len(self._without_tail(rendered.text[first:stop]))))
        return stretches

    def _without_tail(self, said: str) -> str:
        for bare in *(said.removesuffix(tail) for tail in self._shape.tails if said.endswith(tail)), said.rstrip():
            if bare.endswith(self._specials):
                return bare
        return said

    def _with_closer(self, text: str, start: int, stop: int) -> int:
        """The end-of-turn token may stand just outside the marks, or after the loop."""
        if text[start:stop].rstrip().endswith(self._specials):
            return stop
        at = stop + text.startswith(" ", stop)
        return next((at + len(token) for token in self._closers if text.startswith(token, at)), stop)

    def _shape_of(self, renderer: Renderer, sample: Rendered) -> TurnShape:
        passes, tails = _passes(sample, len(_ANSWERS)), set()
        for (start, stop), answer in zip(passes, _ANSWERS, strict=True):
            _, found, after = sample.text[start:stop].partition(answer)
            if not found:
                raise TurnsNotFoundError("it does not write an answer while its loop is at that message")
            if ends := [(after.index(token), -len(token)) for token in self._specials if token in after]:
                place, negative_length = min(ends)
                tails.add(after[place - negative_length :])
        header = _header(renderer, Conversation(_MESSAGES[:1], self._sample.tools), sample.text, passes[0][0])
        return TurnShape(header, tuple(sorted(tails, key=len, reverse=True)))


def _passes(rendered: Rendered, answers: int) -> list[Stretch]:
    if len(rendered.passes) != answers:
        raise TurnsNotFoundError(
            f"its loops over the messages write {len(rendered.passes)} turns for {answers} messages of the assistant"
        )
    return rendered.passes


def _header(renderer: Renderer, question: Conversation, sample: str, start: int) -> str:
    """As much of the first answer's pass as the generation prompt has too, since the model is given that much."""
    before_answer = sample[start : sample.index(_ANSWERS[0], start)]
    prompt = renderer.render(question, add_generation_prompt=True).text
    shared = commonprefix([prompt, sample])[start:]  # noqa: RUF071 (these are texts, not paths)
    if not shared or prompt == renderer.render(question).text:
        # A space belongs to the token of the word after it.
        return before_answer.rstrip(" ")
    # The two may part within a tag, as <think> and </think> do.
    return shared if sample.startswith(prompt) else re.sub(r"<[^<>]*$", "", shared)
