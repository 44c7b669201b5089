"""The parser's own errors keep a URL's secrets, as all others do."""

import pytest

URL = "https://me:hunter2@127.0.0.1/a.tif?sig=hunter3"


@pytest.mark.parametrize(
    "arguments", [[URL], [f"--{URL}"], ["compare", "a", "b", URL], ["extract", f"--{URL}"]]
)
def test_a_usage_error_shows_no_secret(run, arguments):
    code, out, err = run(*arguments)
    assert code == 2
    assert "127.0.0.1" in err
    assert "hunter" not in out + err
