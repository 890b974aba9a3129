#!/bin/sh
# The report's tests need Chromium and its driver. Only root can install Debian's packages.
set -eu

if command -v chromium >/dev/null && command -v chromedriver >/dev/null; then
    exit
fi
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Install chromium and chromedriver first (on Debian: apt-get install chromium chromium-driver)." >&2
    exit 1
fi
apt-get update --quiet
DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet chromium chromium-driver
