"""The program of a PE: `_boot.py SYS_PATH [pytest's arguments]`.

It is run as a script and leaves all imports to pytest, which warns if a package of a plugin's
distribution was imported before it started.
"""

import json
import sys

if __name__ == "__main__":
    sys.path[:] = json.loads(sys.argv.pop(1))

    import pytest

    sys.exit(pytest.main(["-p", "pytest_pgas", "-p", "pytest_pgas._pe_session", *sys.argv[1:]]))
