"""Leave out the commonest words of English, Russian and Chinese before words are counted."""

from dataclasses import dataclass
from functools import cache

from mailnb.plugin import hookimpl, setting

VERSION = 1
# Spam and ham use even these words differently, so the filter is more accurate with them.
ON_BY_DEFAULT = False

_WORDS = """
a an and are as at be but by for from has have he in is it its of on or she that the this to was
were will with а бы в во да же за и из к как ли на но о он она от по с то у что это
"""
_CHARACTERS = dict.fromkeys(map(ord, "的了是在和也就都而及与着或之"), " ")


@dataclass(frozen=True)
class Options:
    extra: tuple[str, ...] = setting((), "More words to leave out.")


@cache
def _stop_words(extra: tuple[str, ...]) -> frozenset[str]:
    return frozenset([*_WORDS.split(), *(word.lower() for word in extra)])


@hookimpl
def mailnb_rewrite(text: str, options: Options) -> str:
    stop_words = _stop_words(options.extra)
    words = text.translate(_CHARACTERS).split()
    return " ".join(word for word in words if word.lower() not in stop_words)
