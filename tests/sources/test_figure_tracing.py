"""Which numbers are figures, what they match, and which ones code has copied."""

import random

import pytest

from arc import Figure
from arc._sources.figures import CHANCE, FigureTracer, could_be_copied
from arc._sources.figures_search import SourceText
from arc._sources.figures_shown import TypedCall, TypedNumbers
from arc._sources.figures_written import figures_in, typed_in
from arc._sources.numbers import numbers_in

PROSE = "Nothing to see on this line.\n" * 1_000  # so long that it is not read whole


def sources(*outputs):
    return [SourceText.of(Figure(text="", status="observed", call_id="c"), o) for o in outputs]


def traced(report, *outputs):
    tracer = FigureTracer(figures_in(report))
    tracer.search_outputs(sources(*outputs))
    return [tracer.result(figure) for figure in tracer.figures]


def copied(code, output, tool="Python", path=""):
    figures = list(filter(could_be_copied, typed_in(tool, {"code": code, "path": path})))
    tracer = FigureTracer(figures, set(figures))
    tracer.search_outputs(sources(output))
    return [figure.text for figure in figures if figure in tracer.sources]


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("1. Sales rose 4.5% to $1.2 million.\n2) Loss: -€340", ["4.5%", "1.2 million", "-€340"]),
        ("Saved a.docx (59.1 KB), signed with [masked secret 137484]", []),
        ("## 2. Results\n- 3 regions\n**1.** Done", ["3"]),
        ("On 2024-03-05, March 7 and 9 May, in Q3 2023, at 10:30", []),
        ("In March 12 orders came, and 2024 rows were left", ["12", "2024"]),
        ("INV-2041, ep_12ab, order #5512, Table 3, v1.2.3, the 3rd, ID 8812", []),
        ("See `df.head(20)`, 2024.csv, out/17 and https://x.org/a?n=55: `4711`", ["4711"]),
        ("```python\nx = 4711\n```\n```\nmean 3.5\n```", ["3.5"]),
        ("r = 0.67 (p < 0.05), with 95% confidence [1]", ["0.67"]),
        ("@mean[570.68] | 1.234,5 | 12 345 |", ["570.68", "1.234,5", "12 345"]),
        (
            "Size 1.234,5 or 2,5 and 1,234.5 x 3.5 y 4.5 z 1,234",
            ["1.234,5", "2,5", "1,234.5", "3.5", "4.5", "1,234"],
        ),
    ],
)
def test_what_is_a_figure(text, figures):
    assert [figure.text for figure in figures_in(text)] == figures


@pytest.mark.parametrize("padding", ["", PROSE], ids=["short", "long"])
@pytest.mark.parametrize(
    ("figure", "output", "is_found"),
    [
        ("1,234.57", "1234.5678", True),
        ("1.234,57", "1,234.567", True),
        ("1234.50", "1.234,5", True),
        ("12,34,567", "1234567", True),
        ("1234567", "12,34,567", True),
        ("1,000.00", "999.996", True),
        ("23.4%", "0.23441", True),
        ("0.234", "23.4%", True),
        ("0.25", "p = .25", True),
        ("1.2 million", "1234567", True),
        ("$1.2M", "1.15e+06", True),
        ("1.2 million", "Sales in millions: 1.2", True),
        ("1,200,000", "1.2 million", True),
        ("0.00005", "5e-05", True),
        ("about 5,000", "4711", True),
        ("fell by 12.5", "-12.5", True),
        ("345", "North,12,345", True),
        ("345", "12 345", True),
        ("891", "(891, 12)", True),
        ("4711.2", "np.float64(4711.2)", True),
        ("0.00", "0.0001", True),
        ("4,710", "4711", False),
        ("5,000", "4711", False),
        ("-12.5", "12.5", False),
        ("3", "2.7", False),
        ("1,234.56", "1234.5678", False),
        ("1.3 million", "1234567", False),
        ("4711", "INV-4711 and 14711 and 0.4711", False),
        ("15", "2024-01-15", False),
    ],
)
def test_what_matches(figure, output, is_found, padding):
    [result] = traced(f"It is {figure}", f"{padding}{output}\n{padding}")
    assert (result.status == "observed") == is_found
    assert result.line == is_found * (padding.count("\n") + 1)


def test_a_long_output_hides_no_rounding_of_its_numbers():
    rng = random.Random(1)
    for _ in range(60):
        value = rng.uniform(1, 10) * 10 ** rng.randint(-1, 9)
        output, figure = (
            format(value, rng.choice(styles)) for styles in (["", ",.5f"], [",.2f", ".1f", ".3e"])
        )
        if rng.random() < 0.5:
            figure = figure.translate({44: 46, 46: 44})
        assert traced(f"It is {figure}", PROSE + output)[0].status == "observed", (figure, output)


def test_a_likely_coincidence_is_not_observed():
    rng = random.Random(2)
    table = "\n".join(f"{rng.randrange(100)} {rng.uniform(0, 9999):.2f}" for _ in range(900))
    precise = table.split()[101]
    short, long = traced(f"It has 42 and {precise}", table)
    assert (short.status, long.status) == ("unverified", "observed")
    assert short.excerpt.startswith(CHANCE)
    assert traced("It has 42 shops", table, "42")[0].status == "observed"
    assert traced("It has 42 shops", f"{table}\nshops: 42")[0].excerpt == "shops: 42"


@pytest.mark.parametrize(
    ("code", "figures"),
    [
        ("df.head(5); round(x, 2) * 100; plt.figure(figsize=(10, 6), dpi=150)", []),
        ("n = 0\nn += 1\ntop = 10\nalpha = 0.05\nfor i in range(3): print(f'{i:>12.2f}')", []),
        ("df[df.age > 42].iloc[3]; seed(42); f(random_state=42); q = s.quantile([0.25])", []),
        ("title = 'Top 5 of 2024'  # it was 4711.5", []),
        ("doc.add_heading('Sales', level=2); t = doc.add_table(rows=3, cols=2)", []),
        ("if n == 3 and m > 5: return 2", []),
        ("text = f'We had 42 orders\\n4,712 in all'", ["42", "4,712"]),
        ("text = 'Sales in 3 regions'", ["3"]),
        ("html = '<td>37</td><b>23.4%</b>'", ["37", "23.4%"]),
        ("ax.bar(names, [42,37])", ["42", "37"]),
        ("orders = 42\nshare = x / 891", ["42", "891"]),
        ("d = {'north': 37}; ws.append(['Total', 4_711.5])", ["37", "4_711.5"]),
        ("big = df[df.amount > 4711.5]", ["4711.5"]),
        ("change = -37", []),
        ("loss = -58", ["-58"]),
    ],
)
def test_what_code_has_copied(code, figures):
    output = "0 a\n1 b\n2 c\n5 d\n6 e\n10 f\n100 g\n12 h\n2024\n0.05 0.25\nregions 3\n"
    assert copied(code, f"{output}42\n37\n891\n0.2341\n4711.5\n-58") == figures


@pytest.mark.parametrize(
    ("command", "number", "is_typed"),
    [
        ("echo 3", "3", True),
        ("echo -42", "-42", True),
        ("printf '%d' 42", "42", True),
        ("x=42; echo $x", "42", True),
        ("echo $((4711))", "4711", True),
        ("python -c 'print(\"n\", 7)'", "7", True),
        ("print(round(4711.234, 1))", "4711.2", True),
        ("print(f'{0.2341:.1%}')", "23.4%", True),
        ("cat > n.txt <<E\n42\nE", "42", True),
        ("head -n 3 a.csv | cut -d, -f3 | awk '{print $3}' 2>&1", "3", False),
        ("tail -n +2 a.csv | wc -l", "2", False),
        ("print(round(df[3].head(3).sum(), 3))", "3", False),
        ("print((df.amount > 250).sum())", "250", False),
    ],
)
def test_what_a_command_could_merely_repeat(command, number, is_typed):
    typed = TypedNumbers([TypedCall("Bash", {"command": command}, at=5.0)])
    shown = next(numbers_in(number))
    assert typed.has(shown, by=5.0) == is_typed
    assert not typed.has(shown, by=4.0)


def test_a_search_that_is_given_up_says_why():
    evens = "\n".join(map(str, range(10_000, 90_000, 2)))
    [figure] = traced("It has 88,001", evens)
    assert figure.status == "unverified" and "chance" in figure.excerpt


def test_an_earlier_figure_does_not_vouch_for_more_digits():
    tracer = FigureTracer(figures_in("0.1020 or 0.102 or 10.2%"))
    tracer.search_traced([Figure(text="0.102", status="observed")])
    assert [figure.text for figure in tracer.sources] == ["0.102", "10.2%"]


def test_any_text_can_be_traced_and_each_figure_stands_where_it_says():
    rng = random.Random(3)
    parts = [*"0011259 ,.-%$()[]'`\n\0k٣５", "e+299", "e-290", "e+999", " million", "0" * 19, "万"]
    for _ in range(400):
        text, output = ("".join(rng.choices(parts, k=30)) for _ in range(2))
        for figure in traced(text, text + output, PROSE[:9_000] + output * 20):
            assert text[figure.start :].startswith(figure.text)
        copied(text, output + text)


def test_a_rows_number_is_no_source():
    rows = "\n".join(f"{n} north" for n in range(3_000, 3_100))
    assert traced("It has 3,050", PROSE * 3 + rows + "\n" + PROSE[:900])[0].status == "unverified"
