package ranking

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Direction says which end of a curve is best. It is empty when that is not known.
type Direction string

// The directions.
const (
	Min Direction = "min"
	Max Direction = "max"
)

// Superlative returns "lowest" or "highest".
func (d Direction) Superlative() string {
	if d == Max {
		return "highest"
	}
	return "lowest"
}

// The words of a curve's name that stint knows, with spaces between them.
const (
	lossWords  = "loss logloss mlogloss nll crossentropy"
	lowerWords = "err error merror mse rmse rmsle mae mape smape ppl perplexity bpc bpb wer cer fid lpips brier"
	// A word for an error wins over these, as in dice_loss and top1_err.
	higherWords = "acc accuracy top auc auroc aucpr auprc ap map f1 fscore r2 precision recall sensitivity specificity " +
		"iou miou dice jaccard psnr ssim bleu sacrebleu rouge rougel rougelsum meteor cider chrf em match " +
		"mcc matthews pearson pearsonr spearman spearmanr kappa ndcg mrr reward rewards return score"
	// These turn a figure into another, as in reward_std, loss_scale and grad_acc_steps.
	otherWords = "std var variance neg negative diff delta gap drop scale weight coef coeff lambda threshold norm grad lr " +
		"steps iters epochs patience time runtime count num code size len length rejected p"
	validationWords = "val valid validation eval dev cv"
	testWords       = "test"
)

// DirectionOf tells from a curve's name which end is best.
func DirectionOf(name string) Direction {
	words := wordsOf(name)
	switch {
	case hasAny(words, otherWords) || isSamplingSetting(words):
		return ""
	case hasAny(words, lossWords) || hasAny(words, lowerWords):
		return Min
	case hasAny(words, higherWords):
		return Max
	}
	return ""
}

// isSamplingSetting tells top_k from top_k_accuracy.
func isSamplingSetting(words []string) bool {
	return slices.Contains(words, "top") && words[len(words)-1] == "k"
}

// interest is higher for a curve that is more likely to be the goal of a sweep.
func interest(name string) int {
	if DirectionOf(name) == "" {
		return 0
	}
	words := wordsOf(name)
	score := 1
	// A loss only stands in for the figure that the user cares about.
	if !hasAny(words, lossWords) {
		score++
	}
	// Choosing by the test set would spoil it as a test.
	switch {
	case hasAny(words, testWords):
		score += 2
	case hasAny(words, validationWords):
		score += 4
	}
	return score
}

// wordsOf returns the words of a name in lower case. Where a word can be read in
// several ways, as mAP50 and valAcc can, it returns each reading.
func wordsOf(name string) []string {
	var words []string
	for _, word := range wordPattern().FindAllString(name, -1) {
		lower := strings.ToLower(word)
		words = append(words, lower, strings.TrimRight(lower, "0123456789"))
		if parts := camelCasePattern().FindAllString(word, -1); len(parts) > 1 {
			for _, part := range parts {
				// A single letter, as at the start of mAP, is no word.
				if len(part) > 1 {
					words = append(words, strings.ToLower(part))
				}
			}
		}
	}
	return words
}

var (
	wordPattern      = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Za-z0-9]+`) })
	camelCasePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Z]+[a-z]*|[a-z]+`) })
)

func hasAny(words []string, known string) bool {
	return slices.ContainsFunc(strings.Fields(known), func(word string) bool { return slices.Contains(words, word) })
}
