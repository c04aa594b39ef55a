"""The error of this package, which cannot import the one in `absa_fl`."""


class TopicError(Exception):
    """A fault in a corpus or a topic file. The message names the place and the fix."""
