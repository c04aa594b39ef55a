"""The base class of typed results that are also printed or stored as JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class JsonModel(BaseModel):
    """A result whose fields are the keys of its JSON, in order.

    An optional field that was never set is left out of the JSON. Unknown keys of a stored file
    are kept, so that writing it again loses nothing.
    """

    model_config = ConfigDict(strict=True, extra="allow")

    def to_json(self) -> dict[str, Any]:
        """Return the plain dict that the command line prints and the Python interface returns."""
        # The fields hold only JSON's own types. pydantic's JSON mode would garble a key that is a
        # file's name in another encoding than UTF-8.
        return self.model_dump(exclude_unset=True)
