package oci

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/common"

	"github.com/stintml/stint/internal/lifecycle/checks"
	ocistore "github.com/stintml/stint/internal/storage/oci"
	"github.com/stintml/stint/job"
)

// grant is the start of a policy statement.
type grant struct {
	// subject is group, dynamic-group, any-user, any-group or service, and name is the rest of it.
	subject, name  string
	verb, resource string
}

var statementStart = regexp.MustCompile(`^\s*allow\s+(\S+)\s+(.*?)\s*\bto\s+(\{|\S+)\s*(\S*)`)

// parseGrant returns the zero grant for another kind of statement. A list of single permissions has the verb "{".
func parseGrant(statement string) grant {
	found := statementStart.FindStringSubmatch(strings.ToLower(statement))
	if found == nil {
		return grant{}
	}
	return grant{subject: found[1], name: found[2], verb: found[3], resource: found[4]}
}

// verbs are in order: each includes those before it.
var verbs = []string{"inspect", "read", "use", "manage"}

// need is a right that job runs must have, as the policies page of Oracle's ADS library lists them.
type need struct {
	verb, resource string
	// family is the aggregate type that includes the resource.
	family, purpose string
}

// mayMeet leaves out what stint cannot judge: the members of a group, compartments, conditions and single permissions.
func (g grant) mayMeet(n need) bool {
	forRuns := slices.Contains([]string{"dynamic-group", "any-user", "any-group"}, g.subject)
	covers := g.resource == n.resource || g.resource == n.family || g.resource == "all-resources"
	return forRuns && (g.verb == "{" || covers && slices.Index(verbs, g.verb) >= slices.Index(verbs, n.verb))
}

func (d *cloudDriver) needs() []need {
	needs := []need{
		{"manage", "objects", "object-family", "every job"},
		{"use", "buckets", "object-family", "every job"},
		{"read", "repos", "repos", "--image"},
	}
	if d.settings.LogGroup != "" {
		needs = append(needs, need{"use", "log-groups", "logging-family", "the logGroup"}, need{"use", "log-content", "logging-family", "the logGroup"})
	}
	if d.settings.Subnet != "" {
		needs = append(needs, need{"use", "virtual-network-family", "virtual-network-family", "the subnet"})
	}
	return needs
}

// checkPolicies looks for the statements that job runs need, in the target's compartment and those above it.
func (d *cloudDriver) checkPolicies(ctx context.Context) job.Check {
	grants, err := d.readGrants(ctx)
	if err != nil {
		return checks.Passed("policies", "not checked, since they cannot be read (%v); `stint doctor --probe` tries the rights of a job run", err)
	}
	var purposes, statements []string
	for _, n := range d.needs() {
		if !slices.ContainsFunc(grants, func(g grant) bool { return g.mayMeet(n) }) {
			purposes = append(purposes, n.verb+" "+n.resource+" (for "+n.purpose+")")
			statements = append(statements, "allow dynamic-group RUNS to "+n.verb+" "+n.resource+" in compartment THIS")
		}
	}
	if len(statements) > 0 {
		return checks.Warned("policies", "no policy in or above the compartment lets job runs "+strings.Join(purposes, ", "),
			"unless another compartment's policy does, ask for: "+strings.Join(statements, "; ")+", where RUNS matches resource.type = 'datasciencejobrun'")
	}
	return checks.Passed("policies", "each right that job runs need is granted to some dynamic group; `stint doctor --probe` shows whether it is theirs")
}

func (d *cloudDriver) readGrants(ctx context.Context) (grants []grant, err error) {
	const deepest = 7 // the tenancy, and six levels of compartments
	id := d.settings.Compartment
	for range deepest {
		for query := (url.Values{"compartmentId": {id}}); ; {
			var policies []struct{ Statements []string }
			next, err := d.read(ctx, "ListPolicies", identityHost, "/policies", query, &policies)
			if err != nil {
				return nil, err
			}
			for _, policy := range policies {
				for _, statement := range policy.Statements {
					grants = append(grants, parseGrant(statement))
				}
			}
			if next == "" {
				break
			}
			query.Set("page", next)
		}
		if isOCID(id, "tenancy") {
			break
		}
		var compartment struct{ CompartmentID string }
		if _, err := d.read(ctx, "GetCompartment", identityHost, "/compartments/"+id, nil, &compartment); err != nil {
			return nil, err
		}
		id = compartment.CompartmentID
	}
	return grants, nil
}

// The hosts of IAM and of the virtual networks, as templates of the SDK.
const (
	identityHost = "identity.{region}.oci.{secondLevelDomain}"
	networkHost  = "iaas.{region}.{secondLevelDomain}"
)

// read makes a GET request of a service whose package in the SDK is too large to import for it. It returns the token of the next page.
func (d *cloudDriver) read(ctx context.Context, operation, host, path string, query url.Values, reply any) (next string, err error) {
	api, err := d.connect()
	if err != nil {
		return "", err
	}
	client := api.science.BaseClient
	client.BasePath = "20160918"
	if d.settings.Endpoint == "" {
		service, _, _ := strings.Cut(host, ".")
		client.Host = common.StringToRegion(api.region).EndpointForTemplate(service, "https://"+host)
	}
	return ocistore.Repeat(ctx, api.caller, operation, func() (string, error) {
		request := common.MakeDefaultHTTPRequest(http.MethodGet, path)
		request.URL.RawQuery = query.Encode()
		response, err := client.Call(ctx, &request) //nolint:bodyclose // the next line does
		defer common.CloseBodyIfValid(response)
		if err != nil {
			return "", err
		}
		return response.Header.Get("opc-next-page"), json.NewDecoder(response.Body).Decode(reply)
	})
}
