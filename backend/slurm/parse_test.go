package slurm

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestRows(t *testing.T) {
	rows := parseRows(strings.ReplaceAll(`out¦wrapper¦(null)¦7|N/A|7|RUNNING|main|4294901759|0|0|0|1700000000|NONE|N/A|None
out¦wrapper¦stint:abc¦8|2|11|PENDING|a,b|0|5|1|0|N/A|N/A|N/A|ReqNodeNotAvail, UnavailableNodes:n[1|2]
out¦wrapper¦stint:../x¦9|N/A|9|RUNNING|main|1|0|0|0|N/A|N/A|N/A|None
out¦wrapper¦stint:def¦12|N/A|12|FAILED|main|0|0|0|0|N/A|N/A|1|None
half a line|
/a|b/jobs/def/slurm.log¦/a|b/jobs/def/batch.sh /a|b/agents/stint-agent-1¦site|note¦10|N/A|10|FAILED|main|0|0|0|1792|1700000000|1700000009|0|NonZeroExitCode
/s/jobs/new/slurm-%a.log¦/s/jobs/new/batch.sh¦note¦13|N/A|13|FAILED|main|0|0|0|0:9|1700000000|1700000009|0|None
/mine/slurm-14.out¦/mine/jobs/own/batch.sh¦(null)¦14|N/A|14|RUNNING|main|1|0|0|0:0|N/A|N/A|N/A|None
`, "¦", endOfText))
	if len(rows) != 3 {
		t.Fatalf("got %+v", rows)
	}
	if want := (row{id: "abc.2", parent: "abc", slurmID: "8", stepID: "11", state: "PENDING", partition: "a,b", held: true, nice: 5, restarts: 1,
		reason: "ReqNodeNotAvail, UnavailableNodes:n[1|2]"}); rows[0] != want {
		t.Errorf("got %+v", rows[0])
	}
	if r := rows[1]; r.id != "def" || r.active() || r.held || describeWait(r.waitStatus) != "exit code 7" || r.end.Sub(r.start) != 9*time.Second {
		t.Errorf("got %+v", r)
	}
	if r := rows[2]; r.id != "new" || describeWait(r.waitStatus) != "signal 9" {
		t.Errorf("got %+v", r)
	}
}

func TestHistory(t *testing.T) {
	rows := parseHistory(`5|FAILED|7:0|1700000009|sbatch --parsable jobs/a/batch.sh /s/agent
6|RUNNING|0:0|Unknown|sbatch jobs/a/batch.sh /s/agent
7|COMPLETED|0:0|1700000009|sbatch another.sh
8_1|NODE_FAIL|0:0|1700000009|sbatch --parsable jobs/a/batch.sh /s/agent
8_[2-3,9%2]|CANCELLED by 1000|0:0|1700000009|sbatch --parsable jobs/a/batch.sh /s/agent
9_[0,2,4...|CANCELLED by 1000|0:0|1700000009|sbatch --parsable jobs/a/batch.sh /s/agent
10+0|TIMEOUT|0:15|1700000009|sbatch --parsable jobs/a/batch.sh /s/agent
`)
	got := map[string]string{}
	for name, r := range rows {
		got[name] = r.state
	}
	const want = "map[10:TIMEOUT 5:FAILED 8_1:NODE_FAIL 8_2:CANCELLED 8_3:CANCELLED 8_9:CANCELLED 9_0:CANCELLED 9_2:CANCELLED]"
	if fmt.Sprint(got) != want || describeWait(rows["5"].waitStatus) != "exit code 7" {
		t.Errorf("got %v, and %+v", got, rows["5"])
	}
}

func TestPartitions(t *testing.T) {
	partitions := parsePartitions(`gpu*|up|2-00:30:00|g1|mixed|8/56/0/64|gpu:a100:4(S:0-1),gpu:t4:2,shard:8|gpu:a100:2(IDX:0,3),gpu:t4:0(IDX:N/A)|1024
cpu|down|infinite|c1|idle|0/4/0/4|(null)|(null)|1
gpu*|up|2-00:30:00|g2|allocated|64/0/0/64|gpu:8|gpu:(null):8(IDX:0-7)|2048
`)
	const want = "gpu has 2 nodes, with 72 of 128 CPUs in use and 10 of 14 GPUs (8 asked), and allows 48h30m"
	byDefault, _ := partitionFor(partitions, "")
	if len(partitions) != 2 || byDefault.name != partitions[1].name || partitions[1].describe(8) != want || partitions[0].maxTime != 0 {
		t.Fatalf("got %+v", partitions)
	}
	if got := partitions[1].describeLimits(); got != "gpu has 2 nodes, each with up to 64 CPUs, 2Gi of memory and 8 GPUs of type a100 or t4, and allows 48h30m" {
		t.Errorf("its limits are %q", got)
	}
}

func TestHostLists(t *testing.T) {
	for list, want := range map[string]string{
		"n1": "[n1]", "n[08-10,3],m": "[n08 n09 n10 n3 m]", "r[1-2]x[1-2]-ib": "[r1x1-ib r1x2-ib r2x1-ib r2x2-ib]", "": "[]", "a,n[1-99999999]": "[a]",
	} {
		if got := fmt.Sprint(expandHosts(list)); got != want {
			t.Errorf("%q gave %.100s, want %s", list, got, want)
		}
	}
}

func TestReasonsInPlainWords(t *testing.T) {
	for reason, want := range map[string]string{
		"Resources":                          "Resources false the job is next in line",
		"DependencyNeverSatisfied":           "Dependency true",
		"ReqNodeNotAvail, Reserved for main": "Resources false nodes that it needs are down, drained or reserved (Slurm: ReqNodeNotAvail, Reserved for main)",
		"QOSMaxGRESPerUser":                  "Quota false running jobs have reached a limit of its QOS (Slurm: QOSMaxGRESPerUser)",
		"AssocMaxWallDurationPerJobLimit":    "CannotFit true it asks for more time than its account allows",
		"something new":                      "Queued false it waits in the queue (Slurm: something new)",
	} {
		if c := causeOf(reason); !strings.HasPrefix(fmt.Sprint(c.Reason, " ", c.Permanent, " ", c.Message), want) {
			t.Errorf("%s gave %+v", reason, c)
		}
	}
}

func FuzzSlurmsOutput(f *testing.F) {
	f.Add("o\x1fx\x1fstint:a\x1f8|2|11|PENDING|p|0|5|1|0|N/A|N/A|0|x\nn[1-2]|gres/gpu=2|N/A|me|stint:a|gres:gpu|name\np*|up|1:00|n|idle|0/1|gpu:1(|gpu:|1")
	f.Add("7_[2-4,9%2]|CANCELLED by 5|0:0|17|jobs/a/batch.sh x\nlab|lab||normal|a,b|1-00:00:00|4|cpu=1||\nPartitionName=p QoS=q MaxTime=1:00")
	f.Fuzz(func(t *testing.T, out string) {
		for _, r := range parseRows(out) {
			if !isNumber(r.slurmID) || strings.ContainsAny(r.id, "/*") {
				t.Errorf("accepted %+v", r)
			}
		}
		parsePartitions(out)
		parseHolders(out)
		parseHistory(out)
		parseAssociations(out)
		parseQOS(out)
		parsePartitionPolicies(out)
		identityOf(parseConfig(out))
		if n := len(expandHosts(out)); n > maxHosts {
			t.Errorf("%d hosts", n)
		}
	})
}
