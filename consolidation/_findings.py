"""Rules that draw self-contained facts from an episode, without a model."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from functools import lru_cache

from arc._core.records import Episode
from arc._core.report import confirmed
from arc._core.text import one_line
from arc.consolidation._claims import Claim, is_negated, ordered_words, split_context
from arc.consolidation._dates import resolve_dates
from arc.consolidation._long_term import memory_id_of
from arc.consolidation._statements import (
    CJK_CHARACTER,
    Statement,
    is_sentence,
    sentences,
    statements,
)
from arc.consolidation._wording import (
    base_name,
    base_names_in,
    figures,
    file_names,
    terms,
    terms_in_any_script,
)

MAX_FINDINGS = 20  # from one episode
_STATEMENT_CHARS = 500
_STATEMENTS_WEIGHED = 500
_FILES_NAMED = 3
_SHORT_ACTION_CHARS = 160  # a longer one asks for several things, so no fragment answers it

_CHATTER = terms("""
    hello hi hey greetings good morning afternoon evening day today thanks thank welcome bye goodbye
    ok okay sure certainly great nice glad happy hope help helpful ready please sorry cheers team
    everyone all done finished complete completed success successful successfully task action work
    job step request requested asked instructed understood acknowledged noted got let know need
    anything else nothing new more further report result results summary findings key answer final
    following follows below above everything went well fine looks problem working
""")
_OF_DELIVERY = terms("""
    file path output saved written stored located location available found see document chart
    script deliverable attached full
""")
_ATTRIBUTION = re.compile(
    r"^(?:(?:according to|per|as) [\w ]*(?:not(?:es?|ed)|memory|recalled|known|said|earlier)"
    r"[\w ]*[,:]|(?:the |my )?(?:earlier |recalled )?notes? says?(?: that)?|reminder:|answer:) "
    r"| ?[(\[](?:from |see )?(?:mem|memo|ep)_\w+[)\]]",
    re.IGNORECASE,
)
_GREETING = re.compile(r"(?:hello|hi|hey|greetings|thanks?|good (?:morning|evening|day))\b", re.I)
_STEP_NUMBER = re.compile(r"^(?:task|step|thread) #?\d+\b", re.I)
_FINDING_LEAD = re.compile(
    r"^(?:I|we) (?:have )?(?:found|confirmed|verified|learned|noticed|discovered)(?: that)? "
    r"|^(?:note|finding|result|summary|important|correction|update|found|done): (?=\S+ \S+ \S)",
    re.I,
)
_INTENTION = re.compile(
    r"(?:(?:now|next|first),? )?(?:(?:I|we)(?:'ll| will| need to| am going to| was (?:asked|told))"
    r"|let(?: me|'s)|you asked|(?:the|my|your) (?:task|instructions?|action) (?:is|was|are|were))\b"
    r"|(?:task|instructions?|action):"
    r"|as (?:instructed|requested|asked),? (?:I|we)(?:'ll| will| am going to)\b"
    r"|(?:the )?user (?:has )?(?:asked|asks|told|instructed|wants|wanted) (?:me|us)\b",
    re.I,
)
_SMALL_TALK = re.compile(
    r"(?:I |(?:the )?user )?(?:(?:greeted|thanked|welcomed) (?:the user|me)\b"
    r"|(?:said|says) (?:hello|hi|thanks|goodbye)\b|exchanged greetings\b)",
    re.I,
)
# It says itself that it is hearsay, which an ingested episode has no other way to show.
_FROM_MEMORY = re.compile(
    r"(?:(?:as )?(?:recalled|remembered)(?: from)?|from|according to|per)"
    r"(?: (?:my|the|an?|earlier|previous|recalled|long-term))* (?:memory|memories)[:,]"
    r"|(?:from|according to|per) (?:the )?(?:my|earlier|previous|recalled) notes?[:,]"
    r"|recalled(?: (?:notes?|facts?))?:|I (?:recall|remember)(?:ed)?\b",
    re.I,
)
# In the middle of a sentence, a capital marks a title, such as "From Me to You".
_TO_THE_READER = re.compile(
    r"^(?:Your?|Please|Unfortunately|Sorry)\b(?! [A-Z])|\b(?:your?|please|feel free)\b"
    r"|\bI(?:['\u2019]\w+| am| have| can\w*| hope| apologi[sz]e)\b"
    r"|\b(?:[Ss]afe travels|[Hh]ave a (?:great|good|nice|wonderful|safe|pleasant))\b|^Enjoy\b"
    r"|[你您]|谢谢|^(?:好的|请|再见|收到|我(?!们的)|(?:任务|工作)?已?经?(?:完成|保存|生成))"
)
# A reply that goes into a person's own affairs is about one conversation, as a report is not.
_CONVERSATION = re.compile(r"\b[Yy]our (?!instruction|request\b|question)[a-z]|\bWould you like\b")
_FIRST_PERSON = re.compile(r"I [a-z]")
_PROGRESS = re.compile(
    r"\bsuccessfully\b|\b(?:ha(?:s|ve) been|will be) (?:processed|refunded|charged|issued|sent)\b"
)
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|do|does|uses?|contains?|must)\b|[.。]$")
_DOUBT = re.compile(
    r"\b(?:(?:could|was|were)(?: not|n['\u2019]t) (?:be )?(?:able|confirm|verif|check|determin)\w*"
    r"|(?:can ?not|can['\u2019]t|did not|didn['\u2019]t|not(?: yet| been)*|unable to) (?:be )?"
    r"(?:confirm|verif)\w*|I (?:could not|couldn['\u2019]t|was unable|think|believe|guess)"
    r"|un(?:confirmed|verified|checked|clear|certain|sure)|not sure|probably|presumably|possibly"
    r"|perhaps|maybe|might|seems that|"
    r"assum(?:e|ed|ing))\b|无法(?:确认|核实|验证)|未经?(?:确认|核实|验证)|可能",
    re.IGNORECASE,
)
# In the report of a thread that gave up, these words mark the part that it did not do.
_UNDONE = re.compile(
    r"\b(?:could(?: not|n['\u2019]t)|can ?not|can['\u2019]t|did(?: not|n['\u2019]t)|unable|fail\w*"
    r"|remain\w*|still|yet|to ?do|next|needs?|ran out|timed out|missing|denied|blocked|unavailable"
    r"|unreadable|untested|unfinished|skipped|pending|outstanding|should|would|may|seems?|appears?"
    r"|not (?:been |be )?(?:\w+ed|done|found|run|read|written|exist))\b|无法|未能|尚未|失败",
    re.IGNORECASE,
)
_GAVE_UP = re.compile(r"[\s*#]*INCOMPLETE\b[\s*:.\uff1a-]*")
_CLAUSE_BREAK = re.compile(r",? (?:but|though|although) |; |\uff0c但是?")
_POINTS_BACK = re.compile(
    r"\b(?:it|this|that|these|those|them|either|above)\b\W*(?:$|is|are|was|could)", re.I
)
_QUESTION = re.compile(r"\?|\b(?:whether|if|which|check|verify|confirm|or)\b", re.I)
_WRITE_CLAIM = re.compile(
    r"^(?:I |I've |I have )?(?:successfully )?(?:wrote|written|saved|created|generated)\b"
    r"|\b(?:been|was|were) (?:written|saved)\b",
    re.I,
)
_CUT_MARK = re.compile(r"… \[cut: |\[…\]|^\[Inspect ")


@dataclass(frozen=True)
class Finding:
    """`text` can be read alone. Two findings with the same `key` say the same thing."""

    text: str
    key: str
    episode: Episode


def draw_findings(
    episode: Episode, prompt: str, recalled: Sequence[str], zone: tzinfo = UTC
) -> list[Finding]:
    """What an episode found out, beyond its instructions and the notes that it was shown."""
    instructions = [_Instruction.of(text) for text in (episode.action, prompt)]
    notes, files = RecalledNotes(recalled), _subject_files(episode)
    takes_a_fragment = gives_one_answer(episode) and len(episode.action) <= _SHORT_ACTION_CHARS
    is_conversation = bool(_CONVERSATION.search(episode.summary))
    findings: dict[str, Finding] = {}
    for statement in _split_report(episode)[0]:
        text = statement.text
        dated = resolve_dates(text, episode.created_at, zone)
        about = file_names(text) or file_names(statement.heading) or files
        if (
            not (takes_a_fragment or _stands_alone(statement))
            or (is_conversation and not file_names(text))
            or _tells_of_delivery(text, episode)
            or any(instruction.is_restated_by(text) for instruction in instructions)
            or notes.are_repeated_by(dated, about)
        ):
            continue
        finding = _in_context(replace(statement, text=dated), about, episode, zone)
        findings.setdefault(finding.key, finding)
        if len(findings) == MAX_FINDINGS:
            break
    return list(findings.values())


def gives_one_answer(episode: Episode) -> bool:
    """Whether a completed episode's report makes just one statement, which answers its action."""
    found, doubted = _split_report(episode)
    return episode.success and len(found) == 1 and not doubted


def established_statements(episode: Episode) -> list[str]:
    """What an episode reported as found, and did not itself put in doubt."""
    return [statement.text for statement in _split_report(episode)[0]]


def is_established(content: str, episode: Episode) -> bool:
    """Whether a policy's text restates what an unfinished episode found, not what it doubted."""
    found, doubted = _split_report(episode)
    text = split_context(content)[0]
    words = terms_in_any_script(text)
    closest = max(found, key=lambda each: len(terms_in_any_script(each.text) & words), default=None)
    if closest is None:
        return False
    shared = len(terms_in_any_script(closest.text) & words)
    known = " ".join([episode.action, *(f"{each.heading} {each.text}" for each in found)])
    return (
        2 * shared >= min(len(words), len(terms_in_any_script(closest.text)))
        and all(len(terms_in_any_script(each.text) & words) < shared for each in doubted)
        and is_negated(text) == is_negated(closest.text)
        and _numbers(text) <= _numbers(known)
    )


def _numbers(text: str) -> set[str]:
    """Those outside dates and the marks of masked secrets."""
    rest = re.sub(r"\d{4}-\d\d-\d\d|\[masked secret \w+\]", "", text)
    return {n.replace(",", "") for n in re.findall(r"(?<![A-Za-z\d])\d+(?:[.,]\d+)*", rest)}


def _subject_files(episode: Episode) -> list[str]:
    named = [path for path in file_names(episode.action) if path not in episode.files_modified]
    names = {base_name(path) for path in named}
    both = [path for path in episode.files_read if base_name(path) in names]
    return both or named + episode.files_read


def _split_report(episode: Episode) -> tuple[list[Statement], list[Statement]]:
    """The report's informative statements, and those that it doubts or left undone.

    Of an episode that did not complete, only a report that admits this is believed. One that
    claims success has been shown to be wrong.
    """
    report = confirmed(episode.summary)
    admission = _GAVE_UP.match(report)
    if episode.output is not None or not (episode.success or admission):
        return [], []
    parts = list(statements(report[admission.end() :] if admission else report))
    if admission:
        parts = [replace(p, text=clause) for p in parts for clause in _CLAUSE_BREAK.split(p.text)]
    # One word is a finding only as the whole answer to an action.
    least = 1 if len(parts) == 1 and episode.action else 2
    found, doubted = list[Statement](), list[Statement]()
    for part in parts:
        text, whole = _FINDING_LEAD.sub("", part.text), f"{part.heading}: {part.text}"
        if _DOUBT.search(whole) or (admission and _UNDONE.search(whole)):
            doubted.append(part)
            if found and (_POINTS_BACK.search(text) or len(text.split()) < 3):
                doubted.append(found.pop())
        elif len(text) <= _STATEMENT_CHARS and _says_something(text, least):
            heading = part.heading if terms(part.heading) - _CHATTER else ""
            found.append(Statement(text, one_line(heading, 120)))
    # "I could not confirm the rate" also takes back "The rate is 19%".
    topics = {_topic(each.text) for each in doubted if _DOUBT.search(each.text)}
    kept: list[Statement] = []
    for each in found[:_STATEMENTS_WEIGHED]:
        words = terms(each.text) if topics else frozenset()
        is_taken_back = any(2 * len(topic & words) > len(topic) for topic in topics)
        (doubted if is_taken_back else kept).append(each)
    return kept, doubted


def _topic(doubt: str) -> frozenset[str]:
    return terms(_DOUBT.sub("", doubt)) - _CHATTER


def _says_something(text: str, least_terms: int) -> bool:
    if text.endswith(("?", "\uff1f")) or _INTENTION.match(text) or _CUT_MARK.search(text):
        return False
    if _SMALL_TALK.match(text) or _FROM_MEMORY.match(text) or _TO_THE_READER.search(text):
        return False
    text = _STEP_NUMBER.sub("", text)
    substance = terms(text) - _CHATTER
    if _GREETING.match(text):
        return len(substance) > 2
    if figures(text) or len(CJK_CHARACTER.findall(text)) > 2:
        return True
    # Other scripts without spaces put a whole sentence in one term.
    unspaced = not text.isascii() and any(len(term) > 7 for term in substance)
    return (unspaced or len(substance) >= least_terms) and not _FIRST_PERSON.match(text)


def _stands_alone(statement: Statement) -> bool:
    """Whether it can be understood away from its report, as a line of a list or table cannot."""
    text = statement.text
    if file_names(text) or file_names(statement.heading):
        return True
    is_an_item = statement.heading and not _VERB.search(text)
    return is_sentence(text) and not (is_an_item or _FIRST_PERSON.match(text))


def _tells_of_delivery(text: str, episode: Episode) -> bool:
    """Whether it is about the thread's own work, which the episode records as it was observed."""
    if _WRITE_CLAIM.search(text) or _PROGRESS.search(text):
        return True
    if not (named := file_names(text)):
        return False
    delivered = {base_name(artifact.path) for artifact in episode.artifacts}
    rest = terms(text) - terms(" ".join(named)) - _CHATTER - _OF_DELIVERY
    is_the_answer = text in named and not episode.files_modified  # as to "Which file is largest?"
    return base_names_in(text) <= delivered or not (rest or is_the_answer)


@dataclass(frozen=True)
class _Instruction:
    sentences: Sequence[tuple[str, bool]]  # the words of each, and whether it is negated
    asks: bool

    @staticmethod
    @lru_cache(maxsize=8)  # every episode of a task has the same prompt, which may be long
    def of(text: str) -> "_Instruction":
        parts = [part for line in text.splitlines() for part in sentences(line)]
        worded = [(_spaced(ordered_words(part)), is_negated(part)) for part in parts]
        return _Instruction(worded, bool(_QUESTION.search(text)))

    def is_restated_by(self, text: str) -> bool:
        words, negated = ordered_words(text), is_negated(text)
        # The answer to "check whether X" is rightly made of the question's own words, and a bare
        # figure may match one in the instruction by chance.
        may_be_a_part, said = not self.asks and len(words) > 2, _spaced(words)
        return any(
            said == sentence or (may_be_a_part and said in sentence and negated == is_negative)
            for sentence, is_negative in self.sentences
        )


def _spaced(words: Sequence[str]) -> str:
    return f" {' '.join(words)} "


class RecalledNotes:
    """The notes that an episode was given, which it may only be echoing.

    An echo says the same as a note, in the same order. Sharing its words is not enough.
    """

    def __init__(self, notes: Sequence[str]) -> None:
        self._notes = notes

    def are_repeated_by(self, text: str, about: Sequence[str] = ()) -> bool:
        if not self._notes:
            return False
        claim = Claim.of(_ATTRIBUTION.sub("", text))
        files = claim.files or about
        return any(
            _may_be_the_same(files, said.files)
            and not claim.names_another_subject(said)
            # "It is now 19%" is news even if an old note said 19%, as the value has changed back.
            and (said.tells_of_change or not claim.tells_of_change)
            for note in self._notes
            for said in _claims_in(note).get(claim.gist, ())
        )


@lru_cache(maxsize=256)  # a task's episodes are mostly shown the same notes
def _claims_in(note: str) -> dict[object, list[Claim]]:
    texts = [each.text for each in statements(note)]
    for line in note.splitlines():
        text, context = split_context(_ATTRIBUTION.sub("", line.strip().removeprefix("- ")))
        texts += (f"{part} (about: {context})" for part in {text, *sentences(text)})
    claims: dict[object, list[Claim]] = {}
    for claim in map(Claim.of, texts):
        claims.setdefault(claim.gist, []).append(claim)
    return claims


def _may_be_the_same(ours: Iterable[str], theirs: Iterable[str]) -> bool:
    """Whether two lists of paths share a file, or one of them names none."""
    pairs = [(f"/{a}", f"/{b}") for a in ours for b in theirs]
    return not pairs or any(a.endswith(b) or b.endswith(a) for a, b in pairs)


def _in_context(
    statement: Statement, about: Sequence[str], episode: Episode, zone: tzinfo
) -> Finding:
    text = statement.text
    names_a_file = bool(file_names(text))
    whole = is_sentence(text)
    if names_a_file and whole and not statement.heading:
        return Finding(text, memory_id_of(text), episode)

    files = [] if names_a_file else list(about[:_FILES_NAMED])
    action = ""
    if not whole or _numbers(text):
        is_short = len(episode.action) <= _SHORT_ACTION_CHARS
        action = one_line(episode.action, _SHORT_ACTION_CHARS if is_short else 80)
    unnamed = ", ".join(path for path in files if path not in f"{statement.heading} {action}")
    context = "; ".join(filter(None, (statement.heading, unnamed, action)))
    context = resolve_dates(context, episode.created_at, zone)
    # A sentence means the same whichever action led to it. A fragment does not.
    identity = [text, statement.heading, *sorted(files), "" if whole else episode.action]
    return Finding(
        f"{text} (about: {context})" if context else text, memory_id_of(" ".join(identity)), episode
    )
