from typing import Annotated, Any

from sigmaspace.cli.flags import ModelSource, argument, open_model, with_flags
from sigmaspace.errors import printable
from sigmaspace.options.common import LoadOptions
from sigmaspace.options.sharing import PushOptions


@with_flags(PushOptions, LoadOptions)
def push(
    model: ModelSource, repo_id: Annotated[str, argument("The repository, as USER/NAME.")], **options: Any
) -> None:
    """Upload a model to the Hugging Face Hub, with its tuned samplers and a model card."""
    loaded = open_model(model, options)
    print(f"Pushed to {printable(loaded.push_to_hub(repo_id, **options))}")
