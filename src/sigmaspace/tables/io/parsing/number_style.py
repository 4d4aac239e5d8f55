"""Spelling numbers with a decimal mark, grouping, a symbol and a form of the sign."""

from dataclasses import dataclass

USUAL_NEGATIVE = "-${}"


@dataclass(frozen=True)
class NumberStyle:
    """How a column spells its numbers.

    Attributes:
        mark: the decimal mark.
        group: what separates thousands.
        least: the fewest decimal places that are written, as in 41.0 or 7.50.
        scientific: "e" or "E" if there is always an exponent. `least` then counts the mantissa's places.
        negative: where the sign goes, with `{}` for the digits and `$` for the prefix.
    """

    mark: str = "."
    group: str = ""
    prefix: str = ""
    suffix: str = ""
    least: int = 0
    scientific: str = ""
    negative: str = USUAL_NEGATIVE

    @property
    def symbol(self) -> str:
        return (self.prefix or self.suffix).strip()

    def undecorated(self) -> "NumberStyle":
        """The same digits as Python writes them, with no symbol, grouping or decimal comma."""
        return NumberStyle(least=self.least, scientific=self.scientific)

    def decorate(self, plain: str) -> str:
        """Digits with a decimal point, such as -1234.5, in this style."""
        digits, point, fraction = plain.removeprefix("-").partition(".")
        if self.group and digits.isdigit():
            digits = f"{int(digits):,}".replace(",", self.group)
        if point:
            digits += self.mark + fraction
        if plain.startswith("-"):
            return self.negative.replace("$", self.prefix).format(digits + self.suffix)
        return self.prefix + digits + self.suffix
