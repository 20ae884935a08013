"""Where in a rendered conversation the assistant speaks.

`{% generation %}` marks say so directly. Without them, a turn is what the template's loop writes for one message of
the assistant, less the header before it and whatever follows its end-of-turn token. A sample conversation shows
what those two are. Nothing is found by searching for a message's text, which a template may trim or rewrite.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from os.path import commonprefix

from shardmill.corpus.chat.messages import ASSISTANT, Conversation, has_calls, is_learned
from shardmill.corpus.chat.rendering import Dialect, Rendered, Renderer, Stretch

# What is labelled of one message of the assistant. Marks may give it several stretches.
Answer = list[Stretch]

_ANSWERS = ("Firstanswer", "Lastanswer")
_QUESTION = "Plainquestion"
_MESSAGES = [
    {"role": role, "content": text} for answer in _ANSWERS for role, text in (("user", _QUESTION), (ASSISTANT, answer))
]


class TurnsNotFoundError(Exception):
    pass


class TurnFinder:
    """`specials` are the tokenizer's special tokens, and `eos` is the one that ends a text."""

    def __init__(self, renderer: Renderer, dialect: Dialect, specials: list[str], eos: str, needs_tools: bool) -> None:
        self._renderer, self._dialect, self._has_marks = renderer, dialect, renderer.has_marks
        self._specials = tuple(sorted(specials, key=len, reverse=True))
        # In a loop, any other token just after a pass opens the next turn.
        self._closers = self._specials if self._has_marks else (eos,) if eos else ()
        self._sample = Conversation(_MESSAGES, [] if needs_tools else None)
        sample = renderer.render(self._sample)
        self._header, self._tails = ("", []) if self._has_marks else self._header_and_tails(sample, eos)
        stretches = self._stretches(sample, self._sample)
        said = [sample.text[start:stop] for start, stop in stretches]
        if _ANSWERS[-1] not in "".join(said):
            raise TurnsNotFoundError("its {% generation %} marks leave out the assistant's last answer")
        if not self._has_marks and any(_QUESTION in each for each in said):
            raise TurnsNotFoundError("it writes the user's message together with the assistant's")
        # Some templates, such as GLM's, do not close a turn. Their models stop at the token that opens the next one.
        self._opener = "" if self._is_closed(said[-1]) else self._next_opener(sample, self._sample)
        if self._opener:
            self._closers = self._specials
        self.has_end_token = bool(self._opener) or self._is_closed(said[-1])

    def find(self, rendered: Rendered, conversation: Conversation) -> tuple[list[Answer], str]:
        """The answers to learn, and what must be appended to the text so that the last one ends."""
        stretches, messages, ending = self._stretches(rendered, conversation), conversation.answers, ""
        if self._opener and stretches:
            start, stop = stretches[-1]
            if not rendered.text[stop:].strip() and not self._is_closed(rendered.text[start:stop]):
                ending = self._opener_after_a_call if "tool_calls" in messages[-1] else self._opener
                stretches[-1] = (start, len(rendered.text) + len(ending))
        if has_calls(messages) and (call_end := self._end_before_a_result):
            found = [rendered.text.find(call_end, start, stop) for start, stop in stretches]
            stretches = [
                (each[0], at + len(call_end)) if at >= 0 else each for each, at in zip(stretches, found, strict=True)
            ]
        learned = list(map(is_learned, messages))
        answers = [[stretch] for stretch in stretches]
        if self._has_marks and len(rendered.passes) == len(messages):
            within = [[each for each in stretches if start <= each[0] < stop] for start, stop in rendered.passes]
            answers = within if sum(map(len, within)) == len(stretches) else answers
        if not all(learned):
            if len(answers) != len(messages):
                raise TurnsNotFoundError(f"it marks {len(answers)} stretches for {len(messages)} answers")
            answers = [answer for answer, is_wanted in zip(answers, learned, strict=True) if is_wanted]
        return list(filter(None, answers)), ending

    def _stretches(self, rendered: Rendered, conversation: Conversation) -> list[Stretch]:
        stretches = self._marked(rendered) if self._has_marks else self._in_passes(rendered, conversation)
        return [(start, self._with_closer(rendered.text, start, stop)) for start, stop in stretches]

    def _is_closed(self, said: str) -> bool:
        return said.rstrip().endswith(self._specials)

    def _next_opener(self, rendered: Rendered, conversation: Conversation) -> str:
        """The special token that ends or directly follows the first answer."""
        start, stop = self._stretches(rendered, conversation)[0]
        said, rest = rendered.text[start:stop], rendered.text[stop:]
        return next((token for token in self._specials if said.endswith(token) or rest.startswith(token)), "")

    @cached_property
    def _opener_after_a_call(self) -> str:
        sample = self._dialect.sample_call
        return self._next_opener(self._renderer.render(sample), sample) or self._opener

    @cached_property
    def _end_before_a_result(self) -> str:
        """Some templates, such as Gemma 4's, write a tool's result inside the answer. This token ends the call."""
        sample = self._dialect.sample_call
        *call, result = sample.messages
        with suppress(Exception):  # A template is a program, and may reject the sample.
            whole = self._renderer.render(sample)
            if any(result["content"] in whole.text[start:stop] for start, stop in self._stretches(whole, sample)):
                alone = self._renderer.render(replace(sample, messages=call)).text.rstrip()
                return next(filter(alone.endswith, self._specials), "")
        return ""

    def _marked(self, rendered: Rendered) -> list[Stretch]:
        if not all(rendered.text.startswith(text, start) for start, text in rendered.marked):
            raise TurnsNotFoundError("a {% generation %} block lies in a macro or in another block")
        return [(start, start + len(text)) for start, text in rendered.marked if text]

    def _in_passes(self, rendered: Rendered, conversation: Conversation) -> list[Stretch]:
        header, stretches = self._header, []
        places = [at for at, message in enumerate(conversation.messages) if message["role"] == ASSISTANT]
        for place, (start, stop) in zip(places, _passes(rendered, len(places)), strict=True):
            if (found := rendered.text.find(header, start, stop)) >= 0:
                first = found + len(header)
            else:
                # After a tool's result, DeepSeek's prompt has no header.
                before = replace(conversation, messages=conversation.messages[:place])
                prompt = self._renderer.render(before, add_generation_prompt=True).text
                if not (rendered.text.startswith(prompt) and start <= (first := len(prompt)) < stop):
                    raise TurnsNotFoundError(f"an answer lacks the header {header!r}, which other answers have")
            stretches.append((first, first + len(self._without_tail(rendered.text[first:stop]))))
        return stretches

    def _without_tail(self, said: str) -> str:
        for bare in *(said.removesuffix(tail) for tail in self._tails if said.endswith(tail)), said.rstrip():
            if bare.endswith(self._specials):
                return bare
        return said

    def _with_closer(self, text: str, start: int, stop: int) -> int:
        """The end-of-turn token may stand just outside the marks, or after the loop."""
        if self._is_closed(text[start:stop]):
            return stop
        at = stop + text.startswith(" ", stop)
        return next((at + len(token) for token in self._closers if text.startswith(token, at)), stop)

    def _header_and_tails(self, sample: Rendered, eos: str) -> tuple[str, list[str]]:
        """What comes before each answer, and what may follow its end-of-turn token in the same pass, longest first."""
        passes, tails = _passes(sample, len(_ANSWERS)), set()
        for (start, stop), answer in zip(passes, _ANSWERS, strict=True):
            _, found, after = sample.text[start:stop].partition(answer)
            if not found:
                raise TurnsNotFoundError("it does not write an answer while its loop is at that message")
            closers = (eos,) if eos and eos in after else self._specials
            if ends := [(after.index(token), -len(token)) for token in closers if token in after]:
                place, negative_length = min(ends)
                tails.add(after[place - negative_length :])
        header = _header(self._renderer, Conversation(_MESSAGES[:1], self._sample.tools), sample.text, passes[0][0])
        return header, sorted(tails, key=len, reverse=True)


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
