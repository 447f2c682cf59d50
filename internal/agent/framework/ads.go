package framework

// setADSAddresses completes the variables of a job that came from one of Oracle's ADS files, with those known only now.
func setADSAddresses(r *replica) {
	if r.Slot.Role.Env["OCI__CLUSTER_TYPE"] == "" {
		return
	}
	r.set("OCI__MAIN_IP", r.members[0].Host)
	if r.Slot.Rank != 0 {
		r.set("OCI__WORKER_IP", r.self().Host)
	}
}
