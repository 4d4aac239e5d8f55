"""The options of `push_to_hub`."""

from typing import Annotated, Any

from sigmaspace.options.common import COUNT_FLAGS
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.sampling import BudgetOptions, ConditionOptions, GuidanceOptions

MAX_SAMPLES = 64


@titled("The model card")
class CardOptions(BudgetOptions, ConditionOptions, GuidanceOptions, total=False):
    n: Annotated[
        int | None,
        Option(
            f"The samples to show, from 0 to {MAX_SAMPLES}. Default: 16, or one for each condition.", flags=COUNT_FLAGS
        ),
    ]
    evaluation: Annotated[
        Any,
        Option(
            "The figures to show: a file of what evaluate --json printed, or in Python an Evaluation.",
            metavar="FILE",
            is_path=True,
        ),
    ]
    license: Annotated[str | None, Option("The Hub's name for the model's licence, such as mit.", metavar="NAME")]


class PushOptions(CardOptions, total=False):
    """The options of `Model.push_to_hub`."""

    private: Annotated[bool | None, Option("Whether the repository is private. Default: a new one is.")]
    revision: Annotated[str, Option("The branch, which is made if it is missing.", default="main", metavar="BRANCH")]
    commit_message: Annotated[str, Option("The commit's summary.", default="Upload a model", metavar="TEXT")]
    token: Annotated[str | None, Option("An access token. Default: HF_TOKEN, or that of hf auth login.", flags=())]
    overwrite: Annotated[
        bool, Option("Replace the files of an earlier push, and no others.", default=False, flags=["--overwrite"])
    ]
