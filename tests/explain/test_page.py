from html.parser import HTMLParser

import numpy as np
import pytest
from programs.accepted import linear, softmax

import tiledsl as tile
from tiledsl.explain.figures import holder
from tiledsl.ir.layout import Digit, Layout, locate


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    @property
    def figures(self):
        return [value for name, value in self.attributes if name == "aria-label"]


def test_a_page_has_its_figures_and_needs_no_other_file():
    x = np.empty((2048, 2048), np.float16)
    html = linear.explain("sm_90", x, x).html()
    page = Page(html)
    assert page.figures[:2] == ["roofline", "timeline"]
    assert page.figures[2].startswith("the sums of the dot at line")
    assert not {"src", "href"} & {name for name, _ in page.attributes}
    assert "script" not in page.tags
    assert "url(" not in html


@pytest.mark.parametrize(("target", "shape"), [("sm_90", (0, 8)), ("x86-64-v3", (8, 8))])
def test_a_page_leaves_out_the_figures_that_have_nothing_to_show(target, shape):
    page = Page(softmax.explain(target, np.empty(shape, np.float32)).html())
    assert f"softmax on {target}" in page.text
    assert not {"roofline", "timeline"} & set(page.figures)


def test_a_kernel_s_source_stays_text():
    line = 'y[n] = x[n]  # </code><script>alert("größe")</script> &amp;'
    source = f"""
import tiledsl as tile
M, N = tile.dims("M N")
@tile.kernel
def copy(x: tile.In[tile.f32, N], y: tile.Out[tile.f32, N]):
    for n in tile.grid(tile.blocks(N)):
        {line}
"""
    page = Page(tile.from_source(source).copy.explain("sm_90", np.empty(9, np.float32)).html())
    assert line in page.text
    assert "script" not in page.tags


def test_a_picture_puts_each_thread_where_its_layout_does():
    layout = Layout((Digit(4, 1, 2), Digit(8, 0, 1), Digit(4, 0, 16), Digit(3, 1, 64)))
    for thread in range(layout.threads):
        row, column = locate(layout.digits, thread, 2)
        assert holder(layout, 0, row + 8) + holder(layout, 1, column + 9) == thread
