//go:build e2e && linux

package standin

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

// From "Amazon SageMaker AI endpoints and quotas", in the AWS General Reference.
const (
	defaultRuntimeQuota = 432_000
	runtimeQuotaCode    = "L-33A961FD"
)

// SetRuntimeQuota changes the account's "Longest run time for a training job".
func (s *Service) SetRuntimeQuota(seconds int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runtimeQuota = seconds
}

func (s *Service) getServiceQuota(in struct{ ServiceCode, QuotaCode string }) (any, *refusal) {
	if in.ServiceCode != "sagemaker" || in.QuotaCode != runtimeQuotaCode {
		return nil, &refusal{http.StatusBadRequest, "NoSuchResourceException", "The request failed because the specified quota does not exist."}
	}
	return object{"Quota": object{"ServiceCode": in.ServiceCode, "QuotaCode": in.QuotaCode, "Value": s.runtimeQuota}}, nil
}

// MoveBucket puts a bucket in another region.
func (s *Service) MoveBucket(name, region string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bucketRegions[name] = region
}

// regionOf takes a bucket's name, or an s3:// URI.
func (s *Service) regionOf(uri string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(uri, "s3://"), "/")
	s.mu.Lock()
	defer s.mu.Unlock()
	if region, moved := s.bucketRegions[name]; moved {
		return region
	}
	return Region
}

// redirectsBucket answers HeadBucket for a bucket in another region, as S3's API reference describes.
func (s *Service) redirectsBucket(w http.ResponseWriter, r *http.Request) bool {
	name := strings.Trim(r.URL.Path, "/")
	if r.Method != http.MethodHead || strings.Contains(name, "/") || s.regionOf(name) == Region {
		return false
	}
	w.Header().Set("X-Amz-Bucket-Region", s.regionOf(name))
	w.WriteHeader(http.StatusMovedPermanently)
	return true
}

var (
	ecrImage = regexp.MustCompile(`^\d{12}\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com/`)
	// localDisks holds the instance types that exist here, with the gigabytes of NVMe disk that EC2's specifications give them.
	localDisks = map[string]int{
		"ml.m5.large": 0, "ml.m5.xlarge": 0, "ml.m5.2xlarge": 0, "ml.m5.4xlarge": 0,
		"ml.g5.xlarge": 250, "ml.g5.2xlarge": 450, "ml.g5.4xlarge": 600, "ml.g5.12xlarge": 3800, "ml.p4d.24xlarge": 8000,
	}
)

// checkInAccount applies the rules that SageMaker applies once Batch hands it the job.
func (t *training) checkInAccount() error {
	t.mu.Lock()
	quota := t.runtimeQuota
	t.mu.Unlock()
	if t.StoppingCondition.MaxRuntimeInSeconds > quota {
		return fmt.Errorf("the account-level service limit 'Longest run time for a training job' is %d Seconds", quota)
	}
	return errors.Join(t.checkImage(), t.checkResources(), t.checkSources())
}

// The rules are those of TrainingImageConfig in the API reference, and an error that users of aws-samples/mlops-amazon-sagemaker report.
func (t *training) checkImage() error {
	a := t.AlgorithmSpecification
	inECR := ecrImage.FindStringSubmatch(a.TrainingImage)
	switch {
	case inECR != nil && inECR[1] != Region:
		return fmt.Errorf("invalid region %s in training image", inECR[1])
	case inECR == nil && (a.TrainingImageConfig.TrainingRepositoryAccessMode != "Vpc" || t.VpcConfig == nil):
		return errors.New("an image from a private Docker registry needs TrainingRepositoryAccessMode Vpc and a VpcConfig")
	}
	return nil
}

// The rules are those of ResourceConfig in the API reference, of volume_size in the Python SDK's
// Estimator, and of "SageMaker AI Managed Warm Pools" in the Developer Guide.
func (t *training) checkResources() error {
	r := t.ResourceConfig
	disk, exists := localDisks[r.InstanceType]
	switch {
	case !exists:
		return fmt.Errorf("value %q at resourceConfig.instanceType is not in the enum", r.InstanceType)
	case disk > 0 && r.VolumeSizeInGB > disk:
		return fmt.Errorf("invalid VolumeSizeInGB: %s has local instance storage of %d GB", r.InstanceType, disk)
	case disk > 0 && r.VolumeKmsKeyID != "":
		return errors.New("an instance type with local storage takes no VolumeKmsKeyId")
	case r.KeepAlivePeriodInSeconds > 0 && t.EnableManagedSpotTraining:
		return errors.New("spot training cannot use a warm pool")
	}
	return nil
}

// The rules are those of InputDataConfig in the API reference, and of "Resume training from a checkpoint" and
// "Setting up training jobs to access datasets" in the Developer Guide.
func (t *training) checkSources() error {
	for _, c := range t.InputDataConfig {
		if c.DataSource.FileSystemDataSource != nil && t.VpcConfig == nil {
			return fmt.Errorf("channel %s is a file system, and the job has no VpcConfig", c.ChannelName)
		}
		if uri := c.DataSource.S3DataSource.S3Uri; t.regionOf(uri) != Region {
			return fmt.Errorf("%s is not in the job's region", uri)
		}
	}
	if c := t.CheckpointConfig; c != nil && t.regionOf(c.S3Uri) != Region {
		return fmt.Errorf("%s is not in the job's region", c.S3Uri)
	}
	return nil
}
