"""The one prediction path: stored input → optional noise → preprocessing → draws → predictive summary."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from bnnrun.data.splits import Split
from bnnrun.errors import RunFailed
from bnnrun.evaluation.conformal import conformal_level
from bnnrun.evaluation.drift import growth
from bnnrun.evaluation.noise import Corruption
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import AS_DRAWN, KINDS, USUAL_LEVEL, Correction, Level, Predictive, Summary
from bnnrun.models.frozen import IMAGES_AT_ONCE
from bnnrun.ranks import ALONE, Ranks

# A pass takes the rows whose widest layer stays near the cache, or enough to be worth reading the weights for.
CACHED_NUMBERS, MOST_HELD = 2**22, 2**25
FEWEST_ROWS_PER_PASS, MOST_ROWS_PER_PASS = 128, 8192
GPU_FACTOR = 8
FEWEST_SHARED_PASSES = 8
# A distribution needs all the draws of a row at once, so with many draws or classes a batch takes fewer rows.
MOST_DRAWN_ROWS = 2**19
MOST_DRAWN_NUMBERS = 2**24


class KnownDraws(dict[Hashable, Tensor]):
    """What `all_draws` gave for finished copies, so that a later summary of the same rows takes no pass."""

    @staticmethod
    def key(model: FittedModel, split: Split, n: int | None) -> Hashable:
        return model.copies, tuple(model.draw_indices(n)), split.part, split.rows.numpy().tobytes()


@dataclass(frozen=True)
class Passes:
    """How a prediction is carried out. Only `n`, the draws from each component, changes it."""

    n: int | None = None
    batch_size: int | None = None
    ranks: Ranks = ALONE
    on_progress: Callable[[int], object] = lambda rows: None
    known: KnownDraws | None = None

    def rows(self, model: FittedModel) -> int:
        widest = model.footprint.widest
        usual = max(CACHED_NUMBERS // widest, min(FEWEST_ROWS_PER_PASS, MOST_HELD // widest), 1)
        return self.batch_size or min(usual, MOST_ROWS_PER_PASS) * (1 if model.device.type == "cpu" else GPU_FACTOR)

    def computing(self, model: FittedModel, examples: int) -> AbstractContextManager[None]:
        """A short job is not worth a second thread, however large its passes are."""
        draws = examples * model.draw_count(self.n)
        return model.computing(min(self.rows(model), draws // FEWEST_SHARED_PASSES + 1))


USUAL = Passes()


def summarize(model: FittedModel, split: Split, passes: Passes = USUAL, levels: Sequence[Level] = ()) -> Summary:
    """The calibrated prediction for each example; its targets are not looked at."""
    return _summaries(model, split, passes, None, [(True, levels)], _unscored)[0]


def score(model: FittedModel, split: Split, passes: Passes = USUAL, corruption: Corruption | None = None) -> Summary:
    """The prediction at the usual level, with each example's scores against its target."""
    return _summaries(model, split, passes, corruption, [(True, [conformal_level(model, USUAL_LEVEL)])], _scored)[0]


def score_both_ways(model: FittedModel, split: Split, passes: Passes = USUAL) -> list[Summary]:
    """With the calibration and then, if there is one, without it, from the same draws."""
    ways = [(True, [conformal_level(model, USUAL_LEVEL)]), (False, [Level(USUAL_LEVEL)])]
    return _summaries(model, split, passes, None, ways if model.calibration else ways[:1], _scored)


def novelty(model: FittedModel, split: Split, passes: Passes = USUAL) -> Summary:
    """Each score of the prediction that should be higher for a foreign input."""
    return _summaries(model, split, passes, None, [(True, ())], _novelty)[0]


def means(model: FittedModel, split: Split, passes: Passes = USUAL) -> Summary:
    """The calibrated distribution's `mean` alone, which costs far less than its intervals."""
    return _summaries(model, split, passes, None, [(True, ())], lambda own, levels, batch: {"mean": own.mean})[0]


def all_draws(model: FittedModel, split: Split, passes: Passes = USUAL) -> Tensor:
    """Copies × draws × examples × parameters. For small splits only."""
    with model.evaluating(), passes.computing(model, len(split)):
        parts = [_draws(model, x, passes) for x, _ in batches(model, split, passes)]
    draws = torch.cat([part for own in passes.ranks.gather(parts) for part in own], dim=2)
    if passes.known is not None:
        passes.known[KnownDraws.key(model, split, passes.n)] = draws
    return draws


def samples(model: FittedModel, split: Split, passes: Passes, count: int, generator: torch.Generator) -> Tensor:
    """`count` targets for each example, from the calibrated distribution."""
    with model.evaluating(), passes.computing(model, len(split)):
        parts = [
            model.likelihood.predictive(_draws(model, x, passes), correction(model, batch.examples)).sample(
                count, generator
            )
            for x, batch in batches(model, split, passes)
        ]
    return torch.cat(parts, dim=1)


def batches(
    model: FittedModel, split: Split, passes: Passes = USUAL, corruption: Corruption | None = None
) -> Iterator[tuple[Tensor, Split]]:
    """This rank's share of the split: the network's inputs, and the examples that they are."""
    own = split.select(passes.ranks.share(len(split)))
    drawn_rows = min(MOST_DRAWN_ROWS, MOST_DRAWN_NUMBERS // model.likelihood.outputs)
    size = min(passes.rows(model), max(drawn_rows // model.draw_count(passes.n), 1))
    if corruption is not None:  # behind a frozen backbone, the images are far larger than the network's inputs
        size = min(size, max(MOST_HELD // own.source[0].numel(), 1))
    ready, prepare = model.prepared(own) if corruption is None else (own, partial(_corrupted, model, corruption))
    for start in range(0, len(own), size):
        index = slice(start, start + size)
        x = prepare(ready.examples(index).to(model.device))
        yield own.permuted(x, index), own.select(index)


def concatenated(summaries: Sequence[Summary]) -> Summary:
    return {key: torch.cat([summary[key] for summary in summaries]) for key in summaries[0]}


def _corrupted(model: FittedModel, corruption: Corruption, stored: Tensor) -> Tensor:
    if model.frozen is None:
        return corruption(stored, model.preprocess)
    return torch.cat([model.extract(corruption(own, model.preprocess)) for own in stored.split(IMAGES_AT_ONCE)])


def correction(model: FittedModel, examples: Callable[[], Tensor]) -> Correction:
    if (own := model.calibration) is None:
        return AS_DRAWN
    return Correction(own.factor, growth(model, examples()) if own.drift else 1.0, own.evidence, own.slack, own.added)


def _draws(model: FittedModel, x: Tensor, passes: Passes) -> Tensor:
    together, copies = max(passes.rows(model) // len(x), 1), []
    if model.predicts_in_bf16:  # draws that share a pass round in another way, and the batch's size would show
        together, x = 1, x if model.config.model.is_users_code else x.bfloat16()
    for copy, indices in zip(model.copies, model.draw_indices(passes.n), strict=True):
        with model.in_own_precision():
            outputs = copy.draws(x, indices, together).cpu().float()
            if model.config.trainer.mirror:
                outputs = (outputs + copy.draws(x.flip(3), indices, together).cpu()) / 2
        if not outputs.isfinite().all():
            raise RunFailed("the network's predictions are not finite: training has diverged.")
        copies.append(copy.likelihood.link(outputs))
    return torch.stack(copies)


def _unscored(predictive: Predictive, levels: Sequence[Level], batch: Split) -> Summary:
    return predictive.summary(levels)


def _scored(predictive: Predictive, levels: Sequence[Level], batch: Split) -> Summary:
    return predictive.summary(levels) | predictive.scores(batch.y)


def _novelty(predictive: Predictive, levels: Sequence[Level], batch: Split) -> Summary:
    summary = predictive.summary(levels)
    return {kind: summary[kind] for kind in KINDS} | predictive.novelty()


def _summaries(
    model: FittedModel,
    split: Split,
    passes: Passes,
    corruption: Corruption | None,
    ways: Sequence[tuple[bool, Sequence[Level]]],
    measure: Callable[[Predictive, Sequence[Level], Split], Summary],
) -> list[Summary]:
    """One summary for each way, which says whether to calibrate, and gives the levels."""
    share, done = passes.ranks.share(len(split)), 0
    summaries: list[Summary] = [{} for _ in ways]
    known = passes.known.get(KnownDraws.key(model, split, passes.n)) if passes.known and not corruption else None
    with model.evaluating(), passes.computing(model, len(split)):
        for x, batch in batches(model, split, passes, corruption):
            draws = _draws(model, x, passes) if known is None else known[:, :, share][:, :, done : done + len(x)]
            for whole, (calibrated, levels) in zip(summaries, ways, strict=True):
                predictive = model.likelihood.predictive(
                    draws, correction(model, batch.examples) if calibrated else AS_DRAWN
                )
                for key, part in measure(predictive, levels, batch).items():
                    if key not in whole:  # parts that were kept one by one would fragment the heap, by gigabytes
                        whole[key] = part.new_empty(share.stop - share.start, *part.shape[1:])
                    whole[key][done : done + len(x)] = part
            done += len(x)
            passes.on_progress(len(x) * passes.ranks.count)
    by_rank = [own for own in passes.ranks.gather(summaries) if own[0]]
    return by_rank[0] if len(by_rank) == 1 else [concatenated(own) for own in zip(*by_rank, strict=True)]
