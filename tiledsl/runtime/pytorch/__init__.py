"""Shows calls to autograd and `torch.compile`. `modes`, `names` and `rules` import no torch."""
