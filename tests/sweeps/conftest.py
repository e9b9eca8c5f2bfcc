from tests.cli.conftest import brainyard, project

__all__ = ["brainyard", "project"]
