#!/bin/sh
# train.sh RATE STEPS PAUSE prints a falling loss.
step=1
while [ "$step" -le "$2" ]; do
  awk -v s="$step" -v r="$1" 'BEGIN { srand(s + ENVIRON["STINT_RANK"] * 1000); l = 2.2 * exp(-s * r) + 0.12 + rand() * 0.09
    printf "step=%d loss=%.4f val_accuracy=%.4f\n", s, l, 1 / (1 + l * l) }'
  sleep "$3"
  step=$((step + 1))
done
echo weights >model.pt
