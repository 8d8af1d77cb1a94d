from hypothesis import given
from hypothesis import strategies as st

from threadkeep.model.tree import Tree


@given(st.lists(st.integers(0, 6), min_size=1, max_size=25), st.integers(0, 3))
def test_the_tree_agrees_with_a_plain_table_of_parents(steps_back, deleted):
    tree, parents = Tree(deleted, first=deleted + 1), {}
    for back in steps_back:
        parent = tree.size - back // 3 * back
        parents[tree.size + 1] = parent if parent in parents else 0
        tree = tree.grow(parents[tree.size + 1])

    def path(number):
        return [*path(parents[number]), number] if number else []

    for number in [0, *parents]:
        branch = tree.branch(number)
        assert list(branch) == list(reversed(branch))[::-1] == path(number)
        assert [n for n in range(40) if n in branch] == path(number)
        assert branch.between(3, 9) == [n for n in path(number) if 3 <= n <= 9]
        assert tree.children(number) == [n for n in parents if parents[n] == number]
        if number:
            assert tree.newest_below(number) == max(n for n in parents if number in path(n))
