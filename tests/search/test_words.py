"""A word that a person can see finds its text, in any language and spelling."""

import pytest

import perdure
from perdure import Record
from perdure._search.excerpt import make_marker

# Each text, with queries that must find it first.
TEXTS = {
    "the launch🤔 and 🪴repotting for ₽700": ["launch", "repotting", "700", "🪴"],
    "pass\u200bphrase, left\u2060over and \u202amarked\u202c": ["passphrase", "leftover", "marked"],
    "The renderer is written in C++ and builds slowly.": ["C++", '"c++"'],
    "The billing service is written in C# on .NET and runs there.": ["C#", ".NET", "dotnet"],
    "Take vitamin C. Mend the net.": ["vitamin"],
    "Call +44 7700 900123": ["+447700900123", "07700 900123"],
    "Dial 2025550143": ["(202) 555-0143", "+1 202.555.0143"],
    "Fixed in v4.17.21, on python3.11": ["4.17.21", "Python"],
    "We moved to Kubernetes with a new keyboard for the organization.": ["kube*", "kube", "key*", "organiz*"],
    "Die Haftpflichtversicherung von Frau Müller und die Häuser.": ["Versicherung", "Mueller", "Haus"],
    "Die Abrechnung der Heizung ist noch nicht da.": ["Heizungsabrechnung"],
    "Мы подписали договор аренды квартиры.": ["квартира", "договоров"],
    "Οι λογαριασμοί πληρώθηκαν χθες.": ["λογαριασμός"],
    "وصلنا إلى المدرسة وبالسيارة": ["مدرسة", "سيارة"],
    "הלכנו לספרייה הגדולה": ["ספרייה"],
    "लड़कियों ने किताबें पढ़ीं": ["किताब"],
    "Las canciones que cantamos en la boda fueron largas.": ["cantar", "canción"],
    "พรุ่งนี้ไปโรงพยาบาล": ["โรงพยาบาล"],
    "Tôi đã mua vé máy bay cho các bạn.": ["máy bay", "may bay"],
    "Kitapları ve defterleri İzmir'de bıraktım.": ["kitap", "defter", "izmir"],
}
GREEK = ["Ο γιατρός έρχεται αύριο το πρωί.", "Το τρένο φεύγει στις οκτώ.", "Αγόρασα ψωμί και γάλα."]


def find(store, query, mode="keyword", **options):
    return [hit.id for hit in store.search(query, mode=mode, **options)]


def test_each_spelling_and_form_finds_its_text_in_a_store_that_mixes_languages(store):
    store.put(Record(str(number), text) for number, text in enumerate(TEXTS))
    asked = {query: [str(number)] for number, queries in enumerate(TEXTS.values()) for query in queries}
    assert {query: find(store, query)[:1] for query in asked} == asked
    assert len(find(store, "C++")) == 1


def test_a_quoted_word_comes_before_the_many_that_share_its_stem(store):
    store.put(Record(f"other{n}", f"Universe {n}") for n in range(90))
    store.put([Record("right", "We talked for a while about the university over lunch on the terrace.")])
    assert find(store, "university")[0] != "right"
    assert find(store, '"university"')[0] == find(store, "“University”", "hybrid")[0] == "right"


def test_quotes_tell_accents_and_capitals_apart(store):
    store.put(
        [Record("plain", "resume bill"), Record("marked", "I sent my résumé to Bill after a long day.")]
    )
    assert find(store, '"résumé"')[0] == find(store, '"Bill"')[0] == "marked"
    assert find(store, '"resume"')[0] == find(store, '"bill"')[0] == "plain"


def test_a_long_query_is_about_the_word_that_it_repeats(store):
    store.put([Record("amber", "amber stone"), Record("birch", "birch stone")])
    filler = " ".join(f"word{n}" for n in range(25))
    assert find(store, f"amber {filler} birch birch birch")[0] == "birch"
    assert find(store, f"birch {filler} amber amber amber")[0] == "amber"


def test_folders_below_the_root_are_words_of_a_file(store, tmp_path):
    root = tmp_path / "outside" / "vault"
    for client in ("Aldermoor", "Corvane"):
        (root / client).mkdir(parents=True)
        (root / client / "kickoff.md").write_text("We agreed on the budget.\n")
    store.index(root, embed=False)
    assert [hit.source for hit in store.search("Corvane", mode="keyword")] == [
        str(root / "Corvane" / "kickoff.md")
    ]
    assert not find(store, "outside")


def test_a_tag_filter_finds_nested_tags_and_either_form_of_an_emoji(store):
    store.put(
        [Record("a", "roof", tags=["project/house", "❤\ufe0f"]), Record("b", "roof", tags=["projects"])]
    )
    assert find(store, "roof", tags=["project"]) == find(store, "roof", tags=["❤"]) == ["a"]


@pytest.mark.real_model
def test_an_english_model_has_no_say_on_other_languages_and_status_suggests_another(location):
    with perdure.open(location) as store:
        store.put([Record("english", "The physician comes tomorrow.")])
        assert not store.status().suggestions
        store.put(Record(str(number), text) for number, text in enumerate(GREEK))
        store.embed()
        assert [(hit.id, hit.cosine) for hit in store.search("Πότε φεύγουν τα τρένα;")] == [("1", None)]
        for query in ("doctor", "MIT doctor", "café doctor"):
            [hit] = store.search(query)
            assert hit.id == "english" and hit.cosine
        assert "multilingual" in store.status().suggestions[0]


def test_an_excerpt_marks_the_forms_and_starts_that_matched():
    for query, line, marked in (
        ("квартира", "договор аренды квартиры", "квартиры"),
        ("Versicherung", "Die Haftpflichtversicherung ist da", "Haftpflichtversicherung"),
        ("kube*", "We moved to Kubernetes", "Kubernetes"),
    ):
        assert [line[start:end] for start, end in make_marker(query, regex=False)(line)] == [marked]
