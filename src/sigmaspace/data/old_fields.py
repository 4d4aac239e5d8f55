"""The fields that belong to the subclasses of `Dataset`. Delete this module once no caller uses them on the base."""

from dataclasses import dataclass, field
from typing import Any

FORMS = {
    "ImageDataset": "images",
    "VolumeDataset": "volumes",
    "ItemDataset": "items",
    "ShardDataset": "shards",
    "TableDataset": "table",
    "TypedTable": "table",
}


@dataclass(kw_only=True)
class OldFields:
    form: str = "array"
    sizes: Any = field(default_factory=dict)
    ending: Any = None
    placements: Any = ()

    def __post_init__(self) -> None:
        self.form = FORMS.get(type(self).__name__, self.form)

    def __getattr__(self, name: str) -> Any:
        defaults: dict[str, Any] = {
            **dict.fromkeys(["resample", "schema", "library", "zoom", "layout", "stems"]),
            "numbers": "float64",
            "file_sizes": {},
            "is_part": False,
            "holders": (),
        }
        if name not in defaults:
            raise AttributeError(name)
        return defaults[name]
