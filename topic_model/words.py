"""The one word splitter, shared by the topic model and the nodes.

Stored vocabularies depend on it: a change here is a change of the topic file's format.
"""

import re
import unicodedata

# Addresses, @names, `_num_` placeholders, negated auxiliaries and the ends of contractions.
# Treebank text ("do n't", "it 's") must give the same words as ordinary text.
NO_WORD = re.compile(r"https?://\S+|www\.\S+|@\w+|_num_|\b\w+ ?n't\b|'(?:s|m|d|re|ve|ll)\b")
WORD = re.compile(r"\b[^\W\d_][^\W_]+")

_STOP_WORDS = frozenset(
    """
    about above across actually after again against ago all almost along already also although
    always am among amp an and another any anyone anything anyway are around as at away be became
    because become becomes been before being below between both br but by came can cannot cant
    come comes could did didnt do does doesnt doing done dont down during each either else enough
    etc even ever every everyone everything few for from further get gets getting give given gives
    go goes going gone got gt had has have having he her here hers herself him himself his how
    however if im in instead into is isnt it its itself ive just least less let ll lrb lt made
    make makes making many may maybe me might more most much must my myself neither never no nor
    not nothing now of off often on once one only onto or other others otherwise our ours
    ourselves out over own per perhaps put quite rather re really rrb rt said same say says seem
    seemed seems several shall she should since so some someone something sometimes still such
    take takes than that thats the their theirs them themselves then there therefore these they
    thing things this those though through thus to too took toward towards under unless until up
    upon us ve very via was we went were what whatever when where whether which while who whom
    whose why will with within without wont would yet you your yours yourself
    """.split()
)


def split_words(text: str) -> list[str]:
    """Return the content words of `text`: lower case, in order, repeats kept."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    return [word for word in WORD.findall(NO_WORD.sub(" ", plain)) if word not in _STOP_WORDS]
