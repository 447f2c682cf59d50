package ranking

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stintml/stint/job"
)

func TestDirectionOf(t *testing.T) {
	for want, names := range map[Direction]string{
		Max: "val_top1,val_mAP,metrics/mAP50-95,val_dice,Val Acc,valAcc,acc@5,eval_rougeL,eval_f1,mIoU,eval_exact_match,top_k_accuracy,r2",
		Min: "loss,val/loss_epoch,dice_loss,top1_err,valLoss,eval_wer,fid_score,validation-rmse,PPL",
		"":  "lr,wobble,grad_accum,grad_acc_steps,reward_std,loss_scale,interval,top_k,top_p,stderr,previous,eval_runtime,neg_log_loss,",
	} {
		for name := range strings.SplitSeq(names, ",") {
			if got := DirectionOf(name); got != want {
				t.Errorf("%q goes to %q, want %q", name, got, want)
			}
		}
	}
}

func TestTheLikeliestGoalComesFirst(t *testing.T) {
	want := []string{"val_acc", "val_loss", "test_acc", "acc", "loss", "eval_runtime", "precision"}
	trial := job.Status{Metrics: map[string]float64{}, Params: map[string]string{"precision": "16"}}
	for _, name := range want {
		trial.Metrics[name] = 1
	}
	if diff := cmp.Diff(want, Metrics([]job.Status{trial})); diff != "" {
		t.Error(diff)
	}
}

func TestRank(t *testing.T) {
	lastOnly := func(id string, state job.State, last float64) job.Status {
		return job.Status{ID: id, State: state, Metrics: map[string]float64{"loss": last}}
	}
	trial := func(id string, state job.State, lowest, last float64) job.Status {
		status := lastOnly(id, state, last)
		status.MetricRanges = map[string]job.Range{"loss": {Min: lowest, Max: 9}}
		return status
	}
	for name, c := range map[string]struct {
		trials []job.Status
		want   Ranking
	}{
		"the state goes before the value": {
			[]job.Status{
				trial("failed", job.Failed, 1, 1), trial("cancelled", job.Cancelled, 2, 2), {ID: "queued", State: job.Queued},
				trial("steady", job.Succeeded, 4, 4), trial("running", job.Running, 3, 8),
			},
			Ranking{Order: []string{"running", "steady", "queued", "cancelled", "failed"}, Best: "running"},
		},
		"no failed trial is the best": {
			[]job.Status{trial("a", job.Failed, 2, 2), trial("b", job.Failed, 1, 1)},
			Ranking{Order: []string{"b", "a"}},
		},
		"a best value is not compared with a last one": {
			[]job.Status{trial("a", job.Succeeded, 1, 7), lastOnly("b", job.Succeeded, 5)},
			Ranking{ByLast: true, Order: []string{"b", "a"}, Best: "b"},
		},
	} {
		got, err := Rank(c.trials, "")
		c.want.Metric = "loss"
		c.want.Direction = Min
		if diff := cmp.Diff(&c.want, got); diff != "" || err != nil {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}
