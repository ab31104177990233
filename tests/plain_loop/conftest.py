import importlib
import itertools
import sys

import pytest

_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def module_of(tmp_path_factory):
    """Imports source text as a user's module, under a new name each time."""
    folder, names = tmp_path_factory.mktemp("modules"), []

    def write(source):
        names.append(f"users_{next(_NUMBERS)}")
        (folder / f"{names[-1]}.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module(names[-1])

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield write
    for name in names:
        sys.modules.pop(name, None)
