"""WordNet's definitions, as richer text for any encoder."""

from collections.abc import Sequence

from episodes.names import ImageClass
from fewshot_sp.config.text import KnowledgeSettings
from fewshot_sp.text.knowledge.facts import load_graph, match_and_report


def definitions(
    settings: KnowledgeSettings,
    with_ancestors: bool,
    classes: Sequence[ImageClass],
    earlier: Sequence[ImageClass],
) -> list[list[list[str]]]:
    """For each class, groups of sentences: its own definition, and those of all that it is a kind of."""
    graph = load_graph(settings.graph)
    return [
        [
            [entity.definition],
            sorted(edge.neighbour.definition for edge in graph.ancestry(entity) if with_ancestors),
        ]
        if (entity := match.entity)
        else []
        for match in match_and_report(graph, settings, classes, earlier)
    ]


def descriptions(settings: KnowledgeSettings, classes: Sequence[ImageClass]) -> list[str]:
    """Each class's own, or else its entity's."""
    matches = match_and_report(load_graph(settings.graph), settings, classes)
    return [
        image_class.description or (match.entity.description if match.entity else "")
        for image_class, match in zip(classes, matches, strict=True)
    ]
