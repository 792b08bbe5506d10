import pytest

from fewshot_sp.knowledge.facts import load_graph


@pytest.fixture(scope="session")
def wordnet():
    return load_graph("wordnet")
