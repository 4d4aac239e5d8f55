"""The members of `Modality` for sampling."""


class Sampling:
    pass
