package slurm

import (
	"fmt"
	"testing"
	"time"
)

func TestWhichLimitHolds(t *testing.T) {
	p := &policy{
		partitions: parsePartitionPolicies(`PartitionName=main Default=YES QoS=N/A DefaultTime=NONE MaxTime=1-00:00:00
PartitionName=gpu Default=NO QoS=part DefaultTime=01:00:00 MaxTime=UNLIMITED
PartitionName=open Default=NO QoS=N/A DefaultTime=NONE MaxTime=UNLIMITED
`),
		qos: parseQOS(`normal|||||||||
part|04:00:00|DenyOnLimit|||||||
long|7-00:00:00||||||||
over|7-00:00:00|DenyOnLimit,OverPartQOS,PartitionTimeLimit|||||||
`),
	}
	p.defaultAccount, p.associations = parseAssociations(`lab|lab|open||long|||||
lab|lab|||long,normal,over|12:00:00||||
lab|free|||normal|||||
`)
	for _, c := range []struct {
		asks request
		want string
	}{
		{request{}, "{12h0m0s account lab}"},
		{request{account: "free"}, "{24h0m0s partition main}"},
		{request{qos: "long"}, "{24h0m0s partition main}"},
		{request{qos: "over"}, "{168h0m0s QOS over}"},
		{request{partitions: "gpu", qos: "long"}, "{4h0m0s QOS part}"},
		{request{partitions: "gpu", qos: "over"}, "{168h0m0s QOS over}"},
		{request{partitions: "open"}, "{168h0m0s QOS long}"},
		{request{partitions: "open", account: "free"}, "{0s }"},
		{request{partitions: "open,gpu", account: "free"}, "{4h0m0s QOS part}"},
		{request{partitions: "unknown", account: "other"}, "{0s }"},
	} {
		limit := p.limitFor(c.asks, time.Hour)
		if got := fmt.Sprintf("{%s %s}", limit.time, limit.owner); got != c.want {
			t.Errorf("%+v has the limit %s, and not %s", c.asks, got, c.want)
		}
	}
}
