package slurm

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// accountingTimeout limits a question to slurmdbd. Its answers only add to what the controller says, and many login nodes cannot reach it.
const accountingTimeout = 5 * time.Second

// policy is what the site allows this user. It lacks whatever Slurm would not tell.
type policy struct {
	// shell holds what the user's SBATCH_ variables ask for.
	shell          request
	partitions     []partitionPolicy
	defaultAccount string
	associations   []association
	qos            map[string]qos
}

// request is what decides a job's limits. partitions is a list with commas. An empty field means the default.
type request struct{ partitions, account, qos string }

type partitionPolicy struct {
	name, qos            string
	isDefault            bool
	maxTime, defaultTime time.Duration
}

// association is the user's place in an account, in one partition or in all.
type association struct {
	account, partition, defaultQOS string
	allowedQOS                     []string
	maxWall                        time.Duration
	maxSubmit                      int
	resources                      resourceLimits
}

type qos struct {
	maxWall                       time.Duration
	flags                         []string
	maxSubmit, maxSubmitOfAccount int
	resources                     resourceLimits
}

// timeLimit is how long a job may run, and who says so. It is zero where nothing limits that.
type timeLimit struct {
	time  time.Duration
	owner string
}

func requestOf(spec *job.Spec) request {
	own := cmp.Or(spec.Slurm, &job.Slurm{})
	return request{partitions: spec.Queue, account: cmp.Or(spec.Share, own.Account), qos: own.QOS}
}

// fields reads a line of `scontrol --oneliner`, whose values that matter here hold no space.
func fields(line string) map[string]string {
	values := map[string]string{}
	for field := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(field, "=")
		values[key] = value
	}
	return values
}

func parsePartitionPolicies(out string) (all []partitionPolicy) {
	for line := range strings.Lines(out) {
		if f := fields(line); f["PartitionName"] != "" {
			all = append(all, partitionPolicy{name: f["PartitionName"], qos: f["QoS"], isDefault: f["Default"] == "YES",
				maxTime: parseTimeLimit(f["MaxTime"]), defaultTime: parseTimeLimit(f["DefaultTime"])})
		}
	}
	return all
}

const (
	associationFormat = "format=DefaultAccount,Account,Partition,DefaultQOS,QOS,MaxWall,MaxSubmit,MaxTRES,MaxTRESPerNode,GrpTRES"
	qosFormat         = "format=Name,MaxWall,Flags,MaxSubmitPU,MaxSubmitPA,MaxTRES,MaxTRESPerNode,GrpTRES,MaxTRESPU,MaxTRESPA"
)

func parseAssociations(out string) (defaultAccount string, all []association) {
	for f := range table(out, 10) {
		defaultAccount = f[0]
		if f[1] != "" {
			all = append(all, association{account: f[1], partition: f[2], defaultQOS: f[3], allowedQOS: strings.Split(f[4], ","),
				maxWall: parseTimeLimit(f[5]), maxSubmit: number(f[6]), resources: resourceLimits{"PerJob": f[7], "PerNode": f[8], "Grp": f[9]}})
		}
	}
	return defaultAccount, all
}

func parseQOS(out string) map[string]qos {
	all := map[string]qos{}
	for f := range table(out, 10) {
		all[f[0]] = qos{maxWall: parseTimeLimit(f[1]), flags: strings.Split(f[2], ","), maxSubmit: number(f[3]), maxSubmitOfAccount: number(f[4]),
			resources: resourceLimits{"PerJob": f[5], "PerNode": f[6], "Grp": f[7], "PerUser": f[8], "PerAccount": f[9]}}
	}
	return all
}

// askAccounting runs sacctmgr or sacct. It returns nothing if that fails.
func (c *cluster) askAccounting(ctx context.Context, command string, args ...string) string {
	ctx, cancel := context.WithTimeout(ctx, accountingTimeout)
	defer cancel()
	login, err := c.store.Login(ctx)
	if err != nil {
		return ""
	}
	out, err := c.runOnce(ctx, login, slices.Concat([]string{command, "--noheader", "--parsable2"}, args))
	if err != nil {
		return ""
	}
	return out
}

// readPolicy leaves out what it cannot learn, since sbatch has the last word.
func (c *cluster) readPolicy(ctx context.Context) *policy {
	p := &policy{}
	config, _ := c.readConfig(ctx)
	hasAccounts := strings.Contains(config["AccountingStorageEnforce"], "associations")
	var questions errgroup.Group
	questions.Go(func() error {
		out, err := c.run(ctx, "scontrol", "--all", "--oneliner", "show", "partition")
		p.partitions = parsePartitionPolicies(out)
		return err
	})
	questions.Go(func() error {
		const describeUser = `echo "$(id -un)|$SBATCH_PARTITION|$SBATCH_ACCOUNT|$SBATCH_QOS"`
		out, err := ssh.Call(ctx, c.store, func(login *ssh.Login) (string, error) {
			return c.runOnce(ctx, login, []string{"sh", "-c", describeUser}, "SBATCH_PARTITION", "SBATCH_ACCOUNT", "SBATCH_QOS")
		})
		for f := range table(out, 4) {
			p.shell = request{partitions: f[1], account: f[2], qos: f[3]}
			if hasAccounts {
				p.defaultAccount, p.associations = parseAssociations(
					c.askAccounting(ctx, "sacctmgr", "show", "user", "withassoc", "names="+f[0], "clusters="+config["ClusterName"], associationFormat))
			}
		}
		return err
	})
	if hasAccounts {
		p.qos = parseQOS(c.askAccounting(ctx, "sacctmgr", "show", "qos", qosFormat))
	}
	if err := questions.Wait(); err != nil {
		c.target.Logger.DebugContext(ctx, "cannot read the site's limits", "error", err)
	}
	if !strings.Contains(config["AccountingStorageEnforce"], "limits") {
		p.dropLimits()
	}
	return p
}

// dropLimits is for a site that records limits and does not enforce them.
func (p *policy) dropLimits() {
	for i := range p.associations {
		p.associations[i].maxWall = 0
	}
	for name, q := range p.qos {
		q.maxWall = 0
		p.qos[name] = q
	}
}

// partitionsOf returns those that a job may run in. One that is not known has only its name.
func (p *policy) partitionsOf(r request) (all []partitionPolicy) {
	for name := range strings.SplitSeq(cmp.Or(r.partitions, p.shell.partitions), ",") {
		found := partitionPolicy{name: name}
		for _, partition := range p.partitions {
			if partition.name == name || name == "" && partition.isDefault {
				found = partition
			}
		}
		all = append(all, found)
	}
	return all
}

// placeOf returns the association and the QOS that Slurm would give a job in a partition.
func (p *policy) placeOf(r request, partition string) (a association, qosName string) {
	account := cmp.Or(r.account, p.shell.account, p.defaultAccount)
	for _, candidate := range p.associations {
		fits := candidate.partition == partition || candidate.partition == "" && a.account == ""
		if fits && strings.EqualFold(candidate.account, account) {
			a = candidate
		}
	}
	onlyQOS := ""
	if len(a.allowedQOS) == 1 {
		onlyQOS = a.allowedQOS[0]
	}
	return a, strings.ToLower(cmp.Or(r.qos, p.shell.qos, a.defaultQOS, onlyQOS, "normal"))
}

// limitIn follows Slurm's page "Resource Limits". Of the partition's QOS, the job's QOS and the
// association, the first that has a limit decides. The partition's own limit holds beside that.
func (p *policy) limitIn(r request, partition partitionPolicy) timeLimit {
	a, qosName := p.placeOf(r, partition.name)
	own := p.qos[qosName]
	inOrder := []timeLimit{
		{p.qos[partition.qos].maxWall, "QOS " + partition.qos}, {own.maxWall, "QOS " + qosName}, {a.maxWall, "account " + a.account},
	}
	if slices.Contains(own.flags, "OverPartQOS") {
		slices.Reverse(inOrder[:2])
	}
	var limit timeLimit
	if i := slices.IndexFunc(inOrder, func(l timeLimit) bool { return l.time > 0 }); i >= 0 {
		limit = inOrder[i]
	}
	isLower := partition.maxTime > 0 && (limit.time == 0 || partition.maxTime < limit.time)
	if isLower && !slices.Contains(own.flags, "PartitionTimeLimit") {
		return timeLimit{partition.maxTime, "partition " + partition.name}
	}
	return limit
}

// describeTime says how long a job may run in a partition, and how long it gets if it does not ask.
func (p *policy) describeTime(r request, partition partitionPolicy) (notes []string) {
	if limit := p.limitIn(r, partition); limit.time > 0 {
		note := "at most " + job.Duration(limit.time).String()
		if !strings.HasPrefix(limit.owner, "partition ") {
			note += " (" + limit.owner + ")"
		}
		notes = append(notes, note)
	}
	if partition.defaultTime > 0 {
		notes = append(notes, job.Duration(partition.defaultTime).String()+" unless you ask")
	}
	return notes
}

// accounts returns the user's, sorted.
func (p *policy) accounts() (names []string) {
	for _, a := range p.associations {
		names = append(names, a.account)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
