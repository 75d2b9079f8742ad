"""The loops of a kernel, by the kind of node that anchors its group."""

from __future__ import annotations

from collections.abc import Callable

from tiledsl.frozen import frozen
from tiledsl.graph.algebra import Attention, Contract, Map, Reduce, Reweighed, Scan, Scatter
from tiledsl.graph.groups import Group
from tiledsl.graph.source import elements, gradients, products, rows
from tiledsl.graph.source.domains import Domain
from tiledsl.graph.source.values import Body
from tiledsl.ir import primitives as prim

_MOST_WORDS = 3


@frozen()
class Form:
    title: str
    domain: Callable[[Group], Domain]
    write: Callable[[Body], None]
    regroups_axes: bool
    """Whether the axes of its domain may be split and joined."""

    def name(self, group: Group) -> str:
        """For profiles: the title, and some of the operations that it fuses."""
        fused = (m.primitive for m in group.members if isinstance(m, Map | Reduce))
        words = list(dict.fromkeys(each.name for each in fused if each is not prim.CAST))
        return "_".join([self.title, *words[-_MOST_WORDS:]])


_FORMS = {
    Contract: Form("product", products.product_domain, products.write_product, False),
    Attention: Form("attention", products.attention_domain, products.write_attention, False),
    Reweighed: Form("gradient", gradients.gradient_domain, gradients.write_gradient, False),
    Reduce: Form("rows", rows.reduction_domain, rows.write_reduction, True),
    Scan: Form("scan", rows.scan_domain, rows.write_scan, False),
    Scatter: Form("scatter", elements.scatter_domain, elements.write_scatter, True),
}
_ELEMENTWISE = Form("elements", elements.map_domain, elements.write_map, True)


def form_of(group: Group) -> Form:
    return _FORMS.get(type(group.anchor), _ELEMENTWISE)
