package sbatch

import (
	"cmp"
	"strconv"
	"strings"
)

// FileName expands the pattern of --output, --error or --input. env holds the SLURM variables of the script or task, and its USER.
func FileName(pattern, host string, env map[string]string) string {
	if strings.Contains(pattern, `\`) {
		return strings.ReplaceAll(pattern, `\`, "")
	}
	// noTask is what Slurm writes for %a outside an array.
	const noTask = "4294967294"
	const widest = 10
	id := env["SLURM_JOB_ID"]
	step := env["SLURM_STEP_ID"]
	// Later releases give the batch script a negative one.
	if strings.HasPrefix(step, "-") {
		step = ""
	}
	task := cmp.Or(env["SLURM_ARRAY_TASK_ID"], noTask)
	numbers := map[byte]string{
		'A': cmp.Or(env["SLURM_ARRAY_JOB_ID"], id), 'a': task, 'b': task[len(task)-1:], 'j': id, 'J': id,
		'n': cmp.Or(env["SLURM_NODEID"], "0"), 'r': cmp.Or(env["SLURM_RESTART_COUNT"], "0"), 't': cmp.Or(env["SLURM_PROCID"], "0"),
	}
	texts := map[byte]string{'%': "%", 'N': host, 's': cmp.Or(step, "batch"), 'u': cmp.Or(env["SLURM_JOB_USER"], env["USER"]), 'x': env["SLURM_JOB_NAME"]}

	var name strings.Builder
	for {
		before, after, found := strings.Cut(pattern, "%")
		name.WriteString(before)
		if !found {
			return name.String()
		}
		rest := strings.TrimLeft(after, "0123456789")
		width, _ := strconv.Atoi(after[:len(after)-len(rest)])
		var letter byte
		if rest != "" {
			letter = rest[0]
		}
		text, isText := texts[letter]
		number, isNumber := numbers[letter]
		switch {
		case isNumber:
			name.WriteString(strings.Repeat("0", max(min(width, widest)-len(number), 0)) + number)
			if letter == 'J' && step != "" {
				name.WriteString("." + step)
			}
		case isText:
			name.WriteString(text)
		default:
			name.WriteByte('%')
			pattern = after
			continue
		}
		pattern = rest[1:]
	}
}
