"""The one form in which a Hub id is written."""

import re
from dataclasses import dataclass
from typing import Self

_WORD = r"\w[\w.-]*"
#: The Hub's oldest repositories have no owner. A revision may have slashes, so it comes last.
HUB_ID = re.compile(rf"(?P<repository>{_WORD}(?:/{_WORD})?)(?P<folder>(?:/{_WORD})*)(?:@(?P<revision>\w[\w./+-]*))?")
COMMIT = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class HubId:
    """OWNER/NAME[/FOLDER][@REVISION], where a revision is a branch, a tag or a commit."""

    repository: str
    folder: str = ""
    revision: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return None for a text of any other form."""
        match = HUB_ID.fullmatch(text)
        if not match or ".." in text:
            return None
        return cls(match["repository"], match["folder"].lstrip("/"), match["revision"])

    def __str__(self) -> str:
        text = self.repository
        if self.folder:
            text += f"/{self.folder}"
        if self.revision:
            text += f"@{self.revision}"
        return text
