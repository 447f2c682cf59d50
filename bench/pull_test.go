//go:build e2e && linux

package bench

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/test/aws/standin"
	"github.com/stintml/stint/test/harness"
	"github.com/stintml/stint/test/harness/link"
)

// TestPull measures transfers beside rsync, over the same ssh connection.
func TestPull(t *testing.T) {
	t.Run("small", func(t *testing.T) { pullBesideRsync(t, roundTrip, smallResults, 7, 1.5) })
	t.Run("large", func(t *testing.T) { pullBesideRsync(t, 0, largeResult(2000), 3, 1.1) })
	t.Run("large-far", pullLargeFar)
	t.Run("memory", pullMemory)
	t.Run("bucket", pullBucket)
	t.Run("upload", pullUpload)
}

// smallResults is a script that writes 5,000 files of 2,000 random bytes, in 50 folders.
const smallResults = `for folder in $(seq 50); do mkdir $folder; head -c 200000 /dev/urandom | split -b 2000 - $folder/sample-; done`

func largeResult(megabytes int) string {
	return fmt.Sprintf("head -c %d000000 /dev/urandom >model", megabytes)
}

// endedJob runs a script to its end. It returns the job's ID, and the folder that holds its results.
func endedJob(u *harness.User, script string) (id, folder string) {
	id = u.Submit("--no-workdir", "--", "sh", "-c", script+"; pwd")
	u.Stint("wait", id)
	return id, strings.TrimSpace(u.Stint("logs", id))
}

// intoNewFolder returns a contender that fills a new folder, whose path is added to args. The disk is idle when it starts.
// Small files are left until the end, since ext4 is slow to make files just after many were removed.
func intoNewFolder(u *harness.User, check func(folder string), program string, args ...string) func() time.Duration {
	return func() time.Duration {
		folder := u.Path(naming.NewID())
		u.Must("sync")
		took := timed(runs(u, program, append(args, folder)...))
		check(folder)
		u.Check(os.RemoveAll(filepath.Join(folder, "model")))
		return took
	}
}

func pullContenders(t *testing.T, delay time.Duration, script string) (pull, rsync func() time.Duration) {
	u := farAway(t, delay)
	id, results := endedJob(u.User, script)
	check := func(folder string) { u.Must("diff", "-r", results, folder) }
	return intoNewFolder(u.User, check, u.StintPath(), "pull", id, "--to"), intoNewFolder(u.User, check, "rsync", "-a", "login:"+results+"/")
}

func pullBesideRsync(t *testing.T, delay time.Duration, script string, rounds int, limit float64) {
	pull, rsync := pullContenders(t, delay, script)
	times := measuredMedians(rounds, pull, rsync)
	atMost(t, limit, times[0], "rsync", times[1])
}

// pullLargeFar times each only once. It takes a minute, which ssh's window sets and which hardly varies.
func pullLargeFar(t *testing.T) {
	pull, rsync := pullContenders(t, roundTrip, largeResult(2000))
	atMost(t, 1.1, pull(), "rsync", rsync())
}

func pullMemory(t *testing.T) {
	u := farAway(t, 0)
	peaks := func(megabytes int) (client, agent int) {
		id, _ := endedJob(u.User, largeResult(megabytes))
		pull := u.Background("pull", id)
		for !pull.Ended() {
			client = max(client, peakKiB(strconv.Itoa(pull.Cmd.Process.Pid)))
			for _, pid := range strings.Fields(u.Exec("pgrep", "-f", " serve "+u.storage+"$").Stdout) {
				agent = max(agent, peakKiB(pid))
			}
			time.Sleep(50 * time.Millisecond)
		}
		pull.Exits(0)
		if client == 0 || agent == 0 {
			t.Fatal("the pull ended before it was measured")
		}
		return client >> 10, agent >> 10
	}
	smallClient, smallAgent := peaks(200)
	client, agent := peaks(2000)
	// A stall of the disk fills up to 8 MiB of buffers, and the garbage collector allows as much again.
	const slack = 16
	report(t, client <= smallClient+slack && agent <= smallAgent+slack,
		"stint %d MiB for 2 GB and %d MiB for 200 MB, the agent %d and %d MiB; target: the same within %d MiB",
		client, smallClient, agent, smallAgent, slack)
}

// peakKiB returns the most memory that a process has had, or 0 if it has ended.
func peakKiB(pid string) (size int) {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	if match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); match != nil {
		size, _ = strconv.Atoi(string(match[1]))
	}
	return size
}

// pullBucket pulls from a real S3 server, behind the stand-in for AWS. The job itself does not go through the delay.
func pullBucket(t *testing.T) {
	const image = standin.Account + ".dkr.ecr.us-east-1.amazonaws.com/shell:1"
	u := harness.NewUser(t)
	u.AllowBucket()
	service := standin.Start(t, standin.Options{
		S3: harness.Need(t, "STINT_TEST_S3_ENDPOINT"), AccessKey: harness.Need(t, "AWS_ACCESS_KEY_ID"), SecretKey: harness.Need(t, "AWS_SECRET_ACCESS_KEY"),
		Images: map[string]string{image: "/usr/bin:/bin"},
	})
	service.SetQueue(standin.Queue{Name: "training", Instances: 1})
	storage := "s3://" + harness.Need(t, "STINT_TEST_S3_BUCKET") + "/" + naming.NewID()
	use := func(endpoint string) {
		u.Configure(fmt.Sprintf("default: aws\ntargets:\n  aws: {backend: aws-batch, region: %s, queue: training, role: %q, storage: %q, endpoint: %q, defaults: {image: %q}}\n",
			standin.Region, standin.Role, storage, endpoint, image))
	}
	use(service.URL)
	id, _ := endedJob(u, smallResults)
	address, err := url.Parse(service.URL)
	u.Check(err)
	use("http://127.0.0.1:" + link.New(t, address.Port(), roundTrip).Port)
	check := func(folder string) { u.Equal(u.Shell(`find "$1" -type f -size 2000c | wc -l`, folder), 5000) }
	took := intoNewFolder(u, check, u.StintPath(), "pull", id, "--to")()
	note(t, "%v for 5,000 results from S3, which is %d round trips", rounded(took), took/roundTrip)
}

// pullUpload submits a folder that holds one new file of 200 MB.
func pullUpload(t *testing.T) {
	u := farAway(t, roundTrip)
	withNewFile := func(send func()) func() time.Duration {
		return func() time.Duration {
			u.Shell(largeResult(200) + "; sync")
			return timed(send)
		}
	}
	times := measuredMedians(1,
		withNewFile(func() { u.Submit("--hold", "--no-workdir", "--input", "model", "--", "true") }),
		withNewFile(runs(u.User, "rsync", "-a", "--whole-file", "model", "login:"+u.shared)))
	note(t, "%v to submit 200 MB, %.2f times rsync (%v)", rounded(times[0]), float64(times[0])/float64(times[1]), rounded(times[1]))
}
