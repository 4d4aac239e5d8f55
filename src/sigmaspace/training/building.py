"""Building a new model for some data: its codec, conditioners, design and network."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from sigmaspace import registry
from sigmaspace.api.model import Model
from sigmaspace.data.codec import SIGMA_DATA, Codec, as_tensor
from sigmaspace.data.conditioners import Augmentation, Classes, Conditioner, Paired
from sigmaspace.data.conditioners.arrays import as_rows, for_arrays
from sigmaspace.data.conditioners.base import AUGMENTATION, LABEL, TOKENS, Conditioners
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import axis_of_units, cut
from sigmaspace.data.source import Source
from sigmaspace.data.statistics import principal_std, spread_out
from sigmaspace.data.transform_codec import AnyCodec, TransformCodec
from sigmaspace.devices import CPU
from sigmaspace.errors import InputError
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.coupling import changes_coupling
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.preconditioning import Operator, Preconditioning
from sigmaspace.maths.schedules import Learned
from sigmaspace.maths.support import FourierFeatures
from sigmaspace.mixture import budget as mixture
from sigmaspace.mixture.fitting import MAX_COMPONENTS
from sigmaspace.mixture.parts import Fitted, MixturePreconditioning
from sigmaspace.networks import sizing
from sigmaspace.networks.allowance import Allowance
from sigmaspace.reading.dataset import parse_size
from sigmaspace.reading.for_training import chosen_conditioners
from sigmaspace.recipes.design import OVERRIDES, design, sigma_max_for
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.tables.model.preconditioning import ColumnPreconditioning
from sigmaspace.tables.training import design as table_design
from sigmaspace.training.fitted_parts import MAX_EXAMPLES, fitted_part
from sigmaspace.training.memory import BYTES_FOR_A_PARAMETER
from sigmaspace.training.settings import Settings

NETWORKS = ("unet", "dit", "mlp", "table")
# Sampling of 8-bit pictures stops at this noise level, or at a quarter of their weakest band's spread if that is less.
FINEST_VISIBLE = 0.02
EXAMPLES_FOR_STATISTICS, ELEMENTS_FOR_BANDS = 1024, 2**20


def new_codec(data: Dataset, settings: Settings) -> AnyCodec:
    if data.codec:
        return data.codec
    if data.schema:
        return TableCodec.of(data.examples, data.schema, data.library, data.numbers, data.holders)
    if (choice := settings.get("codec")) == "table":
        raise InputError("The table codec is the default for a table, and takes no other data. Remove --codec.")
    chosen = None if choice == "affine" else registry.create("codec", choice)
    if isinstance(chosen, Codec):
        if unused := [name for name in ("mean", "std", "bounds", "discrete", "channel_axis") if name in settings]:
            raise InputError(f"The codec that was given is already fitted. Remove {', '.join(unused)}.")
        return chosen
    mean, std = given_moments(settings)
    if settings["paper"] and data.examples.dtype == np.uint8 and not chosen:
        mean, std = mean or [127.5], std or [127.5 / 2]  # pixels in [-1, 1]
    axis = data.channel_axis or settings.get("channel_axis") or _guessed_axis(data, settings)
    values: dict[str, Any] = {"bounds": settings.get("bounds"), "discrete": settings.get("discrete")}
    values |= {} if chosen else {"mean": mean, "std": std}
    format = Codec.fit(
        data.examples, axis, names=data.names, whole=data.whole, typical=data.typical_examples(), **values
    )
    format = format.resizing(data.resample)
    if (crop := parse_size(settings.get("crop"))) and len(format.shape) > 1:
        channels, *size = format.shape
        format = replace(format, shape=(channels, *(crop if len(size) == 2 else [crop[0]] * len(size))))
    if chosen is None:
        return format
    if not isinstance(chosen, TransformCodec):
        raise InputError(f"A codec must be a subclass of sigmaspace.TransformCodec, not a {type(chosen).__name__}.")
    require_croppable(data, format, settings)
    return chosen.fitted_to(_some(data, format, MAX_EXAMPLES), format, mean=mean, std=std)


def given_moments(settings: Settings) -> list[list[float] | None]:
    """The options `mean` and `std`."""
    return [None if one is None else np.ravel(one).tolist() for one in (settings.get("mean"), settings.get("std"))]


def _guessed_axis(data: Dataset, settings: Settings) -> str | None:
    """None where the options show that pictures are meant, or a network of the user's own may expect them."""
    pictures = settings["flip"] or settings["augment"] or any(name in settings for name in ("crop", "mean", "std"))
    return None if pictures or not is_built_in(settings.get("net")) else axis_of_units(data.examples)


def is_built_in(network: str | nn.Module | None) -> bool:
    return not network or (isinstance(network, str) and registry.parse(network)["name"] in NETWORKS)


def require_croppable(data: Dataset, codec: AnyCodec, settings: Settings) -> None:
    if isinstance(codec, Autoencoder):  # whose options were checked before its latents were encoded
        return
    format, whole, moved = codec.format, data.examples.shape[1:], settings["flip"] or settings["augment"]
    rank = len(format.shape) - 1
    if ((settings.get("crop") or settings["flip"]) and not rank) or (settings["augment"] and rank != 2):
        raise InputError(
            f"Examples of shape {whole} cannot be cropped, flipped or augmented so. Remove --crop, --flip or --augment."
        )
    if len(whole) != len(format.data_shape) or (np.array(format.data_shape) > whole).any():
        raise InputError(f"Examples of shape {whole} hold no crop of shape {format.data_shape}. Lower --crop.")
    if moved and not codec.elementwise:
        raise InputError(f"--flip and --augment need an elementwise codec, and {type(codec).__name__} is not.")


def _some(data: Dataset, format: Codec, most: int) -> np.ndarray:
    """Evenly spaced examples, or a crop of each."""
    rows = spread_out(data.examples, most)
    corners = np.random.default_rng(0).random((len(rows), data.examples.ndim - 1))
    return cut(data.examples, rows, format.data_shape, corners)


def new_conditioners(data: Dataset, codec: AnyCodec, settings: Settings) -> Conditioners:
    chosen, conditioners = chosen_conditioners(settings.get("conditioner"), data.conditions), Conditioners()
    if idle := sorted(chosen.keys() - set(data.condition_names)):
        raise InputError(f"The data has no condition '{idle[0]}' for that conditioner. Give it with --condition.")
    if AUGMENTATION in data.conditions:
        raise InputError(f"The name '{AUGMENTATION}' is taken by --augment. Give the condition another.")
    rows = np.arange(min(len(data), 2))
    _, first_two = data.crops(rows, codec.format.data_shape, np.zeros((len(rows), data.examples.ndim - 1)))
    for name, values in data.conditions_of(slice(None)).items():
        if name != LABEL and (fitted := data.conditions[name].conditioner):
            conditioners[name] = fitted
        elif name == LABEL and data.form == "shards" and type(chosen.get(name)) is Classes:
            conditioners[name] = data.classes  # counted over more than these examples
        elif name in chosen:
            conditioners[name] = registry.fitted(chosen[name], values)
        else:
            conditioners[name] = data.classes if name == LABEL else _for_numbers(name, data, codec, settings)
        _require_null_like_encoded(conditioners[name], first_two[name])
    arguments = [conditioner.argument for conditioner in conditioners.values()]
    if arguments.count("label") > 1:
        raise InputError("Only one condition can be the network's `label`. Encode the others as `values`.")
    if settings.get("crop") and any(conditioners[name].argument == "maps" for name in chosen):
        raise InputError("A conditioner of your own cannot be cropped. Remove --conditioner, or use --size.")
    return Conditioners(conditioners | ({AUGMENTATION: Augmentation()} if settings["augment"] else {}))


def _for_numbers(name: str, data: Dataset, codec: AnyCodec, settings: Settings) -> Conditioner:
    if (known := data.conditions[name]).examples.dtype.kind in "OSU":
        raise InputError(
            f"The condition '{name}' does not hold numbers. Give it a conditioner (--conditioner), "
            "or give classes as --labels."
        )
    known = replace(known, examples=as_rows(known.examples))
    axis = known.channel_axis or _guessed_axis(known, settings)
    # A condition is never sampled, and may be asked for between or beyond the values that were seen.
    plain = Codec.fit(known.examples, axis, names=known.names, bounds=(None, None), discrete=False)
    plain, size = plain.resizing(known.resample), codec.shape[1:]
    if known.zoom is None:
        return for_arrays(plain, size)
    return Paired(replace(plain, shape=(plain.shape[0], *codec.format.shape[1:])), size, known.zoom)


def _require_null_like_encoded(conditioner: Conditioner, values: np.ndarray) -> None:
    encoded, wanted = conditioner.encode(values), [len(values), *conditioner.null().shape]
    if not torch.is_tensor(encoded) or list(encoded.shape) != wanted:
        raise InputError(
            f"For {len(values)} conditions, {type(conditioner).__name__}.encode must give a tensor of shape {wanted}, "
            f"to match its `null`, and not {list(as_tensor(encoded).shape)}."
        )


def new_model(
    training: Source, data: Dataset, codec: AnyCodec, settings: Settings, flops: float, seconds: float, room: int
) -> tuple[Model, dict[str, str]]:
    """A model for a run of these nominal `seconds`, whose network costs about `flops` and fits in `room` bytes.

    With it come the parts that were sized for the budget, as their flags would name them.
    """
    if isinstance(codec, Autoencoder):
        y = codec.latent.encode(training.head(min(len(data), EXAMPLES_FOR_STATISTICS)).y)
    else:
        y = codec.encode(_some(data, codec.format, EXAMPLES_FOR_STATISTICS))
    if not y.square().sum().isfinite():
        raise InputError("With this --mean and --std, the standardised data overflows. Correct them, or remove them.")
    overrides: dict[str, Any] = {name: settings.get(name) for name in OVERRIDES}
    hiding = sigma_max_for(principal_std(y))
    conditioners = new_conditioners(data, codec, settings)
    captioned = conditioners.has_captions
    coupled = False
    if isinstance(codec, TableCodec) and table_design.suits(settings):
        made = table_design.table_design(codec, len(data), hiding, bool(data.condition_names), overrides)
    else:
        overrides |= {"preconditioning": "mixture"} if mixture.suits(settings, training) else {}
        designed = partial(
            design,
            settings["recipe"],
            None if settings["paper"] else hiding,
            finest=_finest_visible(codec, y),
            conditional=bool(set(data.condition_names) - {LABEL}) or len(data.classes) > MAX_COMPONENTS,
            captioned=captioned,
            support=codec.support,
            **overrides,
        )
        made = designed()
        coupled = changes_coupling(made.objective, codec.shape, conditioners.arguments({}, 1, CPU))
        made = designed(coupled=True) if coupled else made
    preconditioning = made.preconditioning
    planned: dict[str, str] = {}

    def fitted(part: Any) -> Any:
        if isinstance(part, Fitted):
            part = mixture.within_budget(part, codec.shape, training, seconds, flops)
            planned[part.kind] = mixture.as_typed(part)
        return fitted_part(part, training, data, codec, conditioners, settings)

    if isinstance(preconditioning, MixturePreconditioning) and not is_built_in(settings.get("net")):
        preconditioning = preconditioning.changed(plain_input=True)
    preconditioning = fitted(preconditioning) if isinstance(preconditioning, Operator) else preconditioning
    lends, sigma_data = isinstance(preconditioning, Fitted), getattr(preconditioning, "sigma_data", SIGMA_DATA)
    named = settings.get("prior", "mixture" if lends and not (settings["paper"] or coupled) else None)
    prior = registry.create("prior", named, sigma_data=sigma_data, sigma_max=hiding)
    prior = prior if prior is None or (lends and named == "mixture") else fitted(prior)
    arguments = conditioners.arguments({}, 1, y.device)
    extra = _extra_channels(preconditioning, y[:1], arguments)

    pixelwise = settings["recipe"] == "vdm"
    features = FourierFeatures(codec.support) if pixelwise and codec.support.width else None
    widths = {name: arguments[name].shape[1] if name in arguments else 0 for name in ("maps", "values")}
    context: dict[str, Any] = {
        "classes": int(arguments.get("label", 0)),
        "noise_span": preconditioning.c_noise(torch.tensor(made.sigma_range, dtype=torch.float64)).tolist(),
        "maps": widths["maps"] + extra + (features.per_channel * codec.shape[0] if features else 0),
        "values": widths["values"],
    }
    if captioned:
        context["token_width"] = arguments[TOKENS].shape[-1] - 1
    suggest = partial(
        sizing.suggest, shape=codec.shape, flops=flops, pixelwise=pixelwise, corrects=lends, captioned=captioned
    )
    choice = settings.get("net")
    if isinstance(preconditioning, ColumnPreconditioning):
        choice, context["outputs"] = choice or "table", preconditioning.outputs
    network, spelt = _network(choice, codec.shape, room, suggest, **context)
    for name in [*arguments, *["maps"] * bool(extra)]:
        if not _takes(network, name):
            remedies = {LABEL: "use --no-classes", TOKENS: "use --net unet, dit or mlp"}
            remedy = remedies.get(name, "train without --condition and --augment")
            raise InputError(
                f"{type(network).__name__}.forward takes no `{name}`, which this model needs. Add it, or {remedy}."
            )
    sigma_range = made.schedule if isinstance(made.schedule, Learned) else made.sigma_range
    grid = registry.create("grid", settings.get("grid"), schedule=made.schedule)
    model = Model(
        Denoiser(network, preconditioning, sigma_range, features if _takes(network, "maps") else None),
        codec,
        conditioners=conditioners,
        prior=prior,
        sampler=made.sampler.changed(solver=settings.get("solver"), grid=grid),
        paper_sampler=made.paper_sampler,
        schedule=made.schedule,
        objective=made.objective,
    )
    return model, planned | ({"net": spelt} if spelt else {})


def _extra_channels(preconditioning: Preconditioning, x: torch.Tensor, condition: dict[str, torch.Tensor]) -> int:
    if not isinstance(preconditioning, Operator):
        return 0
    sigma = torch.ones(1)
    return preconditioning.network_input(x, preconditioning.skip(x, sigma, **condition), sigma).shape[1] - x.shape[1]


def _finest_visible(codec: AnyCodec, y: torch.Tensor) -> float:
    """The noise level at which sampling may stop, for pictures like y. Neighbouring labels must stay well apart."""
    if not isinstance(codec, Codec) or codec.dtype != "uint8" or len(codec.shape) == 1:
        return 0.0
    spacings = [row[1] - row[0] for row in codec.discrete.places if len(row) > 1] if codec.discrete else []
    bands = Bands.fit(y := y[: max(ELEMENTS_FOR_BANDS // y[0].numel(), 2)])
    weakest = (bands.index.bincount(bands.analyse(y).square().mean(0).double()) / bands.index.bincount()).min().sqrt()
    # A band that varies by less than a grey level is mostly rounding.
    detail = float(f"{max(float(weakest), 1 / (max(codec.scale) or 1)) / 4:.2g}")
    return min([FINEST_VISIBLE, detail, *(spacing / max(codec.scale) / 4 for spacing in spacings)])


def _network(
    choice: str | nn.Module | None,
    shape: tuple[int, ...],
    room: int,
    suggest: Callable[[str], dict[str, Any]],
    **context: Any,
) -> tuple[nn.Module, str | None]:
    if isinstance(choice, nn.Module):
        return choice, None
    wanted = registry.parse(choice or ("mlp" if len(shape) == 1 else "unet"))
    wanted["options"] = suggest(wanted["name"]) | wanted["options"]
    refusal = f"The network {registry.spell(wanted)} is too large to train in this memory. Choose a smaller --net."
    # Ours can be sized without any values. One of a user's own may need them, and is stopped as it is built.
    for place in ["meta"] * (wanted["name"] in NETWORKS) + ["cpu"]:
        with torch.device(place), Allowance(room / BYTES_FOR_A_PARAMETER, refusal):
            network = registry.create("network", wanted, shape=shape, **context)
    return network, registry.as_text(wanted)


def _takes(network: nn.Module, name: str) -> bool:
    parameters = inspect.signature(network.forward).parameters.values()
    return any(entry.name == name or entry.kind is entry.VAR_KEYWORD for entry in parameters)
