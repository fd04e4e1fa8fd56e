"""Runs a test on our own small corpus of CQL files, and also on the large one from other projects if it is present."""

from pathlib import Path

import pytest

OWN_CORPUS = Path(__file__).parents[1] / "corpus"
_SHARED = Path(__file__).parents[3] / "shared" / "corpus"


def _on_each_corpus(*marks):
    absent = pytest.mark.skipif(not _SHARED.is_dir(), reason=f"no {_SHARED}")
    shared = pytest.param(_SHARED, id="shared", marks=[absent, *marks])
    return pytest.mark.parametrize("corpus", [pytest.param(OWN_CORPUS, id="own"), shared])


on_each_corpus = _on_each_corpus()
on_each_corpus_at_length = _on_each_corpus(pytest.mark.long)
