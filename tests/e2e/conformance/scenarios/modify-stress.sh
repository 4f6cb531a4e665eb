# shellcheck shell=bash
# The specs that modify several volumes. They start no pod, so their class has to bind at once.

make_class conformance '.volumeBindingMode = "Immediate"'
passes 4 modify-stress volume-modify-stress
