"""Rules from the patterns that repeat along one column: timetables, and the endings of amounts."""

from dataclasses import replace

from sigmaspace.tables.rules.constructions import Split
from sigmaspace.tables.rules.expressions import Among, Cell, Constant, Phase
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.endings import endings_of, holds_amounts
from sigmaspace.tables.rules.search.evidence import Evidence
from sigmaspace.tables.rules.search.patterns import Pattern
from sigmaspace.tables.rules.search.profiles import Profile
from sigmaspace.tables.rules.search.timetables import timetable_of

MAX_COLUMNS = 1024


def find_cycles(evidence: Evidence) -> None:
    """A column comes before those that are computed from it, in which its pattern may then be implied."""
    places = [place for place, column in enumerate(evidence.columns) if column.ordered and column.step]
    for place in sorted(places[:MAX_COLUMNS], key=lambda place: len(list(evidence.book.inputs_of(place)))):
        profile = evidence.profile(place)
        pattern = None
        if profile.is_measured and profile.scale == "date":
            pattern = timetable_of(profile, evidence)
        elif profile.is_measured and holds_amounts(profile):
            pattern = endings_of(profile, evidence)
        if pattern:
            _accept(pattern, profile, evidence)


def _accept(pattern: Pattern, profile: Profile, evidence: Evidence) -> None:
    cell = Cell(profile.place)
    is_strict = len(pattern.open) < pattern.slots
    left = cell * 0 + 1
    if is_strict:
        left = Among(Phase(cell, pattern.wide, pattern.slots), tuple(map(float, pattern.open)))
    guard = Constant(1.0) - Among(cell, pattern.exceptions) if pattern.exceptions else None
    rule = Rule(pattern.text, left, "==", Constant(1.0), guard)
    rule = replace(rule, dirt=evidence.test(rule).dirt)

    if profile.place in evidence.book.makers:
        if is_strict and evidence.supported(rule, complexity=0):  # the pattern has paid for its own choice
            evidence.accept(rule)
    elif not profile.is_listed:
        has_one_ending = is_strict and len(pattern.open) == 1 and pattern.wide == pattern.units[-1] and not rule.dirt
        ending = float(f"{pattern.open[0] * pattern.wide:.12g}") if has_one_ending else None
        evidence.accept(rule, Split(profile.place, pattern.units, ending, pattern.exceptions))
    elif is_strict and not rule.dirt:  # a list of values keeps its pattern by itself
        evidence.accept(rule)
