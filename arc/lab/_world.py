"""The vocabulary of the synthetic stream: what can be true, and ways to say and ask it.

In a wording, {s} is the subject, {v} the value, {old} the value before, and {f} the file.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    """One sort of fact. Each subject makes a fact of it."""

    subjects: tuple[str, ...]
    file: str
    values: tuple[str, ...]
    actions: tuple[str, ...]
    statements: tuple[str, ...]
    changes: tuple[str, ...]
    questions: tuple[str, ...]


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


TABLES = _split("orders, customers, refunds, shipments, invoices, sensors, payroll, returns")
SERVICES = _split("billing, gateway, search, mailer, scheduler, checkout, reports, inventory")
TEAMS = _split("finance, marketing, support, legal, logistics, sales")

KINDS = (
    Kind(
        TABLES,
        "data/{s}.csv",
        _split("UTF-8, Latin-1, UTF-16, cp1252, Shift-JIS"),
        ("Load {f} and report any problems", "Profile the {s} export", "Find out why {f} fails"),
        (
            "{f} is encoded as {v}.",
            "The {s} export only opens cleanly with the {v} encoding.",
            "Reading {f} needs encoding={v}, otherwise accented names come out garbled.",
            "Decoded the {s} file as {v} and every row parsed.",
        ),
        (
            "{f} is now encoded as {v}.",
            "The vendor switched the {s} export from {old} to {v}.",
            "Decoding {f} as {old} no longer works; the new dump is {v}.",
        ),
        ("Which encoding does {f} use?", "What character set should I read the {s} export with?"),
    ),
    Kind(
        TABLES,
        "data/{s}.csv",
        _split("row_uid, ref_no, entry_key, record_id, source_ref, serial_no, ext_id, line_key"),
        ("Check {f} for duplicate rows", "Work out how to join the {s} table", "Describe {f}"),
        (
            "The primary key of {f} is {v}.",
            "Rows in the {s} table are uniquely identified by the {v} column.",
            "Joined {s} on {v}, which has no duplicates or blanks.",
            "{v} is the only unique column in {f}.",
        ),
        (
            "The primary key of {f} is now {v}.",
            "The {old} column in the {s} table was renamed to {v}.",
            "After the migration, {s} rows are keyed by {v} instead of {old}.",
        ),
        ("What is the primary key of {f}?", "Which column do I join the {s} table on?"),
    ),
    Kind(
        SERVICES,
        "services/{s}/config.yaml",
        tuple(str(port) for port in range(8010, 9900, 37)),
        ("Start the {s} service locally", "Review {f}", "Smoke-test {s}"),
        (
            "The {s} service listens on port {v}.",
            "{f} sets port: {v}.",
            "Reached {s} at localhost:{v} and its health check passed.",
            "Port {v} is the one that {s} binds at startup.",
        ),
        (
            "The {s} service now listens on port {v}.",
            "Moved {s} from port {old} to {v} because of a clash.",
            "Changed the port in {f} to {v}.",
        ),
        ("Which port does the {s} service listen on?", "Where do I connect to {s} locally?"),
    ),
    Kind(
        SERVICES,
        "services/{s}/client.py",
        tuple(f"{n} seconds" for n in (5, 12, 20, 30, 45, 75, 90, 120)),
        ("Investigate slow calls to {s}", "Audit the retry logic in {f}", "Load-test {s}"),
        (
            "The request timeout for {s} is {v}.",
            "Calls to {s} are abandoned after {v}.",
            "{f} gives each request {v} before it raises TimeoutError.",
            "Confirmed that the {s} client times out at {v}.",
        ),
        (
            "The request timeout for {s} is {v} as of this change.",
            "Changed the {s} timeout from {old} to {v}.",
            "{f} now waits {v} for a reply.",
        ),
        ("What is the request timeout for {s}?", "How long does the {s} client wait for a reply?"),
    ),
    Kind(
        SERVICES,
        "services/{s}/OWNERS",
        _split("Priya Nair, Tom Okafor, Mei Lin, Jonas Berg, Ana Duarte, Omar Haddad, Eva Novak"),
        ("Find a reviewer for the {s} change", "Prepare the {s} release", "Triage {s} alerts"),
        (
            "{v} owns the {s} service.",
            "Changes to {s} need sign-off from {v}.",
            "{f} lists {v} as the maintainer.",
            "Sent the {s} question to {v}, who is responsible for it.",
        ),
        (
            "{v} now owns the {s} service.",
            "{old} handed {s} over to {v}.",
            "The new maintainer of {s} is {v}.",
        ),
        ("Who owns the {s} service?", "Who should approve a change to {s}?"),
    ),
    Kind(
        SERVICES,
        "services/{s}/Makefile",
        _split("make check, pytest -x, tox -e unit, npm test, just verify, nox -s tests"),
        ("Run the {s} tests", "Fix the failing build of {s}", "Set up {s} for development"),
        (
            "The {s} tests are run with `{v}`.",
            "Use `{v}` to test {s}; calling the runner any other way skips the fixtures.",
            "Ran `{v}` in services/{s} and the suite passed.",
            "CI checks {s} by calling `{v}`.",
        ),
        (
            "The {s} tests are now run with `{v}`.",
            "`{old}` was removed from {s}, so run `{v}`.",
            "Ported the {s} suite to `{v}`.",
        ),
        ("How do I run the {s} tests?", "Which command checks {s} before a merge?"),
    ),
    Kind(
        TEAMS,
        "reports/{s}/README.md",
        _split("PDF, Excel, Markdown, PowerPoint, HTML"),
        ("Build the monthly report for {s}", "Read the feedback from {s}", "Send {s} the figures"),
        (
            "The {s} team wants its reports as {v}.",
            "Delivered the summary in {v}, the format {s} prefers.",
            "People in {s} only open {v} attachments.",
            "{f} asks for {v} output.",
        ),
        (
            "The {s} team now wants its reports as {v}.",
            "The head of {s} asked for {v} rather than {old} from here on.",
            "Reports for {s} go out in {v} starting this month.",
        ),
        ("Which format does {s} want its reports in?", "How should I deliver results to {s}?"),
    ),
)

# A wrong value, from a source that the episode itself doubts.
RUMOURS = (
    "An old wiki page claims otherwise, which I could not confirm: {claim}",
    "According to a comment from last year (unverified): {claim}",
    "A draft ticket, possibly out of date, says: {claim}",
)

# Work that teaches nothing lasting, about the same tables and services as the facts.
CHORES = (
    (
        "Lint services/{service}",
        "Fixed {n} lint warnings in {service}.",
        "services/{service}/app.py",
    ),
    ("Count new {table} rows", "Today's batch added {n} rows to {table}.", "data/{table}.csv"),
    ("Plot weekly {table}", "Drew the weekly {table} chart from {n} points.", "data/{table}.csv"),
    ("Scan the {service} log", "Read {n} lines of the {service} log and saw nothing unusual.", ""),
    ("Tidy the workspace", "Deleted {n} temporary files left by run {hex}.", ""),
    ("Draft a note for {team}", "Wrote a status note of {n} words for the {team} team.", ""),
    ("Rebase the {service} branch", "Rebased the {service} branch onto commit {hex}.", ""),
    ("Time the {service} tests", "The {service} tests took {n} ms on this run.", ""),
    ("Sample {table}", "Spot-checked {n} rows of data/{table}.csv by eye.", "data/{table}.csv"),
    ("Check the {team} report", "Corrected two typos in the report for {team}.", ""),
)
FAILURES = (
    "The connection to {service} was reset after {n} ms, so nothing was checked.",
    "Could not finish: the disk filled up while copying {table}.",
    "The command was killed before it printed anything (job {hex}).",
)
ASIDES = (
    "No other files were touched.",
    "Everything else looked as expected.",
    "The first attempt had a typo, so I ran it again.",
    "Full output is in logs/run-{hex}.txt.",
    "This took {n} ms in total.",
    "I started by listing the folder and skimming the recent commits.",
    "Nothing here blocks the next step.",
    "There were {n} warnings, all from third-party code.",
)
