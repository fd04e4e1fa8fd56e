import pytest

from tests.follow.following import Following


@pytest.fixture
def following_from(trip_from):
    made = []

    def make(source):
        made.append(Following(trip_from(source)))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def following(following_from, source_without_drops):
    return following_from(source_without_drops)
