"""Plants index mistakes in the library's kernels, and watches what the reference mode touches."""

import ast
import copy
import functools
import inspect
import random
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np

import tiledsl as tile
from tiledsl import capability, check, frontend
from tiledsl.errors import ArgumentError, KernelError
from tiledsl.ir.expr import Sym
from tiledsl.ir.types import Refinement, Role
from tiledsl.language import loops, memory


def mutants(kernel):
    """Functions that each give the source of the kernel with one mistake."""
    tree = ast.parse(inspect.getsource(kernel.definition.fn))
    arrays = {array.name for array in kernel.definition.signature.arrays}
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) in arrays:
            node.slice = ast.Tuple(getattr(node.slice, "elts", [node.slice]))

    def source(place, number):
        changed = copy.deepcopy(tree)
        _mistakes(list(ast.walk(changed))[place], arrays)[number]()
        return ast.unparse(changed)

    for place, node in enumerate(ast.walk(tree)):
        for number in range(len(_mistakes(node, arrays))):
            yield functools.partial(source, place, number)


def _mistakes(node, arrays):
    """Functions that each change `node` in place."""

    def change(items, place, form):
        text = form.format(ast.unparse(items[place]))
        return lambda: items.__setitem__(place, ast.parse(text, mode="eval").body)

    def swap(items, place):
        return lambda: items.insert(place, items.pop(place + 1))

    match node:
        case ast.Subscript(ast.Name(name), index) if name in arrays:
            places = [i for i, part in enumerate(index.elts) if not isinstance(part, ast.Slice)]
            forms = ("({}) + 1", "({}) - 1")
            shifts = [change(index.elts, place, form) for place in places for form in forms]
            return shifts + [swap(index.elts, place) for place in range(len(index.elts) - 1)]
        case ast.Call(ast.Attribute(ast.Name("tile"), "blocks" | "grid" as name), bounds):
            # A loop that is cut to its first turn is as good as dropped.
            forms = ("({}) + 1", "({}) - 1", "min({}, 1)")
            places = [-1] if name == "blocks" else range(len(bounds))
            counts = [p for p in places if "blocks" not in ast.unparse(bounds[p])]
            return [change(bounds, place, form) for place in counts for form in forms]
        case ast.For(target, ast.Call(ast.Attribute(_, "grid"), axes)):

            def repeat():
                names = getattr(target, "elts", [target])
                node.target = ast.Tuple([*names, ast.Name("unused")])
                axes.append(ast.Constant(2))

            return [repeat]
    return []


def build(kernel, source):
    module = tile.from_source(source, kernel.definition.fn.__globals__)
    return getattr(module, kernel.definition.name)


class Watcher:
    def __init__(self):
        self.program = ()
        self.touches = {}
        self.written = {}
        self.raced = False

    @contextmanager
    def watching(self):
        locate, programs = memory.Place.locate, loops.Grid._programs

        def located(place, *arguments):
            coordinates, active = locate(place, *arguments)
            kind = {"read": "load", "store": "store"}.get(sys._getframe(1).f_code.co_name, "atomic")
            elements = zip(*(along.tolist() for along in coordinates), strict=True)
            self.touch(place.ref, elements if coordinates else [()], kind)
            return coordinates, active

        def counted(grid, run, points):
            outer = self.program
            self.touches = self.touches if outer else {}
            for number, point in enumerate(programs(grid, run, points)):
                self.program = (*outer, number)
                yield point
            self.program = outer

        with (
            mock.patch.object(memory.Place, "window", lambda *_: None),
            mock.patch.object(memory.Place, "locate", located),
            mock.patch.object(loops.Grid, "_programs", counted),
        ):
            yield

    def touch(self, ref, elements, kind):
        for element in elements if ref.array.role is not Role.IN else ():
            others = self.touches.setdefault((id(ref.contents), element), set())
            self.raced |= any(p != self.program and (k != kind or k == "store") for p, k in others)
            others.add((self.program, kind))
            if kind != "load":
                self.written.setdefault(ref.name, set()).add(element)


def _binding(definition):
    """With every optional argument, and 2 for each constant that fixes a dim."""
    dims = (c.name for c in definition.signature.constants if isinstance(c.fixes, Sym))
    return definition.default_bindings(**dict.fromkeys(dims, 2))[-1]


def calls(kernel):
    """Groups of calls that have equal sizes and different contents, which the kernel accepts."""
    signature, rng = kernel.definition.signature, random.Random(0)
    binding = _binding(kernel.definition)
    for _ in range(100):
        sizes = {dim: binding.sizes.get(dim.name, rng.randint(1, 4)) for dim in signature.dims}
        if any(extent.evaluate(sizes) < 1 for array in signature.arrays for extent in array.shape):
            continue
        group = [_arguments(signature, binding, sizes, seed) for seed in range(3)]
        try:
            kernel.on("numpy")(**group[0])
        except ArgumentError:
            continue
        yield group


def _arguments(signature, binding, sizes, seed):
    rng = np.random.default_rng(seed)
    arguments = {
        scalar.name: 1 if scalar.dtype is tile.i64 else 0.5 for scalar in signature.scalars
    }
    for array in signature.arrays:
        shape, dtype = (
            [extent.evaluate(sizes) for extent in array.shape],
            binding.dtype(array.dtype),
        )
        contents = rng.random(shape) * (1 if dtype.is_float else 5 * seed)
        if array.refinement is Refinement.SORTED:
            # With the last seed, even a single segment spans every axis.
            contents = np.arange(contents.size).reshape(shape) * seed**3 - seed
        if form := array.quantization:
            given = tile.quantize(np.float32(contents), form.codes, form.group, scale=form.scale)
        else:
            given = np.asarray(contents).astype(dtype.numpy)
        if array.refinement is Refinement.SPARSE_2_4 and shape[-1] % 4 == 0:
            given = tile.prune24(given)
        arguments[array.name] = given
    return arguments | binding.sizes


def faults(kernel, arguments):
    """What the reference mode shows in one call, with blocks of two."""
    watcher, signature = Watcher(), kernel.definition.signature
    names = {
        node.id for node in ast.walk(kernel.definition.source.node) if isinstance(node, ast.Name)
    }
    try:
        with watcher.watching():
            kernel.on("numpy").schedule(**dict.fromkeys(names, 2))(**arguments)
    except KernelError as error:
        return {d.code for d in error.diagnostics} & {"bounds"}
    outs = (array.name for array in signature.arrays if array.role is Role.OUT)
    skipped = {
        (name, element)
        for name in outs
        for element in np.ndindex(arguments[name].shape)
        if element not in watcher.written.get(name, ())
    }
    return skipped | ({"race"} if watcher.raced else set())


def is_shown_wrong(mutant, groups):
    """Whether some sizes show one fault for each of the contents that were tried."""
    for group in groups:
        shown = faults(mutant, group[0])
        if shown and shown.intersection(*(faults(mutant, arguments) for arguments in group[1:])):
            return True
    return False


def is_accepted(mutant):
    definition, target = mutant.definition, capability.load_target("sm_80")
    try:
        return check.prove(frontend.translate(definition, _binding(definition), target)).ok
    except KernelError:
        return False
