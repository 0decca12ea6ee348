"""How strongly a photo's captions speak for a class."""

DENIED = -1  # Negated, or not among a tagged photo's tags.
UNMENTIONED = 0
HINTED = 1  # A doubtful link, which the photo must confirm.
IMPLIED = 2  # A synonym, a kind, or an unambiguous head noun.
NAMED = 3  # The class's name, or one of the user's synonyms.
