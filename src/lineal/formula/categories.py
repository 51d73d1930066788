"""Settling a categorical factor's levels, order and reference from what was counted."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from lineal.formula.factors import CategoryOptions, Factor
from lineal.formula.levels import MISSING, Levels, level_name, level_number, plain_spelling
from lineal.formula.syntax import write_name
from lineal.formula.variables import Survey, merged_kind
from lineal.runtime.errors import LinealError, listing, quoted, suggestion


def refuse_identifier(name: str, found: Survey) -> None:
    levels, rows = len(found.counts), found.rows
    if levels > 2 and levels > 0.8 * max(rows, found.counts.total()):
        raise LinealError(
            f"Column {quoted(name)} looks like an identifier: it has {levels:,} different texts in "
            f"{rows:,} rows. Leave it out with {quoted('. - ' + write_name(name))}, or name it in "
            "the formula to use it as a category."
        )


def refuse_case_variants(name: str, levels: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for level in levels:
        if (other := spellings.setdefault(plain_spelling(level), level)) != level:
            raise LinealError(
                f"Column {quoted(name)} has both {quoted(other)} and {quoted(level)}, which differ "
                "only by case or a full stop. Spell them alike or, if they are different "
                "levels, write "
                f"{quoted(f'C({write_name(name)})')}."
            )


def numbers_as_levels(parts: Sequence[tuple[str, dict[str, float]]]) -> Levels:
    """Merge each chunk's kind of number and counts by level."""
    counts: dict[float | None, float] = defaultdict(int)
    for _, part in parts:
        for name, count in part.items():
            counts[level_number(name)] += count
    kind = merged_kind({kind for kind, part in parts if part.keys() - {MISSING}})
    numbers = sorted(counts, key=lambda number: (number is None, number))
    names = tuple(MISSING if number is None else level_name(number, kind) for number in numbers)
    return Levels(names, tuple(counts[number] for number in numbers), numeric=True)


def arranged(factor: Factor, levels: Levels) -> Levels:
    """Levels in the order, and with the reference, that C(...) asks for."""
    options = factor.options
    if not isinstance(options, CategoryOptions):
        return levels
    if options.levels is not None:
        listed = dict.fromkeys(map(levels.find, (*options.levels, MISSING)))
        if others := [name for i, name in enumerate(levels.names) if i not in listed]:
            raise LinealError(
                f"The data has {listing(others)}, which {quoted(factor.label)} does not list. "
                "Add it to the levels, or remove its rows."
            )
        order = [i for i in listed if i >= 0]
        names, counts = [levels.names[i] for i in order], [levels.counts[i] for i in order]
        levels = Levels(tuple(names), tuple(counts), levels.numeric)
    if options.reference is None:
        return levels
    if (reference := levels.find(options.reference)) < 0:
        raise LinealError(
            f"The reference level of {quoted(factor.label)} is not in the data. "
            + suggestion(options.reference, levels.names)
        )
    return replace(levels, reference=reference)
