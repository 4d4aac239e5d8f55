"""Reading the rules that a user writes, such as `shipped >= ordered`. The text is parsed, and never run."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from keyword import iskeyword

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.rules.calendar import DAY, HOUR, MINUTE, WEEK
from sigmaspace.tables.rules.expressions import Arithmetic, Constant, Expression
from sigmaspace.tables.rules.rule import Rule

MAX_LENGTH = 1000
MAX_OPERATIONS = 100
ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
#: Times count days, so these are lengths of time, unless a column has the name.
DURATIONS = {"second": 1 / DAY, "minute": MINUTE / DAY, "hour": HOUR / DAY, "day": 1.0, "week": WEEK / DAY}
GRAMMAR = "A rule compares arithmetic on columns, with + - * /, min, max and brackets, as in 'total == price * count'."
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class RuleParser:
    """Parses one `text`. `cell` gives the expression of the column at a place."""

    text: str
    schema: Schema
    cell: Callable[[int], Expression]

    def rules(self) -> list[Rule]:
        """One for each link of a chain such as `low <= open <= high`."""
        if len(self.text) > MAX_LENGTH:
            raise InputError(
                f"A rule has at most {MAX_LENGTH:,} characters, and one has {len(self.text):,}. Shorten it."
            )
        as_python = self._with_places()
        try:
            tree = ast.parse(as_python, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error("cannot be read") from None
        if not isinstance(tree, ast.Compare) or not all(type(operator) in COMPARISONS for operator in tree.ops):
            raise self._error("is not a comparison by ==, !=, <, <=, > or >=")
        if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > 2 * MAX_OPERATIONS:
            raise self._error(f"has more than {MAX_OPERATIONS} operations")

        rules = []
        sides = map(self._expression, [tree.left, *tree.comparators])
        for (left, right), node in zip(pairwise(sides), tree.ops, strict=True):
            operator = COMPARISONS[type(node)]
            text = f"{left.spelt(self.schema.names)} {operator} {right.spelt(self.schema.names)}"
            rules.append(Rule(text, left, operator, right, is_declared=True))
            if not rules[-1].places:
                raise self._error("compares no column")
        return rules

    def _error(self, fault: str) -> InputError:
        return InputError(f"The rule '{self.text}' {fault}. {GRAMMAR}")

    def _with_places(self) -> str:
        """The text as Python, with `_3` for the column at place 3. A name may be bare, or in any kind of quotes."""
        names = [name for name in (*self.schema.names, *self.schema.left_out) if not re.fullmatch(NUMBER, name)]
        known = "|".join(map(re.escape, sorted(filter(None, names), key=len, reverse=True))) or "$^"
        token = rf"(?P<quote>[`'\"])(?P<quoted>.+?)(?P=quote)|(?P<known>{known})(?!\w)|{NUMBER}|(?P<word>\w+)|[<>!=]=?"

        def replaced(match: re.Match[str]) -> str:
            name = match["quoted"] or match["known"]
            if name:
                return f" _{self.schema.find(name)} "
            word = match["word"]
            if word is None:
                return "==" if match[0] == "=" else match[0]
            is_called = self.text[match.end() :].lstrip().startswith("(")
            if is_called or iskeyword(word) or word.removesuffix("s") in DURATIONS:
                return word
            return f" _{self.schema.find(word)} "

        return re.sub(token, replaced, self.text, flags=re.IGNORECASE).strip()

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(name) if re.fullmatch(r"_\d+", name):
                return self.cell(int(name[1:]))
            case ast.Name(name) if name.removesuffix("s") in DURATIONS:
                return Constant(DURATIONS[name.removesuffix("s")], name)
            case ast.Constant(int() | float() as number) if abs(number) < 1e300:
                return Constant(float(number))
            case ast.UnaryOp(ast.USub(), operand):
                return _negated(self._expression(operand))
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
                return Arithmetic(ARITHMETIC[type(operator)], self._expression(left), self._expression(right))
            case ast.Call(ast.Name("min" | "max" as extreme), [_, _, *_] as operands, []):
                return _extreme(extreme, list(map(self._expression, operands)))
        raise self._error("has something other than numbers, columns and arithmetic")


def _negated(expression: Expression) -> Expression:
    if isinstance(expression, Constant):
        return Constant(-expression.value)
    return Constant(0.0) - expression


def _extreme(extreme: str, operands: Sequence[Expression]) -> Expression:
    if len(operands) == 1:
        return operands[0]
    return Arithmetic(extreme, operands[0], _extreme(extreme, operands[1:]))
