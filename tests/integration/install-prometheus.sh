#!/bin/sh
# Debian's Prometheus and Alertmanager go into .tools. Through apt they would start as services, open to the network.
set -eu

tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools/prometheus
if [ -e "$tools/.installed" ]; then
    exit
fi
if ! command -v apt-get >/dev/null; then
    echo "Put prometheus, promtool and prometheus-alertmanager in $tools/usr/bin, then touch $tools/.installed." >&2
    exit 1
fi
if [ "$(id -u)" = 0 ]; then
    apt-get update --quiet
fi
mkdir -p "$tools"
cd "$tools"
apt-get download prometheus prometheus-alertmanager
# Since Debian 13, promtool is a package of its own.
if apt-cache show promtool 2>/dev/null | grep -q '^Package: promtool$'; then
    apt-get download promtool
fi
for package in *.deb; do
    dpkg-deb --extract "$package" .
    rm "$package"
done
# Debian's Alertmanager reads its templates from a fixed place.
templates=usr/share/prometheus/alertmanager
if [ ! -e "/$templates/default.tmpl" ] && ! install -D -m 644 -t "/$templates" "$templates"/*.tmpl; then
    echo "As root, copy $tools/$templates/*.tmpl to /$templates, and try again." >&2
    exit 1
fi
touch .installed
