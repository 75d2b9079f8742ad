"""Random programs of views, maps, reductions, products and writes, compiled and beside eager."""

import random

import pytest

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def view(rng, x, _):
    axis, size = (axis := rng.randrange(x.ndim)), x.shape[axis]
    start, order = rng.randrange(size), rng.sample(range(x.ndim), x.ndim)
    choices = [
        lambda a: a.permute(order),
        lambda a: a.narrow(axis, start, a.shape[axis] - start),
        lambda a: a.flatten(axis).unsqueeze(0),
        lambda a: a.reshape(-1, a.shape[-1]),
        lambda a: a.flip(axis),
        lambda a: a.roll(start, axis),
        lambda a: a.repeat_interleave(2, axis),
        lambda a: functional.pad(a, (1, 2), value=0.5),
        lambda a: torch.cat([-a, a.flip(axis)], axis),
        lambda a: a.index_select(axis, torch.arange(5) * 3 % a.shape[axis]),
    ]
    if size % 2 == 0:
        choices += [lambda a: a.unflatten(axis, (2, -1)), lambda a: torch.mul(*a.chunk(2, axis))]
    return rng.choice(choices), [x]


def elementwise(rng, x, pool):
    y = rng.choice([each for each in pool if each.shape == x.shape])
    choices = [torch.add, torch.maximum, lambda a, b: a.tanh() * b, lambda a, b: a.relu() - b / 2]
    return rng.choice(choices), [x, y]


def reduction(rng, x, _):
    axis = rng.choice([-1, rng.randrange(x.ndim)])
    choices = [
        lambda a: a.softmax(axis),
        lambda a: a - a.mean(axis, keepdim=True),
        lambda a: a.amax(axis, keepdim=True),
        lambda a: a * a.sum(axis, keepdim=True).tanh() + a.amin(axis, keepdim=True),
        lambda a: a.cumsum(axis) / 4,
        lambda a: a / (a.square().mean() + 1),
    ]
    return rng.choice(choices), [x]


def product(rng, x, pool):
    others = [each for each in pool if each.ndim == 2 and each.shape[1] == x.shape[-1]]
    if others:
        return (lambda a, b: (a @ b.T / 8).sin()), [x, rng.choice(others)]
    return (lambda a: a.unsqueeze(-1) @ a.unsqueeze(-2)[..., :3]), [x]


def write(rng, x, pool):
    y = rng.choice([each for each in pool if each.shape == x.shape])
    axis = rng.randrange(x.ndim)

    def add_rows(a, b):
        return a.index_add(axis, torch.arange(a.shape[axis]) // 2, b)

    def overwrite(a, b):
        a = a.clone()
        a[..., ::2] = b[..., ::2]
        return a

    return rng.choice([add_rows, overwrite]), [x, y]


def program(seed, length):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    shape = [rng.choice([1, 2, 3, 6, 16]) for _ in range(rng.randrange(1, 3))] + [16]
    inputs = [torch.randn(s, generator=generator) for s in (shape, shape, (6, 16))]
    inputs[1] = inputs[1].mT.contiguous().mT
    pool, steps = list(inputs), []
    while len(steps) < length:
        kind = rng.choice([view, view, elementwise, elementwise, reduction, product, write])
        function, operands = kind(rng, rng.choice(pool[-3:]), pool)
        if (result := function(*operands)).numel() < 5000 and result.ndim < 6:
            steps.append((function, [[id(p) for p in pool].index(id(o)) for o in operands]))
            pool.append(result)
    kept = [len(pool) - 1, *rng.sample(range(3, len(pool)), 2)]
    fitting = [place for place, each in enumerate(pool) if each.shape == inputs[0].shape]
    update = rng.choice([None, rng.choice(fitting)])

    def run(*values):
        values = list(values)
        for function, places in steps:
            values.append(function(*[values[place] for place in places]))
        results = [values[place] + 1 for place in kept]
        if update is not None:
            values[0].copy_(values[update] * 2)
        return results

    return run, inputs


def agrees(seed, length, dynamic=False, **options):
    run, inputs = program(seed, length)
    copies = [each.clone() for each in inputs]
    torch.compiler.reset()
    compiled = torch.compile(
        run, backend="tiledsl", fullgraph=True, dynamic=dynamic, options={"strict": True, **options}
    )
    torch.testing.assert_close(
        [compiled(*inputs), inputs], [run(*copies), copies], atol=2e-4, rtol=2e-4
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_random_program_agrees_with_eager(seed):
    agrees(seed, 8)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(100, 400))
def test_many_random_programs_agree_with_eager(seed):
    agrees(seed, 16, dynamic=seed % 3 == 0, **({"simulate": "sm_90"} if seed % 4 == 1 else {}))
