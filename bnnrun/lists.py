"""Lists as users type them: a,b or [a,b], with quotes around an item that has a comma."""

import re


def listed(text: str) -> list[str]:
    """The items keep their quotes."""
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    items = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", inner)
    return [item.strip() for item in items if item.strip()]


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
