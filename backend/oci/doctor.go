package oci

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/lifecycle/checks"
	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
)

const sciencePolicy = "check the OCID and the region, and ask for the policy: allow group YOURS to manage data-science-family in compartment THIS"

func (d *cloudDriver) Doctor(ctx context.Context) ([]job.Check, error) {
	r := d.newRendering(&driver.Request{})
	r.checkSettings()
	found := []job.Check{checks.Of("settings", r.Err(), "compartment, project and storage are set", "edit the target in config.yaml")}
	found = append(found, checks.Agent(d.target.Programs, "amd64"))

	api, err := d.connect()
	if err != nil {
		return append(found, checks.Failed("credentials", err, "the target's auth is one of "+strings.Join(authMethods, ", "))), nil
	}
	shapes, err := d.checkShapes(ctx)
	if errors.Is(err, job.ErrUnavailable) {
		return append(found, checks.Failed("connection", err, "check the network, and the target's region and endpoint")), nil
	} else if ocistore.HasStatus(err, 401) {
		return append(found, checks.Failed("credentials", err, api.credentialsFix())), nil
	}
	found = append(found, checks.Passed("credentials", "%s in %s", api.auth, api.region))
	if d.settings.Compartment != "" {
		found = append(found, checks.Of("shapes", err, shapes, sciencePolicy))
		_, err = callScience(ctx, d, "ListJobRuns", science.ListJobRuns, datascience.ListJobRunsRequest{CompartmentId: &d.settings.Compartment, Limit: new(1)})
		if err == nil {
			_, err = callScience(ctx, d, "ListJobs", science.ListJobs, datascience.ListJobsRequest{CompartmentId: &d.settings.Compartment, Limit: new(1)})
		}
		found = append(found, checks.Of("rights", err, "jobs and their runs can be listed", sciencePolicy), d.checkPolicies(ctx))
	}
	if d.settings.Project != "" {
		project, err := callScience(ctx, d, "GetProject", science.GetProject, datascience.GetProjectRequest{ProjectId: &d.settings.Project})
		if err == nil && project.LifecycleState != datascience.ProjectLifecycleStateActive {
			err = fmt.Errorf("the project is %s", project.LifecycleState)
		}
		found = append(found, checks.Of("project", err, deref(project.DisplayName), sciencePolicy))
	}
	if d.bucket != nil {
		found = append(found, checks.Of("storage", checks.TryStore(ctx, d.bucket),
			"you can write to "+d.settings.Storage+"; `stint doctor --probe` shows whether job runs can",
			"create the bucket, and ask for the policy: allow group YOURS to manage objects in compartment THIS"))
		found = append(found, checks.Versions(ctx, d.bucket, true)...)
	}
	if d.settings.Subnet != "" {
		var subnet struct{ DisplayName string }
		_, err := d.read(ctx, "GetSubnet", networkHost, "/subnets/"+d.settings.Subnet, nil, &subnet)
		found = append(found, checks.Of("subnet", err, subnet.DisplayName+"; it needs a service gateway or a NAT gateway to reach Object Storage",
			"check the OCID, and ask for the policy: allow group YOURS to use virtual-network-family in compartment THIS"))
	}
	return append(found, d.checkLogGroup(ctx)), ctx.Err()
}

func (d *cloudDriver) checkShapes(ctx context.Context) (summary string, err error) {
	if d.settings.Compartment == "" {
		return "", nil
	}
	total := 0
	var gpus []string
	request := datascience.ListJobShapesRequest{CompartmentId: &d.settings.Compartment, Limit: new(pageSize)}
	for more := true; more; more = deref(request.Page) != "" {
		page, err := callScience(ctx, d, "ListJobShapes", science.ListJobShapes, request)
		if err != nil {
			return "", err
		}
		for _, shape := range page.Items {
			total++
			if gpusOf(deref(shape.Name)) > 0 {
				gpus = append(gpus, *shape.Name)
			}
		}
		request.Page = page.OpcNextPage
	}
	if len(gpus) == 0 {
		return fmt.Sprintf("%d shapes, none with GPUs", total), nil
	}
	return fmt.Sprintf("%d shapes; with GPUs, if your service limits allow: %s", total, strings.Join(gpus, ", ")), nil
}

func (d *cloudDriver) checkLogGroup(ctx context.Context) job.Check {
	if d.settings.LogGroup == "" {
		return checks.Warned("logging", "there is no log group, so a run that fails before stint's agent starts leaves no output", "set the target's logGroup")
	}
	group, err := d.getLogGroup(ctx, d.settings.LogGroup)
	if err != nil {
		return checks.Failed("logging", err, "check the OCID, and ask for the policy: allow group YOURS to manage log-groups in compartment THIS")
	}
	scope := strings.TrimSuffix(deref(group.CompartmentId)+"/"+d.settings.LogGroup+"/"+d.settings.Log, "/")
	search := logSearch{cloudDriver: d, query: fmt.Sprintf("SEARCH %q", scope)}
	if _, _, err := search.search(ctx, time.Now().Add(-time.Second), time.Now()); err != nil {
		return checks.Warned("logging", "the output of runs without stint's agent cannot be read: "+err.Error(),
			"check the target's log, and ask for the policy: allow group YOURS to use logging-family in compartment THIS")
	}
	return checks.Passed("logging", "log group %s", deref(group.DisplayName))
}
