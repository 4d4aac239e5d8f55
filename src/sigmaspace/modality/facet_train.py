"""The members of `Modality` for training."""


class Training:
    pass
