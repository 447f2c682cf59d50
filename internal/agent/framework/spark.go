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

// sparkDriver submits an application. Any other command finds the cluster in its environment.
func sparkDriver(r *replica, submit, master string) launch.Process {
	r.suggest("PYSPARK_PYTHON", r.Python(r.env))
	if args := sparkArgs(r); len(args) < len(r.command) || len(args) > 0 && slices.Contains([]string{".jar", ".R"}, filepath.Ext(args[0])) {
		return r.process(slices.Concat([]string{submit, "--master", master, "--conf", "spark.authenticate=true"}, args)...)
	}
	r.env["SPARK_SUBMIT_OPTS"] = strings.TrimSpace("-Dspark.authenticate=true " + r.env["SPARK_SUBMIT_OPTS"])
	return r.process(r.command...)
}

// sparkArgs returns the command as spark-submit takes it.
func sparkArgs(r *replica) []string {
	if args, ok := r.pythonArgs(); ok {
		if i := slices.IndexFunc(args, func(arg string) bool { return arg != "-u" }); i >= 0 && filepath.Ext(args[i]) == ".py" {
			return args[i:]
		}
	}
	if len(r.command) > 0 && filepath.Base(r.command[0]) == "spark-submit" {
		return r.command[1:]
	}
	return r.command
}
