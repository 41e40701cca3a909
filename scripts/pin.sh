#!/bin/sh
# Rewrites constraints.txt from what is installed in .venv.
cd "$(dirname "$0")/.."
{
    echo "# The versions that the tests run against. scripts/pin.sh writes this file."
    .venv/bin/uv pip freeze --quiet --python .venv/bin/python --exclude-editable | grep -vE '^(pip|setuptools)=='
} > constraints.txt
