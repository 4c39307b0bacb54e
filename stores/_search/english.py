"""What ranking knows of English. Text in other languages is matched without it."""

import re

STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """
    a about after again all also am an and any are as at be because been before being both but by
    can could d did do does doing during each for from had has have having he her here hers him
    his how i if in into is it its just ll m me my nor not of on or our ours please re s she
    should so some such t than that the their theirs them then there these they this those to
    too us ve very was we were what when where which while who whom whose why will with would you
    your yours
    """,
    )
)
NAMES_IN_CAPITALS = frozenset({"IT", "US", "WHO"})

# A question says "did it break" where its answer says "it broke", and no stemmer joins those.
_IRREGULAR = """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came deal/dealt draw/drew/drawn
    drink/drank drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought
    find/found fly/flew/flown forget/forgot/forgotten freeze/froze/frozen get/got/gotten
    give/gave/given go/went/gone grow/grew/grown hang/hung hear/heard hide/hid/hidden hold/held
    index/indices keep/kept know/knew/known lead/led learn/learnt leave/left lose/lost make/made
    man/men mean/meant meet/met pay/paid person/people ride/rode/ridden rise/rose/risen run/ran
    say/said see/saw/seen sell/sold send/sent shoot/shot sing/sang/sung sit/sat sleep/slept
    speak/spoke/spoken spend/spent stand/stood steal/stole/stolen swim/swam take/took/taken
    teach/taught tell/told think/thought throw/threw/thrown understand/understood wear/wore/worn
    win/won woman/women write/wrote/written
"""
FORMS = {form: forms.split("/") for forms in _IRREGULAR.split() for form in forms.split("/")}

MONTHS = re.findall(
    r"\w+", "january february march april may june july august september october november december"
)
ASKS_WHEN = re.compile(
    r"\s*(?:since )?(?:when|how long|(?:\w+ )?(?:what|which) (?:year|month|week|day|date))\b",
    re.IGNORECASE,
)
SAYS_WHEN = re.compile(
    r"\b(?:yesterday|today|tomorrow|tonight|ago|last|next|recently|since|weekend|weeks?|months?"
    r"|years?|(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:19|20)\d\d)\b",
    re.IGNORECASE,
)
