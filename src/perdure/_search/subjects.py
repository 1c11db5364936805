"""What a text is about: its words, without those that any turn of a coding session may have."""

import functools
import math
import re
from collections.abc import Iterable, Mapping

from perdure._base import words
from perdure._storage.protocol import Reader

_FILLER = """
    about above actually after again ago ahead all almost along already alright always another anymore
    anything anyway anywhere aren around awesome back bad based before below best better between bit bunch
    cannot careful carefully come cool correct couldn couple currently definitely didn directly doesn doing
    don done down each either else enough even ever every everything exactly excellent far feel few fine
    first full fully further get give given go goes going gone gonna good got great guess hasn haven hello
    here hey hi hmm idea instead isn just keep kind know last later latest least left less let lets lgtm
    like little ll look lot made make maybe mean more most must need needed never new next nice no none nope
    not nothing now off oh ok okay old once one ones only other otherwise out over own perfect please pls
    possible pretty previous probably proper properly put quick quickly quite re ready real really recent
    remaining rest right said same say second see seem sense shall shouldn since something sorry sound still
    stuff sure take tell thank thanks thing think third three time today together too try two um umm under
    until up use used valid ve very wait want wasn way well whatever whether while without won wouldn wrong
    yeah yep yes yet
""".split()  # noqa: SIM905
_WORKFLOW = """
    add address agree amend apply approach approve branch broken bug build change check checkout ci clean
    cleanup code comment commit compare conflict continue create current debug delete description diff doc
    documentation draft edit error explain fail failure feedback file find finding finish fix fmt follow
    force format git github happen help implement implementation investigate issue item lint linter local
    locally main master merge message open option origin output parent pass phase plan point pr problem
    proceed progress project pull push read rebase refactor remote remove reply repo repository request
    rerun resolve respond result resume retry revert review run show squash stage start stash status step
    stop suggest suggestion summarize summary task test todo uncommitted undo unstaged update verify work
    write
""".split()  # noqa: SIM905
# "Staging" is a place, though its stem is that of "stage".
_NEVER_COMMON = frozenset({"staging"})
_UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\ud7af]"
_MAX_FREQUENCY = 2000
_FILLER_SHARE = 0.2

# The long patterns are compiled on first use, because most searches need neither.
_PREFERENCE = (
    r"(?i)\b(?:I|we)(?:['’](?:m|d|ve)| am| are| have| would| do)?(?: \w+ly| also| much)? "
    r"(?:prefer|like|love|enjoy|hate|dislike|despise|detest|avoid|refuse|always|never|only|rather|value|"
    r"prioriti[sz]e|follow an?|adhere|insist|believe in|must|find \w+ [\w -]{0,60}(?:ing|ful|ive|able)\b|"
    r"can(?:no|['’])t (?:stand|eat|have|tolerate)|(?:don['’]t|not|won['’]t) (?:like|enjoy|want|eat|use|care))"
    r"|\b(?:prefers|dislikes|preference|my favou?rite|avers(?:e|ion)|allerg(?:y|ic|ies)|intoleran\w+|phobia|"
    r"(?:un|not )comfortable with|(?:afraid|scared|terrified) of|steer clear|stay away from|"
    r"fan of|(?:not |un|no )interest(?:ed)? in|opposed to|from now on)\b"
)
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]y|me|[Ww]e|[Oo]ur)\b")
_MYSELF = re.compile(r"\b(?:I(?! (?:think|guess|mean|see|wonder)\b)|[Mm]y|me)\b")
_TOLD_CHARACTERS = 1500
_ONLY_ASKS = (
    r"(?i)\W*(?:(?:and|but|so|also),? )?(?:what|which|why|how|where|who|when|can|could|should|would|will|"
    r"do|does|did|is|are|any)\b[^,]*\?"
)


def list_personal_sentences(text: str) -> list[str]:
    """The sentences in which the user tells something about themselves."""
    sentences = re.split(r"(?<=[.!?])(?<!\b[DM]r\.)(?<!\bMs\.)(?<!\bMrs\.)\s+|\n", text)
    return [one for one in sentences if _FIRST_PERSON.search(one) and not re.fullmatch(_ONLY_ASKS, one)]


def tells_of_self(text: str) -> bool:
    """Whether a sentence is about the user, and not about the work at hand."""
    sentences = list_personal_sentences(text[:_TOLD_CHARACTERS])
    return any(
        _MYSELF.search(one) and len(extract_subject(one)) > count_workflow_words(one) for one in sentences
    )


def states_preference(text: str) -> bool:
    return re.search(_PREFERENCE, text) is not None


def extract_stems(text: str) -> set[str]:
    return {words.stem(term) for term in _extract_words(text)}


def extract_subject(text: str) -> set[str]:
    """The stems that say what the text is about. "Commit this and push" has none."""
    filler, workflow = _stem_common_words()
    return {
        stem
        for word in _extract_words(text)
        if (word in _NEVER_COMMON) | ((stem := words.stem(word)) not in filler and stem not in workflow)
        and not word.isdigit()
        and (len(word) > 1 or not word.isascii())
    }


def extract_keywords(text: str) -> set[str]:
    """The stems of the subject and of the workflow: all but filler."""
    return extract_stems(text) - _stem_common_words()[0]


def count_workflow_words(text: str) -> int:
    return len((extract_stems(text) & _stem_common_words()[1]) - extract_subject(text))


def weigh_terms(reader: Reader, terms: Iterable[str]) -> dict[str, float]:
    """The share that each stem has in a query. A rare word has more, and one that occurs nowhere has less."""
    total = reader.passage_count() + 1
    weights = {
        words.stem(term): math.log(total / (count + 0.5)) * (1 if count else 0.5)
        for term, count in reader.frequencies(list(filter(_is_word, terms)), _MAX_FREQUENCY).items()
    }
    whole = sum(weights.values()) or 1
    return {stem: weight / whole for stem, weight in weights.items()}


def discount_filler(weights: Mapping[str, float]) -> dict[str, float]:
    """A word such as "really" is rare in conclusions, but says nothing on their subject."""
    filler = _stem_common_words()[0]
    lowered = {stem: weight * (_FILLER_SHARE if stem in filler else 1) for stem, weight in weights.items()}
    whole = sum(lowered.values()) or 1
    return {stem: weight / whole for stem, weight in lowered.items()}


def list_stems(text: str) -> list[str]:
    """Every word of a stored text, as the index has it."""
    found = words.split(words.prepare_for_index(text))
    if text.isascii() or not re.search(_UNSPACED, text):
        return list(map(words.stem, found))
    return [*map(words.stem, found), *(words.stem(one) for one in _extract_words(text) if " " in one)]


def _extract_words(text: str) -> list[str]:
    """A query of only stop words keeps them. So another word is added, and left out again."""
    terms = words.extract_terms(text.replace('"', " ") + " q")
    return [term for term in terms if term != "q" and _is_word(term)]


def _is_word(term: str) -> bool:
    """In a script without spaces, a pair of characters stands for a word."""
    return " " not in term or not term.isascii()


@functools.cache
def _stem_common_words() -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(map(words.stem, _FILLER)), frozenset(map(words.stem, _WORKFLOW))
