"""What each key means, read from the strings under the keys in the source."""

import ast
import inspect
from itertools import pairwise
from typing import get_args

from embedpipe.config.section import Section


def meanings(section: type[Section]) -> dict[str, str]:
    """pydantic can collect these too, but does so at import, which every command would pay for."""
    found = {}
    for each in reversed(section.__mro__[: section.__mro__.index(Section)]):
        (definition,) = ast.parse(inspect.getsource(each)).body
        for key, following in pairwise(ast.iter_child_nodes(definition)):
            match key, following:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(meaning))):
                    found[name] = meaning
    return found


def inner_section(section: type[Section], key: str) -> type[Section] | None:
    """The kind of the table under a key, or of each named table there."""
    annotation = section.model_fields[key].annotation
    kinds = (kind for kind in (annotation, *get_args(annotation)) if inspect.isclass(kind))
    return next((kind for kind in kinds if issubclass(kind, Section)), None)
