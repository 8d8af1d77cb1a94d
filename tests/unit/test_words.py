import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep.search import sieve
from threadkeep.search.snippets import best_match
from threadkeep.search.words import stretches, terms_of, words_of


def has_terms(text, query):
    terms = set().union(*(terms_of(stretch) for _, stretch in stretches(text)))
    return all(terms.issuperset(word.terms) for word in words_of(query))


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Un CAFÉ, s'il vous plaît", "cafe PLAIT"),
        ("cafe\u0301", "café"),
        ("Die Straße", "STRASSE"),
        ("Łódź, Søren, İstanbul, Iş\u0131k", "lodz soren istanbul isik"),
        ("Ёлка и ΟΔΌΣ", "елка οδος"),
        ("Tiếng Việt rất đẹp", "tieng viet dep"),
        ("我想去北京大学看看", "北京大学"),
        ("我养了一只猫。", "猫"),
        ("用Python写代码", "python 代码"),
        ("東京タワーへ行きます", "ﾀﾜｰ"),
        ("서울에서 만나요", "서울"),
        ("ฉันชอบกินข้าวผัด", "ข้าวผัด"),
        ("मुझे हिन्दी पसंद है", "हिन्दी"),
        ("السَّلَامُ عَلَيْكُمْ", "السلام"),
        ("שָׁלוֹם", "שלום"),
        ("soft\u00adware ﬁle", "software file"),
        ("**bold**, snake_case and a@b.c", "bold case a@b.c"),
        ("done 🎉!", "🎉"),
        ("to be or not", "to be or not"),
        ("x " * 8190 + "boundary word", "boundary"),
        ("漢" * 16383 + "北京", "北京"),
    ],
    ids=lambda value: value[-12:],
)
async def test_a_word_is_found_however_it_is_written(text, query):
    assert words_of(query)
    assert has_terms(text, query)
    assert await best_match([("m", text)], words_of(query))


@pytest.mark.parametrize(
    ("text", "query"),
    [("category", "cat"), ("北方的京剧", "北京"), ("かき", "がき"), ("कल", "काल")],
)
async def test_another_word_is_not(text, query):
    assert not has_terms(text, query)
    assert not await best_match([("m", text)], words_of(query))


@pytest.mark.parametrize("filler", ["plain ", "Maße ﬁx ", "e\u0301te\u0301 ", "漢字", "한글 "])
async def test_a_snippet_is_the_text_as_written_around_the_word(filler):
    text = filler * 9000 + " the NÉEDLE is here " + filler * 100
    match = await best_match([("other", "no"), ("m", text)], words_of("needle"))
    assert match.message_id == "m"
    assert "the NÉEDLE is here" in match.snippet
    assert (match.snippet[0], match.snippet[-1], len(match.snippet) < 170) == ("…", "…", True)


@given(st.text(st.characters(codec="utf-8"), max_size=16))
def test_any_text_is_found_by_itself(text):
    assert has_terms(f"before {text} after", f" {text} ")


def test_a_sieve_passes_all_its_terms_and_few_others():
    chance = random.Random(1)
    held, others = ({chance.getrandbits(32) for _ in range(count)} for count in (1000, 20_000))
    made = sieve.made_of(held)

    def passes(term):
        return all(made[place % len(made)] & mask for place, mask in sieve.probes(term))

    assert all(map(passes, held))
    assert sum(map(passes, others)) < len(others) / 200
    assert max(made) < 128
    assert not sieve.is_outgrown(made)
    assert sieve.is_outgrown(sieve.with_terms(made, others))
