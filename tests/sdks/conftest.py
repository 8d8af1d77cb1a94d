import pytest

from tests.support import sdks


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


@pytest.fixture(scope="session")
async def sdk(tmp_path_factory):
    """Gives what runs a program against a language's SDK, which is installed on first use."""
    installed = {}

    async def install(language):
        if language not in installed:
            folder = tmp_path_factory.mktemp(language)
            installed[language] = await getattr(sdks, f"install_{language}")(folder)
        return installed[language]

    return install
