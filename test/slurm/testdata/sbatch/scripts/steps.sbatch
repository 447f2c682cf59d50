#!/bin/bash
#SBATCH --nodes=1 --ntasks=2 --output=steps.out

# Four steps, two at a time.
for i in 1 2 3 4; do
  srun --quiet --exclusive -n1 sh -c "mkdir busy-$i; sleep 0.3; echo busy-* | wc -w >>seen; rmdir busy-$i; echo step $i >step-$i.txt" &
done
wait
echo "at most two at once: $(grep -c '[34]' seen)"
rm seen
