"""A scripted model for each guide. The tools that it calls are real."""

import json
import re

from arc.testing import call

TOTALS = """\
import collections, csv
totals = collections.Counter()
for row in csv.DictReader(open({file!r})):
    totals[row["region"].title()] += int(row["revenue"]) - {net} * int(row["refunds"])
lines = [{sentence!r}.format(*each) for each in totals.most_common({count})]
print(*lines, sep="\\n", file=open({out!r}, "w"))
print(*lines, sep="\\n")
"""
RULE = "Revenue means net of refunds."
INVOICES = {
    "A-1042": {"vendor": "Alder Paper Ltd", "issued": "2026-03-03", "order": None, "total": 1200},
    "2026-77": {
        "vendor": "Birke Logistik GmbH",
        "issued": "2026-03-17",
        "order": "PO-5531",
        "total": 2558.5,
    },
}


def delegating(thread):
    """The orchestrator hands its prompt to one thread, whose report is the answer."""

    def reply(request):
        if not request.is_orchestrator:
            return thread(request)
        assert request.step == 0, request.results
        return call("Thread", action=request.prompt, final=True)

    return reply


def printed_by(request):
    return request.results[0].partition("[Saved")[0].strip()


@delegating
def tutorial(request):
    if request.step:
        return printed_by(request)
    net = RULE in request.text
    sentence = (
        "{} leads net of refunds, at {:,}." if net else "{} has the highest revenue, at {:,}."
    )
    out = "outputs/net.md" if net else "outputs/summary.md"
    code = TOTALS.format(file="sales.csv", net=int(net), sentence=sentence, count=1, out=out)
    return call("Python", code=code)


def table_from_documents(request):
    (fields,) = (fields for number, fields in INVOICES.items() if number in request.text)
    return json.dumps(fields)


@delegating
def monthly_report(request):
    if request.step:
        return printed_by(request)
    if "2026-02" in request.prompt:
        script = re.search(r"/episodes/\w+\.py", request.text)[0]
        return call("Python", code=f"exec(open({script!r}).read().replace('2026-01', '2026-02'))")
    code = TOTALS.format(
        file="2026-01.csv",
        net=int(RULE in request.text),
        sentence="- {} took {:,}.",
        count=None,
        out="outputs/2026-01.md",
    )
    return call("Python", code=code)


@delegating
def revise_a_contract(request):
    source, changes = "contract.docx", {"30 days": "45 days", "at any time": "once a year"}
    if "notice" in request.prompt:
        source, changes = "outputs/contract.docx", {"90 days": "60 days"}
    if request.step == 0:
        return call("Read", path=source)
    if request.step == 1:
        skill = re.search(r"/skills/editing-documents", request.text + request.system)[0]
        edits = [{"find": a, "replace": b, "comment": "Our terms."} for a, b in changes.items()]
        command = f"python {skill}/redline.py {source} - outputs/contract.docx --author Buyer"
        return call("Bash", command=f"{command} <<'END'\n{json.dumps(edits)}\nEND")
    return " ".join(f'"{old}" is now "{new}".' for old, new in changes.items())
