#!/bin/sh
# Build Prism into .tools/, from the Go module of the installed Beam release. Needs Go.
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
version=$("${PYTHON:-$root/.venv/bin/python}" -c 'from importlib.metadata import version; print(version("apache-beam"))')
prism=$root/.tools/prism-$version

if [ ! -x "$prism/prism" ]; then
    GOBIN=$prism go install "github.com/apache/beam/sdks/v2/go/cmd/prism@v$version"
fi
