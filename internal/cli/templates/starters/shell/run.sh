#!/bin/sh
# Adds the numbers from 1 to its argument.
set -eu

sum=0
for n in $(seq "$1"); do
  sum=$((sum + n))
done
echo "sum=$sum" | tee result.txt
