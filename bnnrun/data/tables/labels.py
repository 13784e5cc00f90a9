"""Which spellings are the same label. Case is set aside, unless the data shows that it tells labels apart."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from bnnrun.data.tables.table import fold, tidy
from bnnrun.errors import UsageError, some

Case = Literal["auto", "ignore", "keep"]
YES_NO = dict.fromkeys(("yes", "y", "true", "t", "1"), "yes") | dict.fromkeys(("no", "n", "false", "f", "0"), "no")
NEEDLESS_ENDING = re.compile(r"(?<=\d)[.,]0$|(?<=.)\.$")  # as in "3.0" and "yes."
LONGEST_CODE = 2  # letters
# A spelling is common from this share of its label's rows. In a code, case is more often meant.
COMMON_IN_CODE, COMMON_IN_WORD = 0.05, 0.2
FEWEST_COMMON = 3


def spelled(text: str) -> str:
    return NEEDLESS_ENDING.sub("", tidy(text))


def key_of(text: str) -> str:
    return spelled(text).casefold()


def is_yes_no(keys: Collection[str]) -> bool:
    return {YES_NO.get(key) for key in keys if key} == {"yes", "no"}


def fit_keys(texts: Sequence[str], counts: Sequence[int], case: Case, target: str | None = None) -> list[str]:
    """A key for each text. For an input, two labels too many cost little; of a `target`, what is unclear is asked."""
    spellings: dict[str, Counter[str]] = {}
    for text, count in zip(texts, counts, strict=True):
        spellings.setdefault(key_of(text), Counter())[spelled(text)] += count
    common = {key: _common(own) for key, own in spellings.items() if key}
    apart = {key for key, own in common.items() if len(own) > 1}
    words = [key for key, own in common.items() if own and not all(map(_is_code, own))]
    if case != "auto":
        apart = set(spellings) if case == "keep" else set()
    elif is_yes_no(spellings) or (len(words) > 1 and apart == set(words)):  # as when two files were joined
        apart = set()
    elif target is not None and len(common) > 1:
        for key in apart:
            if len(common[key]) < 3 or not all(map(_is_code, common[key])):
                raise UsageError(
                    f"{target} has {some(map(repr, common[key]))}, which differ only in case.\n"
                    "Add dataset.case=ignore if they are one class, or dataset.case=keep if they are not."
                )
    return [spelled(text) if key_of(text) in apart else key_of(text) for text in texts]


def codes_of(texts: Sequence[str], labels: Sequence[str]) -> list[int]:
    """Each text's place among the labels, or −1. Its own spelling comes first, then one that differs in case alone."""
    yes_no, exact = is_yes_no([key_of(label) for label in labels]), {spelled(own): i for i, own in enumerate(labels)}

    def loosely(text: str) -> str:
        key = re.sub(r"(?<=\d)[.,]0*$|^0+(?=\d+$)", "", key_of(text))  # pandas drops leading zeros
        return YES_NO.get(key, key) if yes_no else key

    alike = Counter(map(loosely, labels))
    loose = {loosely(label): code for code, label in enumerate(labels) if alike[loosely(label)] == 1}
    return [exact.get(spelled(text), loose.get(loosely(text), -1)) for text in texts]


def with_new_labels(labels: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Those that the texts add come last, so that the others keep their codes."""
    added: dict[str, str] = {}
    for text, code in zip(texts, codes_of(texts, labels), strict=True):
        if code < 0:
            added.setdefault(key_of(text), text.strip())
    return [*labels, *added.values()]


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    parts = re.findall(r"\d+|\D+", fold(name))
    return [(len(part.lstrip("0")) if part.isdecimal() else 1000, part) for part in parts], name


def _is_code(spelling: str) -> bool:
    """Short, or cased as no word is: AA, Aa, AaBb."""
    letters = sum(map(str.isalpha, spelling))
    return letters <= LONGEST_CODE or bool(re.fullmatch(r"(?i)(([a-z])\2)+", spelling))


def _common(spellings: Counter[str]) -> list[str]:
    share = COMMON_IN_CODE if all(map(_is_code, spellings)) else COMMON_IN_WORD
    return [own for own, count in spellings.items() if count >= max(FEWEST_COMMON, share * spellings.total())]
