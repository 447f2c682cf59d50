//go:build e2e

package frameworks

import (
	"testing"

	"github.com/stintml/stint/test/harness"
)

// The two addresses are the ways in which ADS's manual connects.
func TestADSDaskScriptConnects(t *testing.T) {
	p := slowProject(t)
	p.OnPath(harness.Conda("dask") + "/bin")
	p.Write("train.py", `import os
from distributed import Client

host = os.environ["SCHEDULER_IP"]
assert host == os.environ["OCI__MAIN_IP"]
for name, port in {"given": os.environ["SCHEDULER_PORT"], "usual": 8786}.items():
    with Client(f"{host}:{port}") as client:
        print(f"{name} port: {client.submit(sum, [1, 2]).result()} over {client.scheduler.address}")
`)
	p.Write("ads.yaml", `kind: distributed
apiVersion: v1.0
spec:
  cluster: {kind: dask, spec: {main: {}, worker: {replicas: 1}}}
  runtime: {kind: python, spec: {entryPoint: train.py}}
`)
	p.run("-f", "ads.yaml", "--on", "local").Exits(0).Prints("given port: 3 over tls:", "usual port: 3 over tls:")
}
