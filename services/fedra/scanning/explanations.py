"""Why a model gave its verdict: what moves the score most when it is withheld.

For a PE file that may be a field, an import or a section, and each is compared with clean programs.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fedra.data.listings import enter, pack, unpack
from fedra.data.samples import Samples, Values
from fedra.data.schema import LIST_FIELDS, SECTIONS, canonical_name
from fedra.learning.model import Model
from fedra.scanning import clean_programs
from fedra.scanning.clean_programs import CleanPrograms, Comparison
from fedra.scanning.verdicts import Influence, plain_number

_MAX_INFLUENCES = 5
_LEAST_WEIGHT = 0.005
"""Anything less would be printed as zero."""
_COMMON = 0.5
"""An alarm cites nothing that this share of clean programs has."""
_NAMES_PER_SENTENCE = 2
_TRIES_AT_ONCE = 32
_GROUPS_KEPT = 6


def explain(model: Model, sample: Samples, flagged: bool) -> tuple[Influence, ...]:
    """What does most for the verdict on one row of the model's fields, the strongest first."""
    case = _Case(model, sample, flagged)
    if model.plan.judges_files:
        clean = clean_programs.shipped()
        found = [*_compared_fields(case, clean), *_compared_lists(case, clean)]
    else:
        found = [Influence(name, value, weight, f"{name} = {value}") for name, value, weight in case.fields()]
    strongest = sorted(found, key=lambda influence: -abs(influence.weight))
    return tuple(strongest[:_MAX_INFLUENCES])


class _Case:
    """One verdict, and the weights of its parts: how far the margin falls without them."""

    def __init__(self, model: Model, sample: Samples, flagged: bool) -> None:
        self._model = model
        self._flagged = flagged
        self._row = sample.values[0]
        self._listings = sample.used_listings()
        self.lists = {
            name: unpack(self._listings[int(key)])
            for name, key in zip(sample.fields, self._row, strict=True)
            if name in LIST_FIELDS and not np.isnan(key)
        }

    def supports(self, weight: float) -> bool:
        return (weight if self._flagged else -weight) >= _LEAST_WEIGHT

    def may_cite(self, clean_share: float) -> bool:
        return not self._flagged or clean_share < _COMMON

    def fields(self) -> Iterator[tuple[str, float, float]]:
        """The name, value and weight of each number that supports the verdict."""
        variants = np.tile(self._row, (len(self._row), 1))
        np.fill_diagonal(variants, np.nan)
        weights = self._weights(variants).tolist()
        for name, value, weight in zip(self._model.plan.fields, self._row.tolist(), weights, strict=True):
            if name not in LIST_FIELDS and np.isfinite(value) and self.supports(weight):
                yield name, plain_number(value), weight

    def weights_of(self, field: str, groups: Sequence[Collection[int]]) -> NDArray[np.float64]:
        """The weight of each group of positions in a list."""
        items, column = self.lists[field], self._model.plan.fields.index(field)
        variants = np.tile(self._row, (len(groups), 1))
        for variant, group in zip(variants, groups, strict=True):
            is_kept = np.ones(len(items), dtype=bool)
            is_kept[list(group)] = False
            variant[column] = enter(self._listings, pack(field, compress(items, is_kept.tolist())))
        return self._weights(variants)

    def strongest(self, field: str, positions: list[int]) -> list[int]:
        """Those of these positions in a list that do most for the verdict, the strongest first.

        Each try encodes the whole list, so a long one is first narrowed down in groups.
        """
        while len(positions) > _TRIES_AT_ONCE:
            groups = [positions[start::_TRIES_AT_ONCE] for start in range(_TRIES_AT_ONCE)]
            best = self._ranked(self.weights_of(field, groups))[:_GROUPS_KEPT]
            positions = [position for index in best for position in groups[index]]
        weights = self.weights_of(field, [[position] for position in positions])
        return [positions[index] for index in self._ranked(weights) if self.supports(weights[index])]

    def _ranked(self, weights: NDArray[np.float64]) -> list[int]:
        order: list[int] = np.argsort(-weights if self._flagged else weights, kind="stable").tolist()
        return order

    def _weights(self, variants: Values) -> NDArray[np.float64]:
        margins = self._model.predict(np.vstack([self._row, variants]), self._listings).margins
        weights: NDArray[np.float64] = np.round(margins[0] - margins[1:], 4)
        return weights


def _compared_fields(case: _Case, clean: CleanPrograms) -> Iterator[Influence]:
    for name, value, weight in case.fields():
        comparison = clean.with_value(canonical_name(name), value)
        if case.may_cite(comparison.share):
            yield _influence(name, value, weight, comparison)


def _compared_lists(case: _Case, clean: CleanPrograms) -> Iterator[Influence]:
    for field in case.lists:
        yield from (
            _compared_sections(case, clean) if field == SECTIONS else _compared_names(case, clean, field)
        )


def _compared_names(case: _Case, clean: CleanPrograms, field: str) -> Iterator[Influence]:
    """Imports go in pairs, since a pair says more than each alone, and is rarer."""
    names = case.lists[field]
    citable = [at for at, name in enumerate(names) if case.may_cite(clean.share_importing(field, [name]))]
    best = case.strongest(field, citable)[: _MAX_INFLUENCES * _NAMES_PER_SENTENCE]
    groups = [best[start : start + _NAMES_PER_SENTENCE] for start in range(0, len(best), _NAMES_PER_SENTENCE)]
    for group, weight in zip(groups, case.weights_of(field, groups).tolist(), strict=True):
        if case.supports(weight):
            comparison = clean.importing(field, [names[at] for at in group])
            yield _influence(LIST_FIELDS[field], len(group), weight, comparison)


def _compared_sections(case: _Case, clean: CleanPrograms) -> Iterator[Influence]:
    comparisons = [clean.with_section(section) for section in case.lists[SECTIONS]]
    citable = [at for at, comparison in enumerate(comparisons) if case.may_cite(comparison.share)]
    best = case.strongest(SECTIONS, citable)[:_MAX_INFLUENCES]
    for at, weight in zip(best, case.weights_of(SECTIONS, [[at] for at in best]).tolist(), strict=True):
        yield _influence(LIST_FIELDS[SECTIONS], at + 1, weight, comparisons[at])


def _influence(field: str, value: float, weight: float, comparison: Comparison) -> Influence:
    return Influence(field, value, weight, comparison.text, round(comparison.share, 5))
