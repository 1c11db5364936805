"""Tells which human language a text is in, from its script, its commonest words and its letters."""

import functools
import re
from collections import Counter

ENGLISH = "english"

# Frequent words that say little about a text's subject. The names are Snowball's, where it has a stemmer.
_LATIN_WORDS = {
    ENGLISH: "the of and to in is are was were be been that this with for on at by from it as an a not or "
    "what which who when where why how do does did have has had you we they he she i my our your will can "
    "if so but all about no me",
    "german": "der die das den dem des ein eine einen einem einer eines und oder ist sind war waren wird "
    "werden wurde wurden hat haben hatte nicht mit von vom zu zum zur im in am an auf aus bei für nach über "
    "um auch als wie was wer wo wann warum welche welcher welches welchen ich wir sie er es sich dass noch "
    "wenn bis mein meine muss kann",
    "spanish": "el la los las un una unos unas y o de del al en con por para que qué es son fue fueron era "
    "está están se su sus no lo le como cómo más pero cuál cuáles quién cuándo dónde cuántos cuántas este "
    "esta hay ha han mi a",
    "french": "le la les un une des du de et ou est sont était ont dans en sur pour par avec que qui quoi ne "
    "pas ce cette ces au aux il elle ils nous vous je se sa ses mon mais où quel quelle quand comment été à",
    "portuguese": "o a os as um uma e ou de do da dos das em no na nos nas com por para que é são foi foram "
    "está não se seu sua ao à pelo pela como mais mas qual quem quando onde eu meu você",
    "italian": "il lo la i gli le un una e o di del della dei delle degli in nel nella con per che è sono "
    "era non si da dal al alla sul come più ma quale chi quando dove ho ha hanno questo questa anche a",
    "dutch": "de het een en of van in op met voor naar aan bij uit is zijn was waren wordt worden werd heeft "
    "hebben niet dat die dit deze ik wij we ze hij je ook maar als wat wie waar hoe om te er nog moet",
    "swedish": "och eller en ett den det de är var har hade inte att som på i av för med till från om jag vi "
    "han hon vad vem när hur ska kan sig men också",
    "danish": "og eller en et den det de er var har havde ikke at som på i af for med til fra om jeg vi han "
    "hun hvad hvem hvornår hvor skal kan sig men også blev efter",
    "norwegian": "og eller en et ei den det de er var har hadde ikke at å som på i av for med til fra om jeg "
    "vi han hun hva hvem når hvor skal kan seg men også ble etter",
    "finnish": "ja tai on ovat oli olivat ei että se ne tämä joka jotka kun mutta myös kuin minä hän mikä "
    "mitä kuka missä milloin miten kanssa ole olen ollut sekä jos vain pitää",
    "hungarian": "a az egy és vagy van volt nem hogy ez azt is de meg már csak mint ki mi hol mikor hogyan "
    "amely aki kell még után között szerint",
    "romanian": "și şi sau un o unei unui de din la în pe cu pentru că care ce este sunt era fost au a al "
    "ale nu se să mai cel cea cine când unde cum câte câți lui prin după",
    "turkish": "ve veya bir bu şu o da de ile için gibi ama çok daha en ne kim nerede nasıl neden hangi kaç "
    "mi mı mu olarak olan var yok değil ben biz sonra önce kadar ise ancak tarafından nedir",
    "polish": "i lub oraz w we z ze na do od po za o dla przez jest są był była było nie się że to ten ta "
    "jak co kto gdzie kiedy który która które ale czy już tylko",
    "czech": "a nebo v ve z ze na do od po za o pro s se je jsou byl byla bylo není že to ten jak co kdo kde "
    "kdy který která které ale už jen jsem také",
    "catalan": "el la els les un una i o de del dels al als en amb per que què és són va van no es seu seva "
    "com més però quin qui quan aquest aquesta hi ha a",
    "indonesian": "dan atau yang di ke dari untuk dengan pada dalam ini itu adalah tidak akan sudah telah "
    "saya kami kita mereka apa siapa kapan bagaimana juga oleh sebagai ada bisa",
    "lithuanian": "ir arba yra buvo ne kad tai su iš į apie bet kaip kas kur kada kuris kuri aš mes jis ji "
    "taip nuo iki dėl",
    "estonian": "ja või on oli ei et see need kui aga ka mis kes kus millal kuidas ma ta oma ning olen ole "
    "kas siis veel",
    "basque": "eta edo da dira zen ziren ez bat hau hori du dute zuen baina ere zer nor noiz nola dago behar",
    "irish": "agus nó an na is tá bhí ní níl ar ag le sa go mé sé sí siad cad conas seo ach atá chun",
    "serbian": "i ili u na sa za od do iz je su bio bila nije se da to kao što šta ko tko gde gdje kada koji "
    "koja koje ali sam smo će",
    "esperanto": "la kaj aŭ estas estis ne ke de en al kun por mi ni li ŝi ili kio kiu kie kiam kiel sed tiu",
    "sesotho": "le ka ho ea ya ba ke hore empa ha tse tsa oa bona hae joale kapa haholo",
    "vietnamese": "và hoặc của là có không được trong cho với các những một này đó đã sẽ đang để từ khi nào "
    "gì ai đâu bao nhiêu tôi ở về bởi vào",
}
_OTHER_WORDS = {
    "russian": "и или в во на с со к по из за от до для о об у не что как это этот был была было были он она "
    "они мы я его ее её их кто где когда какой какая какие каком сколько почему а но же ли бы",
    "greek": "ο η το οι τα του της των τον την τους τις και ή σε στο στη στην στον στα στις στους με για από "
    "που να θα δεν είναι ήταν ένα μια ένας τι ποιος ποια ποιο πότε πού πώς ως ότι",
    "arabic": "في من على إلى عن مع ما ماذا متى أين كيف كم هل هو هي هذا هذه ذلك التي الذي أن إن كان كانت لا "
    "لم أو و قد",
    "hindi": "का की के को में से पर ने और या है हैं था थी थे यह वह एक क्या कौन कब कहाँ कैसे किस कितने लिए कि भी नहीं गया",
}
COMMON_WORDS = {name: frozenset(text.split()) for name, text in (_LATIN_WORDS | _OTHER_WORDS).items()}
LATIN_LANGUAGES = tuple(name for name in _LATIN_WORDS if name != ENGLISH)
_ANY_LATIN_WORD = frozenset().union(*(COMMON_WORDS[name] for name in _LATIN_WORDS))
_FOREIGN_WORDS = _ANY_LATIN_WORD - COMMON_WORDS[ENGLISH]
# English text and code also have these, as words, names or abbreviations, so they are weak evidence.
_AMBIGUOUS_WORDS = frozenset(
    """am die den war hat im um des son con per pro van met men var come era os io id ad ai al el la le lo los
    las de del em en es et ha hi ho il ja ma mi mon na ne non om op pas par sa se sin sur ta te ten to un us
    go ar ag da do dos du ed er est ex ka ki ko li ni od oh ok po re ring sam si sig su tai ve vi wo ya za
    see need mis ben bin bat ada dan bio plus dove bet eta ole col pad sub der ale bis fra sung ere
    com comment cu pe ce az sed tak ari dari dla ein mit aux kan nie ile bir pri""".split()  # noqa: SIM905
)

_LETTERS = {
    "german": "äöüß",
    "spanish": "ñáéíóú¿¡",
    "french": "éèêàçùâîôûëœ",
    "portuguese": "ãõçáéíóúâêô",
    "italian": "àèéìòù",
    "swedish": "åäö",
    "danish": "æøå",
    "norwegian": "æøå",
    "finnish": "äö",
    "hungarian": "őűáéíóöúü",
    "romanian": "ășțşţâî",
    "turkish": "ığşçöü",
    "polish": "ąćęłńóśźż",
    "czech": "ěřůčšžýáíéň",
    "catalan": "àèéíòóúç",
    "lithuanian": "ąčęėįšųūž",
    "estonian": "õäöü",
    "irish": "áéíóú",
    "serbian": "čćđšž",
    "esperanto": "ĉĝĥĵŝŭ",
    "vietnamese": "ăâđêôơưàáìíòóùú" + "".join(map(chr, range(0x1EA1, 0x1EFA, 2))),
}
_ANY_LETTER = frozenset("".join(_LETTERS.values()))

# Each script's usual language comes first. The others are known by letters or words that it lacks.
SCRIPTS: dict[str, dict[str, str]] = {
    "\u0400-\u052f": {"russian": "", "serbian": "[ђјљњћџ]"},
    "\u0370-\u03ff\u1f00-\u1fff": {"greek": ""},
    "\u0620-\u065f\u066e-\u06d3": {"arabic": "", "persian": "[پچژگکی]"},
    "\u0591-\u05f2": {"hebrew": "", "yiddish": "[װױײ]|אַ|אָ| און "},
    "\u0900-\u0963": {"hindi": "", "nepali": r"(?<!\S)छ[ ।]|[नद]्?छ[ ।]|छन्|हरू|थियो"},
    "\u0531-\u0587": {"armenian": ""},
    "\u0b80-\u0bff": {"tamil": ""},
}
_LATIN_LETTER = "a-z\u00df-\u024f\u1e00-\u1eff"
LATIN_WORD = f"[{_LATIN_LETTER}]+"
# Nothing below is learned from more text than this.
_SAMPLE_CHARACTERS = 1500
_PUNCTUATION = '.,;:!?"¿¡«»„“”'
_SHORT_TEXT_WORDS = 12
# A foreign name here and there does not change a text's language.
_CHARACTERS_FOR_EACH_SIGN = 100


def detect_latin(text: str, evidence: float = 1) -> str | None:
    """The language of the text's words in Latin letters, or None if nothing tells.

    `evidence` is how many distinctive words or letters a language other than English needs.
    """
    sample = text[:_SAMPLE_CHARACTERS].lower()
    found = sample.split()
    if len(found) <= _SHORT_TEXT_WORDS and not "".join(found).isalnum():
        found = [word.strip(_PUNCTUATION) for word in found]
    if sample.isascii() and _FOREIGN_WORDS.isdisjoint(found):
        return None if COMMON_WORDS[ENGLISH].isdisjoint(found) else ENGLISH
    common = _ANY_LATIN_WORD.intersection(found)
    english = len(common & COMMON_WORDS[ENGLISH])
    scores = _score_languages(common, text)
    best = max(scores, key=scores.__getitem__, default=None)
    # A long text that is really in a language has many of its words.
    needed = max(evidence, 1 + min(len(found), 100) // 40)
    if best and scores[best] >= needed and scores[best] > min(english, 6):
        return best
    return ENGLISH if english else None


def _score_languages(common: frozenset[str], text: str) -> dict[str, float]:
    scores: dict[str, float] = {}
    for word in common:
        for name, weight in _weigh_word(word):
            scores[name] = scores.get(name, 0) + weight
    if not text.isascii():
        # A name such as Müller says nothing about the text around it, unless there is hardly any.
        found = text[:_SAMPLE_CHARACTERS].split()
        plain = [word for word in found if not word.isascii() and (len(found) < 4 or not word[0].isupper())]
        for name, weight in _weigh_letters(_ANY_LETTER.intersection("".join(plain).lower())):
            scores[name] = scores.get(name, 0) + weight
    return scores


@functools.lru_cache(maxsize=2048)
def _weigh_letters(letters: frozenset[str]) -> list[tuple[str, float]]:
    counts = {name: len(letters.intersection(own)) for name, own in _LETTERS.items()}
    return [(name, 0.5 + min(count, 5) / 2) for name, count in counts.items() if count]


@functools.cache
def _weigh_word(word: str) -> list[tuple[str, float]]:
    is_weak = len(word) == 1 or word in _AMBIGUOUS_WORDS or word in COMMON_WORDS[ENGLISH]
    weight = 0.4 if is_weak and word.isascii() else 1.0
    return [(name, weight) for name in LATIN_LANGUAGES if word in COMMON_WORDS[name]]


def detect_in_script(text: str, script: str) -> str:
    """The language of the text's words in one of the `SCRIPTS`. The text is in lower case."""
    usual, *others = SCRIPTS[script]
    for name in others:
        if len(re.findall(SCRIPTS[script][name], text)) > len(text) // _CHARACTERS_FOR_EACH_SIGN:
            return name
    return usual


@functools.lru_cache(maxsize=2048)
def is_foreign(text: str) -> bool:
    """Whether the text is mainly in a language other than English."""
    if not text.isascii():
        letters = Counter(map(_is_latin, filter(str.isalpha, text[:_SAMPLE_CHARACTERS].lower())))
        # Most other scripts need fewer letters for a word, and their texts quote names in Latin letters.
        if 2 * letters[False] > letters[True]:
            return True
    # One word or accent is not enough, as "MIT license" and "café hours" show.
    return detect_latin(text, evidence=1.75) not in (ENGLISH, None)


def _is_latin(letter: str) -> bool:
    return letter < "\u0370" or "\u1e00" <= letter <= "\u1eff"


def list_common_words(text: str) -> frozenset[str]:
    """The words that say little in the text's language, unless that is English."""
    latin = detect_latin(text)
    found = COMMON_WORDS[latin] if latin and latin != ENGLISH else frozenset()
    return found if text.isascii() else found.union(*(COMMON_WORDS[name] for name in _OTHER_WORDS))
