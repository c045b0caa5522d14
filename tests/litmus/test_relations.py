from hypothesis import given, settings
from hypothesis import strategies as st

from gpusync.litmus.relations import Relation

SIZE = 6
pair_sets = st.sets(st.tuples(st.integers(0, SIZE - 1), st.integers(0, SIZE - 1)), max_size=10)


def composed(first, second):
    return {(a, d) for a, b in first for c, d in second if b == c}


def closed(pairs):
    while not composed(pairs, pairs) <= pairs:
        pairs = pairs | composed(pairs, pairs)
    return pairs


@settings(derandomize=True, max_examples=60, deadline=None)
@given(pair_sets, pair_sets)
def test_operators_agree_with_sets_of_pairs(first, second):
    a, b = Relation.of(SIZE, first), Relation.of(SIZE, second)
    assert (set(a | b), set(a & b), set(a - b)) == (first | second, first & second, first - second)
    assert set(a @ b) == composed(first, second)
    assert set(a.plus) == closed(first)
    assert set(a.star) == closed(first) | {(n, n) for n in range(SIZE)}
    assert set(a.inverse) == {(y, x) for x, y in first}
    assert a.is_irreflexive == all(x != y for x, y in first)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(pair_sets, pair_sets)
def test_a_pair_is_explained_by_a_walk_over_named_relations(first, second):
    named = {"a": Relation.of(SIZE, first, "a"), "b": Relation.of(SIZE, second, "b")}
    relation = (named["a"] @ named["b"].optional | named["b"]).plus
    for start, end in relation:
        walk = relation.why(start, end)
        assert [start, *(edge.target for edge in walk)] == [*(edge.source for edge in walk), end]
        assert all((edge.source, edge.target) in named[edge.name] for edge in walk)
