"""Print docs/api.md, from the signatures and docstrings of the public names."""

import inspect

import fastcvx as fc

HEAD = """# API reference

Each name with its signature, after `import fastcvx as fc`. `help(name)` describes every parameter
and attribute. Names that are not listed here are internal.

<!-- Written by: python scripts/api_reference.py > docs/api.md -->"""


def call(name, function):
    """`name` with the public parameters of `function`, and no annotations."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return name
    public = [p for p in parameters if p.name != "self" and not p.name.startswith("_")]
    return name + str(inspect.Signature([p.replace(annotation=p.empty) for p in public]))


def summary(thing):
    return " ".join(inspect.getdoc(thing).partition("\n\n")[0].split()).replace("``", "`")


def entry(name, thing):
    lines = [f"- `{call(name, thing)}`: {summary(thing)}"]
    if inspect.isclass(thing):
        for method, function in inspect.getmembers(thing, inspect.isfunction):
            ours = function.__module__.startswith("fastcvx") and inspect.getdoc(function)
            if ours and not method.startswith(("_", "get_")):
                lines.append(f"  - `{call('.' + method, function)}`: {summary(function)}")
    return "\n".join(lines)


def page():
    sections = [HEAD]
    for prefix, module in [
        ("fc", fc),
        *((f"fc.{name}", getattr(fc, name)) for name in fc._SUBMODULES),
    ]:
        names = sorted(module.__all__)
        entries = (entry(f"{prefix}.{name}", getattr(module, name)) for name in names)
        sections += [f"## `{prefix}`", "\n".join(entries)]
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(page())
