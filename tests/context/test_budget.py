from hypothesis import given
from hypothesis import strategies as st

from foldline.context.budget import allowance, corrected, observed
from foldline.history.records import Correction


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.integers(2000, 10**6))
def test_a_prompt_within_its_allowance_is_within_its_budget(counted, reported, budget):
    correction = observed(Correction(), counted, reported)
    assert counted <= corrected(counted, correction)
    assert corrected(allowance(budget, correction), correction) <= budget


def test_a_small_prompt_does_not_lower_what_a_large_one_showed():
    large = observed(Correction(), 4000, 6000)
    assert observed(large, 1000, 1100) == large
    assert corrected(4000, observed(large, 3900, 3900)) == 4000
