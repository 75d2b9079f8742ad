import inspect

from tiledsl.frontend import Definition, translate


def translate_defaults(kernel, target=None, **choices):
    """The IR of a kernel or a plain function, for the first of its default bindings."""
    definition = (
        Definition(kernel) if inspect.isfunction(kernel) else getattr(kernel, "definition", kernel)
    )
    return translate(definition, definition.default_bindings(**choices)[0], target)
