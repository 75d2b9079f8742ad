"""Writes each group of a partition as the source of an ordinary kernel.

All names in that source are made up here, and all sizes are dims, so equal groups give equal text.
"""

from __future__ import annotations

from tiledsl.graph.groups import Group
from tiledsl.graph.partition import Partition
from tiledsl.graph.source.forms import form_of
from tiledsl.graph.source.parameters import Argument, Call
from tiledsl.graph.source.values import Body

__all__ = ["Argument", "Call", "write"]


def write(group: Group, partition: Partition, checks: bool) -> Call:
    """With `checks`, the kernel asserts that each index that it loads is in range."""
    form = form_of(group)
    domain = form.domain(group)
    if form.regroups_axes:
        trial = Body(group, partition, domain, checks)
        form.write(trial)
        domain = domain.fitted(trial.parameters.indices)
    body = Body(group, partition, domain, checks)
    form.write(body)
    return body.parameters.call(form.name(group), body.code.text())
