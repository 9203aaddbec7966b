#!/bin/sh
echo right > answer
