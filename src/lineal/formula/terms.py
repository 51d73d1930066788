"""The algebra of terms: what `+ - * / : ** .` mean on the right of a formula."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lineal.formula import limits
from lineal.formula.arithmetic import SCALINGS, scaling_arguments
from lineal.formula.expression import Expression, checked, checked_response
from lineal.formula.factors import Factor, Term, read_factor
from lineal.formula.syntax import POWER, SUM, Node, arguments, branch, read_formula, write
from lineal.runtime.errors import LinealError, quoted

# Terms in order of appearance. The key makes a:b and b:a one term.
Terms = dict[frozenset[Factor], Term]


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `swept` has the columns that only `.` brought in.

    If the left side is a call of scale() or center(), that is `scaling` and `response` its inside.
    """

    text: str
    response: Expression
    offset: Expression | None
    intercept: bool
    terms: tuple[Term, ...]
    predictors: tuple[str, ...]
    swept: frozenset[str]
    scaling: Expression | None = None


def parse_formula(text: str, names: Iterable[str], reserved: Iterable[str] = ()) -> Formula:
    """Read a formula on the columns `names`. `.` leaves out the response and those `reserved`."""
    known = dict.fromkeys(names)
    left, right = read_formula(text, known)
    scaling = checked(left, known, scalings=True) if left.function in SCALINGS else None
    response = (
        checked(scaling_arguments(left)["x"], known) if scaling else checked_response(left, known)
    )
    if not response.columns:
        raise LinealError(f"The response {quoted(response.text)} uses no column. Name one.")
    expander = _Expander(known, {*reserved, *response.columns})
    intercept, offset, rest = _split(right, known)
    terms = tuple(sorted(expander.sum(rest).values(), key=len))
    if any(len(term) == 1 and term[0].text in (response.text, write(left)) for term in terms):
        raise LinealError(f"{quoted(response.text)} is on both sides of the formula. Remove one.")
    used = [name for term in terms for factor in term for name in factor.expression.columns]
    predictors = tuple(dict.fromkeys([*used, *(offset.columns if offset else ())]))
    swept = frozenset(used) - expander.named
    return Formula(text, response, offset, intercept, terms, predictors, swept, scaling)


def _signed(node: Node) -> Iterator[tuple[bool, Node]]:
    """The parts of a sum, each with whether it is added or removed."""
    is_sum = node.binding == SUM
    for sign, part in zip(("+", *node.operators), node.args if is_sum else [node], strict=False):
        added = sign == "+"
        while part.kind == "unary" and part.value != "not":
            added, part = added == (part.value == "+"), part.args[0]
        yield added, part


def _split(
    right: Node, names: dict[str, None]
) -> tuple[bool, Expression | None, list[tuple[bool, Node]]]:
    """The intercept and the offset, taken out from among the other terms."""
    intercept, offsets, rest = True, [], []
    for added, part in _signed(right):
        if part.kind == "number" and part.value in ("0", "1"):
            intercept = added == (part.value == "1")
        elif part.function == "offset" and added:
            offsets.append(arguments(part, "x")["x"])
        else:
            rest.append((added, part))
    if len(offsets) > 1:
        offsets = [branch("chain", "", *offsets, operators=("+",) * (len(offsets) - 1))]
    return intercept, checked(offsets[0], names) if offsets else None, rest


class _Expander:
    def __init__(self, names: dict[str, None], left_out: set[str]) -> None:
        self._names, self._left_out = names, left_out
        self._factors: dict[Node, Factor] = {}
        self._work = 0
        self.named: set[str] = set()

    def _spend(self, terms: int) -> None:
        self._work += terms
        limits.require_within(self._work, limits.EXPANSION, "terms made while it is expanded")

    def sum(self, parts: Iterable[tuple[bool, Node]]) -> Terms:
        terms: Terms = {}
        for added, part in parts:
            for key, term in self._expand(part).items():
                if added:
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
        return terms

    def _expand(self, node: Node) -> Terms:
        if node.kind == "dot":
            self._spend(len(self._names))
            kept = (name for name in self._names if name not in self._left_out)
            return _keyed((self._factor(Node("name", name)),) for name in kept)
        if node.binding == SUM:
            return self.sum(_signed(node))
        if node.binding == POWER:
            return self._power(node)
        if node.operators and set(node.operators) <= {"*", "/", ":"}:
            return self._products(node)
        if node.kind in ("number", "chain", "unary"):
            raise LinealError(
                f"{quoted(write(node))} is not a term. Put arithmetic and comparisons inside "
                "I(...), and `- 1` outside all brackets."
            )
        factor = self._factor(node)
        if factor.expression.name is not None:
            self.named.add(factor.expression.name)
        return _keyed([(factor,)])

    def _factor(self, node: Node) -> Factor:
        if node not in self._factors:
            self._factors[node] = read_factor(node, self._names)
        return self._factors[node]

    def _products(self, node: Node) -> Terms:
        terms = self._expand(node.args[0])
        for operator, arg in zip(node.operators, node.args[1:], strict=True):
            other = self._expand(arg)
            if operator == ":":
                terms = self._cross(terms, other)
            elif operator == "*":
                crossed = self._cross(terms, other)
                terms = _keyed([*terms.values(), *other.values(), *crossed.values()])
            else:
                self._spend(len(terms))
                whole = _keyed([tuple(dict.fromkeys(f for term in terms.values() for f in term))])
                terms = _keyed([*terms.values(), *self._cross(whole, other).values()])
        return terms

    def _cross(self, left: Terms, right: Terms) -> Terms:
        self._spend(len(left) * len(right) + len(left) + len(right))
        return _keyed(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())

    def _power(self, node: Node) -> Terms:
        base, exponent = node.args
        if base.kind not in ("chain", "dot"):
            return self._expand(branch("call", "I", node))
        first = terms = self._expand(base)
        whole = exponent.kind == "number" and exponent.value.isdigit() and exponent.number >= 1
        if not whole or (len(first) == 1 and base.kind != "dot"):
            raise LinealError(
                f"{quoted(write(node))} crosses terms, which takes a sum and a whole power, as in "
                "(a + b)**2. Put arithmetic inside I(...)."
            )
        for _ in range(min(int(exponent.number), len(first)) - 1):
            terms = self._cross(terms, first)
        return terms


def _keyed(terms: Iterable[Term]) -> Terms:
    keyed: Terms = {}
    for term in terms:
        limits.require_within(len(term), limits.INTERACTION, "factors in one interaction")
        keyed.setdefault(frozenset(term), term)
    return keyed
