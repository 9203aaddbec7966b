#!/bin/sh
[ "$(cat answer)" = right ]
