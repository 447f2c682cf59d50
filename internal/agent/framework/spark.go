package framework

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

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
	self := r.self()
	master := "spark://" + address(r.members[0], 0)
	conf := cmp.Or(r.env["SPARK_CONF_DIR"], filepath.Join(cmp.Or(r.env["SPARK_HOME"], filepath.Dir(filepath.Dir(class))), "conf"))
	// The master's REST port would take a job from anyone, and the web pages would let anyone end one.
	settings := fmt.Sprintf("spark.master %s\nspark.authenticate true\nspark.authenticate.secret %x\n"+
		"spark.master.rest.enabled false\nspark.ui.killEnabled false\n", master, key)
	r.env["SPARK_CONF_DIR"], err = extendSparkConf(r, r.Abs(conf), settings)
	if err != nil {
		return launch.Launch{}, err
	}
	r.set("MASTER", master)
	r.set("SPARK_LOCAL_IP", self.Host)
	r.set("SPARK_LOCAL_HOSTNAME", self.Host)
	r.setDefault("SPARK_LOCAL_DIRS", r.temp("spark"))

	daemon := func(name string, port int, args ...string) launch.Process {
		return r.process(slices.Concat([]string{class, "org.apache.spark.deploy." + name, "--host", self.Host,
			"--port", strconv.Itoa(self.Ports[port]), "--webui-port", strconv.Itoa(self.Ports[port+1])}, args)...)
	}
	size := []string{"--work-dir", r.temp("executors")}
	if n := cmp.Or(r.Plan.Spec.ProcsPerNode, r.cores()); n > 0 {
		size = append(size, "--cores", strconv.Itoa(n))
	}
	if memory := r.Resources().Memory; memory > 0 {
		size = append(size, "--memory", fmt.Sprintf("%dM", memory>>20))
	}
	driver := sparkDriver(r, filepath.Join(filepath.Dir(class), "spark-submit"))
	return r.cluster(nil, daemon("master.Master", 0), daemon("worker.Worker", 2, append(size, master)...), driver)
}

// sparkUnderOperator runs the operator's spark-submit, which asks Kubernetes for the executors.
func sparkUnderOperator(r *replica) (launch.Launch, error) {
	if len(r.Plan.Site.Launcher) == 0 {
		return r.unchanged(), nil
	}
	return launch.Launch{Main: r.process(slices.Concat(r.Plan.Site.Launcher, sparkArgs(r))...)}, nil
}

// extendSparkConf returns a copy of Spark's settings folder with more defaults,
// which is the one place for a secret that every way of starting Spark reads.
func extendSparkConf(r *replica, dir, settings string) (string, error) {
	const name = "spark-defaults.conf"
	own, _ := os.ReadFile(filepath.Join(dir, name)) // Often there is neither file nor folder.
	entries, _ := os.ReadDir(dir)
	path, err := r.WriteTemp(filepath.Join("spark-conf", name), append(own, "\n\n"+settings...), 0o600)
	for _, entry := range entries {
		if err == nil && entry.Name() != name {
			err = os.Symlink(filepath.Join(dir, entry.Name()), filepath.Join(filepath.Dir(path), entry.Name()))
		}
	}
	return filepath.Dir(path), err
}

// sparkDriver submits an application. Any other command finds the cluster in its settings.
func sparkDriver(r *replica, submit string) launch.Process {
	r.setDefault("PYSPARK_PYTHON", r.Python(r.env))
	args := sparkArgs(r)
	isJarOrR := len(args) > 0 && slices.Contains([]string{".jar", ".R"}, filepath.Ext(args[0]))
	if len(args) < len(r.command) || isJarOrR {
		return r.process(slices.Concat([]string{submit}, args)...)
	}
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
