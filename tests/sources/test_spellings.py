"""A value is found however it is spelt, and never as a part or a likeness of another."""

import random
from datetime import date, timedelta
from decimal import Decimal

import pytest

from arc._sources.dates import dates_in
from arc._sources.numbers import numbers_in
from arc._sources.search import TextSearch

MINUS, QUOTE = "\u2212", "\u2019"
COLUMNS = "A1   Memory card Ultra 16   1   9.00\nB7   class 10, blue         x\n"

SAME = [
    *((1234.5, t) for t in ("1,234.50", "1.234,50 €", "1 234,5", "1\u202f234,50", "USD1234.50")),
    *((1234.5, t) for t in (f"CHF 1{QUOTE}234.50", "Rs.1,234.50/-", "Total.....1,234.50.")),
    *((-40, t) for t in ("-40", f"{MINUS}40.00", "40.00-", "(40.00)", "-$40", "€ -40,00", "$(40)")),
    *((1200000, t) for t in ("1.2 million", "1,2 Mio. €", "$1.2m", "12 lakh", "120万円")),
    (1200000, "about 1.2\nmillion"),
    (1234567, "₹12,34,567"),
    (1234, "合計\uff11\uff0c\uff12\uff13\uff14円"),
    (1234, "1.234 Stück zu 2,50"),
    (1.234, "1.234 kg at 2.50"),
    (40, "40,- €"),
    (21, "VAT 21%"),
    (0.21, "VAT (21 %)"),
    (0.5, "rate .5"),
    (0.00001, "p = 1e-05"),
    (30, "a 30-day term"),
    (5, "5kg"),
    (5, "5 m of rope"),
    (2, "sizes 1,2,3"),
    (3, "Three nights"),
    (21, "twenty-one days"),
    (0, "0,00"),
    ("0.10", "$0.1"),
    ("1,234.50", "1.234,50"),
    *(("2024-03-05", t) for t in ("5 March 2024", "March 5th, 2024", "5. März 2024", "05-MAR-24")),
    *(
        ("2024-03-05", t)
        for t in ("5 de marzo de 2024", "2024年3月5日", "令和6年3月5日", "20240305")
    ),
    *(("2024-03-05", t) for t in ("05.03.24", "3/5/2024", "2024/03/05", "5 марта 2024")),
    *(("2024-03-05", t) for t in ("Mar. 5 , 2024", "on March 5,\n  2024", "5\nmaart 2024")),
    ("2024-03-05", "2024-03-05T10:00:00Z"),
    ("2024-03-05", "the 5th day of March, 2024"),
    ("2024-03-05", "03/05/2024, due 03/20/2024"),
    ("2024-08-01", "1er août 2024"),
    ("2014-05-31", "01.05.14-31.05.14"),
    ("2024-03-05T14:30:00", "5 March 2024 at 2:30 pm"),
    ("5 March 2024", "2024-03-05"),
    ("Müller GmbH", "MULLER  GMBH"),
    ("Café Straße", "Cafe\u0301 STRASSE"),
    ("office international", "o\ufb03ce inter-\nnational"),
    ("O'Neil & Sons, Inc.", f"O{QUOTE}Neil & Sons Inc"),
    ("1 High St, 3012 CN Leeds", "1 High St\n3012CN  Leeds"),
    ("NL50INGB0683251309", "IBAN NL50 INGB 0683 2513 09"),
    ("DE 232 446 240", "DE232446240"),
    ("Memory card Ultra 16 class 10, blue", COLUMNS),
    ("63571", "D-63571 Gelnhausen"),
    ("山田商事", "株式会社山田商事御中"),
    ("C++", "knows C++, Go"),
    ("Plan A", "Plan A - the best"),
    ("Paid - thanks", "Paid -thanks"),
    ("EUR", "12 €"),
    ("$", "$12"),
]
DIFFERENT = [
    *((234, t) for t in ("1,234", "1 234", "234.5", "A234", "INV-234", "234/7", "2345", "234AB")),
    *(
        (40, t)
        for t in ("-40", "40.00-", "(40.00)", f"{MINUS} 40", "10:40", "1.40.2", "40 million")
    ),
    *((-40, t) for t in ("40", "30-40", "Total - 40", "40,-", "-----40")),
    *(
        (5, t)
        for t in ("5 March 2024", "March 5, 2024", "2024-03-05", "twenty-five", "five hundred")
    ),
    (1, "someone phoned"),
    (4.1, "4.11"),
    (4, "4.11"),
    (1.234, "1,234 at 2.50"),
    (1234, "1,234 kg zu 2,50"),
    (0.21, "21"),
    (float("nan"), "nan"),
    ("40", "-40"),
    ("4.11", "411"),
    ("007", "7"),
    ("4218301", "42183017"),
    ("1234", "1234.56"),
    ("1234", "12    34"),
    ("2024-05-03", "05/03/2024, due 20/03/2024"),
    ("2024-03-05", "05/03/2024, due 03/20/2024"),
    ("2024-05-03", "05/03/2024, that is 5 March 2024"),
    ("2024-05-03", "05.03.2024"),
    ("2024-05-03", "2024-03-05"),
    ("2024-03-05", "15 March 2024"),
    ("2024-03-05", "INV-2024-03-05"),
    ("2024-03-05", "10.5.3.24"),
    ("1924-03-05", "05.03.24"),
    ("2024-03-05T14:30:00", "5 March 2024 at 2:30 am"),
    ("Ann", "Annual planning"),
    ("INV-12", "INV-123"),
    ("INV-2023", "INV-2023-001"),
    ("NL50INGB06832513", "NL50 INGB 0683 2513 09"),
    ("1.5 kg", "15 kg"),
    ("-5 kg", "5 kg"),
    ("5 kg", "change -5 kg"),
    ("US", "contact us"),
    ("C++", "knows C, Go"),
    ("A+", "grade A-"),
    ("Memory card Ultra 16 blue", COLUMNS),
]


@pytest.mark.parametrize(("value", "text"), SAME)
def test_a_value_is_found_in_another_spelling(value, text):
    assert TextSearch(text).value(value)


@pytest.mark.parametrize(("value", "text"), DIFFERENT)
def test_a_part_or_a_likeness_is_not_found(value, text):
    assert TextSearch(text).value(value) == []


def test_a_number_has_its_precision_and_position():
    text = "On 5 May 2024, $1.2 million, up 4.10%"
    read = [(n.value, n.precision, text[n.start : n.end], n.is_percent) for n in numbers_in(text)]
    assert read == [
        (1200000, 100000, "1.2", False),
        (Decimal("4.1"), Decimal("0.01"), "4.10", True),
    ]


@pytest.mark.parametrize(("group", "point"), [",.", ".,", " ,", "'.", ("", ".")])
def test_exactly_the_amounts_that_were_written_are_found(group, point):
    rng = random.Random(group)
    cents = {rng.randrange(-(10**n), 10**n) for n in range(2, 12) for _ in range(12)}
    marks = str.maketrans({",": group, ".": point})
    search = TextSearch("\n".join(f"Item  {c / 100:,.2f}".translate(marks) for c in cents))
    for each in cents:
        for tried in (each, each + 1, -each, each * 10):
            assert bool(search.value(tried / 100)) == (tried in cents)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%d"])
def test_exactly_the_dates_that_were_written_are_found(form):
    rng, days = random.Random(form), [date(2024, 1, 1) + timedelta(n) for n in range(366)]
    written = set(rng.sample(days, 60))
    search = TextSearch("\n".join(f"Paid {day:{form}} in full" for day in written))
    assert {day for day in days if search.value(str(day))} == written


def test_any_text_can_be_searched_for_any_part_of_it():
    rng = random.Random(1)
    pieces = [*"0123456789 ,.-/:()'%$e|\n\0+#²½٣ß年月日\u0301\ud800", "May", " million", "x" * 450]
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randrange(40)))
        part = text[rng.randrange(len(text) + 1) :][: rng.randrange(1, 14)]
        search = TextSearch(text)
        spans = [*search.value(part), *search.passage(part), *search.value(rng.randrange(20))]
        spans += [(each.start, each.end) for each in (*numbers_in(text), *dates_in(text))]
        assert all(0 <= start < end <= len(text) for start, end in spans)
