"""A model is named `provider:id`. Anthropic's need no prefix."""

import re

ANTHROPIC = "anthropic"
BUILT_IN = (ANTHROPIC, "openai", "ollama")
# No dots, and not `arn`, since Bedrock's ids hold colons too.
PROVIDER_NAME = re.compile(r"(?!arn\b)[a-z][a-z0-9_-]*", re.IGNORECASE)


def split(name: str) -> tuple[str, str]:
    """The provider, and the id that it knows the model by."""
    prefix, colon, rest = (part.strip() for part in name.partition(":"))
    if colon and PROVIDER_NAME.fullmatch(prefix):
        return prefix.lower(), rest
    return ANTHROPIC, name.strip()


def canonical(name: str) -> str:
    """The one spelling that bills, prices and limits go by."""
    provider, model = split(name)
    is_plain = provider == ANTHROPIC and split(model) == (ANTHROPIC, model)
    return model if is_plain or not model else f"{provider}:{model}"
