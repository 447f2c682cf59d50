package standin

import "net/http"

// SetPolicy gives the tenancy a policy that the user may read. The stand-in does not enforce it: see [Server.Deny].
func (s *Server) SetPolicy(statements ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.policy = statements
}

// routeTenancy serves the few requests about IAM and networks that stint makes, as the Go SDK's packages identity and core have them.
func (s *Server) routeTenancy(mux *http.ServeMux) {
	s.route(mux, "ListPolicies", "GET /20160918/policies", func(r request) reply {
		var policies []map[string]any
		if s.policy == nil {
			return notFound()
		} else if r.URL.Query().Get("compartmentId") == Tenancy {
			for _, statement := range s.policy {
				policies = append(policies, map[string]any{"statements": []string{statement}})
			}
		}
		return page(r, policies, 3, bare)
	})
	s.route(mux, "GetCompartment", "GET /20160918/compartments/{id}", func(r request) reply {
		if !knownCompartment(r.PathValue("id")) {
			return notFound()
		}
		return ok(map[string]string{"id": r.PathValue("id"), "compartmentId": Tenancy})
	})
	s.route(mux, "GetSubnet", "GET /20160918/subnets/{id}", func(r request) reply {
		if r.PathValue("id") != Subnet {
			return notFound()
		}
		return ok(map[string]string{"id": Subnet, "displayName": "training", "lifecycleState": "AVAILABLE"})
	})
}
