import pytest
from programs import accepted, rejected


@pytest.mark.sweep
def test_kernel_files_pass_mypy(tmp_path):
    api = pytest.importorskip("mypy.api")
    options = ["--config-file=", "--check-untyped-defs", "--follow-imports=silent"]
    files = [accepted.__file__, rejected.__file__]
    report, _, status = api.run([*options, f"--cache-dir={tmp_path}", *files])
    assert status == 0, report
