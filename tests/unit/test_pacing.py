from threadkeep.agents.pacing import Pacer


def rests(*latenesses):
    pacer = Pacer()
    return [(pacer.adapt(lateness), pacer.rest)[1] for lateness in latenesses]


def test_one_long_pause_is_no_overload():
    assert set(rests(*[0, 0, 0.5, 0.01] * 20)) == {0}


def test_overload_brings_a_bounded_rest_which_ends_after_it():
    found = rests(*[0.05] * 100, *[0] * 100)
    assert 0.1 <= found[99] == max(found) <= 0.15
    assert found[-1] == 0
