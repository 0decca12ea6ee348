"""Closed-class words, which WordNet leaves out or knows only as rare nouns ("a" the vitamin)."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ONE = _words("a an one another each every 1")
MANY = _words(
    "two three four five six seven eight nine ten eleven twelve twenty dozen dozens hundreds several many multiple "
    "numerous various few both"
)
SINGULAR = ONE | _words("this")
POSSESSIVES = _words("my your his her its our their")
DETERMINERS = SINGULAR | MANY | POSSESSIVES | _words("the that these those some any no other")
# These count only before "of": "a couple of dogs".
GROUPS = _words("group couple bunch lot number herd flock pack crowd row line pile stack set variety collection")
# What stands before these is in view: "a cat photo", "an elephant herd", "a pizza slice".
VIEWS = _words(
    "photo photograph pic picture image portrait snapshot shot selfie closeup video footage drawing sketch "
    "illustration herd flock swarm pair couple family group slice"
)
NEGATIONS = _words("no not without neither nor never lacking")
# A negation carries over these to the next noun: "without a hat or any gloves".
NEGATION_CARRIERS = ONE | _words("any his her its their have has")
TRACES = _words("sign signs trace traces evidence")  # "no sign of a dog"
BEFORE_ADJECTIVES = _words("is are was were in very wearing painted")
ADJECTIVE_ENDINGS = ("ing", "ed", "ly", "less", "able", "ful")
PERSONAL_PRONOUNS = _words("he she him his her himself herself")
SUBJECTS = _words("i you he she it we they who")
FUNCTION_WORDS = (
    DETERMINERS
    | NEGATIONS
    | PERSONAL_PRONOUNS
    | SUBJECTS
    | _words(
        "me us them itself themselves whom whose which what where when how why there here "
        "something anything nothing everything all others and or but so if as than then while because though although "
        "am is are was were be been being has have had having do does did will would could should may might must "
        "front about above across after against along alongside amid among amongst around at atop away before behind "
        "below beneath beside besides between beyond by down during for from in inside into like near nearby next of "
        "off on onto out outside over past through throughout to together toward towards under underneath until up "
        "upon via with within very too also just only s "
        "since unless whether thats theres dont doesnt isnt youre"
    )
)
MODAL_NOUNS = frozenset({"can", "may", "might", "must", "will"})  # WordNet knows them as nouns only.
KOREAN_PARTICLES = ("에서", "으로", "에게", "이", "가", "은", "는", "을", "를", "에", "의", "와", "과", "도", "로")
