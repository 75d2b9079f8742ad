import itertools
import random

import pytest
from checking import mutation

from tiledsl import kernels
from tiledsl.runtime.kernel import Kernel

LIBRARY = {name: kernel for name, kernel in vars(kernels).items() if isinstance(kernel, Kernel)}


@pytest.mark.parametrize("each", [1, pytest.param(1000, marks=pytest.mark.sweep)])
def test_mutants_that_the_reference_mode_shows_to_be_wrong_are_rejected(each):
    wrong, missed = 0, []
    for kernel in LIBRARY.values():
        groups = list(itertools.islice(mutation.calls(kernel), 2))
        assert groups, kernel
        assert not mutation.is_shown_wrong(kernel, groups), kernel
        mutants = list(mutation.mutants(kernel))
        for make in random.Random(0).sample(mutants, min(each, len(mutants))):
            mutant = mutation.build(kernel, source := make())
            if mutation.is_shown_wrong(mutant, groups):
                wrong += 1
                missed += [source] if mutation.is_accepted(mutant) else []
    print(f"{wrong - len(missed)} of {wrong} were rejected", *missed, sep="\n\n")
    assert wrong >= 15
    assert len(missed) <= 0.05 * wrong
