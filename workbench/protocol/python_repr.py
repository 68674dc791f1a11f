"""What Python prints for a client library's objects, read back as JSON values. Nothing is run."""

import ast
import warnings

from workbench.core import limits


def read_repr(text: str) -> object:
    """The value that the text shows, with a dict for each object.

    >>> read_repr("Choice(delta=ChoiceDelta(content='Hi', tool_calls=None), index=0)")
    {'delta': {'content': 'Hi', 'tool_calls': None}, 'index': 0}

    Any other text raises `ValueError`.
    """
    if len(text) > limits.MB:
        raise ValueError("The text is too long to be a printed object.")
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about escapes in the text.
            return _value_of(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("The text is no printed object.") from error


def _value_of(node: ast.expr | None) -> object:
    if isinstance(node, ast.Call):
        return {str(keyword.arg): _value_of(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_value_of(key)): _value_of(value) for key, value in pairs}
    if isinstance(node, ast.List | ast.Tuple):
        return [_value_of(item) for item in node.elts]
    if node is None:
        raise ValueError("A printed dict has no `**`.")
    value = ast.literal_eval(node)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"JSON has no {type(value).__name__}.")
