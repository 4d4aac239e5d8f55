"""The members of `Modality` for reading."""


class Reading:
    pass
