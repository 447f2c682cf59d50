package awsbatch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// preflight returns what SageMaker would refuse in this account and region once the job had waited for its turn.
// What the user has no right to look up is taken to be in order.
func (a *account) preflight(ctx context.Context, t *trainingJob) error {
	var found findings
	t.checkImageRegion(&found, a.config.Region)
	problems, err := parallel.Map(ctx, t.regionalBuckets(), func(ctx context.Context, b bucketUse) (problem, _ error) {
		return a.checkBucket(ctx, b), ctx.Err()
	})
	if err != nil {
		return err
	}
	for _, problem := range problems {
		found.Refuse(problem)
	}
	if limit := t.StoppingCondition.runtime(); limit > defaultRuntimeQuota {
		quota, err := a.runtimeQuota(ctx)
		found.RefuseIf(err == nil && limit > quota, "the job may run for %s, and %s is %s: lower --timeout, or request an increase in Service Quotas",
			job.Duration(limit), runtimeQuotaName, job.Duration(quota))
	}
	return found.refusal()
}

// bucketUse is a bucket, and words for what a job keeps in it.
type bucketUse struct{ name, purpose string }

func bucketOf(uri string) string {
	rest, _ := strings.CutPrefix(uri, "s3://")
	name, _, _ := strings.Cut(rest, "/")
	return name
}

// regionalBuckets returns the buckets that SageMaker needs to be in the job's region.
func (t *trainingJob) regionalBuckets() (buckets []bucketUse) {
	seen := map[string]bool{}
	add := func(uri, purpose string) {
		if name := bucketOf(uri); strings.HasPrefix(uri, "s3://") && !seen[name] {
			seen[name] = true
			buckets = append(buckets, bucketUse{name, purpose})
		}
	}
	for _, c := range t.InputDataConfig {
		switch source := c.DataSource.S3DataSource; {
		case source == nil:
		case strings.HasPrefix(c.ChannelName, ownChannel):
			add(source.S3Uri, storagePurpose)
		default:
			add(source.S3Uri, fmt.Sprintf("channel %q", c.ChannelName))
		}
	}
	if t.CheckpointConfig != nil {
		add(t.CheckpointConfig.S3Uri, "the checkpoints")
	}
	return buckets
}

const storagePurpose = "the target's storage"

// checkBucket returns an error only if the bucket is known to be missing or elsewhere.
func (a *account) checkBucket(ctx context.Context, b bucketUse) error {
	var region string
	store, err := a.storeAt("s3://" + b.name)
	if err == nil {
		region, err = store.Region(ctx)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return job.Errorf(job.ErrInvalid, "the bucket %s, for %s, does not exist: create it in %s, or correct its name", b.name, b.purpose, a.config.Region)
	case region != "" && region != a.config.Region:
		return job.Errorf(job.ErrInvalid, "the bucket %s, for %s, is in %s, and SageMaker needs it in the job's region: use a bucket in %s",
			b.name, b.purpose, region, a.config.Region)
	}
	return nil
}

// ecrRegion returns the region of an image in a private ECR registry: ACCOUNT.dkr.ecr.REGION.DOMAIN, or its FIPS or dual-stack form.
func ecrRegion(image string) (region string, inECR bool) {
	host, _, _ := strings.Cut(image, "/")
	if !ecrHostPattern(host) {
		return "", false
	}
	_, rest, _ := strings.Cut(host, "ecr")
	return strings.Split(rest, ".")[1], true
}

var ecrHostPattern = pattern(`\d{12}\.dkr[.-]ecr(-fips)?\.[a-z0-9-]+\..+`)
