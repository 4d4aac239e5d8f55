"""`push_to_hub`: a model, its tuned samplers and its card, in one commit."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from sigmaspace.data.wording import abbreviate
from sigmaspace.errors import InputError, notify
from sigmaspace.hub.branches import MANIFEST, Branch, write_manifest
from sigmaspace.hub.card import Card
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import describe_model, save_model
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import only, with_defaults
from sigmaspace.options.sharing import CardOptions, PushOptions
from sigmaspace.pretrained.hub.errors import talking_to_the_hub
from sigmaspace.sampling.stored_samplers import stored_path, weights_fingerprint
from sigmaspace.store.run_record import MODEL_FILE, SAMPLERS

README = "README.md"
#: Where the card goes if the repository's README is the user's own.
CARD_BESIDE_README = "MODEL_CARD.md"


def push(model: BaseModel, repo_id: str, options: PushOptions) -> str:
    """Return the branch's address. Nothing on the Hub changes until every check has passed and every file is ready."""
    options = with_defaults(PushOptions, options)
    failure = f"{repo_id} was not pushed to the Hugging Face Hub."
    _pin_encoders(model, options.get("token"))
    samplers = _samplers_to_push(model)
    card = Card(model, describe_model(model), list(samplers.values()), only(CardOptions, options))

    with talking_to_the_hub(failure):
        branch = _find_branch(repo_id, options)
    has_own_readme = README in branch.files - branch.our_files
    card_name = CARD_BESIDE_README if has_own_readme else README
    names = [MODEL_FILE, *samplers, card_name, *card.attachments]
    _require_replaceable(branch, names, options["overwrite"])

    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        save_model(model, folder / MODEL_FILE)
        for name, sampler in samplers.items():
            sampler.save(folder / name)
        card.write(folder / card_name, branch.source)
        write_manifest(folder, names)
        with talking_to_the_hub(failure):
            _require_valid_card(branch, folder / card_name)
        with talking_to_the_hub(failure), branch.created(options.get("private", True)):
            _commit(branch, folder, [*names, MANIFEST], options["commit_message"])

    if has_own_readme:
        notify(f"{README} in {branch.repo_id} is your own, so it is kept. The model card is in {card_name}.")
    if branch.head is None and "private" not in options:
        notify(f"{branch.repo_id} is private. Once you have read its card, you can make it public in its settings.")
    return branch.url


def _pin_encoders(model: BaseModel, token: str | None) -> None:
    """Others must be able to fetch them, and at the right commit, which a file of format version 2 does not hold."""
    for encoder in model.pretrained:
        if not encoder.reference.hub_id:
            raise InputError(
                f"{encoder.subject} is a folder here, so others could not open the model. Upload it with "
                f"`hf upload USER/NAME FOLDER`, unless it came from the Hub, and give its id with {encoder.flag}."
            )
        encoder.token = encoder.token or token
        if not encoder.reference.commit:
            encoder.pin()
            model.use_pretrained(encoder)


def _samplers_to_push(model: BaseModel) -> dict[str, TunedSampler]:
    """Return those that were tuned for these weights, by their names in the repository."""
    if model.samplers_folder is None:
        return {}
    weights = weights_fingerprint(model.denoiser)
    samplers = {}
    # In reverse, so that of two for one purpose, the one that sampling would take comes last.
    for path in sorted(model.samplers_folder.glob("evals-*.safetensors"), reverse=True):
        try:
            sampler = TunedSampler.load(path)
        except InputError as error:
            notify(f"{error} It is not pushed.")
            continue
        if sampler.purpose.get("weights") != weights:
            notify(f"{path} was tuned for other weights, so it is not pushed.")
            continue
        purpose = {**sampler.purpose, "ema": None}  # whoever opens these weights asks for no EMA length
        stored = stored_path(model, sampler.evals, purpose)
        if stored:
            samplers[f"{SAMPLERS}/{stored.name}"] = replace(sampler, purpose=purpose)
    return samplers


def _find_branch(repo_id: str, options: PushOptions) -> Branch:
    from huggingface_hub import HfApi
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    validate_repo_id(repo_id)
    api = HfApi(token=options.get("token"))
    user = api.whoami()["name"]  # which also checks the token
    if "/" not in repo_id:
        repo_id = f"{user}/{repo_id}"
    return Branch.find(api, repo_id, options["revision"], options.get("private"))


def _require_replaceable(branch: Branch, names: list[str], overwrite: bool) -> None:
    foreign = sorted(branch.files.intersection([*names, MANIFEST]) - branch.our_files)
    if foreign:
        raise InputError(
            f"{branch.repo_id} has {abbreviate(foreign)}, which sigmaspace did not push, so not even --overwrite "
            "replaces it. Remove it, or choose another repository."
        )
    if branch.exists and branch.our_files and not overwrite:
        raise InputError(
            f"{branch.repo_id} already holds a model. Choose another repository or --revision, or pass --overwrite to "
            "replace it."
        )


def _require_valid_card(branch: Branch, card: Path) -> None:
    """Have the Hub check the card's licence, which a commit would do only once the repository exists.

    The client's own `ModelCard.validate` ignores HF_ENDPOINT in older releases.
    """
    from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

    api = branch.api
    request = {"repoType": "model", "content": card.read_text("utf-8")}
    headers = build_hf_headers(token=api.token)
    hf_raise_for_status(get_session().post(f"{api.endpoint}/api/validate-yaml", json=request, headers=headers))


def _commit(branch: Branch, folder: Path, names: list[str], message: str) -> None:
    """Add these files, and delete the rest of an earlier push. It fails if the branch has moved in the meantime."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    additions = [CommitOperationAdd(name, folder / name) for name in names]
    deletions = [CommitOperationDelete(name) for name in sorted(branch.our_files.difference(names))]
    branch.api.create_commit(
        branch.repo_id,
        [*additions, *deletions],
        commit_message=message,
        revision=branch.name,
        parent_commit=branch.head,
    )
