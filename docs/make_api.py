"""Print docs/api.md, from the docstrings of the public functions and classes."""

import inspect
import re
from functools import cached_property
from typing import Any

import tiledroads

INTRODUCTION = """# Python API

Generated from the docstrings by `make docs`. `help(tiledroads.extract)` shows the same text. Each
keyword is also a flag: `max_gap=` is `--max-gap`. Lengths are in ground metres. A source or an
option that cannot be used raises `InputError`, and a run that fails raises `TiledroadsError`."""
FIRST = ("extract", "estimate", "road_probability", "road_mask", "score", "compare")


def sections(item: Any) -> dict[str, str]:
    """The parts of a docstring in NumPy's style, by their headings. The opening has none."""
    opening, *rest = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(item) or "", flags=re.M)
    return {"": opening, **dict(zip(rest[::2], rest[1::2], strict=True))}


def entries(section: str) -> list[tuple[str, str]]:
    """Each line at the margin, and the indented text under it."""
    found = re.findall(r"^(\S.*)\n?((?: +.*\n?)*)", section, re.M)
    return [(head, " ".join(text.split())) for head, text in found]


def call(name: str, function: Any) -> str:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    shown = [p.replace(annotation=p.empty) for p in parameters]
    if len(shown) > 5:
        return f"{name}({', '.join(str(p) for p in shown if p.kind != p.KEYWORD_ONLY)}, ...)"
    return f"{name}{inspect.Signature(shown)}"


def print_function(name: str, first_seen: dict[tuple[str, str], str]) -> None:
    """A parameter that an earlier function has too is only named."""
    parts = sections(function := getattr(tiledroads, name))
    print(f"\n## `{name}`\n\n`{call(name, function)}`\n\n{parts[''].strip()}")
    for heading in ("Returns", "Raises"):
        for kind, text in entries(parts.get(heading, "")):
            print(f"\n**{heading}** `{kind}`. {text}".rstrip())
    if "Examples" in parts:
        print(f"\n```pycon\n{parts['Examples'].strip()}\n```")
    rows, shared = [], {}
    for head, text in entries(parts.get("Parameters", "")):
        keyword, _, kind = head.partition(" : ")
        if (home := first_seen.setdefault((head, text), name)) == name:
            rows.append(
                " | ".join(["", f"`{keyword}`", kind.replace(" |", " or"), text, ""]).strip()
            )
        else:
            shared.setdefault(home, []).append(f"`{keyword}`")
    if rows:
        print("\n| Parameter | Type | Meaning |\n|---|---|---|", *rows, sep="\n")
    for home, keywords in shared.items():
        print(f"\nAs for [`{home}`](#{home}): {', '.join(keywords)}.")


def print_class(name: str) -> None:
    kind = getattr(tiledroads, name)
    print(f"\n## `{name}`\n\n{inspect.getdoc(kind)}")
    rows = []
    for member, item in inspect.getmembers(kind):
        is_attribute = isinstance(item, property | cached_property)
        is_public = not member.startswith("_") and (is_attribute or inspect.isfunction(item))
        if is_public and (text := " ".join(sections(item)[""].split())):
            rows.append(f"| `{member if is_attribute else call(member, item)}` | {text} |")
    if rows:
        print("\n| Member | Meaning |\n|---|---|", *rows, sep="\n")


def main() -> None:
    print(INTRODUCTION)
    first_seen: dict[tuple[str, str], str] = {}
    others = [name for name in tiledroads.__all__ if name not in FIRST]
    for name in [*FIRST, *sorted(others, key=lambda n: (not n.islower(), "estimate" in n, n))]:
        if name.islower():
            print_function(name, first_seen)
        else:
            print_class(name)


if __name__ == "__main__":
    main()
