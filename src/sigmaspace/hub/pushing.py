"""`push_to_hub`: a model, its tuned samplers and its card, in one commit."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sigmaspace.errors import InputError, notify
from sigmaspace.files import sha256_of
from sigmaspace.hub.card import Card
from sigmaspace.hub.creating import new_branch, new_repository
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import describe_model
from sigmaspace.model.encoders import use_encoder
from sigmaspace.model.summary import some
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import only, with_defaults
from sigmaspace.options.sharing import CardOptions, PushOptions
from sigmaspace.pretrained.hub.errors import talking_to_the_hub
from sigmaspace.sampling.stored_samplers import stored_path, weights_fingerprint
from sigmaspace.store import tensorfile
from sigmaspace.store.run_record import MODEL_FILE, SAMPLERS

#: It marks a repository as a model of ours, and holds the SHA-256 of each file that was pushed.
MANIFEST = "sigmaspace.json"
README = "README.md"
#: Where the card goes if the repository's README is the user's own.
CARD_BESIDE = "MODEL_CARD.md"


@dataclass(frozen=True)
class Branch:
    """The commit that a push builds on, its files, and those of them that are still as sigmaspace pushed them."""

    head: str | None = None
    exists: bool = False
    files: set[str] = field(default_factory=set)
    ours: set[str] = field(default_factory=set)


def push(model: BaseModel, repo_id: str, options: PushOptions) -> str:
    """Nothing on the Hub changes until every check has passed and every file is ready."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    options = with_defaults(PushOptions, options)
    api, revision = HfApi(token=options.get("token")), options["revision"]
    failure = f"{repo_id} was not pushed to the Hugging Face Hub."
    _pin_encoders(model, options.get("token"))
    description, samplers = describe_model(model), dict(_samplers(model))
    card = Card(model, description, list(samplers.values()), only(CardOptions, options))
    with talking_to_the_hub(failure):
        validate_repo_id(repo_id)
        user = api.whoami()["name"]
        repo_id = repo_id if "/" in repo_id else f"{user}/{repo_id}"
        branch = _branch(api, repo_id, revision, options.get("private"))
    card_name = CARD_BESIDE if README in branch.files - branch.ours else README
    names = [MODEL_FILE, *samplers, card_name, *card.attachments]
    _require_replaceable(repo_id, branch, names, options["overwrite"])

    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tensorfile.write(folder / MODEL_FILE, "model", description, model.state_dict())
        for name, sampler in samplers.items():
            sampler.save(folder / name)
        card.write(folder / card_name, repo_id if revision == "main" else f"{repo_id}@{revision}")
        hashes = {name: sha256_of(folder / name) for name in names}
        (folder / MANIFEST).write_text(json.dumps({"files": hashes}, indent=2))
        operations: list[Any] = [CommitOperationAdd(name, folder / name) for name in [*names, MANIFEST]]
        operations += [CommitOperationDelete(name) for name in sorted(branch.ours - {*names, MANIFEST})]
        with talking_to_the_hub(failure):
            _require_valid_card(api, folder / card_name)
        with talking_to_the_hub(failure), _created(api, repo_id, revision, branch, options.get("private", True)):
            message = options["commit_message"]
            api.create_commit(repo_id, operations, commit_message=message, revision=revision, parent_commit=branch.head)
    if card_name != README:
        notify(f"{README} in {repo_id} is your own, so it is kept. The model card is in {card_name}.")
    if branch.head is None and "private" not in options:
        notify(f"{repo_id} is private. Once you have read its card, you can make it public in its settings.")
    return f"{api.endpoint}/{repo_id}" + f"/tree/{revision}" * (revision != "main")


def _pin_encoders(model: BaseModel, token: str | None) -> None:
    """Others must be able to fetch them, and at the right commit, which format version 2 did not hold."""
    for encoder in model.pretrained:
        if not encoder.reference.hub_id:
            raise InputError(
                f"{encoder.subject} is a folder here, so others could not open the model. Upload it with "
                f"`hf upload USER/NAME FOLDER`, unless it came from the Hub, and give its id with {encoder.flag}."
            )
        encoder.token = encoder.token or token
        if not encoder.reference.commit:
            encoder.pin()
            use_encoder(model, encoder)


def _require_valid_card(api: Any, card: Path) -> None:
    """A commit would check its licence only once the repository exists.

    The client's own `ModelCard.validate` ignores HF_ENDPOINT in older releases.
    """
    from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

    asked = {"repoType": "model", "content": card.read_text("utf-8")}
    headers = build_hf_headers(token=api.token)
    hf_raise_for_status(get_session().post(f"{api.endpoint}/api/validate-yaml", json=asked, headers=headers))


def _created(
    api: Any, repo_id: str, revision: str, branch: Branch, private: bool | None
) -> AbstractContextManager[None]:
    if branch.head is None:
        return new_repository(api, repo_id, revision, private)
    return nullcontext() if branch.exists else new_branch(api, repo_id, revision, branch.head)


def _samplers(model: BaseModel) -> Iterator[tuple[str, TunedSampler]]:
    """Those that were tuned for these weights, by their names in the repository."""
    weights = weights_fingerprint(model.denoiser)
    # In reverse, so that of two for one purpose, the one that sampling would take comes last.
    for path in sorted(model.samplers.glob("evals-*.safetensors"), reverse=True) if model.samplers else ():
        try:
            sampler = TunedSampler.load(path)
        except InputError as error:
            notify(f"{error} It is not pushed.")
            continue
        if sampler.purpose.get("weights") != weights:
            notify(f"{path} was tuned for other weights, so it is not pushed.")
            continue
        purpose = {**sampler.purpose, "ema": None}  # whoever opens these weights asks for no EMA length
        if stored := stored_path(model, sampler.evals, purpose):
            yield f"{SAMPLERS}/{stored.name}", replace(sampler, purpose=purpose)


def _branch(api: Any, repo_id: str, revision: str, private: bool | None) -> Branch:
    """A branch that does not exist yet will start from main."""
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    try:
        info, exists = api.model_info(repo_id, revision=revision, files_metadata=True), True
    except RepositoryNotFoundError:
        return Branch()
    except RevisionNotFoundError:
        info, exists = api.model_info(repo_id, files_metadata=True), False
    if private is not None and private != info.private:
        flag, visibility = ("--private", "public") if private else ("--no-private", "private")
        raise InputError(f"{repo_id} exists, and is {visibility}. Change that in its settings, or remove {flag}.")
    files = {file.rfilename: file for file in info.siblings}

    def download(name: str) -> Path:
        return Path(api.hf_hub_download(repo_id, name, revision=info.sha))

    def sha256(name: str) -> str:
        return files[name].lfs.sha256 if files[name].lfs else sha256_of(download(name))

    pushed = _pushed(download(MANIFEST)) if MANIFEST in files else {}
    ours = {name for name in files.keys() & pushed if sha256(name) == pushed[name]}
    return Branch(info.sha, exists, set(files), ours | {MANIFEST} if pushed else ours)


def _pushed(manifest: Path) -> Mapping[str, str]:
    try:
        return dict(json.loads(manifest.read_bytes())["files"])
    except tensorfile.MALFORMED:
        return {}


def _require_replaceable(repo_id: str, branch: Branch, names: list[str], overwrite: bool) -> None:
    if foreign := sorted(branch.files.intersection([*names, MANIFEST]) - branch.ours):
        raise InputError(
            f"{repo_id} has {some(foreign)}, which sigmaspace did not push, so not even --overwrite replaces it. "
            "Remove it, or choose another repository."
        )
    if branch.exists and branch.ours and not overwrite:
        raise InputError(
            f"{repo_id} already holds a model. Choose another repository or --revision, or pass --overwrite to "
            "replace it."
        )
