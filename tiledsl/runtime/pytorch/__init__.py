"""Shows calls to torch's autograd and compiler. `names` and `rules` do not import torch."""
