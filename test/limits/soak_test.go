//go:build e2e && !race

package limits

import (
	"testing"

	"github.com/stintml/stint/job"
)

func TestSoakOfTheLargeLimits(t *testing.T) { tryLimits(t, true) }

func TestSoakOfTheLargeInputs(t *testing.T) { tryShapes(t, true) }

func TestSoakOfALogLineLargerThanMemory(t *testing.T) { tryLongLine(t, job.GiB) }
