"""The preconditioning of a table, in which Bayes' rule does all that one column can do alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.preconditioning import Operator
from sigmaspace.maths.shared_levels import shared
from sigmaspace.registry import register
from sigmaspace.tables.model.components import LARGEST_LOGIT, ColumnGroup, Component, unsaved_buffer
from sigmaspace.tables.model.tilts import ComponentLayout, Tilts

# What is known of a cell.
FREE = 0  # nothing
PRESENT = 1  # that it is no gap
GIVEN = 2  # its value

#: Training seldom draws a lower noise level, and what the other columns say no longer changes below it.
LOWEST_LEARNT_SIGMA = 0.004
#: A log-weight so low that no network can raise it, and whose exponential is not a slow subnormal number.
RULED_OUT = -50.0
#: Noise under which a cell says nothing of itself.
HIDING_VARIANCE = 1e4
CROSS_ENTROPY_WEIGHT = 0.3
#: Frequencies are compared after adding this count, so that chance does not move the rare values.
PSEUDOCOUNT = 10
#: An ordered column's components are smoothed if it has this many.
MIN_TO_SMOOTH = 8
#: Tilts are fitted to at most this many cells, since they need every row of a rare value.
MAX_FITTED_CELLS = 2**25
#: The given values' embedding is multiplied by this, since each of its rows is seldom trained.
EMBEDDING_GAIN = 3.0
#: So many components take the memory that one value of an image does.
COMPONENTS_FOR_A_VALUE = 32


class CellCondition(NamedTuple):
    """What follows from the condition `cells` at any noise level, with the columns in the order of their groups.

    Attributes:
        state, y: what is known of each cell, and its value if that is given, [C, B].
        logits: the part of each group's logits that no noisy value changes, which for a given cell is all.
        embedded: the sum of the given values' embeddings, [width, B], if there are any.
    """

    state: Tensor
    y: Tensor
    logits: list[Tensor]
    embedded: Tensor | None


class CellEvidence(NamedTuple):
    """What each noisy cell says of itself. The lists have a tensor [columns, K, B] for each `ColumnGroup`.

    Attributes:
        logits: each component's log-posterior, up to a constant.
        means: the mean of the clean value, were it from that component.
        x, state: the cells, and what is known of each, [C, B].
        known: the condition `cells`, if there is one.
    """

    logits: list[Tensor]
    means: list[Tensor]
    x: Tensor
    state: Tensor
    known: CellCondition | None


@register("columns")
class ColumnPreconditioning(Operator, nn.Module):
    """Each column is a mixture of Gaussians N(m_k, s_k^2) with shares p_k, which the network reweights.

        w_k = softmax(ln p_k + ln N(x_j; m_k, s_k^2 + sigma^2) + F_jk)
        D_j = sum_k w_k (m_k + s_k^2 (x_j - m_k) / (s_k^2 + sigma^2) + c_out r_j)

    F_jk is what the other columns say of column j, and for categories this form is exact. r_j refines a value within
    an interval, and is left out for a point mass. The network sees each column's own posterior, and with zero output
    the columns are independent and have their true distributions. The loss adds the cross-entropy of w to the
    squared error.

    The condition `cells` [B, 2, C] holds each cell's state, FREE, PRESENT or GIVEN, and the y of those that are given.
    A rare value is given too seldom for the network to learn all that it says. So the given values add their `Tilts`
    to the other columns' logits, before the network sees those, and it learns the rest from an embedding of them.

    A `hidden` column is computed from the others. The network sees it only where it is given, and otherwise learns just
    its weights w, so that its distribution can be cut to a range.

    Args:
        components: each column's `Component`s, in rising order.
        has_gaps: whether each column's first component stands for a gap.
        ordered: whether each column's values have an order.
        rows: the number of rows in the table.
        tilt_terms: the most terms in a value's tilt, or 0 for no tilts.
        embedding_width: that of the given values' embedding, or 0 for none.
        min_count: how many rows must hold two values together for a tilt to favour that.
        hidden: the indices of the columns that are.
    """

    def __init__(
        self,
        components: Sequence[Any] = (),
        has_gaps: Sequence[bool] = (),
        ordered: Sequence[bool] = (),
        rows: float = 1,
        tilt_terms: int = 0,
        embedding_width: int = 0,
        min_count: int = 1,
        hidden: Sequence[int] = (),
    ) -> None:
        nn.Module.__init__(self)
        if not components:
            raise InputError("The columns preconditioning is made from a table, whose default it is. Remove that flag.")
        self.rows = rows
        self.min_count = min_count

        # Columns are computed in groups that have equally many components, and are all smoothed or all not.
        alike = defaultdict(list)
        for index, column in enumerate(components):
            is_smoothed = ordered[index] and len(column) >= MIN_TO_SMOOTH
            alike[len(column), is_smoothed].append(index)
        self.groups = nn.ModuleList(
            ColumnGroup([components[index] for index in members], [has_gaps[index] for index in members], smooth, rows)
            for (_, smooth), members in alike.items()
        )
        #: The number of columns in each group, and of components.
        self.counts = [len(members) for members in alike.values()]
        self.lengths = [size * len(members) for (size, _), members in alike.items()]

        #: The columns in the order of their groups, and the permutation that undoes that.
        order = [index for members in alike.values() for index in members]
        self.order = unsaved_buffer(torch.tensor(order))
        self.inverse = unsaved_buffer(self.order.argsort())
        self.gap_ends = unsaved_buffer(_gap_ends(components, has_gaps))
        #: In that order: each column's number of components, whether it is ordered, and its first component.
        self.sizes = [len(components[index]) for index in order]
        self.is_ordered = [bool(ordered[index]) for index in order]
        self.is_hidden = unsaved_buffer(torch.tensor([[index in hidden] for index in order])) if hidden else None
        self.firsts = unsaved_buffer(torch.tensor([0, *self.sizes[:-1]]).cumsum(0))

        self.tilts = Tilts(sum(self.sizes), tilt_terms) if tilt_terms else None
        self.embedding = nn.Parameter(torch.zeros(sum(self.sizes), embedding_width)) if embedding_width else None

    @property
    def max_examples(self) -> int:
        """How many rows `fit` wants."""
        return MAX_FITTED_CELLS // len(self.sizes)

    def fit(self, batch: Batch) -> Self:
        """Fit the tilts to shuffled rows."""
        if self.tilts is None:
            return self
        sizes = torch.tensor(self.sizes)
        layout = ComponentLayout(
            column=torch.repeat_interleave(sizes),
            is_point=self._is_point(),
            is_ordered=torch.tensor(self.is_ordered).repeat_interleave(sizes),
        )
        chunks = batch.y.split(max(MAX_FITTED_CELLS // sum(self.sizes), 1))
        components = torch.cat([self._components(y.T[self.order]) for y in chunks])
        self.tilts.fit(components, layout, self.min_count)
        return self

    @property
    def outputs(self) -> int:
        """The size of the network's output: F, and then an offset and a gain on x that make r."""
        return sum(self.lengths) + 2 * len(self.order)

    def summary(self) -> str:
        return f"columns, with {sum(self.lengths):,} components"

    def working_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (max(self.outputs // COMPONENTS_FOR_A_VALUE, 1),)

    def c_noise(self, sigma: Tensor) -> Tensor:
        return sigma.clamp(min=LOWEST_LEARNT_SIGMA).log() / 4

    def skip(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Any:
        """The `CellEvidence` of each cell alone, by Bayes' rule under its column's mixture."""
        x = x.T[self.order]
        known = self._known(condition.get("cells"))
        # Unless each row has its own, a noise level's terms are computed once for the batch.
        variance = shared(sigma).square().expand(x.shape[0], -1)
        if self.is_hidden is not None:
            x = x.masked_fill(self.is_hidden, 0)
            variance = variance.masked_fill(self.is_hidden, HIDING_VARIANCE)
        state = torch.zeros_like(x)
        if known is not None:
            state = known.state
            x = torch.where(state == GIVEN, known.y, x)
        logits = []
        means = []
        by_group = map(self._by_group, (x, variance, (state != GIVEN).to(x)))
        for index, (group, cells, noise_variance, is_noisy) in enumerate(self._each(*by_group)):
            log_joint, score = group.log_joint_and_score(cells, noise_variance)
            if known is not None:
                log_joint = torch.addcmul(known.logits[index], is_noisy, log_joint)
            logits.append((log_joint - log_joint.amax(1, keepdim=True)).clamp(min=RULED_OUT))
            means.append(torch.addcmul(group.mean, group.variance, score))
        return CellEvidence(logits, means, x, state, known)

    def prepare(self, cells: Tensor) -> None:
        """Keep with a batch's `cells` what follows from them, for the steps of one run of a sampler."""
        vars(cells)["known"] = self._known(cells)

    def network_input(self, x: Tensor, skip: Any, sigma: Tensor) -> Tensor:
        """x, and then each cell's state, the square root of its posterior, and the given values' embedding."""
        parts = [self._scaled(skip, sigma), (skip.state == GIVEN).to(x), (skip.state == PRESENT).to(x)]
        for group, logits in self._each(skip.logits):
            features = logits.softmax(1).sqrt() - group.share.sqrt()
            parts.append(group.smoothed(features, transposed=True).flatten(0, 1))
        if self.embedding is not None:
            if skip.known is None:
                parts.append(x.new_zeros(self.embedding.shape[1], x.shape[0]))
            else:
                parts.append(skip.known.embedded.to(x))
        return torch.cat(parts).T

    def output(self, prediction: Tensor, skip: Any, sigma: Tensor) -> Tensor:
        denoised, _ = self._posterior(prediction, skip, sigma)
        return denoised[self.inverse].T.contiguous()

    def error(self, prediction: Tensor, skip: Any, y: Tensor, sigma: Tensor) -> Tensor:
        """(D - y)^2 + c_out^2 CROSS_ENTROPY_WEIGHT (-ln w of y's own component), and zero for a cell that is given."""
        denoised, log_weights = self._posterior(prediction, skip, sigma)
        y = y.T[self.order]
        entropies = []
        for group, log_weight, clean in self._each(log_weights, self._by_group(y)):
            entropies.append(-log_weight.gather(1, group.index(clean))[:, 0])
        squared_errors = (denoised - y).square()
        if self.is_hidden is not None:
            squared_errors = squared_errors * ~self.is_hidden
        errors = squared_errors + CROSS_ENTROPY_WEIGHT * self.c_out(sigma) ** 2 * torch.cat(entropies)
        return (errors * (skip.state != GIVEN))[self.inverse].T

    def weights_without_x(self, prediction: Tensor, cells: Tensor, column: int) -> Tensor:
        """w [B, K] of one column, less what its own x says. Where noise hides the row, it is p(k | the given cells)."""
        weights = [weight for of_group in self._weights_without_x(prediction, cells) for weight in of_group]
        return weights[int(self.inverse[column])].T

    def tail_probabilities(self, prediction: Tensor, cells: Tensor, y: Tensor) -> Tensor:
        """Under `weights_without_x`, the chance of a component that is no likelier than that of each value [B, C]."""
        tails = []
        by_group = self._weights_without_x(prediction, cells), self._by_group(y.T[self.order])
        for group, weights, clean in self._each(*by_group):
            tails.append((weights * (weights <= weights.gather(1, group.index(clean)))).sum(1))
        return torch.cat(tails)[self.inverse].T

    def _weights_without_x(self, prediction: Tensor, cells: Tensor) -> list[Tensor]:
        messages = prediction.T[: sum(self.lengths)].contiguous().split(self.lengths)
        state, y = self._ordered(cells)
        tilts = self._tilts(self._components(y), state.T == GIVEN)
        return [
            (group.share.log() + tilt + group.log_ratio(message) + group.bias).softmax(1)
            for group, message, tilt in self._each(messages, tilts)
        ]

    def counts_and_kinds(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """For the component of each clean value [B, C]: how many of the table's rows hold it, and if it is a point."""
        components = self._components(y.T[self.order])[:, self.inverse]
        shares = torch.cat([group.share.flatten() for (group,) in self._each()])
        return self.rows * shares[components], self._is_point()[components]

    def correct_frequencies(self, y: Tensor, step: float) -> None:
        """Add step ln(wanted / sampled) to each component's bias, from the model's own samples y [B, C]."""
        steps = torch.full_like(self.order[:, None], step, dtype=y.dtype)
        if self.is_hidden is not None:
            steps = steps * ~self.is_hidden  # their samples are only means
        for group, clean, steps_of_group in self._each(self._by_group(y.T[self.order]), self._by_group(steps)):
            index = group.index(clean).mT
            sampled = torch.zeros_like(group.share).scatter_add_(1, index, torch.ones_like(clean).mT)
            group.bias += steps_of_group * ((len(y) * group.share + PSEUDOCOUNT) / (sampled + PSEUDOCOUNT)).log()

    def _posterior(self, prediction: Tensor, skip: CellEvidence, sigma: Tensor) -> tuple[Tensor, list[Tensor]]:
        """D [C, B], and each group's ln w."""
        count = len(self.order)
        *messages, offset, gain = prediction.T.contiguous().split([*self.lengths, count, count])
        # The true correction falls as sigma^2, and c_out only as sigma.
        size = self.c_out(sigma) * (sigma / LOWEST_LEARNT_SIGMA).clamp(max=1)
        refinements = self._by_group(size * (offset + gain * self._scaled(skip, sigma)))
        denoised = []
        log_weights = []
        for group, logits, means, message, refinement in self._each(skip.logits, skip.means, messages, refinements):
            log_weight = (logits + group.log_ratio(message) + group.bias).log_softmax(1)
            refined_means = torch.addcmul(means, group.is_interval, refinement)
            log_weights.append(log_weight)
            denoised.append((log_weight.exp() * refined_means).sum(1))
        return torch.where(skip.state == GIVEN, skip.x, torch.cat(denoised)), log_weights

    def _known(self, cells: Tensor | None) -> CellCondition | None:
        if cells is None:
            return None
        if "known" in vars(cells):
            return vars(cells)["known"]
        state, y = self._ordered(cells)
        components = self._components(y)
        is_given = state.T == GIVEN
        tilts = self._tilts(components, is_given)
        logits = []
        for group, values, states, tilt in self._each(self._by_group(y), self._by_group(state), tilts):
            of_given, _ = group.log_joint_and_score(values, 0.0)
            is_ruled_out = group.is_gap & (states == PRESENT)
            logits.append(torch.where(states == GIVEN, of_given, tilt).masked_fill(is_ruled_out, -torch.inf))
        return CellCondition(state, y, logits, self._embedded(components, is_given.to(y)))

    def _ordered(self, cells: Tensor) -> Sequence[Tensor]:
        """The states and the values [C, B], in the order of the groups."""
        return cells.permute(1, 2, 0)[:, self.order].unbind()

    def _tilts(self, components: Tensor, is_given: Tensor) -> Sequence[Tensor | float]:
        if self.tilts is None:
            return [0.0] * len(self.groups)
        tilts = self.tilts(components, is_given).clamp(-LARGEST_LOGIT, LARGEST_LOGIT).contiguous()
        return [part.unflatten(0, group.share.shape[:2]) for group, part in self._each(tilts.split(self.lengths))]

    def _embedded(self, components: Tensor, is_given: Tensor) -> Tensor | None:
        if self.embedding is None:
            return None
        gains = is_given.new_zeros(is_given.shape[0], len(self.embedding))
        gains.scatter_(1, components, EMBEDDING_GAIN * is_given)
        return self.embedding.to(gains).T @ gains.T

    def _components(self, y: Tensor) -> Tensor:
        """For clean values [C, B], each one's place [B, C] among all the columns' components."""
        within = [group.index(clean)[:, 0] for group, clean in self._each(self._by_group(y))]
        return torch.cat(within).T + self.firsts

    def _is_point(self) -> Tensor:
        """Of all the columns' components, which are single values and not intervals."""
        return torch.cat([group.is_interval.flatten() == 0 for (group,) in self._each()])

    def _scaled(self, skip: CellEvidence, sigma: Tensor) -> Tensor:
        """c_in x, in which a given cell has no noise."""
        return skip.x * self.c_in(sigma * (skip.state != GIVEN))

    def _each(self, *lists: Sequence[Tensor | float]) -> Iterator[Any]:
        """Each group, with its own entry of each list."""
        return zip(self.groups, *lists, strict=True)

    def _by_group(self, cells: Tensor) -> Sequence[Tensor]:
        """[C, B] -> [columns, 1, B] for each group."""
        return cells[:, None].split(self.counts)


def _gap_ends(components: Sequence[Sequence[Component]], has_gaps: Sequence[bool]) -> Tensor:
    """The y up to which a cell of each column is a gap, in the table's own order: [C]."""
    ends = torch.full((len(components),), -torch.inf)
    for index, column in enumerate(components):
        if has_gaps[index]:
            ends[index] = Component(*column[0]).upper
    return ends


def columns_of(denoiser: object) -> ColumnPreconditioning | None:
    """A denoiser's preconditioning, if it is this one, and so can be given cells."""
    if isinstance(denoiser, Denoiser) and isinstance(denoiser.preconditioning, ColumnPreconditioning):
        return denoiser.preconditioning
    return None


def cells_given(y: Tensor, is_given: Tensor) -> Tensor:
    """The condition `cells` that gives some of y [B, C], and leaves the rest free."""
    return torch.stack([torch.where(is_given, GIVEN, FREE).to(y), y.where(is_given, 0)], dim=1)
