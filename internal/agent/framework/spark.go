package framework

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/agent/launch"
)

// spark runs a standalone cluster, which only holders of the job's key can use.
func spark(r *replica) (launch.Launch, error) {
	if r.Plan.Site.Operator {
		return r.asTyped(), nil
	}
	class := r.LookPath(r.env, filepath.Join(cmp.Or(r.env["SPARK_HOME"], "/opt/spark"), "bin", "spark-class"), "spark-class")
	if class == "" {
		return launch.Launch{}, launch.NotFound("a Spark job needs spark-class, from Spark or the pyspark package: put it on PATH or set SPARK_HOME")
	}
	key, err := r.key("spark")
	if err != nil {
		return launch.Launch{}, err
	}
	self, master := r.self(), "spark://"+address(r.members[0], 0)
	r.env["_SPARK_AUTH_SECRET"] = hex.EncodeToString(key)
	// The master's REST port would take a job from anyone.
	r.env["SPARK_DAEMON_JAVA_OPTS"] = strings.TrimSpace("-Dspark.authenticate=true -Dspark.master.rest.enabled=false " + r.env["SPARK_DAEMON_JAVA_OPTS"])
	r.set("MASTER", master)
	r.set("SPARK_LOCAL_IP", self.Host)
	r.set("SPARK_LOCAL_HOSTNAME", self.Host)
	r.suggest("SPARK_LOCAL_DIRS", filepath.Join(r.TempDir, "spark"))

	daemon := func(name string, port int, args ...string) launch.Process {
		return r.process(slices.Concat([]string{class, "org.apache.spark.deploy." + name, "--host", self.Host,
			"--port", strconv.Itoa(self.Ports[port]), "--webui-port", strconv.Itoa(self.Ports[port+1])}, args)...)
	}
	size := []string{"--work-dir", filepath.Join(r.TempDir, "executors")}
	if n := cmp.Or(r.Plan.Spec.ProcsPerNode, cores(r.Slot)); n > 0 {
		size = append(size, "--cores", strconv.Itoa(n))
	}
	if memory := resources(r.Slot).Memory; memory > 0 {
		size = append(size, "--memory", fmt.Sprintf("%dM", memory>>20))
	}
	driver := sparkDriver(r, filepath.Join(filepath.Dir(class), "spark-submit"), master)
	return r.cluster(daemon("master.Master", 0), daemon("worker.Worker", 2, append(size, master)...), driver), nil
}

// sparkDriver submits a Python script. Any other command gets the options where Spark looks for them.
func sparkDriver(r *replica, submit, master string) launch.Process {
	options := []string{"--master", master, "--conf", "spark.authenticate=true"}
	r.suggest("PYSPARK_PYTHON", r.Python(r.env))
	args, isPython := r.pythonArgs()
	switch {
	case isPython && filepath.Ext(args[0]) == ".py":
		return r.process(slices.Concat([]string{submit}, options, args)...)
	case len(r.command) > 0 && filepath.Base(r.command[0]) == "spark-submit":
		return r.process(slices.Concat(r.command[:1], options, r.command[1:])...)
	}
	r.env["SPARK_SUBMIT_OPTS"] = strings.TrimSpace("-Dspark.authenticate=true " + r.env["SPARK_SUBMIT_OPTS"])
	return r.process(r.command...)
}
