import pytest

from fewshot_sp.text.knowledge.facts import load_graph


@pytest.fixture(scope="session")
def wordnet():
    return load_graph("wordnet")
