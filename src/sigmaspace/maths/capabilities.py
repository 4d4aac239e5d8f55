"""What a job may need of a model. Any part of the model can refuse, and says why."""

from typing import Literal

#: "denoising": its network estimates the clean data at every noise level, so any solver or guidance can use it.
Capability = Literal["denoising"]
