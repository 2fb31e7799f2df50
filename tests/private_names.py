"""Reading the private names out of a source file, to look for them in the library itself."""

import ast
import re

from tests.support import ROOT


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name))


def tree_of(path):
    return ast.parse((ROOT / "batching" / path).read_text("utf-8"))


def borrowed(tree):
    """The private attributes that it uses of anything but itself, and the names that it imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield from filter(is_private, [node.attr])
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = [*node.module.split("."), *(alias.name for alias in node.names)]
            yield from filter(is_private, names)


def missing(path, *owners):
    """The file's private names that none of the library's objects has, as attribute or key."""
    tree = tree_of(path)
    names = set(borrowed(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and is_private(str(node.value)):
            names.add(node.value)
        elif isinstance(node, ast.keyword) and is_private(str(node.arg)):
            names.add(node.arg)
    assert names, f"{path} has no private names"
    for owner in owners:
        names -= set(owner) if type(owner) is dict else set(dir(owner))
    return names
