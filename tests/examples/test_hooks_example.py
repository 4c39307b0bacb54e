import runpy
from pathlib import Path


def test_the_house_rules_deny_change_redact_and_follow_up(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "hooks.py", run_name="__main__")

    assert capsys.readouterr().out.splitlines() == [
        "mail to ana@example.com: [billing] Invoice due",
        "the scripted model was told: Sent. The contact's phone is [phone].",
        "report: Ana was reminded. Not sent: bo@example.org",
    ]
