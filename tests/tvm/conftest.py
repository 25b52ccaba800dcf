"""TVM is an extra: without it, these tests are not collected."""

import importlib.util

collect_ignore_glob = [] if importlib.util.find_spec("tvm") else ["test_*.py"]
