"""The members of `Modality` for scoring."""


class Scoring:
    pass
