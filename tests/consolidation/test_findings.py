import pytest

COUNT = "Count the rows in sales.csv"


@pytest.mark.parametrize(
    ("action", "summary", "expected"),
    [
        (COUNT, "42 rows", [f"42 rows (about: {COUNT})"]),
        (COUNT, "42", [f"42 (about: {COUNT})"]),
        (COUNT, "It has 42 rows.", [f"It has 42 rows. (about: {COUNT})"]),
        (COUNT, "I'll count them. Done! sales.csv has 42 rows.", ["sales.csv has 42 rows."]),
        (COUNT, "```python\nprint(1 + 41)\n```\n```\n42\n```", [f"42 (about: {COUNT})"]),
        ("Is age normal?", "@is_normal[no]", ["@is_normal[no] (about: Is age normal?)"]),
        ("Is age normal?", "No.", ["No. (about: Is age normal?)"]),
        ("Look", "I found that sales.csv uses semicolons.", ["sales.csv uses semicolons."]),
        ("Look", "会计年度从四月开始。", ["会计年度从四月开始。"]),
        ("Look", "你好。北区用欧元。任务已完成。", ["北区用欧元。"]),
        (
            "Check whether the fiscal year starts in April",
            "The fiscal year starts in April.",
            ["The fiscal year starts in April."],
        ),
        (
            "Open sales.csv",
            "The delimiter is a semicolon.",
            ["The delimiter is a semicolon. (about: sales.csv)"],
        ),
        (
            "Count",
            "## a.csv\n- 42 rows\n## b.csv\n- 42 rows",
            ["42 rows (about: a.csv; Count)", "42 rows (about: b.csv; Count)"],
        ),
        (
            "Sum",
            "| region | total |\n|---|--:|\n| north | **1,200.50** |",
            ["region: north; total: 1,200.50 (about: Sum)"],
        ),
        (
            "Sum",
            "North:\n- Q1: 5\n\nThe fiscal year starts in April.",
            ["The fiscal year starts in April."],
        ),
    ],
)
async def test_a_finding_can_be_read_alone(scope, action, summary, expected):
    await scope.learn("t", {"action": action, "summary": summary})
    assert await scope.facts() == expected


async def test_a_bare_figure_is_found_again_by_the_file_and_the_question(scope):
    action, summary = "Mean of the Close Price column", "@mean_close_price[570.68]"
    await scope.learn("t", {"action": action, "summary": summary, "files_read": ["GODREJ.csv"]})
    [hit] = await scope.memory.search("GODREJ close price", kinds=["memory"])
    assert hit.text == f"{summary} (about: GODREJ.csv; {action})"


@pytest.mark.parametrize(
    "summary",
    [
        "Hello! How can I help you today?",
        "Good morning, team.",
        "Hi there, thread 7 here.",
        "Done.",
        "Step 3 complete.",
        "Task completed successfully. Let me know if you need anything else.",
        "Sure, happy to help.",
        "Summarise the 3 quarterly files in plain English.",
        "I will summarise the 3 quarterly files.",
        "The task was to summarise the 3 files.",
        "Summarised the 3 quarterly files in plain English.",
        "I read the files and compared them.",
        "Wrote the summary to report.md.",
        "The north region bills in EUR.",
        "According to my notes, the north region bills in EUR.",
    ],
)
async def test_chatter_instructions_and_recalled_notes_are_not_findings(scope, summary):
    note = await scope.memory.remember("The north region bills in EUR.")
    action = "Summarise the 3 quarterly files in plain English."
    await scope.learn("t", {"action": action, "summary": summary, "recalled_ids": [note.id]})
    assert await scope.repository.memories.all() == [note]


async def test_a_recalled_note_does_not_hide_a_different_fact(scope):
    note = await scope.memory.remember("sales.csv has 42 rows")
    await scope.learn(
        "t",
        {"action": "Count b.csv", "summary": "42 rows", "recalled_ids": [note.id]},
        {"summary": "sales.csv has 43 rows", "recalled_ids": [note.id]},
    )
    assert len(await scope.facts()) == 3


@pytest.mark.parametrize(
    "pair",
    [
        ("north uses EUR and south uses USD", "north uses USD and south uses EUR"),
        ("The margin is -5%", "The margin is 5%"),
        ("Valid rows have age > 5", "Valid rows have age < 5"),
        ("sales.csv is split by ';'", "sales.csv is split by ','"),
        ("sales.csv is sorted", "sales.csv is not sorted"),
    ],
)
async def test_facts_that_only_look_alike_stay_apart(scope, pair):
    await scope.learn("t", *({"summary": summary} for summary in pair))
    assert await scope.facts() == sorted(pair)


async def test_reports_of_small_talk_instructions_and_hearsay_are_not_findings(scope):
    junk = [
        "The user asked me to analyse the sales data.",
        "As instructed, I will read 3 files.",
        "Recalled from memory: the user prefers charts.",
        "Recalled: VAT is 19%.",
        "From my notes: sales.csv uses semicolons.",
        "According to memory, the port is 8443.",
        "Greeted the user.",
        "The user said hello.",
    ]
    facts = ["From memory.log, the peak is 4 GB.", "The user wants charts as SVG."]
    await scope.learn("t", *({"summary": text} for text in junk + facts))
    assert await scope.facts() == facts
