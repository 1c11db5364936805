"""The constants of BM25, which both back ends follow so that they rank alike."""

# A word in a title or a heading counts this many times a word of the text.
CONTEXT_WEIGHT = 2.0
# BM25's k1 and b. In a whole record, a word that keeps coming back goes on saying something.
PASSAGE_SATURATION, RECORD_SATURATION = 1.2, 4.0
LENGTH_WEIGHT = 0.5
# How much a word that is nowhere to be found counts against every match, beside one that is found once.
MISSING_WEIGHT = 0.5
# Nominees come from this many times their number, so that one long record cannot supply them all.
POOL = 10
