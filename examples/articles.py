"""A hand-written JSON Schema, enforced before the tool runs. Run it: python examples/articles.py"""

from typing import Any

from toolpool import Pool, tool

ARTICLES = {
    "billing": ["Download an invoice", "Change your card"],
    "shipping": ["Track a parcel", "Change your address"],
}
SCHEMA = {
    "type": "object",
    "properties": {
        "keyword": {"type": "string", "minLength": 3, "description": "A word that the title contains."},
        "topic": {"type": "string", "enum": list(ARTICLES), "description": "The section to search."},
    },
    "required": ["keyword", "topic"],
    "additionalProperties": False,
}


@tool(parameters=SCHEMA)
def search_articles(arguments: dict[str, Any]) -> list[str]:
    """Search the help centre's titles. Use when a customer asks how to do something."""
    return [title for title in ARTICLES[arguments["topic"]] if arguments["keyword"].lower() in title.lower()]


def main() -> None:
    with Pool.local([search_articles]) as pool:
        for keyword, topic in [("invoice", "billing"), ("in", "billing"), ("invoice", "returns")]:
            result = pool.call("search_articles", {"keyword": keyword, "topic": topic})
            print(f"{result.status}: {result.text}")


if __name__ == "__main__":
    main()
